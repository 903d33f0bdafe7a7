//! Lists the encodings and the fragments of a secret that tend to appear in other programs' output.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use regex::Regex;

use super::MIN_SUBSTRING_BYTES;
use crate::base::Json;

/// A fragment of this length gives a secret away if it looks random.
pub const RANDOM_FRAGMENT: usize = 8;
/// A fragment of this length gives a secret away whatever it looks like.
pub const LONG_FRAGMENT: usize = 12;

/// A secret that is longer than this, or has several lines, is a document. Most of a document is ordinary text, so its
/// fragments are not masked.
const LONGEST_CREDENTIAL: usize = 512;

/// The characters that most programs escape in a URL.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// Matches a host name in a connection string. A host name is no secret, even if it looks random.
static HOST: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\b[a-z0-9-]+(\.[a-z0-9-]+)+\.[a-z]{2,}\b").expect("a fixed pattern"));

/// Returns the secret as it is written in plain text, YAML, JSON, URLs and base64, and each of its longer lines.
pub fn of(secret: &str) -> Vec<String> {
    let in_json = escape_for_json(secret);
    // Go programs also escape these three in JSON.
    let in_go_json = in_json
        .replace('<', "\\u003c")
        .replace('>', "\\u003e")
        .replace('&', "\\u0026");
    let in_url = utf8_percent_encode(secret, RESERVED).to_string();
    let mut spellings = vec![
        secret.to_owned(),
        secret.trim().to_owned(),
        secret.replace('\'', "''"),
        escape_for_json(&in_json),
        in_json,
        in_go_json,
        utf8_percent_encode(secret, NON_ALPHANUMERIC).to_string(),
        in_url.replace("%20", "+"),
        in_url,
        STANDARD.encode(secret),
    ];
    spellings.extend(
        secret
            .lines()
            .map(str::trim)
            .filter(|line| line.len() >= MIN_SUBSTRING_BYTES)
            .map(str::to_owned),
    );
    // Inside longer base64 text, the secret may start at any of three offsets. The characters at its two ends also
    // depend on the neighbouring bytes, so they are left out.
    for offset in 0..3 {
        let padded = [&[0; 2][..offset], secret.as_bytes()].concat();
        let encoded = STANDARD_NO_PAD.encode(&padded);
        let middle = encoded
            .get((offset * 8).div_ceil(6)..padded.len() * 8 / 6)
            .unwrap_or_default();
        if middle.len() >= 6 {
            spellings.push(middle.to_owned());
        }
    }
    spellings
}

fn escape_for_json(text: &str) -> String {
    let quoted = Json::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

pub fn random_fragments(secret: &str) -> Vec<[u8; RANDOM_FRAGMENT]> {
    if !is_credential(secret) {
        return Vec::new();
    }
    let without_hosts = HOST.replace_all(secret, " ");
    let words = without_hosts.split(|c: char| !c.is_ascii_alphanumeric());
    words.filter(|word| looks_random(word)).flat_map(fragments).collect()
}

pub fn long_fragments(secret: &str) -> Vec<[u8; LONG_FRAGMENT]> {
    if is_credential(secret) {
        fragments(secret)
    } else {
        Vec::new()
    }
}

fn is_credential(secret: &str) -> bool {
    secret.len() <= LONGEST_CREDENTIAL && !secret.trim().contains('\n')
}

/// A word looks random if it changes between digits, capitals and small letters more often than a name does.
fn looks_random(word: &str) -> bool {
    let is_change = |pair: &&[u8]| {
        pair[0].is_ascii_digit() != pair[1].is_ascii_digit()
            || (pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase())
    };
    word.as_bytes().windows(2).filter(is_change).count() >= 3
}

fn fragments<const N: usize>(text: &str) -> Vec<[u8; N]> {
    text.to_ascii_lowercase()
        .as_bytes()
        .windows(N)
        .filter_map(|window| window.try_into().ok())
        .collect()
}
