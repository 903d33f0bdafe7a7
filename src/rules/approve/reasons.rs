//! Decides which kind of approval a plan needs, and why.
//!
//! The reasons are tried in a fixed order, from the most serious. The user is shown the first reason that applies.

use super::{ApprovalKind, RemovalCause, Situation};
use crate::base::text::{count, list};
use crate::model::plan::{Action, Change, Goal, Plan};
use crate::model::resolve::RemovalRisk;
use crate::model::spec::{ApprovalMode, DeletionPolicy};

/// How many items a reason names before it only counts the rest.
const MAX_ITEMS_NAMED: usize = 3;
const MAX_UNREVIEWED_NAMED: usize = 5;
const MAX_DUPLICATE_RISKS_NAMED: usize = 5;

/// The approval that a plan needs.
pub(super) struct Requirement {
    pub kind: ApprovalKind,
    pub reason: String,
}

/// Returns the approval that a plan needs, or `None` if the plan may be applied without one.
pub(super) fn required_approval(plan: &Plan, situation: &Situation<'_>) -> Option<Requirement> {
    if let Some(reason) = reason_to_inspect(plan) {
        return Some(Requirement {
            kind: ApprovalKind::AfterInspection,
            reason,
        });
    }
    if let Some(reason) = reason_to_require_digest(plan) {
        return Some(Requirement {
            kind: ApprovalKind::ByDigest,
            reason,
        });
    }
    let reason = reason_to_wait(plan, situation)?;
    Some(Requirement {
        kind: ApprovalKind::Any,
        reason,
    })
}

/// Returns a reason if the plan might create something a second time.
fn reason_to_inspect(plan: &Plan) -> Option<String> {
    let risks: Vec<&String> = plan
        .changes
        .iter()
        .filter_map(|change| change.duplicate_risk.as_ref())
        .collect();
    if risks.is_empty() {
        return None;
    }
    Some(format!(
        "{}; look before you approve",
        list(risks, MAX_DUPLICATE_RISKS_NAMED)
    ))
}

/// Returns a reason if the plan deletes something that is protected or belongs to somebody else. Neither a setting nor
/// `sync --yes` allows that.
fn reason_to_require_digest(plan: &Plan) -> Option<String> {
    let mut protected_items = Vec::new();
    for change in &plan.changes {
        if let Some(reason) = &change.needs_digest {
            protected_items.push(format!("{} ({reason})", change.id));
        }
    }
    if protected_items.is_empty() {
        return None;
    }
    let items = list(protected_items, MAX_ITEMS_NAMED);
    Some(format!("it deletes {items}; only `approve --plan` lets it go ahead"))
}

/// Returns a reason if the plan needs an ordinary approval, which `sync --yes` can also give.
pub(super) fn reason_to_wait(plan: &Plan, situation: &Situation<'_>) -> Option<String> {
    if plan.changes.is_empty() {
        return None;
    }
    if let Some(reason) = reason_that_no_setting_waives(plan, situation) {
        return Some(reason);
    }

    let safety = situation.safety;
    if let Some(reason) = describe_environment_removal(situation) {
        // `deletionPolicy` decides about a whole environment. `approval: never` does not waive this wait.
        if safety.deletion != DeletionPolicy::Destroy {
            return Some(reason.to_owned());
        }
    } else if safety.approval != ApprovalMode::Never
        && let Some(reason) = reason_that_plan_is_destructive(plan, situation)
    {
        return Some(reason);
    }

    // A repair only restores what has already been approved.
    if safety.approval == ApprovalMode::Always && plan.goal != Goal::Repair {
        return Some("`approval` is `always`".to_owned());
    }
    None
}

/// Returns a reason if the plan may rest on a mistake or on incomplete knowledge. Such a plan waits regardless of
/// `approval` and `deletionPolicy`.
fn reason_that_no_setting_waives(plan: &Plan, situation: &Situation<'_>) -> Option<String> {
    let is_repair = plan.goal == Goal::Repair;
    let creates = plan.changes.iter().any(|change| change.action == Action::Create);
    let creates_stateful_item = creates && situation.stateful;

    if let Some(RemovalCause::Environment(Some(risk))) = situation.removal {
        return Some(describe_removal_risk(risk).to_owned());
    }
    if let Some(possible_owner) = &situation.possible_new_owner {
        return Some(format!("{possible_owner} might want what would be deleted"));
    }
    if situation.branch_rewound && !is_repair {
        return Some("the branch has gone back to an older signed commit".to_owned());
    }
    if creates && let Some(dropped_resource) = &situation.suspected_rename {
        return Some(format!(
            "{dropped_resource} and looks like the same one; `previousNames` would rename it"
        ));
    }
    if situation.connection_moved {
        return Some("the connection now leads to another place than at the last apply".to_owned());
    }
    if situation.may_predate_state && creates_stateful_item {
        return Some("the state folder is new, so what this creates may exist already".to_owned());
    }
    if situation.restored && (situation.removal.is_some() || is_repair || creates_stateful_item) {
        return Some("the state folder was restored from a backup, and may not know of all that exists".to_owned());
    }
    if let Some(items) = list_items(plan, |change| change.takes_over) {
        return Some(format!("it takes over, or deletes, what trueup did not make: {items}"));
    }
    plan.changes
        .iter()
        .find_map(|change| change.approval_reason)
        .map(str::to_owned)
}

/// Returns a reason if the plan can destroy something. `approval: never` waives these reasons.
fn reason_that_plan_is_destructive(plan: &Plan, situation: &Situation<'_>) -> Option<String> {
    if situation.replaces_deployment {
        return Some("the resource changes provider or target".to_owned());
    }
    if situation.removal == Some(RemovalCause::EmptyRender) {
        return Some("the source now renders nothing".to_owned());
    }

    let destroys_data = |change: &Change| change.loses_data || (situation.stateful && change.action.is_destructive());
    if let Some(items) = list_items(plan, destroys_data) {
        return Some(format!("it deletes or replaces {items}"));
    }

    if !situation.unreviewed.is_empty() {
        let items = list(&situation.unreviewed, MAX_UNREVIEWED_NAMED);
        return Some(format!(
            "it touches {items}, which the pull request's preview did not show"
        ));
    }

    let prunes_in_plan = plan.changes.iter().filter(|change| change.is_prune()).count();
    let prunes = prunes_in_plan.max(situation.prune_count);
    let max_deletes = situation.safety.max_deletes;
    if prunes > max_deletes as usize {
        return Some(format!(
            "it prunes {}, and `maxDeletes` is {max_deletes}",
            count(prunes, "item")
        ));
    }

    if plan.goal == Goal::Repair && situation.stateful && situation.has_plan_review_hooks {
        return Some("a repair runs none of the hooks that would judge it".to_owned());
    }
    None
}

/// Says why the whole environment is being removed, or returns `None` if it is not.
fn describe_environment_removal(situation: &Situation<'_>) -> Option<&'static str> {
    match situation.removal? {
        RemovalCause::DestroyAction => Some("an action or a schedule destroys the environment"),
        RemovalCause::Environment(_) if situation.env.target().is_some() => {
            Some("Git no longer asks for a copy on this target")
        }
        RemovalCause::Environment(_) => Some("the Environment was removed from Git"),
        RemovalCause::Pruned | RemovalCause::EmptyRender => None,
    }
}

fn describe_removal_risk(risk: RemovalRisk) -> &'static str {
    match risk {
        RemovalRisk::HistoryRewritten => "it was removed by a history rewrite",
        RemovalRisk::ManyRemoved => "more than three environments were removed at once",
        RemovalRisk::Hidden => "it was removed while .trueupignore or `source.path` began to hide specs",
        RemovalRisk::LastSpecInvalid => "it was removed after a change that never took effect",
        RemovalRisk::MaybeRenamed => "it may have been renamed, and not removed",
    }
}

/// Lists the items of the changes that satisfy `predicate`, or returns `None` if there are none.
fn list_items(plan: &Plan, predicate: impl Fn(&Change) -> bool) -> Option<String> {
    let ids: Vec<&String> = plan
        .changes
        .iter()
        .filter(|change| predicate(change))
        .map(|change| &change.id)
        .collect();
    if ids.is_empty() {
        None
    } else {
        Some(list(ids, MAX_ITEMS_NAMED))
    }
}
