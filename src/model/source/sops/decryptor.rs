//! Decrypts the values of one SOPS file and verifies its MAC, whatever the file's format.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use openssl::sha::{Sha512, sha256};
use openssl::symm::{Cipher, decrypt_aead};
use regex::bytes::Regex;

use super::{Decrypted, Keys, Metadata, damaged_file, identities};
use crate::base::{Code, Diagnostic, Digest, Placeholder, Result, Secret, decoy};

/// Matches an encrypted value, and captures its ciphertext, nonce, authentication tag and type.
static ENCRYPTED_VALUE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"ENC\[AES256_GCM,data:([A-Za-z0-9+/=]*),iv:([A-Za-z0-9+/=]+),tag:([A-Za-z0-9+/=]+),type:([a-z]+)\]")
        .expect("the pattern is valid")
});

const DATA_KEY_BYTES: usize = 32;
const TAG_BYTES: usize = 16;

/// Values shorter than this are not masked. Masking every `1` or `app` in a plan would garble the plan and reveal the
/// value too.
const MIN_SECRET_BYTES: usize = 4;

pub fn contains_encrypted_value(bytes: &[u8]) -> bool {
    ENCRYPTED_VALUE.is_match(bytes)
}

/// A decrypted value.
pub struct Plaintext {
    pub bytes: Vec<u8>,
    /// SOPS's name for the value's type, such as `str`, `int`, `bool` or `comment`.
    pub type_name: String,
}

/// Decrypts the values of one file. It must be given every value in file order, because the MAC depends on the order.
pub struct Decryptor {
    metadata: Metadata,
    /// The data key, or `None` if values are replaced by placeholders and not decrypted.
    data_key: Option<Secret<Vec<u8>>>,
    substitutes_decoys: bool,
    /// The hash of the values so far, which must equal the file's MAC at the end.
    hash: Sha512,
    secrets: Vec<String>,
}

impl Decryptor {
    pub fn new(metadata: Metadata, keys: Keys<'_>) -> Result<Self> {
        if metadata.mac.is_empty() {
            return Err(damaged_file("it has encrypted values, and no `sops` section"));
        }
        if metadata.encrypted_data_keys.is_empty() && metadata.master_keys.is_empty() {
            let message = "no single key opens this SOPS file";
            return Err(Diagnostic::error(Code::Unsupported, message)
                .help("encrypt it for one group of keys, with `sops updatekeys`"));
        }
        let data_key = match keys {
            Keys::None => None,
            Keys::Given(keyring) | Keys::ForDecoys(keyring) => Some(identities::decrypt_data_key(&metadata, keyring)?),
        };
        let mut hash = Sha512::new();
        if metadata.mac_only_encrypted {
            // SOPS starts the hash with this constant, so that the MAC differs from one over all values.
            hash.update(&sha256(b"sops"));
        }
        Ok(Self {
            metadata,
            data_key,
            substitutes_decoys: matches!(keys, Keys::ForDecoys(_)),
            hash,
            secrets: Vec::new(),
        })
    }

    /// Decrypts one value. `path` lists the map keys that lead to it, without list indexes.
    ///
    /// Returns `None` if the value is not encrypted. The caller must then pass it to `add_unencrypted`.
    pub fn decrypt_value(&mut self, path: &[&str], text: &str) -> Result<Option<Plaintext>> {
        let Some(type_name) = encrypted_type_name(text) else {
            return Ok(None);
        };
        // The MAC does not cover comments, and nothing needs their text.
        if type_name == "comment" {
            return Ok(Some(Plaintext {
                bytes: Vec::new(),
                type_name,
            }));
        }

        let mut plaintext = match &self.data_key {
            Some(data_key) => {
                // SOPS authenticates the path with the value, so a value cannot be moved to another key.
                let associated_data = path.join(":") + ":";
                Plaintext {
                    bytes: decrypt_bytes(text, data_key, &associated_data)?,
                    type_name,
                }
            }
            None => Plaintext {
                bytes: format!("{}{}", Placeholder::Secret.text(), Digest::of(&text).short()).into_bytes(),
                type_name: "str".into(),
            },
        };
        self.hash.update(&plaintext.bytes);

        // Plans must show what an object is and where it goes, even if its whole file is encrypted.
        let is_public = plaintext.type_name == "bool" || (self.data_key.is_some() && identifies_object(path));
        if !is_public {
            self.record_secret(path, &plaintext.bytes);
            if self.substitutes_decoys && plaintext.bytes.len() >= MIN_SECRET_BYTES {
                plaintext.bytes = decoy(&String::from_utf8_lossy(&plaintext.bytes)).into_bytes();
            }
        }
        Ok(Some(plaintext))
    }

    /// Returns the plain text of a value in a dotenv or INI file, whether or not the value is encrypted.
    pub fn read_text_value(&mut self, path: &[&str], value: &str) -> Result<String> {
        if let Some(plaintext) = self.decrypt_value(path, value)? {
            return Ok(String::from_utf8_lossy(&plaintext.bytes).into_owned());
        }
        self.add_unencrypted(value);
        Ok(value.to_owned())
    }

    /// Adds a value that is not encrypted to the hash, if the file's MAC covers such values.
    pub fn add_unencrypted(&mut self, value: &str) {
        if !self.metadata.mac_only_encrypted {
            self.hash.update(value.as_bytes());
        }
    }

    /// Verifies the MAC, if there is a data key, and returns `content` with the secrets that were found.
    pub fn finish(self, content: Vec<u8>) -> Result<Decrypted> {
        if let Some(data_key) = &self.data_key {
            let expected_mac = decrypt_bytes(&self.metadata.mac, data_key, &self.metadata.canonical_last_modified())?;
            let actual_mac = hex::encode_upper(self.hash.finish());
            if expected_mac != actual_mac.as_bytes() {
                return Err(damaged_file("its checksum does not match its values"));
            }
        }
        Ok(Decrypted {
            bytes: content,
            secrets: self.secrets,
        })
    }

    fn record_secret(&mut self, path: &[&str], value: &[u8]) {
        // The `data` of a Kubernetes Secret is base64, so the decoded text must be masked as well.
        if path.first() == Some(&"data")
            && let Ok(decoded) = STANDARD.decode(value)
        {
            self.record_secret_text(&decoded);
        }
        self.record_secret_text(value);
    }

    fn record_secret_text(&mut self, bytes: &[u8]) {
        if bytes.len() >= MIN_SECRET_BYTES
            && let Ok(text) = str::from_utf8(bytes)
        {
            self.secrets.push(text.to_owned());
        }
    }
}

/// Returns the type of an encrypted value, or `None` unless the whole of `text` is one encrypted value.
fn encrypted_type_name(text: &str) -> Option<String> {
    let (matched, [_, _, _, type_name]) = ENCRYPTED_VALUE.captures(text.as_bytes())?.extract();
    if matched.len() != text.len() {
        return None;
    }
    Some(String::from_utf8_lossy(type_name).into_owned())
}

/// Returns whether `path` leads to the type, name or namespace of a Kubernetes object.
fn identifies_object(path: &[&str]) -> bool {
    matches!(
        path,
        ["apiVersion" | "kind" | "type"] | ["metadata", "name" | "namespace"]
    )
}

/// Decrypts an `ENC[…]` value. Fails if the value or its associated data differs from what was encrypted.
fn decrypt_bytes(text: &str, data_key: &Secret<Vec<u8>>, associated_data: &str) -> Result<Vec<u8>> {
    decrypt_aes_gcm(text, data_key.expose(), associated_data)
        .ok_or_else(|| damaged_file("a value was changed, or moved to another key"))
}

fn decrypt_aes_gcm(text: &str, key: &[u8], associated_data: &str) -> Option<Vec<u8>> {
    let (_, [ciphertext, nonce, tag, _]) = ENCRYPTED_VALUE.captures(text.as_bytes())?.extract();
    let ciphertext = STANDARD.decode(ciphertext).ok()?;
    let nonce = STANDARD.decode(nonce).ok()?;
    let tag = STANDARD.decode(tag).ok()?;
    // OpenSSL's bindings panic on a short key, and accept a truncated tag, which would be easier to forge.
    if key.len() != DATA_KEY_BYTES || tag.len() != TAG_BYTES {
        return None;
    }
    decrypt_aead(
        Cipher::aes_256_gcm(),
        key,
        Some(&nonce),
        associated_data.as_bytes(),
        &ciphertext,
        &tag,
    )
    .ok()
}
