//! Hooks and other tasks to a flow: handlers put in place, and what they read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Composer;
use super::agents::{Choice, choice};
use crate::base::text::suggest;
use crate::base::{Anchor, Diagnostic, Json, graph};
use crate::config::Ability;
use crate::expr::{ROOTS, Reference};
use crate::plan::{self, Bound, Flow, Polling, Work};
use crate::resolve::references::{self, Read};
use crate::resolve::variables::{Class, Levels, Written, settle, unsealed};
use crate::spec::{
    Body, Handler, HandlerRef, Hooks, Kind, OnFailure, PollingConfig, ProviderKind, Spec, Task, TaskOptions,
    parse_duration,
};

const CURRENT: [&str; 7] = ["input", "output", "task", "status", "plan", "state", "error"];

/// A flow in the making.
pub(super) struct Draft<'r, 'a> {
    pub flow: Flow,
    /// What it reads of its surroundings.
    pub reads: Vec<Read<'a>>,
    /// The resource's name and levels; an environment's are empty.
    resource: &'r str,
    levels: &'r Levels<'a>,
    agents: &'r Choice,
    /// Each read of another task: the reader's point and name, and the other's name.
    links: Vec<(String, String, String, Read<'a>)>,
}

impl<'r, 'a> Draft<'r, 'a> {
    pub fn new(resource: &'r str, levels: &'r Levels<'a>, agents: &'r Choice) -> Self {
        Self { flow: Flow::default(), reads: Vec::new(), resource, levels, agents, links: Vec::new() }
    }

    /// Once the surroundings have their values.
    pub fn finish(flow: Flow, env: &[Bound], files: &[Bound], at: &Anchor) -> Option<Arc<Flow>> {
        let mut flow =
            Some(Flow { env: env.to_vec(), files: files.to_vec(), ..flow }).filter(|flow| !flow.points.is_empty())?;
        flow.reads.extend(
            env.iter()
                .chain(files)
                .flat_map(|bound| references::in_bound(bound, &|| at.clone()))
                .map(|read| read.reference),
        );
        Some(Arc::new(flow))
    }
}

impl<'a> Composer<'_, 'a> {
    /// `at` is the place of the key `hooks`.
    pub(super) fn add_hooks(
        &mut self,
        draft: &mut Draft<'_, 'a>,
        spec: &'a Spec,
        hooks: Option<&'a Hooks>,
        at: &Anchor,
        provider: Option<ProviderKind>,
    ) {
        for point in hooks.iter().flat_map(|hooks| hooks.points()) {
            let at = at.child(&point.pointer);
            if let Some((named, own)) = point.provider.zip(provider).filter(|(named, own)| !own.answers_to(named)) {
                let error = Diagnostic::error(
                    "invalid-value",
                    format!("hooks for `{named}` would never run, since the provider is `{own}`"),
                );
                self.found.push(error.help(format!("move them under `{own}`")).at(at.clone()));
            }
            self.add_tasks(draft, &point.name, spec, point.tasks, &at);
        }
    }

    pub(super) fn add_tasks(
        &mut self,
        draft: &mut Draft<'_, 'a>,
        point: &str,
        spec: &'a Spec,
        tasks: &'a [Task],
        at: &Anchor,
    ) {
        for (index, task) in tasks.iter().enumerate() {
            let at = at.child(index);
            if draft.flow.at(point).iter().any(|other| other.name == task.name) {
                let error =
                    Diagnostic::error("duplicate-name", format!("`{point}` has a task `{}` already", task.name));
                self.found.push(error.help("rename this one").at(at.clone()));
            }
            self.add_task(draft, point, spec, task, task.handler(), &at);
        }
    }

    /// `handler` comes with its key in the map at `at`.
    pub(super) fn add_task(
        &mut self,
        draft: &mut Draft<'_, 'a>,
        point: &str,
        spec: &'a Spec,
        task: &Task,
        handler: Option<(Kind, &str, &'a HandlerRef)>,
        at: &Anchor,
    ) -> Option<()> {
        let handler = match handler {
            Some((kind, key, named)) => Some(self.handler(kind, named, spec, &at.child(key))?),
            None => None,
        };
        let (options, options_at) = match &handler {
            Some((handler, _, at)) => (handler.config.options(), at.child("config")),
            None => (task.options.clone().unwrap_or_default(), at.child("options")),
        };
        let (options, config) = (with_secrets(&options), handler.as_ref().map(|(handler, ..)| &handler.config));
        let mut reads = references::in_task(&serde_json::to_value(&options).unwrap_or_default(), &options_at);
        let success =
            config.and_then(|config| config.success_condition.clone()).or_else(|| options.success_condition());
        let skip = task.skip_config.condition.clone();
        reads.extend(success.iter().chain(&skip).flat_map(|text| references::in_condition(text, at)));
        let mut outputs = handler.as_ref().map(|(handler, ..)| handler.outputs.clone()).unwrap_or_default();
        outputs.extend(task.outputs.clone());
        reads.extend(
            outputs
                .values()
                .flat_map(|output| references::in_json(output, &|| at.clone()))
                .map(|read| read.moved_to(at)),
        );
        let [inputs, env, files] = self.inputs(draft, point, &task.name, handler.as_ref(), &mut reads);
        let http = options.http.clone().unwrap_or_default();
        let (work, ability) = work_of(options);
        let own = Some(choice(&task.agents, &[], at)).filter(|own| !own.is_empty());
        let timeout =
            task.timeout_seconds.or(config.and_then(|config| config.timeout_seconds)).filter(|seconds| *seconds > 0);
        let task = plan::Task {
            name: task.name.clone(),
            agent: self.agent(own.as_ref().unwrap_or(draft.agents), ability, at),
            work,
            inputs,
            env,
            files,
            outputs,
            needs: task.depends_on.iter().map(|named| named.name.clone()).collect(),
            timeout: timeout.map(|seconds| Duration::from_secs(seconds.into())),
            retries: config.and_then(|config| config.max_retry_count).or(http.max_retry_count).unwrap_or_default(),
            polling: config
                .and_then(|config| config.polling_config.as_ref())
                .or(http.polling_config.as_ref())
                .and_then(polling_of),
            success,
            skip,
            once: task.execute_once,
            continues: task.on_failure == Some(OnFailure::Continue),
            skips_destroy: task.skip_config.skip_on_destroy,
        };
        self.sort_reads(draft, point, &task.name, &task.inputs, reads);
        draft.flow.points.entry(point.to_owned()).or_default().push(task);
        Some(())
    }

    /// With the spec that it is written in, and its place there.
    fn handler(
        &mut self,
        kind: Kind,
        named: &'a HandlerRef,
        spec: &'a Spec,
        at: &Anchor,
    ) -> Option<(&'a Handler, &'a Spec, Anchor)> {
        if let Some(data) = &named.data {
            return Some((data, spec, at.child("data")));
        }
        let (catalog, name, home) = (self.resolver.catalog, named.name.as_deref()?, &spec.id.project);
        // Rafay renamed the kind, and its files refer to either by either name.
        let other = if kind == Kind::Driver { Kind::WorkflowHandler } else { Kind::Driver };
        let exists = |kind: &Kind| !matches!(catalog.identify(*kind, name, home, at), Ok(None));
        let spec =
            &*self.keep(catalog.find([kind, other].into_iter().find(exists).unwrap_or(kind), name, home, at))?.spec;
        let Body::Handler(handler) = &spec.body else { return None };
        Some((handler, spec, spec.origin.at("/spec")))
    }

    /// A handler's own are the weakest. The levels of its user reach them by equal name, or by a `hook.` selector.
    fn inputs(
        &mut self,
        draft: &Draft<'_, 'a>,
        point: &str,
        task: &str,
        handler: Option<&(&'a Handler, &'a Spec, Anchor)>,
        reads: &mut Vec<Read<'a>>,
    ) -> [Vec<Bound>; 3] {
        let mut own = Levels::default();
        if let Some((handler, spec, at)) = handler {
            let written =
                Written { level: spec.id.to_string().into(), origin: &spec.origin, pointer: at.pointer.clone() };
            for (index, context) in handler.inputs.iter().enumerate() {
                self.add_context(&mut own, &written, context, &format!("inputs/{index}"), &spec.id.project);
            }
        }
        let mut by_name: BTreeMap<(Class, &str), Vec<_>> = BTreeMap::new();
        own.0
            .iter()
            .for_each(|definition| by_name.entry((definition.class, definition.name)).or_default().push(definition));
        let shared = self.shared.0.iter().enumerate().map(|(index, definition)| (Some(index), definition));
        for (index, definition) in draft.levels.0.iter().map(|definition| (None, definition)).chain(shared) {
            let declared =
                definition.names_in(draft.resource).filter(|name| by_name.contains_key(&(definition.class, name)));
            for name in declared.chain(definition.names_in_hook(point, task)).collect::<BTreeSet<_>>() {
                by_name.entry((definition.class, name)).or_default().push(definition);
                self.reached.extend(index);
            }
        }
        let (mut all, mut needs) = (BTreeMap::new(), BTreeMap::new());
        for ((class, name), definitions) in by_name {
            let required = definitions
                .iter()
                .find(|definition| definition.options.required)
                .filter(|_| self.environment.is_some());
            match (settle(name, &definitions), required) {
                (Ok(Some((bound, winner))), _) => {
                    let own = references::in_bound(&bound, &|| winner.anchor());
                    let others = own
                        .iter()
                        .filter_map(|read| input_of(&read.reference))
                        .map(|name| (Class::Variable, name.to_owned()));
                    needs.insert((class, name.to_owned()), others.collect::<BTreeSet<_>>());
                    reads.extend(own);
                    all.insert((class, name.to_owned()), bound);
                }
                (Ok(None), Some(definition)) => {
                    let error = Diagnostic::error(
                        "required-variable",
                        format!("the task `{task}` requires `{name}`, which has no value"),
                    );
                    self.found
                        .push(error.help("set a variable of that name where the task is used").at(definition.anchor()));
                }
                (settled, _) => self.found.extend(settled.err()),
            }
        }
        let order = graph::order(&needs).unwrap_or_else(|_| needs.into_keys().collect());
        [Class::Variable, Class::Env, Class::File]
            .map(|class| order.iter().filter(|key| key.0 == class).filter_map(|key| all.remove(key)).collect())
    }

    /// Reads of the task's own run are checked here, and the rest are left to the graph.
    pub(super) fn sort_reads(
        &mut self,
        draft: &mut Draft<'_, 'a>,
        point: &str,
        task: &str,
        inputs: &[Bound],
        reads: Vec<Read<'a>>,
    ) {
        for read in reads {
            let path: Vec<&str> = read.reference.0.iter().map(String::as_str).collect();
            let wrong = |what: &str, known: Vec<&str>| {
                let error = Diagnostic::error("unknown-reference", format!("a task cannot read `{}`", read.reference));
                read.blame(error.help(suggest(what, known, "see docs/hooks.md")))
            };
            let own = draft.flow.own.as_deref();
            let other = match path[..] {
                ["resource", _, "artifact", ..] => {
                    let error = Diagnostic::error("unsupported", "there is no workspace to download");
                    self.found.push(read.blame(error.help("the task runs in it; remove this")));
                    continue;
                }
                ["current", "task", other, ..] => other,
                ["resource", name, "task", other, ..] if Some(name) == own => other,
                ["resource", name, "output", ..] if Some(name) == own => continue,
                ["current", "input", name, ..]
                    if !self.lacks_context
                        && self.environment.is_some()
                        && inputs.iter().all(|input| input.name != name) =>
                {
                    self.found.push(wrong(name, inputs.iter().map(|input| input.name.as_str()).collect()));
                    continue;
                }
                ["current", key, ..] if !CURRENT.contains(&key) => {
                    self.found.push(wrong(key, CURRENT.to_vec()));
                    continue;
                }
                ["current" | "status", ..] => continue,
                [root, ..] if !ROOTS.contains(&root) => {
                    self.found.push(wrong(root, [&ROOTS[..], &["status"]].concat()));
                    continue;
                }
                _ => {
                    draft.flow.reads.insert(read.reference.clone());
                    draft.reads.push(read);
                    continue;
                }
            };
            draft.links.push((point.to_owned(), task.to_owned(), other.to_owned(), read));
        }
    }

    /// Reading a neighbour's output orders the two.
    pub(super) fn link_tasks(&mut self, draft: &mut Draft<'_, 'a>) {
        for (point, reader, other, read) in std::mem::take(&mut draft.links) {
            let names = || draft.flow.points.values().flatten().map(|task| task.name.as_str());
            if !names().any(|name| name == other) {
                let error = Diagnostic::error("unknown-reference", format!("there is no task `{other}`"));
                self.found.push(read.blame(error.help(suggest(&other, names(), "add it"))));
            }
            let Some(tasks) = draft
                .flow
                .points
                .get_mut(&point)
                .filter(|tasks| reader != other && tasks.iter().any(|task| task.name == other))
            else {
                continue;
            };
            tasks.iter_mut().filter(|task| task.name == reader).for_each(|task| _ = task.needs.insert(other.clone()));
            if let Err(cycle) =
                graph::order(&tasks.iter().map(|task| (task.name.clone(), task.needs.clone())).collect())
            {
                let error = Diagnostic::error("cycle", format!("tasks need each other: {}", graph::show_cycle(&cycle)));
                self.found.push(read.blame(error.help("remove a `dependsOn`, or this read")));
            }
        }
    }
}

fn input_of(reference: &Reference) -> Option<&str> {
    reference.segment(2).filter(|_| reference.under("current") == Some("input"))
}

fn work_of(options: TaskOptions) -> (Work, Ability) {
    match options {
        TaskOptions { container: Some(container), .. } => (Work::Container(Box::new(container)), Ability::Container),
        TaskOptions { script: Some(script), .. } => (Work::Script(script), Ability::Program),
        TaskOptions { http: Some(http), .. } => (Work::Http(Box::new(http)), Ability::Any),
        TaskOptions { notification: Some(notification), .. } => (Work::Mail(notification.email), Ability::Any),
        TaskOptions { approval, .. } => (Work::Approval(approval.unwrap_or_default().internal.emails), Ability::Any),
    }
}

fn polling_of(config: &PollingConfig) -> Option<Polling> {
    let duration = |text: &str| parse_duration(text).ok()?.to_std().ok();
    Some(Polling { repeat: duration(&config.repeat)?, until: duration(&config.until)? })
}

/// With each `sealed://NAME` as the expression that it stands for.
pub(super) fn with_secrets<T: Serialize + DeserializeOwned + Clone>(settings: &T) -> T {
    fn visit(json: &mut Json) {
        match json {
            Json::String(text) => *text = unsealed(text).unwrap_or_else(|| std::mem::take(text)),
            Json::Array(items) => items.iter_mut().for_each(visit),
            Json::Object(map) => map.values_mut().for_each(visit),
            _ => {}
        }
    }
    let mut json = serde_json::to_value(settings).unwrap_or_default();
    visit(&mut json);
    serde_json::from_value(json).unwrap_or_else(|_| settings.clone())
}
