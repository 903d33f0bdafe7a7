//! Sends mail through the SMTP server in the config file.

use std::error::Error;
use std::time::Duration;

use lettre::message::header::ContentType;
use lettre::message::{Mailbox, Mailboxes};
use lettre::transport::smtp::authentication::Credentials;
use lettre::transport::smtp::client::{Certificate, Tls, TlsParameters};
use lettre::{AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor};

use super::{Attempt, Completion, REQUEST_TIMEOUT, TaskExecution};
use crate::base::text::{causes, count};
use crate::base::{Code, Diagnostic, Result, Value};
use crate::infra::connect::read_secret;
use crate::model::config::{SmtpConfig, SmtpTls};
use crate::model::spec::Email;
use crate::provider::ResourceContext;

/// Makes one attempt at a mail task. A failure of the server can be retried, but an invalid mail is an error.
pub(super) async fn run(template: &Email, execution: &TaskExecution<'_>) -> Result<Attempt> {
    let email = evaluate_email(template, execution)?;
    match send_mail(&email, &execution.idempotency_key, execution.task.timeout, execution.cx).await {
        Ok(recipients) => {
            execution.log(&format!("sent to {}", count(recipients, "recipient")));
            Ok(Attempt::Completed(Completion {
                status: Value::Null,
                output: Value::Null,
                is_success: true,
                summary: String::new(),
            }))
        }
        Err(error) if error.code == Code::Smtp => Ok(Attempt::NoResult {
            reason: error.message.clone(),
        }),
        Err(error) => Err(error),
    }
}

/// Evaluates the expressions in each field of a mail, and masks the secrets in the result.
fn evaluate_email(template: &Email, execution: &TaskExecution<'_>) -> Result<Email> {
    let evaluate = |key: &str, template: &str| -> Result<String> {
        let value = execution.surroundings.evaluate_text(key, template)?;
        Ok(execution.cx.redactor.redact(&value.expose_text()))
    };
    let evaluate_each = |key: &str, templates: &[String]| -> Result<Vec<String>> {
        templates.iter().map(|template| evaluate(key, template)).collect()
    };
    let sender = match &template.sender {
        Some(sender) => Some(evaluate("sender", sender)?),
        None => None,
    };
    Ok(Email {
        sender,
        receivers: evaluate_each("receivers", &template.receivers)?,
        ccs: evaluate_each("ccs", &template.ccs)?,
        bccs: evaluate_each("bccs", &template.bccs)?,
        subject: evaluate("subject", &template.subject)?,
        body: evaluate("body", &template.body)?,
    })
}

/// Sends a mail whose expressions have already been evaluated, and returns the number of recipients.
///
/// `idempotency_key` becomes the `Message-ID`, so that a mail that is sent twice can be recognised as one.
pub async fn send_mail(
    email: &Email,
    idempotency_key: &str,
    timeout: Option<Duration>,
    cx: &ResourceContext,
) -> Result<usize> {
    let Some(smtp) = &cx.tools.config.smtp else {
        return Err(Diagnostic::error(Code::NotGranted, "the config file has no mail server").help("add `smtp` to it"));
    };
    let message = build_message(email, idempotency_key, smtp)?;
    let recipients = message.envelope().to().len();
    let transport = transport(smtp)?;
    tokio::time::timeout(timeout.unwrap_or(REQUEST_TIMEOUT), transport.send(message))
        .await
        .map_err(|elapsed| smtp_error(smtp, &elapsed))?
        .map_err(|error| smtp_error(smtp, &error))?;
    Ok(recipients)
}

/// Connects to the mail server and signs in, without sending anything.
pub async fn check_smtp(smtp: &SmtpConfig) -> Result<()> {
    let transport = transport(smtp)?;
    tokio::time::timeout(REQUEST_TIMEOUT, transport.test_connection())
        .await
        .map_err(|elapsed| smtp_error(smtp, &elapsed))?
        .map_err(|error| smtp_error(smtp, &error))?;
    Ok(())
}

fn build_message(email: &Email, idempotency_key: &str, smtp: &SmtpConfig) -> Result<Message> {
    let sender = email.sender.as_ref().or(smtp.sender.as_ref());
    let Some(sender) = parse_addresses("sender", sender)?.pop() else {
        return Err(Diagnostic::error(Code::InvalidValue, "this mail has no sender")
            .help("set `sender`, or the operator's `smtp.sender`"));
    };
    // Control characters become spaces, so that a value in the subject cannot start another header.
    let subject_parts: Vec<&str> = email
        .subject
        .split(char::is_control)
        .filter(|part| !part.is_empty())
        .collect();
    let mut builder = Message::builder()
        .from(sender)
        .subject(subject_parts.join(" "))
        .message_id(Some(format!("<{idempotency_key}@trueup.invalid>")));
    for mailbox in parse_addresses("receivers", &email.receivers)? {
        builder = builder.to(mailbox);
    }
    for mailbox in parse_addresses("ccs", &email.ccs)? {
        builder = builder.cc(mailbox);
    }
    for mailbox in parse_addresses("bccs", &email.bccs)? {
        builder = builder.bcc(mailbox);
    }
    builder
        .header(ContentType::TEXT_PLAIN)
        .body(email.body.clone())
        .map_err(|_| {
            Diagnostic::error(Code::InvalidValue, "this mail has no recipient")
                .help("check the values that its addresses read")
        })
}

/// Parses the entries of the field `key`. Each is a comma-separated list of addresses, and may be empty.
fn parse_addresses<'a>(key: &str, entries: impl IntoIterator<Item = &'a String>) -> Result<Vec<Mailbox>> {
    let mut mailboxes = Vec::new();
    for entry in entries {
        let entry = entry.trim();
        if entry.is_empty() {
            continue;
        }
        match entry.parse::<Mailboxes>() {
            Ok(parsed) if !entry.contains(char::is_control) => mailboxes.extend(parsed),
            _ => {
                let error = Diagnostic::error(Code::InvalidValue, format!("`{key}` is not a list of addresses"));
                return Err(error.help("write name@host, with commas between several"));
            }
        }
    }
    Ok(mailboxes)
}

/// Creates a client for the mail server. It has no timeout of its own, so the caller must set one.
fn transport(smtp: &SmtpConfig) -> Result<AsyncSmtpTransport<Tokio1Executor>> {
    let (tls, default_port) = match smtp.tls {
        SmtpTls::StartTls => (Tls::Required(tls_parameters(smtp)?), 587),
        SmtpTls::Implicit => (Tls::Wrapper(tls_parameters(smtp)?), 465),
        SmtpTls::None => (Tls::None, 25),
    };
    let mut builder = AsyncSmtpTransport::<Tokio1Executor>::builder_dangerous(&smtp.host)
        .port(smtp.port.unwrap_or(default_port))
        .tls(tls)
        .timeout(None);
    if let Some(username) = &smtp.username
        && let Some(password) = &smtp.password
    {
        let password = read_secret(password)?.expose().clone();
        builder = builder.credentials(Credentials::new(username.clone(), password));
    }
    Ok(builder.build())
}

fn tls_parameters(smtp: &SmtpConfig) -> Result<TlsParameters> {
    let mut builder = TlsParameters::builder(smtp.host.clone());
    if let Some(ca_file) = &smtp.ca_file {
        let pem = std::fs::read(ca_file).map_err(|error| Diagnostic::io("read", ca_file, error))?;
        let certificate = Certificate::from_pem(&pem).map_err(|error| Diagnostic::io("load", ca_file, error))?;
        builder = builder.add_root_certificate(certificate);
    }
    builder.build().map_err(|error| smtp_error(smtp, &error))
}

fn smtp_error(smtp: &SmtpConfig, cause: &dyn Error) -> Diagnostic {
    let message = format!("cannot send mail through {}: {}", smtp.host, causes(cause));
    Diagnostic::error(Code::Smtp, message).help("check `smtp` in the config file")
}
