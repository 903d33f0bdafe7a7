//! Puts an entry of the audit log into words.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::Json;
use crate::base::json::{entries, is_empty, items};
use crate::base::text::plain;
use crate::model::record::{AuditEntry, RENAME_EVENT};

/// An entry of the audit log.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AuditView {
    #[serde(flatten)]
    pub entry: AuditEntry,
    /// What was done, in words.
    #[serde(default)]
    pub summary: String,
    /// The id by which the log of the run that the entry is about can be asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<String>,
}

impl AuditView {
    pub fn of(entry: AuditEntry) -> Self {
        let run_key = match entry.event.as_str() {
            "approve" => "plan",
            "rollback" => "to",
            _ => "order",
        };
        Self {
            summary: summarize(&entry.event, &entry.details),
            run: entry.details[run_key].as_str().map(str::to_owned),
            entry,
        }
    }

    /// Returns whether the entry contains each of these words, which must be in lower case.
    pub fn matches(&self, words: &[String]) -> bool {
        let AuditEntry {
            at,
            by,
            event,
            project,
            environment,
            details,
            reason,
        } = &self.entry;
        let reason = reason.as_deref().unwrap_or_default();
        let values = Vec::from_iter(entries(details).map(|(_, value)| plain(value))).join(" ");
        let text = format!(
            "{at} {by} {event} {project}/{environment} {reason} {} {values}",
            self.summary
        )
        .to_lowercase();
        words.iter().all(|word| text.contains(word))
    }
}

fn summarize(event: &str, details: &Json) -> String {
    let field = |key: &str, before: &str, after: &str| match &details[key] {
        value if is_empty(value) => String::new(),
        Json::Array(_) => format!(
            "{before}{}{after}",
            Vec::from_iter(items(&details[key]).iter().map(plain)).join(", ")
        ),
        Json::Object(_) => format!("{before}{}{after}", pairs(&details[key])),
        value => format!("{before}{}{after}", plain(value)),
    };
    let parts = match event {
        "approve" | "reject" => vec![
            field("plan", "plan ", ""),
            field("resource", " of `", "`"),
            field("what", ": ", ""),
        ],
        "rollback" => vec![
            field("to", "to run ", ""),
            field("version", ", version ", ""),
            field("commit", ", commit ", ""),
            field("subject", " (", ")"),
            field("images", ", with ", ""),
            field("resources", ", including ", ""),
        ],
        "run" => vec![
            field("action", "`", "`"),
            field("resource", " on `", "`"),
            field("inputs", " with ", ""),
        ],
        "ran" => vec![field("action", "`", "`"), field("state", ": ", "")],
        "replace" | "unlock" => vec![field("target", "`", "`"), field("resource", " in `", "`")],
        "repair" => vec![field("items", "drift in ", "")],
        "resume" => vec![field("approved", "with plans that were approved by ", "")],
        "pass gate" | "rollback ended" => vec![field("commit", "at commit ", "")],
        "request-launch" | "request-change" | "request-removal" | "request-promotion" | "request-version-state" => {
            vec![field("title", "", ""), field("pull", ", in pull request ", "")]
        }
        "update" => vec![
            field("branch", "newer images or charts on `", "`"),
            field("commit", ", in commit ", ""),
        ],
        RENAME_EVENT => vec![field("from", "from `", "`")],
        _ => vec![pairs(details)],
    };
    parts.concat()
}

/// Formats an object as `key=value` pairs, without its empty values.
fn pairs(object: &Json) -> String {
    let known = entries(object).filter(|(_, value)| !is_empty(value));
    Vec::from_iter(known.map(|(key, value)| format!("{key}={}", plain(value)))).join(" ")
}
