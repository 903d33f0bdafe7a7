//! Compares a stateful plan with what the previews of the pull requests that brought it have shown.

use crate::base::{CommitId, EnvId};
use crate::infra::blocking::without_stalling_others;
use crate::model::plan::{Goal, Plan};
use crate::model::record::{ReviewRecord, RunMode, ShownChanges, State};
use crate::provider::Purpose;
use crate::rules::Situation;
use crate::sync::context::Run;

/// Returns the items that a plan touches and that no merged preview showed. There are none unless the plan is for a
/// commit that came through a previewed pull request.
pub fn unreviewed_items(run: &Run<'_>, plan: &Plan, situation: &Situation<'_>) -> Vec<String> {
    let is_for_an_action = {
        let work = &run.record().work;
        work.forced_redeploys.contains_key(situation.resource) || work.destroyed_by_action.is_some()
    };
    let is_for_a_commit = run.purpose == Purpose::Sync && run.mode == RunMode::FollowGit && plan.goal != Goal::Repair;
    if !situation.stateful || plan.changes.is_empty() || !is_for_a_commit || is_for_an_action {
        return Vec::new();
    }
    let previews = merged_previews(run);
    if previews.is_empty() {
        return Vec::new();
    }
    let was_shown = |id: &String| {
        let mut of_resource = previews.iter().filter_map(|shown| shown.get(situation.resource));
        of_resource.any(|ids| ids.contains(id))
    };
    // An output is listed only in a plan that changes nothing else.
    let ids = plan.changes.iter().map(|change| run.redactor.redact_value(&change.id));
    ids.filter(|id| !id.starts_with("output.") && !was_shown(id)).collect()
}

/// Returns what was shown for this environment in each pull request that has been merged since it was last in sync.
///
/// The merge usually arrives by Git before the forge reports it, so it is recognised by the pull request's content.
fn merged_previews(run: &Run<'_>) -> Vec<ShownChanges> {
    let (Some(history), Some(head)) = (run.services.causes, run.generation.commit(&run.want.stage)) else {
        return Vec::new();
    };
    let reached = run.record().commit.clone();
    let mut previews = Vec::new();
    for review in run.store().reviews().values() {
        let Some((shown, changes)) = review
            .shown
            .as_ref()
            .and_then(|shown| Some((shown, shown.envs.get(run.id)?)))
        else {
            continue;
        };
        if has_rolled_out(review, run.id) {
            continue;
        }
        let is_in = |commit: &CommitId| {
            let mut known_as = review.merge.iter().map(|merge| &merge.commit).chain([&shown.head]);
            known_as.any(|change| history.contains(commit, change))
        };
        if without_stalling_others(|| is_in(head) && !reached.as_ref().is_some_and(is_in)) {
            previews.push(changes.clone());
        }
    }
    previews
}

/// An environment that only reads what a merge has changed keeps its older commit, so its record cannot tell this.
fn has_rolled_out(review: &ReviewRecord, id: &EnvId) -> bool {
    review.merge.as_ref().is_some_and(|merge| match merge.results.get(id) {
        Some(result) => result.state == Some(State::Success),
        None => review.is_finished,
    })
}
