//! Keeps a run's in-memory record in step with what happens: an attempt begins, a resource ends, the run concludes.
//!
//! A sync and a preview share these functions. Only a sync saves the record afterwards.

use std::collections::BTreeSet;

use super::context::Run;
use super::job::Outcome;
use super::plan::settings;
use crate::base::Code;
use crate::model::plan::{Change, Outputs, Stop};
use crate::model::record::{EnvRecord, ResourceRecord, SETTINGS_ROW, State};
use crate::model::resolve::{Blueprint, Node, Wanted};
use crate::rules::retry::Retry;
use crate::rules::status::{self, Status};

/// The name of the row, and of the task journal, for an environment's own hooks.
pub const HOOKS: &str = "(hooks)";

/// The name under which the daemon itself appears in the audit log and to hooks.
pub const DAEMON: &str = "trueup";

/// Why a resource stopped, with the changes that it leaves undone.
pub struct Halt {
    pub stop: Stop,
    pub undone: Vec<Change>,
}

impl<T: Into<Stop>> From<T> for Halt {
    fn from(stop: T) -> Self {
        Self {
            stop: stop.into(),
            undone: Vec::new(),
        }
    }
}

/// Returns the row that shows a resource's status, and adds it if there is none.
pub fn row<'r>(record: &'r mut EnvRecord, name: &str) -> &'r mut ResourceRecord {
    let index = match record.resources.iter().position(|row| row.name == name) {
        Some(index) => index,
        None => {
            record.resources.push(ResourceRecord {
                name: name.to_owned(),
                ..ResourceRecord::default()
            });
            record.resources.len() - 1
        }
    };
    &mut record.resources[index]
}

/// Gives a row a new state, with no error and nothing waiting.
pub fn reset_row(row: &mut ResourceRecord, state: State, message: impl Into<String>) {
    row.state = state;
    row.message = message.into();
    row.error = None;
    row.waiting_changes.clear();
    row.plans.clear();
}

pub fn set_state(record: &mut EnvRecord, state: State, message: impl Into<String>) {
    record.state = state;
    record.message = message.into();
}

/// Drops what earlier actions asked for and Git has since overruled. Returns `false` if there is nothing to converge
/// to, because the environment's specs have errors or it is to stay as it is.
pub fn start_converging(run: &Run<'_>) -> bool {
    let mut record = run.record();
    match &run.want.wanted {
        Wanted::Present(declared) => {
            let work = &mut record.work;
            work.drop_outdated_action_values(declared);
            if !work.is_destroyed_by_action(declared) {
                work.destroyed_by_action = None;
            }
            work.forced_redeploys
                .retain(|name, _| name == HOOKS || declared.nodes.iter().any(|node| node.name == *name));
            work.replacements
                .retain(|name, _| work.forced_redeploys.contains_key(name));
            run.known().action_variables = work.current_action_values(declared);
        }
        Wanted::Removed(_) => record.work.destroyed_by_action = None,
        Wanted::Invalid(_) | Wanted::Kept => return false,
    }
    record.resources.retain(|row| row.name != SETTINGS_ROW);
    run.summary().outcome = Outcome::converging();
    true
}

/// Records that the environment is now working on what Git asks for. `blocked` says why it may not start yet.
pub fn begin_attempt(run: &Run<'_>, blocked: Option<Status>) {
    let fingerprint = run.want.wanted.fingerprint();
    let settings_need_approval = run
        .declared()
        .is_some_and(|declared| settings::need_approval(run, declared));
    let mut record = run.record();
    if record.rollback_requested_at.take().is_some() {
        record.attempted = None;
    }
    let is_new_attempt = record.attempted != fingerprint;
    // A retry keeps showing the last result, so that commit statuses do not flap.
    if is_new_attempt || blocked.is_some() {
        let status = blocked.unwrap_or_else(|| Status::new(State::InProgress, ""));
        set_state(&mut record, status.state, status.message);
        for row in &mut record.resources {
            row.waiting_changes.clear();
            row.plans.clear();
            row.details = None;
            if row.state == State::Waiting || (row.state.is_error() && is_new_attempt) {
                reset_row(row, State::Pending, "");
            }
        }
    }
    if is_new_attempt {
        record.attempted_commit = run.generation.commit(&run.want.stage).cloned();
    }
    record.attempted = fingerprint;
    record.attempted_modules_digest = run.generation.watched_modules_digest(run.id);
    record.stage = run.want.stage.clone();
    if let Some(declared) = run.declared() {
        record.declared_safety = declared.safety_settings;
        if !settings_need_approval {
            record.drift = declared.drift.clone();
        }
    }
}

/// Shows the environment as in progress, if it still says that it waits although none of its rows does.
pub fn stop_showing_wait(run: &Run<'_>) {
    let mut record = run.record();
    if record.state == State::Waiting && !record.resources.iter().any(|row| row.state.is_blocked()) {
        set_state(&mut record, State::InProgress, "");
    }
}

/// Makes the environment's own hooks due if a module must be applied again, as they are for any other change.
pub fn rerun_hooks_for_changed_modules(run: &Run<'_>) {
    let mut record = run.record();
    if record.has_module_changes() {
        record.work.hooks_completed_for = None;
    }
}

/// Tells the engine when to run again after `stop`, and returns the status that users see for it.
pub fn note_stop(run: &Run<'_>, stop: &Stop) -> Status {
    let mut summary = run.summary();
    let outcome = &mut summary.outcome;
    outcome.retry = [outcome.retry, Retry::after(stop)].into_iter().flatten().min();
    match stop {
        Stop::Wait { until: None, .. } => outcome.waits_for_others = true,
        Stop::Wait { until, .. } => outcome.wake_by(*until),
        Stop::Retry(error) | Stop::Fail(error) if error.code == Code::Disputed => outcome.waits_for_others = true,
        Stop::Superseded => summary.was_superseded = true,
        _ => {}
    }
    status::of_stop(stop, &run.redactor)
}

/// Shows in a resource's row that it stopped, and what it waits to do. `status` comes from `note_stop`.
pub fn record_halt(run: &Run<'_>, name: &str, halt: Halt, mut status: Status) {
    let was_cut_short = matches!(halt.stop, Stop::Superseded) && run.summary().applied.contains_key(name);
    let undone = run.mask(halt.undone);
    let mut record = run.record();
    let awaits_health = record
        .deployments
        .values()
        .any(|deployment| deployment.name == name && deployment.complete && !deployment.healthy);
    if was_cut_short && awaits_health {
        status.message = "applied; its health is not yet known".into();
    }
    // A resource can stop twice in one run, in its deploy and in its prune. The row shows the worse of the two.
    let row = row(&mut record, name);
    let worse = row.state.max(status.state);
    if status.state == worse || row.state == State::InProgress {
        row.state = status.state;
        row.message = status.message;
        row.error = status.error;
    }
    row.waiting_changes.extend(undone);
    row.plans.extend(halt.stop.awaited_plan());
}

/// Clears a resource's row. If the resource succeeded, its outputs become readable for the resources after it.
pub fn record_outputs(run: &Run<'_>, node: &Node, outputs: Option<&Outputs>) {
    let mut record = run.record();
    let row = row(&mut record, &node.name);
    reset_row(row, State::Success, "");
    if let Some(outputs) = outputs {
        row.version = node.version.clone();
        row.outputs = outputs.clone();
        run.known().outputs.insert(node.name.clone(), outputs.clone());
    }
}

/// Shows that a resource did not run, because the resource that it `needs` did not succeed.
pub fn record_skipped(run: &Run<'_>, name: &str, needs: &str) {
    reset_row(
        row(&mut run.record(), name),
        State::Pending,
        format!("it comes after `{needs}`"),
    );
}

/// Returns whether every resource of the blueprint has a row whose state passes `test`.
pub fn all_resources(run: &Run<'_>, blueprint: &Blueprint, test: impl Fn(State) -> bool) -> bool {
    let record = run.record();
    blueprint.nodes.iter().all(|node| {
        record
            .resources
            .iter()
            .any(|row| row.name == node.name && test(row.state))
    })
}

/// Clears the rows of resources that Git no longer declares, so that they show only how their removal goes.
pub fn reset_undeclared_rows(run: &Run<'_>) {
    let blueprint = run.blueprint();
    let mut record = run.record();
    let known = run.known();
    for row in &mut record.resources {
        let is_declared = blueprint.is_some_and(|blueprint| blueprint.nodes.iter().any(|node| node.name == row.name));
        if !is_declared && !known.outputs.contains_key(&row.name) {
            reset_row(row, State::Success, "");
            row.drift = Default::default();
        }
    }
}

pub fn count_as_applied(run: &Run<'_>, name: &str, changes: Vec<Change>) {
    if !changes.is_empty() {
        let changes = run.mask(changes);
        run.summary()
            .applied
            .entry(name.to_owned())
            .or_default()
            .extend(changes);
    }
}

/// Works out the environment's state from its rows, once every resource has had its turn.
///
/// `blueprint` is `None` if the environment is being destroyed. `gate` is what would keep a previewed one from starting.
pub fn conclude(run: &Run<'_>, blueprint: Option<&Blueprint>, gate: Option<Status>) {
    let mut record = run.record();
    tidy_rows(&mut record, blueprint.map_or(&[], |blueprint| &blueprint.nodes));
    let status = status::of_environment(&record.resources, gate);
    set_state(&mut record, status.state, status.message);
    let Some(blueprint) = blueprint else {
        return;
    };
    if is_fully_applied(run, &record, blueprint) {
        record_reached(run, &mut record, blueprint);
    }
    if record.state == State::Success {
        record.has_succeeded = true;
        record.failure = None;
        record.applied_safety = Some(blueprint.safety_settings);
        drop_unused_journals(&mut record);
    }
}

fn is_stopped_by_hooks(record: &EnvRecord) -> bool {
    record
        .resources
        .iter()
        .any(|row| row.name == HOOKS && row.state != State::Success)
}

/// Drops the rows of resources that have gone, and puts the rest in the blueprint's order.
fn tidy_rows(record: &mut EnvRecord, nodes: &[Node]) {
    let deployed: BTreeSet<&String> = record.deployments.values().map(|deployment| &deployment.name).collect();
    let position = |name: &str| nodes.iter().position(|node| node.name == name);
    let shows_hooks = is_stopped_by_hooks(record);
    record.resources.retain(|row| {
        position(&row.name).is_some()
            || deployed.contains(&row.name)
            || row.name == SETTINGS_ROW
            || (row.name == HOOKS && shows_hooks)
    });
    record
        .resources
        .sort_by_key(|row| position(&row.name).unwrap_or(usize::MAX));
}

/// Returns whether every resource of the blueprint is applied and healthy. A prune may still be waiting.
fn is_fully_applied(run: &Run<'_>, record: &EnvRecord, blueprint: &Blueprint) -> bool {
    let is_healthy = |id| {
        record
            .deployments
            .get(id)
            .is_some_and(|deployment| deployment.complete && deployment.healthy)
    };
    let has_all_outputs = run.known().outputs.len() == blueprint.nodes.len();
    let summary = run.summary();
    has_all_outputs && summary.deployments_in_use.iter().all(is_healthy) && !is_stopped_by_hooks(record)
}

fn record_reached(run: &Run<'_>, record: &mut EnvRecord, blueprint: &Blueprint) {
    if record.reached != Some(blueprint.fingerprint()) {
        record.commit = run.generation.commit(&run.want.stage).cloned();
        record.work.deployed_at = None;
    }
    record.applying = None;
    record.reached_cause = record.cause.clone();
    record.work.deployed_at.get_or_insert_with(|| run.store().now());
    record.reached = Some(blueprint.fingerprint());
    record.reached_modules_digest = run.generation.watched_modules_digest(run.id);
    record.version = blueprint.version.clone();
    record.uses = blueprint.template_versions.clone();
    record.depends_on = blueprint.depends_on.clone();
}

fn drop_unused_journals(record: &mut EnvRecord) {
    let deployments = &record.deployments;
    record
        .work
        .journals
        .retain(|name, _| !is_deployment_journal(name) || deployments.keys().any(|id| id.0 == *name));
}

/// Returns whether a task journal belongs to a resource. Such a journal is named by its deployment id, and the others
/// have names in parentheses, such as `(hooks)`.
pub fn is_deployment_journal(name: &str) -> bool {
    !name.starts_with('(')
}
