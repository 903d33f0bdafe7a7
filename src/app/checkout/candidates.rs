//! Finds the folders that `init` writes a spec for, and says why it skips the others.

use crate::base::text::list;
use crate::base::{BlobId, Code, Diagnostic, EntryKind, Limits, RepoPath, Result, Severity, Tree};
use crate::model::import::OtherTools;
use crate::model::source::{FetchedTree, Gatherer, ScanCache, Source, SourceSettings, SpecStatus};
use crate::model::spec::{self, ProviderId};
use crate::provider::{self, Detection, FolderListing};

/// A folder that a provider could apply.
pub(super) struct Candidate {
    pub provider: ProviderId,
    pub source: Source,
}

impl Candidate {
    /// Returns whether this source uses a file that is directly in `dir`, a folder other than its own.
    fn includes_files_of(&self, dir: &RepoPath) -> bool {
        self.source.dir != *dir && self.source.files.keys().any(|file| file.parent() == *dir)
    }
}

/// Returns the folders below `top` that should get a spec, and a diagnostic for each other one that a provider knows.
pub(super) fn find_candidates(
    tree: &dyn Tree,
    top: &RepoPath,
    limits: &Limits,
) -> Result<(Vec<Candidate>, Vec<Diagnostic>)> {
    let other_tools = OtherTools::find(tree, top, limits)?;
    let Search {
        candidates,
        failures,
        mut skipped,
    } = search(tree, top, limits)?;

    let reasons: Vec<Option<String>> = candidates
        .iter()
        .map(|candidate| reason_to_leave(candidate, &candidates, &other_tools))
        .collect();
    let mut diagnostics = Vec::new();
    if !other_tools.names().is_empty() {
        let message = format!("this repository has files of {}", list(other_tools.names(), 3));
        let help = "run `trueup import`, which brings over what they deploy, with their settings";
        diagnostics.push(Diagnostic::warning(Code::Import, message).help(help));
    }
    for (dir, error) in failures {
        if !candidates.iter().any(|candidate| candidate.includes_files_of(&dir)) {
            let mut warning = error.context(format!("`{dir}` has no spec"));
            warning.severity = Severity::Warning;
            diagnostics.push(warning);
        }
    }
    let mut kept = Vec::new();
    for (candidate, reason) in candidates.into_iter().zip(reasons) {
        match reason {
            Some(reason) => skipped.push((candidate.source.dir, reason)),
            None => kept.push(candidate),
        }
    }
    skipped.sort();
    for (dir, reason) in skipped {
        diagnostics.push(Diagnostic::notice(
            Code::Skipped,
            format!("`{dir}` is skipped: {reason}"),
        ));
    }
    Ok((kept, diagnostics))
}

/// Returns why a folder that could be applied is left to another source or another tool.
fn reason_to_leave(candidate: &Candidate, all: &[Candidate], other_tools: &OtherTools) -> Option<String> {
    let includes_it =
        |outer: &&Candidate| outer.provider == candidate.provider && outer.includes_files_of(&candidate.source.dir);
    if let Some(outer) = all.iter().find(includes_it) {
        return Some(format!("it is part of `{}`", outer.source.dir));
    }
    match candidate.provider {
        ProviderId::Kubernetes => other_tools.claim_on(&candidate.source, false),
        ProviderId::OpenTofu => other_tools.claim_on(&candidate.source, true),
        _ => None,
    }
}

/// The folders that providers have recognised.
#[derive(Default)]
struct Search {
    candidates: Vec<Candidate>,
    /// Each folder that could not be gathered, with its first error.
    failures: Vec<(RepoPath, Diagnostic)>,
    /// Each folder that its provider wants no spec for, with the reason.
    skipped: Vec<(RepoPath, String)>,
}

/// Offers `top` and its visible subfolders to the providers, depth first, and gathers each that one recognises.
fn search(tree: &dyn Tree, top: &RepoPath, limits: &Limits) -> Result<Search> {
    let mut result = Search::default();
    let mut scans = ScanCache::default();
    let mut pending = vec![top.clone()];
    while let Some(dir) = pending.pop() {
        let entries = tree.entries(&dir)?;
        let folder = FolderListing {
            tree,
            dir: &dir,
            entries: &entries,
            limits,
        };
        if let Some((provider, detection)) = provider::detect(&folder) {
            if let Detection::Library(reason) | Detection::Unsupported(reason) = detection {
                result.skipped.push((dir.clone(), reason.to_owned()));
            } else {
                let fetch = |_: &str, _: &str| Ok(None);
                let settings = SourceSettings::default();
                result.add(
                    provider,
                    &dir,
                    gather(tree, limits, &mut scans, &fetch, provider, &settings, &dir),
                );
            }
            if matches!(detection, Detection::Library(_) | Detection::SourceWithSubfolders) {
                continue;
            }
        }
        for entry in entries.iter().rev() {
            if entry.kind == EntryKind::Dir && !entry.name.starts_with('.') {
                pending.push(dir.child(&entry.name));
            }
        }
    }
    Ok(result)
}

impl Search {
    fn add(&mut self, provider: ProviderId, dir: &RepoPath, gathered: Result<Source, Vec<Diagnostic>>) {
        match gathered {
            Ok(source) if source.files.is_empty() => {}
            Ok(source) => match provider::tooling(provider).reason_to_skip(&source) {
                Some(reason) => self.skipped.push((dir.clone(), reason.to_owned())),
                None => self.candidates.push(Candidate { provider, source }),
            },
            Err(errors) => {
                if let Some(error) = errors.into_iter().next() {
                    self.failures.push((dir.clone(), error));
                }
            }
        }
    }
}

/// Gathers a folder as intake would for a spec with these settings. `fetch` gives the tree of a remote base.
pub(super) fn gather(
    tree: &dyn Tree,
    limits: &Limits,
    scans: &mut ScanCache,
    fetch: &dyn Fn(&str, &str) -> Result<Option<FetchedTree>>,
    provider: ProviderId,
    settings: &SourceSettings,
    dir: &RepoPath,
) -> Result<Source, Vec<Diagnostic>> {
    let mut spec_status = |path: &RepoPath, blob: BlobId| {
        let file = spec::read(path, blob, &tree.read(blob)?, false, limits);
        if file.has_other_content {
            Ok(SpecStatus::Other)
        } else {
            Ok(SpecStatus::OnlySpecs)
        }
    };
    let gatherer = Gatherer {
        tree,
        limits,
        scans,
        spec_status: &mut spec_status,
        fetch,
    };
    gatherer.gather(provider::capabilities(provider), settings, dir)
}
