//! Gathers what the approval rule must know, and asks it whether a plan may be applied.

use super::reviewed;
use crate::base::Result;
use crate::model::plan::{Inputs, Plan};
use crate::model::record::RunMode;
use crate::model::spec::DeletionPolicy;
use crate::provider;
use crate::rules::{self, Approvals, ApprovedPlan, Situation};
use crate::sync::context::Run;
use crate::sync::progress::Halt;

/// Returns the situation of an ordinary change to a resource. Callers add what is special about their change.
pub fn situation<'s>(run: &Run<'s>, resource: &'s str, inputs: &Inputs) -> Situation<'s> {
    let record = run.record();
    let mut safety = record.safety_settings();
    let is_built_in_destroy = record
        .work
        .destroyed_by_action
        .as_ref()
        .is_some_and(|destroy| destroy.is_built_in);
    // Only a destroy that the specs declare may run unattended.
    if is_built_in_destroy && safety.deletion == DeletionPolicy::Destroy {
        safety.deletion = DeletionPolicy::default();
    }
    Situation {
        env: run.id,
        resource,
        inputs_digest: inputs.digest(),
        stateful: provider::capabilities(inputs.provider).is_stateful,
        safety,
        may_predate_state: false,
        restored: record.is_restored,
        replaces_deployment: false,
        connection_moved: false,
        removal: None,
        prune_count: 0,
        possible_new_owner: None,
        has_plan_review_hooks: inputs
            .workflow
            .as_ref()
            .is_some_and(|workflow| workflow.task_set.has_plan_review_hooks()),
        suspected_rename: None,
        unreviewed: Vec::new(),
        branch_rewound: run.mode == RunMode::FollowGit && run.generation.is_rewound(&run.want.stage),
    }
}

/// Returns the approvals and rejections that people have given. `approve_all` says whether `sync --yes` counts too.
pub fn given_approvals(run: &Run<'_>, approve_all: bool) -> Result<Approvals> {
    let approvals = run.store().approvals(run.id)?;
    Ok(Approvals {
        given: approvals.iter().map(|approval| approval.plan).collect(),
        rejections: run.store().rejections(run.id)?,
        approve_all,
    })
}

/// Returns the plan as approved if it needs no approval, or has one. Otherwise the halt carries its changes.
pub fn approve(run: &Run<'_>, plan: Plan, situation: &Situation<'_>, approve_all: bool) -> Result<ApprovedPlan, Halt> {
    // `--yes` must not destroy state that another environment, not yet applied, may be taking over.
    let may_be_taken_over = situation.stateful && situation.possible_new_owner.is_some();
    let approvals = given_approvals(run, approve_all && !may_be_taken_over)?;
    let undone = plan.changes.clone();
    let situation = Situation {
        unreviewed: reviewed::unreviewed_items(run, &plan, situation),
        ..situation.clone()
    };
    rules::approve(plan, &situation, run.store().digest_key(), &approvals).map_err(|stop| Halt { stop, undone })
}
