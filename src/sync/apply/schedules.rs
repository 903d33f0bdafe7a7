//! Queues the actions of an environment's schedules when they come due.

use std::collections::BTreeMap;

use serde_json::json;

use super::writer::Writer;
use crate::base::{Digest, Result, Timestamp};
use crate::model::plan::Outputs;
use crate::model::record::QueuedAction;
use crate::model::resolve::Blueprint;
use crate::rules::schedule;

/// The name under which a schedule's actions are requested.
const SCHEDULE: &str = "schedule";

/// Queues the actions whose schedules are due, and returns when the next schedule is due.
pub fn queue_due_actions(writer: &Writer<'_>, blueprint: &Blueprint) -> Result<Option<Timestamp>> {
    let run = writer.run;
    let now = writer.store.now();
    let before = run.record().work.schedules.clone();
    let deployed_at = run.record().work.deployed_at;
    let mut records = BTreeMap::new();
    let mut due = Vec::new();
    let mut upcoming = Vec::new();
    for routine in &blueprint.routines {
        let Some(timetable) = &routine.timetable else {
            continue;
        };
        let name = &routine.name;
        let mut record = before.get(name).cloned().unwrap_or_default();
        let cadence = &timetable.cadence;
        let definition = Digest::of(&(
            routine.kind,
            &cadence.cron_expression,
            &cadence.cron_timezone,
            &cadence.time_to_live,
        ));
        if record.definition_digest != definition {
            // A schedule that is new, or has changed, has not missed any of its earlier times.
            record.definition_digest = definition;
            record.since = now;
            record.handled_until = now;
        }
        let timing = schedule::advance(run.id, timetable, &mut record, deployed_at, now)?;
        if timing.refuses_opt_out
            && before
                .get(name)
                .is_none_or(|old| old.opt_out_count != record.opt_out_count)
        {
            tracing::warn!("its opt-out of `{name}` has no effect: it has had `maxAllowedTimes` already");
        }
        due.extend(timing.due.map(|time| (time, name)));
        upcoming.extend(timing.next);
        records.insert(name.clone(), record);
    }

    due.sort();
    for (time, name) in due {
        queue(writer, name, time)?;
    }
    if records != before {
        writer.update(|record| record.work.schedules = records)?;
    }
    Ok(upcoming.into_iter().min())
}

/// Queues a schedule's action, unless it is still queued from an earlier time.
fn queue(writer: &Writer<'_>, action: &str, time: Timestamp) -> Result<()> {
    let id = Digest::of(&(writer.run.id, action, time)).short();
    writer.audit(SCHEDULE, "run", json!({"action": action, "order": id}))?;
    writer.store.update_queued_actions(writer.run.id, |queue| {
        if !queue
            .iter()
            .any(|queued| queued.action == action && queued.by == SCHEDULE)
        {
            queue.push(QueuedAction {
                id,
                action: action.to_owned(),
                resource: None,
                values: Outputs::new(),
                by: SCHEDULE.into(),
                keeps_values: false,
            });
        }
    })
}
