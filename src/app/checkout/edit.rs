//! Writes edited specs to the working tree, and implements `trueup promote`.
//!
//! Edits are first made in memory, so no file is written unless every edit has worked.

use std::path::Path;
use std::{fs, io};

use tempfile::NamedTempFile;

use super::{Checkout, load_with_state};
use crate::app::select_by_name;
use crate::base::{Diagnostic, EnvId, Result};
use crate::infra::git::Mirror;
use crate::repo::revise::{self, Editor};
use crate::sync::Services;
use crate::view::Report;

/// Writes into an Environment's file the newest release that has passed the environments before it.
pub async fn promote(services: &Services, mirror: &Mirror, checkout: Checkout, env_name: &str) -> Result<Report> {
    let root = checkout.root.clone();
    let loaded = load_with_state(services, mirror, checkout).await?;
    let generation = &loaded.intake.generation;
    // All copies of an Environment come from the same file, so the first one will do.
    let id = select_by_name(generation, env_name)?
        .pop_first()
        .unwrap_or_else(|| EnvId::from(env_name.to_owned()));

    let mut upstream_releases = Vec::new();
    if let Some(blueprint) = generation.blueprint(&id) {
        for upstream in blueprint.promoted_after() {
            upstream_releases.push(services.store.releases(&upstream)?);
        }
    }
    let mut editor = Editor::new(loaded.blobs.clone());
    match revise::promote(&loaded.intake, &id, &upstream_releases, &mut editor)? {
        Ok(notice) => {
            let mut report = write_edits(&root, editor)?;
            report.add_diagnostics(notice);
            Ok(report)
        }
        Err(spec_errors) => {
            let mut report = Report::default();
            report.add_diagnostics(spec_errors);
            Ok(report)
        }
    }
}

/// Writes the editor's files to the working tree at `root`, and returns a report that lists the edits.
pub fn write_edits(root: &Path, editor: Editor) -> Result<Report> {
    let (edits, rewrites) = editor.finish();
    for rewrite in rewrites {
        let file = root.join(rewrite.path.as_str());
        replace_file(&file, rewrite.new).map_err(|error| Diagnostic::io("write", &file, error))?;
    }
    Ok(Report {
        edited: Some(edits),
        ..Report::default()
    })
}

/// Replaces a file's contents atomically, and keeps its permissions. For a symlink, the file it points to is replaced.
fn replace_file(file: &Path, contents: impl AsRef<[u8]>) -> io::Result<()> {
    let real_file = file.canonicalize()?;
    let temporary = NamedTempFile::new_in(real_file.parent().unwrap_or(&real_file))?;
    fs::write(&temporary, contents)?;
    fs::set_permissions(&temporary, real_file.metadata()?.permissions())?;
    temporary.persist(real_file)?;
    Ok(())
}
