//! Makes one attempt at an HTTP task.
//!
//! The value of each expression is escaped for where it appears, so that it cannot change the structure of the address
//! or of a JSON or form body. A value that is not valid in a header is refused.

use http::{HeaderMap, HeaderName, HeaderValue, Method, header};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;
use url::Url;

use super::{Attempt, Completion, TaskExecution};
use crate::base::expr::{Syntax, Template};
use crate::base::text::{causes, clip};
use crate::base::{Code, Diagnostic, Json, Result, Value};
use crate::infra::connect::task_client;
use crate::model::plan::TaskInputs;
use crate::model::spec::Http;

/// A response's body is cut to this size.
const MAX_RESPONSE_BYTES: usize = 1 << 20;
/// An error message quotes this much of a response's body.
const MAX_QUOTE_LENGTH: usize = 300;
/// The characters that are percent-encoded: all but those that RFC 3986 calls unreserved.
const ENCODED_CHARACTERS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// Sends the task's request once. Fails without sending if it has a secret that may not go to the endpoint's host.
pub(super) async fn run(settings: &Http, execution: &TaskExecution<'_>) -> Result<Attempt> {
    let surroundings = &execution.surroundings;
    let mut evaluator = Evaluator {
        surroundings,
        outgoing_texts: Vec::new(),
    };
    let mut headers = evaluator.headers(settings, &execution.idempotency_key)?;
    let method = evaluator.method(settings)?;
    // The endpoint and the body are evaluated here only to be checked for secrets. What is sent is escaped below.
    evaluator.evaluate("endpoint", &settings.endpoint)?;
    if let Some(body) = &settings.body {
        evaluator.evaluate("body", body)?;
    }
    let ca_cert = match &settings.ca_cert {
        Some(template) => Some(surroundings.evaluate_text("caCert", template)?.expose_text()),
        None => None,
    };
    let url = build_url(&settings.endpoint, surroundings)?;
    let connections = &execution.cx.tools.connections;
    connections.check_secret_hosts(url.as_str(), &evaluator.outgoing_texts.join("\n"), &surroundings.scope)?;

    // The path of a chat service's webhook is its credential, so messages name only the host.
    let description = format!("{method} {}", url.origin().ascii_serialization());
    let mut request = task_client(ca_cert.as_deref(), settings.insecure)?.request(method, url);
    if let Some(template) = &settings.body {
        request = request.body(build_body(template, &mut headers, surroundings)?);
    }
    match send_and_read(request.headers(headers), &description, execution).await {
        Ok(completion) => Ok(Attempt::Completed(completion)),
        Err(error) => Ok(Attempt::NoResult {
            reason: format!("{description} failed: {}", causes(&error.without_url())),
        }),
    }
}

/// Evaluates the parts of a request, and records their unescaped text so that it can be checked for secrets.
struct Evaluator<'a> {
    surroundings: &'a TaskInputs,
    outgoing_texts: Vec<String>,
}

impl Evaluator<'_> {
    fn evaluate(&mut self, key: &str, template: &str) -> Result<String> {
        let text = self.surroundings.evaluate_text(key, template)?.expose_text();
        self.outgoing_texts.push(text.clone());
        Ok(text)
    }

    /// Returns the task's headers, with an `Idempotency-Key` unless the task sets its own.
    fn headers(&mut self, settings: &Http, idempotency_key: &str) -> Result<HeaderMap> {
        let mut headers = HeaderMap::new();
        for (name, template) in &settings.headers {
            let text = self.evaluate(name, template)?;
            let (Ok(header_name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::from_bytes(text.as_bytes()))
            else {
                let message =
                    format!("the header `{name}` has a line break, or another character that no header may have");
                return Err(invalid_value(&message));
            };
            headers.append(header_name, value);
        }
        let idempotency_key = HeaderValue::try_from(idempotency_key)
            .map_err(|_| invalid_value("the idempotency key is not valid in a header"))?;
        headers.entry("idempotency-key").or_insert(idempotency_key);
        Ok(headers)
    }

    /// Returns the task's method. The default is POST for a request with a body, and GET for any other.
    fn method(&mut self, settings: &Http) -> Result<Method> {
        match &settings.method {
            Some(template) => {
                let name = self.evaluate("method", template)?.to_uppercase();
                name.parse()
                    .map_err(|_| invalid_value("`method` is not an HTTP method"))
            }
            None if settings.body.is_some() => Ok(Method::POST),
            None => Ok(Method::GET),
        }
    }
}

fn build_url(template: &str, surroundings: &TaskInputs) -> Result<Url> {
    let endpoint =
        Template::parse_checked(template, Syntax::Spec)?.expose_quoted(&surroundings.scope, escape_in_url)?;
    match Url::parse(&endpoint) {
        Ok(url) if url.scheme().starts_with("http") && !has_parent_segment(&endpoint) => Ok(url),
        _ => Err(invalid_value(
            "`endpoint` is not an http(s) address, or has `..` in its path",
        )),
    }
}

/// Whether the address has `..` in its path. Percent-encoding leaves dots alone, so a value could otherwise add one.
fn has_parent_segment(address: &str) -> bool {
    let before_query = address.split(['?', '#']).next().unwrap_or_default();
    before_query.split('/').any(|segment| segment == "..")
}

/// How the values in a body are escaped.
enum BodyFormat {
    Verbatim,
    Form,
    Json,
}

impl BodyFormat {
    /// Chooses the format by the `Content-Type` header, or by how the body begins if there is no such header.
    fn detect(template: &str, headers: &HeaderMap) -> Result<Self> {
        // A body that is a single expression has no structure around the value to protect.
        if Template::parse_checked(template.trim(), Syntax::Spec)?.is_whole() {
            return Ok(Self::Verbatim);
        }
        let content_type = headers
            .get(header::CONTENT_TYPE)
            .and_then(|value| value.to_str().ok())
            .map(str::to_lowercase);
        let start = template.trim_start();
        // Three braces open an expression, and not a JSON object.
        let looks_like_json = start.starts_with(['{', '[']) && !start.starts_with("{{{");
        Ok(match content_type {
            Some(content_type) if content_type.contains("x-www-form-urlencoded") => Self::Form,
            Some(content_type) if content_type.contains("json") => Self::Json,
            None if looks_like_json => Self::Json,
            _ => Self::Verbatim,
        })
    }
}

/// Evaluates the body with its values escaped. A JSON body gets a `Content-Type` header if it has none.
fn build_body(template: &str, headers: &mut HeaderMap, surroundings: &TaskInputs) -> Result<String> {
    let format = BodyFormat::detect(template, headers)?;
    let template = Template::parse_checked(template, Syntax::Spec)?;
    let scope = &surroundings.scope;
    match format {
        BodyFormat::Verbatim => template.expose_quoted(scope, |_, value| value.expose_text()),
        BodyFormat::Form => template.expose_quoted(scope, |_, value| percent_encode(&value.expose_text())),
        BodyFormat::Json => {
            let content_type = HeaderValue::from_static("application/json");
            headers.entry(header::CONTENT_TYPE).or_insert(content_type);
            template.expose_quoted(scope, escape_in_json)
        }
    }
}

fn percent_encode(text: &str) -> String {
    utf8_percent_encode(text, ENCODED_CHARACTERS).to_string()
}

/// Escapes a value for its position in an address, given the text that comes before it.
fn escape_in_url(text_before: &str, value: &Value) -> String {
    let text = value.expose_text();
    match text_before.split_once("://") {
        // The value is the start of the address, and may have any number of its parts.
        None => text,
        // The value is the host, and may have a port.
        Some((_, "")) => text.split(':').map(percent_encode).collect::<Vec<_>>().join(":"),
        // The value is one path segment or one parameter.
        Some(_) => percent_encode(&text),
    }
}

/// Escapes a value for its position in JSON: as part of a string inside quotes, and as a whole JSON value outside them.
fn escape_in_json(text_before: &str, value: &Value) -> String {
    if !ends_inside_json_string(text_before) {
        return value.expose().to_string();
    }
    let quoted = Json::from(value.expose_text()).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

fn ends_inside_json_string(json: &str) -> bool {
    let mut is_in_string = false;
    let mut is_escaped = false;
    for character in json.chars() {
        if character == '"' && !is_escaped {
            is_in_string = !is_in_string;
        }
        is_escaped = character == '\\' && !is_escaped;
    }
    is_in_string
}

/// Sends the request and reads its response. `description` names the request in messages.
async fn send_and_read(
    request: reqwest::RequestBuilder,
    description: &str,
    execution: &TaskExecution<'_>,
) -> reqwest::Result<Completion> {
    let mut response = request.send().await?;
    let bytes = read_limited_body(&mut response).await?;
    let code = response.status();
    execution.log(&format!("{description} answered {code}"));

    let headers: Json = response
        .headers()
        .iter()
        .map(|(name, value)| (name.as_str(), String::from_utf8_lossy(value.as_bytes())))
        .collect();
    let body = String::from_utf8_lossy(&bytes);
    let parsed_body: Json = serde_json::from_slice(&bytes).unwrap_or_default();
    let status = json!({"http": {"statusCode": code.as_u16(), "headers": headers, "body": body, "json": parsed_body}});
    // A successful response is never quoted, because it may contain a secret that has not been marked as one yet.
    let quote = if code.is_success() {
        String::new()
    } else {
        clip(&execution.cx.redactor.redact(&body), MAX_QUOTE_LENGTH)
    };
    Ok(Completion {
        status: status.into(),
        output: parsed_body.into(),
        is_success: code.is_success(),
        summary: format!("{description} answered {code} {quote}"),
    })
}

async fn read_limited_body(response: &mut reqwest::Response) -> reqwest::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while bytes.len() < MAX_RESPONSE_BYTES
        && let Some(chunk) = response.chunk().await?
    {
        let room = MAX_RESPONSE_BYTES - bytes.len();
        bytes.extend(&chunk[..chunk.len().min(room)]);
    }
    Ok(bytes)
}

fn invalid_value(message: &str) -> Diagnostic {
    Diagnostic::error(Code::InvalidValue, message).help("correct it, or the value that it reads")
}
