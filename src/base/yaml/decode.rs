//! Turns the bytes of a file into text, and edited text back into bytes.

use std::borrow::Cow;

use encoding_rs::UTF_8;

use crate::base::text::position_at;
use crate::base::{Code, Diagnostic, Result};

/// Returns the text of a file without its byte order mark. The file is UTF-8 unless that mark says it is UTF-16.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>> {
    let (text, _, has_bad_bytes) = UTF_8.decode(bytes);
    // UTF-16 without a byte order mark is often valid UTF-8, with a NUL beside each ASCII character.
    if let Some(offset) = text.find('\0') {
        let message = "the file has NUL bytes, so it may be UTF-16 without a byte order mark";
        return Err(encoding_error(message, &text, offset));
    }
    if has_bad_bytes {
        let offset = text.find(char::REPLACEMENT_CHARACTER).unwrap_or_default();
        return Err(encoding_error("the file is neither UTF-8 nor UTF-16", &text, offset));
    }
    Ok(text)
}

/// Returns text in which to search for keywords, even if `decode` refuses the file. Never use it as the file's content.
///
/// A caller that skips files of other kinds must recognize its own with this. Otherwise it would skip a badly encoded
/// file in silence, instead of reporting the error from `decode`.
pub fn searchable_text(bytes: &[u8]) -> Cow<'_, str> {
    let (text, _, _) = UTF_8.decode(bytes);
    if text.contains('\0') {
        text.replace('\0', "").into()
    } else {
        text
    }
}

/// Encodes `text` with the same encoding and byte order mark as `original`.
pub fn encode_like(original: &[u8], text: &str) -> Vec<u8> {
    match original {
        [0xEF, 0xBB, 0xBF, ..] => [&original[..3], text.as_bytes()].concat(),
        [0xFF, 0xFE, ..] => encode_utf16(text, u16::to_le_bytes),
        [0xFE, 0xFF, ..] => encode_utf16(text, u16::to_be_bytes),
        _ => text.as_bytes().to_vec(),
    }
}

/// Encodes `text` as UTF-16 with a byte order mark. `encoding_rs` has no encoder for UTF-16.
fn encode_utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    let units = "\u{feff}".encode_utf16().chain(text.encode_utf16());
    units.flat_map(to_bytes).collect()
}

fn encoding_error(message: &str, text: &str, offset: usize) -> Diagnostic {
    Diagnostic::error(Code::Encoding, message)
        .help("save it as UTF-8")
        .position(position_at(text, offset))
}
