//! Decrypts a SOPS file's data key with the age identities and SSH private keys that the config file lists.

use std::io::Read;
use std::iter;
use std::sync::LazyLock;

use regex::Regex;

use super::{Keyring, Metadata};
use crate::base::text::list;
use crate::base::{Code, Diagnostic, Result, Secret};

static SSH_PRIVATE_KEY: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?-----END [A-Z ]*PRIVATE KEY-----")
        .expect("the pattern is valid")
});

/// Returns the data key, decrypted with the first identity that fits, or else as the `sops` program gave it. Each key
/// file may contain several identities.
pub fn decrypt_data_key(metadata: &Metadata, keyring: &Keyring) -> Result<Secret<Vec<u8>>> {
    let mut found = Identities::default();
    for key_file in &keyring.age_keys {
        found.add_age_identities(key_file.expose());
        found.add_ssh_keys(key_file.expose());
    }
    for identity in &found.identities {
        for encrypted_key in &metadata.encrypted_data_keys {
            if let Some(data_key) = decrypt_with(identity.as_ref(), encrypted_key) {
                return Ok(data_key);
            }
        }
    }

    if let Some(result) = &keyring.data_key {
        return result.clone();
    }
    if metadata.recipients.is_empty() {
        let addresses = metadata.master_keys.values().map(|key| key.address());
        let message = "none of the keys for this stage and project opens this file";
        let help = format!(
            "it is for {}; the operator lists keys under `sops.keys`",
            list(addresses, 3)
        );
        return Err(Diagnostic::error(Code::SopsKey, message).help(help));
    }
    let mut message = "none of the age keys for this stage and project opens this file".to_owned();
    if let Some(reason) = found.last_problem {
        message += &format!(", and one cannot be used: {reason}");
    }
    let help = format!(
        "it is for {}; the operator lists keys under `sops.ageKeys`",
        list(&metadata.recipients, 3)
    );
    Err(Diagnostic::error(Code::SopsKey, message).help(help))
}

/// The identities that were found in the key files.
#[derive(Default)]
struct Identities {
    identities: Vec<Box<dyn age::Identity>>,
    /// Why the last unusable key could not be used. This is reported only if no other key decrypts the file.
    last_problem: Option<&'static str>,
}

impl Identities {
    fn add_age_identities(&mut self, key_file: &str) {
        // Parse each identity alone, so that a damaged identity or an SSH key in the file does not spoil the others.
        for word in key_file
            .split_whitespace()
            .filter(|word| word.starts_with("AGE-SECRET-KEY-"))
        {
            if let Ok(parsed) = age::IdentityFile::from_buffer(word.as_bytes())
                && let Ok(identities) = parsed.into_identities()
            {
                for identity in identities {
                    self.identities.push(identity);
                }
            } else {
                self.last_problem = Some("an age identity is damaged, or of a type that is not supported");
            }
        }
    }

    fn add_ssh_keys(&mut self, key_file: &str) {
        for pem in SSH_PRIVATE_KEY.find_iter(key_file) {
            match age::ssh::Identity::from_buffer(format!("{}\n", pem.as_str()).as_bytes(), None) {
                Ok(key @ age::ssh::Identity::Unencrypted(_)) => self.identities.push(Box::new(key)),
                Ok(age::ssh::Identity::Encrypted(_)) => self.last_problem = Some("an SSH key has a passphrase"),
                _ => self.last_problem = Some("an SSH key is not an Ed25519 or RSA key as `ssh-keygen` writes them"),
            }
        }
    }
}

/// Decrypts an armored age message. Returns `None` if it is malformed or was not encrypted for `identity`.
pub(super) fn decrypt_with(identity: &dyn age::Identity, armored: &str) -> Option<Secret<Vec<u8>>> {
    let decryptor = age::Decryptor::new(age::armor::ArmoredReader::new(armored.as_bytes())).ok()?;
    let mut reader = decryptor.decrypt(iter::once(identity)).ok()?;
    let mut plaintext = Vec::new();
    reader.read_to_end(&mut plaintext).ok()?;
    Some(Secret::new(plaintext))
}
