//! Logs what changed between one published generation and the next.

use super::diagnostics;
use crate::model::catalog::Standing;
use crate::model::config::without_credentials;
use crate::model::resolve::Generation;

/// Logs the commits, active versions and errors that `new` has and `old` lacks.
pub fn log_changes(old: &Generation, new: &Generation, url: &str) {
    if !new.is_stale {
        log_new_commits(old, new, url);
    }
    // In the first generation after a start, every active version would look new.
    if !old.heads.is_empty() {
        log_activated_versions(old, new);
    }
    for diagnostic in diagnostics(new) {
        if diagnostic.is_error() && diagnostics(old).all(|logged| logged != diagnostic) {
            tracing::error!("{diagnostic}");
        }
    }
}

fn log_new_commits(old: &Generation, new: &Generation, url: &str) {
    for head in &new.heads {
        let Some(commit) = &head.commit else { continue };
        let is_unchanged = old
            .heads
            .iter()
            .any(|old_head| old_head.stage == head.stage && old_head.commit == head.commit);
        if is_unchanged {
            continue;
        }
        let for_stage = if new.heads.len() > 1 {
            format!(" for {}", head.stage)
        } else {
            String::new()
        };
        tracing::info!(
            "reading commit {} of {}{for_stage}",
            commit.short(),
            without_credentials(url)
        );
    }
}

fn log_activated_versions(old: &Generation, new: &Generation) {
    for (id, standing) in &new.versions {
        if *standing == Standing::Active && old.versions.get(id) != Some(standing) {
            tracing::info!("{id} is now active");
        }
    }
}
