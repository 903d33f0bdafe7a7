//! Flags, the operator's file and what the state folder remembers, to one setup.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::base::{Diagnostic, Result};
use crate::config::{self, Config};
use crate::git::local_path;
use crate::store::read_binding;

/// Each beats the operator's file.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub config: Option<PathBuf>,
    pub repo: Option<String>,
    pub state: Option<PathBuf>,
    pub interval: Option<std::time::Duration>,
    pub listen: Option<std::net::SocketAddr>,
    pub observes: bool,
}

#[derive(Clone)]
pub struct Setup {
    pub config: Arc<Config>,
    pub config_file: Option<PathBuf>,
    pub state: PathBuf,
    /// A flag or the operator's file names the state folder.
    pub names_state: bool,
    /// Plans, and never applies.
    pub observes: bool,
    /// What it was made from, for a reload.
    pub options: Options,
}

impl Options {
    /// `remembers` lets the state folder supply its repository and the operator's file that it was last used with.
    pub fn resolve(&self, remembers: bool) -> Result<Setup> {
        let mut config_file = self.config.as_deref().map(absolute_link);
        let mut config = config_file.as_deref().map(read_config).transpose()?.unwrap_or_default();
        let named = self.state.clone().or(config.state.clone());
        let state = absolute(&named.clone().unwrap_or_else(default_state));
        let binding = read_binding(&state).filter(|_| remembers).unwrap_or_default();
        if let Some(remembered) = binding.config.filter(|_| config_file.is_none()) {
            config = read_config(&remembered).map_err(|error| {
                error.help("this state folder was last used with that file; name its new place with `--config`")
            })?;
            config_file = Some(remembered);
        }
        let url =
            self.repo.clone().or(config.source.url.take()).or(Some(binding.repository).filter(|url| !url.is_empty()));
        config.source.url = url.map(|url| local_path(&url).map_or(url, |path| absolute(&path).display().to_string()));
        config.source.interval = self.interval.unwrap_or(config.source.interval);
        config.listen = self.listen.or(config.listen);
        Ok(Setup {
            config: Arc::new(config),
            config_file,
            state,
            names_state: named.is_some(),
            observes: self.observes,
            options: self.clone(),
        })
    }

    /// For reaching a daemon while its operator's file has an error. It has no settings, so nothing may be started with it.
    pub fn state_despite_errors(&self) -> Option<PathBuf> {
        let (None, Some(file)) = (&self.state, &self.config) else {
            return Some(absolute(&self.state.clone().unwrap_or_else(default_state)));
        };
        let text = std::fs::read_to_string(file).ok()?;
        let line = text.lines().find(|line| line.starts_with("state:"))?;
        Some(absolute(&config::parse(line.as_bytes(), file).ok()?.state?))
    }
}

impl Setup {
    pub fn files_root(&self) -> PathBuf {
        absolute(&self.config.files.root.clone().unwrap_or_else(|| self.state.with_file_name("files")))
    }

    pub fn has_state(&self) -> bool {
        self.state.join("db").exists()
    }
}

fn read_config(file: &Path) -> Result<Config> {
    config::parse(&std::fs::read(file).map_err(|error| Diagnostic::io("read the operator's file", file, error))?, file)
}

fn default_state() -> PathBuf {
    let named = std::env::var_os("XDG_STATE_HOME").filter(|dir| !dir.is_empty()).map(PathBuf::from);
    named.unwrap_or_else(|| std::env::home_dir().unwrap_or_default().join(".local/state")).join("trueup/state")
}

/// The file itself may be a symlink that an edit turns elsewhere, as in a mounted ConfigMap.
fn absolute_link(file: &Path) -> PathBuf {
    let file = std::path::absolute(file).unwrap_or_else(|_| file.to_owned());
    file.parent().zip(file.file_name()).map_or_else(|| absolute(&file), |(dir, name)| absolute(dir).join(name))
}

/// The same for every spelling of a path, whether or not its last parts exist yet.
fn absolute(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let existing =
        path.ancestors().find_map(|above| Some((above.canonicalize().ok()?, path.strip_prefix(above).ok()?)));
    existing.map_or(path.clone(), |(real, rest)| real.components().chain(rest.components()).collect())
}
