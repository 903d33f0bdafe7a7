//! Formats environments with their resources and changes, either as a status or as a plan.

use super::length::{COMFORTABLE_LINES, Length, omission};
use super::resource_body::{Brevity, push_resource_body};
use super::style::{BOLD, CYAN, DIM, GREEN, PLAIN, RED, YELLOW, paint, paint_health, paint_unless_empty, push_line};
use super::tables::format_time;
use crate::base::text::{count, list};
use crate::model::plan::{Health, count_by_action};
use crate::model::record::State;
use crate::view::controls::{ROLLED_BACK, shows_completed_rollback};
use crate::view::environment::QUEUED;
use crate::view::{CommitView, EnvView, Report, ResourceView};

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
pub fn environments_text(report: &Report, detail: Detail, length: Length) -> String {
    let subject = if report.observing {
        Subject::Plan
    } else {
        Subject::Status
    };
    list_to_fit(&report.environments, subject, detail, length)
}

pub(super) fn status_of(envs: &[EnvView], detail: Detail, length: Length) -> String {
    list_to_fit(envs, Subject::Status, detail, length)
}

/// Formats a plan: the environments and resources that would change, and then the totals.
pub fn plan_text(report: &Report, length: Length) -> String {
    let affected: Vec<EnvView> = report
        .environments
        .iter()
        .filter(|env| env.state != State::Success || env.hook_results().next().is_some())
        .map(with_affected_resources_only)
        .collect();
    let unchanged = report.environments.len() - affected.len();
    let totals = paint(BOLD, format!("Plan: {}", plan_totals(&affected, unchanged)));
    format!(
        "{}{totals}\n",
        list_to_fit(&affected, Subject::Plan, Detail::Diffs, length)
    )
}

/// Formats the plan of a rollback, after a line for each checkpoint that it returns to.
pub fn rollback_plan_text(report: &Report, length: Length) -> String {
    let mut out = String::new();
    for env in &report.environments {
        for checkpoint in &env.checkpoints {
            let parts = [
                paint(BOLD, format!("{} would go back to run {}", env.id(), checkpoint.run)),
                paint_unless_empty(PLAIN, checkpoint.version.as_deref().unwrap_or_default()),
                paint_unless_empty(
                    PLAIN,
                    &checkpoint.cause.as_ref().map(describe_commit).unwrap_or_default(),
                ),
                paint_unless_empty(DIM, &list(&checkpoint.images, 5)),
            ];
            push_line(&mut out, 0, &parts);
        }
        for resource in env
            .resources
            .iter()
            .filter(|resource| resource.state == State::Success && !resource.message.is_empty())
        {
            push_line(
                &mut out,
                2,
                &[paint(PLAIN, format!("{}: {}", resource.name, resource.message))],
            );
        }
    }
    out + &plan_text(report, length)
}

/// Returns a copy of an environment without its unchanged resources, and without outputs.
fn with_affected_resources_only(env: &EnvView) -> EnvView {
    let mut env = env.clone();
    env.resources.retain(|resource| {
        resource.state != State::Success || !resource.changes.is_empty() || !resource.hooks.is_empty()
    });
    for resource in &mut env.resources {
        resource.outputs.clear();
    }
    env
}

fn plan_totals(affected: &[EnvView], unchanged: usize) -> String {
    let mut totals: Vec<String> = count_by_action(affected.iter().flat_map(EnvView::changes))
        .into_iter()
        .map(|((_, verb), number)| format!("{number} to {verb}"))
        .collect();
    let with_errors = affected.iter().filter(|env| env.state.is_error()).count();
    if with_errors > 0 {
        totals.push(format!("{} could not be planned", count(with_errors, "environment")));
    }
    let action_count = affected.iter().map(|env| env.queued.len()).sum();
    if action_count > 0 {
        totals.push(format!("{} to run", count(action_count, "action")));
    }
    if totals.is_empty() && !affected.is_empty() {
        totals.push("no changes".to_owned());
    }
    if unchanged > 0 || totals.is_empty() {
        totals.push(format!("{} unchanged", count(unchanged, "environment")));
    }
    totals.join(", ")
}

/// Lists environments in as much detail as fits.
fn list_to_fit(envs: &[EnvView], subject: Subject, detail: Detail, length: Length) -> String {
    let briefest = match length {
        Length::Short => Brevity::FewChanges,
        Length::EveryChange => Brevity::NoDiffs,
        Length::Full => Brevity::Everything,
    };
    let name_width = envs
        .iter()
        .map(|env| env.id().to_string().len())
        .max()
        .unwrap_or_default();
    let mut layout = Layout {
        subject,
        detail,
        brevity: Brevity::Everything,
        name_width,
    };
    let mut blocks: Vec<String> = Vec::new();
    for brevity in Brevity::ALL.into_iter().filter(|brevity| *brevity <= briefest) {
        layout.brevity = brevity;
        blocks = envs.iter().map(|env| layout.describe(env)).collect();
        if blocks.iter().map(|block| block.lines().count()).sum::<usize>() <= COMFORTABLE_LINES {
            break;
        }
    }

    let mut out = String::new();
    let mut lines = 0;
    let mut unlisted = Vec::new();
    for (env, block) in envs.iter().zip(blocks) {
        // An environment in trouble is listed in any case, until the text is cut as a whole.
        let is_in_trouble = env.state.is_error() || env.is_degraded() || env.drifted;
        if length == Length::Short && lines >= COMFORTABLE_LINES && !is_in_trouble {
            unlisted.push(env);
            continue;
        }
        lines += block.lines().count();
        out += &block;
    }
    if !unlisted.is_empty() {
        out += &omission(&format!("not listed: {}", count(unlisted.len(), "more environment")));
    } else if let Some(omitted) = layout.brevity.omitted() {
        out += &omission(omitted);
    }
    out
}

/// How each environment of one list is written.
struct Layout {
    subject: Subject,
    detail: Detail,
    brevity: Brevity,
    name_width: usize,
}

impl Layout {
    fn describe(&self, env: &EnvView) -> String {
        let Self {
            subject, name_width, ..
        } = *self;
        let mut out = String::new();
        let heading = [
            paint(BOLD, format!("{:name_width$}", env.id().to_string())),
            paint_state(
                env.state,
                &env_state_label(env, subject),
                env.drifted,
                env.notable_health(),
            ),
            paint_unless_empty(DIM, &describe_revision(env, subject)),
            paint_unless_empty(PLAIN, env_message(env)),
        ];
        push_line(&mut out, 0, &heading);
        for line in describe_trouble(env)
            .into_iter()
            .chain(env.matches.iter().map(|found| format!("has {found}")))
        {
            push_line(&mut out, 2, &[paint(DIM, line)]);
        }

        for queued in &env.queued {
            let effect = if queued.destroys {
                ", which destroys the environment"
            } else {
                ""
            };
            let line = format!("runs the action `{}` for {}{effect}", queued.action, queued.by);
            push_line(&mut out, 2, &[paint(if queued.destroys { RED } else { YELLOW }, line)]);
        }

        let resource_width = env
            .resources
            .iter()
            .map(|resource| resource.name.len())
            .max()
            .unwrap_or_default();
        for resource in &env.resources {
            let health = resource.health.filter(|_| !resource.health_message.is_empty());
            // A failure's message has the reason already.
            let health_message = if resource.state == State::Failed {
                ""
            } else {
                &resource.health_message
            };
            let heading = [
                paint(PLAIN, format!("{:resource_width$}", resource.name)),
                paint_state(
                    resource.state,
                    &resource_state_label(resource, subject),
                    resource.drifted,
                    health,
                ),
                paint_unless_empty(DIM, resource.version.as_deref().unwrap_or_default()),
                paint_unless_empty(PLAIN, &resource.message),
                paint_unless_empty(PLAIN, health_message),
            ];
            push_line(&mut out, 2, &heading);
            for hook in &resource.hooks {
                let (colour, result) = match &hook.failure {
                    Some(failure) => (if hook.blocks { RED } else { YELLOW }, format!("failed: {failure}")),
                    None => (GREEN, "passed".to_owned()),
                };
                push_line(
                    &mut out,
                    4,
                    &[paint(colour, format!("the hook `{}` {result}", hook.name))],
                );
                for line in hook.output.lines() {
                    push_line(&mut out, 6, &[paint(PLAIN, line)]);
                }
            }
            push_resource_body(&mut out, env, resource, self.detail, self.brevity);
        }
        out
    }
}

/// Returns the lines that say since when an environment is in trouble, and which commits are behind that.
fn describe_trouble(env: &EnvView) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(since) = env.failing_since {
        lines.push(format!("failing since: {} UTC", format_time(since)));
    } else if !env.state.is_error() {
        return lines;
    }
    if let Some(error) = &env.last_error {
        lines.push(format!("last error: {error}"));
    }
    let last_healthy_commit = env.last_healthy.as_ref().map(|commit| &commit.commit);
    if let Some(cause) = env
        .cause
        .as_ref()
        .filter(|cause| Some(&cause.commit) != last_healthy_commit)
    {
        lines.push(format!("cause: {}", describe_commit(cause)));
    }
    if let Some(last_healthy) = &env.last_healthy {
        lines.push(format!("last healthy: {}", describe_commit(last_healthy)));
    }
    lines
}

fn describe_commit(view: &CommitView) -> String {
    match (&view.subject, &view.author) {
        (Some(subject), Some(author)) => format!("{} {subject} ({author})", view.commit.short()),
        _ => view.commit.short().to_owned(),
    }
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

fn paint_state(state: State, label: &str, drifted: bool, health: Option<Health>) -> String {
    let colour = match state {
        State::Success => GREEN,
        State::Pending | State::InProgress => CYAN,
        State::Waiting | State::Suspended => YELLOW,
        State::Held | State::Failed => RED,
    };
    let mut text = paint(colour, label);
    if let Some(health) = health {
        text += if health == Health::Unknown { ", health " } else { ", " };
        text += &paint_health(health);
    }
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
    } else if env.last_healthy.is_some() {
        // The lines below the heading name the commits.
        env.version
            .iter()
            .map(|version| format!("last reached {version}"))
            .collect()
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

#[cfg(test)]
mod tests {
    use anstream::adapter::strip_str;

    use super::*;
    use crate::base::{CommitId, Digest, Timestamp};
    use crate::model::plan::{Action, Change, MaskedDiff};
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
        strip_str(&environments_text(&report_of(env), Detail::Brief, Length::Short)).to_string()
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
            strip_str(&plan_text(&report_of(env), Length::Short)).to_string(),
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
