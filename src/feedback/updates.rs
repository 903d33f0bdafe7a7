//! Keeps images and charts up to date from the daemon, by a pull request for each stage or by a direct commit.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::json;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};

use super::review::{OwnPull, Reviewer};
use crate::base::{Code, Diagnostic, Digest, EnvId, Result, has_errors, locked};
use crate::model::record::AuditEntry;
use crate::model::resolve::Generation;
use crate::repo::Tracker;
use crate::repo::revise::{Editor, Listings, Update};
use crate::sync::Services;
use crate::view::markdown::updates_text;

const TITLE: &str = "Update images and charts";

/// How long to wait after a registry's webhook. One push causes several deliveries, and each round asks every registry.
const DEBOUNCE: Duration = Duration::from_secs(2);

pub struct Updater {
    services: Services,
    tracker: Arc<Tracker>,
    reviewer: Option<Arc<Reviewer>>,
    /// What the registries have answered in this round. A new commit alone does not make trueup ask them again.
    listings: Mutex<Listings>,
    round_requested: Notify,
    problems: Mutex<Vec<Diagnostic>>,
}

/// The updates to one stage's branch.
struct StageUpdates {
    stage: String,
    pull: OwnPull,
    /// A digest of each edit, with the versions before and after it.
    versions: Vec<Digest>,
    diagnostics: Vec<Diagnostic>,
}

impl Updater {
    pub fn new(services: &Services, tracker: Arc<Tracker>, reviewer: Option<Arc<Reviewer>>) -> Arc<Self> {
        Arc::new(Self {
            listings: Mutex::new(Listings::new(services.tools.connections.clone(), Handle::current())),
            services: services.clone(),
            tracker,
            reviewer,
            round_requested: Notify::new(),
            problems: Mutex::default(),
        })
    }

    /// Asks the registries again without waiting for the timer.
    pub fn poll_now(&self) {
        self.round_requested.notify_one();
    }

    /// Returns the errors and warnings of the last round.
    pub fn problems(&self) -> Vec<Diagnostic> {
        locked(&self.problems).clone()
    }

    /// Updates at each interval, webhook and commit, and never returns.
    pub async fn run(self: Arc<Self>) {
        let interval = self.services.tools.config.updates.interval;
        let mut generations = self.tracker.generations();
        let mut next_round = Instant::now() + interval;
        loop {
            let generation = generations.borrow_and_update().clone();
            if !generation.is_stale && !generation.heads.is_empty() {
                let problems = self.update(&generation).await.unwrap_or_else(|error| vec![error]);
                self.report(problems);
            }
            drop(generation);
            tokio::select! {
                () = sleep_until(next_round) => {}
                () = self.round_requested.notified() => sleep(DEBOUNCE).await,
                Ok(()) = generations.changed() => continue,
            }
            next_round = Instant::now() + interval;
            *locked(&self.listings) = Listings::new(self.services.tools.connections.clone(), Handle::current());
        }
    }

    async fn update(self: &Arc<Self>, generation: &Generation) -> Result<Vec<Diagnostic>> {
        let follows = |id: &EnvId| generation.blueprint(id).is_some_and(|blueprint| blueprint.follows);
        let has_proposal = |stage: &str| {
            self.services
                .store
                .update_record(stage)
                .is_ok_and(|record| record.is_some())
        };
        if !generation.envs.keys().any(follows) && !generation.heads.iter().any(|head| has_proposal(&head.stage)) {
            return Ok(Vec::new());
        }
        let commits_directly = self.services.tools.config.updates.commit;
        if !commits_directly && self.reviewer.is_none() {
            let warning = Diagnostic::warning(Code::Follow, "the daemon has no way to update what has `follow`");
            return Ok(warning
                .help("give it a `forge`, set `updates.commit`, or run `trueup update`")
                .into());
        }

        let mut problems = Vec::new();
        for updates in self.run_blocking(Self::plan).await? {
            let is_complete = !has_errors(&updates.diagnostics);
            problems.extend(updates.diagnostics.iter().cloned());
            let published = match &self.reviewer {
                Some(reviewer) if !commits_directly => {
                    reviewer
                        .propose_updates(&updates.stage, updates.pull, updates.versions, is_complete)
                        .await
                }
                _ if updates.pull.files.is_empty() => Ok(()),
                _ => self.run_blocking(move |updater| updater.commit(&updates.pull)).await,
            };
            problems.extend(published.err());
        }
        Ok(problems)
    }

    /// Works out the updates of each stage. Blocks.
    fn plan(&self) -> Result<Vec<StageUpdates>> {
        let mut specs = self.tracker.read_specs()?;
        let controls = self.services.store.controls();
        let generation = &specs.intake.generation;
        let mut all = Vec::new();
        for branch in specs
            .intake
            .branches
            .iter()
            .filter(|branch| branch.unreadable.is_empty())
        {
            let base = self.tracker.base_of(&specs, &branch.stage)?;
            let in_stage = generation.envs.iter().filter(|(_, env)| env.stage == branch.stage);
            let envs: BTreeSet<EnvId> = in_stage.map(|(id, _)| id.clone()).collect();
            let update = Update {
                loaded: &specs.intake,
                branch,
                envs: &envs,
                controls: &controls,
                history: Some((&specs.mirror, base.commit.clone())),
            };
            let mut editor = Editor::new(Arc::new(specs.mirror.clone()));
            let diagnostics = update.run(&mut locked(&self.listings), &mut editor);
            let (edits, files) = editor.finish();
            let changes: Vec<&str> = edits.iter().map(|edit| edit.change.as_str()).collect();
            all.push(StageUpdates {
                stage: branch.stage.clone(),
                versions: changes.iter().map(Digest::of).collect(),
                pull: OwnPull {
                    base,
                    title: TITLE.to_owned(),
                    body: updates_text(&edits),
                    message: format!("{TITLE}\n\n{}", changes.join("\n")),
                    files,
                },
                diagnostics,
            });
        }
        for updates in &mut all {
            specs.intake.locator.locate(&mut updates.diagnostics);
        }
        Ok(all)
    }

    /// Commits updates straight to their branch. Blocks.
    fn commit(&self, updates: &OwnPull) -> Result<()> {
        let OwnPull {
            base, files, message, ..
        } = updates;
        let store = &self.services.store;
        let mirror = self.tracker.mirror.reopen()?;
        let commit = mirror.commit(&base.commit, files, message, &store.digest_key)?;
        let pushed = mirror.push_onto(&self.tracker.remote()?, &commit, &base.commit, &base.branch);
        // If the branch has moved meanwhile, reading it starts the next attempt.
        self.tracker.poll_now();
        pushed?;
        tracing::info!(
            "commit {} updates images or charts on `{}`",
            commit.short(),
            base.branch
        );
        let details = json!({"branch": base.branch, "commit": commit});
        store.audit(&AuditEntry::new(
            store.now(),
            "trueup",
            "update",
            &EnvId::new("", ""),
            details,
        ))
    }

    /// Logs what is new among the diagnostics of a round, and keeps them for `status`.
    fn report(&self, diagnostics: Vec<Diagnostic>) {
        let mut known = locked(&self.problems);
        for diagnostic in diagnostics.iter().filter(|diagnostic| !known.contains(diagnostic)) {
            tracing::warn!("{}", diagnostic.headline());
        }
        *known = diagnostics;
    }

    async fn run_blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let updater = self.clone();
        let result = tokio::task::spawn_blocking(move || work(&updater)).await;
        result.unwrap_or_else(|_panic| {
            Err(Diagnostic::error(Code::Internal, "trueup met a fault of its own").help("please report it"))
        })
    }
}
