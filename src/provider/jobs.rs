//! Sets up an agent that runs programs as Kubernetes Jobs.
//!
//! The agent's settings come from the config file. A task's `kubeOptions` can change them only as far as the agent's
//! `allow` lists permit.

use std::collections::BTreeMap;

use super::registry::job_keeper;
use super::{ResourceContext, Tools};
use crate::base::text::wildcard;
use crate::base::{Code, Diagnostic, Digest, Result};
use crate::infra::exec::Agent;
use crate::model::config::{JobsConfig, OWN_LABELS};
use crate::model::spec::KubeOptions;

impl Tools {
    /// Creates an agent that belongs to no resource, which is enough to check its settings.
    pub fn job_agent(&self, config: JobsConfig) -> Agent {
        Agent {
            config,
            is_root_read_only: false,
            annotations: BTreeMap::new(),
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

impl ResourceContext {
    /// Creates the agent for this resource's Jobs. Fails if a task's `options` ask for more than the agent allows.
    pub(super) fn job_agent(&self, config: &JobsConfig, options: Option<&KubeOptions>) -> Result<Agent> {
        let config = match options {
            Some(options) => apply_task_options(config.clone(), options)?,
            None => config.clone(),
        };
        let annotations = BTreeMap::from([
            (format!("{OWN_LABELS}project"), self.env.project.clone()),
            (format!("{OWN_LABELS}environment"), self.env.name.clone()),
            (format!("{OWN_LABELS}resource"), self.resource.clone()),
        ]);
        Ok(Agent {
            is_root_read_only: options.is_some_and(|options| options.security_context.read_only_root_file_system),
            annotations,
            project: self.env.project.clone(),
            resource: Digest::of(&(&self.tools.instance, &self.env.project, &self.first_name)).short(),
            superseded: self.superseded.clone(),
            ..self.tools.job_agent(config)
        })
    }
}

/// A field of `kubeOptions` that an agent restricts, as error messages name it.
#[derive(Clone, Copy)]
struct RestrictedField {
    /// The words that come before the requested value in a message.
    description: &'static str,
    /// The key of the field's list under the agent's `allow`.
    allow_key: &'static str,
}

const NAMESPACE: RestrictedField = RestrictedField {
    description: "the namespace",
    allow_key: "namespaces",
};
const SERVICE_ACCOUNT: RestrictedField = RestrictedField {
    description: "the service account",
    allow_key: "serviceAccounts",
};
const LABEL: RestrictedField = RestrictedField {
    description: "the label",
    allow_key: "labels",
};
const NODE_LABEL: RestrictedField = RestrictedField {
    description: "the node label",
    allow_key: "nodeSelector",
};
const TOLERATION: RestrictedField = RestrictedField {
    description: "a toleration of",
    allow_key: "tolerations",
};

impl RestrictedField {
    /// Returns the error for a value that the agent's `allow` list does not have.
    fn not_allowed(self, value: &str) -> Diagnostic {
        let Self { description, allow_key } = self;
        let message = format!("the agent does not allow {description} `{value}` in `kubeOptions`");
        let help = format!("remove it, or ask the operator to add it to the agent's `allow.{allow_key}`");
        Diagnostic::error(Code::NotGranted, message).help(help)
    }
}

/// Returns the agent's settings with a task's `kubeOptions` applied.
fn apply_task_options(mut config: JobsConfig, options: &KubeOptions) -> Result<JobsConfig> {
    if let Some(namespace) = &options.namespace
        && *namespace != config.namespace
    {
        if !config.allow.namespaces.contains(namespace) {
            return Err(NAMESPACE.not_allowed(namespace));
        }
        config.namespace.clone_from(namespace);
    }
    if let Some(account) = &options.service_account_name
        && config.service_account.as_ref() != Some(account)
    {
        if !config.allow.service_accounts.contains(account) {
            return Err(SERVICE_ACCOUNT.not_allowed(account));
        }
        config.service_account = Some(account.clone());
    }
    add_labels(&mut config.labels, &options.labels, &config.allow.labels, LABEL)?;
    add_labels(
        &mut config.node_selector,
        &options.node_selector,
        &config.allow.node_selector,
        NODE_LABEL,
    )?;
    for toleration in options.tolerations.iter().cloned() {
        // A toleration with no key tolerates every taint, so only a pattern that matches the empty key allows it.
        let key = toleration.key.as_deref().unwrap_or_default();
        if !matches_any(&config.allow.tolerations, key) {
            return Err(TOLERATION.not_allowed(key));
        }
        config.tolerations.push(toleration);
    }
    Ok(config)
}

/// Adds a task's `requested` labels to the agent's `labels`.
///
/// A task may repeat one of the agent's labels, but may not change it, and may not set a label with trueup's prefix.
fn add_labels(
    labels: &mut BTreeMap<String, String>,
    requested: &BTreeMap<String, String>,
    allowed_keys: &[String],
    field: RestrictedField,
) -> Result<()> {
    for (key, value) in requested {
        let agent_value = labels.get(key);
        if agent_value == Some(value) {
            continue;
        }
        if agent_value.is_some() || key.starts_with(OWN_LABELS) {
            let message = format!(
                "`kubeOptions` cannot set {} `{key}`, which is the agent's own",
                field.description
            );
            return Err(Diagnostic::error(Code::NotGranted, message).help("remove it, or use another agent"));
        }
        if !matches_any(allowed_keys, key) {
            return Err(field.not_allowed(key));
        }
        labels.insert(key.clone(), value.clone());
    }
    Ok(())
}

fn matches_any(patterns: &[String], key: &str) -> bool {
    patterns.iter().any(|pattern| wildcard(pattern, key))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::base::Json;

    fn agent_config_with(options: Json) -> Result<JobsConfig> {
        let allow =
            json!({"namespaces": ["other"], "labels": ["*"], "nodeSelector": ["pool", "zone"], "tolerations": ["gpu"]});
        let config = json!({"namespace": "jobs", "nodeSelector": {"pool": "a"}, "allow": allow});
        apply_task_options(
            serde_json::from_value(config).unwrap(),
            &serde_json::from_value(options).unwrap(),
        )
    }

    #[test]
    fn a_task_gets_the_options_that_the_agent_allows() {
        let options = json!({"namespace": "other", "nodeSelector": {"zone": "b"}, "tolerations": [{"key": "gpu"}]});
        let config = agent_config_with(options).unwrap();
        assert_eq!(config.namespace, "other");
        assert_eq!(config.node_selector.len(), 2);
        assert_eq!(config.tolerations.len(), 1);
    }

    #[test]
    fn any_other_option_is_refused() {
        for options in [
            json!({"namespace": "kube-system"}),
            json!({"serviceAccountName": "admin"}),
            json!({"nodeSelector": {"pool": "b"}}),
            json!({"nodeSelector": {"role": "control"}}),
            json!({"labels": {"trueup/job": "another"}}),
            json!({"tolerations": [{"operator": "Exists"}]}),
        ] {
            let error = agent_config_with(options.clone()).unwrap_err();
            assert_eq!(error.code, Code::NotGranted, "{options}");
        }
    }
}
