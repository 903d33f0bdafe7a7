//! Decrypts files that SOPS encrypted with age.
//!
//! SOPS encrypts each value separately with one data key, and leaves the keys of the file readable. The file's metadata
//! contains the data key, encrypted for each recipient, and a MAC over all values in order.

mod decryptor;
mod dotenv;
mod identities;
mod ini;
mod structured;

use chrono::{DateTime, SecondsFormat};

use crate::base::{Code, Diagnostic, Limits, RepoPath, Result, Secret, yaml};

/// The keys to decrypt a file with. Each key is the content of a file of age identities or SSH private keys.
#[derive(Clone, Copy)]
pub enum Keys<'a> {
    /// Nothing is decrypted, as in offline commands. Each encrypted value becomes a placeholder, which changes when the
    /// value does.
    None,
    /// The values are decrypted with these keys.
    Given(&'a [Secret<String>]),
    /// The values are decrypted with these keys, and each secret value is then replaced by its decoy.
    ForDecoys(&'a [Secret<String>]),
}

/// A decrypted file.
pub struct Decrypted {
    /// The content, without SOPS's metadata.
    pub bytes: Vec<u8>,
    /// The decrypted values that must be masked in all output.
    pub secrets: Vec<String>,
}

/// Returns whether a file contains any value that SOPS encrypted.
pub fn is_encrypted(bytes: &[u8]) -> bool {
    decryptor::contains_encrypted_value(yaml::searchable_text(bytes).as_bytes())
}

/// Decrypts a file. Its format is recognised from the way in which the metadata is written.
pub fn decrypt(path: &RepoPath, bytes: &[u8], keys: Keys<'_>, limits: &Limits) -> Result<Decrypted> {
    let text = yaml::decode(bytes)?;
    for line in text.lines() {
        if line.trim_end() == "[sops]" {
            return ini::decrypt(&text, keys);
        }
        if line.starts_with("sops_mac=") {
            return dotenv::decrypt(&text, keys);
        }
    }
    structured::decrypt(path, &text, keys, limits)
}

/// The `sops` section of an encrypted file.
#[derive(Default)]
struct Metadata {
    /// The data key, encrypted once for each age recipient.
    encrypted_data_keys: Vec<String>,
    /// The recipients' public keys, which are used only in error messages.
    recipients: Vec<String>,
    last_modified: String,
    /// The MAC, which is itself encrypted with the data key.
    mac: String,
    /// Whether the MAC leaves out the values that are not encrypted.
    mac_only_encrypted: bool,
}

impl Metadata {
    /// Returns `last_modified` as Go formats it, which is the form that the MAC was encrypted with. Another tool may
    /// have reformatted it since, for example by writing `+00:00` for `Z`.
    fn canonical_last_modified(&self) -> String {
        match DateTime::parse_from_rfc3339(&self.last_modified) {
            Ok(time) => time.to_rfc3339_opts(SecondsFormat::Secs, true),
            Err(_) => self.last_modified.clone(),
        }
    }

    /// Reads one metadata entry of a dotenv or INI file, where nested keys are flattened, as in `age__list_0__map_enc`.
    fn add_flattened_entry(&mut self, key: &str, value: &str) {
        match key {
            "mac" => self.mac = value.to_owned(),
            "lastmodified" => self.last_modified = value.to_owned(),
            "mac_only_encrypted" => self.mac_only_encrypted = value == "true",
            _ if !key.starts_with("age__") => {}
            _ if key.ends_with("_enc") => self.encrypted_data_keys.push(value.replace("\\n", "\n")),
            _ => self.recipients.push(value.to_owned()),
        }
    }
}

/// Builds the error for a file that is malformed, or that was edited after it was encrypted.
fn damaged_file(reason: &str) -> Diagnostic {
    Diagnostic::error(Code::SopsDamaged, format!("this SOPS file cannot be trusted: {reason}"))
        .help("change it only with `sops edit`; `sops decrypt --ignore-mac` recovers one that was edited by hand")
}
