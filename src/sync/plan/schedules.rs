//! Works out which of an environment's schedules have come due.

use std::collections::BTreeMap;

use crate::base::{Digest, Result, Timestamp};
use crate::model::record::{EnvRecord, ScheduleRecord};
use crate::model::resolve::Blueprint;
use crate::rules::schedule;

/// The name under which a schedule's actions are requested.
pub const SCHEDULE: &str = "schedule";

/// Where an environment's schedules stand at one moment.
#[derive(Default)]
pub struct Schedules {
    /// The records to keep once the due actions have been queued.
    pub records: BTreeMap<String, ScheduleRecord>,
    /// The times and the names of the schedules that are due, the earliest first.
    pub due: Vec<(Timestamp, String)>,
    pub next: Option<Timestamp>,
    /// The schedules with a new opt-out that is one too many.
    pub refused_opt_outs: Vec<String>,
}

pub fn schedules_at(now: Timestamp, env: &EnvRecord, blueprint: &Blueprint) -> Result<Schedules> {
    let mut schedules = Schedules::default();
    for routine in &blueprint.routines {
        let Some(timetable) = &routine.timetable else {
            continue;
        };
        let name = &routine.name;
        let before = env.work.schedules.get(name);
        let mut record = before.cloned().unwrap_or_default();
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
        let timing = schedule::advance(&blueprint.id, timetable, &mut record, env.work.deployed_at, now)?;
        if timing.refuses_opt_out && before.is_none_or(|old| old.opt_out_count != record.opt_out_count) {
            schedules.refused_opt_outs.push(name.clone());
        }
        schedules.due.extend(timing.due.map(|time| (time, name.clone())));
        schedules.next = schedules.next.into_iter().chain(timing.next).min();
        schedules.records.insert(name.clone(), record);
    }
    schedules.due.sort();
    Ok(schedules)
}
