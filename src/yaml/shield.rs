//! Lets `{{{ .global.Rafay.… }}}` go without quotes, where YAML would take it for nested maps.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

const MARK: &str = ".global.Rafay.";

// Both forms have the same length, so every offset stays right.
static BARE: LazyLock<Regex> = LazyLock::new(|| between(r"\{\{\{", r"\}\}\}"));
static SHIELDED: LazyLock<Regex> = LazyLock::new(|| between("_~<", ">~_"));

fn between(open: &str, close: &str) -> Regex {
    Regex::new(&format!(r"{open}( *\.global\.Rafay\.[\w./-]* *){close}")).expect("a fixed pattern")
}

pub fn raise(text: &str) -> Cow<'_, str> {
    if text.contains(MARK) { BARE.replace_all(text, "_~<$1>~_") } else { text.into() }
}

pub fn lower(text: String) -> String {
    if text.contains(MARK) { SHIELDED.replace_all(&text, "{{{$1}}}").into_owned() } else { text }
}
