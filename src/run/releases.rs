//! The releases that an environment has run, which promotion goes by.

use super::{Run, locked};
use crate::base::Result;
use crate::gate::admit;
use crate::gate::promotion::{self, Upstream};
use crate::plan::Stop;
use crate::record::State;
use crate::resolve::{Blueprint, Generation, Wanted};
use crate::seams::Utc;
use crate::store::Store;

/// How many releases an environment in a promotion remembers. Any other needs only its last.
const RELEASES_KEPT: usize = 200;

/// Whether its promotion rules let an environment take this release now.
pub fn admit_release(store: &Store, generation: &Generation, blueprint: &Blueprint) -> Result<(), Stop> {
    let (Some(rules), now) = (&blueprint.promotion, Utc::now()) else { return Ok(()) };
    let holds = store.holds();
    if holds.passes(&blueprint.id, blueprint.fingerprint()) {
        return Ok(());
    }
    let upstreams = blueprint.promoted_after().map(|id| {
        let wanted = generation.blueprint(&id).map(|other| promotion::release_of(other, now));
        let mut history = store.releases(&id)?;
        // It counts from when it was ordered, and not from when its run begins.
        if let Some(rollback) = generation.envs.get(&id).and_then(|want| holds.rollback(&id, want)) {
            promotion::withdraw(&mut history, rollback.since, rollback.deed.at);
        }
        Ok(Upstream { history, wanted, id })
    });
    promotion::admit(blueprint, &store.releases(&blueprint.id)?, &upstreams.collect::<Result<Vec<_>>>()?, now)?;
    admit::windows(&rules.windows, now)
}

impl Run<'_> {
    /// What has been destroyed proves nothing about its release.
    pub(super) fn end_soak(&self) -> Result<()> {
        let mut history = self.store().releases(self.id)?;
        let open = history.iter_mut().filter(|ran| ran.healthy_until.is_none());
        let ended = open.map(|ran| ran.healthy_until = Some(Utc::now())).count();
        if ended > 0 { self.store().save_releases(self.id, &history) } else { Ok(()) }
    }

    pub(super) fn note_release(&self, blueprint: &Blueprint) -> Result<()> {
        let state = locked(&self.record).state;
        let reached = locked(&self.record).reached;
        if state != State::Failed && reached != Some(blueprint.fingerprint()) {
            return Ok(());
        }
        // One that cannot be read just now may be promoted after this one too.
        let is_followed = || {
            self.generation.envs.values().any(|want| match &want.wanted {
                Wanted::Present(other) => other.promoted_after().any(|id| id == *self.id),
                Wanted::Held(_) | Wanted::Kept => true,
                Wanted::Removed(_) => false,
            })
        };
        let before = self.store().releases(self.id)?;
        let mut history = before.clone();
        promotion::note(
            &mut history,
            promotion::release_of(blueprint, Utc::now()),
            state != State::Failed,
            RELEASES_KEPT,
        );
        if history == before {
            return Ok(());
        }
        if blueprint.promotion.is_none() && !is_followed() {
            history.drain(..history.len().saturating_sub(1));
        }
        self.store().save_releases(self.id, &history)
    }
}
