//! The keys for agents, which say where programs run, and for the mail server.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::check::{Checked, refuse};
use super::grants::{Grant, not_configured};
use super::{Config, SecretRef};
use crate::base::{Code, Diagnostic, Result};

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
    /// Returns the image that scripts and OpenTofu run in.
    pub fn image(&self) -> Option<&str> {
        match &self.kubernetes {
            Some(jobs) => Some(&jobs.image),
            None => self.container.as_ref()?.image.as_deref(),
        }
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
    /// The image that scripts and OpenTofu run in.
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
    /// The sender of mail that names none.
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

/// What an agent must be able to run for a piece of work.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ability {
    Any,
    /// The work is a script or an OpenTofu command.
    Program,
    Container,
}

pub type AgentPools = BTreeMap<String, Vec<String>>;

impl Config {
    /// Returns the members of the pool with this name, or else the name itself.
    pub fn agents_in<'a>(&'a self, name: &'a String) -> &'a [String] {
        match self.agent_pools.get(name) {
            Some(members) => members,
            None => std::slice::from_ref(name),
        }
    }

    /// Returns the agent, if the stage and the project may use it and it has the ability.
    pub fn agent(&self, name: &str, ability: Ability, stage: &str, project: &str) -> Result<AgentConfig> {
        let agent = match self.agents.get(name) {
            Some(agent) => agent.clone(),
            None if name == DEFAULT_AGENT => AgentConfig {
                local: true,
                ..AgentConfig::default()
            },
            None => {
                let known = self.agents.keys().chain(self.agent_pools.keys());
                return Err(not_configured("agent", name, known));
            }
        };
        let grant = Grant { kind: "agent", name };
        grant.check_stage(&agent.stages, stage)?;
        grant.check_project(&agent.projects, project)?;
        match (ability, &agent.container) {
            (Ability::Container, None) if agent.kubernetes.is_none() => {
                Err(unable(name, "has no container engine", "container"))
            }
            (Ability::Program, Some(EngineConfig { image: None, .. })) if !agent.local => {
                Err(unable(name, "runs only container tasks", "container.image"))
            }
            _ => Ok(agent),
        }
    }
}

fn unable(agent: &str, problem: &str, missing_key: &str) -> Diagnostic {
    let help = format!("name another in `agents`, or ask the operator to set `agents.{agent}.{missing_key}`");
    Diagnostic::error(Code::NotGranted, format!("the agent `{agent}` {problem}")).help(help)
}

/// Checks `agents`, `agentPools` and `smtp`.
pub(super) fn check(config: &Config) -> Checked {
    for (name, agent) in &config.agents {
        if !agent.local && agent.container.is_none() && agent.kubernetes.is_none() {
            let help = "set `local: true`, `container` or both, or else `kubernetes`";
            return refuse(&format!("/agents/{name}"), "this agent can run nothing", help);
        }
    }
    let is_agent = |name: &String| config.agents.contains_key(name) || name == DEFAULT_AGENT;
    for (name, members) in &config.agent_pools {
        if is_agent(name) || members.is_empty() || !members.iter().all(is_agent) {
            let help = "list names from `agents`, and give the pool a name of its own";
            return refuse(&format!("/agentPools/{name}"), "a pool is a list of agents", help);
        }
    }
    if let Some(smtp) = &config.smtp
        && smtp.username.is_some() != smtp.password.is_some()
    {
        return refuse("/smtp", "`username` and `password` go together", "give both");
    }
    Ok(())
}
