//! Paths that cannot leave the repository.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Code, Diagnostic, Result};

/// A relative path inside a repository, with no `.` or `..` segments. The root is the empty path.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RepoPath(String);

impl RepoPath {
    pub fn root() -> Self {
        Self::default()
    }

    pub fn parse(text: &str) -> Result<Self> {
        Self::root().join(text)
    }

    /// Appends a relative path and resolves its `.` and `..` segments. It is an error to leave the repository.
    pub fn join(&self, relative: &str) -> Result<Self> {
        let outside = || {
            Diagnostic::error(
                Code::PathOutside,
                format!("the path `{relative}` leaves the repository"),
            )
            .help("use a relative path that stays inside it")
        };
        if relative.starts_with('/') {
            return Err(outside());
        }
        let mut parts: Vec<&str> = self.segments().collect();
        for part in relative.split('/') {
            match part {
                "" | "." => {}
                ".." => {
                    if parts.pop().is_none() {
                        return Err(outside());
                    }
                }
                _ => parts.push(part),
            }
        }
        Ok(Self(parts.join("/")))
    }

    /// Appends `name` without checking it, so it must be the name of one entry as a `Tree` lists it.
    pub fn child(&self, name: &str) -> Self {
        Self(if self.is_root() {
            name.to_owned()
        } else {
            format!("{}/{name}", self.0)
        })
    }

    pub fn parent(&self) -> Self {
        Self(self.0.rsplit_once('/').map_or("", |(parent, _)| parent).to_owned())
    }

    pub fn name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }

    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn segments(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.0.split('/').filter(|part| !part.is_empty())
    }

    /// Returns the rest of this path after `dir`, or `None` if the path is not inside `dir`.
    pub fn below(&self, dir: &Self) -> Option<&str> {
        if dir.is_root() {
            Some(&self.0)
        } else {
            self.0.strip_prefix(&dir.0)?.strip_prefix('/')
        }
    }

    /// Returns the relative path that leads from `dir` to this path.
    pub fn seen_from(&self, dir: &Self) -> String {
        let shared = self.segments().zip(dir.segments()).take_while(|(a, b)| a == b).count();
        let up = dir.segments().skip(shared).map(|_| "..");
        up.chain(self.segments().skip(shared)).collect::<Vec<_>>().join("/")
    }

    pub fn is_yaml_or_json(&self) -> bool {
        let extension = self.name().rsplit_once('.').map_or("", |(_, extension)| extension);
        ["yaml", "yml", "json"]
            .iter()
            .any(|known| known.eq_ignore_ascii_case(extension))
    }
}

impl fmt::Display for RepoPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_root() { "." } else { &self.0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn joins_inside_and_refuses_outside() {
        let dir = RepoPath::parse("apps/web").unwrap();
        assert_eq!(dir.join("../base/./x.yaml").unwrap().as_str(), "apps/base/x.yaml");
        assert_eq!(dir.join("../../..").unwrap_err().code, Code::PathOutside);
        assert_eq!(dir.join("/etc").unwrap_err().code, Code::PathOutside);
        assert_eq!(RepoPath::parse("apps/webshop/x").unwrap().below(&dir), None);
    }
}
