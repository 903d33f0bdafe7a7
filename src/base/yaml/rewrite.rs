//! Replaces whole scalars with new values, and leaves every other byte as it is.

use super::{Scalar, inline, scalars};
use crate::base::text::{plain, position_at};
use crate::base::{Json, Limits, Result};

/// Calls `value_of` with each scalar and whether it is a key, and writes the value that it returns in the scalar's
/// place. A scalar for which it returns `None` stays as it is.
pub fn rewrite(
    text: &str,
    limits: &Limits,
    value_of: impl Fn(&Scalar, bool) -> Result<Option<Json>>,
) -> Result<String> {
    let mut out = String::new();
    let mut consumed = 0;
    for (scalar, bytes) in scalars(text, limits)? {
        let rest = &text[bytes.end..];
        let is_key = rest.trim_start_matches([' ', '\t']).starts_with(':');
        let replacement = value_of(&scalar, is_key).map_err(|error| error.position(position_at(text, bytes.start)))?;
        let Some(mut value) = replacement else {
            continue;
        };
        // A `:` or a `#` may touch a closing quote, but it would become part of an unquoted number. So a key is always
        // quoted, and a comment gets a space before it.
        if is_key {
            value = plain(&value).into();
        }
        out.push_str(&text[consumed..bytes.start]);
        out.push_str(&inline(&value));
        if rest.starts_with('#') {
            out.push(' ');
        }
        limits.check_render(out.len())?;
        consumed = bytes.end;
    }
    Ok(out + &text[consumed..])
}
