//! Parses the public keys under `source.signers`, with which the signatures of commits are verified.

use pgp::composed::{Deserializable, SignedPublicKey};
use serde::{Deserialize, Deserializer};

#[derive(Clone, Debug)]
pub enum Signer {
    Ssh(ssh_key::PublicKey),
    OpenPgp(Box<SignedPublicKey>),
}

/// Reads a list that is not empty. Each entry is a line of a `.pub` file, or armored OpenPGP text with one or more
/// keys.
pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Signer>, D::Error> {
    let invalid = || -> D::Error {
        serde::de::Error::custom(
            "expected one or more public keys, each as in a .pub file or from `gpg --armor --export`",
        )
    };
    let mut signers = Vec::new();
    for entry in Vec::<String>::deserialize(deserializer)? {
        signers.extend(parse_entry(entry.trim()).ok_or_else(invalid)?);
    }
    if signers.is_empty() {
        return Err(invalid());
    }
    Ok(signers)
}

fn parse_entry(text: &str) -> Option<Vec<Signer>> {
    const END: &str = "-----END PGP PUBLIC KEY BLOCK-----";
    if !text.ends_with(END) {
        return Some(vec![Signer::Ssh(ssh_key::PublicKey::from_openssh(text).ok()?)]);
    }
    let mut signers = Vec::new();
    for block in text.split_inclusive(END) {
        for key in SignedPublicKey::from_string_many(block.trim()).ok()?.0 {
            signers.push(Signer::OpenPgp(Box::new(key.ok()?)));
        }
    }
    if signers.is_empty() { None } else { Some(signers) }
}
