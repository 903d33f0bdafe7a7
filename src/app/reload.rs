//! Takes up edits to the operator's file, and rotated secrets, while running. Runs under way keep what they began with.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};

use super::{App, Crew, Options, Setup, access, bounds, tokens};
use crate::base::{Diagnostic, Digest, Result, locked};
use crate::config::Config;
use crate::connect::Connections;
use crate::exec::Runner;
use crate::provider::Tools;
use crate::record::State;
use crate::resolve::Blueprint;
use crate::run::Services;

/// Contents are compared, and no watcher used: Kubernetes and editors replace a file, or a symlink above it.
const LOOK: Duration = Duration::from_secs(2);

/// A file that is being written in place is taken only once it stands still.
const SETTLE: Duration = Duration::from_millis(300);

type Contents = BTreeMap<PathBuf, Option<Digest>>;

fn contents(setup: &Setup) -> Contents {
    let certificate = setup.config.tls.as_ref().map(|tls| tls.certificate.clone());
    let files = setup.config.secret_files().into_iter().chain(certificate).chain(setup.config_file.clone());
    // Reading a pipe would take its secret from whoever needs it, or never end.
    let files = files.map(|file| (file.is_file().then(|| std::fs::read(&file).ok()).flatten(), file));
    files.map(|(bytes, file)| (file, bytes.as_deref().map(Digest::of_bytes))).collect()
}

impl App {
    /// Ends at shutdown.
    pub(super) fn follow_files(self: Arc<Self>, mut setup: Setup) -> impl Future<Output = ()> {
        // From this moment, SIGHUP no longer ends the process.
        let (mut hangups, mut known) = (signal(SignalKind::hangup()).ok(), contents(&setup));
        async move {
            warn_of_tokens(&setup.config);
            loop {
                let is_asked = tokio::select! {
                    () = self.shutdown.cancelled() => return,
                    () = tokio::time::sleep(LOOK) => false,
                    Some(()) = async { hangups.as_mut()?.recv().await } => true,
                };
                let seen = contents(&setup);
                if seen == known && !is_asked {
                    continue;
                }
                tokio::time::sleep(SETTLE).await;
                if contents(&setup) != seen {
                    continue;
                }
                let changed: Vec<&PathBuf> = seen.keys().filter(|file| known.get(*file) != seen.get(*file)).collect();
                if setup.config_file.as_ref().is_some_and(|file| is_asked || changed.contains(&file)) {
                    let outcome = self.reload(&mut setup).await.unwrap_or_else(|error| {
                        Some(error.context("the operator's file was not reloaded, so its old settings stand"))
                    });
                    outcome.iter().for_each(|trouble| tracing::error!("{trouble}"));
                    self.reloaded.send_replace(outcome);
                }
                self.take_up_secrets(&changed);
                warn_of_tokens(&setup.config);
                // What was only just named is as new as it was when it was read.
                known = contents(&setup)
                    .into_iter()
                    .map(|(file, now)| (file.clone(), *seen.get(&file).unwrap_or(&now)))
                    .collect();
            }
        }
    }

    /// Returns what it could not take.
    async fn reload(&self, setup: &mut Setup) -> Result<Option<Diagnostic>> {
        let (config, state) = (setup.config_file.clone(), Some(setup.state.clone()));
        if config.as_ref().is_some_and(|file| std::fs::read(file).is_ok_and(|bytes| bytes.trim_ascii().is_empty())) {
            return Err(Diagnostic::error("invalid-config", "it is empty")
                .help("write it whole, and then rename it into place"));
        }
        let mut fresh = Options { config, state, ..setup.options.clone() }.resolve(true)?;
        let fixed = Arc::make_mut(&mut fresh.config).keep_fixed(&setup.config);
        let (config, old) = (fresh.config.clone(), self.services());
        let forge = crate::forge::open(&config)?;
        let tools = Tools {
            runner: Arc::new(Runner::new(config.concurrency.programs, bounds::with_work(&fresh)?)),
            connections: Arc::new(Connections::new(config.clone())),
            config: config.clone(),
            ..old.tools.clone()
        };
        let services = Services { tools, ..old };
        self.services.send_replace(services.clone());
        self.tracker.reconfigure(config.clone(), tokens(&config, forge.clone()));
        *setup = Setup { options: setup.options.clone(), ..fresh };
        self.crew().stop().await;
        let restarted =
            Crew::start(forge, &services, &self.tracker, &self.engine, true).map(|crew| *locked(&self.crew) = crew);
        // The edit may be what they were waiting for.
        let failed = self.store.records().into_iter().filter(|record| record.state == State::Failed);
        failed.for_each(|record| self.engine.nudge(record.id.clone()));
        tracing::info!("the operator's file was reloaded");
        Ok(restarted.err().or((!fixed.is_empty()).then(|| {
            Diagnostic::warning("needs-restart", format!("the edit to {} is not in force", fixed.join(", ")))
                .help("restart trueup for that; the rest of the operator's file was reloaded")
        })))
    }

    /// A secret is read at each use. What remains is to drop the clients that hold one, and to deploy its readers.
    fn take_up_secrets(&self, changed: &[&PathBuf]) {
        let (tools, generation) = (self.services().tools, self.tracker.generations().borrow().clone());
        tools.connections.forget_clients();
        self.reloaded.send_modify(|_| {});
        let secrets = tools.config.secrets.iter();
        let rotated = secrets.filter(|(_, secret)| secret.file.as_ref().is_some_and(|file| changed.contains(&file)));
        for (name, _) in rotated {
            tracing::info!("the secret `{name}` has changed");
            let reads = |own: &&Arc<Blueprint>| {
                own.nodes.iter().chain(own.hooks.as_deref()).any(|node| node.secrets.contains(name))
            };
            let readers = generation.envs.keys().filter_map(|id| generation.blueprint(id)).filter(reads);
            readers.for_each(|blueprint| self.engine.nudge(blueprint.id.clone()));
        }
    }
}

fn warn_of_tokens(config: &Config) {
    let mut names = BTreeMap::new();
    for (name, token) in &config.access.tokens {
        match access::read_token(name, token) {
            Err(error) => tracing::warn!("{error}"),
            Ok(secret) => {
                if let Some(other) = names.insert(Digest::of_bytes(secret.expose().as_bytes()), name) {
                    tracing::warn!("the tokens `{other}` and `{name}` are the same, so neither is accepted");
                }
            }
        }
    }
}
