//! Decides a resource's health from that of its items, and what an environment's health means for soaks and gates.

use chrono::TimeDelta;

use crate::base::{EnvId, Timestamp};
use crate::model::plan::{Health, Readiness, Stop};
use crate::model::record::EnvHealth;

/// A soak starts again if health was unknown for longer than this.
const LONGEST_BLIND_SPELL: TimeDelta = TimeDelta::minutes(1);

/// What is known about one followed item.
pub struct ItemFacts {
    pub readiness: Readiness,
    /// Whether the item has fewer ready replicas than it had, although nobody has scaled or restarted it.
    pub has_lost_replicas: bool,
    /// Whether a run is bringing the item up for the first time. That it does not serve yet is then no outage.
    pub is_starting: bool,
}

/// The health of a resource's items, taken together.
#[derive(Debug, PartialEq)]
pub struct Combined {
    pub health: Health,
    /// The index of the first item in that health, or `None` if all are healthy.
    pub worst: Option<usize>,
    pub has_lost_readiness: bool,
}

/// Combines the health of a resource's items.
pub fn combine(items: &[ItemFacts]) -> Combined {
    let mut combined = Combined {
        health: Health::Healthy,
        worst: None,
        has_lost_readiness: false,
    };
    for (index, item) in items.iter().enumerate() {
        let health = match item.readiness {
            Readiness::Unavailable(_) if item.is_starting => Health::Progressing,
            _ => item.readiness.health(),
        };
        if health > combined.health {
            combined.health = health;
            combined.worst = Some(index);
        }
        if health == Health::Degraded || (health == Health::Progressing && item.has_lost_replicas) {
            combined.has_lost_readiness = true;
        }
    }
    combined
}

/// What an environment's health means for the release that soaks in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SoakEffect {
    Interrupt,
    /// The environment may have been broken for any length of time.
    InterruptUnseen,
    /// An interrupted soak starts again.
    Resume,
}

/// Returns what happens to a soak, or `None` if the environment is neither shown to be broken nor to be healthy.
pub fn soak_effect(health: &EnvHealth) -> Option<SoakEffect> {
    let mut counted = health.resources.iter().filter(|resource| resource.counts);
    if counted
        .clone()
        .any(|resource| resource.has_lost_readiness && !resource.is_rolling_out)
    {
        Some(SoakEffect::Interrupt)
    } else if counted.all(|resource| resource.health == Health::Healthy) {
        Some(SoakEffect::Resume)
    } else {
        None
    }
}

/// Returns what a change of health does to a soak, in order. `before` is `None` if nothing was following the health.
pub fn soak_changes(before: Option<&EnvHealth>, after: &EnvHealth, now: Timestamp) -> Vec<SoakEffect> {
    let Some(effect) = soak_effect(after) else {
        return Vec::new();
    };
    if before.is_some_and(|before| soak_effect(before) == Some(effect)) {
        return Vec::new();
    }
    let unknown_since = before.and_then(|before| before.unknown_since);
    match effect {
        SoakEffect::Interrupt if before.is_none() || unknown_since.is_some() => vec![SoakEffect::InterruptUnseen],
        SoakEffect::Resume if unknown_since.is_some_and(|since| now - since > LONGEST_BLIND_SPELL) => {
            vec![SoakEffect::InterruptUnseen, SoakEffect::Resume]
        }
        _ => vec![effect],
    }
}

/// Returns whether a change of health may open or close the gates of other environments.
pub fn concerns_gates(before: Option<&EnvHealth>, after: &EnvHealth) -> bool {
    let for_gates = |health: &EnvHealth| (health.is_degraded(), for_promotion(health), soak_effect(health));
    before.map(for_gates) != Some(for_gates(after))
}

/// Returns the health by which a promotion gate judges an environment. A resource that is rolling out the next release
/// does not speak against the release before it.
pub fn for_promotion(health: &EnvHealth) -> Health {
    let settled = health
        .resources
        .iter()
        .filter(|resource| resource.counts && !resource.is_rolling_out);
    settled.map(|resource| resource.health).max().unwrap_or(Health::Healthy)
}

/// Checks that an environment which another one depends on, or follows in a rollout, is not degraded.
pub fn check_not_degraded(id: &EnvId, health: Option<&EnvHealth>) -> Result<(), Stop> {
    if health.is_some_and(EnvHealth::is_degraded) {
        return Err(Stop::wait(format!(
            "waiting for the environment `{id}`, which is degraded"
        )));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::record::{DeploymentId, ResourceHealth};

    fn item(readiness: fn(String) -> Readiness) -> ItemFacts {
        ItemFacts {
            readiness: readiness(String::new()),
            has_lost_replicas: false,
            is_starting: false,
        }
    }

    fn of_one(health: Health, counts: bool, is_rolling_out: bool) -> EnvHealth {
        let resource = ResourceHealth {
            name: "web".into(),
            deployment: DeploymentId("1".into()),
            health,
            message: String::new(),
            worst_item: None,
            counts,
            is_rolling_out,
            has_lost_readiness: health == Health::Degraded,
        };
        EnvHealth {
            resources: vec![resource],
            degraded_since: None,
            unknown_since: (health == Health::Unknown).then(Timestamp::default),
        }
    }

    #[test]
    fn the_worst_item_decides_and_only_a_loss_of_readiness_breaks_a_soak() {
        use Readiness::{Failed, Pending, Unavailable, Unknown};
        let weakened = ItemFacts {
            has_lost_replicas: true,
            ..item(Pending)
        };
        let starting = |readiness| ItemFacts {
            is_starting: true,
            ..item(readiness)
        };
        let cases = [
            (vec![], Health::Healthy, false),
            (vec![item(Pending)], Health::Progressing, false),
            (vec![weakened], Health::Progressing, true),
            (vec![item(Pending), item(Unknown)], Health::Unknown, false),
            (vec![item(Unknown), item(Unavailable)], Health::Degraded, true),
            (vec![starting(Unavailable)], Health::Progressing, false),
            (vec![starting(Failed)], Health::Degraded, true),
        ];
        for (index, (items, health, has_lost_readiness)) in cases.into_iter().enumerate() {
            let combined = combine(&items);
            assert_eq!(
                (combined.health, combined.has_lost_readiness),
                (health, has_lost_readiness),
                "case {index}"
            );
        }
    }

    #[test]
    fn a_soak_resumes_only_when_everything_that_counts_is_healthy() {
        let effect = |health, counts, is_rolling_out| soak_effect(&of_one(health, counts, is_rolling_out));
        assert_eq!(effect(Health::Degraded, true, false), Some(SoakEffect::Interrupt));
        assert_eq!(effect(Health::Degraded, true, true), None);
        assert_eq!(effect(Health::Unknown, true, false), None);
        assert_eq!(effect(Health::Degraded, false, false), Some(SoakEffect::Resume));
        assert_eq!(effect(Health::Healthy, true, false), Some(SoakEffect::Resume));
    }

    #[test]
    fn time_that_nobody_saw_does_not_count_for_a_soak() {
        use Health::{Degraded, Healthy, Unknown};
        use SoakEffect::{Interrupt, InterruptUnseen, Resume};
        for (before, after, seconds, expected) in [
            (Some(Healthy), Healthy, 600, vec![]),
            (Some(Healthy), Degraded, 600, vec![Interrupt]),
            (None, Degraded, 600, vec![InterruptUnseen]),
            (Some(Unknown), Degraded, 1, vec![InterruptUnseen]),
            (Some(Unknown), Healthy, 60, vec![Resume]),
            (Some(Unknown), Healthy, 61, vec![InterruptUnseen, Resume]),
        ] {
            let settled = |health| of_one(health, true, false);
            let now = Timestamp::default() + TimeDelta::seconds(seconds);
            assert_eq!(
                soak_changes(before.map(settled).as_ref(), &settled(after), now),
                expected
            );
        }
    }
}
