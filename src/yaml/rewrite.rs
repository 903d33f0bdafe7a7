//! Puts values in the place of whole scalars, and leaves every other byte as it is.

use super::{Scalar, inline, scalars};
use crate::base::text::{plain, position_at};
use crate::base::{Json, Limits, Result};

/// `value_of` is given each scalar, and whether it is a key. With `None` it stays.
pub fn rewrite(
    text: &str,
    limits: &Limits,
    value_of: impl Fn(&Scalar, bool) -> Result<Option<Json>>,
) -> Result<String> {
    let (mut out, mut done) = (String::new(), 0);
    for (scalar, bytes) in scalars(text)? {
        let rest = &text[bytes.end..];
        let is_key = rest.trim_start_matches([' ', '\t']).starts_with(':');
        let placed = |error: crate::base::Diagnostic| error.position(position_at(text, bytes.start));
        let Some(value) = value_of(&scalar, is_key).map_err(placed)? else { continue };
        // A `:` or a `#` may touch a quote, but would become part of a number.
        let value = if is_key { plain(&value).into() } else { value };
        out.extend([&text[done..bytes.start], &inline(&value), if rest.starts_with('#') { " " } else { "" }]);
        limits.check_render(out.len())?;
        done = bytes.end;
    }
    Ok(out + &text[done..])
}
