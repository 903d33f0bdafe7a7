//! Supports the hooks of Helm and Argo CD, which are objects that are applied at a set point of a sync or a removal.
//!
//! Hooks are not in the inventory. Instead, one item for the whole release records which of them have run; see
//! `ReleaseRecord`. This file reads the hooks' annotations, `plan` decides which hooks are due, and `run` runs them.

mod plan;
mod record;
mod run;

use record::ReleaseRecord;

use super::object::{JOB, Key, Object, POD};
use super::session::ClusterSession;
use crate::base::Json;

const HELM_HOOK_ANNOTATION: &str = "helm.sh/hook";
const ARGO_HOOK_ANNOTATION: &str = "argocd.argoproj.io/hook";

/// The event for Argo CD's `Sync`, which Helm has no name for.
const SYNC_EVENT: &str = "sync";

/// The Helm events at which trueup runs hooks.
const HELM_EVENTS: [&str; 6] = [
    "pre-install",
    "post-install",
    "pre-upgrade",
    "post-upgrade",
    "pre-delete",
    "post-delete",
];

/// When a hook runs, relative to the resource's other objects.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Before,
    /// The hook runs together with the objects of its own order. This is Argo CD's `Sync`.
    During,
    After,
}

/// What is being done to the release.
#[derive(Clone, Copy, Default)]
enum Operation {
    #[default]
    Install,
    Upgrade,
    Delete,
}

/// Which hooks a plan runs. The default runs none.
#[derive(Default)]
pub struct HookPlan {
    operation: Operation,
    due_phases: Vec<Phase>,
    /// The record to save once the first phase has run. It is `None` if the plan leaves the record as it is.
    record: Option<ReleaseRecord>,
    /// The keys of the hooks that were ordinary objects of this resource until now.
    converted: Vec<Key>,
}

impl HookPlan {
    /// Returns the name of the event that a phase of this plan stands for, such as `pre-upgrade`.
    fn event(&self, phase: Phase) -> String {
        let operation = match self.operation {
            Operation::Install => "install",
            Operation::Upgrade => "upgrade",
            Operation::Delete => "delete",
        };
        match phase {
            Phase::Before => format!("pre-{operation}"),
            Phase::During => SYNC_EVENT.to_owned(),
            Phase::After => format!("post-{operation}"),
        }
    }
}

impl ClusterSession {
    /// Returns the hooks that the saved plan runs in a phase, in the order in which they run.
    fn due_hooks(&self, phase: Phase) -> Vec<&Object> {
        let plan = &self.saved_plan.hooks;
        if !plan.due_phases.contains(&phase) {
            return Vec::new();
        }
        let event = plan.event(phase);
        let mut due: Vec<&Object> = self.hooks.iter().filter(|hook| runs_at(hook, &event)).collect();
        due.sort_by_key(|hook| (weight(hook), hook.key.kind_rank(), &hook.key.name));
        due
    }
}

/// Returns whether an object has a Helm or Argo CD hook annotation.
pub fn is_hook(object: &Json) -> bool {
    hook_annotation(object).is_some()
}

/// Returns the events at which an object runs, or `None` if it is not a hook.
///
/// The events have Helm's names, and Argo CD's `Sync` is `sync`. An event that trueup never raises, such as `test`, is
/// left out, so the list may be empty.
pub fn events(object: &Json) -> Option<Vec<&'static str>> {
    let mut events = Vec::new();
    for name in hook_annotation(object)?.split(',') {
        match name.trim().to_lowercase().as_str() {
            "presync" => events.extend(["pre-install", "pre-upgrade"]),
            "sync" => events.push(SYNC_EVENT),
            "postsync" => events.extend(["post-install", "post-upgrade"]),
            "predelete" => events.push("pre-delete"),
            "postdelete" => events.push("post-delete"),
            "crd-install" => events.push("pre-install"),
            other => events.extend(HELM_EVENTS.into_iter().find(|event| *event == other)),
        }
    }
    Some(events)
}

fn hook_annotation(object: &Json) -> Option<&str> {
    let annotations = &object["metadata"]["annotations"];
    annotations[HELM_HOOK_ANNOTATION]
        .as_str()
        .or(annotations[ARGO_HOOK_ANNOTATION].as_str())
}

fn runs_at(hook: &Object, event: &str) -> bool {
    events(&hook.json).is_some_and(|events| events.contains(&event))
}

/// Returns the hook's Helm weight, or without one, its create order. The hook with the lowest value runs first.
fn weight(hook: &Object) -> i64 {
    let helm_weight = hook
        .annotation("helm.sh/hook-weight")
        .and_then(|weight| weight.trim().parse().ok());
    helm_weight.unwrap_or(hook.settings.create_order)
}

/// Returns whether the hook is a Job or a Pod, which is waited for until it ends. Any other hook is only applied.
fn runs_to_completion(hook: &Object) -> bool {
    matches!(hook.key.group_kind(), JOB | POD)
}
