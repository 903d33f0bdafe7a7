//! Builds the preview of a pull request, which shows what its merge would change, and tells when it is out of date.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use tokio::sync::SemaphorePermit;

use super::Reviewer;
use super::base_moves::MergeFootprint;
use super::merge::{ExternalAccess, MergeResult};
use super::planner::{OfflineChecks, PlannedEnv, Planner, promotion_gate, records_digest};
use super::trust::Distrust;
use super::update::PullUpdate;
use crate::base::text::list;
use crate::base::{Code, CommitId, Diagnostic, Digest, EnvId, Result};
use crate::infra::forge::{ForgeResult, Pull};
use crate::model::record::{CommitStatus, ReviewRecord, Shown, ShownChanges, State};
use crate::model::resolve::{Blueprint, Generation, Head, NodeBody};
use crate::sync::{Previewed, Services, fleet};
use crate::view::markdown::{FRAME_BYTES, PreviewMode, plan_markdown, shows_all_destructive_changes};
use crate::view::{self, EnvView, PreviewReport, Report, ResourceView};

/// What merging one head into one base would change.
pub struct Preview {
    head: CommitId,
    base: String,
    /// The published generation that the head was merged into.
    base_generation: Weak<Generation>,
    /// What the merge touches, if that is known.
    footprint: Option<Arc<MergeFootprint>>,
    /// The generation after the merge, reduced to what `records_digest` reads for the affected environments.
    merged_generation: Generation,
    /// Why nothing was planned, if the head is not trusted.
    pub distrust: Option<Distrust>,
    /// The result for each affected environment.
    pub envs: BTreeMap<EnvId, PlannedEnv>,
    pub offline_checks: OfflineChecks,
    /// A digest of everything that the plans depend on.
    pub basis: Digest,
    /// Whether there is any environment, diagnostic or version to show.
    pub has_content: bool,
    /// The main part of the comment.
    pub markdown: String,
    /// The report for the web page, until it has been stored.
    pub unsaved_report: Option<PreviewReport>,
    /// The projects that the pull request touches.
    pub projects: BTreeSet<String>,
    /// The environments that may read the state of a changed one, and so may change in ways that are not shown.
    state_readers: Vec<EnvId>,
    /// The commit statuses, by context.
    pub statuses: BTreeMap<String, CommitStatus>,
    /// The plans that would wait for approval and that the comment shows. Only these can be approved on the forge.
    pub shown_plans: BTreeMap<Digest, EnvId>,
    /// How many more plans would wait for approval, but did not fit in the comment.
    pub omitted_plan_count: usize,
}

impl Preview {
    /// Returns the environments that the merge would change.
    pub fn changed_envs(&self) -> impl Iterator<Item = &EnvId> {
        changed(&self.envs).map(|(id, _)| id)
    }

    /// Returns the items that the plans change, or `None` if nothing was planned.
    pub fn shown(&self) -> Option<Shown> {
        let items_of = |env: &EnvView| -> ShownChanges {
            let ids = |resource: &ResourceView| resource.changes.iter().map(|change| change.id.clone()).collect();
            env.resources
                .iter()
                .map(|resource| (resource.name.clone(), ids(resource)))
                .collect()
        };
        let unplanned = self.state_readers.iter().map(|id| (id.clone(), ShownChanges::new()));
        let planned = changed(&self.envs).map(|(id, previewed)| (id.clone(), items_of(&previewed.view)));
        self.distrust.is_none().then(|| Shown {
            head: self.head.clone(),
            envs: unplanned.chain(planned).collect(),
        })
    }
}

/// The result of one attempt to make a preview.
enum Attempt {
    Done(Box<Preview>),
    Superseded,
    /// The pull request needs planning, but all `MAX_CONCURRENT_PLANS` permits are in use.
    NeedsPlanPermit,
}

/// What the checks and plans of one attempt have produced.
struct Findings {
    /// The report so far, which has only what was found without planning.
    report: Report,
    offline_checks: OfflineChecks,
    envs: BTreeMap<EnvId, PlannedEnv>,
    /// A digest of everything that the plans depend on.
    basis: Digest,
    projects: BTreeSet<String>,
    footprint: Option<MergeFootprint>,
}

impl PullUpdate {
    /// Returns whether a preview is still valid for this pull request, this generation and the current records.
    pub(super) fn is_current(&self, preview: &Preview, pull: &Pull) -> bool {
        let store = &self.reviewer.store;
        let is_env_current = |id: &EnvId, planned: &PlannedEnv| {
            // While an environment is being synced, wait for the sync to end before planning it again.
            let is_syncing = || store.env(id).is_some_and(|record| record.state == State::InProgress);
            !planned.is_retry_due()
                && (is_syncing() || planned.basis.records == records_digest(store, &preview.merged_generation, id))
        };
        preview.head == pull.head
            && preview.base == pull.base
            && preview.base_generation.as_ptr() == Arc::as_ptr(&self.generation)
            && preview.envs.iter().all(|(id, planned)| is_env_current(id, planned))
    }

    /// Makes a preview count as one of this generation, if what has moved since it was made cannot affect it.
    pub(super) async fn carry_over(&self, preview: &mut Preview, pull: &Pull) {
        let has_only_base_moved = preview.head == pull.head
            && preview.base == pull.base
            && preview.base_generation.as_ptr() != Arc::as_ptr(&self.generation);
        let footprint = match &preview.footprint {
            Some(footprint) if has_only_base_moved => footprint.clone(),
            _ => return,
        };
        let _permit = self.reviewer.merge_permits.acquire().await;
        let current = self.generation.clone();
        let stage = self.listing.stages_by_branch[&pull.base].clone();
        let head = pull.head.clone();
        let since = preview.base_generation.clone();
        let check =
            move |reviewer: &Reviewer| Ok(reviewer.is_merge_unaffected(&current, &stage, &head, &footprint, &since));
        if self.reviewer.run_blocking(check).await == Ok(true) {
            preview.base_generation = Arc::downgrade(&self.generation);
        }
    }

    /// Makes a preview, reusing what is still valid of `previous`. Returns `None` if the update was superseded.
    pub(super) async fn preview(
        &self,
        review: &mut ReviewRecord,
        pull: &Pull,
        previous: Option<&Preview>,
    ) -> ForgeResult<Option<Preview>> {
        let mut plan_permit = None;
        loop {
            match Box::pin(self.attempt_preview(review, pull, previous, plan_permit)).await? {
                Attempt::Done(preview) => return Ok(Some(*preview)),
                Attempt::Superseded => return Ok(None),
                // The wait is outside the attempt, so that a queued pull request does not keep its merge in memory.
                Attempt::NeedsPlanPermit => {
                    let acquiring = self.reviewer.plan_permits.acquire();
                    plan_permit = self
                        .superseded
                        .run_until_cancelled(acquiring)
                        .await
                        .and_then(Result::ok);
                }
            }
        }
    }

    async fn attempt_preview(
        &self,
        review: &mut ReviewRecord,
        pull: &Pull,
        previous: Option<&Preview>,
        plan_permit: Option<SemaphorePermit<'_>>,
    ) -> ForgeResult<Attempt> {
        let reviewer = &self.reviewer;
        let distrust = reviewer.distrust(pull, review).await?;
        // What an outsider wrote is read only after a trial, and one pull request at a time, which bounds its memory.
        let mut _outsider_permit = None;
        if distrust.is_some() || review.is_planning_allowed {
            let acquiring = reviewer.outsider_permit.acquire();
            let Some(permit) = self.superseded.run_until_cancelled(acquiring).await else {
                return Ok(Attempt::Superseded);
            };
            match self.run_trial(pull).await {
                Ok(()) => {}
                Err(error) if error.code == Code::Interrupted => return Ok(Attempt::Superseded),
                Err(error) => {
                    self.replace_preview_with_error(review, &error)?;
                    return Err(error.into());
                }
            }
            // A plan can take long, and a person with write access has asked for it.
            if distrust.is_some() {
                _outsider_permit = Some(permit);
            }
        }
        let Some(merge_permit) = self
            .superseded
            .run_until_cancelled(reviewer.merge_permits.acquire())
            .await
        else {
            return Ok(Attempt::Superseded);
        };
        let Some(merge) = self.merge(review, pull, distrust).await? else {
            return Ok(Attempt::Superseded);
        };
        let MergeResult {
            impact,
            mut report,
            mut locator,
            footprint,
            projects,
            ..
        } = merge;
        let planner = Planner::new(&reviewer.store, &impact, distrust, previous);
        let basis = planner.basis(&pull.base);
        let needs_planning = distrust.is_none() && !planner.outdated_envs.is_empty();
        // The status turns pending before the wait for a permit. A mere retry with the same basis leaves it as it is.
        if needs_planning && review.inputs_digest != basis {
            review.statuses = view::pull::statuses_while_planning(&review.statuses);
            reviewer.store.save_review(review)?;
        }

        // Either the merge permit or the plan permit is kept until the end, which limits how many merged generations
        // are in memory.
        let plan_permit = plan_permit.or_else(|| reviewer.plan_permits.try_acquire().ok());
        if plan_permit.is_some() {
            drop(merge_permit);
        } else if needs_planning {
            return Ok(Attempt::NeedsPlanPermit);
        }
        if needs_planning {
            tracing::info!(
                "pull request {}: planning {}",
                self.number,
                list(&planner.outdated_envs, 5)
            );
        }

        let services = Services::new(reviewer.store.clone(), reviewer.tools_for(distrust, &self.superseded));
        let offline_checks = planner.check_offline(&services.tools, &mut locator).await;
        report.add_diagnostics(offline_checks.diagnostics.clone());
        let Some(envs) = planner.plan_all(&services, &mut locator, &self.superseded).await else {
            return Ok(Attempt::Superseded);
        };
        let findings = Findings {
            report,
            offline_checks,
            envs,
            basis,
            projects,
            footprint,
        };
        let preview = self.assemble(pull, distrust, &impact.generation, findings);
        Ok(Attempt::Done(Box::new(preview)))
    }

    /// Merges the pull request in memory. Returns `None` if the merge is out of date, and a later update will follow.
    async fn merge(
        &self,
        review: &mut ReviewRecord,
        pull: &Pull,
        distrust: Option<Distrust>,
    ) -> Result<Option<MergeResult>> {
        let current = self.generation.clone();
        let stage = self.listing.stages_by_branch[&pull.base].clone();
        let head = pull.head.clone();
        let access = match distrust {
            None => ExternalAccess::Allowed,
            Some(_) => ExternalAccess::Denied,
        };
        let evaluate = move |reviewer: &Reviewer| reviewer.evaluate_merge(&current, &stage, &head, access);
        let merge = match self.reviewer.run_blocking(evaluate).await {
            Ok(merge) => merge,
            Err(error) if error.code == Code::Interrupted => return Ok(None),
            Err(error) => {
                self.replace_preview_with_error(review, &error)?;
                return Err(error);
            }
        };
        // If the base suddenly has all of a previewed head, the pull request has most likely just been merged. An empty
        // preview would drop the plans that its approvals are for.
        let was_previewed = review.comment.as_ref().is_some_and(|draft| draft.head == pull.head);
        if merge.is_empty && self.listing.may_lag && was_previewed {
            return Ok(None);
        }
        Ok(Some(merge))
    }

    /// Shows an error in place of the last preview, because a green status must not outlive the base that it was for.
    fn replace_preview_with_error(&self, review: &mut ReviewRecord, error: &Diagnostic) -> Result<()> {
        let report = Report {
            diagnostics: error.clone().into(),
            ..Report::default()
        };
        review.statuses = view::pull::replace_statuses(&review.statuses, view::pull::statuses_for_error(error));
        if let Some(draft) = &mut review.comment {
            draft.preview = plan_markdown(&report, PreviewMode::Planned, FRAME_BYTES);
            draft.footer.clear();
            draft.plans.clear();
        }
        self.reviewer.store.save_review(review)?;
        self.reviewer
            .store
            .save_preview(self.number, &preview_report(&review.head, report, &self.generation))
    }

    /// Turns the findings into the report, the comment and the statuses. `generation` is the one after the merge.
    fn assemble(
        &self,
        pull: &Pull,
        distrust: Option<Distrust>,
        generation: &Generation,
        findings: Findings,
    ) -> Preview {
        let Findings {
            mut report,
            offline_checks,
            envs,
            basis,
            mut projects,
            footprint,
        } = findings;
        // The validation status covers only what was found without planning.
        let validation_status = view::pull::validation_status(&report);
        add_plans(&mut report, &envs, generation);
        projects.extend(report.environments.iter().map(|env| env.project.clone()));

        let depth = if distrust.is_some() {
            PreviewMode::Unplanned
        } else {
            PreviewMode::Planned
        };
        let gates: Vec<_> = changed(&envs)
            .filter_map(|(id, _)| Some((id, promotion_gate(&self.reviewer.store, generation, id)?)))
            .collect();
        let statuses = view::pull::statuses(validation_status, &report, depth, &gates);
        let markdown = plan_markdown(&report, depth, self.reviewer.forge.comment_limit() - FRAME_BYTES);
        let shown_plans = plans_shown_in(&markdown, &envs);
        let plan_count: usize = changed(&envs).map(|(_, previewed)| previewed.plans.len()).sum();
        Preview {
            head: pull.head.clone(),
            base: pull.base.clone(),
            base_generation: Arc::downgrade(&self.generation),
            footprint: footprint.map(Arc::new),
            merged_generation: reduce_to(generation, &envs),
            distrust,
            envs,
            offline_checks,
            basis,
            has_content: !report.environments.is_empty()
                || !report.diagnostics.is_empty()
                || !report.versions.is_empty(),
            markdown,
            statuses,
            omitted_plan_count: plan_count - shown_plans.len(),
            shown_plans,
            projects,
            state_readers: state_readers(generation, &report.environments),
            unsaved_report: Some(preview_report(&pull.head, report, generation)),
        }
    }
}

pub fn preview_report(head: &CommitId, report: Report, generation: &Generation) -> PreviewReport {
    let files = report
        .diagnostics
        .iter()
        .filter_map(|diagnostic| diagnostic.file.as_ref());
    let projects = files.filter_map(|file| Some((file.clone(), generation.projects_by_file.get(file)?.clone())));
    PreviewReport {
        head: head.clone(),
        projects_by_file: projects.collect(),
        report,
    }
}

/// Returns the planned environments that the merge does change, each with its result.
fn changed(envs: &BTreeMap<EnvId, PlannedEnv>) -> impl Iterator<Item = (&EnvId, &Previewed)> {
    envs.iter()
        .filter_map(|(id, planned)| Some((id, planned.result.as_ref()?)))
}

/// Adds the changed environments and their diagnostics to a report.
pub fn add_plans(report: &mut Report, envs: &BTreeMap<EnvId, PlannedEnv>, generation: &Generation) {
    report.environments = changed(envs).map(|(_, previewed)| previewed.view.clone()).collect();
    let plan_diagnostics = changed(envs).flat_map(|(_, previewed)| previewed.diagnostics.iter().cloned());
    let notice = state_readers_notice(&state_readers(generation, &report.environments));
    let disputes = fleet::disputes(generation, changed(envs).map(|(_, previewed)| previewed));
    report.add_diagnostics(plan_diagnostics.chain(notice).chain(disputes));
}

/// Returns the plans that would wait for approval, of the environments that `markdown` shows.
fn plans_shown_in(markdown: &str, envs: &BTreeMap<EnvId, PlannedEnv>) -> BTreeMap<Digest, EnvId> {
    let mut plans = BTreeMap::new();
    for (_, previewed) in changed(envs) {
        if !previewed.plans.is_empty() && shows_all_destructive_changes(markdown, &previewed.view) {
            plans.extend(previewed.plans.iter().map(|plan| (*plan, previewed.view.id())));
        }
    }
    plans
}

/// Returns the environments with a module that may read the state of a changed environment. Such a module gets the old
/// values until the change has been applied, so no preview can show how it will change.
fn state_readers(generation: &Generation, previews: &[EnvView]) -> Vec<EnvId> {
    let changed_ids: Vec<EnvId> = previews
        .iter()
        .filter(|env| env.resources.iter().any(|resource| !resource.changes.is_empty()))
        .map(EnvView::id)
        .collect();
    generation
        .envs
        .keys()
        .filter_map(|id| generation.blueprint(id))
        .filter(|blueprint| may_read_outputs_of(blueprint, &changed_ids))
        .map(|blueprint| blueprint.id.clone())
        .collect()
}

fn state_readers_notice(readers: &[EnvId]) -> Option<Diagnostic> {
    if readers.is_empty() {
        return None;
    }
    let message = format!(
        "these environments may read the state of a changed one, and then change in ways not shown here: {}",
        list(readers, 10)
    );
    Some(Diagnostic::notice(Code::ReadsOutputs, message).help("if they do, they wait for approval after the merge"))
}

fn may_read_outputs_of(blueprint: &Blueprint, upstream_ids: &[EnvId]) -> bool {
    // A module can read the state of an environment that it depends on without declaring that it does.
    let has_modules = blueprint.managed().any(|(_, managed)| managed.capabilities.runs_module);
    let declared: Vec<&EnvId> = blueprint
        .nodes
        .iter()
        .filter_map(|node| match &node.body {
            NodeBody::Environment(id) => Some(id),
            _ => None,
        })
        .collect();
    has_modules
        && blueprint
            .depends_on
            .iter()
            .any(|id| upstream_ids.contains(id) && !declared.contains(&id))
}

/// Returns a small copy of a generation, with only the planned environments and those that they are promoted after.
fn reduce_to(generation: &Generation, planned: &BTreeMap<EnvId, PlannedEnv>) -> Generation {
    let upstream_ids = planned
        .keys()
        .filter_map(|id| generation.blueprint(id))
        .flat_map(|blueprint| blueprint.promoted_after());
    let envs = upstream_ids.chain(planned.keys().cloned()).filter_map(|id| {
        let env = generation.envs.get(&id)?.clone();
        Some((id, env))
    });
    let heads = generation.heads.iter().map(|head| Head {
        diagnostics: Vec::new(),
        ..head.clone()
    });
    Generation {
        envs: envs.collect(),
        heads: heads.collect(),
        ..Generation::default()
    }
}
