//! The identity of a spec: its kind, project and name.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::{DEFAULT_PROJECT, EnvId};

/// The value of a spec's `kind` key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Kind {
    ResourceTemplate,
    EnvironmentTemplate,
    Environment,
    ConfigContext,
    Resource,
    Repository,
    Target,
    Project,
    Policy,
    WorkflowHandler,
    Driver,
    Agent,
    Override,
    EnvironmentSet,
}

impl Kind {
    /// Every kind with its name. The order must match the enum, because [`Kind::name`] indexes this array.
    pub const ALL: [(Self, &str); 14] = [
        (Self::ResourceTemplate, "ResourceTemplate"),
        (Self::EnvironmentTemplate, "EnvironmentTemplate"),
        (Self::Environment, "Environment"),
        (Self::ConfigContext, "ConfigContext"),
        (Self::Resource, "Resource"),
        (Self::Repository, "Repository"),
        (Self::Target, "Target"),
        (Self::Project, "Project"),
        (Self::Policy, "Policy"),
        (Self::WorkflowHandler, "WorkflowHandler"),
        (Self::Driver, "Driver"),
        (Self::Agent, "Agent"),
        (Self::Override, "Override"),
        (Self::EnvironmentSet, "EnvironmentSet"),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }

    /// Finds a kind by its name, ignoring case.
    pub fn find(name: &str) -> Option<Self> {
        Self::ALL
            .iter()
            .find(|(_, known)| known.eq_ignore_ascii_case(name))
            .map(|(kind, _)| *kind)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A spec's identity. It sorts by name before project, so that one range of a map finds a name in every project.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SpecId {
    pub kind: Kind,
    pub name: String,
    pub project: String,
}

impl SpecId {
    pub fn new(kind: Kind, project: &str, name: &str) -> Self {
        // A Project does not belong to a project, even if Rafay's export gives it one.
        let project = if kind == Kind::Project {
            DEFAULT_PROJECT
        } else {
            project
        };
        Self {
            kind,
            project: project.to_owned(),
            name: name.to_owned(),
        }
    }

    /// Returns the project whose members the spec concerns. For a Project, that is the project which it declares.
    pub fn owning_project(&self) -> &String {
        if self.kind == Kind::Project {
            &self.name
        } else {
            &self.project
        }
    }

    /// Returns `name`, or `project/name` outside the default project.
    pub fn path(&self) -> String {
        EnvId::new(&self.project, &self.name).to_string()
    }
}

impl fmt::Display for SpecId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} `{}`", self.kind, self.path())
    }
}
