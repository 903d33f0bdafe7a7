//! When a schedule is due.

use chrono::TimeDelta;

use crate::base::{Digest, EnvId, Result, Timestamp};
use crate::record::ScheduleRecord;
use crate::resolve::Timetable;
use crate::spec::{Schedule, parse_duration};

/// How many missed times are looked through for the last.
const HORIZON: usize = 10_000;

#[derive(Debug, Default, PartialEq)]
pub struct Timing {
    /// The last time that has come since the record was made. Those that were missed count as one.
    pub due: Option<Timestamp>,
    pub next: Option<Timestamp>,
    /// Its opt-out is one too many, and has no effect.
    pub refuses_opt_out: bool,
}

/// Brings `record` up to `now`. It changes only when something has happened, so that an idle daemon writes nothing.
pub fn advance(
    id: &EnvId,
    timetable: &Timetable,
    record: &mut ScheduleRecord,
    deployed_at: Option<Timestamp>,
    now: Timestamp,
) -> Result<Timing> {
    let (cadence, mut timing) = (&timetable.cadence, Timing::default());
    let duration = |text: &Option<String>| text.as_deref().map(parse_duration).transpose();
    if record.opt_out.as_ref().map(|(written, _)| written) != timetable.opt_out.as_ref() {
        record.opt_out = timetable.opt_out.clone().map(|written| (written, now));
        record.opt_outs += u32::from(record.opt_out.is_some());
    }
    timing.refuses_opt_out =
        record.opt_out.is_some() && timetable.most_opt_outs.is_some_and(|most| record.opt_outs > most);
    let paused_until = match record.opt_out.as_ref().filter(|_| !timing.refuses_opt_out) {
        Some((written, since)) => duration(written)?.map_or(Timestamp::MAX_UTC, |length| *since + length),
        None => Timestamp::MIN_UTC,
    };
    let spread = duration(&cadence.staggered.max_interval)?.filter(|_| cadence.staggered.enabled);
    let delay = spread.map_or(TimeDelta::zero(), |spread| spread * i32::from(Digest::of(id).0[1]) / 256);
    if let Some(life) = duration(&cadence.time_to_live)? {
        // One that is new counts from then, so that adding it ends nothing at once.
        let deployed_at = deployed_at.map(|at| at.max(record.since));
        // An opt-out puts it off, where it skips a cron schedule's times.
        let at = deployed_at.map(|at| (at + life + delay).max(paused_until));
        let at = at.filter(|_| deployed_at.is_some_and(|deployed| record.seen_until <= deployed));
        (timing.due, timing.next) = (at.filter(|at| *at <= now), at.filter(|at| *at > now && *at < Timestamp::MAX_UTC));
        record.seen_until = timing.due.map_or(record.seen_until, |_| now);
        return Ok(timing);
    }
    let schedule =
        Schedule::parse(cadence.cron_expression.as_deref().unwrap_or_default(), cadence.cron_timezone.as_deref())?;
    let after = |at: Timestamp| Some(schedule.next_after(at - delay)? + delay);
    let passed = std::iter::successors(after(record.seen_until), |at| after(*at)).take_while(|at| *at <= now);
    if let Some(last) = passed.take(HORIZON).last() {
        (timing.due, record.seen_until) = (Some(last).filter(|last| *last >= paused_until), now);
    }
    Ok(Timing { next: after(now), ..timing })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::{Cadence, Staggered};

    fn at(time: &str) -> Timestamp {
        format!("2026-01-{time}:00Z").parse().unwrap()
    }

    fn follow(timetable: &Timetable, deployed_at: Option<&str>, looks: &[&str]) -> Vec<String> {
        let mut record = ScheduleRecord { since: at("01T00:00"), seen_until: at("01T00:00"), ..Default::default() };
        let timings = looks
            .iter()
            .map(|now| advance(&EnvId::new("p", "e"), timetable, &mut record, deployed_at.map(at), at(now)).unwrap());
        timings.map(|timing| timing.due.map_or("-".into(), |due| due.format("%dT%H:%M").to_string())).collect()
    }

    fn nightly(opt_out: Option<Option<&str>>, most_opt_outs: Option<u32>) -> Timetable {
        let cadence = Cadence { cron_expression: Some("0 20 * * *".into()), ..Cadence::default() };
        Timetable { cadence, opt_out: opt_out.map(|length| length.map(str::to_owned)), most_opt_outs }
    }

    #[test]
    fn missed_times_count_once_and_an_opt_out_skips_its_own() {
        let looks = ["01T12:00", "01T20:00", "01T21:00", "04T21:00"];
        assert_eq!(follow(&nightly(None, None), None, &looks), ["-", "01T20:00", "-", "04T20:00"]);
        assert_eq!(follow(&nightly(Some(Some("1d")), None), None, &looks), ["-", "-", "-", "04T20:00"]);
        assert_eq!(follow(&nightly(Some(None), Some(1)), None, &looks), ["-"; 4]);
        assert_eq!(follow(&nightly(Some(None), Some(0)), None, &looks), ["-", "01T20:00", "-", "04T20:00"]);
    }

    #[test]
    fn a_time_to_live_ends_once_and_an_opt_out_puts_it_off() {
        let cadence = Cadence { time_to_live: Some("8h".into()), ..Cadence::default() };
        let (plain, looks) =
            (Timetable { cadence, ..nightly(None, None) }, ["01T02:00", "01T09:00", "01T10:00", "02T03:00"]);
        assert_eq!(follow(&plain, Some("01T01:00"), &looks), ["-", "01T09:00", "-", "-"]);
        assert_eq!(follow(&plain, None, &looks), ["-"; 4]);
        let put_off = Timetable { opt_out: Some(Some("1d".into())), ..plain };
        assert_eq!(follow(&put_off, Some("01T01:00"), &looks), ["-", "-", "-", "02T02:00"]);
    }

    #[test]
    fn a_staggered_start_is_late_by_less_than_its_interval() {
        let mut timetable = nightly(None, None);
        timetable.cadence.staggered = Staggered { enabled: true, max_interval: Some("50m".into()) };
        let dues = follow(&timetable, None, &["01T20:00", "01T21:00"]);
        assert!(dues[0] == "-" && *dues[1] > *"01T20:00" && *dues[1] < *"01T20:50", "{dues:?}");
    }
}
