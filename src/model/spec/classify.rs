//! Tells specs from the other YAML in a repository, by `apiVersion` and `kind`.

use std::sync::LazyLock;

use aho_corasick::AhoCorasick;

use super::Kind;
use super::schema::{API_VERSION, rafay_api_versions};
use crate::base::text::{nearest, suggest};
use crate::base::yaml::Node;
use crate::base::{Code, Diagnostic, Origin, Result, Severity};

/// Every `apiVersion` that trueup reads contains one of these.
const API_GROUP_FRAGMENTS: [&str; 3] = ["trueup/v", "envmgmt.io/v", "k8smgmt.io/v"];

/// The kinds whose names other tools are unlikely to use.
const DISTINCTIVE_KINDS: [Kind; 6] = [
    Kind::Environment,
    Kind::EnvironmentSet,
    Kind::EnvironmentTemplate,
    Kind::ResourceTemplate,
    Kind::ConfigContext,
    Kind::WorkflowHandler,
];

/// Whose API group a spec is written under.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Trueup,
    /// Keys and choices match in any case, a map may stand for a list of one, and export metadata is skipped.
    Rafay,
}

/// What a spec's `apiVersion` and `kind` say that it is.
#[derive(Clone, Copy)]
pub struct SpecType {
    pub kind: Kind,
    pub dialect: Dialect,
}

/// Returns whether a file's text mentions trueup's API group or one of Rafay's.
pub fn mentions_api_group(text: &str) -> bool {
    API_GROUP_FRAGMENTS.iter().any(|fragment| text.contains(fragment))
}

/// Returns whether a file's text mentions trueup, or has a kind's name as a value. This is far cheaper than parsing.
pub fn may_name_a_kind(text: &str) -> bool {
    static PATTERNS: LazyLock<AhoCorasick> = LazyLock::new(|| {
        let mut patterns = Vec::new();
        for (_, name) in Kind::ALL {
            for separator in [": ", ": \"", ":\"", ": '"] {
                patterns.push(format!("{separator}{name}"));
            }
        }
        patterns.push("trueup".to_owned());
        AhoCorasick::new(patterns).expect("a few short patterns")
    });
    PATTERNS.is_match(text)
}

/// Returns a document's spec type, or `None` if the document belongs to another tool.
///
/// A document that looks as if it was meant to be a spec, but cannot be read as one, gives a diagnostic. Skipping it
/// silently would make a typo look like a removal.
pub fn classify(node: &Node, origin: &Origin) -> Result<Option<SpecType>> {
    let api_version = node.text_at("apiVersion").unwrap_or_default();
    let kind_name = node.text_at("kind").unwrap_or_default();
    let group = api_version.split('/').next().unwrap_or_default().to_lowercase();
    let is_rafay_group = group.ends_with(".envmgmt.io") || group.ends_with(".k8smgmt.io");

    let Some(kind) = Kind::find(kind_name) else {
        if group == "trueup" || (is_rafay_group && group.starts_with("eaas.")) {
            return Err(unknown_kind(kind_name, origin));
        }
        if is_rafay_group {
            return Err(unsupported_kind(kind_name, origin));
        }
        return Ok(None);
    };
    if let Some(dialect) = dialect_of(kind, api_version) {
        return Ok(Some(SpecType { kind, dialect }));
    }

    let is_distinctive = DISTINCTIVE_KINDS.contains(&kind);
    if is_rafay_group && !is_distinctive {
        return Err(unsupported_kind(kind_name, origin));
    }
    if is_rafay_group || resembles_trueup(&group) {
        return Err(wrong_api_version(Severity::Error, api_version, kind_name, origin));
    }
    let has_no_group = !api_version.contains('/');
    if has_no_group && node.get("metadata").is_some() && kind_name == kind.name() {
        let severity = if is_distinctive {
            Severity::Error
        } else {
            Severity::Warning
        };
        return Err(wrong_api_version(severity, api_version, kind_name, origin));
    }
    Ok(None)
}

fn dialect_of(kind: Kind, api_version: &str) -> Option<Dialect> {
    if api_version == API_VERSION {
        Some(Dialect::Trueup)
    } else if rafay_api_versions(kind)
        .iter()
        .any(|known| known.eq_ignore_ascii_case(api_version))
    {
        Some(Dialect::Rafay)
    } else {
        None
    }
}

fn resembles_trueup(group: &str) -> bool {
    let first_label = group.split('.').next().unwrap_or_default();
    nearest(first_label, ["trueup"]).is_some()
}

fn unknown_kind(kind_name: &str, origin: &Origin) -> Diagnostic {
    Diagnostic::error(Code::UnknownKind, format!("unknown kind `{kind_name}`"))
        .help(suggest(kind_name, Kind::ALL.map(|(_, name)| name), "set `kind`"))
        .at(origin.at("/kind"))
}

fn unsupported_kind(kind_name: &str, origin: &Origin) -> Diagnostic {
    Diagnostic::notice(
        Code::UnsupportedKind,
        format!("Rafay's {kind_name} is not run by trueup"),
    )
    .help("remove it, or list the file in .trueupignore")
    .at(origin.at("/kind"))
}

fn wrong_api_version(severity: Severity, api_version: &str, kind_name: &str, origin: &Origin) -> Diagnostic {
    let message = if api_version.is_empty() {
        format!("this {kind_name} has no `apiVersion`, so it is not read")
    } else {
        format!("`{api_version}` is not an apiVersion for {kind_name}, so this document is not read")
    };
    Diagnostic::new(severity, Code::ApiVersion, message)
        .help(format!(
            "write `apiVersion: {API_VERSION}`, or list the file in .trueupignore"
        ))
        .at(origin.at("/apiVersion"))
}
