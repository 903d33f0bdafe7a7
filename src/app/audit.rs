//! Answers the request for the audit log.

use super::RequestScope;
use super::live::search_words;
use crate::base::{EnvId, Result};
use crate::model::record::{AuditEntry, RENAME_EVENT};
use crate::view::{AuditView, Report};

impl RequestScope<'_> {
    /// Returns the newest `limit` entries of the audit log that contain each word of `search`, the oldest first.
    pub(super) async fn audit_log(&self, env_name: Option<&str>, search: &str, limit: Option<usize>) -> Result<Report> {
        let words = search_words(search)?;
        let only_env = match env_name {
            Some(env_name) => Some(self.env_id_for_audit(env_name).await),
            None => None,
        };
        let mut entries = self.store().audit_log()?;
        if let Some(id) = only_env {
            entries = entries_about(id, entries);
        }
        // An entry without a project concerns the whole daemon, and everyone may see it.
        entries.retain(|entry| entry.project.is_empty() || self.includes_project(&entry.project));
        if let Some(env_name) = env_name
            && entries.is_empty()
        {
            self.require_env_exists(env_name).await?;
        }

        let newest_first = entries.into_iter().rev().map(AuditView::of);
        let mut found: Vec<AuditView> = newest_first
            .filter(|view| view.matches(&words))
            .take(limit.unwrap_or(usize::MAX))
            .collect();
        found.reverse();
        Ok(Report {
            audit: Some(found),
            ..Report::default()
        })
    }

    /// Resolves a name to an id. The name is taken literally if it is that of a copy, or if it does not resolve to a
    /// single environment.
    async fn env_id_for_audit(&self, env_name: &str) -> EnvId {
        let names_one_copy = env_name.contains('@');
        if !names_one_copy && let Ok(id) = self.resolve_single_env(env_name).await {
            return id;
        }
        EnvId::from(env_name.to_owned())
    }
}

/// Keeps the audit entries of one environment and its copies, including those from before it was renamed.
fn entries_about(id: EnvId, entries: Vec<AuditEntry>) -> Vec<AuditEntry> {
    let mut ids = vec![id];
    let mut matching = Vec::new();
    // Go from the newest entry to the oldest, so that a previous name counts only for entries before the rename.
    for entry in entries.into_iter().rev() {
        let entry_id = EnvId::new(&entry.project, &entry.environment);
        if !ids.contains(&entry_id) && !ids.contains(&entry_id.declared()) {
            continue;
        }
        if entry.event == RENAME_EVENT
            && let Some(previous_name) = entry.details["from"].as_str()
        {
            ids.push(EnvId::new(&entry.project, previous_name));
        }
        matching.push(entry);
    }
    matching.reverse();
    matching
}
