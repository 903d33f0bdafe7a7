//! Chooses the agent that runs a resource's program or a task.

use super::Composer;
use crate::base::{Anchor, Code, Diagnostic};
use crate::model::config::{Ability, Config, DEFAULT_AGENT};
use crate::model::spec::{Body, Kind, Named};

/// An agent or an agent pool that a spec names.
pub(super) struct NamedAgent {
    name: String,
    anchor: Anchor,
}

/// Returns a spec's agents and then its pools, which is its order of preference. `parent` is the map that contains the
/// keys `agents` and `agentPools`.
pub(super) fn named_agents(agents: &[Named], pools: &[Named], parent: &Anchor) -> Vec<NamedAgent> {
    let mut candidates = Vec::new();
    for (key, list) in [("agents", agents), ("agentPools", pools)] {
        for (index, named) in list.iter().enumerate() {
            candidates.push(NamedAgent {
                name: named.name.clone(),
                anchor: parent.child(key).child(index),
            });
        }
    }
    candidates
}

impl Composer<'_, '_> {
    /// Returns the name of the first agent that the config file grants and that has `ability`. If `preferred` is empty,
    /// the environment's agents are tried. If no agent qualifies, records an error and returns an empty name.
    pub(super) fn choose_agent(&mut self, preferred: &[NamedAgent], ability: Ability, anchor: &Anchor) -> String {
        let named = if preferred.is_empty() {
            &self.default_agents
        } else {
            preferred
        };
        if self.environment.is_none() || (named.is_empty() && ability == Ability::Any) {
            return DEFAULT_AGENT.into();
        }
        let fallback = [NamedAgent {
            name: DEFAULT_AGENT.to_owned(),
            anchor: anchor.clone(),
        }];
        let candidates = if named.is_empty() { &fallback } else { named };

        let Some(config) = self.resolver.grants else {
            // Without a config file nothing can be checked, so assume the first candidate and say what it needs.
            let first = &candidates[0];
            if first.name != DEFAULT_AGENT || ability == Ability::Container {
                self.diagnostics.push(agent_needed_notice(first, ability));
            }
            return first.name.clone();
        };

        let mut first_error = None;
        for candidate in candidates {
            for name in config.agents_in(&candidate.name) {
                match self.check_agent(config, name, ability) {
                    Ok(()) => return name.clone(),
                    Err(error) if first_error.is_none() => first_error = Some(error.at(candidate.anchor.clone())),
                    Err(_) => {}
                }
            }
        }
        if let Some(error) = first_error {
            self.report(error);
        }
        String::new()
    }

    /// Checks that the config file grants an agent with `ability`, and that no Agent spec on the trunk deactivates it.
    fn check_agent(&self, config: &Config, name: &str, ability: Ability) -> Result<(), Diagnostic> {
        config.agent(name, ability, self.stage, self.project)?;

        let mut agent_specs = self
            .resolver
            .catalog
            .trunk
            .of_kind(Kind::Agent)
            .map(|declared| &declared.spec);
        let agent_spec = agent_specs.find(|spec| {
            spec.id.name == name && (spec.id.project == self.project || spec.is_shared_with(self.project))
        });
        if let Some(spec) = agent_spec
            && let Body::Agent(agent) = &spec.body
            && agent.active == Some(false)
        {
            return Err(
                Diagnostic::error(Code::NotGranted, format!("{} is not active", spec.id))
                    .help("name another agent, or set `active: true`"),
            );
        }
        Ok(())
    }

    /// Warns that the `kubeOptions` at `anchor` have no effect, if the agent is known not to run Kubernetes Jobs.
    pub(super) fn check_kube_options_have_effect(&mut self, agent_name: &str, anchor: Anchor) {
        if self.environment.is_some()
            && let Some(config) = self.resolver.grants
            && let Some(agent) = config.agents.get(agent_name)
            && agent.kubernetes.is_none()
        {
            let message = format!("`kubeOptions` has no effect: the agent `{agent_name}` runs no Jobs");
            let warning = Diagnostic::warning(Code::IgnoredKey, message).help("remove it, or use a `kubernetes` agent");
            self.report(warning.at(anchor));
        }
    }
}

fn agent_needed_notice(agent: &NamedAgent, ability: Ability) -> Diagnostic {
    let mut message = format!("the operator must supply the agent `{}`", agent.name);
    if ability == Ability::Container {
        message += ", with a container engine";
    }
    Diagnostic::notice(Code::OperatorSupplies, message)
        .help("add it under `agents` or `agentPools` in the config file")
        .at(agent.anchor.clone())
}
