//! Runs the steps that turn one Environment into a blueprint.

use std::collections::BTreeMap;
use std::mem;
use std::sync::{Arc, OnceLock};

use super::agents::named_agents;
use super::graph::Graph;
use super::{Composer, unversioned};
use crate::base::text::plain;
use crate::base::{Code, Diagnostic, EnvId};
use crate::model::catalog::Declared;
use crate::model::config::DEFAULT_CONNECTION;
use crate::model::resolve::definitions::Level;
use crate::model::resolve::resource_values::unknown_variable;
use crate::model::resolve::{Blueprint, DEFAULT_MAX_DELETES, Node, Rollout, SafetySettings};
use crate::model::spec::{Body, Environment, Kind, Spec};

impl<'a> Composer<'_, 'a> {
    /// Builds the blueprint. A blueprint may be returned even though errors were recorded, so the caller must check for
    /// errors.
    pub(super) fn build_blueprint(
        &mut self,
        id: &EnvId,
        declared: &'a Arc<Declared>,
        environment: &'a Environment,
    ) -> Option<Blueprint> {
        let spec = &*declared.spec;
        let template = match &environment.template {
            Some(template_ref) => Some(self.select_template(
                Kind::EnvironmentTemplate,
                &template_ref.name,
                template_ref.pinned_version(),
                &spec.id.project,
                &spec.origin.at("/spec/template"),
            )?),
            None => None,
        };
        let version = template.as_ref().and_then(|template| template.declared.spec.version());
        let version = version.map(str::to_owned);

        let target = self.resolve_target(id, spec, environment)?;
        self.set_roots(id, spec, version.as_deref(), target.root_value);

        // The template comes first everywhere, because the Environment overrides it.
        let mut owners = Vec::new();
        if let Some(template) = template {
            self.apply_environment_template(template.declared);
            owners.push(template);
        }
        owners.push(unversioned(declared));
        let first_own_definition = self.apply_environment(spec, environment);

        let graph = self.build_graph(&owners);
        // These lists do not depend on the graph, so report their errors even if the graph has errors too.
        self.resolve_depends_on(spec, environment);
        let promoted_after = self.resolve_promoted_after(spec, environment);
        let mut graph = graph?;
        self.confine_pull_request(spec, &mut graph);
        graph.nodes.shrink_to_fit();

        self.check_shared_definitions_are_used(first_own_definition, &owners);
        self.check_connection_is_granted(&target.connection, &graph, spec);
        self.check_drift_ignore_has_effect(&graph, spec, environment);
        let values = self.values_for_promotion(&graph.nodes);
        self.check_promotion_variables(&values, spec, environment);

        let item_origins = spec
            .combination
            .iter()
            .flat_map(|combination| combination.item_origins());
        self.other_specs.extend(item_origins.cloned());

        Some(Blueprint {
            id: id.clone(),
            stage: self.stage.to_owned(),
            version,
            template_versions: mem::take(&mut self.selected_versions),
            connection: target.connection,
            roots: mem::take(&mut self.roots),
            nodes: graph.nodes,
            hooks: graph.hooks.map(Box::new),
            routines: graph.routines,
            depends_on: mem::take(&mut self.depends_on),
            promotion: environment.promotion.clone(),
            promoted_after,
            rollout: self.rollout(id, environment),
            targets_and_overrides: mem::take(&mut self.used_targets_and_overrides),
            safety_settings: SafetySettings {
                approval: environment.approval,
                deletion: environment.deletion_policy,
                max_deletes: environment.max_deletes.unwrap_or(DEFAULT_MAX_DELETES),
            },
            drift: environment.drift.clone(),
            values,
            templates: mem::take(&mut self.selected_templates),
            pinned_templates: mem::take(&mut self.pinned_templates),
            follows: self.follows,
            origin: spec.origin.clone(),
            other_specs: Vec::from_iter(mem::take(&mut self.other_specs)),
            fingerprint: OnceLock::new(),
        })
    }

    /// Adds an environment template's contexts and variables to the shared definitions, and takes its agents.
    pub(super) fn apply_environment_template(&mut self, declared: &'a Declared) {
        let spec = &*declared.spec;
        let Body::EnvironmentTemplate(template) = &spec.body else {
            return;
        };
        let level = Level::of_spec(spec);
        let mut definitions = mem::take(&mut self.shared_definitions);
        self.add_contexts(&mut definitions, &level, &template.contexts);
        definitions.add_variables(&level, &template.variables);
        self.shared_definitions = definitions;
        self.default_agents = named_agents(&template.agents, &template.agent_pools, &spec.origin.at("/spec"));
    }

    /// Adds the Environment's contexts and values to the shared definitions, and takes its agents if it names any.
    ///
    /// Returns the index of the first definition that is written in the Environment's own lists, after its contexts.
    fn apply_environment(&mut self, spec: &'a Spec, environment: &'a Environment) -> usize {
        let level = Level::of_spec(spec);
        let mut definitions = mem::take(&mut self.shared_definitions);
        self.add_contexts(&mut definitions, &level, &environment.contexts);
        let first_own_definition = definitions.count();
        definitions.add_variables(&level, &environment.variables);
        definitions.add_envs(&level, "envVars", &environment.env_vars);
        definitions.add_files(&level, &environment.files);
        self.shared_definitions = definitions;

        let agents = named_agents(&environment.agents, &environment.agent_pools, &spec.origin.at("/spec"));
        if !agents.is_empty() {
            self.default_agents = agents;
        }
        first_own_definition
    }

    /// Checks that the config file lets this stage and project use the connection, if anything could use it.
    fn check_connection_is_granted(&mut self, connection: &str, graph: &Graph, spec: &Spec) {
        let Some(config) = self.resolver.grants else {
            return;
        };
        let needs_grant = graph.has_tasks()
            || graph
                .managed()
                .any(|managed| managed.capabilities.uses_connection || connection != DEFAULT_CONNECTION);
        if needs_grant && let Err(error) = config.check_connection(connection, self.stage, self.project) {
            self.report(error.at(spec.origin.at("/spec/target")));
        }
    }

    fn check_drift_ignore_has_effect(&mut self, graph: &Graph, spec: &Spec, environment: &Environment) {
        let applies_objects = graph.managed().any(|managed| managed.capabilities.applies_objects);
        if !applies_objects && !environment.drift.ignore.is_empty() {
            let message = "`ignore` has no effect: no resource here applies Kubernetes objects";
            let warning =
                Diagnostic::warning(Code::IgnoredKey, message).help("in a module, use `lifecycle.ignore_changes`");
            self.report(warning.at(spec.origin.at("/spec/drift/ignore")));
        }
    }

    /// Returns the unevaluated value of each variable, which promotion compares between environments. A resource's own
    /// value counts only if no shared definition sets the variable.
    fn values_for_promotion(&self, nodes: &[Node]) -> BTreeMap<String, String> {
        let mut values = BTreeMap::new();
        for variable in nodes.iter().flat_map(|node| &node.variables) {
            values.insert(variable.name.clone(), plain(&variable.value));
        }
        for definition in self.shared_definitions.iter() {
            if definition.is_variable()
                && let Some(value) = definition.value
            {
                values.insert(definition.name.to_owned(), value.to_owned());
            }
        }
        values
    }

    /// Reports each name in `promotion.variables` that has no value.
    fn check_promotion_variables(&mut self, values: &BTreeMap<String, String>, spec: &Spec, environment: &Environment) {
        let Some(promotion) = &environment.promotion else {
            return;
        };
        for (index, name) in promotion.variables.iter().enumerate() {
            if !values.contains_key(name) {
                let error = unknown_variable(name, values.keys().map(String::as_str));
                self.report(error.at(spec.origin.at(format!("/spec/promotion/variables/{index}"))));
            }
        }
    }

    fn rollout(&self, id: &EnvId, environment: &Environment) -> Rollout {
        let max_parallel = environment.target.as_ref().and_then(|target| target.max_parallel);
        Rollout {
            copies: self.resolver.copies.get(&id.declared()).cloned().unwrap_or_default(),
            max_parallel: max_parallel.unwrap_or(1) as usize,
        }
    }
}
