//! Builds HTTP clients that trust the configured certificates and follow no redirects.

use std::path::Path;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, ClientBuilder};

use super::USER_AGENT;
use crate::base::text::causes;
use crate::base::{Code, Diagnostic, Result};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

/// Builds a client that trusts the certificates in `ca_file` as well as the system's.
pub fn http_client(ca_file: Option<&Path>) -> Result<Client> {
    let mut builder = Client::builder().timeout(REQUEST_TIMEOUT);
    if let Some(file) = ca_file {
        let pem = std::fs::read(file).map_err(|error| Diagnostic::io("read", file, error))?;
        let certificates =
            Certificate::from_pem_bundle(&pem).map_err(|error| Diagnostic::io("load", file, causes(&error)))?;
        builder = builder.tls_certs_merge(certificates);
    }
    build(builder)
}

/// Builds the client for an HTTP task. It has no timeout, so the caller must enforce one.
///
/// `ca` is PEM, or PEM encoded in base64.
pub fn task_client(ca: Option<&str>, is_insecure: bool) -> Result<Client> {
    let mut builder = Client::builder().tls_danger_accept_invalid_certs(is_insecure);
    if let Some(text) = ca {
        let pem = STANDARD.decode(text.trim()).unwrap_or_else(|_| text.into());
        let certificates = Certificate::from_pem_bundle(&pem).unwrap_or_default();
        if certificates.is_empty() {
            return Err(Diagnostic::error(Code::InvalidValue, "`caCert` holds no certificate").help("give it in PEM"));
        }
        builder = builder.tls_certs_merge(certificates);
    }
    build(builder)
}

fn build(builder: ClientBuilder) -> Result<Client> {
    // A redirect could turn a POST into a GET that seems to succeed, or take a secret to another host.
    let builder = builder.redirect(Policy::none()).user_agent(USER_AGENT);
    builder.build().map_err(|error| {
        Diagnostic::error(Code::Http, format!("cannot make an HTTP client: {}", causes(&error)))
            .help("check the proxy variables")
    })
}
