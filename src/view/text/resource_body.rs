//! Formats what stands below a resource's heading: its outputs, its changes, its details and how to approve its plans.

use anstyle::Style;

use super::environments::Detail;
use super::style::{BOLD, CYAN, DIM, GREEN, RED, YELLOW, paint, push_line};
use crate::base::text::{count, plain};
use crate::model::plan::{Action, Change, count_by_action};
use crate::model::record::State;
use crate::view::{EnvView, ResourceView};

/// How many changes of one resource are listed when they need no attention.
const MAX_CHANGES_LISTED: usize = 40;

/// How many changes of one resource are listed at `Brevity::FewChanges`.
const FEW_CHANGES: usize = 5;

/// What is left out to keep a long text readable. Each step leaves out more than the one before.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Brevity {
    Everything,
    /// The diff of a create or a delete is left out, since it is only the whole object.
    NoWholeObjects,
    /// Diffs, outputs and details are left out.
    NoDiffs,
    /// Only the most dangerous changes of each resource are named.
    FewChanges,
}

impl Brevity {
    pub const ALL: [Self; 4] = [Self::Everything, Self::NoWholeObjects, Self::NoDiffs, Self::FewChanges];

    /// Says what is left out, or returns `None` if nothing is.
    pub fn omitted(self) -> Option<&'static str> {
        match self {
            Self::Everything => None,
            Self::NoWholeObjects => Some("the contents of what is created or deleted are left out"),
            Self::NoDiffs => Some("diffs, outputs and details are left out"),
            Self::FewChanges => Some("diffs, outputs, details and some changes are left out"),
        }
    }

    fn shows_diff_of(self, change: &Change) -> bool {
        match self {
            Self::Everything => true,
            Self::NoWholeObjects => !matches!(change.action, Action::Create | Action::Delete),
            Self::NoDiffs | Self::FewChanges => false,
        }
    }
}

pub fn push_resource_body(out: &mut String, env: &EnvView, resource: &ResourceView, detail: Detail, brevity: Brevity) {
    if brevity < Brevity::NoDiffs {
        for (name, value) in &resource.outputs {
            push_line(out, 4, &[paint(DIM, format!("{name} = {}", plain(value)))]);
        }
    }

    let needs_attention = resource.drifted || matches!(resource.state, State::Waiting | State::Held);
    if brevity == Brevity::FewChanges {
        push_some_changes(out, &resource.changes, FEW_CHANGES);
    } else if detail == Detail::Diffs || needs_attention {
        for change in &resource.changes {
            push_change(out, change, brevity);
        }
    } else {
        push_some_changes(out, &resource.changes, MAX_CHANGES_LISTED);
    }

    if brevity < Brevity::NoDiffs {
        for line in resource.details.as_deref().unwrap_or_default().lines() {
            push_line(out, 4, &[paint(DIM, line)]);
        }
    }
    for plan in &resource.plans {
        push_line(out, 4, &[paint(YELLOW, approval_hint(env, resource, plan))]);
    }
}

fn approval_hint(env: &EnvView, resource: &ResourceView, plan: &str) -> String {
    let Some(approval) = resource.approvals.iter().find(|approval| approval.plan == plan) else {
        return format!("to go ahead: trueup approve {} --plan {plan}", env.id());
    };
    let applied_by = if env.state == State::Suspended {
        format!("`trueup resume {}`", env.id())
    } else {
        "the next `trueup sync`".to_owned()
    };
    format!("plan {plan} is approved by {}; {applied_by} applies it", approval.by)
}

fn push_change(out: &mut String, change: &Change, brevity: Brevity) {
    push_change_heading(out, change);
    let shows_diff = brevity.shows_diff_of(change);
    // A note above a diff can be a warning, such as that data is lost, so it outlasts the diff.
    let is_note = |line: &&str| line.starts_with("@@ ") && !line.starts_with("@@ line ");
    let lines = change.diff.as_str().lines();
    for line in lines.take_while(|line| shows_diff || is_note(line)) {
        push_line(out, 8, &[paint(diff_line_style(line), line)]);
    }
}

/// Names at most `limit` changes. If there are more, it names the most dangerous, and counts the rest.
fn push_some_changes(out: &mut String, changes: &[Change], limit: usize) {
    let mut changes: Vec<&Change> = changes.iter().collect();
    if changes.len() > limit {
        changes.sort_by_key(|change| std::cmp::Reverse(change.action));
    }
    let unlisted = changes.split_off(limit.min(changes.len()));
    for change in changes {
        push_change_heading(out, change);
    }
    if unlisted.is_empty() {
        return;
    }
    let mut text = format!("and {}", count(unlisted.len(), "more change"));
    for ((action, verb), number) in count_by_action(unlisted.into_iter()) {
        if action.is_destructive() {
            text += &format!(", of which {number} {verb}");
        }
    }
    push_line(out, 4, &[paint(DIM, text)]);
}

fn push_change_heading(out: &mut String, change: &Change) {
    let (sign, colour) = match change.action {
        Action::Create => ('+', GREEN),
        Action::Adopt => ('*', CYAN),
        Action::Update => ('~', YELLOW),
        Action::Replace => ('!', RED),
        Action::Delete => ('-', RED),
    };
    let label = format!("{sign} {:7}", change.verb());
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
