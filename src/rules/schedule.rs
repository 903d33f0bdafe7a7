//! Decides when a schedule is due. A schedule is either a cron expression or a time to live.

use chrono::TimeDelta;

use super::clock::is_from_the_future;
use crate::base::{Digest, EnvId, Result, Timestamp};
use crate::model::record::{OptOutRecord, ScheduleRecord};
use crate::model::resolve::Timetable;
use crate::model::spec::{Cadence, Schedule, parse_duration};

/// How many missed occurrences of a cron schedule are searched for the latest.
const MAX_MISSED_OCCURRENCES: usize = 10_000;

/// Whether a schedule is due, and when it is next due.
#[derive(Debug, Default, PartialEq)]
pub struct Timing {
    /// The latest occurrence that has passed and has not been handled. Several missed occurrences count as one.
    pub due: Option<Timestamp>,
    /// The next occurrence in the future.
    pub next: Option<Timestamp>,
    /// Whether the environment's opt-out is ignored, because the environment has opted out too many times.
    pub refuses_opt_out: bool,
}

/// Returns the timing of a schedule at `now`, and notes in `record` that any occurrence which is due has been handled.
///
/// The record changes only when something has happened, so that an idle daemon writes nothing.
pub fn advance(
    id: &EnvId,
    timetable: &Timetable,
    record: &mut ScheduleRecord,
    deployed_at: Option<Timestamp>,
    now: Timestamp,
) -> Result<Timing> {
    let cadence = &timetable.cadence;
    record_opt_out(timetable, record, now);
    let refuses_opt_out =
        record.opt_out.is_some() && timetable.max_opt_outs.is_some_and(|max| record.opt_out_count > max);
    let opted_out_until = match &record.opt_out {
        Some(opt_out) if !refuses_opt_out => end_of_opt_out(opt_out)?,
        _ => Timestamp::MIN_UTC,
    };
    let adjustments = Adjustments {
        stagger: stagger_delay(id, cadence)?,
        opted_out_until,
    };
    let timing = match &cadence.time_to_live {
        Some(duration) => advance_time_to_live(parse_duration(duration)?, deployed_at, &adjustments, record, now),
        None => advance_cron(cadence, &adjustments, record, now)?,
    };
    Ok(Timing {
        refuses_opt_out,
        ..timing
    })
}

/// How one environment's occurrences differ from the schedule as written.
struct Adjustments {
    /// The delay that is added to every occurrence.
    stagger: TimeDelta,
    /// The end of the opt-out. It is the earliest possible time if no opt-out is in effect.
    opted_out_until: Timestamp,
}

/// Updates the record if Git has added, changed or removed the opt-out. A changed opt-out counts as a new one.
fn record_opt_out(timetable: &Timetable, record: &mut ScheduleRecord, now: Timestamp) {
    let Some(duration) = &timetable.opt_out else {
        record.opt_out = None;
        return;
    };
    if record
        .opt_out
        .as_ref()
        .is_none_or(|recorded| recorded.duration != *duration)
    {
        record.opt_out = Some(OptOutRecord {
            duration: duration.clone(),
            since: now,
        });
        record.opt_out_count += 1;
    }
}

fn end_of_opt_out(opt_out: &OptOutRecord) -> Result<Timestamp> {
    match &opt_out.duration {
        Some(duration) => Ok(opt_out.since + parse_duration(duration)?),
        None => Ok(Timestamp::MAX_UTC),
    }
}

/// Returns an environment's delay within the stagger interval. The delay is derived from the environment's id, so it
/// stays the same across restarts.
fn stagger_delay(id: &EnvId, cadence: &Cadence) -> Result<TimeDelta> {
    let Some(max_interval) = &cadence.staggered.max_interval else {
        return Ok(TimeDelta::zero());
    };
    let max_interval = parse_duration(max_interval)?;
    if !cadence.staggered.enabled {
        return Ok(TimeDelta::zero());
    }
    let hash_byte = Digest::of(id).0[1];
    Ok(max_interval * i32::from(hash_byte) / 256)
}

/// Advances a schedule that is a time to live. A time to live is due once after each deploy. An opt-out postpones it.
fn advance_time_to_live(
    time_to_live: TimeDelta,
    deployed_at: Option<Timestamp>,
    adjustments: &Adjustments,
    record: &mut ScheduleRecord,
    now: Timestamp,
) -> Timing {
    let mut timing = Timing::default();
    let Some(deployed_at) = deployed_at else {
        return timing;
    };
    // A time to live that is newer than the deploy counts from when it was added, so that it does not expire at once.
    let mut start = deployed_at.max(record.since);
    // The stored start is kept. If it is the clock that is wrong now, correcting it must not end the time to live.
    if is_from_the_future(start, now) {
        start = *record.restarted_at.get_or_insert(now);
        if !is_from_the_future(deployed_at, now) {
            start = start.max(deployed_at);
        }
    } else {
        record.restarted_at = None;
    }
    let has_already_expired = record.handled_until > start && !is_from_the_future(record.handled_until, now);
    if has_already_expired {
        return timing;
    }
    let expiry = (start + time_to_live + adjustments.stagger).max(adjustments.opted_out_until);
    if expiry <= now {
        timing.due = Some(expiry);
        record.handled_until = now;
    } else if expiry < Timestamp::MAX_UTC {
        timing.next = Some(expiry);
    }
    timing
}

/// Advances a cron schedule. A cron schedule is due at each of its occurrences. An opt-out skips the occurrences that
/// it covers.
fn advance_cron(
    cadence: &Cadence,
    adjustments: &Adjustments,
    record: &mut ScheduleRecord,
    now: Timestamp,
) -> Result<Timing> {
    let expression = cadence.cron_expression.as_deref().unwrap_or_default();
    let schedule = Schedule::parse(expression, cadence.cron_timezone.as_deref())?;
    // The stored time is kept. If it is the clock that is wrong now, correcting it must not repeat an occurrence.
    let handled_until = if is_from_the_future(record.handled_until, now) {
        record.restarted_at.get_or_insert(now)
    } else {
        record.restarted_at = None;
        &mut record.handled_until
    };
    let stagger = adjustments.stagger;
    let occurrence_after = |time: Timestamp| Some(schedule.next_after(time - stagger)? + stagger);
    let latest_unhandled = std::iter::successors(occurrence_after(*handled_until), |time| occurrence_after(*time))
        .take_while(|time| *time <= now)
        .take(MAX_MISSED_OCCURRENCES)
        .last();

    let mut timing = Timing {
        next: occurrence_after(now),
        ..Timing::default()
    };
    if let Some(occurrence) = latest_unhandled {
        *handled_until = now;
        if occurrence >= adjustments.opted_out_until {
            timing.due = Some(occurrence);
        }
    }
    Ok(timing)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::spec::Staggered;

    /// Parses a day and time in January 2026, such as `01T20:00`.
    fn time(text: &str) -> Timestamp {
        format!("2026-01-{text}:00Z").parse().unwrap()
    }

    /// Advances a schedule to each of `checks`, and returns the occurrence that is due at each, or `-` if none is.
    fn due_times(timetable: &Timetable, deployed_at: Option<&str>, checks: &[&str]) -> Vec<String> {
        let env = EnvId::new("p", "e");
        let mut record = ScheduleRecord {
            since: time("01T00:00"),
            handled_until: time("01T00:00"),
            ..Default::default()
        };
        let mut results = Vec::new();
        for now in checks {
            let timing = advance(&env, timetable, &mut record, deployed_at.map(time), time(now)).unwrap();
            results.push(match timing.due {
                Some(due) => due.format("%dT%H:%M").to_string(),
                None => "-".to_owned(),
            });
        }
        results
    }

    fn nightly() -> Timetable {
        Timetable {
            cadence: Cadence {
                cron_expression: Some("0 20 * * *".into()),
                ..Cadence::default()
            },
            opt_out: None,
            max_opt_outs: None,
        }
    }

    #[test]
    fn missed_occurrences_count_once_and_an_opt_out_skips_those_that_it_covers() {
        let checks = ["01T12:00", "01T20:00", "01T21:00", "04T21:00"];
        let mut timetable = nightly();
        assert_eq!(due_times(&timetable, None, &checks), ["-", "01T20:00", "-", "04T20:00"]);

        timetable.opt_out = Some(Some("1d".into()));
        assert_eq!(due_times(&timetable, None, &checks), ["-", "-", "-", "04T20:00"]);

        let opt_out_without_end = Some(None);
        timetable.opt_out = opt_out_without_end;
        timetable.max_opt_outs = Some(1);
        assert_eq!(due_times(&timetable, None, &checks), ["-"; 4]);

        timetable.max_opt_outs = Some(0);
        assert_eq!(due_times(&timetable, None, &checks), ["-", "01T20:00", "-", "04T20:00"]);
    }

    #[test]
    fn a_time_to_live_expires_once_and_an_opt_out_postpones_it() {
        let checks = ["01T02:00", "01T09:00", "01T10:00", "02T03:00"];
        let mut timetable = Timetable {
            cadence: Cadence {
                time_to_live: Some("8h".into()),
                ..Cadence::default()
            },
            ..nightly()
        };
        assert_eq!(
            due_times(&timetable, Some("01T01:00"), &checks),
            ["-", "01T09:00", "-", "-"]
        );
        assert_eq!(due_times(&timetable, None, &checks), ["-"; 4]);

        timetable.opt_out = Some(Some("1d".into()));
        assert_eq!(
            due_times(&timetable, Some("01T01:00"), &checks),
            ["-", "-", "-", "02T02:00"]
        );
    }

    #[test]
    fn a_clock_that_was_far_ahead_silences_no_schedule() {
        let checks = ["31T21:00", "01T12:00", "01T20:00", "02T20:00"];
        assert_eq!(
            due_times(&nightly(), None, &checks),
            ["31T20:00", "-", "01T20:00", "02T20:00"]
        );

        let behind_for_a_while = ["20T20:00", "01T12:00", "21T12:00", "21T20:00"];
        assert_eq!(
            due_times(&nightly(), None, &behind_for_a_while),
            ["20T20:00", "-", "-", "21T20:00"]
        );

        let small_step_back = ["01T20:00", "01T19:00", "01T20:30"];
        assert_eq!(due_times(&nightly(), None, &small_step_back), ["01T20:00", "-", "-"]);
    }

    #[test]
    fn a_time_to_live_runs_its_length_whichever_way_the_clock_was_wrong() {
        let mut timetable = nightly();
        timetable.cadence = Cadence {
            time_to_live: Some("8h".into()),
            ..Cadence::default()
        };
        let was_ahead = ["02T00:00", "02T07:00", "02T08:00", "02T09:00"];
        assert_eq!(
            due_times(&timetable, Some("31T00:00"), &was_ahead),
            ["-", "-", "02T08:00", "-"]
        );
        let is_behind_for_a_while = ["20T01:00", "02T00:00", "20T02:00", "20T08:00"];
        assert_eq!(
            due_times(&timetable, Some("20T00:00"), &is_behind_for_a_while),
            ["-", "-", "-", "20T08:00"]
        );

        let mut added_in_the_future = ScheduleRecord {
            since: time("31T00:00"),
            handled_until: time("31T00:00"),
            ..Default::default()
        };
        let mut next_after_deploy = |deployed_at: &str| {
            let (env, at) = (EnvId::new("p", "e"), time(deployed_at));
            advance(&env, &timetable, &mut added_in_the_future, Some(at), at)
                .unwrap()
                .next
        };
        assert_eq!(next_after_deploy("02T00:00"), Some(time("02T08:00")));
        assert_eq!(next_after_deploy("02T07:00"), Some(time("02T15:00")));
    }

    #[test]
    fn a_staggered_start_is_late_by_less_than_its_interval() {
        let mut timetable = nightly();
        timetable.cadence.staggered = Staggered {
            enabled: true,
            max_interval: Some("50m".into()),
        };
        let results = due_times(&timetable, None, &["01T20:00", "01T21:00"]);
        assert_eq!(results[0], "-");
        let start = results[1].as_str();
        assert!("01T20:00" < start && start < "01T20:50", "{start}");
    }
}
