//! Fills in the node of a managed resource, which is a resource that a provider applies.

use std::sync::Arc;

use super::Composer;
use super::agents::{NamedAgent, named_agents};
use super::entries::DraftNode;
use super::flows::{TaskSetBuilder, finish_flow};
use super::form::ResourceVariables;
use super::provider_settings::ProviderSettings;
use super::routines::RoutineOwner;
use crate::base::{CommitId, Json};
use crate::model::catalog::{OWN_SOURCE, Selected};
use crate::model::config::Ability;
use crate::model::plan::{ResolvedOverride, ResolvedVariable, TaskSet};
use crate::model::resolve::definitions::{Definitions, Level};
use crate::model::resolve::references::{self, LocatedReference};
use crate::model::resolve::resource_values::ValueRequest;
use crate::model::resolve::{Managed, NodeBody};
use crate::model::source::{Capabilities, ReadScope, Source};
use crate::model::spec::{Action, Body, HookPoint, Kind, ProviderId, ProviderKind, Spec};

/// What a resource template declares about a resource, or what an inline entry declares in its place.
struct ResourceDeclaration<'a> {
    settings: ProviderSettings<'a>,
    source: &'a Arc<Source>,
    definitions: Definitions<'a>,
    agents: Vec<NamedAgent>,
    actions: &'a [Action],
    /// The commit at which the version that contains the declaration was frozen.
    frozen_at: Option<CommitId>,
}

impl<'a> Composer<'_, 'a> {
    /// Fills in the node for an entry of `owner` that refers to a resource template or has a `provider` of its own.
    pub(super) fn fill_managed_node(&mut self, draft: &mut DraftNode<'a>, owner: &Selected<'a>) -> Option<()> {
        let entry = draft.entry;
        let owner_spec = &*owner.declared.spec;
        let mut declaration = match entry.provider {
            Some(provider) => inline_declaration(draft, owner, provider)?,
            None => self.template_declaration(draft, owner)?,
        };
        self.add_entry_definitions(&mut declaration.definitions, draft, owner_spec);

        let settings = &declaration.settings;
        let source = self
            .source_in_pull_request(settings.spec, entry)
            .unwrap_or(declaration.source);
        if let Some(collected) = &mut self.resource_variables {
            collected.push(ResourceVariables {
                resource: &entry.name,
                definitions: declaration.definitions.clone(),
                source,
            });
        }
        let provider = ProviderId::of(settings.provider, settings.options)?;
        let capabilities = (self.resolver.capabilities)(provider);

        let tasks = self.draft_resource_tasks(&declaration, draft, owner_spec);
        let flow = tasks.flow;
        let agent = self.choose_agent(
            &declaration.agents,
            required_ability(capabilities, &flow),
            &draft.anchor,
        );
        let routine_owner = RoutineOwner {
            entry,
            definitions: &declaration.definitions,
            agents: &declaration.agents,
        };
        draft.routines = self.draft_actions(settings.spec, declaration.actions, routine_owner);

        let mut options = settings.options_json(self.sealed_names());
        self.resolve_chart_repository(&mut options, settings)?;

        let mut references = references::in_json(&options, &|| settings.options_anchor());
        references.extend(references::in_source(source));
        references.extend(tasks.references);
        references.extend(kubeconfig_reference(draft));
        let overrides = if capabilities.applies_objects {
            self.find_overrides(entry, &settings.spec.metadata.labels, source, &mut references)
        } else {
            Vec::new()
        };
        references.extend(variables_in_status_messages(draft));

        let request = ValueRequest {
            resource_name: &entry.name,
            own_definitions: &declaration.definitions,
            source: Some(source),
            runs_programs: capabilities.runs_module || !flow.points.is_empty(),
        };
        let values = self.resolve_values(request, references);
        if has_unfetched_source(source, &overrides) {
            // Files that were not fetched could read any variable, so none may be reported as unused.
            self.used_shared_indexes.extend(0..self.shared_definitions.count());
        }

        let is_open = capabilities.runs_module && module_may_read_any_file(source, &flow, &values.env, &values.files);
        draft.node.flow = finish_flow(flow, &values.env, &values.files, &draft.anchor);
        draft.node.body = NodeBody::Managed(Managed {
            provider,
            capabilities,
            options,
            source: source.clone(),
            // Without a module, only the tasks use the environment variables and files, and the flow has its own copy.
            env: if capabilities.runs_module {
                values.env
            } else {
                Vec::new()
            },
            files: if capabilities.runs_module {
                values.files
            } else {
                Vec::new()
            },
            overrides,
            agent,
            cluster: entry.cluster.clone(),
            may_read_any_file: is_open,
            frozen_at: declaration.frozen_at,
        });
        draft.node.variables = values.variables;
        draft.node.variable_rules = values.variable_rules;
        draft.references = values.references;
        Some(())
    }

    /// Selects the entry's resource template, and copies the template's version and status messages to the node.
    fn template_declaration(
        &mut self,
        draft: &mut DraftNode<'a>,
        owner: &Selected<'a>,
    ) -> Option<ResourceDeclaration<'a>> {
        let entry = draft.entry;
        // A frozen environment template keeps the resource versions that it resolved to when it was frozen.
        let selected = match owner.frozen.and_then(|frozen| frozen.resolved.get(&entry.name)) {
            Some(pinned) => self.select_version(&pinned.template, Some(&pinned.version), &draft.anchor)?,
            None => self.select_template(
                Kind::ResourceTemplate,
                entry.refers_to(),
                entry.pinned_version(),
                &owner.declared.spec.id.project,
                &draft.anchor,
            )?,
        };
        let declared = selected.declared;
        let spec = &*declared.spec;
        let Body::ResourceTemplate(template) = &spec.body else {
            return None;
        };
        let frozen_at = frozen_commit(&selected);
        self.templates_by_entry.insert(entry.name.clone(), selected);

        let mut definitions = Definitions::default();
        self.add_resource_template_definitions(&mut definitions, spec, template);
        draft.node.version = template.version.clone();
        draft.add_status_messages(&spec.metadata.annotations, &spec.origin.at("/metadata/annotations"));

        let settings = ProviderSettings::of_template(spec, template);
        Some(ResourceDeclaration {
            agents: named_agents(&template.agents, &template.agent_pools, &settings.anchor),
            settings,
            source: declared.sources.get(OWN_SOURCE)?,
            definitions,
            actions: &template.actions,
            frozen_at,
        })
    }

    /// Adds the entry's contexts and variables, which are stronger than those of its template.
    fn add_entry_definitions(
        &mut self,
        definitions: &mut Definitions<'a>,
        draft: &DraftNode<'a>,
        owner_spec: &'a Spec,
    ) {
        let entry = draft.entry;
        let level = Level {
            label: format!("the resource `{}` of {}", entry.name, owner_spec.id).into(),
            spec: owner_spec,
            pointer: draft.anchor.pointer.clone(),
        };
        self.add_contexts(definitions, &level, &entry.contexts);
        definitions.add_variables(&level, &entry.variables);
    }

    /// Collects the tasks of the resource's declaration, followed by the hooks of its entry.
    fn draft_resource_tasks<'d>(
        &mut self,
        declaration: &'d ResourceDeclaration<'a>,
        draft: &DraftNode<'a>,
        owner_spec: &'a Spec,
    ) -> TaskSetBuilder<'d, 'a> {
        let entry = draft.entry;
        let mut tasks = TaskSetBuilder::new(&entry.name, &declaration.definitions, &declaration.agents);
        self.add_provider_tasks(&mut tasks, &declaration.settings);
        if let Some(hooks) = &entry.hooks {
            let provider = Some(declaration.settings.provider);
            self.add_hooks(&mut tasks, owner_spec, hooks, &draft.anchor.child("hooks"), provider);
        }
        self.link_tasks(&mut tasks);
        tasks
    }
}

/// Returns the declaration of an entry that has a `provider` of its own and no template.
fn inline_declaration<'a>(
    draft: &DraftNode<'a>,
    owner: &Selected<'a>,
    provider: ProviderKind,
) -> Option<ResourceDeclaration<'a>> {
    Some(ResourceDeclaration {
        settings: ProviderSettings {
            spec: &owner.declared.spec,
            provider,
            options: draft.entry.provider_options.as_ref(),
            template_hooks: None,
            anchor: draft.anchor.clone(),
        },
        source: owner.declared.sources.get(&draft.entry.name)?,
        definitions: Definitions::default(),
        agents: Vec::new(),
        actions: &[],
        frozen_at: frozen_commit(owner),
    })
}

fn frozen_commit(template: &Selected<'_>) -> Option<CommitId> {
    template.frozen?.commit.clone()
}

/// Returns what the resource's agent must be able to do. If a driver runs the module, the driver has its own agent.
fn required_ability(capabilities: &Capabilities, flow: &TaskSet) -> Ability {
    if capabilities.keeps_state_file && !has_driver(flow) {
        Ability::Program
    } else {
        Ability::Any
    }
}

fn has_driver(flow: &TaskSet) -> bool {
    !flow.tasks_at(HookPoint::Driver).is_empty()
}

/// Returns the reference that the entry's `cluster` implies, which is to that resource's `kubeconfig` output.
fn kubeconfig_reference(draft: &DraftNode<'_>) -> Vec<LocatedReference<'static>> {
    let Some(cluster) = &draft.entry.cluster else {
        return Vec::new();
    };
    let expression = format!("$(resource.{}.output.kubeconfig.value)$", Json::from(cluster.as_str()));
    references::in_text(&expression, &|| draft.anchor.child("cluster"))
}

/// Returns the `var` references in the entry's annotations and the template's status messages. The node needs those
/// variables in order to evaluate the messages.
fn variables_in_status_messages(draft: &DraftNode<'_>) -> Vec<LocatedReference<'static>> {
    let texts = draft.entry.annotations.values().chain(draft.node.messages.values());
    texts
        .flat_map(|text| references::in_text(text, &|| draft.anchor.clone()))
        .filter(|located| located.reference.root() == "var")
        .collect()
}

fn has_unfetched_source(source: &Source, overrides: &[ResolvedOverride<Json>]) -> bool {
    let mut override_sources = overrides.iter().filter_map(|overlay| overlay.source.as_ref());
    source.unfetched || override_sources.any(|source| source.unfetched)
}

/// Returns whether running a module may read files other than the known files of its source.
fn module_may_read_any_file(
    source: &Source,
    flow: &TaskSet,
    env: &[ResolvedVariable],
    files: &[ResolvedVariable],
) -> bool {
    match source.read_scope {
        ReadScope::AnyFile => true,
        ReadScope::Listed => false,
        // The module's code reads only known files, but other programs, arguments or code may take part in its plan.
        ReadScope::Known => {
            let has_other_programs = has_driver(flow) || flow.runs_program_before_plan(true);
            let has_extra_arguments = env.iter().any(|variable| variable.name.starts_with("TF_CLI_ARGS"));
            let has_extra_code = files
                .iter()
                .any(|file| file.name.contains(".tf") && !file.name.contains(".tfvars"));
            has_other_programs || has_extra_arguments || has_extra_code
        }
    }
}
