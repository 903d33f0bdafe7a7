//! A `kubernetes` agent as one resource gets it: the operator's settings, and those of a task's that the operator allows.

use std::collections::BTreeMap;

use super::opentofu::job_keeper;
use super::{Cx, Tools};
use crate::base::text::wildcard;
use crate::base::{Diagnostic, Digest, Result};
use crate::config::{JobsConfig, OWN_LABELS, Toleration};
use crate::exec::Agent;
use crate::spec::KubeOptions;

impl Tools {
    pub fn job_agent(&self, config: JobsConfig) -> Agent {
        Agent {
            config,
            is_root_read_only: false,
            about: BTreeMap::new(),
            project: String::new(),
            resource: String::new(),
            superseded: self.shutdown.clone(),
            instance: self.instance.clone(),
            connections: self.connections.clone(),
            gateway: self.gateway.clone(),
            keeper_for: job_keeper,
        }
    }
}

impl Cx {
    pub(super) fn job_agent(&self, config: &JobsConfig, options: Option<&KubeOptions>) -> Result<Agent> {
        let about = [("project", &self.env.project), ("environment", &self.env.name), ("resource", &self.resource)];
        Ok(Agent {
            is_root_read_only: options.is_some_and(|own| own.security_context.read_only_root_file_system),
            about: about.map(|(key, name)| (format!("{OWN_LABELS}{key}"), name.clone())).into(),
            project: self.env.project.clone(),
            resource: Digest::of(&(&self.tools.instance, &self.env.project, &self.first_name)).short(),
            superseded: self.superseded.clone(),
            ..self.tools.job_agent(options.map_or_else(|| Ok(config.clone()), |own| adjusted(config.clone(), own))?)
        })
    }
}

fn adjusted(mut config: JobsConfig, own: &KubeOptions) -> Result<JobsConfig> {
    let allow = config.allow.clone();
    if let Some(name) = own.namespace.as_ref().filter(|name| **name != config.namespace) {
        require(allow.namespaces.contains(name), "the namespace", name, "namespaces")?;
        config.namespace.clone_from(name);
    }
    if let Some(name) = own.service_account_name.as_ref().filter(|name| Some(*name) != config.service_account.as_ref())
    {
        require(allow.service_accounts.contains(name), "the service account", name, "serviceAccounts")?;
        config.service_account = Some(name.clone());
    }
    let lists = |patterns: &[String], key: &str| patterns.iter().any(|pattern| wildcard(pattern, key));
    for (all, asked, patterns, what, setting) in [
        (&mut config.labels, &own.labels, &allow.labels, "the label", "labels"),
        (&mut config.node_selector, &own.node_selector, &allow.node_selector, "the node label", "nodeSelector"),
    ] {
        for (key, value) in asked {
            match all.insert(key.clone(), value.clone()) {
                Some(set) if set == *value => {}
                None if !key.starts_with(OWN_LABELS) => require(lists(patterns, key), what, key, setting)?,
                _ => {
                    let message = format!("`kubeOptions` cannot set {what} `{key}`, which is the agent's own");
                    return Err(Diagnostic::error("not-granted", message).help("remove it, or use another agent"));
                }
            }
        }
    }
    for one in own.tolerations.iter().cloned() {
        // With no key it would put up with every taint.
        let key = one.key.as_deref().unwrap_or_default();
        require(lists(&allow.tolerations, key), "a toleration of", key, "tolerations")?;
        let crate::spec::Toleration { key, operator, value, effect, toleration_seconds } = one;
        config.tolerations.push(Toleration { key, operator, value, effect, toleration_seconds });
    }
    Ok(config)
}

fn require(is_allowed: bool, what: &str, name: &str, setting: &str) -> Result<()> {
    if is_allowed {
        return Ok(());
    }
    Err(Diagnostic::error("not-granted", format!("the agent does not allow {what} `{name}` in `kubeOptions`"))
        .help(format!("remove it, or ask the operator to add it to the agent's `allow.{setting}`")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_task_gets_only_what_the_agent_allows() {
        let allow =
            json!({"namespaces": ["other"], "labels": ["*"], "nodeSelector": ["pool", "zone"], "tolerations": ["gpu"]});
        let config = json!({"namespace": "jobs", "nodeSelector": {"pool": "a"}, "allow": allow});
        let ask =
            |own| adjusted(serde_json::from_value(config.clone()).unwrap(), &serde_json::from_value(own).unwrap());
        let got =
            ask(json!({"namespace": "other", "nodeSelector": {"zone": "b"}, "tolerations": [{"key": "gpu"}]})).unwrap();
        assert_eq!((&*got.namespace, got.node_selector.len(), got.tolerations.len()), ("other", 2, 1));
        for own in [
            json!({"namespace": "kube-system"}),
            json!({"serviceAccountName": "admin"}),
            json!({"nodeSelector": {"pool": "b"}}),
            json!({"nodeSelector": {"role": "control"}}),
            json!({"labels": {"trueup/job": "another"}}),
            json!({"tolerations": [{"operator": "Exists"}]}),
        ] {
            assert_eq!(ask(own.clone()).unwrap_err().code, "not-granted", "{own}");
        }
    }
}
