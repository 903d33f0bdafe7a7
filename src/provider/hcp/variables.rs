//! Passes a module's variables to HCP Terraform.
//!
//! A run can carry variables of its own, but only in plain text, and only inputs of the module. Secrets and environment
//! variables must therefore be saved in the workspace before a run starts. The other variables travel with the run, and
//! are saved in the workspace only once the run's plan is approved.

use std::collections::{BTreeMap, BTreeSet};

use http::Method;
use serde_json::json;

use super::api::Api;
use super::reply::{Identifier, Variable, VariableAttributes};
use crate::base::text::plain;
use crate::base::{Digest, Json, Placeholder, Value};
use crate::model::plan::{Action, Change, Inputs, MASK_CHANGED, MaskedDiff, Outputs, Stop};
use crate::provider::ResourceContext;

/// The start of the description of every variable that trueup manages. A secret's description goes on with a keyed
/// digest of its value, because the service never returns the value itself for comparison.
const OWNER_MARK: &str = "Set by trueup";

const TERRAFORM_CATEGORY: &str = "terraform";
const ENV_CATEGORY: &str = "env";

/// What identifies a variable within a workspace.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct VariableName {
    category: String,
    key: String,
}

/// A variable as the spec declares it, in the API's terms.
struct DesiredVariable {
    value: String,
    description: String,
    hcl: bool,
    sensitive: bool,
}

/// The creation, update or deletion of one workspace variable.
pub struct VariableEdit {
    live: Option<Variable>,
    /// The attributes to save, or `None` to delete the variable.
    desired_attributes: Option<Json>,
    /// Whether the edit must be made before the module is planned, because a run's own variables cannot replace it.
    pub is_needed_for_plan: bool,
    pub change: Change,
}

impl VariableEdit {
    /// Returns whether the module cannot be planned at all without this edit, not even with an outdated value.
    pub fn blocks_plan(&self) -> bool {
        self.is_needed_for_plan && self.live.is_none()
    }

    /// Returns the edit that turns `live` into `desired`, or `None` if no edit is needed.
    fn between(
        name: &VariableName,
        live: Option<Variable>,
        desired: Option<DesiredVariable>,
        cx: &ResourceContext,
    ) -> Option<Self> {
        let live_attributes = live.as_ref().map(|live| &live.attributes);
        let is_up_to_date = match (live_attributes, &desired) {
            (Some(live), Some(desired)) => desired.matches(live, cx),
            // A variable that somebody else has added is left alone.
            (Some(live), None) => !is_managed(live),
            (None, _) => false,
        };
        if is_up_to_date {
            return None;
        }

        let is_env = name.category == ENV_CATEGORY;
        let id = format!("{}/{}", if is_env { "env" } else { "variable" }, name.key);
        let action = if live.is_some() { Action::Update } else { Action::Create };
        let diff = masked_diff(live_attributes, desired.as_ref(), cx);
        let desired_attributes = desired.as_ref().map(|desired| desired.to_attributes(name));
        let mut change = Change::new(action, id, diff, Digest::of(&desired_attributes));
        match (live_attributes, &desired) {
            (_, None) => change = change.with_note("it leaves the workspace", cx),
            (Some(live), Some(desired)) => {
                change.takes_over = !is_managed(live) && live.value.as_ref() != Some(&desired.value);
            }
            (None, Some(_)) => {}
        }
        Some(Self {
            live,
            desired_attributes,
            is_needed_for_plan: is_env || desired.is_none_or(|desired| desired.sensitive),
            change,
        })
    }
}

impl DesiredVariable {
    fn new(name: &VariableName, value: &Value, api: &Api) -> Self {
        let json = value.expose();
        let sensitive = value.has_secret();
        let hcl = name.category == TERRAFORM_CATEGORY && !json.is_string();
        let description = if sensitive {
            format!("{OWNER_MARK} ({})", api.remote.fingerprint(&(&name.key, &json)))
        } else {
            OWNER_MARK.to_owned()
        };
        Self {
            value: if hcl { hcl_literal(&json) } else { value.expose_text() },
            description,
            hcl,
            sensitive,
        }
    }

    fn matches(&self, live: &VariableAttributes, cx: &ResourceContext) -> bool {
        // Without a state folder there is no key for the digest in the description, so a secret cannot be compared.
        if self.sensitive && cx.tools.instance.is_none() {
            return live.sensitive;
        }
        live.description.as_ref() == Some(&self.description)
            && live.hcl == self.hcl
            && live.sensitive == self.sensitive
            && (self.sensitive || live.value.as_deref().unwrap_or_default() == self.value)
    }

    fn to_attributes(&self, name: &VariableName) -> Json {
        json!({
            "key": name.key,
            "category": name.category,
            "hcl": self.hcl,
            "sensitive": self.sensitive,
            "description": self.description,
            "value": self.value,
        })
    }
}

fn is_managed(live: &VariableAttributes) -> bool {
    live.description
        .as_ref()
        .is_some_and(|description| description.starts_with(OWNER_MARK))
}

/// Returns the diff of a variable's value. If the variable becomes a secret, its old value is masked too.
fn masked_diff(
    live: Option<&VariableAttributes>,
    desired: Option<&DesiredVariable>,
    cx: &ResourceContext,
) -> MaskedDiff {
    let is_secret = desired.is_some_and(|desired| desired.sensitive);
    let before = live.map(|live| {
        if is_secret || live.sensitive {
            json!({"value": Placeholder::Secret.text()})
        } else {
            json!({"value": live.value.as_deref().unwrap_or_default()})
        }
    });
    let after = desired.map(|desired| {
        if !is_secret {
            json!({"value": desired.value})
        } else if live.is_some() {
            json!({"value": MASK_CHANGED})
        } else {
            json!({"value": Placeholder::Secret.text()})
        }
    });
    MaskedDiff::of_objects(before.as_ref(), after.as_ref(), &cx.redactor)
}

/// Writes a value as an HCL literal.
///
/// JSON is valid HCL, with two exceptions in strings: `${` and `%{` start a template, and the escapes `\b` and `\f` do
/// not exist.
fn hcl_literal(value: &Json) -> String {
    let json = value.to_string().replace("${", "$${").replace("%{", "%%{");
    // Splitting at escaped backslashes keeps `\\b`, a backslash and a letter, from being mistaken for the escape `\b`.
    json.split(r"\\")
        .map(|part| part.replace(r"\b", r"\u0008").replace(r"\f", r"\u000c"))
        .collect::<Vec<_>>()
        .join(r"\\")
}

/// Returns the spec's variables that the module declares.
fn declared_variables(inputs: &Inputs) -> impl Iterator<Item = (&String, &Value)> {
    inputs
        .variables()
        .filter(|(name, _)| inputs.source.declared_variables.contains_key(*name))
}

/// Returns the `variables` attribute of a run, which has every declared variable that contains no secret.
pub fn for_run(inputs: &Inputs) -> Json {
    declared_variables(inputs)
        .filter(|(_, value)| !value.has_secret())
        .map(|(name, value)| json!({"key": name, "value": hcl_literal(&value.expose())}))
        .collect()
}

/// Returns the names of the variables for which the plan has another value than the run was given. Only strings,
/// booleans and whole numbers are compared, since Terraform may have converted any other value to its declared type.
pub fn overridden<'i>(inputs: &'i Inputs, plan: &Json) -> Vec<&'i String> {
    let is_comparable = |json: &Json| json.is_string() || json.is_boolean() || json.is_i64();
    let mut names = Vec::new();
    for (name, value) in declared_variables(inputs) {
        let planned = &plan["variables"][name]["value"];
        let can_compare = !value.has_secret() && is_comparable(planned) && is_comparable(&value.expose());
        if can_compare && plain(planned) != value.expose_text() {
            names.push(name);
        }
    }
    names
}

impl Api {
    /// Returns the edits that give a workspace the variables in `inputs`. `workspace_id` is `None` if the workspace
    /// does not exist yet. If `inputs` is `None`, the edits delete all the variables that trueup manages.
    pub async fn plan_variable_edits(
        &self,
        workspace_id: Option<&str>,
        inputs: Option<&Inputs>,
    ) -> Result<Vec<VariableEdit>, Stop> {
        let mut live = BTreeMap::new();
        if let Some(workspace_id) = workspace_id {
            for variable in self.workspace_variables(workspace_id).await? {
                let name = VariableName {
                    category: variable.attributes.category.clone(),
                    key: variable.attributes.key.clone(),
                };
                live.insert(name, variable);
            }
        }
        let mut desired = inputs.map(|inputs| self.desired_variables(inputs)).unwrap_or_default();
        let names: BTreeSet<VariableName> = live.keys().chain(desired.keys()).cloned().collect();
        Ok(names
            .iter()
            .filter_map(|name| VariableEdit::between(name, live.remove(name), desired.remove(name), self.cx()))
            .collect())
    }

    fn desired_variables(&self, inputs: &Inputs) -> BTreeMap<VariableName, DesiredVariable> {
        let entry = |category: &str, key: &str, value: &Value| {
            let name = VariableName {
                category: category.to_owned(),
                key: key.to_owned(),
            };
            let variable = DesiredVariable::new(&name, value, self);
            (name, variable)
        };
        let module_inputs = declared_variables(inputs).map(|(key, value)| entry(TERRAFORM_CATEGORY, key, value));
        let env = inputs.env.iter().map(|(key, value)| entry(ENV_CATEGORY, key, value));
        module_inputs.chain(env).collect()
    }

    pub async fn apply_variable_edit(&self, workspace_id: &str, edit: &VariableEdit) -> Result<(), Stop> {
        let doing = format!("set {}", edit.change.id);
        let list_path = format!("/workspaces/{workspace_id}/vars");
        match (&edit.live, &edit.desired_attributes) {
            (Some(live), Some(attributes)) if !live.attributes.sensitive => {
                let data = json!({"type": "vars", "id": live.id, "attributes": attributes});
                let path = format!("{list_path}/{}", live.id);
                self.save::<Identifier>(&doing, Method::PATCH, &path, data).await?;
            }
            // A sensitive variable is deleted and created again, because the service lets only its value be updated.
            (live, attributes) => {
                if let Some(live) = live {
                    let path = format!("{list_path}/{}", live.id);
                    self.remote.send(&doing, Method::DELETE, &path, None).await?;
                }
                if let Some(attributes) = attributes {
                    let data = json!({"type": "vars", "attributes": attributes});
                    self.save::<Identifier>(&doing, Method::POST, &list_path, data).await?;
                }
            }
        }
        self.cx().journal.done(&edit.change.id);
        Ok(())
    }

    /// Returns the values that `plan` has for the sensitive variables of the workspace and of its variable sets. Each
    /// is marked secret, and has a key of the form `TF_VAR_NAME`.
    ///
    /// A plan treats such a variable like any other, unless the module declares it `sensitive` too.
    pub async fn sensitive_values(&self, workspace_id: &str, plan: &Json) -> Result<Outputs, Stop> {
        let mut variables = self.workspace_variables(workspace_id).await?;
        variables.extend(self.variable_set_variables(workspace_id).await?);
        let mut values = Outputs::new();
        for variable in variables {
            if variable.attributes.sensitive {
                // An environment variable named `TF_VAR_NAME` also sets the input `NAME`.
                let name = variable.attributes.key.trim_start_matches("TF_VAR_");
                let value = Value::from(plan["variables"][name]["value"].clone());
                values.insert(format!("TF_VAR_{name}"), value.secret_if(true));
            }
        }
        Ok(values)
    }

    async fn workspace_variables(&self, workspace_id: &str) -> Result<Vec<Variable>, Stop> {
        self.list("list variables", &format!("/workspaces/{workspace_id}/vars?"))
            .await
    }

    /// Returns the variables of all the variable sets that apply to a workspace.
    async fn variable_set_variables(&self, workspace_id: &str) -> Result<Vec<Variable>, Stop> {
        let doing = "list variable sets";
        let sets_path = format!("/workspaces/{workspace_id}/varsets?");
        let mut variables = Vec::new();
        // An older Terraform Enterprise has no variable sets, and answers 404.
        let first_page = self.remote.find(doing, &format!("{sets_path}page%5Bsize%5D=1")).await?;
        if first_page.is_none() {
            return Ok(variables);
        }
        for set in self.list::<Identifier>(doing, &sets_path).await? {
            let path = format!("/varsets/{}/relationships/vars?", set.id);
            variables.extend(self.list::<Variable>("list variables", &path).await?);
        }
        Ok(variables)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_hcl_literal_starts_no_template_and_uses_only_hcl_escapes() {
        let value = json!({"${k}": ["${file(1)}", "%{ if x }", "$${x}", "\"\\b\n\u{8}", 1.5, null]});
        assert_eq!(
            hcl_literal(&value),
            r#"{"$${k}":["$${file(1)}","%%{ if x }","$$${x}","\"\\b\n\u0008",1.5,null]}"#
        );
    }
}
