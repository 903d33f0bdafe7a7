//! Decrypts a SOPS file's data key with the age identities and SSH private keys that the config file lists.

use std::io::Read;
use std::iter;
use std::sync::LazyLock;

use regex::Regex;

use super::Metadata;
use crate::base::text::list;
use crate::base::{Code, Diagnostic, Result, Secret};

static SSH_PRIVATE_KEY: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?-----END [A-Z ]*PRIVATE KEY-----")
        .expect("the pattern is valid")
});

/// Returns the data key, decrypted with the first identity that fits. Each key file may contain several identities.
pub fn decrypt_data_key(metadata: &Metadata, key_files: &[Secret<String>]) -> Result<Secret<Vec<u8>>> {
    let mut keyring = Keyring::default();
    for key_file in key_files {
        keyring.add_age_identities(key_file.expose());
        keyring.add_ssh_keys(key_file.expose());
    }
    for identity in &keyring.identities {
        for encrypted_key in &metadata.encrypted_data_keys {
            if let Some(data_key) = decrypt_with(identity.as_ref(), encrypted_key) {
                return Ok(data_key);
            }
        }
    }

    let mut message = "none of the age keys for this stage and project opens this file".to_owned();
    if let Some(reason) = keyring.last_problem {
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
struct Keyring {
    identities: Vec<Box<dyn age::Identity>>,
    /// Why the last unusable key could not be used. This is reported only if no other key decrypts the file.
    last_problem: Option<&'static str>,
}

impl Keyring {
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
fn decrypt_with(identity: &dyn age::Identity, armored: &str) -> Option<Secret<Vec<u8>>> {
    let decryptor = age::Decryptor::new(age::armor::ArmoredReader::new(armored.as_bytes())).ok()?;
    let mut reader = decryptor.decrypt(iter::once(identity)).ok()?;
    let mut plaintext = Vec::new();
    reader.read_to_end(&mut plaintext).ok()?;
    Some(Secret::new(plaintext))
}
