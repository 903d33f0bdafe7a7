//! Names the usual causes of a file that does not parse.

use granit_parser::{Marker, ScanError};

use crate::base::{Code, Diagnostic, Position};

pub fn duplicate(key: &str, first: Option<Position>, second: Position) -> Diagnostic {
    let lines = match first {
        Some(first) => format!(", on lines {} and {}", first.line, second.line),
        None => String::new(),
    };
    Diagnostic::error(Code::DuplicateKey, format!("the key `{key}` appears twice{lines}"))
        .help("keep one of them; other tools would silently drop the first")
        .position(second)
}

pub fn unrendered() -> Diagnostic {
    Diagnostic::error(
        Code::UnrenderedTemplate,
        "this is an unrendered `{{ }}` template, not YAML",
    )
    .help("enable `placeholders` to fill it from variables, or quote the value if the braces are meant as text")
}

/// Explains a parser error by its most likely cause. The causes are tried in order.
pub fn syntax(text: &str, error: &ScanError) -> Diagnostic {
    let at = position(*error.marker());
    let info = error.info().to_string();
    let line = text.lines().nth(at.line - 1).unwrap_or_default();
    let lines_so_far = || text.lines().take(at.line);

    // The caller repairs this mistake by its position, so no guess at another cause may come first and move that.
    if info.starts_with("comments must be separated") {
        return Diagnostic::error(Code::YamlSyntax, "a comment touches the value before it")
            .help("put a space before the `#`")
            .position(at);
    }
    if let Some(index) = text.lines().position(|line| line.starts_with("<<<<<<< ")) {
        return Diagnostic::error(Code::YamlSyntax, "the file has an unresolved merge conflict")
            .help("choose one side and remove the markers")
            .position(start_of_line(index));
    }
    let indentation = &line[..line.len() - line.trim_start().len()];
    if indentation.contains('\t') || info.contains("tab") {
        return Diagnostic::error(Code::YamlTab, "a tab is used for indentation")
            .help("indent with spaces")
            .position(at);
    }
    if line.starts_with("```") {
        return Diagnostic::error(Code::YamlSyntax, "a Markdown code fence was pasted with the YAML")
            .help("remove the ``` lines")
            .position(at);
    }
    if let Some(index) = lines_so_far().position(|line| line.contains(":\u{a0}") || line.starts_with('\u{a0}')) {
        return Diagnostic::error(Code::YamlSyntax, "a no-break space stands where YAML needs a plain one")
            .help("type the space again")
            .position(start_of_line(index));
    }
    if let Some(index) = lines_so_far().position(|line| line.trim_start().starts_with("{{")) {
        return unrendered().position(start_of_line(index));
    }
    if line.contains("{{") {
        return unrendered().position(at);
    }
    if info.contains("limit") {
        return Diagnostic::error(Code::LimitExceeded, "too many levels of YAML nesting")
            .help("make it flatter; the setting is `limits.yamlDepth`")
            .position(at);
    }
    Diagnostic::error(Code::YamlSyntax, format!("invalid YAML: {info}"))
        .help("check the indentation here and just above, and quote values that hold `: ` or ` #`")
        .position(at)
}

fn start_of_line(index: usize) -> Position {
    Position {
        line: index + 1,
        column: 1,
    }
}

pub fn position(marker: Marker) -> Position {
    Position {
        line: marker.line().max(1),
        column: marker.col() + 1,
    }
}
