//! Connects the draft nodes into a graph, by `dependsOn` and by the outputs that their expressions read.

use std::collections::{BTreeMap, BTreeSet};

use super::Composer;
use super::entries::DraftNode;
use super::reference_checks::{check_cluster, unknown_resource};
use super::routines::DraftRoutine;
use crate::base::{Code, Diagnostic, graph};
use crate::model::catalog::Selected;
use crate::model::resolve::definitions::Definitions;
use crate::model::resolve::{Managed, Node, Routine};
use crate::model::spec::Workload;

/// The finished nodes of an environment.
pub(super) struct Graph {
    /// The resources. Each node comes after the nodes that it needs.
    pub nodes: Vec<Node>,
    /// The node for the hooks of the environment as a whole.
    pub hooks: Option<Node>,
    pub routines: Vec<Routine>,
}

impl Graph {
    pub fn managed(&self) -> impl Iterator<Item = &Managed> {
        self.nodes.iter().filter_map(Node::managed)
    }

    /// Returns whether any resource, hook or routine has a task.
    pub fn has_tasks(&self) -> bool {
        let routine_nodes = self.routines.iter().map(|routine| &routine.node);
        self.nodes
            .iter()
            .chain(&self.hooks)
            .chain(routine_nodes)
            .any(|node| node.flow.is_some())
    }
}

/// The draft of each resource, by entry name. An entry with errors maps to `None`, so that references to it are not
/// reported as unknown too.
pub(super) type DraftsByName<'a> = BTreeMap<&'a str, Option<DraftNode<'a>>>;

/// The names of the entries that each entry depends on.
type Dependencies<'a> = BTreeMap<&'a str, BTreeSet<&'a str>>;

/// Names the instances of resources. A dedicated resource has one for each workload, and any other resource has one.
struct InstanceNames<'a> {
    workloads: &'a [Workload],
    dedicated_entries: BTreeSet<&'a str>,
}

impl InstanceNames<'_> {
    fn is_dedicated(&self, entry_name: &str) -> bool {
        self.dedicated_entries.contains(entry_name)
    }

    /// Returns the name of the instance of an entry that a node of `workload` refers to.
    fn node_name(&self, entry_name: &str, workload: Option<&str>) -> String {
        match workload {
            Some(workload) if self.is_dedicated(entry_name) => format!("{entry_name}@{workload}"),
            _ => entry_name.to_owned(),
        }
    }
}

impl<'a> Composer<'_, 'a> {
    /// Builds the nodes that `owners` declare. The owners are the environment template, if any, and the Environment.
    /// Returns `None` if an entry could not be resolved or the resources form a cycle.
    pub(super) fn build_graph(&mut self, owners: &[Selected<'a>]) -> Option<Graph> {
        let drafts = self.draft_resources(owners);
        let dependencies = self.check_and_collect_dependencies(&drafts);

        let draft_hooks = self.draft_environment_hooks(owners);
        let environment_routines = self.draft_environment_routines(owners);
        let resource_routines = drafts.values().flatten().flat_map(|draft| &draft.routines);
        let draft_routines: Vec<&DraftRoutine<'a>> = environment_routines.iter().chain(resource_routines).collect();
        for draft in draft_hooks
            .iter()
            .chain(draft_routines.iter().map(|routine| &routine.node))
        {
            self.check_references(draft, &drafts);
        }

        let ordered_drafts = self.order_resources(&drafts, &dependencies)?;
        let names = self.instance_names(&ordered_drafts);
        let mut nodes = Vec::new();
        for draft in ordered_drafts {
            nodes.extend(self.instantiate(draft, &dependencies[draft.entry.name.as_str()], &names));
        }

        // Hooks and routines are not part of the order in which resources are applied.
        let no_dependencies = BTreeSet::new();
        let mut hooks = draft_hooks.map(|draft| build_instance(&draft, None, &no_dependencies, &names));
        let mut routine_instances = Vec::new();
        for draft in draft_routines {
            for node in self.instantiate(&draft.node, &no_dependencies, &names) {
                routine_instances.push((draft, node));
            }
        }

        let routine_nodes = routine_instances.iter_mut().map(|(_, node)| node);
        let all_nodes = nodes.iter_mut().chain(&mut hooks).chain(routine_nodes).collect();
        spread_sensitivity(all_nodes, &self.shared_definitions);

        let mut routines = Vec::new();
        for (draft, node) in routine_instances {
            routines.push(self.finish_routine(draft, node, &nodes));
        }
        Some(Graph { nodes, hooks, routines })
    }

    fn draft_resources(&mut self, owners: &[Selected<'a>]) -> DraftsByName<'a> {
        let mut drafts = DraftsByName::new();
        for owner in owners {
            let spec = &*owner.declared.spec;
            for (index, entry) in spec.resources().iter().enumerate() {
                let anchor = || spec.origin.at(format!("/spec/resources/{index}"));
                let draft = self.draft_node(owner, entry, anchor());
                let is_duplicate = drafts.insert(&entry.name, draft).is_some();
                if is_duplicate {
                    let message = format!("the template has a resource `{}` too", entry.name);
                    let error = Diagnostic::error(Code::DuplicateName, message).help("rename this one");
                    self.report(error.at(anchor()));
                }
            }
        }
        drafts
    }

    /// Checks what each resource refers to, and returns its dependencies. Entries with errors are left out.
    fn check_and_collect_dependencies(&mut self, drafts: &DraftsByName<'a>) -> Dependencies<'a> {
        let mut dependencies = Dependencies::new();
        for draft in drafts.values().flatten() {
            if let Err(error) = check_cluster(draft, drafts) {
                self.report(error);
            }

            let mut needed_entries = BTreeSet::new();
            for (index, dependency) in draft.entry.depends_on.iter().enumerate() {
                let name = dependency.name.as_str();
                if drafts.contains_key(name) {
                    needed_entries.insert(name);
                } else {
                    self.report(unknown_resource(name, drafts).at(draft.anchor.child("dependsOn").child(index)));
                }
            }

            self.check_references(draft, drafts);
            for located in &draft.references {
                if let Some(name) = located.resource_name()
                    && let Some((&entry_name, _)) = drafts.get_key_value(name)
                {
                    needed_entries.insert(entry_name);
                }
            }
            dependencies.insert(&draft.entry.name, needed_entries);
        }
        dependencies
    }

    /// Returns the drafts, each after its dependencies. Returns `None` if there is a cycle or any entry has errors.
    fn order_resources<'d>(
        &mut self,
        drafts: &'d DraftsByName<'a>,
        dependencies: &Dependencies<'a>,
    ) -> Option<Vec<&'d DraftNode<'a>>> {
        let order = match graph::order(dependencies) {
            Ok(order) => order,
            Err(cycle) => {
                if let Some(first) = &drafts[cycle[0]] {
                    let message = format!("resources need each other: {}", graph::show_cycle(&cycle));
                    let error = Diagnostic::error(Code::Cycle, message)
                        .help("remove a `dependsOn`, or an expression that reads an output");
                    self.report(error.at(first.anchor.clone()));
                }
                return None;
            }
        };
        if drafts.values().any(Option::is_none) {
            return None;
        }
        order.into_iter().map(|name| drafts[name].as_ref()).collect()
    }

    fn instance_names(&self, drafts: &[&DraftNode<'a>]) -> InstanceNames<'a> {
        let workloads = match self.environment {
            Some(environment) => environment.body.workloads.as_slice(),
            None => &[],
        };
        let dedicated_entries = drafts
            .iter()
            .filter(|draft| draft.is_dedicated())
            .map(|draft| draft.entry.name.as_str())
            .collect();
        InstanceNames {
            workloads,
            dedicated_entries,
        }
    }

    /// Builds a node for each workload if the draft belongs to a dedicated resource, and a single node otherwise.
    fn instantiate(
        &mut self,
        draft: &DraftNode<'a>,
        needed_entries: &BTreeSet<&str>,
        names: &InstanceNames<'_>,
    ) -> Vec<Node> {
        let name = &draft.node.name;
        if !names.is_dedicated(name) {
            return vec![build_instance(draft, None, needed_entries, names)];
        }
        if names.workloads.is_empty()
            && let Some(environment) = self.environment
        {
            let message = format!("the dedicated resource `{name}` has no instance, since there are no `workloads`");
            let warning = Diagnostic::warning(Code::NoWorkloads, message).help("list at least one workload");
            self.report(warning.at(environment.origin.at("/spec/workloads")));
        }
        names
            .workloads
            .iter()
            .map(|workload| build_instance(draft, Some(&workload.name), needed_entries, names))
            .collect()
    }
}

/// Builds one node from a draft, and translates the entry names that the draft refers to into node names.
fn build_instance(
    draft: &DraftNode<'_>,
    workload: Option<&str>,
    needed_entries: &BTreeSet<&str>,
    names: &InstanceNames<'_>,
) -> Node {
    let mut node = draft.node.clone();
    if let Some(workload) = workload {
        node.name = format!("{}@{workload}", node.name);
        node.workload = Some(workload.to_owned());
        for previous_name in &mut node.previous_names {
            *previous_name = format!("{previous_name}@{workload}");
        }
    }

    for needed in needed_entries {
        if workload.is_none() && names.is_dedicated(needed) {
            // A shared resource waits for every instance of a dedicated resource.
            for workload in names.workloads {
                node.needs.insert(names.node_name(needed, Some(&workload.name)));
            }
        } else {
            node.needs.insert(names.node_name(needed, workload));
        }
    }

    for located in draft.references.iter().chain(&draft.message_references) {
        if let Some(name) = located.resource_name() {
            node.referenced_nodes
                .insert(name.to_owned(), names.node_name(name, workload));
        }
    }
    let secret_names = draft
        .references
        .iter()
        .filter_map(|located| located.reference.under("secret"));
    node.secrets.extend(secret_names.map(str::to_owned));
    node
}

/// Marks a variable as sensitive in every node if it is sensitive anywhere, so that no resource shows a value that
/// another resource masks.
///
/// Variables count as the same if they have the same name, or if they have the same value from the same level. The
/// second case exists because selectors can send one value to several resources under different names.
fn spread_sensitivity(mut nodes: Vec<&mut Node>, shared_definitions: &Definitions<'_>) {
    let mut sensitive_names = BTreeSet::new();
    let mut sensitive_values = Vec::new();
    for variable in nodes.iter().flat_map(|node| &node.variables) {
        if variable.sensitive {
            sensitive_names.insert(variable.name.clone());
            sensitive_values.push((variable.level.clone(), variable.value.clone()));
        }
    }
    for definition in shared_definitions.iter() {
        if definition.sensitive {
            sensitive_names.insert(definition.name.to_owned());
        }
    }

    for variable in nodes.iter_mut().flat_map(|node| &mut node.variables) {
        variable.sensitive |= sensitive_names.contains(&variable.name)
            || sensitive_values
                .iter()
                .any(|(level, value)| *level == variable.level && *value == variable.value);
    }
}
