//! Joins nodes into a graph, by `dependsOn` and by what their expressions read.

use std::collections::{BTreeMap, BTreeSet};

use super::Composer;
use super::entries::Loose;
use crate::base::text::suggest;
use crate::base::{Diagnostic, Result, Value, graph};
use crate::catalog::Selected;
use crate::expr::{Reference, Scope};
use crate::resolve::{Node, NodeBody, Routine};
use crate::source::ProviderId;

pub(super) struct Graph {
    /// In order.
    pub nodes: Vec<Node>,
    pub hooks: Option<Node>,
    pub routines: Vec<Routine>,
}

impl<'a> Composer<'_, 'a> {
    /// `None` if an entry or the graph has an error.
    pub(super) fn graph(&mut self, holders: &[Selected<'a>]) -> Option<Graph> {
        let mut all: BTreeMap<&str, Option<Loose<'a>>> = BTreeMap::new();
        for holder in holders {
            for (index, entry) in holder.declared.spec.resources().iter().enumerate() {
                if all.insert(&entry.name, self.loose(holder, index)).is_some() {
                    let error = Diagnostic::error(
                        "duplicate-name",
                        format!("the template has a resource `{}` too", entry.name),
                    );
                    self.found.push(
                        error.help("rename this one").at(holder
                            .declared
                            .spec
                            .origin
                            .at(format!("/spec/resources/{index}"))),
                    );
                }
            }
        }
        let mut needs: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
        for (name, loose) in all.iter().filter_map(|(name, loose)| Some((*name, loose.as_ref()?))) {
            self.found.extend(check_cluster(loose, &all));
            let own = needs.entry(name).or_default();
            for (index, named) in loose.entry.depends_on.iter().enumerate() {
                match all.get_key_value(named.name.as_str()) {
                    Some((other, _)) => drop(own.insert(other)),
                    None => self
                        .found
                        .push(unknown_resource(&named.name, &all).at(loose.at.child("dependsOn").child(index))),
                }
            }
            for (read, orders) in
                loose.reads.iter().map(|read| (read, true)).chain(loose.shown.iter().map(|read| (read, false)))
            {
                if let Err(error) = self.check_read(&read.reference, loose, &all) {
                    self.found.push(read.blame(error));
                }
                let other = read.reference.under("resource").and_then(|other| all.get_key_value(other));
                own.extend(other.filter(|_| orders).map(|(other, _)| *other));
            }
        }
        let (hooks, shared) = (self.environment_hooks(holders), self.environment_routines(holders));
        let routines: Vec<_> = shared.iter().chain(all.values().flatten().flat_map(|loose| &loose.routines)).collect();
        for loose in hooks.iter().chain(routines.iter().map(|routine| &routine.loose)) {
            for read in &loose.reads {
                let checked = self.check_read(&read.reference, loose, &all);
                self.found.extend(checked.err().map(|error| read.blame(error)));
            }
        }
        let order = graph::order(&needs).map_err(|cycle| {
            let error = Diagnostic::error("cycle", format!("resources need each other: {}", graph::show_cycle(&cycle)))
                .help("remove a `dependsOn`, or an expression that reads an output");
            self.found.extend(all[cycle[0]].as_ref().map(|first| error.at(first.at.clone())));
        });
        let order = order.ok().filter(|order| order.len() == all.len())?;
        let all: BTreeMap<&str, &Loose<'a>> =
            all.iter().filter_map(|(name, loose)| Some((*name, loose.as_ref()?))).collect();
        let mut nodes: Vec<Node> =
            order.iter().flat_map(|name| self.instances(all[name], &needs[name], &all)).collect();
        let (count, nothing) = (nodes.len(), BTreeSet::new());
        nodes.extend(hooks.iter().flat_map(|loose| self.instances(loose, &nothing, &all)));
        let mut owners = Vec::new();
        for routine in routines {
            let own = self.instances(&routine.loose, &nothing, &all);
            owners.extend(own.iter().map(|_| routine));
            nodes.extend(own);
        }
        spread_sensitivity(
            &mut nodes,
            self.shared.0.iter().filter(|shared| shared.sensitive).map(|shared| shared.name),
        );
        let mut others = nodes.split_off(count).into_iter();
        let hooks = hooks.and_then(|_| others.next());
        let routines = owners.into_iter().zip(others).map(|(routine, node)| self.aim(routine, node, &nodes)).collect();
        Some(Graph { nodes, hooks, routines })
    }

    fn instances(&mut self, loose: &Loose<'a>, needs: &BTreeSet<&str>, all: &BTreeMap<&str, &Loose<'a>>) -> Vec<Node> {
        let workloads = self.environment.as_ref().map_or(&[][..], |(environment, _)| &environment.workloads);
        let is_dedicated = |name: &str| all.get(name).is_some_and(|other| other.entry.resource_options.dedicated);
        let named = |name: &str, workload: Option<&str>| match workload.filter(|_| is_dedicated(name)) {
            Some(workload) => format!("{name}@{workload}"),
            None => name.to_owned(),
        };
        let every = || workloads.iter().map(|workload| Some(workload.name.as_str()));
        let own: Vec<Option<&str>> = if is_dedicated(&loose.node.name) { every().collect() } else { vec![None] };
        if let Some((_, at)) = self.environment.as_ref().filter(|_| own.is_empty()) {
            let message =
                format!("the dedicated resource `{}` has no instance, since there are no `workloads`", loose.node.name);
            self.found.push(
                Diagnostic::warning("no-workloads", message).help("list some").at(at.origin.at("/spec/workloads")),
            );
        }
        let instances = own.into_iter().map(|workload| {
            let mut node = Node {
                name: named(&loose.node.name, workload),
                workload: workload.map(str::to_owned),
                previous_names: loose
                    .node
                    .previous_names
                    .iter()
                    .map(|old| workload.map_or(old.clone(), |workload| format!("{old}@{workload}")))
                    .collect(),
                ..loose.node.clone()
            };
            for other in needs {
                match workload {
                    None if is_dedicated(other) => node.needs.extend(every().map(|workload| named(other, workload))),
                    _ => drop(node.needs.insert(named(other, workload))),
                }
            }
            for reference in loose.reads.iter().chain(&loose.shown).map(|read| &read.reference) {
                node.reads.extend(reference.under("resource").map(|other| (other.to_owned(), named(other, workload))));
            }
            node.secrets
                .extend(loose.reads.iter().filter_map(|read| read.reference.under("secret")).map(str::to_owned));
            node
        });
        instances.collect()
    }

    fn check_read(
        &mut self,
        reference: &Reference,
        loose: &Loose<'a>,
        all: &BTreeMap<&str, Option<Loose<'a>>>,
    ) -> Result<()> {
        let wrong = |message: String, help: &str| Err(Diagnostic::error("unknown-reference", message).help(help));
        let is_dedicated = loose.entry.resource_options.dedicated;
        match (reference.root(), reference.segment(1)) {
            ("var" | "resource" | "secret", None) => {
                wrong(format!("`{reference}` needs a name after it"), "write it as in `var.NAME`")
            }
            ("current", _) => wrong("`current` exists only in a task".into(), "read `var.NAME` instead"),
            ("workload", _) if !is_dedicated => {
                wrong("`workload` exists only in a dedicated resource".into(), "set `resourceOptions.dedicated: true`")
            }
            ("workload", Some(key)) if key != "name" => {
                wrong(format!("`workload` has no `{key}`"), "read `workload.name`")
            }
            ("secret", Some(name)) if self.environment.is_some() => match self.resolver.grants {
                Some(grants) => grants.check_secret(name, self.stage, self.project),
                None => Err(Diagnostic::notice(
                    "operator-supplies",
                    format!("the operator must supply the secret `{name}`"),
                )
                .help("add it under `secrets` in the operator's file; `validate --config` checks that")),
            },
            ("resource", Some(name)) => match all.get(name) {
                None => Err(unknown_resource(name, all)),
                Some(None) => Ok(()),
                Some(Some(other)) if other.entry.resource_options.dedicated && !is_dedicated => wrong(
                    format!("`{name}` has an instance for each workload, so a shared resource cannot read it"),
                    "make this resource dedicated too",
                ),
                Some(Some(other)) => check_output(reference, &other.node),
            },
            (root, _) => match self.roots.get(root) {
                Some(value) => {
                    let read = reference.read(&Scope::from([(root.to_owned(), Value::from(value.clone()))]));
                    read.map(drop).map_err(|error| {
                        if root == "target" {
                            error.context(format!("on the target `{}`", crate::base::json::text(&value["name"])))
                        } else {
                            error
                        }
                    })
                }
                None => Ok(()),
            },
        }
    }
}

fn check_cluster(loose: &Loose<'_>, all: &BTreeMap<&str, Option<Loose<'_>>>) -> Option<Diagnostic> {
    let other = all.get(loose.entry.cluster.as_deref()?)?.as_ref()?;
    let provider = |loose: &Loose<'_>| loose.node.managed().map(|managed| managed.provider);
    let fits = provider(loose).is_some_and(ProviderId::applies_objects) && provider(other) == Some(ProviderId::Cluster);
    let error = Diagnostic::error(
        "invalid-value",
        "`cluster` sends Kubernetes objects to a `system` resource of `kind: cluster`",
    );
    (!fits).then(|| error.help("name such a resource, or remove it").at(loose.at.child("cluster")))
}

fn check_output(reference: &Reference, node: &Node) -> Result<()> {
    let is_environment = matches!(node.body, NodeBody::Environment(_));
    let rest = match reference.segment(2) {
        Some("resource") if is_environment => reference.0.get(4..).unwrap_or_default(),
        _ => &reference.0[2..],
    };
    let help = format!("write resource.\"{}\".output.NAME.value", node.name);
    match rest {
        [output, _, value, ..] if output == "output" && value == "value" => {}
        [task, _, output, ..] if task == "task" && output == "output" => {}
        _ => {
            return Err(
                Diagnostic::error("unknown-reference", format!("`{reference}` is not an output's value")).help(help)
            );
        }
    }
    let known = node.variables.iter().map(|bound| bound.name.as_str());
    if matches!(node.body, NodeBody::Static) && !known.clone().any(|known| known == rest[1]) {
        let error =
            Diagnostic::error("unknown-reference", format!("the resource `{}` has no value `{}`", node.name, rest[1]));
        return Err(error.help(suggest(&rest[1], known, "add it to the Resource's `variables`")));
    }
    Ok(())
}

/// A value that one resource marks sensitive must not be shown through another that takes the same variable.
fn spread_sensitivity<'n>(nodes: &mut [Node], shared: impl Iterator<Item = &'n str>) {
    let own = nodes.iter().flat_map(|node| &node.variables).filter(|bound| bound.sensitive);
    let values: Vec<_> = own.clone().map(|bound| (bound.from.clone(), bound.value.clone())).collect();
    let names: BTreeSet<String> = own.map(|bound| bound.name.clone()).chain(shared.map(str::to_owned)).collect();
    for bound in nodes.iter_mut().flat_map(|node| &mut node.variables) {
        bound.sensitive |= names.contains(&bound.name)
            || values.iter().any(|(from, value)| *from == bound.from && *value == bound.value);
    }
}

fn unknown_resource<T>(name: &str, all: &BTreeMap<&str, T>) -> Diagnostic {
    Diagnostic::error("unknown-reference", format!("there is no resource `{name}` in this environment")).help(suggest(
        name,
        all.keys().copied(),
        "add it to `resources`",
    ))
}
