//! An e-mail, through the operator's server. Secrets in it are masked.

use std::time::Duration;

use lettre::message::header::ContentType;
use lettre::message::{Mailbox, Mailboxes};
use lettre::transport::smtp::authentication::Credentials;
use lettre::transport::smtp::client::{Certificate, Tls, TlsParameters};
use lettre::{AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor};

use super::{Job, REQUEST_TIMEOUT, Tried};
use crate::base::text::{causes, count};
use crate::base::{Diagnostic, Result, Value};
use crate::config::{SmtpConfig, SmtpTls};
use crate::connect::read_secret;
use crate::provider::Cx;
use crate::spec::Email;

pub async fn notify(email: &Email, job: &Job<'_>) -> Result<Tried> {
    let text = |key: &str, written: &String| {
        job.around.text(key, written).map(|value| job.cx.redactor.redact(&value.expose_text()))
    };
    let each = |key: &str, all: &[String]| all.iter().map(|written| text(key, written)).collect::<Result<Vec<_>>>();
    let email = Email {
        sender: email.sender.as_ref().map(|sender| text("sender", sender)).transpose()?,
        receivers: each("receivers", &email.receivers)?,
        ccs: each("ccs", &email.ccs)?,
        bccs: each("bccs", &email.bccs)?,
        subject: text("subject", &email.subject)?,
        body: text("body", &email.body)?,
    };
    match send(&email, &job.key, job.task.timeout, job.cx).await {
        Ok(recipients) => {
            job.say(&format!("sent to {}", count(recipients, "recipient")));
            Ok(Tried::Answered { status: Value::Null, output: Value::Null, is_success: true, said: String::new() })
        }
        Err(error) if error.code == "smtp" => Ok(Tried::Broke(error.message.clone())),
        Err(error) => Err(error),
    }
}

/// Its fields hold no expressions. Returns the number of recipients.
pub async fn send(email: &Email, key: &str, timeout: Option<Duration>, cx: &Cx) -> Result<usize> {
    let smtp = cx.tools.config.smtp.as_ref().ok_or_else(|| {
        Diagnostic::error("not-granted", "the operator's file has no mail server").help("add `smtp` to it")
    })?;
    let sender = email.sender.as_ref().or(smtp.sender.as_ref());
    let sender = addresses("sender", sender)?
        .pop()
        .ok_or_else(|| invalid("this mail has no sender", "set `sender`, or the operator's `smtp.sender`"))?;
    let subject = email.subject.split(char::is_control).filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ");
    let mut message =
        Message::builder().from(sender).subject(subject).message_id(Some(format!("<{key}@trueup.invalid>")));
    message = addresses("receivers", &email.receivers)?.into_iter().fold(message, |message, one| message.to(one));
    message = addresses("ccs", &email.ccs)?.into_iter().fold(message, |message, one| message.cc(one));
    message = addresses("bccs", &email.bccs)?.into_iter().fold(message, |message, one| message.bcc(one));
    let message = message.header(ContentType::TEXT_PLAIN).body(email.body.clone());
    let message =
        message.map_err(|_| invalid("this mail has no recipient", "check the values that its addresses read"))?;
    let (recipients, transport) = (message.envelope().to().len(), transport(smtp)?);
    let sent = tokio::time::timeout(timeout.unwrap_or(REQUEST_TIMEOUT), transport.send(message))
        .await
        .map_err(|late| refused(smtp, &late))?;
    sent.map(|_| recipients).map_err(|error| refused(smtp, &error))
}

/// Connects and signs in, and sends nothing.
pub async fn check_smtp(smtp: &SmtpConfig) -> Result<()> {
    let transport = transport(smtp)?;
    let tested = tokio::time::timeout(REQUEST_TIMEOUT, transport.test_connection())
        .await
        .map_err(|late| refused(smtp, &late))?;
    tested.map(drop).map_err(|error| refused(smtp, &error))
}

fn addresses<'a>(key: &str, lists: impl IntoIterator<Item = &'a String>) -> Result<Vec<Mailbox>> {
    let lists = lists.into_iter().map(|list| list.trim()).filter(|list| !list.is_empty()).map(|list| {
        let parsed = list.parse::<Mailboxes>().ok().filter(|_| !list.contains(char::is_control));
        parsed.ok_or_else(|| {
            invalid(&format!("`{key}` is not a list of addresses"), "write name@host, with commas between several")
        })
    });
    Ok(lists.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

fn transport(smtp: &SmtpConfig) -> Result<AsyncSmtpTransport<Tokio1Executor>> {
    let parameters = || {
        let mut tls = TlsParameters::builder(smtp.host.clone());
        if let Some(file) = &smtp.ca_file {
            let pem = std::fs::read(file).map_err(|error| Diagnostic::io("read", file, error))?;
            tls = tls.add_root_certificate(
                Certificate::from_pem(&pem).map_err(|error| Diagnostic::io("load", file, error))?,
            );
        }
        tls.build().map_err(|error| refused(smtp, &error))
    };
    let (tls, port) = match smtp.tls {
        SmtpTls::StartTls => (Tls::Required(parameters()?), 587),
        SmtpTls::Implicit => (Tls::Wrapper(parameters()?), 465),
        SmtpTls::None => (Tls::None, 25),
    };
    let mut builder = AsyncSmtpTransport::<Tokio1Executor>::builder_dangerous(&smtp.host)
        .port(smtp.port.unwrap_or(port))
        .tls(tls)
        .timeout(None);
    if let Some((user, password)) = smtp.username.clone().zip(smtp.password.as_ref()) {
        builder = builder.credentials(Credentials::new(user, read_secret(password)?.expose().clone()));
    }
    Ok(builder.build())
}

fn refused(smtp: &SmtpConfig, cause: &dyn std::error::Error) -> Diagnostic {
    Diagnostic::error("smtp", format!("cannot send mail through {}: {}", smtp.host, causes(cause)))
        .help("check `smtp` in the operator's file")
}

fn invalid(message: &str, help: &str) -> Diagnostic {
    Diagnostic::error("invalid-value", message).help(help)
}
