//! Combines the command line's flags, the config file and what the state folder remembers into one [`Setup`].

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crate::base::{Diagnostic, Result};
use crate::infra::git::local_path;
use crate::infra::store::read_binding;
use crate::model::config::{self, Config};
use crate::model::record::StateFolderBinding;

/// Settings from the command line. Each one overrides the config file.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The path of the config file.
    pub config: Option<PathBuf>,
    /// The URL or local path of the repository.
    pub repo: Option<String>,
    /// The path of the state folder.
    pub state: Option<PathBuf>,
    /// How often to poll the repository.
    pub interval: Option<Duration>,
    pub listen: Option<SocketAddr>,
    /// Whether to plan and never apply.
    pub observe_only: bool,
}

/// The settings that are in effect.
#[derive(Clone)]
pub struct Setup {
    pub config: Arc<Config>,
    pub config_file: Option<PathBuf>,
    /// The absolute path of the state folder.
    pub state: PathBuf,
    /// Whether a flag or the config file named the state folder, so that it is not merely the default one.
    pub is_state_explicit: bool,
    /// Whether to plan and never apply.
    pub observe_only: bool,
    /// The flags that this setup was made from. A reload applies them again.
    pub options: Options,
}

impl Options {
    /// Resolves the settings. The state folder's binding supplies the repository and the config file that it was last
    /// used with, if the flags name none.
    pub fn resolve_with_binding(&self) -> Result<Setup> {
        self.resolve(true)
    }

    /// Resolves the settings from the flags and the config file alone. Commands about a working tree use this, because
    /// the default state folder may belong to another repository.
    pub fn resolve_without_binding(&self) -> Result<Setup> {
        self.resolve(false)
    }

    /// Implements [`Self::resolve_with_binding`] and [`Self::resolve_without_binding`].
    pub fn resolve(&self, use_binding: bool) -> Result<Setup> {
        let mut config_file = self.config.as_deref().map(canonicalize_parent);
        let mut config = match &config_file {
            Some(file) => read_config(file)?,
            None => Config::default(),
        };
        let explicit_state = self.state.clone().or(config.state.clone());
        let is_state_explicit = explicit_state.is_some();
        let state = canonicalize(&explicit_state.unwrap_or_else(default_state_folder));

        let binding = if use_binding {
            read_binding(&state).unwrap_or_default()
        } else {
            StateFolderBinding::default()
        };
        if config_file.is_none()
            && let Some(remembered_file) = binding.config
        {
            config = read_config(&remembered_file).map_err(|error| {
                error.help("this state folder was last used with that file; name its new place with `--config`")
            })?;
            config_file = Some(remembered_file);
        }

        let remembered_url = Some(binding.repository).filter(|url| !url.is_empty());
        let url = self.repo.clone().or(config.source.url.take()).or(remembered_url);
        config.source.url = url.map(canonicalize_if_local);
        config.source.interval = self.interval.unwrap_or(config.source.interval);
        config.listen = self.listen.or(config.listen);
        Ok(Setup {
            config: Arc::new(config),
            config_file,
            state,
            is_state_explicit,
            observe_only: self.observe_only,
            options: self.clone(),
        })
    }

    /// Finds the state folder even though the config file is invalid, so that a command can reach a running daemon.
    ///
    /// Only the file's `state:` line is parsed. The other settings are unknown, so do not start an app on the result.
    pub fn find_state_despite_invalid_config(&self) -> Option<PathBuf> {
        let state = match (&self.state, &self.config) {
            (Some(state), _) => state.clone(),
            (None, None) => default_state_folder(),
            (None, Some(config_file)) => {
                let text = std::fs::read_to_string(config_file).ok()?;
                let state_line = text.lines().find(|line| line.starts_with("state:"))?;
                config::parse(state_line.as_bytes(), config_file).ok()?.state?
            }
        };
        Some(canonicalize(&state))
    }
}

impl Setup {
    /// Returns the folder that the `files` provider writes under. By default it is next to the state folder.
    pub fn files_root(&self) -> PathBuf {
        match &self.config.files.root {
            Some(root) => canonicalize(root),
            None => canonicalize(&self.state.with_file_name("files")),
        }
    }

    /// Whether the state folder has been used before.
    pub fn has_state(&self) -> bool {
        crate::infra::store::has_store(&self.state)
    }
}

fn read_config(file: &Path) -> Result<Config> {
    let bytes = std::fs::read(file).map_err(|error| Diagnostic::io("read the config file", file, error))?;
    config::parse(&bytes, file)
}

fn default_state_folder() -> PathBuf {
    let state_home = match std::env::var_os("XDG_STATE_HOME") {
        Some(folder) if !folder.is_empty() => PathBuf::from(folder),
        _ => std::env::home_dir().unwrap_or_default().join(".local/state"),
    };
    state_home.join("trueup/state")
}

fn canonicalize_if_local(url: String) -> String {
    match local_path(&url) {
        Some(path) => canonicalize(&path).display().to_string(),
        None => url,
    }
}

/// Canonicalizes the folder of `file`, but not `file` itself. The file may be a symlink that an edit points somewhere
/// else, as in a mounted ConfigMap, and a reload must follow the new link.
fn canonicalize_parent(file: &Path) -> PathBuf {
    let file = std::path::absolute(file).unwrap_or_else(|_| file.to_owned());
    match (file.parent(), file.file_name()) {
        (Some(folder), Some(name)) => canonicalize(folder).join(name),
        _ => canonicalize(&file),
    }
}

/// Returns the same absolute path for every spelling of `path`, even if its last components do not exist yet.
fn canonicalize(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    for ancestor in path.ancestors() {
        if let Ok(existing) = ancestor.canonicalize()
            && let Ok(missing) = path.strip_prefix(ancestor)
        {
            return existing.components().chain(missing.components()).collect();
        }
    }
    path
}
