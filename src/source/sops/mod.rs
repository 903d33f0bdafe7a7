//! Files that SOPS encrypted with age.

mod flat;
mod tree;

use std::io::Read;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use openssl::sha::{Sha512, sha256};
use openssl::symm::{Cipher, decrypt_aead};
use regex::bytes::Regex;

use crate::base::{Diagnostic, Digest, Limits, MASK, RepoPath, Result, Secret};

static VALUE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"ENC\[AES256_GCM,data:([A-Za-z0-9+/=]*),iv:([A-Za-z0-9+/=]+),tag:([A-Za-z0-9+/=]+),type:([a-z]+)\]")
        .expect("a fixed pattern")
});

pub fn is_encrypted(bytes: &[u8]) -> bool {
    VALUE.is_match(crate::yaml::decode(bytes).as_ref().map_or(bytes, |text| text.as_bytes()))
}

/// Files of age identities. With none at all, as offline, each value gets a stand-in that changes when it does.
pub type Keys<'a> = Option<&'a [Secret<String>]>;

pub struct Decrypted {
    pub bytes: Vec<u8>,
    pub secrets: Vec<String>,
}

pub fn decrypt(path: &RepoPath, bytes: &[u8], keys: Keys<'_>, limits: &Limits) -> Result<Decrypted> {
    let text = crate::yaml::decode(bytes)?;
    match flat::Format::of(&text) {
        Some(format) => flat::decrypt(&text, format, keys),
        None => tree::decrypt(path, &text, keys, limits),
    }
}

/// What SOPS writes beside the values.
#[derive(Default)]
struct Metadata {
    /// The file's key, encrypted for each recipient.
    envelopes: Vec<String>,
    recipients: Vec<String>,
    modified: String,
    mac: String,
    mac_only_encrypted: bool,
}

/// Takes a file's values in order, since its checksum covers them so.
struct Opener {
    metadata: Metadata,
    key: Option<Secret<Vec<u8>>>,
    mac: Sha512,
    secrets: Vec<String>,
}

struct Plain {
    bytes: Vec<u8>,
    /// SOPS's name for its type.
    class: String,
}

impl Opener {
    fn new(metadata: Metadata, keys: Keys<'_>) -> Result<Self> {
        if metadata.mac.is_empty() {
            return Err(damaged("it has encrypted values, and no `sops` section"));
        }
        if metadata.envelopes.is_empty() {
            let error = Diagnostic::error("unsupported", "this SOPS file is not encrypted for a single age key");
            return Err(error.help("add an age recipient with `sops updatekeys`, outside any key group"));
        }
        let key = keys.map(|keys| file_key(&metadata, keys)).transpose()?;
        let mut mac = Sha512::new();
        if metadata.mac_only_encrypted {
            mac.update(&sha256(b"sops"));
        }
        Ok(Self { metadata, key, mac, secrets: Vec::new() })
    }

    /// `None` for a value that is not encrypted. `path` holds the keys above it, and no indexes.
    fn open(&mut self, path: &[&str], text: &str) -> Result<Option<Plain>> {
        let Some(sealed) = VALUE.captures(text.as_bytes()).filter(|found| found[0].len() == text.len()) else {
            return Ok(None);
        };
        let class = String::from_utf8_lossy(&sealed[4]).into_owned();
        if class == "comment" {
            return Ok(Some(Plain { bytes: Vec::new(), class }));
        }
        let plain = match &self.key {
            Some(key) => Plain { bytes: open_value(text, key, &(path.join(":") + ":"))?, class },
            None => Plain { bytes: format!("{MASK}{}", Digest::of(&text).short()).into_bytes(), class: "str".into() },
        };
        self.mac.update(&plain.bytes);
        // What an object is and where it goes must stay readable, in a file that is encrypted whole too.
        let is_identity = matches!(path, ["apiVersion" | "kind" | "type"] | ["metadata", "name" | "namespace"]);
        if plain.class != "bool" && (!is_identity || self.key.is_none()) {
            let decoded = STANDARD.decode(&plain.bytes).ok().filter(|_| path.first() == Some(&"data"));
            self.secrets.extend(decoded.into_iter().chain([plain.bytes.clone()]).flat_map(String::from_utf8));
        }
        Ok(Some(plain))
    }

    fn pass(&mut self, unencrypted: &str) {
        if !self.metadata.mac_only_encrypted {
            self.mac.update(unencrypted.as_bytes());
        }
    }

    fn finish(self, bytes: Vec<u8>) -> Result<Decrypted> {
        if let Some(key) = &self.key
            && open_value(&self.metadata.mac, key, &self.metadata.modified)?
                != hex::encode_upper(self.mac.finish()).as_bytes()
        {
            return Err(damaged("its checksum does not match its values"));
        }
        Ok(Decrypted { bytes, secrets: self.secrets })
    }
}

fn file_key(metadata: &Metadata, keys: &[Secret<String>]) -> Result<Secret<Vec<u8>>> {
    let words = keys.iter().flat_map(|file| file.expose().split_whitespace());
    let opened = words.filter(|word| word.starts_with("AGE-SECRET-KEY-")).find_map(|word| {
        let identities = age::IdentityFile::from_buffer(word.as_bytes()).ok()?.into_identities().ok()?;
        metadata.envelopes.iter().find_map(|envelope| {
            let sealed = age::Decryptor::new(age::armor::ArmoredReader::new(envelope.as_bytes())).ok()?;
            let mut key = Vec::new();
            sealed
                .decrypt(identities.iter().map(|one| &**one as &dyn age::Identity))
                .ok()?
                .read_to_end(&mut key)
                .ok()?;
            Some(key)
        })
    });
    opened.map(Secret::new).ok_or_else(|| {
        let recipients = crate::base::text::list(&metadata.recipients, 3);
        Diagnostic::error("sops-key", "none of the age keys for this stage and project opens this file")
            .help(format!("it is for {recipients}; the operator lists keys under `sops.ageKeys`"))
    })
}

fn open_value(text: &str, key: &Secret<Vec<u8>>, context: &str) -> Result<Vec<u8>> {
    let opened = VALUE.captures(text.as_bytes()).and_then(|sealed| {
        let [data, nonce, tag] = [1, 2, 3].map(|part| STANDARD.decode(&sealed[part]).ok());
        let (key, tag) = (Some(key.expose()).filter(|key| key.len() == 32)?, tag.filter(|tag| tag.len() == 16)?);
        decrypt_aead(Cipher::aes_256_gcm(), key, Some(&nonce?), context.as_bytes(), &data?, &tag).ok()
    });
    opened.ok_or_else(|| damaged("a value was changed, or moved to another key"))
}

fn damaged(why: &str) -> Diagnostic {
    Diagnostic::error("sops-damaged", format!("this SOPS file cannot be trusted: {why}"))
        .help("change it only with `sops edit`; `sops decrypt --ignore-mac` recovers one that was edited by hand")
}
