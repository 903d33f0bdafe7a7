//! Makes the edits that an owner asks for in existing specs, and checks what any requested edit leads to.

use std::collections::BTreeSet;

use super::catalog::{current_answer, has_no_template, refuse_set};
use super::{Editor, Storefront};
use crate::base::yaml::Step;
use crate::base::{Code, Diagnostic, EnvId, Result};
use crate::model::catalog::{Standing, VersionId};
use crate::model::resolve::{Generation, Wanted};
use crate::model::self_service::{InputChange, VersionAction, VersionChange, settable_input, written_values};
use crate::model::spec::{LATEST, SpecId, VersionState};
use crate::repo::intake::IntakeOutput;

impl Storefront<'_> {
    /// Changes the version and the values of an Environment.
    pub fn change_inputs(&self, id: &EnvId, change: &InputChange, editor: &mut Editor) -> Result<()> {
        let (catalog, spec, environment) = self.environment(id)?;
        refuse_set(spec)?;
        let template_ref = environment.template.as_ref().ok_or_else(|| has_no_template(id))?;
        let template = self.identify(catalog, &template_ref.name)?;
        let pinned = template_ref.pinned_version();
        let version = change
            .version
            .as_deref()
            .or(pinned)
            .filter(|version| *version != LATEST);
        let form = self.form(catalog, &template, version, version == pinned)?;
        let form = self.as_environment_has_it(id, environment, form);
        if version != pinned {
            let new_version = version.unwrap_or(LATEST);
            let description = format!("`{}`: {} -> {new_version}", template_ref.name, pinned.unwrap_or(LATEST));
            editor.set(
                spec,
                &[Step::Key("template"), Step::Key("version")],
                new_version,
                description,
            )?;
        }

        // An answer that only repeats what the form has shown must not turn a hand-written expression into text.
        let mut answers = change.values.clone();
        for variable in &environment.variables {
            if let (Some(text), Some(answer)) = (&variable.value, answers.get(&variable.name))
                && !self.is_sensitive(id, variable, &form)
                && *answer == current_answer(variable, text, &form)
            {
                answers.remove(&variable.name);
            }
        }
        let values = written_values(&form, &answers, &change.secrets, self.secrets().as_deref())?;
        let old_value = |name: &str| {
            let variable = environment.variables.iter().find(|variable| variable.name == name)?;
            variable.value.as_ref()
        };
        let check_may_change = |name: &str| {
            if form.inputs.iter().any(|input| input.name == name && input.immutable) {
                let error = Diagnostic::error(
                    Code::ImmutableVariable,
                    format!("`{name}` cannot change once it is set"),
                );
                return Err(error.help("launch another environment"));
            }
            Ok(())
        };
        for value in values
            .iter()
            .filter(|value| old_value(&value.name) != Some(&value.text))
        {
            let name = &value.name;
            check_may_change(name)?;
            let key = |key| [Step::Key("variables"), Step::Named(name), Step::Key(key)];
            editor.set(spec, &key("value"), &value.text, format!("`{name}` is set"))?;
            if value.needs_json_type {
                editor.set(spec, &key("valueType"), "json", format!("`{name}` is written as JSON"))?;
            }
        }
        for name in &change.unset {
            if change.values.contains_key(name) || change.secrets.contains_key(name) {
                let error = Diagnostic::error(Code::InvalidValue, format!("`{name}` is both set and unset"));
                return Err(error.help("ask for one of the two"));
            }
            if old_value(name).is_none() {
                settable_input(&form, name)?;
                continue;
            }
            check_may_change(name)?;
            editor.remove_item(spec, "variables", name, format!("`{name}` goes back to its default"))?;
        }
        Ok(())
    }

    /// Takes an Environment out of its file.
    pub fn remove(&self, id: &EnvId, editor: &mut Editor) -> Result<()> {
        let (_, spec, _) = self.environment(id)?;
        refuse_set(spec)?;
        editor.remove_spec(spec, format!("Environment `{}` is removed", id.declared()))
    }
}

/// Activates, disables or enables a version in its template's file on the trunk.
pub fn set_version_state(loaded: &IntakeOutput, change: &VersionChange, editor: &mut Editor) -> Result<()> {
    let version = change.version.as_str();
    let id = VersionId::new(&SpecId::new(change.kind, &change.project, &change.name), version);
    let refuse = |cause: &str, help: &str| Err(Diagnostic::error(Code::CannotEdit, format!("{id} {cause}")).help(help));
    let Some(&standing) = loaded.generation.versions.get(&id) else {
        return Err(Diagnostic::error(Code::NotFound, format!("there is no {id}")).help("`trueup versions` lists them"));
    };
    let declared = loaded.branches.last().and_then(|trunk| trunk.specs.get(&id.template));
    let Some((spec, versioning)) = declared.and_then(|declared| Some((&declared.spec, declared.spec.versioning()?)))
    else {
        return refuse("has no valid file on the trunk", "merge or correct that file first");
    };
    let is_declared = versioning.version == Some(version);
    let is_listed = versioning.disabled.iter().any(|disabled| disabled == version);
    let state_path = [Step::Key("versionState")];
    match (change.action, standing) {
        (VersionAction::Activate, Standing::Draft) if is_declared => {
            editor.set(spec, &state_path, "active", format!("{id} is activated"))
        }
        (VersionAction::Activate, Standing::Draft) => refuse("is not on the trunk", "merge its branch into the trunk"),
        (VersionAction::Disable, Standing::Active) => {
            let path = [Step::Key("disabledVersions"), Step::Named(version)];
            editor.set(spec, &path, version, format!("{id} is disabled"))
        }
        (VersionAction::Enable, Standing::Disabled) if is_declared || is_listed => {
            if is_declared && versioning.state == VersionState::Disabled {
                editor.set(spec, &state_path, "active", format!("{id} is enabled"))?;
            }
            editor.remove_item(spec, "disabledVersions", version, format!("{id} is enabled"))
        }
        (VersionAction::Enable, Standing::Disabled) => refuse(
            "was disabled by `versionState`, which its file no longer shows",
            "add it to `disabledVersions` in one commit, and then enable it",
        ),
        _ => refuse(
            &format!("is {standing:?}").to_lowercase(),
            "a draft can be activated, an active version disabled, and a disabled one enabled",
        ),
    }
}

/// Returns the first error that the specs have after an edit, and did not have before it.
pub fn first_new_error<'g>(before: &Generation, after: &'g Generation) -> Option<&'g Diagnostic> {
    let old_diagnostics = before.heads.iter().flat_map(|head| &head.diagnostics);
    // An edit may move an error to another line.
    let known: BTreeSet<(&Option<String>, &String)> = old_diagnostics.map(|old| (&old.file, &old.message)).collect();
    let mut diagnostics = after.heads.iter().flat_map(|head| &head.diagnostics);
    if let Some(error) = diagnostics.find(|new| new.is_error() && !known.contains(&(&new.file, &new.message))) {
        return Some(error);
    }
    // An error that was there already counts too, if it would now hold another environment.
    for (id, env) in &after.envs {
        let was_held = matches!(before.envs.get(id).map(|env| &env.wanted), Some(Wanted::Invalid(_)));
        if let Wanted::Invalid(errors) = &env.wanted
            && !was_held
        {
            return errors.iter().find(|error| error.is_error());
        }
    }
    None
}
