//! Decrypts SOPS's dotenv files. In this format quotes are part of a value, and `\n` stands for a line break.

use super::decryptor::Decryptor;
use super::{Decrypted, Keys, Metadata};
use crate::base::Result;

const METADATA_PREFIX: &str = "sops_";

fn entries(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let lines = text.lines().filter(|line| !line.starts_with('#'));
    lines.filter_map(|line| line.split_once('='))
}

pub(super) fn metadata(text: &str) -> Metadata {
    let mut metadata = Metadata::default();
    for (key, value) in entries(text) {
        if let Some(metadata_key) = key.strip_prefix(METADATA_PREFIX) {
            metadata.add_flattened_entry(metadata_key, value);
        }
    }
    metadata
}

pub fn decrypt(text: &str, keys: Keys<'_>) -> Result<Decrypted> {
    let mut decryptor = Decryptor::new(metadata(text), keys)?;
    let mut output = String::new();
    for (key, value) in entries(text).filter(|(key, _)| !key.starts_with(METADATA_PREFIX)) {
        let plaintext = decryptor.read_text_value(&[key], &value.replace("\\n", "\n"))?;
        output += &format!("{key}={}\n", plaintext.replace('\n', "\\n"));
    }
    decryptor.finish(output.into_bytes())
}
