//! Maintains the state folder: makes backups, and removes old data so that the folder does not grow without limit.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::TimeDelta;

use super::{App, Requester, run_blocking};
use crate::base::{Checkout, CommitId, Diagnostic, Result};
use crate::infra::git::{Mirror, Needed};
use crate::infra::store::{Store, outbox_file};
use crate::model::catalog::Ledger;
use crate::model::plan::Inputs;
use crate::model::source::Source;
use crate::view::{BackupView, Report};

const FIRST_MAINTENANCE_DELAY: Duration = Duration::from_secs(60);
const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(3600);

/// How often expired builds are dropped, and the mirror is checked for whether it needs maintenance before its time.
const CHECK_INTERVAL: Duration = Duration::from_secs(300);

impl App {
    /// Writes a backup to the state folder's outbox. The report names the file, and the caller must remove it.
    pub(super) async fn back_up(&self, requester: &Requester) -> Result<Report> {
        let _maintenance_guard = self.maintenance_lock.lock().await;
        let store = self.store.clone();
        store.audit(&requester.global_audit_entry(store.now(), "backup"))?;
        let file = run_blocking(&self.shutdown, move || store.back_up()).await??;

        let path = outbox_file(self.state_path(), &file);
        let metadata = path.metadata().map_err(|error| Diagnostic::io("read", &path, error))?;
        Ok(Report {
            backup: Some(BackupView {
                file,
                bytes: metadata.len(),
            }),
            ..Report::default()
        })
    }

    pub(super) async fn run_maintenance_forever(self: Arc<Self>) {
        tokio::time::sleep(FIRST_MAINTENANCE_DELAY).await;
        loop {
            if let Err(error) = self.run_maintenance().await {
                tracing::warn!("{error}");
            }
            self.wait_until_maintenance_is_due().await;
        }
    }

    async fn wait_until_maintenance_is_due(&self) {
        let due = Instant::now() + MAINTENANCE_INTERVAL;
        while Instant::now() < due {
            tokio::time::sleep(CHECK_INTERVAL).await;
            self.services().tools.builds.drop_expired();
            let mirror = self.tracker.mirror.clone();
            if run_blocking(&self.shutdown, move || mirror.needs_repack()).await == Ok(true) {
                return;
            }
        }
    }

    /// Cleans the outbox, deletes the runs that are past retention, and repairs or repacks the mirror if it needs that.
    pub(super) async fn run_maintenance(&self) -> Result<()> {
        let _maintenance_guard = self.maintenance_lock.lock().await;
        let store = self.store.clone();
        let tracker = self.tracker.clone();
        let retention = self.config().retention;
        let maintain = move || {
            store.empty_outbox();
            let cutoff = store.now() - TimeDelta::days(retention.days.into());
            store.trim_runs(cutoff, retention.runs)?;

            let was_repaired = tracker.rebuild_mirror_if_damaged()?;
            if was_repaired || !tracker.mirror.needs_repack() {
                return Ok(());
            }
            let find_needed = || tracker.with_fetching_paused(|| needed_git_objects(&store, &tracker.mirror));
            let repacked = tracker.mirror.repack(find_needed)?;
            // The records on disk may still name objects that only the old packs have.
            store.flush()?;
            tracker.with_fetching_paused(|| tracker.mirror.finish_repack(repacked))
        };
        run_blocking(&self.shutdown, maintain)
            .await?
            .map_err(|error| error.context("cannot trim the state folder"))
    }
}

/// Returns the Git objects that a repack must keep, and pins the commits among them that no ref names.
///
/// A frozen version, a repair, a destroy or a rollback may read these objects long after their commit has left every
/// branch.
fn needed_git_objects(store: &Store, mirror: &Mirror) -> Result<Needed> {
    let mut references = GitReferences::default();
    for (id, record) in store.envs() {
        for deployment in record.deployments.values() {
            if let Some(fallback) = &deployment.fallback {
                references.add_inputs(fallback);
            }
            references.add_inputs(&deployment.inputs);
        }
        if let Some(hooks) = &record.work.hooks {
            references.add_source(&hooks.source);
        }
        for checkpoint in store.checkpoints(&id)? {
            for resource in &checkpoint.resources {
                references.add_inputs(&resource.inputs);
            }
        }
    }
    let branch_heads = store.branch_heads()?;
    let (_, ledger) = store.intake()?;
    references.add_frozen_versions(&ledger);

    let GitReferences { mut needed, checkouts } = references;
    for checkout in checkouts {
        match checkout {
            Checkout::Tree(tree) => {
                needed.trees.insert(tree);
            }
            Checkout::Commit(commit) => pin_if_present(mirror, commit, &mut needed)?,
            Checkout::WorkingFolder => {}
        }
    }

    // No ref names the commits that trueup pushed for a proposal, but trueup must recognise them later.
    for proposal in store.proposals()?.into_values() {
        for commit in proposal.commits {
            pin_if_present(mirror, commit, &mut needed)?;
        }
    }
    // A pull request's ref follows its head, which may be newer than what its environment runs.
    for pull in branch_heads.pulls {
        pin_if_present(mirror, pull.commit, &mut needed)?;
    }
    // No ref names the last head of a deleted branch either.
    for last_head in branch_heads.last_heads.into_values() {
        let is_current_head = branch_heads.heads.values().any(|head| *head == last_head);
        if !is_current_head {
            pin_if_present(mirror, last_head, &mut needed)?;
        }
    }
    Ok(needed)
}

fn pin_if_present(mirror: &Mirror, commit: CommitId, needed: &mut Needed) -> Result<()> {
    if mirror.has_commit(&commit) {
        mirror.pin(&commit)?;
        needed.commits.insert(commit);
    }
    Ok(())
}

/// Collects the Git objects that stored records refer to.
#[derive(Default)]
struct GitReferences {
    needed: Needed,
    /// The whole trees and commits that modules are checked out from.
    checkouts: BTreeSet<Checkout>,
}

impl GitReferences {
    fn add_inputs(&mut self, inputs: &Inputs) {
        if let Some(checkout) = &inputs.checkout {
            self.checkouts.insert(checkout.clone());
        }
        for source in inputs.sources() {
            self.add_source(source);
        }
        if let Some(workflow) = &inputs.workflow {
            self.add_source(&workflow.source);
        }
    }

    fn add_source(&mut self, source: &Source) {
        self.needed.blobs.extend(source.files.values().map(|file| file.blob));
        if let Some(commit) = &source.external_commit {
            self.needed.commits.insert(commit.clone());
        }
        let base_commits = source.remote_bases.values().map(|base| base.commit.clone());
        self.needed.commits.extend(base_commits);
        for module in source.git_modules.iter() {
            self.checkouts.insert(Checkout::Commit(module.commit.clone()));
        }
    }

    fn add_frozen_versions(&mut self, ledger: &Ledger) {
        for version in ledger.0.values() {
            for source in version.declared.sources.values() {
                self.add_source(source);
            }
            self.needed.blobs.insert(version.declared.spec.origin.blob);
            if let Some(commit) = &version.commit {
                self.needed.commits.insert(commit.clone());
            }
        }
    }
}
