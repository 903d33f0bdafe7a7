//! Writes edited specs to the working tree, and implements `trueup promote`.
//!
//! Edits are first made in memory, so no file is written unless every edit has worked.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use tempfile::NamedTempFile;

use super::{Checkout, load_with_state};
use crate::app::select_by_name;
use crate::base::{Code, Diagnostic, EnvId, RepoPath, Result, yaml};
use crate::infra::git::{self, Mirror, Rewrite};
use crate::repo::revise::{self, Editor};
use crate::sync::Services;
use crate::view::{ProposedFile, Report};

/// Writes into an Environment's file the newest release that has passed the environments before it.
pub async fn promote(services: &Services, mirror: &Mirror, checkout: Checkout, env_name: &str) -> Result<Report> {
    let root = checkout.root.clone();
    let loaded = load_with_state(services, mirror, checkout).await?;
    let generation = &loaded.intake.generation;
    // All copies of an Environment come from the same file, so the first one will do.
    let id = select_by_name(generation, env_name)?
        .pop_first()
        .unwrap_or_else(|| EnvId::from(env_name.to_owned()));

    let upstream_releases = services
        .store
        .upstream_releases(generation.blueprint(&id).map(|blueprint| &**blueprint))?;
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
    write_files(root, &rewrites)?;
    Ok(Report {
        edited: Some(edits),
        ..Report::default()
    })
}

/// Writes the files that a daemon without a forge has offered. Each must still be what the daemon has edited.
pub fn write_offered_files(root: &Path, files: &[ProposedFile]) -> Result<()> {
    let mut rewrites = Vec::new();
    for file in files {
        let path = RepoPath::parse(&file.path)?;
        let present = fs::read(root.join(path.as_str())).ok();
        let old = present.as_deref().map(git::hash_content);
        if old != file.replaces {
            let message = format!("`{path}` is not as the daemon's branch has it, so nothing was written");
            return Err(Diagnostic::error(Code::CannotEdit, message).help("run this in an up-to-date checkout"));
        }
        let encode = |text: &String| yaml::encode_like(present.as_deref().unwrap_or_default(), text);
        let new = file.content.as_ref().map(encode);
        rewrites.push(Rewrite { path, old, new });
    }
    write_files(root, &rewrites)
}

pub(super) fn write_files(root: &Path, rewrites: &[Rewrite]) -> Result<()> {
    for rewrite in rewrites {
        let file = root.join(rewrite.path.as_str());
        let written = match (&rewrite.old, &rewrite.new) {
            (_, None) => fs::remove_file(&file),
            (None, Some(content)) => create_new_file(&file, content),
            (Some(_), Some(content)) => replace_file(&file, content),
        };
        written.map_err(|error| Diagnostic::io("write", &file, error))?;
    }
    Ok(())
}

/// Creates a file and its folders. Fails if the file exists.
pub(super) fn create_new_file(file: &Path, content: &[u8]) -> io::Result<()> {
    fs::create_dir_all(file.parent().unwrap_or(file))?;
    File::create_new(file)?.write_all(content)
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
