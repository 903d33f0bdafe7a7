//! Picks up edits to the config file, and rotated secrets, while the daemon runs.
//!
//! A run that is under way keeps the settings that it started with. The files are polled and their contents compared,
//! because a file watcher misses the way that Kubernetes and editors replace a file, or a symlink above it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};

use super::{App, BackgroundTasks, Options, Setup, access, bounds, git_token_source};
use crate::base::{Code, Diagnostic, Digest, Result, locked};
use crate::infra::connect::Connections;
use crate::infra::exec::Runner;
use crate::infra::forge;
use crate::model::config::Config;
use crate::model::record::State;
use crate::model::resolve::Blueprint;
use crate::provider::Tools;
use crate::sync::Services;

const POLL_INTERVAL: Duration = Duration::from_secs(2);

/// How long the files must stay unchanged before they are used, since a file may be half written.
const DEBOUNCE: Duration = Duration::from_millis(300);

/// The digest of each file's contents, or `None` for a file that could not be read.
type FileDigests = BTreeMap<PathBuf, Option<Digest>>;

impl App {
    /// Returns a future that reloads whenever a file changes or SIGHUP arrives, and that ends at shutdown.
    pub(super) fn reload_on_change(self: Arc<Self>, mut setup: Setup) -> impl Future<Output = ()> {
        // The handler is installed before the future first runs, so that an early SIGHUP does not end the process.
        let mut hangups = signal(SignalKind::hangup()).ok();
        let mut loaded = digest_files(&setup);
        async move {
            warn_about_unusable_tokens(&setup.config);
            loop {
                let got_sighup = tokio::select! {
                    () = self.shutdown.cancelled() => return,
                    () = tokio::time::sleep(POLL_INTERVAL) => false,
                    Some(()) = async { hangups.as_mut()?.recv().await } => true,
                };
                let current = digest_files(&setup);
                if current == loaded && !got_sighup {
                    continue;
                }
                tokio::time::sleep(DEBOUNCE).await;
                if digest_files(&setup) != current {
                    continue;
                }

                let changed_files: Vec<&PathBuf> = current
                    .keys()
                    .filter(|file| loaded.get(*file) != current.get(*file))
                    .collect();
                if let Some(config_file) = &setup.config_file
                    && (got_sighup || changed_files.contains(&config_file))
                {
                    self.reload_config_and_report(&mut setup).await;
                }
                self.handle_rotated_secrets(&changed_files);
                warn_about_unusable_tokens(&setup.config);

                // The new config may name more files, which start from their present contents. The other files keep
                // their digests from before the reload, so that an edit made during the reload is not missed.
                loaded = digest_files(&setup);
                for (file, digest) in &mut loaded {
                    if let Some(digest_before_reload) = current.get(file) {
                        *digest = *digest_before_reload;
                    }
                }
            }
        }
    }

    /// Reloads the config file. Any problem is logged, and kept for `status` and the metrics.
    async fn reload_config_and_report(&self, setup: &mut Setup) {
        let problem = match self.reload_config(setup).await {
            Ok(problem) => problem,
            Err(error) => Some(error.context("the config file was not reloaded, so its old settings stand")),
        };
        if let Some(problem) = &problem {
            tracing::error!("{problem}");
        }
        self.reload_problem.send_replace(problem);
    }

    /// Reads the config file again, puts it into effect and updates `setup`.
    ///
    /// An error means that nothing has changed. `Ok(Some(_))` describes a part of the edit that did not take effect.
    async fn reload_config(&self, setup: &mut Setup) -> Result<Option<Diagnostic>> {
        let mut new_setup = read_setup_again(setup)?;
        let keys_needing_restart = Arc::make_mut(&mut new_setup.config).revert_restart_only_keys(&setup.config);
        let config = new_setup.config.clone();
        let old_services = self.services();
        let forge = forge::open(&config)?;
        let bounds = bounds::with_work_folder(&new_setup)?;
        let tools = Tools {
            runner: Arc::new(Runner::new(config.concurrency.programs, bounds)),
            connections: Arc::new(Connections::new(config.clone())),
            config: config.clone(),
            ..old_services.tools.clone()
        };
        let services = Services { tools, ..old_services };

        self.services.send_replace(services.clone());
        self.tracker
            .reconfigure(config.clone(), git_token_source(&config, forge.clone()));
        *setup = Setup {
            options: setup.options.clone(),
            ..new_setup
        };
        self.background().stop().await;
        let restart_error = match BackgroundTasks::start(forge, &services, &self.tracker, &self.engine, self.is_daemon)
        {
            Ok(background) => {
                *locked(&self.background) = background;
                None
            }
            Err(error) => Some(error),
        };
        // Retry the failed environments, since the edit may have fixed the cause.
        for record in self.store.records() {
            if record.state == State::Failed {
                self.engine.request_sync(record.id.clone());
            }
        }
        tracing::info!("the config file was reloaded");

        if restart_error.is_some() {
            return Ok(restart_error);
        }
        if keys_needing_restart.is_empty() {
            return Ok(None);
        }
        let message = format!("the edit to {} is not in force", keys_needing_restart.join(", "));
        let warning = Diagnostic::warning(Code::NeedsRestart, message)
            .help("restart trueup for that; the rest of the config file was reloaded");
        Ok(Some(warning))
    }

    /// Drops the cached clients, which may contain an old secret, and redeploys the environments that use a rotated
    /// secret. Nothing else is needed, because a secret is read from its file at each use.
    fn handle_rotated_secrets(&self, changed_files: &[&PathBuf]) {
        let tools = self.services().tools;
        let generation = self.published_generation();
        tools.connections.forget_clients();
        // Notify the subscribers, so that the HTTP listener reads its certificate again.
        self.reload_problem.send_modify(|_| {});

        for (name, secret) in &tools.config.secrets {
            let is_rotated = secret.file.as_ref().is_some_and(|file| changed_files.contains(&file));
            if is_rotated {
                tracing::info!("the secret `{name}` has changed");
            } else if secret.command.is_none() {
                continue;
            }
            for blueprint in generation.envs.keys().filter_map(|id| generation.blueprint(id)) {
                if uses_secret(blueprint, name) {
                    self.engine.request_sync(blueprint.id.clone());
                }
            }
        }
    }
}

/// Resolves the running daemon's flags against the present contents of its config file.
fn read_setup_again(setup: &Setup) -> Result<Setup> {
    // An empty file is a valid config, but it is far more likely to be a file that is being rewritten.
    if let Some(config_file) = &setup.config_file
        && std::fs::read(config_file).is_ok_and(|bytes| bytes.trim_ascii().is_empty())
    {
        return Err(Diagnostic::error(Code::InvalidConfig, "it is empty")
            .help("write the whole file under another name, and then rename it into place"));
    }
    let options = Options {
        config: setup.config_file.clone(),
        state: Some(setup.state.clone()),
        ..setup.options.clone()
    };
    options.resolve_with_binding()
}

/// Digests the config file, the TLS certificate and every secret's file.
fn digest_files(setup: &Setup) -> FileDigests {
    let mut files = setup.config.secret_files();
    if let Some(tls) = &setup.config.tls {
        files.push(tls.certificate.clone());
    }
    if let Some(config_file) = &setup.config_file {
        files.push(config_file.clone());
    }
    let mut digests = FileDigests::new();
    for file in files {
        let digest = digest_file(&file);
        digests.insert(file, digest);
    }
    digests
}

fn digest_file(file: &Path) -> Option<Digest> {
    // Reading a pipe would consume its secret, or block for ever.
    if !file.is_file() {
        return None;
    }
    let bytes = std::fs::read(file).ok()?;
    Some(Digest::of_bytes(&bytes))
}

fn uses_secret(blueprint: &Blueprint, name: &str) -> bool {
    let mut nodes = blueprint.nodes.iter().chain(blueprint.hooks.as_deref());
    nodes.any(|node| node.secrets.contains(name))
}

/// Logs a warning for each API token that cannot be read, is too short, or is the same as another token.
fn warn_about_unusable_tokens(config: &Config) {
    let mut names_by_digest = BTreeMap::new();
    for (name, token) in &config.access.tokens {
        match access::read_token(name, token) {
            Err(error) => tracing::warn!("{error}"),
            Ok(secret) => {
                let digest = Digest::of_bytes(secret.expose().as_bytes());
                if let Some(earlier_name) = names_by_digest.insert(digest, name) {
                    tracing::warn!("the tokens `{earlier_name}` and `{name}` are the same, so neither is accepted");
                }
            }
        }
    }
}
