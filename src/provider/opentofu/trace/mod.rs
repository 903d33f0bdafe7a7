//! Finds the text that a module derives from secrets, whatever functions it uses, and has that text masked.
//!
//! OpenTofu tracks a variable only if the module declares it `sensitive`. If any other variable is secret, the module
//! first gets a trial plan, which is never applied. There are three methods, from the most precise to the least:
//!
//! 1. An override file declares the variable `sensitive`, so that OpenTofu marks whatever is derived from it.
//! 2. If the module fails with that, or only a part of the variable is secret, the trial uses a decoy (a made-up value)
//!    for the secret. Whatever differs between the trial and the real plan is derived from the secret.
//! 3. If the module fails with the decoy too, everything that may refer to the variable is masked.
//!
//! Trials run before the real plan, because a data source may write files that the apply then reads.

mod addresses;
mod extract;
mod messages;
mod references;

use std::collections::BTreeSet;

pub use addresses::allow_addresses;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
pub use messages::MessageMask;
use serde_json::json;

use super::command::{Tofu, Trial};
use super::setup;
use crate::base::json::{entries, text};
use crate::base::{Diagnostic, Json, PublicWords, Result, Value};
use crate::model::plan::{Inputs, Outputs, Stop};
use crate::provider::ResourceContext;

const OVERRIDE_FILE: &str = "zz_trueup_trial_override.tf.json";

/// The limit on trials with the same variables. One trial may not reveal every secret output, because OpenTofu does not
/// evaluate what depends on an error.
const MAX_TRIAL_ATTEMPTS: usize = 3;

/// What is known about where a module's secret variables end up.
#[derive(Default)]
pub struct SecretTrace {
    /// The secret variables that the module does not declare `sensitive`.
    variables: BTreeSet<String>,
    /// The names of the outputs that are derived from those variables.
    secret_outputs: BTreeSet<String>,
    /// The JSON of the trial plan that succeeded, if any did.
    trial: Option<Json>,
    trial_has_decoys: bool,
}

impl SecretTrace {
    /// Finds the variables that need tracing. It runs no trial. `env` has the environment variables that come from
    /// outside the spec, such as the connection's.
    pub fn new(inputs: &Inputs, env: &Outputs) -> Self {
        let mut variables = BTreeSet::new();
        for (name, is_declared_sensitive) in &inputs.source.declared_variables {
            if !is_declared_sensitive && is_secret_variable(name, inputs, env) {
                variables.insert(name.clone());
            }
        }
        Self {
            variables,
            ..Self::default()
        }
    }

    /// Returns whether the module has any secret variable that OpenTofu does not track by itself.
    pub fn is_needed(&self) -> bool {
        !self.variables.is_empty()
    }

    /// Tries a plan with the secret variables declared `sensitive`, and if that fails, a plan with decoys.
    pub async fn run_trials(
        &mut self,
        tofu: &Tofu,
        inputs: &Inputs,
        env: &Outputs,
        flags: &[String],
    ) -> Result<(), Stop> {
        let mut trial_variables = setup::declared_variables(inputs);
        let mut fallback_decoys = Vec::new();
        let mut from_files = Vec::new();
        self.trial_has_decoys = false;
        for name in self.variables.clone() {
            match variable_value(&name, inputs, env) {
                Some(wholly_secret @ Value::Secret(_)) => {
                    fallback_decoys.push((name, wholly_secret.with_decoys().expose()))
                }
                Some(partly_secret) => {
                    trial_variables[name] = partly_secret.with_decoys().expose();
                    self.trial_has_decoys = true;
                }
                // The value of a variable from a file is not known here, so it cannot get a decoy.
                None => from_files.push(name),
            }
        }

        let mut sensitive_variables: Vec<String> = fallback_decoys.iter().map(|(name, _)| name.clone()).collect();
        sensitive_variables.extend_from_slice(&from_files);
        self.trial = self
            .try_with_sensitive(tofu, flags, &trial_variables, &sensitive_variables)
            .await?;

        if self.trial.is_none() && !fallback_decoys.is_empty() {
            for (name, decoy) in fallback_decoys {
                trial_variables[name] = decoy;
            }
            self.trial_has_decoys = true;
            self.trial = self
                .try_with_sensitive(tofu, flags, &trial_variables, &from_files)
                .await?;
        }
        Ok(())
    }

    /// Makes a trial plan with `sensitive_variables` declared `sensitive`. Returns `None` if that makes the module
    /// fail.
    ///
    /// OpenTofu rejects each output that is derived from such a variable, unless the output is declared `sensitive`
    /// too. The rejected outputs are noted as secret, and the trial is repeated with them declared.
    async fn try_with_sensitive(
        &mut self,
        tofu: &Tofu,
        flags: &[String],
        variables: &Json,
        sensitive_variables: &[String],
    ) -> Result<Option<Json>, Stop> {
        let override_file = tofu.module_dir.child(OVERRIDE_FILE);
        let override_path = tofu.workspace.source_path(&override_file);
        for _ in 0..MAX_TRIAL_ATTEMPTS {
            let overrides = self.sensitive_overrides(sensitive_variables).to_string();
            tofu.workspace
                .write_source(&override_file, overrides.as_bytes(), false)?;
            let trial = tofu.trial_plan(flags, variables).await;
            std::fs::remove_file(&override_path).map_err(|error| Diagnostic::io("remove", &override_path, error))?;

            let diagnostics = match trial? {
                Trial::Planned(plan) => return Ok(Some(plan)),
                Trial::Failed(diagnostics) => diagnostics,
            };
            let rejected: Vec<String> = diagnostics.iter().filter_map(rejected_output).collect();
            let failed_only_on_outputs = !rejected.is_empty() && rejected.len() == diagnostics.len();
            self.secret_outputs.extend(rejected);
            if !failed_only_on_outputs {
                break;
            }
        }
        Ok(None)
    }

    /// Returns an override file that declares the given variables, and the secret outputs found so far, `sensitive`.
    fn sensitive_overrides(&self, variables: &[String]) -> Json {
        let mut overrides = json!({});
        for name in variables {
            overrides["variable"][name] = json!({"sensitive": true});
        }
        for name in &self.secret_outputs {
            overrides["output"][name] = json!({"sensitive": true});
        }
        overrides
    }

    /// Returns the mask for the module's own error messages and commands. It masks nothing if no trace is needed.
    pub fn message_mask(&self, inputs: &Inputs, cx: &ResourceContext) -> Result<MessageMask> {
        if self.is_needed() {
            Ok(MessageMask::new(public_words(inputs, cx)?))
        } else {
            Ok(MessageMask::default())
        }
    }

    /// Finds the text in the real plan that is derived from a secret, and has it masked in this run and in later ones.
    pub fn learn_from_plan(&mut self, plan: &Json, inputs: &Inputs, cx: &ResourceContext) -> Result<()> {
        if !self.is_needed() {
            return Ok(());
        }
        let public = public_words(inputs, cx)?;
        let mut secrets = BTreeSet::new();
        match &self.trial {
            Some(trial) => {
                secrets.extend(extract::marked_in_trial(trial, &public));
                if self.trial_has_decoys {
                    secrets.extend(extract::differing_from_trial(plan, trial, &public));
                }
            }
            None => {
                let suspects = references::follow(plan, &self.variables, &public);
                secrets.extend(suspects.texts);
                self.secret_outputs.extend(suspects.outputs);
            }
        }
        for (name, change) in entries(&plan["output_changes"]) {
            if self.secret_outputs.contains(name) {
                secrets.extend(extract::non_public_text(&change["after"], &public));
            }
        }
        record_secrets(secrets, cx);
        Ok(())
    }

    /// Finds the derived text that was not known until the apply, and has it masked in this run and in later ones.
    pub fn learn_from_state(&self, state: &Json, inputs: &Inputs, cx: &ResourceContext) -> Result<()> {
        if let Some(trial) = &self.trial {
            let public = public_words(inputs, cx)?;
            record_secrets(extract::marked_in_state(state, trial, &public), cx);
        }
        Ok(())
    }

    /// Marks as secret each output that is derived from a secret, except for booleans and nulls.
    pub fn mark_secret_outputs(&self, outputs: Outputs) -> Outputs {
        let mut marked = Outputs::new();
        for (name, value) in outputs {
            let is_secret = self.secret_outputs.contains(&name) && !matches!(value, Value::Bool(_) | Value::Null);
            marked.insert(name, value.secret_if(is_secret));
        }
        marked
    }
}

fn is_secret_variable(name: &str, inputs: &Inputs, env: &Outputs) -> bool {
    match variable_value(name, inputs, env) {
        Some(value) => value.has_secret(),
        None => is_in_secret_tfvars(name, inputs),
    }
}

/// Returns a variable's value from the spec, or else from a `TF_VAR_` environment variable.
fn variable_value<'a>(name: &str, inputs: &'a Inputs, env: &'a Outputs) -> Option<&'a Value> {
    if let Some((_, value)) = inputs.variables().find(|(key, _)| *key == name) {
        return Some(value);
    }
    let env_key = format!("TF_VAR_{name}");
    env.get(&env_key).or(inputs.env.get(&env_key))
}

/// Returns whether the spec adds a secret `.tfvars` file to the workspace that mentions the variable.
fn is_in_secret_tfvars(name: &str, inputs: &Inputs) -> bool {
    inputs
        .files
        .iter()
        .filter(|(path, encoded)| path.contains(".tfvars") && encoded.has_secret())
        .any(|(_, encoded)| {
            let content = STANDARD.decode(encoded.expose_text()).unwrap_or_default();
            String::from_utf8_lossy(&content).contains(name)
        })
}

/// Returns the name of the output that a diagnostic rejects for being derived from a sensitive value. Returns `None`
/// for any other diagnostic.
fn rejected_output(diagnostic: &Json) -> Option<String> {
    if !text(&diagnostic["summary"]).starts_with("Output refers to sensitive") {
        return None;
    }
    // The snippet quotes the header of the block, such as `output "url" {`.
    let snippet = &diagnostic["snippet"];
    let header = snippet["context"].as_str().or(snippet["code"].as_str())?;
    let name = header
        .trim_start()
        .strip_prefix("output")?
        .split(|c: char| c == '"' || c == '{' || c.is_whitespace())
        .find(|word| !word.is_empty())?;
    Some(name.to_owned())
}

/// Returns the words that need no masking, because they appear in the module's files or in non-secret variables.
fn public_words(inputs: &Inputs, cx: &ResourceContext) -> Result<PublicWords> {
    let mut public = PublicWords::default();
    for (_, value) in inputs.variables() {
        public.add(&value.masked().to_string());
    }
    for file in inputs.source.files.values() {
        public.add(&String::from_utf8_lossy(&cx.tools.blobs.read(file.blob)?));
    }
    Ok(public)
}

/// Teaches each secret to this run's redactor, and notes it in the journal for later runs.
fn record_secrets(secrets: impl IntoIterator<Item = String>, cx: &ResourceContext) {
    for secret in secrets {
        cx.redactor.learn_text(&secret);
        cx.journal.note_secret(Value::Text(secret).secret_if(true));
    }
}
