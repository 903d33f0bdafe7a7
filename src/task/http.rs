//! An HTTP request. Values stay values: in the address, in a header, and in a JSON or form body.

use http::{HeaderMap, HeaderName, HeaderValue, Method, header};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;

use super::{Job, Tried};
use crate::base::text::{causes, clip};
use crate::base::{Diagnostic, Json, Result, Value};
use crate::expr::{Syntax, Template};
use crate::spec::Http;

const MAX_ANSWER_BYTES: usize = 1 << 20;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub async fn request(settings: &Http, job: &Job<'_>) -> Result<Tried> {
    let (around, mut sent) = (&job.around, Vec::new());
    let mut text = |key: &str, written: &str| {
        around.text(key, written).map(|value| value.expose_text()).inspect(|text| sent.push(text.clone()))
    };
    let mut headers = HeaderMap::new();
    for (name, written) in &settings.headers {
        let pair = HeaderName::try_from(name).ok().zip(HeaderValue::from_bytes(text(name, written)?.as_bytes()).ok());
        let (name, value) = pair.ok_or_else(|| {
            invalid(format!("the header `{name}` has a line break, or another character that no header may have"))
        })?;
        headers.append(name, value);
    }
    headers
        .entry("idempotency-key")
        .or_insert(HeaderValue::try_from(&job.key).map_err(|_| invalid("its key is not text".into()))?);
    let method = settings.method.as_ref().map(|method| text("method", method)).transpose()?;
    let method = method.map_or(Ok(if settings.body.is_some() { Method::POST } else { Method::GET }), |method| {
        method.to_uppercase().parse()
    });
    let method = method.map_err(|_| invalid("`method` is not one".into()))?;
    text("endpoint", &settings.endpoint)?;
    settings.body.as_ref().map(|body| text("body", body)).transpose()?;
    let ca = settings.ca_cert.as_ref().map(|pem| around.text("caCert", pem)).transpose()?.map(|pem| pem.expose_text());

    let quoted = |written: &str, quote: fn(&str, &Value) -> String| {
        Template::parse_checked(written, Syntax::Spec)?.expose_quoted(&around.scope, quote)
    };
    let endpoint = quoted(&settings.endpoint, in_address)?;
    let url = url::Url::parse(&endpoint).ok().filter(|url| url.scheme().starts_with("http") && !climbs(&endpoint));
    let url = url.ok_or_else(|| invalid("`endpoint` is not an http(s) address, or has `..` in its path".into()))?;
    job.cx.tools.connections.check_sending(url.as_str(), &sent.join("\n"), &around.scope)?;
    let mut request =
        crate::connect::task_client(ca.as_deref(), settings.insecure)?.request(method.clone(), url.clone());
    if let Some(body) = &settings.body {
        let content_type =
            headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()).map(str::to_lowercase);
        let starts_as_json = body.trim_start().starts_with(['{', '[']) && !body.trim_start().starts_with("{{{");
        let is_whole = Template::parse_checked(body.trim(), Syntax::Spec)?.is_whole();
        request = request.body(match content_type {
            _ if is_whole => quoted(body, |_, value| value.expose_text())?,
            Some(kind) if kind.contains("x-www-form-urlencoded") => quoted(body, |_, value| encoded(value))?,
            Some(kind) if !kind.contains("json") => quoted(body, |_, value| value.expose_text())?,
            None if !starts_as_json => quoted(body, |_, value| value.expose_text())?,
            _ => {
                headers.entry(header::CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
                quoted(body, in_json)?
            }
        });
    }
    // The path of a chat's webhook is its credential, so only the host is named.
    let about = format!("{method} {}", url.origin().ascii_serialization());
    let tried = exchange(request.headers(headers), &about, job).await;
    Ok(tried.unwrap_or_else(|error| Tried::Broke(format!("{about} failed: {}", causes(&error.without_url())))))
}

async fn exchange(request: reqwest::RequestBuilder, about: &str, job: &Job<'_>) -> reqwest::Result<Tried> {
    let (mut answer, mut bytes) = (request.send().await?, Vec::new());
    while let Some(chunk) = answer.chunk().await? {
        bytes.extend(&chunk[..chunk.len().min(MAX_ANSWER_BYTES - bytes.len())]);
        if bytes.len() == MAX_ANSWER_BYTES {
            break;
        }
    }
    let (code, body) = (answer.status(), String::from_utf8_lossy(&bytes));
    job.say(&format!("{about} answered {code}"));
    let headers: Json = answer
        .headers()
        .iter()
        .map(|(name, value)| (name.as_str(), String::from_utf8_lossy(value.as_bytes())))
        .collect();
    let parsed: Json = serde_json::from_slice(&bytes).unwrap_or_default();
    let status = json!({"http": {"statusCode": code.as_u16(), "headers": headers, "body": body, "json": parsed}});
    // A good answer may hold a secret that nobody has marked yet.
    let quote = if code.is_success() { String::new() } else { clip(&job.cx.redactor.redact(&body), 300) };
    Ok(Tried::Answered {
        status: status.into(),
        output: parsed.into(),
        is_success: code.is_success(),
        said: format!("{about} answered {code} {quote}"),
    })
}

fn encoded(value: &Value) -> String {
    utf8_percent_encode(&value.expose_text(), RESERVED).to_string()
}

/// A value may be the start of the address, or its host and port. After that it is one segment or parameter.
fn in_address(before: &str, value: &Value) -> String {
    match before.split_once("://") {
        None => value.expose_text(),
        Some((_, "")) => value.expose_text().split(':').map(|part| encoded(&part.into())).collect::<Vec<_>>().join(":"),
        Some(_) => encoded(value),
    }
}

fn climbs(address: &str) -> bool {
    address.split(['?', '#']).next().is_some_and(|path| path.split('/').any(|segment| segment == ".."))
}

fn in_json(before: &str, value: &Value) -> String {
    let (is_in_text, _) = before.chars().fold((false, false), |(is_in_text, is_escaped), c| {
        (is_in_text ^ (c == '"' && !is_escaped), c == '\\' && !is_escaped)
    });
    if !is_in_text {
        return value.expose().to_string();
    }
    let quoted = Json::from(value.expose_text()).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

fn invalid(message: String) -> Diagnostic {
    Diagnostic::error("invalid-value", message).help("correct it, or the value that it reads")
}
