//! Formats environments with their resources and changes, either as a status or as a plan.

use anstyle::Style;

use super::style::{BOLD, CYAN, DIM, GREEN, PLAIN, RED, YELLOW, paint, paint_unless_empty, push_line};
use crate::base::text::{count, plain};
use crate::model::plan::{Action, Change, count_by_action};
use crate::model::record::State;
use crate::view::controls::{ROLLED_BACK, shows_completed_rollback};
use crate::view::environment::QUEUED;
use crate::view::{EnvView, Report, ResourceView};

/// How many changes of one resource are listed when their diffs are not shown.
const MAX_CHANGES_LISTED: usize = 40;

// A plan uses these labels in place of `pending`, which would suggest that something is about to be applied.
const WOULD_CHANGE: &str = "would change";
const NOT_PLANNED: &str = "not planned";

/// How much of each change is shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// Diffs are shown only for resources that wait, are held, or have drifted.
    Brief,
    /// Every change is shown with its diff.
    Diffs,
}

/// What a list of environments describes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Subject {
    /// The list describes what is running.
    Status,
    /// The list describes what a sync would do.
    Plan,
}

/// Formats the status of each environment and its resources.
pub fn environments_text(report: &Report, detail: Detail) -> String {
    let subject = if report.observing {
        Subject::Plan
    } else {
        Subject::Status
    };
    list_environments(&report.environments, subject, detail)
}

/// Formats a plan: the environments and resources that would change, and then the totals.
pub fn plan_text(report: &Report) -> String {
    let affected: Vec<EnvView> = report
        .environments
        .iter()
        .filter(|env| env.state != State::Success)
        .map(with_affected_resources_only)
        .collect();
    let unchanged = report.environments.len() - affected.len();
    let totals = paint(BOLD, format!("Plan: {}", plan_totals(&affected, unchanged)));
    format!(
        "{}{totals}\n",
        list_environments(&affected, Subject::Plan, Detail::Diffs)
    )
}

/// Returns a copy of an environment without its unchanged resources, and without outputs.
fn with_affected_resources_only(env: &EnvView) -> EnvView {
    let mut env = env.clone();
    env.resources
        .retain(|resource| resource.state != State::Success || !resource.changes.is_empty());
    for resource in &mut env.resources {
        resource.outputs.clear();
    }
    env
}

fn plan_totals(affected: &[EnvView], unchanged: usize) -> String {
    let mut totals: Vec<String> = count_by_action(affected.iter().flat_map(EnvView::changes))
        .into_iter()
        .map(|(action, number)| format!("{number} to {}", action.verb()))
        .collect();
    let with_errors = affected.iter().filter(|env| env.state.is_error()).count();
    if with_errors > 0 {
        totals.push(format!("{} could not be planned", count(with_errors, "environment")));
    }
    if totals.is_empty() && !affected.is_empty() {
        totals.push("no changes".to_owned());
    }
    if unchanged > 0 || totals.is_empty() {
        totals.push(format!("{} unchanged", count(unchanged, "environment")));
    }
    totals.join(", ")
}

fn list_environments(envs: &[EnvView], subject: Subject, detail: Detail) -> String {
    let mut out = String::new();
    let env_width = envs
        .iter()
        .map(|env| env.id().to_string().len())
        .max()
        .unwrap_or_default();
    for env in envs {
        let heading = [
            paint(BOLD, format!("{:env_width$}", env.id().to_string())),
            paint_state(env.state, &env_state_label(env, subject), env.drifted),
            paint_unless_empty(DIM, &describe_revision(env, subject)),
            paint_unless_empty(PLAIN, env_message(env)),
        ];
        push_line(&mut out, 0, &heading);

        let resource_width = env
            .resources
            .iter()
            .map(|resource| resource.name.len())
            .max()
            .unwrap_or_default();
        for resource in &env.resources {
            let heading = [
                paint(PLAIN, format!("{:resource_width$}", resource.name)),
                paint_state(
                    resource.state,
                    &resource_state_label(resource, subject),
                    resource.drifted,
                ),
                paint_unless_empty(DIM, resource.version.as_deref().unwrap_or_default()),
                paint_unless_empty(PLAIN, &resource.message),
            ];
            push_line(&mut out, 2, &heading);
            push_resource_body(&mut out, env, resource, detail);
        }
    }
    out
}

fn env_state_label(env: &EnvView, subject: Subject) -> String {
    match (env.state, subject) {
        (State::Pending, Subject::Plan) if env.message == QUEUED => NOT_PLANNED.to_owned(),
        (State::Pending, Subject::Plan) => WOULD_CHANGE.to_owned(),
        // A plan ignores suspensions, so this state can only come from the record of a rollback.
        (State::Suspended, Subject::Plan) => ROLLED_BACK.to_owned(),
        (state, _) if shows_completed_rollback(state, &env.message) => ROLLED_BACK.to_owned(),
        (state, _) => state.to_string(),
    }
}

fn resource_state_label(resource: &ResourceView, subject: Subject) -> String {
    match (resource.state, subject) {
        (State::Pending, Subject::Plan) if resource.changes.is_empty() => NOT_PLANNED.to_owned(),
        (State::Pending, Subject::Plan) => WOULD_CHANGE.to_owned(),
        (state, _) => state.to_string(),
    }
}

fn paint_state(state: State, label: &str, drifted: bool) -> String {
    let colour = match state {
        State::Success => GREEN,
        State::Pending | State::InProgress => CYAN,
        State::Waiting | State::Suspended => YELLOW,
        State::Held | State::Failed => RED,
    };
    let mut text = paint(colour, label);
    if drifted {
        text += &paint(YELLOW, ", drifted");
    }
    text
}

/// Describes an environment's template version and commit, and says how they relate to what is running.
fn describe_revision(env: &EnvView, subject: Subject) -> String {
    let revision = match (&env.version, &env.commit) {
        (Some(version), Some(commit)) => format!("{version} at {}", commit.short()),
        // In a plan, a version without a commit is the version that Git declares, and may never have run.
        (Some(version), None) if subject == Subject::Plan => return format!("would run {version}"),
        (Some(version), None) => version.clone(),
        (None, Some(commit)) => commit.short().to_owned(),
        (None, None) => return String::new(),
    };
    if env.rollback.is_some() {
        // Until a rollback completes, the record names the revision that is being undone, which may no longer run.
        let is_partly_rolled_back = !matches!(env.state, State::Pending | State::Suspended);
        return if is_partly_rolled_back { String::new() } else { revision };
    }
    if env.state == State::Success {
        revision
    } else {
        // Next to a failure, a bare commit would look like the commit that failed.
        format!("last reached {revision}")
    }
}

/// Returns an environment's message, or nothing if it only repeats the message on one of its resources' lines.
fn env_message(env: &EnvView) -> &str {
    let repeats_a_resource = env
        .resources
        .iter()
        .any(|resource| !resource.message.is_empty() && env.message.ends_with(&format!(": {}", resource.message)));
    let describes_a_control = env.suspension.is_some() || env.rollback.is_some();
    if repeats_a_resource && !describes_a_control {
        ""
    } else {
        &env.message
    }
}

/// Appends a resource's outputs, its changes, its health details, and the commands that approve its plans.
fn push_resource_body(out: &mut String, env: &EnvView, resource: &ResourceView, detail: Detail) {
    for (name, value) in &resource.outputs {
        push_line(out, 4, &[paint(DIM, format!("{name} = {}", plain(value)))]);
    }

    let needs_attention = resource.drifted || matches!(resource.state, State::Waiting | State::Held);
    if detail == Detail::Diffs || needs_attention {
        for change in &resource.changes {
            push_change_heading(out, change);
            for line in change.diff.as_str().lines() {
                push_line(out, 8, &[paint(diff_line_style(line), line)]);
            }
        }
    } else {
        for change in resource.changes.iter().take(MAX_CHANGES_LISTED) {
            push_change_heading(out, change);
        }
        let unlisted = resource.changes.len().saturating_sub(MAX_CHANGES_LISTED);
        if unlisted > 0 {
            push_line(out, 4, &[paint(DIM, format!("and {}", count(unlisted, "more change")))]);
        }
    }

    for line in resource.details.as_deref().unwrap_or_default().lines() {
        push_line(out, 4, &[paint(DIM, line)]);
    }
    for plan in &resource.plans {
        let hint = if resource.approved_plans.contains(plan) {
            format!("plan {plan} is approved; the next `trueup sync` applies it")
        } else {
            format!("to go ahead: trueup approve {} --plan {plan}", env.id())
        };
        push_line(out, 4, &[paint(YELLOW, hint)]);
    }
}

fn push_change_heading(out: &mut String, change: &Change) {
    let (label, colour) = match change.action {
        Action::Create => ("+ create ", GREEN),
        Action::Adopt => ("* adopt  ", CYAN),
        Action::Update => ("~ update ", YELLOW),
        Action::Replace => ("! replace", RED),
        Action::Delete => ("- delete ", RED),
    };
    push_line(
        out,
        4,
        &[format!("{} {}", paint(colour.bold(), label), paint(BOLD, &change.id))],
    );
}

fn diff_line_style(line: &str) -> Style {
    match line.chars().next() {
        Some('+') => GREEN,
        Some('-') => RED,
        Some('@') => CYAN,
        _ => DIM,
    }
}

#[cfg(test)]
mod tests {
    use anstream::adapter::strip_str;

    use super::*;
    use crate::base::{CommitId, Digest, Timestamp};
    use crate::model::plan::MaskedDiff;
    use crate::model::record::Attribution;
    use crate::view::RollbackView;

    fn prod(state: State, version: &str) -> EnvView {
        EnvView {
            project: "default".into(),
            name: "prod".into(),
            state,
            version: Some(version.into()),
            ..EnvView::default()
        }
    }

    fn report_of(env: EnvView) -> Report {
        Report {
            environments: vec![env],
            ..Report::default()
        }
    }

    fn status_during_rollback(state: State, version: &str, message: &str) -> String {
        let rollback = RollbackView {
            attribution: Attribution {
                by: "ann".into(),
                reason: None,
                at: Timestamp::default(),
            },
            run: "r".into(),
            commit: None,
        };
        let env = EnvView {
            commit: Some(CommitId("abc".into())),
            message: message.into(),
            rollback: Some(rollback),
            ..prod(state, version)
        };
        strip_str(&environments_text(&report_of(env), Detail::Brief)).to_string()
    }

    #[test]
    fn a_plan_says_what_would_change_and_which_version_would_run() {
        let pending_resource = |name: &str, changes| ResourceView {
            name: name.into(),
            state: State::Pending,
            changes,
            ..ResourceView::default()
        };
        let update = Change::new(Action::Update, "x", MaskedDiff::default(), Digest::default());
        let env = EnvView {
            resources: vec![pending_resource("a", vec![update]), pending_resource("b", Vec::new())],
            ..prod(State::Pending, "v2")
        };
        assert_eq!(
            strip_str(&plan_text(&report_of(env))).to_string(),
            "prod  would change  would run v2\n  a  would change\n    ~ update  x\n  b  not planned\nPlan: 1 to update\n"
        );
    }

    #[test]
    fn a_completed_rollback_is_not_called_suspended() {
        assert_eq!(
            status_during_rollback(State::Suspended, "v1", "rolled back to run r by ann"),
            "prod  rolled back  v1 at abc  rolled back to run r by ann\n"
        );
    }

    #[test]
    fn a_suspension_after_a_rollback_is_called_suspended() {
        let text = status_during_rollback(State::Suspended, "v1", "suspended by bob; rolled back to run r by ann");
        assert!(text.starts_with("prod  suspended  v1 at abc"), "{text}");
    }

    #[test]
    fn an_unfinished_rollback_does_not_show_the_version_that_it_undoes() {
        assert_eq!(
            status_during_rollback(State::Waiting, "v2", "rolling back to run r by ann"),
            "prod  waiting  rolling back to run r by ann\n"
        );
    }
}
