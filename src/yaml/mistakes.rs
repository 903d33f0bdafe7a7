//! Names the usual causes of a file that does not parse.

use granit_parser::{Marker, ScanError};

use crate::base::{Diagnostic, Position};

pub fn duplicate(key: &str, first: Option<Position>, second: Position) -> Diagnostic {
    let lines = first.map(|first| format!(", on lines {} and {}", first.line, second.line)).unwrap_or_default();
    Diagnostic::error("duplicate-key", format!("the key `{key}` appears twice{lines}"))
        .help("keep one of them; other tools would silently drop the first")
        .position(second)
}

pub fn unrendered() -> Diagnostic {
    Diagnostic::error("unrendered-template", "this is an unrendered `{{ }}` template, not YAML")
        .help("enable `placeholders` to fill it from variables, or quote the value if the braces are meant as text")
}

pub fn syntax(text: &str, error: &ScanError) -> Diagnostic {
    let at = position(*error.marker());
    let line = text.lines().nth(at.line - 1).unwrap_or_default();
    let template = text.lines().take(at.line).position(|line| line.trim_start().starts_with("{{"));
    let conflict = text.lines().position(|line| line.starts_with("<<<<<<< "));
    let info = error.info().to_string();
    let start_of = |index: usize| Position { line: index + 1, column: 1 };
    // The reader mends this one by its position, so no guess at another cause may move that.
    if info.starts_with("comments must be separated") {
        Diagnostic::error("yaml-syntax", "a comment touches the value before it")
            .help("put a space before the `#`")
            .position(at)
    } else if let Some(index) = conflict {
        Diagnostic::error("yaml-syntax", "the file has an unresolved merge conflict")
            .help("choose one side and remove the markers")
            .position(start_of(index))
    } else if line[..line.len() - line.trim_start().len()].contains('\t') || info.contains("tab") {
        Diagnostic::error("yaml-tab", "a tab is used for indentation").help("indent with spaces").position(at)
    } else if line.starts_with("```") {
        Diagnostic::error("yaml-syntax", "a Markdown code fence was pasted with the YAML")
            .help("remove the ``` lines")
            .position(at)
    } else if let Some(index) =
        text.lines().take(at.line).position(|line| line.contains(":\u{a0}") || line.starts_with('\u{a0}'))
    {
        Diagnostic::error("yaml-syntax", "a no-break space stands where YAML needs a plain one")
            .help("type the space again")
            .position(start_of(index))
    } else if let Some(index) = template {
        unrendered().position(start_of(index))
    } else if line.contains("{{") {
        unrendered().position(at)
    } else if info.contains("limit") {
        Diagnostic::error("limit-exceeded", "too many levels of YAML nesting")
            .help("make it flatter; the setting is `limits.yamlDepth`")
            .position(at)
    } else {
        Diagnostic::error("yaml-syntax", format!("invalid YAML: {info}"))
            .help("check the indentation here and just above, and quote values that hold `: ` or ` #`")
            .position(at)
    }
}

pub fn position(marker: Marker) -> Position {
    Position { line: marker.line().max(1), column: marker.col() + 1 }
}
