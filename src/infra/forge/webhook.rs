//! Checks that a webhook delivery comes from the forge. trueup never interprets a delivery's content.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::HeaderMap;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sha::sha256;
use openssl::sign::Signer;

use crate::base::Secret;

/// Checks whether a delivery proves that its sender knows the secret. Any forge's form of proof is accepted, because
/// they all show knowledge of the same secret.
///
/// The body is checked as it arrives and is never kept, so a delivery takes no memory however large or slow it is.
pub struct DeliveryCheck(Proof);

enum Proof {
    /// The body's HMAC must be one of the signatures.
    Signature {
        hmac: Signer<'static>,
        signatures: Vec<Vec<u8>>,
    },
    /// The headers have settled whether the delivery is authentic.
    Settled(bool),
}

impl DeliveryCheck {
    pub fn new(secret: &Secret<String>, headers: &HeaderMap) -> Self {
        let secret = secret.expose();
        if let Some(signature) = hex_signature(headers) {
            return Self::of_signatures(secret.as_bytes(), hex::decode(signature).into_iter().collect());
        }
        if let Some(check) = Self::of_gitlab_signature(secret, headers) {
            return check;
        }
        let token = header(headers, "x-gitlab-token");
        Self(Proof::Settled(token.is_some_and(|token| {
            constant_time_eq(token.as_bytes(), secret.as_bytes())
        })))
    }

    /// Checks a registry's delivery. Most registries cannot sign, so they may send the secret itself: as a bearer token,
    /// as the whole `Authorization` header, or as `token` in the query.
    pub fn for_registry(secret: &Secret<String>, headers: &HeaderMap, query: &str) -> Self {
        let in_query = url::form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == "token");
        let in_header = header(headers, "authorization").map(|value| value.strip_prefix("Bearer ").unwrap_or(value));
        match in_query.as_ref().map(|(_, token)| token.as_ref()).or(in_header) {
            Some(token) => Self(Proof::Settled(constant_time_eq(
                token.as_bytes(),
                secret.expose().as_bytes(),
            ))),
            None => Self::new(secret, headers),
        }
    }

    /// Returns a check that no delivery passes.
    pub fn refusing() -> Self {
        Self(Proof::Settled(false))
    }

    fn of_signatures(key: &[u8], signatures: Vec<Vec<u8>>) -> Self {
        match PKey::hmac(key).and_then(|key| Signer::new(MessageDigest::sha256(), &key)) {
            Ok(hmac) => Self(Proof::Signature { hmac, signatures }),
            Err(_) => Self::refusing(),
        }
    }

    /// Returns `None` if the secret is not a GitLab signing token, or if the delivery is not signed with such a token.
    fn of_gitlab_signature(secret: &str, headers: &HeaderMap) -> Option<Self> {
        let key = STANDARD.decode(secret.strip_prefix("whsec_")?).ok()?;
        let id = header(headers, "webhook-id")?;
        let timestamp = header(headers, "webhook-timestamp")?;
        let signatures = header(headers, "webhook-signature")?
            .split(' ')
            .filter_map(|entry| STANDARD.decode(entry.strip_prefix("v1,")?).ok());
        let mut check = Self::of_signatures(&key, signatures.collect());
        check.add(format!("{id}.{timestamp}.").as_bytes());
        Some(check)
    }

    /// Takes the next part of the body.
    pub fn add(&mut self, bytes: &[u8]) {
        if let Proof::Signature { hmac, .. } = &mut self.0
            && hmac.update(bytes).is_err()
        {
            *self = Self::refusing();
        }
    }

    /// Returns the verdict, once the whole body has been added.
    pub fn is_authentic(&self) -> bool {
        match &self.0 {
            Proof::Signature { hmac, signatures } => hmac.sign_to_vec().is_ok_and(|expected| {
                signatures
                    .iter()
                    .any(|signature| constant_time_eq(signature, &expected))
            }),
            Proof::Settled(is_authentic) => *is_authentic,
        }
    }
}

/// Returns the signature that Gitea, Forgejo or GitHub sends.
fn hex_signature(headers: &HeaderMap) -> Option<&str> {
    header(headers, "x-gitea-signature")
        .or_else(|| header(headers, "x-forgejo-signature"))
        .or_else(|| header(headers, "x-hub-signature-256")?.strip_prefix("sha256="))
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// Compares hashes of the values, so that the comparison takes constant time even if their lengths differ.
fn constant_time_eq(left: &[u8], right: &[u8]) -> bool {
    openssl::memcmp::eq(&sha256(left), &sha256(right))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_proof_of_each_forge_is_checked() {
        // These values are the second test case of RFC 4231.
        let body = b"what do ya want for nothing?";
        let digest = "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843";
        let accepts = |secret: &str, headers: &[(&'static str, &str)], body: &[u8]| {
            let headers = headers
                .iter()
                .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
                .collect();
            let mut check = DeliveryCheck::new(&Secret::new(secret.into()), &headers);
            body.chunks(5).for_each(|part| check.add(part));
            check.is_authentic()
        };
        for header in [
            ("x-gitea-signature", digest),
            ("x-forgejo-signature", digest),
            ("x-hub-signature-256", &format!("sha256={digest}")),
        ] {
            assert!(
                accepts("Jefe", &[header], body)
                    && !accepts("Jeff", &[header], body)
                    && !accepts("Jefe", &[header], b"")
            );
            assert!(
                !accepts("Jefe", &[(header.0, &header.1[..10])], body) && !accepts("Jefe", &[(header.0, "")], body)
            );
        }
        assert!(accepts("Jefe", &[("x-gitlab-token", "Jefe")], body));
        assert!(!accepts("Jefe", &[("x-gitlab-token", "Jef")], body) && !accepts("Jefe", &[], body));
        // This is the HMAC of "7.9." and the body.
        let signature = "v1,AAAA v1,4DUzgi1zn70+sAz8yFneKFwg/0jjDAYjG9yU/1QWOJo=";
        let signed = |at: &str| {
            accepts(
                "whsec_SmVmZQ==",
                &[
                    ("webhook-id", "7"),
                    ("webhook-timestamp", at),
                    ("webhook-signature", signature),
                ],
                body,
            )
        };
        assert!(signed("9") && !signed("8"));
    }
}
