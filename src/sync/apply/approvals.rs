//! Uses up approvals, drops those that no plan waits for, and explains those that a new plan has outdated.

use super::writer::Writer;
use crate::base::{Digest, Result};
use crate::model::plan::{Change, Plan, Stop};
use crate::model::record::{Approval, EnvRecord, OutdatedApproval, ResourceRecord, RunMode, State, plan_audit_details};
use crate::provider::ResourceContext;
use crate::rules::{ApprovalKind, ApprovedPlan, Situation, outdated_approval};
use crate::sync::plan::approval;
use crate::sync::progress::{Halt, row};

/// The name under which an approval by `sync --yes` is recorded.
const BLANKET_APPROVER: &str = "sync --yes";

/// Returns the plan as approved if it needs no approval, or has one.
pub fn approve(writer: &Writer<'_>, plan: Plan, situation: &Situation<'_>) -> Result<ApprovedPlan, Halt> {
    writer.store.check_not_rewound()?;
    approval::approve(writer.run, plan, situation, writer.approve_all)
}

/// Stops offering a plan for approval or rejection. Fails if somebody has rejected it since it was approved.
pub fn commit_to(writer: &Writer<'_>, plan: Digest) -> Result<(), Stop> {
    let _no_decisions_meanwhile = writer.store.lock_decisions();
    let approvals = approval::given_approvals(writer.run, writer.approve_all)?;
    approvals.check(plan, "its approval was withdrawn".to_owned(), ApprovalKind::Any)?;
    writer.update(|record| record.stop_awaiting_plan(plan))?;
    Ok(())
}

/// Removes a plan's approval from the store, and adds it to this run's record.
pub fn use_up(writer: &Writer<'_>, plan: Digest, changes: &[Change], cx: &ResourceContext) -> Result<(), Stop> {
    commit_to(writer, plan)?;
    let mut stored = None;
    writer.store.update_approvals(writer.run.id, |approvals| {
        stored = approvals.extract_if(.., |approval| approval.plan == plan).last();
    })?;
    let approval = match stored {
        Some(approval) => approval,
        None => {
            let details = plan_audit_details(
                plan,
                &cx.resource,
                &writer.run.mask(changes.to_vec()),
                "an approval task",
            );
            writer.audit(BLANKET_APPROVER, "approve", details)?;
            Approval {
                plan,
                by: BLANKET_APPROVER.into(),
                at: writer.store.now(),
            }
        }
    };
    cx.record(&format!("approved by {}", approval.by));
    writer.run.summary().approvals.push(approval);
    Ok(())
}

/// Explains what has changed wherever a new plan waits in place of an approved plan. `before` is the record as this run
/// found it.
pub fn explain_outdated(writer: &Writer<'_>, before: &EnvRecord) -> Result<()> {
    let run = writer.run;
    for approval in writer.store.approvals(run.id)? {
        let Some(old_row) = before
            .resources
            .iter()
            .find(|row| row.awaited_plans().any(|plan| *plan == approval.plan))
        else {
            continue;
        };
        let outdated = describe_if_outdated(&approval, old_row, &run.record());
        if let Some(outdated) = outdated {
            run.log(&format!("{}: {}", old_row.name, outdated.message));
            writer.update(|record| row(record, &old_row.name).outdated_approval = Some(outdated))?;
        }
    }
    Ok(())
}

fn describe_if_outdated(approval: &Approval, old_row: &ResourceRecord, record: &EnvRecord) -> Option<OutdatedApproval> {
    let new_row = record.resources.iter().find(|row| row.name == old_row.name)?;
    let plans: Vec<Digest> = new_row.awaited_plans().copied().collect();
    let is_kept_for_hooks = record
        .work
        .attempts()
        .any(|attempt| attempt.approved_plans.contains(&approval.plan));
    if plans.is_empty() || plans.contains(&approval.plan) || is_kept_for_hooks {
        return None;
    }
    let changed = outdated_approval::describe_difference(&old_row.awaited_changes(), &new_row.awaited_changes());
    let message = format!("the approval by {} has lapsed, since {changed}", approval.by);
    Some(OutdatedApproval { plans, message })
}

/// Drops the approvals and rejections of plans that no longer wait. They must not count if the same plan comes up again.
pub fn drop_stale(writer: &Writer<'_>) -> Result<()> {
    let run = writer.run;
    let was_superseded = run.summary().was_superseded;
    let record = run.record();
    if record.state == State::InProgress || was_superseded || run.mode == RunMode::Suspended {
        return Ok(());
    }
    let kept_for_hooks = record.work.attempts().flat_map(|attempt| &attempt.approved_plans);
    let awaited: Vec<&Digest> = record.awaited_plans().chain(kept_for_hooks).collect();
    writer.store.update_approvals(run.id, |approvals| {
        approvals.retain(|approval| awaited.contains(&&approval.plan))
    })?;
    // A failure hides the plan that waited, and a rejection of that plan must outlast the failure.
    if record.state == State::Failed {
        return Ok(());
    }
    writer.store.update_rejections(run.id, |rejections| {
        rejections.retain(|rejection| awaited.contains(&&rejection.plan))
    })
}
