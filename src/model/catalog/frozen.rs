//! Detects an edit to a template whose version is already frozen.

use super::{Declared, Ledger, VersionId};
use crate::base::{Code, Diagnostic};

impl Ledger {
    /// Checks a template against the content that was frozen under the same version name, if there is any.
    pub fn check_frozen(&self, declared: &Declared) -> Vec<Diagnostic> {
        let spec = &declared.spec;
        let Some(version) = spec.version() else {
            return Vec::new();
        };
        let id = VersionId::new(&spec.id, version);
        let Some(frozen) = self.0.get(&id) else {
            return Vec::new();
        };

        if let Some(change) = describe_change(declared, &frozen.declared) {
            let help = format!(
                "give it a new `version`, as `trueup bump {}` does, or undo the change",
                spec.id.path()
            );
            let error = Diagnostic::error(Code::VersionFrozen, format!("{id} is frozen, but {change} has changed"))
                .help(help)
                .at(spec.origin.at("/spec/version"));
            return vec![error];
        }
        if spec.is_draft() {
            let warning = Diagnostic::warning(
                Code::VersionNotDraft,
                format!("{id} is frozen, and cannot be a draft again"),
            )
            .help("start the draft under a new `version`")
            .at(spec.origin.at("/spec/versionState"));
            return vec![warning];
        }
        Vec::new()
    }
}

/// Names the first thing that differs from the frozen content, for an error message.
fn describe_change(current: &Declared, frozen: &Declared) -> Option<String> {
    let is_same_file = current.spec.origin.blob == frozen.spec.origin.blob;
    if !is_same_file && current.spec.content_digest() != frozen.spec.content_digest() {
        return Some("its spec".to_owned());
    }
    if let Some(file) = changed_source_file(current, frozen) {
        return Some(format!("`{file}`"));
    }
    if has_external_folder_moved(current, frozen) {
        return Some("its folder".to_owned());
    }
    None
}

/// Returns the first file that differs among the sources in this repository.
///
/// Sources in other repositories are not compared. Their branches move on, while the frozen version keeps the commit
/// that it had.
fn changed_source_file(current: &Declared, frozen: &Declared) -> Option<String> {
    for (name, source) in &current.sources {
        if source.external_commit.is_some() || source.unfetched {
            continue;
        }
        if let Some(frozen_source) = frozen.sources.get(name)
            && source.digest() != frozen_source.digest()
        {
            return source.first_difference(frozen_source).map(|file| file.to_string());
        }
    }
    None
}

/// Returns whether a source in another repository now names a different folder.
fn has_external_folder_moved(current: &Declared, frozen: &Declared) -> bool {
    current.sources.iter().any(|(name, source)| {
        let Some(frozen_source) = frozen.sources.get(name) else {
            return false;
        };
        source.external_commit.is_some() && frozen_source.external_commit.is_some() && source.dir != frozen_source.dir
    })
}
