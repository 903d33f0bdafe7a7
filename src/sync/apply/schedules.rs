//! Queues the actions of an environment's schedules when they come due.

use serde_json::json;

use super::writer::Writer;
use crate::base::{Digest, Result, Timestamp};
use crate::model::plan::Outputs;
use crate::model::record::QueuedAction;
use crate::model::resolve::Blueprint;
use crate::sync::plan::schedules::{SCHEDULE, schedules_at};

/// Queues the actions whose schedules are due, and returns when the next schedule is due.
pub fn queue_due_actions(writer: &Writer<'_>, blueprint: &Blueprint) -> Result<Option<Timestamp>> {
    let schedules = schedules_at(writer.store.now(), &writer.run.record(), blueprint)?;
    for name in &schedules.refused_opt_outs {
        tracing::warn!("its opt-out of `{name}` has no effect: it has had `maxAllowedTimes` already");
    }
    for (time, name) in &schedules.due {
        queue(writer, name, *time)?;
    }
    let has_changed = schedules.records != writer.run.record().work.schedules;
    if has_changed {
        writer.update(|record| record.work.schedules = schedules.records)?;
    }
    Ok(schedules.next)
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
                operation: None,
                keeps_values: false,
            });
        }
    })
}
