//! Builds a blueprint from an Environment, its template and their resources, and checks templates on their own.
//!
//! [`Resolver`] is the entry point. It creates one `Composer` for each spec, and each submodule adds the `Composer`
//! methods for one topic. Start reading at `environment`, which calls `graph`, which calls `entries`.
//!
//! A `Composer` collects diagnostics and carries on where it can, so that one pass reports as many errors as possible.
//! Unless its doc comment says otherwise, a method that returns `None` has already recorded the reason.

mod agents;
mod contexts;
mod deploy_routines;
mod entries;
mod environment;
mod flows;
mod form;
mod graph;
mod managed;
mod other_environments;
mod overrides;
mod provider_settings;
mod pull_request;
mod reference_checks;
mod resource_template;
mod routines;
mod target;
mod task_inputs;
mod task_references;
mod tasks;
mod unused_definitions;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use agents::NamedAgent;
use form::ResourceVariables;
pub use resource_template::check_resource_template;

use super::Blueprint;
use super::definitions::Definitions;
use super::references::LocatedReference;
use super::resource_values::{ResourceValues, ValueRequest, ValueResolver};
use super::sealed::SealedNames;
use crate::base::{Anchor, Code, Diagnostic, EnvId, Json, Origin, has_errors};
use crate::model::catalog::{Catalog, Declared, Selected, VersionId};
use crate::model::config::Config;
use crate::model::follow::followers;
use crate::model::source::CapabilitiesOf;
use crate::model::spec::{Body, Environment, Kind, Spec, SpecId};

/// Resolves Environments and templates against the specs that one stage sees.
pub struct Resolver<'a> {
    pub catalog: Catalog<'a>,
    pub capabilities: CapabilitiesOf,
    /// The config file, which grants connections, secrets and agents. An offline command may have none. The secrets and
    /// agents that a spec needs are then listed in notices and not checked.
    pub grants: Option<&'a Config>,
    /// Every Environment that exists, with its spec if the spec is valid.
    pub environments: &'a BTreeMap<EnvId, Option<Arc<Declared>>>,
    /// The copies of each Environment that has several targets, in rollout order.
    pub copies: &'a BTreeMap<EnvId, Arc<[EnvId]>>,
}

impl<'a> Resolver<'a> {
    /// Builds the blueprint of an environment. The blueprint is `None` if the diagnostics include an error.
    ///
    /// `versions_in_use` are the template versions that the environment already runs. It may keep such a version even
    /// after the version has been disabled.
    pub fn environment(
        &self,
        id: &EnvId,
        declared: &'a Arc<Declared>,
        stage: &'a str,
        versions_in_use: &BTreeSet<VersionId>,
    ) -> (Option<Blueprint>, Vec<Diagnostic>) {
        let spec = &*declared.spec;
        let Body::Environment(environment) = &spec.body else {
            return (None, Vec::new());
        };
        let mut composer = Composer::new(self, spec, stage, versions_in_use);
        composer.environment = Some(EnvironmentSpec {
            declared,
            body: environment,
            origin: &spec.origin,
        });
        let blueprint = composer.build_blueprint(id, declared, environment);
        if has_errors(&composer.diagnostics) {
            return (None, composer.into_diagnostics());
        }
        (blueprint, composer.into_diagnostics())
    }

    /// Checks an environment template for errors that no Environment could fix. Also returns the resource template that
    /// each of its entries resolves to, by entry name.
    pub fn environment_template(
        &self,
        declared: &'a Arc<Declared>,
    ) -> (BTreeMap<String, Selected<'a>>, Vec<Diagnostic>) {
        let no_versions = BTreeSet::new();
        let mut composer = Composer::new(self, &declared.spec, &self.catalog.branch.stage, &no_versions);
        composer.apply_environment_template(declared);
        composer.build_graph(&[unversioned(declared)]);
        let templates_by_entry = mem::take(&mut composer.templates_by_entry);
        (templates_by_entry, composer.into_diagnostics())
    }
}

/// The Environment that is being composed.
#[derive(Clone, Copy)]
struct EnvironmentSpec<'a> {
    declared: &'a Declared,
    body: &'a Environment,
    origin: &'a Origin,
}

/// The working state for composing one environment, or for checking one template.
struct Composer<'r, 'a> {
    resolver: &'r Resolver<'a>,
    project: &'a str,
    stage: &'a str,
    /// The Environment, or `None` when a template is checked on its own.
    environment: Option<EnvironmentSpec<'a>>,
    /// The template versions that the environment already runs.
    versions_in_use: &'r BTreeSet<VersionId>,
    /// The values that expressions read as `environment`, `target` and `trigger`.
    roots: BTreeMap<String, Json>,
    /// The definitions in the environment template and the Environment, which every resource can receive.
    shared_definitions: Definitions<'a>,
    /// The index of each shared definition that some resource or task uses.
    used_shared_indexes: BTreeSet<usize>,
    /// The variables that the name of a context reads. They count as used.
    variables_in_context_names: BTreeSet<String>,
    /// The agents for resources and tasks that name none of their own.
    default_agents: Vec<NamedAgent>,
    selected_versions: BTreeSet<VersionId>,
    selected_templates: Vec<Arc<Declared>>,
    pinned_templates: BTreeSet<SpecId>,
    /// Whether any spec that has been used has `follow`.
    follows: bool,
    /// What each resource declares about its variables. It is collected only for a template's form.
    resource_variables: Option<Vec<ResourceVariables<'a>>>,
    /// The resource template that each entry resolves to, by entry name.
    templates_by_entry: BTreeMap<String, Selected<'a>>,
    /// The environments that must be healthy before this one runs.
    depends_on: BTreeSet<EnvId>,
    /// The Target and Override specs that the environment uses.
    used_targets_and_overrides: BTreeSet<SpecId>,
    /// Where the specs are written that have been used and that have no versions.
    other_specs: BTreeSet<Origin>,
    /// Whether a ConfigContext could not be read. If so, a variable that seems undeclared or unset may be defined
    /// there.
    has_unreadable_context: bool,
    diagnostics: Vec<Diagnostic>,
}

impl<'r, 'a> Composer<'r, 'a> {
    fn new(
        resolver: &'r Resolver<'a>,
        spec: &'a Spec,
        stage: &'a str,
        versions_in_use: &'r BTreeSet<VersionId>,
    ) -> Self {
        Self {
            resolver,
            project: &spec.id.project,
            stage,
            environment: None,
            versions_in_use,
            roots: BTreeMap::new(),
            shared_definitions: Definitions::default(),
            used_shared_indexes: BTreeSet::new(),
            variables_in_context_names: BTreeSet::new(),
            default_agents: Vec::new(),
            selected_versions: BTreeSet::new(),
            selected_templates: Vec::new(),
            pinned_templates: BTreeSet::new(),
            follows: !followers(spec).is_empty(),
            resource_variables: None,
            templates_by_entry: BTreeMap::new(),
            depends_on: BTreeSet::new(),
            used_targets_and_overrides: BTreeSet::new(),
            other_specs: BTreeSet::new(),
            has_unreadable_context: false,
            diagnostics: Vec::new(),
        }
    }

    /// Finds the template that `name` refers to in a spec of `project`, and selects a version of that template.
    fn select_template(
        &mut self,
        kind: Kind,
        name: &str,
        pinned_version: Option<&str>,
        project: &str,
        anchor: &Anchor,
    ) -> Option<Selected<'a>> {
        let catalog = self.resolver.catalog;
        let Some(id) = self.ok_or_report(catalog.identify(kind, name, project, anchor))? else {
            self.diagnostics
                .extend(catalog.unknown_reference(kind, name, project, anchor));
            return None;
        };
        self.select_version(&id, pinned_version, anchor)
    }

    /// Selects a version of a template, and records that the environment uses it.
    fn select_version(&mut self, id: &SpecId, pinned_version: Option<&str>, anchor: &Anchor) -> Option<Selected<'a>> {
        let catalog = self.resolver.catalog;
        let selected =
            self.ok_or_report(catalog.select(id, pinned_version, self.project, self.versions_in_use, anchor))?;
        if let Some(version) = &selected.version {
            self.selected_versions.insert(version.clone());
        }
        if pinned_version.is_some()
            && self
                .environment
                .is_some_and(|environment| *environment.origin == anchor.origin)
        {
            self.pinned_templates.insert(id.clone());
        }
        self.follows |= !followers(&selected.declared.spec).is_empty();
        self.selected_templates.push(selected.declared.clone());
        Some(selected)
    }

    /// Finds a spec of a kind that has no versions, by the name that a spec of `project` uses for it.
    fn find_spec(&mut self, kind: Kind, name: &str, project: &str, anchor: &Anchor) -> Option<&'a Spec> {
        let declared = self.ok_or_report(self.resolver.catalog.find(kind, name, project, anchor))?;
        self.other_specs.insert(declared.spec.origin.clone());
        self.follows |= !followers(&declared.spec).is_empty();
        Some(&declared.spec)
    }

    /// Resolves the values of one resource. `references` are those in its source, options and tasks.
    fn resolve_values(
        &mut self,
        request: ValueRequest<'_, 'a>,
        references: Vec<LocatedReference<'a>>,
    ) -> ResourceValues<'a> {
        let value_resolver = ValueResolver {
            request,
            shared_definitions: &self.shared_definitions,
            sealed_names: self.sealed_names(),
            environment_origin: self.environment.map(|environment| environment.origin),
            used_shared_indexes: &mut self.used_shared_indexes,
            diagnostics: &mut self.diagnostics,
        };
        value_resolver.resolve(references)
    }

    fn sealed_names(&self) -> SealedNames<'a> {
        SealedNames {
            catalog: self.resolver.catalog,
            config: self.resolver.grants,
        }
    }

    fn report(&mut self, diagnostic: Diagnostic) {
        self.diagnostics.push(diagnostic);
    }

    /// Returns the value of a successful result. Otherwise records the errors and returns `None`.
    fn ok_or_report<T>(&mut self, result: Result<T, Vec<Diagnostic>>) -> Option<T> {
        match result {
            Ok(value) => Some(value),
            Err(errors) => {
                self.diagnostics.extend(errors);
                None
            }
        }
    }

    /// Returns the diagnostics, without those about variables that an unreadable context may have caused.
    fn into_diagnostics(mut self) -> Vec<Diagnostic> {
        if self.has_unreadable_context {
            self.diagnostics.retain(|diagnostic| {
                !matches!(
                    diagnostic.code,
                    Code::ImmutableVariable | Code::RequiredVariable | Code::UnknownVariable | Code::UnusedVariable
                )
            });
        }
        self.diagnostics
    }
}

/// Wraps a spec that is used as the branch declares it, and not through a version.
fn unversioned(declared: &Arc<Declared>) -> Selected<'_> {
    Selected {
        declared,
        version: None,
        frozen: None,
    }
}
