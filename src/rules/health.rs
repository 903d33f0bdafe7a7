//! Decides a resource's health from that of its items, and what an environment's health means for soaks and gates.

use crate::base::EnvId;
use crate::model::plan::{Health, Readiness, Stop};
use crate::model::record::EnvHealth;

/// What is known about one followed item.
pub struct ItemFacts {
    pub readiness: Readiness,
    /// Whether the item has been asked for something new since it was last ready, as when it is scaled or restarted.
    pub is_changing: bool,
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
///
/// `is_starting` says that a run is bringing the resource up for the first time. That it does not serve yet is then no
/// outage.
pub fn combine(items: &[ItemFacts], is_starting: bool) -> Combined {
    let mut combined = Combined {
        health: Health::Healthy,
        worst: None,
        has_lost_readiness: false,
    };
    for (index, item) in items.iter().enumerate() {
        let health = match item.readiness {
            Readiness::Unavailable(_) if is_starting => Health::Progressing,
            _ => item.readiness.health(),
        };
        if health > combined.health {
            combined.health = health;
            combined.worst = Some(index);
        }
        if health == Health::Degraded || (health == Health::Progressing && !item.is_changing) {
            combined.has_lost_readiness = true;
        }
    }
    combined
}

/// What an environment's health means for the release that soaks in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SoakEffect {
    Interrupt,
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

    fn item(readiness: fn(String) -> Readiness, is_changing: bool) -> ItemFacts {
        ItemFacts {
            readiness: readiness(String::new()),
            is_changing,
        }
    }

    #[test]
    fn the_worst_item_decides_and_only_a_loss_of_readiness_breaks_a_soak() {
        use Readiness::{Failed, Pending, Unavailable, Unknown};
        let cases = [
            (vec![], false, Health::Healthy, false),
            (vec![item(Pending, true)], false, Health::Progressing, false),
            (vec![item(Pending, false)], false, Health::Progressing, true),
            (
                vec![item(Pending, true), item(Unknown, false)],
                false,
                Health::Unknown,
                false,
            ),
            (
                vec![item(Unknown, false), item(Unavailable, true)],
                false,
                Health::Degraded,
                true,
            ),
            (vec![item(Unavailable, true)], true, Health::Progressing, false),
            (vec![item(Failed, true)], true, Health::Degraded, true),
        ];
        for (index, (items, is_starting, health, has_lost_readiness)) in cases.into_iter().enumerate() {
            let combined = combine(&items, is_starting);
            assert_eq!(
                (combined.health, combined.has_lost_readiness),
                (health, has_lost_readiness),
                "case {index}"
            );
        }
    }

    #[test]
    fn a_soak_resumes_only_when_everything_that_counts_is_healthy() {
        let effect = |health: Health, counts: bool, is_rolling_out: bool| {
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
            soak_effect(&EnvHealth {
                resources: vec![resource],
                degraded_since: None,
            })
        };
        assert_eq!(effect(Health::Degraded, true, false), Some(SoakEffect::Interrupt));
        assert_eq!(effect(Health::Degraded, true, true), None);
        assert_eq!(effect(Health::Unknown, true, false), None);
        assert_eq!(effect(Health::Degraded, false, false), Some(SoakEffect::Resume));
        assert_eq!(effect(Health::Healthy, true, false), Some(SoakEffect::Resume));
    }
}
