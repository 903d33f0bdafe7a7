//! Lets the program clone the Git modules that trueup has already fetched, without credentials or network access.
//!
//! Each repository is written into the workspace as a small bare mirror. The workspace is the program's home folder, so
//! a `.gitconfig` there redirects each clone to its mirror.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::{Blobs, Digest, Result};
use crate::infra::exec::Workspace;
use crate::model::source::{GitModule, url_for_git};

/// The branch that a mirror's `HEAD` points to. A module without a `ref` gets this branch when it is cloned.
const DEFAULT_BRANCH: &str = "trueup-default";

/// Writes a mirror for each repository in `modules`, and the `.gitconfig` that redirects to the mirrors.
pub fn write_mirrors(workspace: &Workspace, modules: &[GitModule], blobs: &dyn Blobs) -> Result<()> {
    if modules.is_empty() {
        return Ok(());
    }
    let mut modules_by_url: BTreeMap<String, Vec<&GitModule>> = BTreeMap::new();
    for module in modules {
        modules_by_url.entry(url_for_git(&module.url)).or_default().push(module);
    }
    let mut gitconfig = String::new();
    for (url, modules) in modules_by_url {
        let folder = format!("git-modules/{}", Digest::of(&url).short());
        write_mirror(workspace, &folder, &modules, blobs)?;
        let mirror_path = workspace.path().join(folder).display().to_string();
        gitconfig += &redirect_settings(&url, &mirror_path);
    }
    workspace.write(".gitconfig", gitconfig.as_bytes())?;
    Ok(())
}

/// Returns the Git settings that redirect exactly `url` to a mirror.
fn redirect_settings(url: &str, mirror_path: &str) -> String {
    let rule = |from: &str, to: &str| format!("[url {}]\ninsteadOf = {}\n", quote(to), quote(from));
    let mut settings = rule(url, &format!("file://{mirror_path}"));
    // `insteadOf` matches by prefix, so the rule for `…/app` would also redirect `…/app-extras`. Git takes the longest
    // match, so one rule for each possible next character maps the longer URLs to themselves.
    for next_character in '!'..='~' {
        let longer_url = format!("{url}{next_character}");
        settings += &rule(&longer_url, &longer_url);
    }
    settings += &format!("[safe]\ndirectory = {}\n", quote(mirror_path));
    settings
}

/// Writes a shallow bare repository that has the commit of each of `modules`, which must not be empty.
fn write_mirror(workspace: &Workspace, folder: &str, modules: &[&GitModule], blobs: &dyn Blobs) -> Result<()> {
    let write = |name: &str, bytes: &[u8]| workspace.write(&format!("{folder}/{name}"), bytes);

    let commits: BTreeSet<_> = modules.iter().map(|module| &module.commit).collect();
    let mut shallow = String::new();
    for commit in commits {
        for (name, bytes) in blobs.pack(commit)? {
            write(&format!("objects/pack/{name}"), &bytes)?;
        }
        shallow += &format!("{commit}\n");
    }
    write("shallow", shallow.as_bytes())?;

    let without_ref = modules.iter().find(|module| module.reference.is_none());
    let head_commit = &without_ref.unwrap_or(&modules[0]).commit;
    write("HEAD", format!("ref: refs/heads/{DEFAULT_BRANCH}\n").as_bytes())?;
    write(
        &format!("refs/heads/{DEFAULT_BRANCH}"),
        format!("{head_commit}\n").as_bytes(),
    )?;

    // Every `ref` becomes a tag, because a tag works both for `git clone --branch` and for `git checkout`.
    let mut packed_refs = String::new();
    for module in modules {
        if let Some(reference) = &module.reference {
            packed_refs += &format!("{} refs/tags/{reference}\n", module.commit);
        }
    }
    write("packed-refs", packed_refs.as_bytes())?;
    Ok(())
}

/// Quotes a value for a Git config file.
fn quote(value: &str) -> String {
    let escaped = value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    format!("\"{escaped}\"")
}
