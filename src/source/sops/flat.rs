//! SOPS's dotenv and INI files.

use super::{Decrypted, Keys, Metadata, Opener};
use crate::base::Result;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Dotenv,
    Ini,
}

impl Format {
    pub fn of(text: &str) -> Option<Self> {
        text.lines().find_map(|line| match line.trim_end() {
            "[sops]" => Some(Self::Ini),
            line => line.starts_with("sops_mac=").then_some(Self::Dotenv),
        })
    }
}

struct Entry<'a> {
    section: &'a str,
    key: &'a str,
    value: String,
}

pub fn decrypt(text: &str, format: Format, keys: Keys<'_>) -> Result<Decrypted> {
    let (mut metadata, mut values) = (Metadata::default(), Vec::new());
    for entry in entries(text, format) {
        let own = match format {
            Format::Dotenv => entry.key.strip_prefix("sops_"),
            Format::Ini => Some(entry.key).filter(|_| entry.section == "sops"),
        };
        match own {
            None => values.push(entry),
            Some("mac") => metadata.mac = entry.value,
            Some("lastmodified") => metadata.modified = entry.value,
            Some("mac_only_encrypted") => metadata.mac_only_encrypted = entry.value == "true",
            Some(key) if !key.starts_with("age__") => {}
            Some(key) if key.ends_with("_enc") => metadata.envelopes.push(entry.value.replace("\\n", "\n")),
            Some(_) => metadata.recipients.push(entry.value),
        }
    }
    let (mut opener, mut out, mut last) = (Opener::new(metadata, keys)?, String::new(), "DEFAULT");
    for Entry { section, key, value } in values {
        let path = if format == Format::Ini { vec![section, key] } else { vec![key] };
        let value = match opener.open(&path, &value)? {
            Some(plain) => String::from_utf8_lossy(&plain.bytes).into_owned(),
            None => {
                opener.pass(&value);
                value
            }
        };
        if std::mem::replace(&mut last, section) != section {
            out += &format!("[{section}]\n");
        }
        out += &match format {
            Format::Dotenv => format!("{key}={}\n", value.replace('\n', "\\n")),
            Format::Ini if value.contains(['\n', '#', ';']) => format!("{key} = \"\"\"{value}\"\"\"\n"),
            Format::Ini => format!("{key} = {value}\n"),
        };
    }
    opener.finish(out.into_bytes())
}

fn entries(text: &str, format: Format) -> Vec<Entry<'_>> {
    let (mut all, mut section, mut lines) = (Vec::new(), "DEFAULT", text.lines());
    while let Some(line) = lines.next() {
        let heading = line.trim().strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        section = heading.filter(|_| format == Format::Ini).unwrap_or(section);
        let Some((key, value)) = line.split_once('=').filter(|_| !line.starts_with(['#', ';'])) else { continue };
        let value = match (format, value.trim().strip_prefix("\"\"\"")) {
            (Format::Dotenv, _) => value.replace("\\n", "\n"),
            (Format::Ini, None) => value.trim().to_owned(),
            (Format::Ini, Some(first)) => {
                let mut long = first.to_owned();
                while !long.ends_with("\"\"\"")
                    && let Some(next) = lines.next()
                {
                    long.extend(["\n", next]);
                }
                long.trim_end_matches("\"\"\"").to_owned()
            }
        };
        all.push(Entry { section, key: key.trim(), value });
    }
    all
}
