//! Writes the file of a new Environment.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

use super::{Editor, Storefront};
use crate::base::text::{list, suggest};
use crate::base::yaml::quote;
use crate::base::{Code, DEFAULT_PROJECT, Diagnostic, EnvId, RepoPath, Result, Tree, tree};
use crate::model::catalog::{Branch, Catalog};
use crate::model::self_service::{Form, Launch, WrittenValue, written_values};
use crate::model::spec::{Kind, LATEST, NAME_PATTERN, SpecId};

/// The folder for new Environments, in a repository that has none yet.
const DEFAULT_FOLDER: &str = "environments";

static NAME: LazyLock<Regex> = LazyLock::new(|| Regex::new(NAME_PATTERN).expect("a fixed pattern"));

impl<'a> Storefront<'a> {
    /// Returns the stage whose branch a new Environment's file goes to.
    pub fn stage_for(&self, launch: &Launch) -> Result<String> {
        let stages = self.stages();
        if !stages.is_empty() && launch.stage.as_ref().is_none_or(|stage| !stages.contains(stage)) {
            let error = Diagnostic::error(Code::InvalidValue, "the environment needs one of the stages");
            return Err(error.help(format!("use one of: {}", list(stages, 20))));
        }
        if let (Some(stage), Some(config)) = (&launch.stage, self.config)
            && config.stages.iter().all(|listed| listed.name != *stage)
        {
            let error = Diagnostic::error(Code::InvalidValue, format!("the config file has no stage `{stage}`"));
            return Err(error.help("leave it out"));
        }
        Ok(self.catalog_of(launch.stage.as_deref())?.branch.stage.clone())
    }

    /// Adds the file of a new Environment to `editor`. `tree` has the files of its stage, and `spec_folder` is the
    /// folder that is searched for specs.
    pub fn launch(&self, launch: &Launch, tree: &dyn Tree, spec_folder: &RepoPath, editor: &mut Editor) -> Result<()> {
        let id = EnvId::new(self.project, &launch.name);
        for name in [&id.project, &id.name].into_iter().chain(&launch.stage) {
            if !NAME.is_match(name) {
                let error = Diagnostic::error(Code::InvalidName, format!("`{name}` is not a valid name"));
                return Err(error.help("use letters, digits, `-`, `_` and `.`, and start with a letter or a digit"));
            }
        }
        if self
            .loaded
            .generation
            .envs
            .keys()
            .any(|existing| existing.declared() == id)
        {
            let error = Diagnostic::error(Code::DuplicateName, format!("there is an environment `{id}` already"));
            return Err(error.help("choose another name"));
        }

        let catalog = self.catalog_of(Some(&self.stage_for(launch)?))?;
        if let Some(target) = &launch.target {
            let targets = self.targets(catalog);
            let is_valid = target.split('/').all(|part| NAME.is_match(part));
            if !is_valid || (self.config.is_some() && target != "default" && !targets.contains(target)) {
                let error = Diagnostic::error(Code::NoTarget, format!("the project has no target `{target}`"));
                return Err(error.help(suggest(target, targets.iter().map(String::as_str), "leave it out")));
            }
        }
        let template = self.identify(catalog, &launch.template)?;
        let form = self.form_to_launch(catalog, &template, launch.version.as_deref())?;
        let values = written_values(&form, &launch.values, &launch.secrets, self.secrets().as_deref())?;
        require_inputs(&form, |name| values.iter().any(|value| value.name == name))?;

        let text = spec_text(
            &id,
            launch,
            &self.reference_to(&template),
            form.version.as_deref(),
            &values,
        );
        let folder = usual_folder(catalog.branch, self.project).unwrap_or_else(|| spec_folder.child(DEFAULT_FOLDER));
        let mut description = format!("Environment `{id}`, from `{}`", launch.template);
        if let Some(version) = &form.version {
            description += &format!(" {version}");
        }
        editor.create(free_file(tree, &folder, &id)?, text, description);
        Ok(())
    }

    /// Returns the form of the version that was asked for, or else of the catalog's default.
    fn form_to_launch(&self, catalog: Catalog<'a>, template: &SpecId, version: Option<&str>) -> Result<Form> {
        let version = version.filter(|version| *version != LATEST);
        if version.is_none()
            && let Some(declared) = catalog.branch.specs.get(template)
            && let Some(form) = self.forms(catalog, &declared.spec).into_iter().next()
        {
            return Ok(form);
        }
        self.form(catalog, template, version, false)
    }
}

/// Fails with a list of the required inputs that have no value.
fn require_inputs(form: &Form, has_value: impl Fn(&str) -> bool) -> Result<()> {
    let missing: Vec<String> = form
        .inputs
        .iter()
        .filter(|input| input.required && !has_value(&input.name))
        .map(|input| input.summary())
        .collect();
    if missing.is_empty() {
        return Ok(());
    }
    let error = Diagnostic::error(
        Code::RequiredVariable,
        format!("the template needs {}", missing.join(", ")),
    );
    Err(error.help("give each with `--set NAME=VALUE`, or with `--secret NAME=SECRET` if it takes a secret"))
}

/// Returns the folder that has most of the project's Environments.
fn usual_folder(branch: &Branch, project: &str) -> Option<RepoPath> {
    let mut counts: BTreeMap<RepoPath, usize> = BTreeMap::new();
    for declared in branch.of_kind(Kind::Environment) {
        if declared.spec.id.project == project && declared.spec.combination.is_none() {
            *counts.entry(declared.spec.origin.file.parent()).or_default() += 1;
        }
    }
    let (folder, _) = counts.into_iter().max_by_key(|(_, count)| *count)?;
    Some(folder)
}

fn free_file(tree: &dyn Tree, folder: &RepoPath, id: &EnvId) -> Result<RepoPath> {
    for stem in [id.name.clone(), format!("{}-{}", id.project, id.name)] {
        let file = folder.child(&format!("{stem}.yaml"));
        // kustomize and Helm would take a file of one of these names for their own.
        let is_reserved = matches!(stem.as_str(), "kustomization" | "Chart" | "values");
        if !is_reserved && tree::find(tree, &file)?.is_none() {
            return Ok(file);
        }
    }
    let message = format!("`{folder}` has a file `{}.yaml` already", id.name);
    Err(Diagnostic::error(Code::DuplicateName, message).help("choose another name"))
}

fn spec_text(id: &EnvId, launch: &Launch, template: &str, version: Option<&str>, values: &[WrittenValue]) -> String {
    let mut text = format!(
        "apiVersion: trueup/v1\nkind: Environment\nmetadata:\n  name: {}\n",
        quote(&id.name)
    );
    if id.project != DEFAULT_PROJECT {
        text += &format!("  project: {}\n", quote(&id.project));
    }
    text += &format!("spec:\n  template:\n    name: {}\n", quote(template));
    if let Some(version) = version {
        text += &format!("    version: {}\n", quote(version));
    }
    for (key, value) in [("stage", &launch.stage), ("target", &launch.target)] {
        if let Some(value) = value {
            text += &format!("  {key}: {}\n", quote(value));
        }
    }
    if !values.is_empty() {
        text += "  variables:\n";
    }
    for value in values {
        text += &format!(
            "    - name: {}\n      value: {}\n",
            quote(&value.name),
            quote(&value.text)
        );
        if value.needs_json_type {
            text += "      valueType: json\n";
        }
    }
    text
}
