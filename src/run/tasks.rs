//! Runs the tasks at one point, in their order. The journal has each that has ended, so that it is not run again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use chrono::Utc;
use serde_json::json;

use super::{Run, in_graph_order, locked};
use crate::base::{Diagnostic, Digest, Json, Result, Value};
use crate::exec::Workspace;
use crate::expr::{Condition, Scope};
use crate::plan::tasks::{readable, set};
use crate::plan::{Action, OWN_TASKS, Outputs, Plan, Stop, Surroundings, Task, Work, Workflow};
use crate::provider::{Cx, Place};
use crate::record::Attempt;
use crate::spec::Email;
use crate::task::{self, Job};
use crate::vault::random_id;

pub const DEPLOY: &str = "deploy";
pub const DESTROY: &str = "destroy";

/// The tasks of one deploy, destroy or action.
pub struct Tasks {
    pub workflow: Workflow,
    pub journal: String,
    /// `deploy`, `destroy`, or the action's name.
    pub action: String,
    /// An attempt at anything else is forgotten.
    pub goal: Digest,
    pub by: String,
    pub cx: Cx,
    pub scene: Mutex<Scene>,
}

/// What the run has come to so far.
#[derive(Clone, Default)]
pub struct Scene {
    pub workspace: Option<Arc<Workspace>>,
    /// It is the provider's too, and these variables name its files there.
    pub shared: Option<BTreeMap<String, String>>,
    /// Its digest, and what tasks read of it.
    pub plan: Option<(Digest, Json)>,
    /// The resource's own: the last ones, until there are new ones.
    pub outputs: Option<Outputs>,
    /// Empty after a success.
    pub error: Option<String>,
}

impl Scene {
    pub fn show(&mut self, plan: &Plan, masked: &[crate::plan::Change]) {
        let mut shown = json!({"changes": masked});
        for action in [Action::Create, Action::Adopt, Action::Update, Action::Replace, Action::Delete] {
            shown[crate::base::text::plain(&json!(action))] =
                masked.iter().filter(|change| change.action == action).count().into();
        }
        let changes: Vec<_> =
            plan.changes.iter().map(|change| (&change.id, change.action, change.fingerprint)).collect();
        self.plan = Some((Digest::of(&changes), shown));
    }

    fn state(&self) -> &'static str {
        self.error.as_ref().map_or("inprogress", |error| if error.is_empty() { "success" } else { "failed" })
    }
}

impl Run<'_> {
    pub(super) fn attempt_of(&self, journal: &str, goal: Digest) -> Option<Attempt> {
        locked(&self.record).work.journals.get(journal)?.attempt.clone().filter(|attempt| attempt.goal == goal)
    }

    /// Begins the attempt if need be, changes it, and returns it.
    pub(super) fn update_attempt(&self, tasks: &Tasks, change: impl FnOnce(&mut Attempt)) -> Result<Attempt> {
        let mut attempt = match self.attempt_of(&tasks.journal, tasks.goal) {
            Some(attempt) => attempt,
            None => Attempt {
                goal: tasks.goal,
                id: random_id()?,
                by: tasks.by.clone(),
                outputs: self.inherited(tasks),
                ..Attempt::default()
            },
        };
        change(&mut attempt);
        self.update(|record| {
            record.work.journals.entry(tasks.journal.clone()).or_default().attempt = Some(attempt.clone())
        })?;
        Ok(attempt)
    }

    /// A destroy needs what the tasks made, even in a deploy that never ended.
    fn inherited(&self, tasks: &Tasks) -> BTreeMap<String, Outputs> {
        let last = locked(&tasks.scene).outputs.clone().into_iter().flatten().filter_map(|(name, value)| match value {
            Value::Map(outputs) => Some((name, outputs)),
            _ => None,
        });
        let unfinished =
            locked(&self.record).work.journals.get(&tasks.journal).and_then(|journal| journal.attempt.clone());
        last.chain(unfinished.into_iter().flat_map(|attempt| attempt.outputs))
            .filter(|_| tasks.action == DESTROY)
            .collect()
    }

    pub(super) fn close_attempt(&self, journal: &str) -> Result<()> {
        if locked(&self.record).work.journals.get(journal).is_none_or(|own| own.attempt.is_none()) {
            return Ok(());
        }
        self.update(|record| {
            record.work.journals.get_mut(journal).into_iter().for_each(|own| own.attempt = None);
            record.work.journals.retain(|_, own| own.attempt.is_some() || !own.once.is_empty());
        })
    }

    pub(super) async fn run_point(&self, tasks: &Tasks, point: &str) -> Result<(), Stop> {
        let all = tasks.workflow.flow.at(point);
        let reverses = point == OWN_TASKS && tasks.action == DESTROY && tasks.workflow.flow.reverses;
        let needs = |task: &Task| match reverses {
            true => {
                all.iter().filter(|other| other.needs.contains(&task.name)).map(|other| other.name.clone()).collect()
            }
            false => task.needs.clone(),
        };
        let (graph, stops): (Vec<(&Task, BTreeSet<String>)>, _) =
            (all.iter().map(|task| (task, needs(task))).collect(), Mutex::new(Vec::new()));
        let step = |(task, _): &'_ (&'_ Task, BTreeSet<String>)| {
            let (task, stops) = ((*task).clone(), &stops);
            async move { self.run_task(tasks, point, &task).await.map_err(|stop| locked(stops).push(stop)).is_ok() }
        };
        in_graph_order(&graph, |(task, needs)| (&task.name, needs), step).await;
        let weight = |stop: &Stop| match stop {
            Stop::Fail(_) | Stop::Retry(_) => 0,
            Stop::Held { .. } => 1,
            Stop::Superseded => 2,
            _ => 3,
        };
        let worst = locked(&stops).drain(..).min_by_key(weight);
        worst.map_or(Ok(()), Err)
    }

    async fn run_task(&self, tasks: &Tasks, point: &str, task: &Task) -> Result<(), Stop> {
        let (attempt, scene) = (self.update_attempt(tasks, |_| {})?, locked(&tasks.scene).clone());
        let (name, label) = (format!("{point}/{}", task.name), label(point, task));
        // One that judges a plan must see each plan, and one that readies a workspace must ready each.
        let step = point.split_once('.').map_or(point, |(_, step)| step);
        let entry = match step {
            "plan.after" | "apply.before" | "destroy.before" => {
                format!("{name}/{}", scene.plan.as_ref().map(|(digest, _)| *digest).unwrap_or_default())
            }
            _ => format!("{name}/{}", scene.state()),
        };
        let readies = ["init.before", "init.after", "plan.before"].contains(&step)
            && scene.shared.is_some()
            && task.work.is_program();
        let once =
            locked(&self.record).work.journals.get(&tasks.journal).and_then(|journal| journal.once.get(&name).cloned());
        let once = once.filter(|_| task.once);
        if attempt.done.contains(&entry) && (!readies || once.is_some()) {
            return Ok(());
        }
        let key = self.store().digest_key.digest(&(&attempt.id, &entry));
        let ran = match once {
            Some(outputs) => Ok(Some(outputs)),
            None => self.carry_out_task(tasks, point, task, (&attempt, &entry, key)).await,
        };
        let outputs = match ran {
            Ok(outputs) => outputs.map(|outputs| self.guard(outputs)),
            Err(Stop::Fail(error) | Stop::Retry(error)) if task.continues => {
                tasks.cx.warn(&format!("{label} failed, and the rest go on: {}", error.message));
                None
            }
            Err(Stop::Fail(error) | Stop::Retry(error)) => return Err(error.context(format!("{label} failed")).into()),
            Err(stop) => return Err(stop),
        };
        if let Some(outputs) = outputs.clone().filter(|_| task.once) {
            locked(&self.record).work.journals.entry(tasks.journal.clone()).or_default().once.insert(name, outputs);
        }
        self.update_attempt(tasks, |attempt| {
            attempt.done.insert(entry);
            attempt
                .outputs
                .extend(outputs.filter(|outputs| !outputs.is_empty()).map(|outputs| (task.name.clone(), outputs)));
        })?;
        Ok(())
    }

    /// `None` if it is skipped.
    async fn carry_out_task(
        &self,
        tasks: &Tasks,
        point: &str,
        task: &Task,
        (attempt, entry, key): (&Attempt, &str, Digest),
    ) -> Result<Option<Outputs>, Stop> {
        let (workflow, cx, label) = (&tasks.workflow, &tasks.cx, label(point, task));
        if task.skips_destroy && tasks.action == DESTROY {
            cx.note(&format!("{label} is skipped on destroy"));
            return Ok(None);
        }
        let scope = self.task_scope(tasks, attempt);
        let around = Surroundings::of(&workflow.flow, task, scope.clone());
        around.iter().flat_map(Surroundings::values).for_each(|value| self.redactor.learn(value));
        // What it would read need not exist if it is skipped.
        let judge = |text: &String| {
            Condition::parse_checked(text)?.judge(around.as_ref().map_or(&scope, |around| &around.scope))
        };
        if let Some(verdict) = task.skip.as_ref().map(judge).transpose()?.filter(|verdict| verdict.holds) {
            let reason = verdict.reason.map(|reason| format!(": {}", reason.expose_text())).unwrap_or_default();
            cx.note(&format!("{label} is skipped{reason}"));
            return Ok(None);
        }
        let around = around?;
        cx.tools.config.agent(&task.agent, crate::config::Ability::Any, &cx.stage, &cx.env.project).map(drop).or_else(
            |error| {
                if task.agent == crate::config::DEFAULT_AGENT { Ok(()) } else { Err(error) }
            },
        )?;
        if let Work::Approval(emails) = &task.work {
            return self
                .await_approval(tasks, task, (emails, &around), (entry, key), &label)
                .await
                .map(|()| Some(Outputs::new()));
        }
        self.store().check_writable()?;
        locked(&self.tally).has_run_tasks = true;
        cx.note(&format!("running {label}"));
        let workspace = task.work.is_program().then(|| self.workspace_of(tasks)).transpose()?;
        let name = format!("{point}/{}", task.name);
        let place = workspace.as_deref().map(|workspace| Place {
            workspace,
            dir: &workflow.source.dir,
            connection: &workflow.connection,
            name: &name,
        });
        let key = key.to_string()[..32].to_owned();
        let (told, files) = told(tasks, point, &key, &around.scope, workspace.as_deref());
        let gives_outputs = !(tasks.action == DESTROY && point == OWN_TASKS);
        Job { task, around, key, place, told, files, gives_outputs, cx }.perform().await.map(Some)
    }

    pub(super) fn task_scope(&self, tasks: &Tasks, attempt: &Attempt) -> Scope {
        let (mut scope, scene) = (tasks.workflow.scope.clone(), locked(&tasks.scene).clone());
        let of_tasks =
            attempt.outputs.iter().map(|(name, outputs)| (name, Value::map([("output", Value::Map(outputs.clone()))])));
        let of_tasks = Value::map(of_tasks);
        set(&mut scope, &["trigger", "payload", "action"], tasks.action.as_str().into());
        set(&mut scope, &["trigger", "payload", "username"], attempt.by.as_str().into());
        set(&mut scope, &["current", "task"], of_tasks.clone());
        set(&mut scope, &["current", "state"], scene.state().into());
        set(&mut scope, &["current", "error"], scene.error.as_deref().unwrap_or_default().into());
        set(&mut scope, &["current", "plan"], scene.plan.map_or(Value::Unknown, |(_, shown)| shown.into()));
        if let Some(own) = &tasks.workflow.flow.own {
            let known = scene.outputs.as_ref().map_or(Value::map([("output", Value::Unknown)]), readable);
            set(&mut scope, &["resource", own], known);
            set(&mut scope, &["resource", own, "task"], of_tasks);
        }
        scope
    }

    fn workspace_of(&self, tasks: &Tasks) -> Result<Arc<Workspace>> {
        let mut scene = locked(&tasks.scene);
        if let Some(workspace) = &scene.workspace {
            return Ok(workspace.clone());
        }
        let workspace = tasks.cx.tools.runner.workspace()?;
        tasks.cx.lay_out(&workspace, &tasks.workflow.source)?;
        Ok(scene.workspace.insert(Arc::new(workspace)).clone())
    }

    /// An approval task. Its key is the digest to approve.
    async fn await_approval(
        &self,
        tasks: &Tasks,
        task: &Task,
        (emails, around): (&[String], &Surroundings),
        (entry, key): (&str, Digest),
        label: &str,
    ) -> Result<(), Stop> {
        let mut is_new = false;
        let attempt = self.update_attempt(tasks, |attempt| {
            is_new = !attempt.asked.contains_key(entry);
            attempt.asked.entry(entry.to_owned()).or_insert_with(Utc::now);
        })?;
        let deadline = task.timeout.map(|timeout| attempt.asked[entry] + timeout);
        let given = self.store().approvals(self.id)?.into_iter().find(|approval| approval.plan == key);
        if deadline.is_some_and(|deadline| given.map_or_else(Utc::now, |approval| approval.at) > deadline) {
            let error = Diagnostic::error("task-failed", "nobody approved it in time");
            return Err(error.help("`trueup run ENV deploy` asks again, and so does a commit").into());
        }
        let Err(stop) = self.approvals(true)?.judge(key, label.to_owned(), false) else {
            return Ok(self.use_approval(key, &tasks.cx)?);
        };
        self.wake_at(deadline);
        if is_new && !emails.is_empty() {
            let receivers = emails
                .iter()
                .map(|written| Ok(around.text("emails", written)?.expose_text()))
                .collect::<Result<_>>()?;
            let (env, plan) = (self.id, key.short());
            let subject = format!("{env} waits for approval");
            let body = format!(
                "{env} waits at {label}.\n\n  trueup status {env}\n  trueup approve {env} --plan {plan}\n  trueup reject {env} --plan {plan}\n"
            );
            if let Err(error) =
                task::send(&Email { receivers, subject, body, ..Email::default() }, &key.to_string(), &tasks.cx).await
            {
                tasks.cx.warn(&format!("the approvers were not told: {error}"));
            }
        }
        Err(stop)
    }
}

fn label(point: &str, task: &Task) -> String {
    if point == OWN_TASKS { format!("the task `{}`", task.name) } else { format!("the {point} hook `{}`", task.name) }
}

/// What a program is told of its run: variables, and the contents of files.
fn told(
    tasks: &Tasks,
    point: &str,
    key: &str,
    scope: &Scope,
    workspace: Option<&Workspace>,
) -> (BTreeMap<String, String>, BTreeMap<String, String>) {
    let (cx, scene) = (&tasks.cx, locked(&tasks.scene).clone());
    let root = workspace
        .map(|workspace| workspace.source_path(&crate::base::RepoPath::root()).display().to_string())
        .unwrap_or_default();
    let variables = [
        ("PROJECT", &*cx.env.project),
        ("ENVIRONMENT", &cx.env.name),
        ("RESOURCE", if cx.resource.starts_with('(') { "" } else { &cx.resource }),
        ("ACTION", &tasks.action),
        ("POINT", point),
        ("STATE", scene.state()),
        ("ERROR", scene.error.as_deref().unwrap_or_default()),
        ("IDEMPOTENCY_KEY", key),
        ("WORKSPACE", &root),
    ];
    let variables = variables.map(|(name, value)| (format!("TRUEUP_{name}"), value.to_owned()));
    let root = |name: &str| scope.get(name).map(Value::expose).unwrap_or_default();
    let (current, outputs) = (root("current"), scene.outputs.clone().map(|outputs| Value::Map(outputs).expose()));
    let inputs = json!({"var": root("var"), "input": current["input"], "task": current["task"], "output": outputs});
    let files = [("TRUEUP_INPUTS", Some(inputs)), ("TRUEUP_PLAN", scene.plan.map(|(_, shown)| shown))];
    let files = files.into_iter().filter_map(|(name, content)| Some((name.to_owned(), content?.to_string())));
    (variables.into_iter().chain(scene.shared.unwrap_or_default()).collect(), files.collect())
}
