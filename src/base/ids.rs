//! The ids of environments, commits and file contents.

use std::fmt;

use serde::{Deserialize, Serialize};

pub const DEFAULT_PROJECT: &str = "default";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct EnvId {
    pub project: String,
    pub name: String,
}

impl EnvId {
    pub fn new(project: &str, name: &str) -> Self {
        Self {
            project: project.to_owned(),
            name: name.to_owned(),
        }
    }

    /// Returns the id of this environment's copy on `target`.
    pub fn on(&self, target: &str) -> Self {
        Self::new(&self.project, &format!("{}@{target}", self.name))
    }

    /// Returns the name of the target, if this id is that of a copy on a target.
    pub fn target(&self) -> Option<&str> {
        self.name.split_once('@').map(|(_, target)| target)
    }

    /// Returns the id of the Environment spec that declares this environment, which has no target in it.
    pub fn declared(&self) -> Self {
        Self::new(&self.project, self.name.split('@').next().unwrap_or_default())
    }

    /// Parses `project/name`. A name without a project belongs to `default_project`.
    pub fn parse(text: &str, default_project: &str) -> Self {
        let (project, name) = text.split_once('/').unwrap_or((default_project, text));
        Self::new(project, name)
    }
}

impl fmt::Display for EnvId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.project.as_str() {
            DEFAULT_PROJECT => f.write_str(&self.name),
            project => write!(f, "{project}/{}", self.name),
        }
    }
}

impl From<String> for EnvId {
    fn from(text: String) -> Self {
        Self::parse(&text, DEFAULT_PROJECT)
    }
}

impl From<EnvId> for String {
    fn from(id: EnvId) -> Self {
        format!("{}/{}", id.project, id.name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, schemars::JsonSchema)]
pub struct CommitId(pub String);

impl CommitId {
    pub fn short(&self) -> &str {
        self.0.get(..8).unwrap_or(&self.0)
    }
}

impl fmt::Display for CommitId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Git's id for a file's content. A file in a plain folder gets the id that Git would give it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BlobId(#[serde(with = "hex")] pub [u8; 20]);
