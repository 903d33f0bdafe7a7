//! Loads or creates the TLS certificates of trueup's own listeners.

use std::error::Error;
use std::net::IpAddr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use openssl::asn1::Asn1Time;
use openssl::ec::{EcGroup, EcKey};
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{Id, PKey, Private};
use openssl::x509::extension::SubjectAlternativeName;
use openssl::x509::{X509, X509Name};
use tokio_native_tls::{TlsAcceptor, native_tls};

use super::read_secret;
use crate::base::{Code, Diagnostic, Result};
use crate::model::config::TlsConfig;

/// X.509 counts its versions from zero.
const X509_VERSION_3: i32 = 2;

/// Loads the certificate and the key that the config file names.
pub fn acceptor(config: &TlsConfig) -> Result<TlsAcceptor> {
    let file = &config.certificate;
    let chain = std::fs::read(file).map_err(|error| Diagnostic::io("read", file, error))?;
    let key_pem = read_secret(&config.key)?;
    let unusable = |cause: &dyn Error| {
        Diagnostic::error(Code::Tls, format!("cannot use {} and its key: {cause}", file.display()))
            .help("give both in PEM, with no passphrase, and the server's own certificate first")
    };
    let key =
        PKey::private_key_from_pem_passphrase(key_pem.expose().as_bytes(), b"").map_err(|error| unusable(&error))?;
    build_acceptor(&chain, &key).map_err(|error| unusable(&*error))
}

/// Creates an identity for a short-lived listener on 127.0.0.1. Its certificate is in base64, for a kubeconfig.
pub fn loopback_identity() -> Result<(TlsAcceptor, String)> {
    let key = generate_p256_key().map_err(creation_error)?;
    let (acceptor, pem) = self_signed_identity(&key, MessageDigest::sha256(), "127.0.0.1")?;
    Ok((acceptor, STANDARD.encode(pem)))
}

/// Creates an identity for `host`. Its certificate is returned in PEM.
///
/// The same seed always gives the same identity, so a pod that has pinned it can still call after trueup restarts.
pub fn identity_from_seed(seed: &[u8; 32], host: &str) -> Result<(TlsAcceptor, String)> {
    let key = PKey::private_key_from_raw_bytes(seed, Id::ED25519).map_err(creation_error)?;
    self_signed_identity(&key, MessageDigest::null(), host)
}

fn generate_p256_key() -> Result<PKey<Private>, ErrorStack> {
    let curve = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?;
    PKey::from_ec_key(EcKey::generate(&curve)?)
}

fn self_signed_identity(key: &PKey<Private>, digest: MessageDigest, host: &str) -> Result<(TlsAcceptor, String)> {
    let pem = self_signed_pem(key, digest, host).map_err(creation_error)?;
    let acceptor = build_acceptor(&pem, key).map_err(creation_error)?;
    Ok((acceptor, String::from_utf8(pem).map_err(creation_error)?))
}

/// The certificate never expires, because each client that trusts it has been given this exact certificate.
fn self_signed_pem(key: &PKey<Private>, digest: MessageDigest, host: &str) -> Result<Vec<u8>, ErrorStack> {
    let mut name = X509Name::builder()?;
    name.append_entry_by_nid(Nid::COMMONNAME, "trueup")?;
    let name = name.build();

    let mut builder = X509::builder()?;
    builder.set_version(X509_VERSION_3)?;
    builder.set_subject_name(&name)?;
    builder.set_issuer_name(&name)?;
    builder.set_pubkey(key)?;
    builder.set_not_before(&*Asn1Time::from_unix(0)?)?;
    builder.set_not_after(&*Asn1Time::from_str("99991231235959Z")?)?;

    let host = host.trim_matches(['[', ']']);
    let mut alternative_name = SubjectAlternativeName::new();
    if host.parse::<IpAddr>().is_ok() {
        alternative_name.ip(host);
    } else {
        alternative_name.dns(host);
    }
    builder.append_extension(alternative_name.build(&builder.x509v3_context(None, None))?)?;
    builder.sign(key, digest)?;
    builder.build().to_pem()
}

fn build_acceptor(chain_pem: &[u8], key: &PKey<Private>) -> Result<TlsAcceptor, Box<dyn Error>> {
    let identity = native_tls::Identity::from_pkcs8(chain_pem, &key.private_key_to_pem_pkcs8()?)?;
    let acceptor = native_tls::TlsAcceptor::builder(identity)
        .min_protocol_version(Some(native_tls::Protocol::Tlsv12))
        .build()?;
    Ok(acceptor.into())
}

fn creation_error(cause: impl std::fmt::Display) -> Diagnostic {
    Diagnostic::error(Code::Io, format!("cannot make a certificate: {cause}"))
}
