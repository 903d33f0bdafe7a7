//! Which of an edited file's settings a running daemon takes.

use std::fmt::Debug;
use std::path::PathBuf;

use super::Config;

impl Config {
    /// Puts back the running daemon's value of each key that needs a restart, and names those that differed.
    pub fn keep_fixed(&mut self, running: &Self) -> Vec<&'static str> {
        let mut kept = Vec::new();
        let (source, old) = (&mut self.source, &running.source);
        keep(&mut kept, "source.url", &mut source.url, &old.url);
        keep(&mut kept, "source.path", &mut source.path, &old.path);
        keep(&mut kept, "source.timeout", &mut source.timeout, &old.timeout);
        keep(&mut kept, "stages", &mut self.stages, &running.stages);
        keep(&mut kept, "projects", &mut self.projects, &running.projects);
        keep(&mut kept, "name", &mut self.name, &running.name);
        keep(&mut kept, "state", &mut self.state, &running.state);
        keep(&mut kept, "work", &mut self.work, &running.work);
        keep(&mut kept, "key", &mut self.key, &running.key);
        keep(&mut kept, "listen", &mut self.listen, &running.listen);
        keep(&mut kept, "gateway", &mut self.gateway, &running.gateway);
        keep(&mut kept, "files", &mut self.files, &running.files);
        if self.tls.is_some() != running.tls.is_some() {
            keep(&mut kept, "tls", &mut self.tls, &running.tls);
        }
        // libgit2 reads these once.
        kept.extend((self.git_trust() != running.git_trust()).then_some("a repository's `caFile` or `knownHosts`"));
        kept
    }

    fn git_trust(&self) -> Vec<PathBuf> {
        let all = self.repositories.values().cloned().chain([self.source_access()]);
        all.flat_map(|access| [access.ca_file, access.known_hosts]).flatten().collect()
    }
}

fn keep<T: Clone + Debug>(kept: &mut Vec<&'static str>, key: &'static str, edited: &mut T, running: &T) {
    if format!("{edited:?}") != format!("{running:?}") {
        edited.clone_from(running);
        kept.push(key);
    }
}
