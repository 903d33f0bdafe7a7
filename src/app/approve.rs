//! Records approvals and rejections of plans, and lets a release pass its promotion gate.
//!
//! Nothing is applied here. An approval is saved with `Store::approve`, and the environment's next run gives it to the
//! rule in `rules::approve`, which accepts it only if the plan still has the same digest.

use std::collections::BTreeSet;

use serde_json::json;

use super::{ApprovalDecision, RequestScope, Requester, select, select_by_name};
use crate::base::text::list;
use crate::base::{Code, Diagnostic, Digest, EnvId, Result};
use crate::model::plan::Change;
use crate::model::record::{Approval, EnvRecord, Rejection, State};
use crate::model::resolve::{Generation, Wanted};
use crate::view::Report;

/// A shorter prefix of a digest matches nothing, because it could match a plan that the approver never saw.
const MIN_DIGEST_PREFIX: usize = 6;

/// How to treat digest prefixes that match none of an environment's waiting plans.
#[derive(Clone, Copy, PartialEq, Eq)]
enum UnmatchedPrefixes {
    Refuse,
    /// Ignore the unmatched prefixes as long as another prefix matches, since they may name the plans of the
    /// Environment's other copies.
    Ignore,
}

impl RequestScope<'_> {
    /// Records a decision about the waiting plans whose digests start with `prefixes`, or about all of them if there
    /// are no prefixes.
    pub(super) async fn approve_or_reject(
        &self,
        env_name: &str,
        prefixes: &[String],
        decision: ApprovalDecision,
        requester: &Requester,
    ) -> Result<Report> {
        let generation = self.generation().await?;
        let named_envs = select_by_name(&generation, env_name)?;
        if decision == ApprovalDecision::PassPromotionGate {
            return self.pass_promotion_gates(&generation, named_envs, prefixes, requester);
        }

        // This lock keeps runs from using approvals, so the decision cannot be about a plan that is under way.
        let approvals_guard = self.store().lock_decisions();
        let envs = self.copies_with_waiting_plans(named_envs, prefixes);
        if decision != ApprovalDecision::Reject && prefixes.is_empty() {
            for id in &envs {
                self.check_approval_without_digest(&generation, id, decision)?;
            }
        }
        let unmatched = if envs.len() > 1 {
            UnmatchedPrefixes::Ignore
        } else {
            UnmatchedPrefixes::Refuse
        };
        for id in &envs {
            let plans = self.waiting_plans(id, prefixes, unmatched)?;
            if decision == ApprovalDecision::Reject {
                self.reject_plans(id, &plans, requester)?;
            } else {
                self.approve_plans(id, &plans, requester)?;
            }
        }
        drop(approvals_guard);
        Ok(self.report_and_wake(&generation, envs))
    }

    fn approve_plans(&self, id: &EnvId, plans: &[Digest], requester: &Requester) -> Result<()> {
        let store = self.store();
        for &plan in plans {
            let now = store.now();
            let approval = Approval {
                plan,
                by: requester.by.clone(),
                at: now,
            };
            store.approve(id, approval, requester.reason.clone(), now)?;
        }
        tracing::info!(env = %id, "approved by {}: {}", requester.by, list_digests(plans));
        Ok(())
    }

    fn reject_plans(&self, id: &EnvId, plans: &[Digest], requester: &Requester) -> Result<()> {
        let store = self.store();
        for &plan in plans {
            let rejection = Rejection {
                plan,
                by: requester.by.clone(),
                reason: requester.reason.clone(),
            };
            store.reject(id, rejection, store.now())?;
        }
        tracing::info!(env = %id, "rejected by {}: {}", requester.by, list_digests(plans));
        Ok(())
    }

    /// Narrows an Environment's copies to those with a matching plan that waits. If no copy has one, all of them are
    /// returned, so that the caller reports why.
    fn copies_with_waiting_plans(&self, copies: BTreeSet<EnvId>, prefixes: &[String]) -> BTreeSet<EnvId> {
        let waiting: BTreeSet<EnvId> = copies
            .iter()
            .filter(|id| self.waiting_plans(id, prefixes, UnmatchedPrefixes::Ignore).is_ok())
            .cloned()
            .collect();
        if waiting.is_empty() { copies } else { waiting }
    }

    /// Returns the digests of the environment's waiting plans that `prefixes` name, or all of them if there are no
    /// prefixes. The result is never empty.
    fn waiting_plans(&self, id: &EnvId, prefixes: &[String], unmatched: UnmatchedPrefixes) -> Result<Vec<Digest>> {
        let record = self.store().env(id);
        let waiting: Vec<Digest> = match &record {
            Some(record) => record.awaited_plans().copied().collect(),
            None => Vec::new(),
        };
        if waiting.is_empty() {
            return Err(nothing_to_approve(id, record.as_deref()));
        }
        if prefixes.is_empty() {
            return Ok(waiting);
        }

        let names_plan = |prefix: &str, plan: &Digest| is_digest_prefix(prefix, &plan.to_string());
        let named: Vec<Digest> = waiting
            .iter()
            .filter(|plan| prefixes.iter().any(|prefix| names_plan(prefix, plan)))
            .copied()
            .collect();
        let unmatched_prefix = prefixes
            .iter()
            .find(|prefix| !waiting.iter().any(|plan| names_plan(prefix, plan)));
        if let Some(prefix) = unmatched_prefix
            && (named.is_empty() || unmatched == UnmatchedPrefixes::Refuse)
        {
            let message = format!("`{id}` has no waiting plan `{prefix}`");
            let help = format!(
                "the plan may have changed, so look at `trueup status` again; waiting now: {}",
                list_digests(&waiting)
            );
            return Err(Diagnostic::error(Code::PlanChanged, message).help(help));
        }
        Ok(named)
    }

    /// Refuses an approval that names no plan if it would destroy something. Such an approval applies to whatever waits
    /// at this instant, and the approver may never have seen that.
    ///
    /// `--yes` lifts the refusal, except for a change that can only be approved by its plan's digest.
    fn check_approval_without_digest(
        &self,
        generation: &Generation,
        id: &EnvId,
        decision: ApprovalDecision,
    ) -> Result<()> {
        let Some(record) = self.store().env(id) else {
            return Ok(());
        };
        let waiting_resources: Vec<_> = record
            .resources
            .iter()
            .filter(|resource| resource.awaited_plans().next().is_some())
            .collect();
        let changes: Vec<Change> = waiting_resources
            .iter()
            .flat_map(|resource| resource.awaited_changes())
            .collect();
        let help = format!("read the plan with `trueup status --env {id}`, and name its digest with `--plan`");
        for change in &changes {
            if let Some(reason) = &change.needs_digest {
                let message = format!("a plan of `{id}` deletes {} ({reason})", change.id);
                return Err(Diagnostic::error(Code::PlanNeeded, message).help(help));
            }
        }
        if decision == ApprovalDecision::ApproveWhateverWaits {
            return Ok(());
        }

        let destroyed_items: Vec<&String> = changes
            .iter()
            .filter(|change| change.action.is_destructive())
            .map(|change| &change.id)
            .collect();
        let removes_env = matches!(generation.envs[id].wanted, Wanted::Removed(_)) && !waiting_resources.is_empty();
        let message = if !destroyed_items.is_empty() {
            format!("a plan of `{id}` deletes or replaces {}", list(destroyed_items, 3))
        } else if removes_env {
            format!("a plan that waits removes `{id}`")
        } else {
            return Ok(());
        };
        Err(Diagnostic::error(Code::PlanNeeded, message).help(format!("{help}; `--yes` approves whatever waits")))
    }

    /// Lets the releases that wait at the promotion gates of `envs` pass. `prefixes` name releases by their gate ids.
    ///
    /// This approves no plan. Whatever a release would destroy still waits for approval.
    fn pass_promotion_gates(
        &self,
        generation: &Generation,
        mut envs: BTreeSet<EnvId>,
        prefixes: &[String],
        requester: &Requester,
    ) -> Result<Report> {
        if requester.reason.is_none() {
            return Err(
                Diagnostic::error(Code::ReasonNeeded, "passing a promotion gate requires a reason")
                    .help("say why, for the audit log"),
            );
        }
        let env_names = list(&envs, 3);
        envs.retain(|id| self.promotion_gate_id(generation, id).is_some());
        if envs.is_empty() {
            let message = format!("no release waits at a promotion gate of {env_names}");
            return Err(Diagnostic::error(Code::NothingToApprove, message)
                .help("`trueup status` shows what waits; a plan is approved without `--now`"));
        }
        if !prefixes.is_empty() {
            let is_named = |gate_id: String| prefixes.iter().any(|prefix| is_digest_prefix(prefix, &gate_id));
            envs.retain(|id| self.promotion_gate_id(generation, id).is_some_and(is_named));
        }
        if envs.is_empty() {
            let message = format!("no release {} waits at the gate of {env_names}", list(prefixes, 3));
            return Err(Diagnostic::error(Code::PlanChanged, message)
                .help("a newer release may have replaced it, so look at `trueup status` again"));
        }

        for id in &envs {
            let stage = &generation.envs[id].stage;
            let commit = generation.commit(stage).map(|commit| commit.short());
            self.audit(requester, "pass gate", id, json!({"commit": commit}))?;
            self.store()
                .update_controls(|controls| controls.env_mut(id).gate_bypass = generation.fingerprint(id))?;
            tracing::info!(env = %id, "its gate was passed by {}", requester.by);
        }
        Ok(self.report_and_wake(generation, envs))
    }

    /// Records who sent `sync --yes` through the API. The runs record each plan that `--yes` approves, but they do not
    /// know who asked.
    pub(super) async fn audit_approve_all(&self, env_names: &[String], requester: &Requester) -> Result<()> {
        if self.permissions.is_local() {
            return Ok(());
        }
        let generation = self.generation().await?;
        if env_names.is_empty() && self.includes_all_projects() {
            return self.audit_global(requester, "sync --yes");
        }
        for id in &select(&generation, env_names)? {
            self.audit(requester, "sync --yes", id, json!({}))?;
        }
        Ok(())
    }
}

fn is_digest_prefix(prefix: &str, digest: &str) -> bool {
    prefix.len() >= MIN_DIGEST_PREFIX && digest.starts_with(prefix)
}

fn list_digests(plans: &[Digest]) -> String {
    list(plans.iter().map(|plan| plan.short()), 5)
}

fn nothing_to_approve(id: &EnvId, record: Option<&EnvRecord>) -> Diagnostic {
    let help = match record {
        Some(record) if record.state == State::Waiting => format!(
            "it waits for something else: {}; `--now` passes a promotion gate",
            record.message
        ),
        _ => "`trueup status` shows what waits".to_owned(),
    };
    let message = format!("`{id}` has no plan that waits for approval");
    Diagnostic::error(Code::NothingToApprove, message).help(help)
}
