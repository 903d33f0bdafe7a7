//! Decides whether a plan may be applied, or must first be approved by a person.

mod reasons;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use crate::base::{Digest, DigestKey, EnvId, Result};
use crate::model::plan::{Plan, Stop};
use crate::model::record::Rejection;
use crate::model::resolve::{RemovalRisk, SafetySettings};

/// A plan that may be applied. Only `approve` can make one, and a provider applies nothing else.
pub struct ApprovedPlan {
    plan: Plan,
    approval: Option<Digest>,
}

impl ApprovedPlan {
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Returns the digest of the approval that applying this plan uses up, or `None` if the plan needed no approval.
    pub fn approval(&self) -> Option<Digest> {
        self.approval
    }
}

/// The approvals and rejections that people have given for an environment's plans.
#[derive(Default)]
pub struct Approvals {
    /// The digests of the approved plans.
    pub given: BTreeSet<Digest>,
    pub rejections: Vec<Rejection>,
    /// Whether `sync --yes` approves every plan that accepts `ApprovalKind::Any`.
    pub approve_all: bool,
}

/// The kind of approval that a plan needs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ApprovalKind {
    /// Any approval is enough, including `sync --yes`.
    Any,
    /// The approval must name the plan's digest.
    ByDigest,
    /// The approval must name the plan's digest, and the approver must inspect the target first. The environment is
    /// held until then.
    AfterInspection,
}

impl Approvals {
    /// Checks that the plan with this digest has an approval of the given kind, and has not been rejected. `why` is the
    /// reason that the plan needs approval, and becomes the message of the stop.
    pub fn check(&self, digest: Digest, why: String, kind: ApprovalKind) -> Result<(), Stop> {
        if let Some(rejection) = self.rejections.iter().find(|rejection| rejection.plan == digest) {
            let why = match &rejection.reason {
                Some(reason) => format!("rejected by {} ({reason}): {why}", rejection.by),
                None => format!("rejected by {}: {why}", rejection.by),
            };
            return Err(Stop::ExplicitApproval { digest, why });
        }
        if self.given.contains(&digest) {
            return Ok(());
        }
        match kind {
            ApprovalKind::Any if self.approve_all => Ok(()),
            ApprovalKind::Any | ApprovalKind::ByDigest => Err(Stop::Approval { digest, why }),
            ApprovalKind::AfterInspection => Err(Stop::ExplicitApproval { digest, why }),
        }
    }
}

/// Why a plan removes items.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RemovalCause {
    /// Git no longer declares the items, or the resource that they belong to.
    Pruned,
    /// Git still declares the resource, but its source renders no items at all.
    EmptyRender,
    /// Git no longer declares the environment. A risk means that the removal may be an accident.
    Environment(Option<RemovalRisk>),
    /// Git still declares the environment, but an action or a schedule destroys it.
    DestroyAction,
}

/// The facts, other than the plan itself, that decide whether a plan needs approval.
#[derive(Clone, Debug)]
pub struct Situation<'a> {
    pub env: &'a EnvId,
    pub resource: &'a str,
    /// The digest of the inputs that the plan was made from.
    pub inputs_digest: Digest,
    /// Whether the resource's provider is stateful.
    pub stateful: bool,
    /// The safety settings that are in force.
    pub safety: SafetySettings,
    /// Whether the resource may exist already although there is no record of it, because Git may have declared it
    /// before the state folder was created.
    pub may_predate_state: bool,
    /// Whether the environment's record was restored from a backup, so that the target may be newer than the record.
    pub restored: bool,
    /// Whether the resource changes its provider, or a stateful resource changes its target.
    pub replaces_deployment: bool,
    /// Whether the resource's connection leads to a different target than at the last apply.
    pub connection_moved: bool,
    /// Why the plan removes items, or `None` if the plan is not a removal.
    pub removal: Option<RemovalCause>,
    /// The number of items that this run prunes, across all of the environment's resources.
    pub prune_count: usize,
    /// Describes an environment or file that might declare the items to be deleted, but cannot be checked.
    pub possible_new_owner: Option<String>,
    /// Whether the resource has hooks that run between its plan and its apply.
    pub has_plan_review_hooks: bool,
    /// Describes a resource that Git has dropped and that looks like this new resource.
    pub suspected_rename: Option<String>,
    /// Whether the branch was reset to an older signed commit. Somebody without a signing key can do that.
    pub branch_rewound: bool,
    /// The items that the plan touches and that no preview showed, if the change came through a pull request.
    pub unreviewed: Vec<String>,
}

/// Turns a plan into an `ApprovedPlan`, if it needs no approval or has the approval that it needs.
///
/// Otherwise, returns a stop with the digest to approve. Returns `Stop::Fail` if the provider refuses one of the changes,
/// because no approval can override that.
pub fn approve(
    plan: Plan,
    situation: &Situation<'_>,
    key: &DigestKey,
    approvals: &Approvals,
) -> Result<ApprovedPlan, Stop> {
    if let Some(refusal) = plan.changes.iter().find_map(|change| change.refusal.clone()) {
        return Err(Stop::Fail(refusal));
    }
    let Some(requirement) = reasons::required_approval(&plan, situation) else {
        return Ok(ApprovedPlan { plan, approval: None });
    };
    let digest = approval_digest(&plan, situation, key);
    approvals.check(digest, requirement.reason, requirement.kind)?;
    Ok(ApprovedPlan {
        plan,
        approval: Some(digest),
    })
}

/// Returns the digest that an approval must name. It fits exactly one plan, for one resource with one set of inputs.
/// The digest is keyed, because it covers secrets and is shown to users.
fn approval_digest(plan: &Plan, situation: &Situation<'_>, key: &DigestKey) -> Digest {
    let changes: Vec<_> = plan
        .changes
        .iter()
        .map(|change| (&change.id, change.action, change.fingerprint))
        .collect();
    key.digest(&(
        situation.env,
        situation.resource,
        situation.inputs_digest,
        &plan.goal,
        changes,
    ))
}
