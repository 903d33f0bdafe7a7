//! Decrypts files that SOPS encrypted.
//!
//! SOPS encrypts each value separately with one data key, and leaves the keys of the file readable. The file's metadata
//! contains the data key, encrypted for each recipient, and a MAC over all values in order.

mod decryptor;
mod dotenv;
mod identities;
mod ini;
pub mod master_key;
mod structured;

use std::collections::BTreeMap;

use chrono::{DateTime, SecondsFormat};

use self::master_key::MasterKey;
use crate::base::{Code, Diagnostic, Json, Limits, RepoPath, Result, Secret, json, yaml};

/// What can give the data key of one file.
pub struct Keyring {
    /// The contents of files of age identities or SSH private keys.
    pub age_keys: Vec<Secret<String>>,
    /// What the `sops` program gave for the file, if the config file grants one of the file's other keys.
    pub data_key: Option<Result<Secret<Vec<u8>>>>,
}

/// The keys to decrypt a file with.
#[derive(Clone, Copy)]
pub enum Keys<'a> {
    /// Nothing is decrypted, as in offline commands. Each encrypted value becomes a placeholder, which changes when the
    /// value does.
    None,
    /// The values are decrypted with these keys.
    Given(&'a Keyring),
    /// The values are decrypted with these keys, and each secret value is then replaced by its decoy.
    ForDecoys(&'a Keyring),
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
    match format_of(&text) {
        Format::Ini => ini::decrypt(&text, keys),
        Format::Dotenv => dotenv::decrypt(&text, keys),
        Format::Structured => structured::decrypt(path, &text, keys, limits),
    }
}

/// Returns the keys other than age's that a file is encrypted for.
pub fn master_keys(bytes: &[u8], limits: &Limits) -> Result<Vec<MasterKey>> {
    let text = yaml::decode(bytes)?;
    let metadata = match format_of(&text) {
        Format::Ini => ini::metadata(&ini::parse(&text)?),
        Format::Dotenv => dotenv::metadata(&text),
        Format::Structured => structured::metadata(&yaml::parse(&text, limits)?),
    };
    Ok(metadata.master_keys.into_values().collect())
}

enum Format {
    Ini,
    Dotenv,
    /// YAML or JSON, which is also how SOPS stores a file of any other format.
    Structured,
}

fn format_of(text: &str) -> Format {
    for line in text.lines() {
        if line.trim_end() == "[sops]" {
            return Format::Ini;
        }
        if line.starts_with("sops_mac=") {
            return Format::Dotenv;
        }
    }
    Format::Structured
}

/// The `sops` section of an encrypted file.
#[derive(Default)]
struct Metadata {
    /// The data key, encrypted once for each age recipient.
    encrypted_data_keys: Vec<String>,
    /// The recipients' public keys, which are used only in error messages.
    recipients: Vec<String>,
    /// The entries for other kinds of key, by their service and their index in its list.
    master_keys: BTreeMap<(&'static str, String), MasterKey>,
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
            _ if !key.starts_with("age__") => self.add_flattened_master_key(key, value),
            _ if key.ends_with("_enc") => self.encrypted_data_keys.push(value.replace("\\n", "\n")),
            _ => self.recipients.push(value.to_owned()),
        }
    }

    fn add_flattened_master_key(&mut self, key: &str, value: &str) {
        let steps: Vec<&str> = key.split("__map_").collect();
        if let Some((name, index)) = steps[0].split_once("__list_")
            && let Some(service) = master_key::SERVICES.into_iter().find(|service| *service == name)
        {
            let entry = self.master_keys.entry((service, index.to_owned()));
            let master_key = entry.or_insert_with(|| MasterKey::new(service, Json::Null));
            json::set(&mut master_key.fields, &steps[1..], value.replace("\\n", "\n").into());
        }
    }
}

/// Builds the error for a file that is malformed, or that was edited after it was encrypted.
fn damaged_file(reason: &str) -> Diagnostic {
    Diagnostic::error(Code::SopsDamaged, format!("this SOPS file cannot be trusted: {reason}"))
        .help("change it only with `sops edit`; `sops decrypt --ignore-mac` recovers one that was edited by hand")
}
