//! Hides Rafay's `{{{ .global.Rafay.… }}}` variables from the YAML parser, which would read them as nested maps when
//! they have no quotes.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

const MARK: &str = ".global.Rafay.";

// The written form and the hidden form have the same length, so every offset stays right.
static WRITTEN: LazyLock<Regex> = LazyLock::new(|| variable_between(r"\{\{\{", r"\}\}\}"));
static HIDDEN: LazyLock<Regex> = LazyLock::new(|| variable_between("_~<", ">~_"));

fn variable_between(open: &str, close: &str) -> Regex {
    Regex::new(&format!(r"{open}( *\.global\.Rafay\.[\w./-]* *){close}")).expect("a fixed pattern")
}

/// Replaces the braces of each variable with characters that mean nothing to YAML.
pub fn hide_builtins(text: &str) -> Cow<'_, str> {
    if text.contains(MARK) {
        WRITTEN.replace_all(text, "_~<$1>~_")
    } else {
        text.into()
    }
}

/// Puts the braces back in a parsed scalar.
pub fn restore_builtins(text: String) -> String {
    if text.contains(MARK) {
        HIDDEN.replace_all(&text, "{{{$1}}}").into_owned()
    } else {
        text
    }
}
