//! SHA-256 digests of bytes and of serializable values.

use std::{fmt, io};

use openssl::sha::{Sha256, sha256};
use serde::{Deserialize, Serialize};

use super::Secret;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Digest(#[serde(with = "hex")] pub [u8; 32]);

impl Digest {
    pub fn of_bytes(bytes: &[u8]) -> Self {
        Self(sha256(bytes))
    }

    /// Returns the digest of a value's JSON form.
    pub fn of(value: &impl Serialize) -> Self {
        let mut writer = io::BufWriter::with_capacity(1024, HashWriter(Sha256::new()));
        serde_json::to_writer(&mut writer, value).expect("digested types have text keys only");
        let (HashWriter(mut hasher), buffered) = writer.into_parts();
        hasher.update(&buffered.unwrap_or_default());
        Self(hasher.finish())
    }

    /// Returns the first 12 hex digits, for display.
    pub fn short(&self) -> String {
        hex::encode(&self.0[..6])
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

/// Feeds everything that is written to it into a hash.
struct HashWriter(Sha256);

impl io::Write for HashWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A key for digests that may be shown. Without a key, the digest of a weak password could be reversed by guessing.
#[derive(Clone, Debug)]
pub struct DigestKey(Secret<[u8; 32]>);

impl DigestKey {
    pub fn new(material: &[u8]) -> Self {
        Self(Secret::new(sha256(material)))
    }

    pub fn digest(&self, value: &impl Serialize) -> Digest {
        // Both parts have a fixed length, so a prefix key is sound here.
        Digest::of_bytes(&[*self.0.expose(), Digest::of(value).0].concat())
    }
}
