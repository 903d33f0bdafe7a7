//! Lists the templates that a project may use, with their forms.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::text::list;
use crate::base::{Anchor, Code, DEFAULT_PROJECT, Diagnostic, EnvId, Origin, Result};
use crate::model::catalog::{Branch, Catalog, Selected, Standing};
use crate::model::config::Config;
use crate::model::resolve::Resolver;
use crate::model::self_service::{CatalogTemplate, CurrentInputs, Form, Input, TemplateCatalog, answer_of};
use crate::model::spec::{Body, Environment, Kind, SEALED, Spec, SpecId, Variable};
use crate::provider;
use crate::repo::intake::IntakeOutput;

/// The specs as the owners of one project see them when they ask for a change.
#[derive(Clone, Copy)]
pub struct Storefront<'a> {
    pub loaded: &'a IntakeOutput,
    /// The config file, which a command may not have.
    pub config: Option<&'a Config>,
    pub project: &'a str,
}

impl<'a> Storefront<'a> {
    /// Returns the trunk's templates. One that has errors, or no version that accepts new users, is left out.
    pub fn catalog(&self) -> Result<TemplateCatalog> {
        let catalog = self.catalog_of(None)?;
        let mut templates = Vec::new();
        for declared in catalog.branch.of_kind(Kind::EnvironmentTemplate) {
            if catalog.is_visible(&declared.spec.id, self.project) {
                templates.push(self.describe(&declared.spec, self.forms(catalog, &declared.spec)));
            }
        }
        templates.retain(|template| !template.forms.is_empty());
        Ok(self.with_templates(catalog, templates))
    }

    /// Returns a catalog with only the template of one Environment, and with the values that the Environment has.
    pub fn inputs_of(&self, id: &EnvId) -> Result<TemplateCatalog> {
        let (catalog, spec, environment) = self.environment(id)?;
        refuse_set(spec)?;
        let template_ref = environment.template.as_ref().ok_or_else(|| has_no_template(id))?;
        let template_id = self.identify(catalog, &template_ref.name)?;
        let pinned = template_ref.pinned_version();
        let form = self.as_environment_has_it(id, environment, self.form(catalog, &template_id, pinned, true)?);
        let template = self.select(catalog, &template_id, pinned, true)?;
        let newest_spec = catalog.branch.specs.get(&template_id).unwrap_or(template.declared);

        let mut current = CurrentInputs {
            version: pinned.map(str::to_owned),
            ..CurrentInputs::default()
        };
        for variable in &environment.variables {
            let Some(text) = &variable.value else { continue };
            let name = variable.name.clone();
            if self.is_sensitive(id, variable, &form) {
                let secret = text.strip_prefix(SEALED).unwrap_or_default();
                current.secrets.insert(name, secret.trim().to_owned());
            } else {
                current.values.insert(name, current_answer(variable, text, &form));
            }
        }

        let mut forms = self.forms(catalog, &newest_spec.spec);
        if forms.iter().all(|listed| listed.version != form.version) {
            forms.push(form);
        }
        let forms = forms
            .into_iter()
            .map(|form| self.as_environment_has_it(id, environment, form));
        let described = self.describe(&newest_spec.spec, forms.collect());
        Ok(TemplateCatalog {
            current: Some(current),
            ..self.with_templates(catalog, vec![described])
        })
    }

    /// Adjusts a form to an Environment, whose own variables may have other types, and may be sensitive.
    pub(super) fn as_environment_has_it(&self, id: &EnvId, environment: &Environment, mut form: Form) -> Form {
        for variable in &environment.variables {
            let is_sensitive = self.is_sensitive(id, variable, &form);
            if let Some(unlisted_is_sensitive) = form.unlisted.get_mut(&variable.name) {
                *unlisted_is_sensitive = is_sensitive;
            }
            for input in form.inputs.iter_mut().filter(|input| input.name == variable.name) {
                input.value_type = variable.value_type.unwrap_or(input.value_type);
                input.immutable |= variable.options.immutable;
                if is_sensitive {
                    *input = Input {
                        sensitive: true,
                        default: None,
                        choices: Vec::new(),
                        schema: None,
                        ..input.clone()
                    };
                }
            }
        }
        form
    }

    /// Returns whether an Environment's own variable names a secret, or anything marks it as sensitive.
    pub(super) fn is_sensitive(&self, id: &EnvId, variable: &Variable, form: &Form) -> bool {
        let name = &variable.name;
        let blueprint = self.loaded.generation.blueprint(id);
        let mut nodes = blueprint.into_iter().flat_map(|blueprint| &blueprint.nodes);
        variable.options.is_sensitive()
            || variable.value.as_ref().is_some_and(|text| text.starts_with(SEALED))
            || form.inputs.iter().any(|input| input.name == *name && input.sensitive)
            || form.unlisted.get(name) == Some(&true)
            || nodes.any(|node| node.variable(name).is_some_and(|variable| variable.sensitive))
    }

    /// Returns a form for each version of a template that accepts new users, starting with the default.
    pub(super) fn forms(&self, catalog: Catalog<'a>, spec: &Spec) -> Vec<Form> {
        let mut active: Vec<&String> = catalog
            .ledger
            .versions_of(&spec.id)
            .filter(|(_, version)| version.standing == Standing::Active)
            .map(|(id, _)| &id.version)
            .collect();
        // Longer names come first, so that v10 is above v9.
        active.sort_by_key(|version| std::cmp::Reverse((version.len(), *version)));
        let mut versions: Vec<Option<&str>> = active.into_iter().map(|version| Some(version.as_str())).collect();
        // The latest version is the default, unless it is a draft.
        let place_of_latest = if spec.is_draft() { versions.len() } else { 0 };
        versions.insert(place_of_latest, None);

        let mut forms: Vec<Form> = Vec::new();
        for version in versions {
            if let Ok(form) = self.form(catalog, &spec.id, version, false)
                && forms.iter().all(|listed| listed.version != form.version)
            {
                forms.push(form);
            }
        }
        forms
    }

    fn describe(&self, spec: &Spec, forms: Vec<Form>) -> CatalogTemplate {
        let readme = match &spec.body {
            Body::EnvironmentTemplate(template) => template.readme.clone(),
            _ => None,
        };
        CatalogTemplate {
            name: self.reference_to(&spec.id),
            display_name: spec.metadata.display_name.clone(),
            description: spec.metadata.description.clone(),
            readme,
            forms,
        }
    }

    fn with_templates(&self, catalog: Catalog<'a>, templates: Vec<CatalogTemplate>) -> TemplateCatalog {
        let mut projects = BTreeSet::from([DEFAULT_PROJECT.to_owned()]);
        projects.extend(catalog.trunk.specs.keys().map(|id| id.owning_project().clone()));
        TemplateCatalog {
            project: self.project.to_owned(),
            projects: Vec::from_iter(projects),
            templates,
            stages: self.stages(),
            targets: self.targets(catalog),
            secrets: self.secrets().unwrap_or_default(),
            ..TemplateCatalog::default()
        }
    }

    pub(super) fn stages(&self) -> Vec<String> {
        let stages = self.config.iter().flat_map(|config| &config.stages);
        let names: Vec<String> = stages.map(|stage| stage.name.clone()).collect();
        if names.len() > 1 { names } else { Vec::new() }
    }

    pub(super) fn targets(&self, catalog: Catalog<'a>) -> Vec<String> {
        let mut names = BTreeSet::new();
        for declared in catalog.branch.of_kind(Kind::Target) {
            if catalog.is_visible(&declared.spec.id, self.project) {
                names.insert(self.reference_to(&declared.spec.id));
            }
        }
        for (name, connection) in self.config.iter().flat_map(|config| &config.connections) {
            if self.is_among(&connection.projects) {
                names.insert(name.clone());
            }
        }
        Vec::from_iter(names)
    }

    pub(super) fn secrets(&self) -> Option<Vec<String>> {
        let granted = self
            .config?
            .secrets
            .iter()
            .filter(|(_, secret)| self.is_among(&secret.projects));
        Some(granted.map(|(name, _)| name.clone()).collect())
    }

    fn is_among(&self, projects: &Option<Vec<String>>) -> bool {
        projects
            .as_ref()
            .is_none_or(|projects| projects.iter().any(|project| project == self.project))
    }

    pub(super) fn reference_to(&self, id: &SpecId) -> String {
        if id.project == self.project {
            id.name.clone()
        } else {
            format!("{}/{}", id.project, id.name)
        }
    }

    /// Returns what a stage can use. The default is the trunk, and so is any stage of a working tree.
    pub(super) fn catalog_of(&self, stage: Option<&str>) -> Result<Catalog<'a>> {
        let branches: &'a [Branch] = &self.loaded.branches;
        let no_branch = || Diagnostic::error(Code::MissingBranch, "there is no branch").help("push a commit");
        let trunk = branches.last().ok_or_else(no_branch)?;
        Ok(Catalog {
            ledger: &self.loaded.ledger,
            branch: branches
                .iter()
                .find(|branch| Some(branch.stage.as_str()) == stage)
                .unwrap_or(trunk),
            trunk,
            assume_in_use: false,
        })
    }

    /// Returns an Environment's spec on the branch of its stage. `id` may name one of its copies.
    pub(super) fn environment(&self, id: &EnvId) -> Result<(Catalog<'a>, &'a Spec, &'a Environment)> {
        let stage = self.loaded.generation.envs.get(id).map(|env| env.stage.as_str());
        let catalog = self.catalog_of(stage)?;
        let spec_id = SpecId::new(Kind::Environment, &id.project, &id.declared().name);
        match catalog
            .branch
            .specs
            .get(&spec_id)
            .map(|declared| (&*declared.spec, &declared.spec.body))
        {
            Some((spec, Body::Environment(environment))) => Ok((catalog, spec, environment)),
            _ => {
                let error = Diagnostic::error(Code::Held, format!("`{id}` has errors, or Git no longer declares it"));
                Err(error.help("edit its file by hand"))
            }
        }
    }

    pub(super) fn identify(&self, catalog: Catalog<'a>, reference: &str) -> Result<SpecId> {
        let identified = catalog.identify(Kind::EnvironmentTemplate, reference, self.project, &nowhere());
        if let Ok(Some(id)) = identified {
            return Ok(id);
        }
        let names: Vec<String> = self
            .catalog()?
            .templates
            .into_iter()
            .map(|template| template.name)
            .collect();
        let message = format!(
            "the project `{}` has no EnvironmentTemplate `{reference}`",
            self.project
        );
        let help = if names.is_empty() {
            "declare one, or have another project share one".to_owned()
        } else {
            format!("use one of: {}", list(names, 20))
        };
        Err(Diagnostic::error(Code::UnknownReference, message).help(help))
    }

    fn select(
        &self,
        catalog: Catalog<'a>,
        id: &SpecId,
        version: Option<&str>,
        is_in_use: bool,
    ) -> Result<Selected<'a>> {
        let catalog = Catalog {
            assume_in_use: is_in_use,
            ..catalog
        };
        let selected = catalog.select(id, version, self.project, &BTreeSet::new(), &nowhere());
        selected.map_err(|errors| unusable(id, &errors))
    }

    pub(super) fn form(
        &self,
        catalog: Catalog<'a>,
        id: &SpecId,
        version: Option<&str>,
        is_in_use: bool,
    ) -> Result<Form> {
        let selected = self.select(catalog, id, version, is_in_use)?;
        // A template may name an Environment as one of its resources.
        let environments = catalog.branch.of_kind(Kind::Environment).map(|declared| {
            let id = &declared.spec.id;
            (EnvId::new(&id.project, &id.name), Some(declared.clone()))
        });
        let resolver = Resolver {
            catalog: Catalog {
                assume_in_use: true,
                ..catalog
            },
            capabilities: provider::capabilities,
            grants: None,
            environments: &environments.collect(),
            copies: &BTreeMap::new(),
        };
        resolver.form(&selected).map_err(|errors| unusable(id, &errors))
    }
}

/// Returns the answer that would make an Environment's variable have `text`, as it does now.
pub(super) fn current_answer(variable: &Variable, text: &str, form: &Form) -> String {
    let input = form.inputs.iter().find(|input| input.name == variable.name);
    let value_type = variable.value_type.or(input.map(|input| input.value_type));
    answer_of(text, value_type.unwrap_or_default())
}

/// A request is written in no file.
fn nowhere() -> Anchor {
    Origin::default().at("")
}

/// Reports a template's first error without its excerpt, since the file may belong to another project.
fn unusable(id: &SpecId, errors: &[Diagnostic]) -> Diagnostic {
    let cause = errors.iter().find(|error| error.is_error());
    let message = format!("{id} cannot be used: {}", cause.map_or("", |cause| &cause.message));
    Diagnostic::error(Code::InvalidValue, message).help("use another version or template, or correct this one")
}

pub(super) fn has_no_template(id: &EnvId) -> Diagnostic {
    Diagnostic::error(Code::CannotEdit, format!("`{id}` has no template, and so no form")).help("edit its file by hand")
}

/// Fails for an Environment that a set makes, because its text is shared with the set's other Environments.
pub(super) fn refuse_set(spec: &Spec) -> Result<()> {
    match &spec.combination {
        Some(combination) => {
            let message = format!("{} makes this environment", combination.set);
            Err(Diagnostic::error(Code::CannotEdit, message).help("edit the set or its items by hand"))
        }
        None => Ok(()),
    }
}
