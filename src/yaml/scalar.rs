//! The type of an unquoted scalar, as kubectl's YAML 1.1 reader decides it.

use crate::base::{Diagnostic, Json, Result};

pub fn is_null(text: &str) -> bool {
    matches!(text, "" | "~" | "null" | "Null" | "NULL")
}

pub fn resolve(text: &str) -> Result<Json> {
    Ok(match text {
        _ if is_null(text) => Json::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => true.into(),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => false.into(),
        _ if matches!(text.strip_prefix(['+', '-']).unwrap_or(text), ".inf" | ".Inf" | ".INF")
            || matches!(text, ".nan" | ".NaN" | ".NAN") =>
        {
            return Err(Diagnostic::error("yaml-value", format!("`{text}` is a number that JSON cannot hold"))
                .help("quote it if it is text"));
        }
        _ => number(text).unwrap_or_else(|| text.into()),
    })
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
    let size = u64::from_str_radix(digits, radix).ok()?;
    if text.starts_with('-') { i64::try_from(-i128::from(size)).ok().map(Json::from) } else { Some(size.into()) }
}

fn float(text: &str) -> Option<Json> {
    if !text.bytes().all(|byte| byte.is_ascii_digit() || b"+-.eE".contains(&byte)) {
        return None;
    }
    // An overflow, such as the short commit id 12e4567, stays text.
    let value = text.parse::<f64>().ok().filter(|value| value.is_finite())?;
    Some(if value.fract() == 0.0 && value.abs() < 9e18 { (value as i64).into() } else { value.into() })
}
