//! Decrypts SOPS's dotenv files. In this format quotes are part of a value, and `\n` stands for a line break.

use super::decryptor::Decryptor;
use super::{Decrypted, Keys, Metadata};
use crate::base::Result;

pub fn decrypt(text: &str, keys: Keys<'_>) -> Result<Decrypted> {
    let mut metadata = Metadata::default();
    let mut entries = Vec::new();
    for line in text.lines().filter(|line| !line.starts_with('#')) {
        let Some((key, value)) = line.split_once('=') else {
            continue;
        };
        match key.strip_prefix("sops_") {
            Some(metadata_key) => metadata.add_flattened_entry(metadata_key, value),
            None => entries.push((key, value.replace("\\n", "\n"))),
        }
    }

    let mut decryptor = Decryptor::new(metadata, keys)?;
    let mut output = String::new();
    for (key, value) in entries {
        let plaintext = decryptor.read_text_value(&[key], &value)?;
        output += &format!("{key}={}\n", plaintext.replace('\n', "\\n"));
    }
    decryptor.finish(output.into_bytes())
}
