use std::borrow::Cow;

use crate::base::text::position_at;
use crate::base::{Diagnostic, Result};

/// The text of a file saved as UTF-8 or UTF-16, without its byte order mark.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>> {
    match bytes {
        [0xEF, 0xBB, 0xBF, rest @ ..] => utf8(rest),
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [1..=0x7F, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0, 1..=0x7F, ..] => utf16(bytes, u16::from_be_bytes),
        _ => utf8(bytes),
    }
}

/// Text in the encoding, and with the byte order mark, that `original` has.
pub fn encode_like(original: &[u8], text: &str) -> Vec<u8> {
    let wide = |mark: &[u8], unit: fn(u16) -> [u8; 2]| {
        mark.iter().copied().chain(text.encode_utf16().flat_map(unit)).collect()
    };
    match original {
        [0xEF, 0xBB, 0xBF, ..] => [&original[..3], text.as_bytes()].concat(),
        [0xFF, 0xFE, ..] => wide(&original[..2], u16::to_le_bytes),
        [0xFE, 0xFF, ..] => wide(&original[..2], u16::to_be_bytes),
        [1..=0x7F, 0, ..] => wide(&[], u16::to_le_bytes),
        [0, 1..=0x7F, ..] => wide(&[], u16::to_be_bytes),
        _ => text.as_bytes().to_vec(),
    }
}

fn utf8(bytes: &[u8]) -> Result<Cow<'_, str>> {
    str::from_utf8(bytes).map(Cow::Borrowed).map_err(|error| {
        let good = String::from_utf8_lossy(&bytes[..error.valid_up_to()]);
        not_text().position(position_at(&good, good.len()))
    })
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<Cow<'_, str>> {
    let (pairs, []) = bytes.as_chunks::<2>() else { return Err(not_text()) };
    let text: Result<String, _> = char::decode_utf16(pairs.iter().copied().map(unit)).collect();
    text.map(Cow::Owned).map_err(|_| not_text())
}

fn not_text() -> Diagnostic {
    Diagnostic::error("encoding", "the file is neither UTF-8 nor UTF-16").help("save it as UTF-8")
}
