//! Checks what the types of the config file's keys cannot express, such as keys that contradict each other.
//!
//! Only the first mistake is reported, so the order of the checks decides which one the operator sees.

use std::collections::BTreeSet;

use super::{Config, SecretConfig, agents, jobs, services, serving};
use crate::base::{Code, Diagnostic, Limits, RepoPath};

const MAX_CONCURRENCY: usize = 4096;

/// An error, with the JSON pointer of the key that it is about.
pub struct Mistake {
    pub pointer: String,
    pub error: Diagnostic,
}

pub type Checked = Result<(), Mistake>;

/// Returns a failed check.
pub fn refuse(pointer: &str, message: &str, help: &str) -> Checked {
    Err(Mistake {
        pointer: pointer.to_owned(),
        error: Diagnostic::error(Code::InvalidConfig, message).help(help),
    })
}

pub fn check(config: &Config) -> Checked {
    if let Err(error) = RepoPath::parse(&config.source.path) {
        return Err(Mistake {
            pointer: "/source/path".to_owned(),
            error,
        });
    }
    check_stages_are_distinct(config)?;
    check_forge(config)?;
    if config.updates.commit && !config.source.signers.is_empty() {
        let message = "trueup does not sign its commits, so one would hold every environment";
        return refuse(
            "/updates/commit",
            message,
            "remove it, and merge the pull requests instead",
        );
    }
    check_secret_places(config)?;
    for (name, connection) in &config.connections {
        services::check(connection, &format!("/connections/{name}"))?;
    }
    serving::check(config)?;
    jobs::check(config)?;
    agents::check(config)?;
    check_age_keys(config)?;
    check_sops_keys(config)?;
    check_stage_names(config)?;
    check_limits(config)
}

fn check_stages_are_distinct(config: &Config) -> Checked {
    let mut names = BTreeSet::new();
    let mut branches = BTreeSet::new();
    for (index, stage) in config.stages.iter().enumerate() {
        if !names.insert(&stage.name) || !branches.insert(&stage.branch) {
            return refuse(
                &format!("/stages/{index}"),
                "this stage repeats a name or a branch",
                "give each stage its own",
            );
        }
    }
    Ok(())
}

fn check_forge(config: &Config) -> Checked {
    let Some(forge) = &config.forge else {
        return Ok(());
    };
    // If the file has no `source.url`, `--repo` may still supply what the forge's keys leave out.
    if config.source.url.is_none() && forge.repository.is_none() {
        return Ok(());
    }
    match forge.conflict(config) {
        Some((message, help)) => refuse("/forge", message, help),
        None => Ok(()),
    }
}

/// Lists the named secrets and then the age keys, each with its JSON pointer.
fn all_secrets(config: &Config) -> Vec<(String, &SecretConfig)> {
    let mut secrets = Vec::new();
    for (name, secret) in &config.secrets {
        secrets.push((format!("/secrets/{name}"), secret));
    }
    for (index, key) in config.sops.age_keys.iter().enumerate() {
        secrets.push((format!("/sops/ageKeys/{index}"), key));
    }
    secrets
}

fn check_secret_places(config: &Config) -> Checked {
    for (pointer, secret) in all_secrets(config) {
        if secret.place().is_none() {
            return refuse(
                &pointer,
                "a secret needs `env`, `file` or `command`",
                "give exactly one",
            );
        }
    }
    Ok(())
}

fn check_age_keys(config: &Config) -> Checked {
    for (index, key) in config.sops.age_keys.iter().enumerate() {
        if key.hosts.is_some() {
            return refuse(
                &format!("/sops/ageKeys/{index}/hosts"),
                "an age key is never sent anywhere",
                "remove `hosts`",
            );
        }
    }
    Ok(())
}

fn check_sops_keys(config: &Config) -> Checked {
    for (index, key) in config.sops.keys.iter().enumerate() {
        if key.addresses().count() + key.pgp.iter().count() != 1 {
            let message = "a key needs `kms`, `gcpKms`, `azureKeyVault`, `vault` or `pgp`";
            return refuse(&format!("/sops/keys/{index}"), message, "give exactly one");
        }
    }
    Ok(())
}

/// Checks that every `stages` list names only declared stages. If the file declares none, any name is accepted.
fn check_stage_names(config: &Config) -> Checked {
    if config.stages.is_empty() {
        return Ok(());
    }
    let check_list = |pointer: &str, names: &Option<Vec<String>>| -> Checked {
        for name in names.iter().flatten() {
            if !config.stages.iter().any(|stage| stage.name == *name) {
                let message = format!("unknown stage `{name}`");
                return refuse(&format!("{pointer}/stages"), &message, "use a name from `stages`");
            }
        }
        Ok(())
    };
    for (pointer, secret) in all_secrets(config) {
        check_list(&pointer, &secret.stages)?;
    }
    for (index, key) in config.sops.keys.iter().enumerate() {
        check_list(&format!("/sops/keys/{index}"), &key.stages)?;
    }
    for (name, connection) in &config.connections {
        check_list(&format!("/connections/{name}"), &connection.stages)?;
    }
    for (name, agent) in &config.agents {
        check_list(&format!("/agents/{name}"), &agent.stages)?;
    }
    for (index, alert) in config.alerts.iter().enumerate() {
        check_list(&format!("/alerts/{index}"), &alert.stages)?;
    }
    Ok(())
}

fn check_limits(config: &Config) -> Checked {
    if config.limits.yaml_depth > Limits::MAX_DEPTH || config.limits.expression_depth > Limits::MAX_DEPTH {
        return refuse(
            "/limits",
            &format!("a depth cannot exceed {}", Limits::MAX_DEPTH),
            "lower it",
        );
    }
    let allowed = 1..=MAX_CONCURRENCY;
    if !allowed.contains(&config.concurrency.programs) || !allowed.contains(&config.concurrency.requests) {
        return refuse(
            "/concurrency",
            &format!("concurrency must be from 1 to {MAX_CONCURRENCY}"),
            "correct it",
        );
    }
    Ok(())
}
