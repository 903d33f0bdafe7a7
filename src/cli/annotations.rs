//! Formats diagnostics so that CI systems show them next to the lines that they are about.

use std::collections::BTreeSet;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;

use crate::base::{Code, Diagnostic, Json, Severity};

/// The characters to percent-encode when a file's path is used as a URI.
const ESCAPED_IN_URI: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

/// Formats diagnostics as GitHub Actions workflow commands, one on each line.
pub fn github(diagnostics: &[Diagnostic]) -> String {
    diagnostics.iter().map(github_command).collect()
}

fn github_command(diagnostic: &Diagnostic) -> String {
    let level = match diagnostic.severity {
        Severity::Error => "error",
        Severity::Warning => "warning",
        Severity::Notice => "notice",
    };
    let mut properties = Vec::new();
    if let Some(file) = &diagnostic.file {
        properties.push(format!("file={}", escape_github_property(file)));
    }
    if let Some(line) = diagnostic.line {
        properties.push(format!("line={line}"));
    }
    if let Some(column) = diagnostic.column {
        properties.push(format!("col={column}"));
    }
    properties.push(format!(
        "title={}",
        escape_github_property(&diagnostic.code.to_string())
    ));
    let message = escape_github_text(&message_with_help(diagnostic));
    format!("::{level} {}::{message}\n", properties.join(","))
}

/// Escapes line breaks, so that a user's text cannot start a workflow command of its own.
fn escape_github_text(text: &str) -> String {
    text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A")
}

fn escape_github_property(value: &str) -> String {
    escape_github_text(value).replace(':', "%3A").replace(',', "%2C")
}

/// Formats diagnostics as a SARIF 2.1.0 log.
pub fn sarif(diagnostics: &[Diagnostic]) -> Json {
    let codes: BTreeSet<Code> = diagnostics.iter().map(|diagnostic| diagnostic.code).collect();
    let rules: Vec<Json> = codes.iter().map(|code| json!({"id": code})).collect();
    let results: Vec<Json> = diagnostics.iter().map(sarif_result).collect();
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {"name": "trueup", "version": env!("CARGO_PKG_VERSION"), "rules": rules}},
            "columnKind": "unicodeCodePoints",
            "results": results,
        }],
    })
}

fn sarif_result(diagnostic: &Diagnostic) -> Json {
    let level = match diagnostic.severity {
        Severity::Error => "error",
        Severity::Warning => "warning",
        Severity::Notice => "note",
    };
    let mut locations = Vec::new();
    if let Some(file) = &diagnostic.file {
        locations.push(json!({
            "physicalLocation": {
                "artifactLocation": {"uri": utf8_percent_encode(file, ESCAPED_IN_URI).to_string()},
                "region": {"startLine": diagnostic.line.unwrap_or(1), "startColumn": diagnostic.column.unwrap_or(1)},
            },
        }));
    }
    json!({
        "ruleId": diagnostic.code,
        "level": level,
        "message": {"text": message_with_help(diagnostic)},
        "locations": locations,
    })
}

fn message_with_help(diagnostic: &Diagnostic) -> String {
    match &diagnostic.help {
        Some(help) => format!("{}\n{help}", diagnostic.message),
        None => diagnostic.message.clone(),
    }
}
