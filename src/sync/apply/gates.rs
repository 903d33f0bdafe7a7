//! Opens an environment's gates only on what the targets say now, and not on what a watch or a run saw earlier.

use std::collections::BTreeSet;

use super::writer::Writer;
use crate::base::EnvId;
use crate::model::plan::Stop;
use crate::model::resolve::Blueprint;
use crate::rules::health::check_not_degraded;
use crate::sync::health;
use crate::sync::plan::{admission, promotion};

/// Checks the gates that stand before a change: the promotion, the rollout, and the health of the dependencies.
pub async fn check(writer: &Writer<'_>, blueprint: &Blueprint) -> Result<(), Stop> {
    let run = writer.run;
    // A change that is half applied is finished, since stopping there would help nobody.
    let is_half_applied = run.record().applying == Some(blueprint.fingerprint());
    if is_half_applied {
        return check_despite_outages(writer, blueprint);
    }
    let first_answer = check_as_known(writer, blueprint);
    let mut to_look_at: BTreeSet<EnvId> = blueprint.waits_for().collect();
    if first_answer.is_ok() {
        // Looking at every earlier copy would make the requests of a rollout grow with the square of its size.
        to_look_at.extend(admission::earlier_copies(blueprint).last().cloned());
    } else if writer.services.sightings.is_followed() {
        return first_answer;
    } else {
        // Without a daemon, nothing else would notice that an environment has recovered.
        to_look_at.extend(
            admission::earlier_copies(blueprint)
                .iter()
                .filter(|id| is_degraded(writer, id))
                .cloned(),
        );
    }
    if to_look_at.is_empty() {
        return first_answer;
    }
    // Many environments may depend on the same one, and they share a look.
    let look = Box::pin(async { Ok(health::look_at(writer.services, &to_look_at).await?) });
    let looks = &writer.services.gate_looks;
    looks.join_next(to_look_at.clone(), &run.superseded, look).await?;
    check_as_known(writer, blueprint)
}

fn check_as_known(writer: &Writer<'_>, blueprint: &Blueprint) -> Result<(), Stop> {
    let run = writer.run;
    promotion::admit_release(run.store(), run.generation, blueprint)?;
    admission::await_rollout_turn(run, blueprint)?;
    for id in blueprint.depends_on.iter().chain(admission::earlier_copies(blueprint)) {
        check_not_degraded(id, writer.store.health(id).as_deref())?;
    }
    Ok(())
}

fn check_despite_outages(writer: &Writer<'_>, blueprint: &Blueprint) -> Result<(), Stop> {
    let run = writer.run;
    promotion::admit_despite_outages(run.store(), run.generation, blueprint)?;
    admission::await_rollout_turn(run, blueprint)
}

/// Returns whether nothing but the health of other environments can keep the gates closed.
pub fn wait_only_for_health(writer: &Writer<'_>, blueprint: &Blueprint) -> bool {
    admission::await_dependencies(writer.run, blueprint).is_ok() && check_despite_outages(writer, blueprint).is_ok()
}

fn is_degraded(writer: &Writer<'_>, id: &EnvId) -> bool {
    writer.store.health(id).is_some_and(|health| health.is_degraded())
}
