//! Decides which settings of an edited config file a running daemon can take, and which need a restart.

use std::fmt::Debug;
use std::path::PathBuf;

use super::Config;

impl Config {
    /// Puts back the running daemon's value of each key that needs a restart, and names the keys that had changed.
    pub fn revert_restart_only_keys(&mut self, running: &Self) -> Vec<&'static str> {
        let mut changed = ChangedKeys::default();
        changed.revert("source.url", &mut self.source.url, &running.source.url);
        changed.revert("source.path", &mut self.source.path, &running.source.path);
        changed.revert("source.timeout", &mut self.source.timeout, &running.source.timeout);
        changed.revert("stages", &mut self.stages, &running.stages);
        changed.revert("projects", &mut self.projects, &running.projects);
        changed.revert("name", &mut self.name, &running.name);
        changed.revert("state", &mut self.state, &running.state);
        changed.revert("work", &mut self.work, &running.work);
        changed.revert("key", &mut self.key, &running.key);
        changed.revert("listen", &mut self.listen, &running.listen);
        changed.revert("gateway", &mut self.gateway, &running.gateway);
        changed.revert("files", &mut self.files, &running.files);
        // A certificate can be replaced while the daemon runs, but TLS cannot be turned on or off.
        if self.tls.is_some() != running.tls.is_some() {
            changed.revert("tls", &mut self.tls, &running.tls);
        }
        // libgit2 reads these files only once.
        if self.git_trust_files() != running.git_trust_files() {
            changed.0.push("a repository's `caFile` or `knownHosts`");
        }
        changed.0
    }

    fn git_trust_files(&self) -> Vec<PathBuf> {
        let mut files = Vec::new();
        for access in self.repositories.values().cloned().chain([self.source_access()]) {
            files.extend(access.ca_file);
            files.extend(access.known_hosts);
        }
        files
    }
}

#[derive(Default)]
struct ChangedKeys(Vec<&'static str>);

impl ChangedKeys {
    fn revert<T: Clone + Debug>(&mut self, key: &'static str, edited: &mut T, running: &T) {
        // The values are compared by their debug output, because not all of their types implement `PartialEq`.
        if format!("{edited:?}") != format!("{running:?}") {
            edited.clone_from(running);
            self.0.push(key);
        }
    }
}
