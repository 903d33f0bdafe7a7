//! Decides the type of an unquoted scalar in the same way as kubectl's YAML 1.1 parser.

use crate::base::{Code, Diagnostic, Json, Result};

pub fn is_null(text: &str) -> bool {
    matches!(text, "" | "~" | "null" | "Null" | "NULL")
}

/// Returns the value of an unquoted scalar.
pub fn resolve(text: &str) -> Result<Json> {
    match text {
        _ if is_null(text) => Ok(Json::Null),
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => Ok(true.into()),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => Ok(false.into()),
        _ if is_infinity_or_nan(text) => {
            let message = format!("`{text}` is a number that JSON cannot hold");
            Err(Diagnostic::error(Code::YamlValue, message).help("quote it if it is text"))
        }
        _ => Ok(number(text).unwrap_or_else(|| text.into())),
    }
}

fn is_infinity_or_nan(text: &str) -> bool {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    matches!(unsigned, ".inf" | ".Inf" | ".INF") || matches!(text, ".nan" | ".NaN" | ".NAN")
}

fn number(text: &str) -> Option<Json> {
    let digits = match text.bytes().next()? {
        b'0'..=b'9' | b'+' | b'-' => text.replace('_', ""),
        b'.' => text.to_owned(),
        _ => return None,
    };
    integer(&digits).or_else(|| float(&digits))
}

fn integer(text: &str) -> Option<Json> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', _, ..] => (8, &unsigned[1..]),
        _ => (10, unsigned),
    };
    if digits.starts_with(['+', '-']) {
        return None;
    }
    let magnitude = u64::from_str_radix(digits, radix).ok()?;
    if text.starts_with('-') {
        i64::try_from(-i128::from(magnitude)).ok().map(Json::from)
    } else {
        Some(magnitude.into())
    }
}

fn float(text: &str) -> Option<Json> {
    let is_numeric = |byte: u8| byte.is_ascii_digit() || b"+-.eE".contains(&byte);
    if !text.bytes().all(is_numeric) {
        return None;
    }
    let value: f64 = text.parse().ok()?;
    // A number that overflows, such as the short commit id 12e4567, stays text.
    if !value.is_finite() {
        return None;
    }
    let fits_integer = value.fract() == 0.0 && value.abs() < 9e18;
    if fits_integer {
        Some((value as i64).into())
    } else {
        Some(value.into())
    }
}
