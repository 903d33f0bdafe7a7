//! Asks the forge what `rules::pull_environments` must know, and tells the tracker which pull requests have environments.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::sync::watch;

use super::Reviewer;
use super::listing::Listing;
use super::own_pulls::OWN_BRANCH_PREFIX;
use crate::base::{CommitId, Result, locked};
use crate::infra::forge::{ForgeResult, Pull, PullState};
use crate::model::record::{AdmittedPull, CommitState, ReviewRecord};
use crate::model::resolve::{Generation, PullGenerator};
use crate::rules::pull_environments::{Admission, OpenPull, without_generator};
use crate::view::EnvView;
use crate::view::markdown::{PullEnvironment, pull_environments_text};

impl Reviewer {
    /// Decides again after each listing and each consent, and never returns. A listing that has failed is never sent.
    pub(super) async fn environment_loop(self: &Arc<Self>, mut listings: watch::Receiver<Arc<Listing>>) {
        let mut reviews = self.store.watch_reviews();
        let mut known_consents = consents(&reviews.borrow());
        loop {
            // A consent is read after the listing that announces its comment, and must not wait for the next listing.
            let new_consent = async { reviews.wait_for(|all| consents(all) != known_consents).await.is_ok() };
            let is_running = tokio::select! {
                changed = listings.changed() => changed.is_ok(),
                is_running = new_consent => is_running,
            };
            if !is_running {
                return;
            }
            known_consents = consents(&reviews.borrow());
            let listing = listings.borrow_and_update().clone();
            if !listing.generation.is_stale
                && let Err(error) = self.decide_environments(&listing).await
            {
                tracing::warn!("cannot decide which pull requests get environments: {error}");
            }
        }
    }

    async fn decide_environments(&self, listing: &Listing) -> Result<()> {
        let generators = &listing.generation.pull_generators;
        let earlier = self.tracker.admitted_pulls()?;
        if generators.is_empty() && earlier.is_empty() {
            return Ok(());
        }
        let ended = self.ended_pulls(&earlier, listing).await;
        let open = open_pulls(listing);
        let mut admitted = without_generator(&earlier, generators, &ended);
        let mut waits = Vec::new();
        for generator in generators {
            let mut admission = Admission::new(generator, &earlier, &open, &ended, self.store.now());
            for (&number, pull) in &open {
                let obstacle = match admission.wants(number, pull) {
                    Ok(false) => continue,
                    Ok(true) => {
                        let obstacle = self.obstacle(generator, &listing.pulls[&number], listing).await;
                        obstacle.unwrap_or_else(|_| Some("the forge has not said whether its commit may run".into()))
                    }
                    Err(reason) => Some(reason),
                };
                match obstacle {
                    Some(reason) => waits.push((number, reason)),
                    None => admission.admit(number, pull),
                }
            }
            admitted.extend(admission.finish());
        }
        let earlier_waits = std::mem::replace(&mut *locked(&self.environment_waits), waits.clone());
        if waits != earlier_waits {
            // The comments of this listing may have been written already.
            self.poll_requested.notify_one();
        }
        if admitted != earlier {
            self.tracker.admit_pulls(admitted);
        }
        Ok(())
    }

    /// Returns those of the admitted pull requests that the forge itself says are closed or merged.
    async fn ended_pulls(&self, admitted: &[AdmittedPull], listing: &Listing) -> BTreeSet<u64> {
        let mut ended = BTreeSet::new();
        for number in BTreeSet::from_iter(admitted.iter().map(|pull| pull.number)) {
            let state = match listing.pulls.get(&number) {
                Some(pull) => Some(pull.state.clone()),
                None => self.forge.pull(number).await.ok().map(|pull| pull.state),
            };
            if state.is_some_and(|state| state != PullState::Open) {
                ended.insert(number);
            }
        }
        ended
    }

    /// Returns why a pull request's head may not be deployed yet.
    async fn obstacle(&self, generator: &PullGenerator, pull: &Pull, listing: &Listing) -> ForgeResult<Option<String>> {
        if listing.unfetched.contains(&pull.number) {
            return Ok(Some("its commit is being fetched".into()));
        }
        // Consent is given to one commit and one base.
        let review = self.store.review(pull.number);
        let review = review.filter(|review| review.head == pull.head && review.base == pull.base);
        if let Some(distrust) = self.distrust(pull, &review.unwrap_or_default()).await? {
            let way_out = if distrust.can_be_allowed() {
                "; a writer's `/trueup plan` lets this commit run"
            } else {
                ""
            };
            return Ok(Some(format!("{}{way_out}", distrust.reason())));
        }
        if let Some(status) = &generator.options.wait_for_status
            && self.forge.verdict_on(&pull.head, status).await? != Some(CommitState::Success)
        {
            return Ok(Some(format!(
                "it waits for the status `{}` to pass",
                status.replace(['`', '\n'], " ")
            )));
        }
        Ok(None)
    }

    /// Returns the part of a pull request's comment that is about its environments. It is empty if it is to have none.
    pub(super) fn environments_text(&self, number: u64, generation: &Generation) -> String {
        let controls = self.store.controls();
        let mut environments = Vec::new();
        for (id, env) in generation.envs.iter().filter(|(_, env)| env.pull == Some(number)) {
            let annotations = generation
                .blueprint(id)
                .map(|blueprint| &blueprint.roots["environment"]["annotations"]);
            let record = self.store.env(id);
            let mut view = EnvView::with_controls(&controls, id, env, record.as_deref(), generation);
            view.add_live_state(record.as_deref(), self.store.health(id).as_deref());
            environments.push(PullEnvironment {
                view,
                declared_url: annotations.and_then(|annotations| annotations["trueup/url"].as_str()),
                page_url: self.config().link(&format!("environments/{}/{}", id.project, id.name)),
            });
        }
        let waits = locked(&self.environment_waits);
        let reasons = waits
            .iter()
            .filter(|(waiting, _)| *waiting == number)
            .map(|(_, reason)| reason.as_str());
        pull_environments_text(&environments, &reasons.collect())
    }
}

/// Returns each pull request whose head a writer has allowed to run, with that head.
fn consents(reviews: &BTreeMap<u64, Arc<ReviewRecord>>) -> Vec<(u64, CommitId)> {
    let allowed = reviews.values().filter(|review| review.is_planning_allowed);
    allowed.map(|review| (review.number, review.head.clone())).collect()
}

/// Returns the open pull requests. Those that trueup has opened change only specs, and get no environment.
fn open_pulls(listing: &Listing) -> BTreeMap<u64, OpenPull> {
    let is_own = |pull: &Pull| {
        pull.branch
            .as_ref()
            .is_some_and(|branch| branch.starts_with(OWN_BRANCH_PREFIX))
    };
    let mut open = BTreeMap::new();
    for pull in listing
        .pulls
        .values()
        .filter(|pull| pull.state == PullState::Open && !is_own(pull))
    {
        let facts = OpenPull {
            stage: listing.stages_by_branch.get(&pull.base).cloned(),
            labels: pull.labels.clone(),
            branch: pull.branch_name.clone(),
            head: pull.head.clone(),
        };
        open.insert(pull.number, facts);
    }
    open
}
