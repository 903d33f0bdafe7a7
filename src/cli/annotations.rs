//! Diagnostics in the forms that CI systems show beside the code.

use std::collections::BTreeSet;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;

use crate::base::{Diagnostic, Json, Severity};

const PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

fn full_message(diagnostic: &Diagnostic) -> String {
    [Some(diagnostic.message.as_str()), diagnostic.help.as_deref()].into_iter().flatten().collect::<Vec<_>>().join("\n")
}

/// GitHub Actions workflow commands. Escaping keeps a user's text from becoming a command of its own.
pub fn github(diagnostics: &[Diagnostic]) -> String {
    let data = |text: &str| text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A");
    let lines = diagnostics.iter().map(|diagnostic| {
        let number = |value: Option<usize>| value.map(|value| value.to_string());
        let all = [
            ("file", diagnostic.file.clone()),
            ("line", number(diagnostic.line)),
            ("col", number(diagnostic.column)),
            ("title", Some(diagnostic.code.to_string())),
        ];
        let properties = all.into_iter().filter_map(|(key, value)| {
            Some(format!("{key}={}", data(&value?).replace(':', "%3A").replace(',', "%2C")))
        });
        let level = format!("{:?}", diagnostic.severity).to_lowercase();
        format!("::{level} {}::{}\n", properties.collect::<Vec<_>>().join(","), data(&full_message(diagnostic)))
    });
    lines.collect()
}

/// SARIF 2.1.0.
pub fn sarif(diagnostics: &[Diagnostic]) -> Json {
    let rules: BTreeSet<&str> = diagnostics.iter().map(|diagnostic| &*diagnostic.code).collect();
    let results = diagnostics.iter().map(|diagnostic| {
        let locations = diagnostic.file.iter().map(|file| {
            let region = json!({"startLine": diagnostic.line.unwrap_or(1), "startColumn": diagnostic.column.unwrap_or(1)});
            json!({"physicalLocation": {"artifactLocation": {"uri": utf8_percent_encode(file, PATH).to_string()}, "region": region}})
        });
        let level = match diagnostic.severity {
            Severity::Error => "error",
            Severity::Warning => "warning",
            Severity::Notice => "note",
        };
        json!({"ruleId": diagnostic.code, "level": level, "message": {"text": full_message(diagnostic)}, "locations": locations.collect::<Json>()})
    });
    let driver = json!({"name": "trueup", "version": env!("CARGO_PKG_VERSION"), "rules": rules.iter().map(|id| json!({"id": id})).collect::<Json>()});
    let run =
        json!({"tool": {"driver": driver}, "columnKind": "unicodeCodePoints", "results": results.collect::<Json>()});
    json!({"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]})
}
