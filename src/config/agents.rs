//! Where programs run, and how mail is sent.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::grants::{admit, missing};
use super::{Config, SecretRef};
use crate::base::{Diagnostic, Result};

pub const DEFAULT_AGENT: &str = "default";

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct AgentConfig {
    /// Scripts and OpenTofu may run beside the daemon.
    pub local: bool,
    pub container: Option<EngineConfig>,
    /// Everything runs as Kubernetes Jobs.
    pub kubernetes: Option<super::JobsConfig>,
    pub stages: Option<Vec<String>>,
    pub projects: Option<Vec<String>>,
}

impl AgentConfig {
    /// The one that scripts and OpenTofu run in.
    pub fn image(&self) -> Option<&str> {
        self.kubernetes
            .as_ref()
            .map(|jobs| &*jobs.image)
            .or(self.container.as_ref().and_then(|own| own.image.as_deref()))
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct EngineConfig {
    /// `podman` or `docker`, or the path of either.
    pub engine: PathBuf,
    #[serde(default)]
    pub flags: Vec<String>,
    #[serde(default)]
    pub run_flags: Vec<String>,
    /// Scripts and OpenTofu run in this.
    pub image: Option<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SmtpConfig {
    pub host: String,
    pub port: Option<u16>,
    #[serde(default)]
    pub tls: SmtpTls,
    pub username: Option<String>,
    pub password: Option<SecretRef>,
    pub ca_file: Option<PathBuf>,
    /// For mail that names no sender.
    pub sender: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SmtpTls {
    #[default]
    StartTls,
    Implicit,
    None,
}

/// What some work asks of its agent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ability {
    Any,
    /// A script, or OpenTofu.
    Program,
    Container,
}

pub type AgentPools = BTreeMap<String, Vec<String>>;

impl Config {
    /// A pool's members, or else the name itself.
    pub fn agents_in<'a>(&'a self, name: &'a String) -> &'a [String] {
        self.agent_pools.get(name).map_or(std::slice::from_ref(name), Vec::as_slice)
    }

    pub fn agent(&self, name: &str, ability: Ability, stage: &str, project: &str) -> Result<AgentConfig> {
        let agent = match self.agents.get(name) {
            Some(agent) => agent.clone(),
            None if name == DEFAULT_AGENT => AgentConfig { local: true, ..AgentConfig::default() },
            None => return Err(missing("agent", name, self.agents.keys().chain(self.agent_pools.keys()))),
        };
        admit("agent", name, [(&agent.stages, stage), (&agent.projects, project)])?;
        let (lacks, key) = match (ability, &agent.container) {
            (Ability::Container, None) if agent.kubernetes.is_none() => ("has no container engine", "container"),
            (Ability::Program, Some(EngineConfig { image: None, .. })) if !agent.local => {
                ("runs only container tasks", "container.image")
            }
            _ => return Ok(agent),
        };
        Err(Diagnostic::error("not-granted", format!("the agent `{name}` {lacks}"))
            .help(format!("name another in `agents`, or ask the operator to set `agents.{name}.{key}`")))
    }
}
