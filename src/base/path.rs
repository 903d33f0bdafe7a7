use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Diagnostic, Result};

/// A path inside a repository: relative, with no `.` or `..`. The root is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RepoPath(String);

impl RepoPath {
    pub fn root() -> Self {
        Self::default()
    }

    pub fn parse(text: &str) -> Result<Self> {
        Self::root().join(text)
    }

    pub fn join(&self, relative: &str) -> Result<Self> {
        let outside = || {
            Diagnostic::error("path-outside", format!("the path `{relative}` leaves the repository"))
                .help("use a relative path that stays inside it")
        };
        if relative.starts_with('/') {
            return Err(outside());
        }
        let mut parts: Vec<&str> = self.segments().collect();
        for part in relative.split('/') {
            match part {
                "" | "." => {}
                ".." => drop(parts.pop().ok_or_else(outside)?),
                _ => parts.push(part),
            }
        }
        Ok(Self(parts.join("/")))
    }

    /// `name` must be one entry's name, as a `Tree` lists it.
    pub fn child(&self, name: &str) -> Self {
        Self(if self.is_root() { name.to_owned() } else { format!("{}/{name}", self.0) })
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

    /// The rest of this path below `dir`, if it is there.
    pub fn below(&self, dir: &Self) -> Option<&str> {
        if dir.is_root() { Some(&self.0) } else { self.0.strip_prefix(&dir.0)?.strip_prefix('/') }
    }

    /// The way to this path from `dir`.
    pub fn seen_from(&self, dir: &Self) -> String {
        let shared = self.segments().zip(dir.segments()).take_while(|(a, b)| a == b).count();
        let up = dir.segments().skip(shared).map(|_| "..");
        up.chain(self.segments().skip(shared)).collect::<Vec<_>>().join("/")
    }

    pub fn is_yaml_or_json(&self) -> bool {
        let extension = self.name().rsplit_once('.').map_or("", |(_, extension)| extension);
        ["yaml", "yml", "json"].iter().any(|known| known.eq_ignore_ascii_case(extension))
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
        assert_eq!(dir.join("../../..").unwrap_err().code, "path-outside");
        assert_eq!(dir.join("/etc").unwrap_err().code, "path-outside");
        assert_eq!(RepoPath::parse("apps/webshop/x").unwrap().below(&dir), None);
    }
}
