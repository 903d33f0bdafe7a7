//! The certificate of one of our own listeners.

use openssl::pkey::PKey;
use tokio_native_tls::{TlsAcceptor, native_tls};

use super::read_secret;
use crate::base::{Diagnostic, Result};
use crate::config::TlsConfig;

pub fn acceptor(TlsConfig { certificate, key }: &TlsConfig) -> Result<TlsAcceptor> {
    let invalid = |cause: &dyn std::fmt::Display| {
        Diagnostic::error("tls", format!("cannot use {} and its key: {cause}", certificate.display()))
            .help("give both in PEM, with no passphrase, and the server's own certificate first")
    };
    let chain = std::fs::read(certificate).map_err(|error| Diagnostic::io("read", certificate, error))?;
    let private = PKey::private_key_from_pem_passphrase(read_secret(key)?.expose().as_bytes(), b"");
    let private = private.and_then(|private| private.private_key_to_pem_pkcs8()).map_err(|error| invalid(&error))?;
    let identity = native_tls::Identity::from_pkcs8(&chain, &private).map_err(|error| invalid(&error))?;
    let built =
        native_tls::TlsAcceptor::builder(identity).min_protocol_version(Some(native_tls::Protocol::Tlsv12)).build();
    built.map(Into::into).map_err(|error| invalid(&error))
}
