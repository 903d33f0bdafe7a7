//! Schedules that mean what crontab means. The cron package counts weekdays from 1, needs both day and weekday to
//! hold, and skips or repeats times at a clock change, so it gets only wall-clock times and weekday names.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, LocalResult, NaiveDateTime, Offset, TimeDelta, TimeZone};
use chrono_tz::{TZ_VARIANTS, Tz};

use crate::base::text::nearest;
use crate::base::{Diagnostic, Result, Timestamp};

const WEEKDAYS: [&str; 7] = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"];

/// More than any clock change.
const CLOCK_CHANGE: TimeDelta = TimeDelta::hours(3);

const REMEMBERED: usize = 256;

const LONGEST: Duration = Duration::from_secs(10 * 366 * 86_400);

#[derive(Clone, Debug)]
pub enum Schedule {
    Every(TimeDelta),
    Cron {
        /// Two when both day and weekday are restricted, since either may hold.
        any_of: Arc<[cron::Schedule]>,
        zone: Tz,
        /// With no fixed hour it keeps firing through a repeated hour.
        all_hours: bool,
    },
}

impl Schedule {
    /// Thousands of environments share a few schedules, and the cron package is slow to read one.
    pub fn parse(text: &str, zone: Option<&str>) -> Result<Self> {
        thread_local!(static KNOWN: RefCell<HashMap<(String, Option<String>), Schedule>> = RefCell::default());
        let key = (text.to_owned(), zone.map(str::to_owned));
        KNOWN.with_borrow_mut(|known| {
            if let Some(schedule) = known.get(&key) {
                return Ok(schedule.clone());
            }
            let schedule = Self::read(text, zone)?;
            known.extend((known.len() < REMEMBERED).then(|| (key, schedule.clone())));
            Ok(schedule)
        })
    }

    fn read(text: &str, zone: Option<&str>) -> Result<Self> {
        let zone = zone.map_or(Ok(Tz::UTC), parse_zone)?;
        let invalid = |why: &str| {
            Diagnostic::error("invalid-schedule", format!("the schedule `{text}` {why}")).help(
                "write minute (0-59), hour (0-23), day (1-31), month (1-12) and weekday (0-7), as in `*/10 * * * *`",
            )
        };
        if let Some(period) = text.trim().strip_prefix("@every ") {
            let period = parse_duration(period)?;
            return if period < TimeDelta::seconds(1) {
                Err(invalid("is under a second"))
            } else {
                Ok(Self::Every(period))
            };
        }
        let fields = match text.trim() {
            "@hourly" => "0 * * * *",
            "@daily" | "@midnight" => "0 0 * * *",
            "@weekly" => "0 0 * * 0",
            "@monthly" => "0 0 1 * *",
            "@yearly" | "@annually" => "0 0 1 1 *",
            fields => fields,
        };
        let [minute, hour, day, month, weekday] = fields.split_whitespace().collect::<Vec<_>>()[..] else {
            return Err(invalid("does not have five fields"));
        };
        let names = weekday_names(weekday).ok_or_else(|| invalid("has an invalid weekday"))?;
        let both = day.starts_with(['*', '?']) || weekday.starts_with(['*', '?']);
        let days = if both { vec![(day, names.as_str())] } else { vec![(day, "*"), ("*", names.as_str())] };
        let any_of = days.iter().map(|(day, weekday)| format!("0 {minute} {hour} {day} {month} {weekday}").parse());
        let any_of =
            any_of.collect::<Result<_, _>>().map_err(|_| invalid("has a field that is invalid or out of range"))?;
        let schedule = Self::Cron { any_of, zone, all_hours: hour.starts_with('*') };
        schedule.next_after(DateTime::UNIX_EPOCH).map(|_| schedule).ok_or_else(|| invalid("can never fire"))
    }

    pub fn next_after(&self, now: Timestamp) -> Option<Timestamp> {
        let (any_of, zone, all_hours) = match self {
            Self::Every(period) => {
                let seconds = period.num_seconds();
                return DateTime::from_timestamp((now.timestamp().div_euclid(seconds) + 1) * seconds, 0);
            }
            Self::Cron { any_of, zone, all_hours } => (any_of, *zone, *all_hours),
        };
        // Near a clock change, wall-clock order is not the order of time, so look on both sides.
        let offset = |at: Timestamp| at.with_timezone(&zone).offset().fix();
        let steady = offset(now - CLOCK_CHANGE) == offset(now + CLOCK_CHANGE);
        let margin = if steady { TimeDelta::zero() } else { CLOCK_CHANGE };
        let wall = now.with_timezone(&zone).naive_local().and_utc();
        let firsts = any_of.iter().filter_map(|schedule| {
            let mut first: Option<Timestamp> = None;
            for candidate in schedule.after(&(wall - margin)) {
                let instants = instants(zone, candidate.naive_utc(), all_hours);
                first = instants.into_iter().flatten().filter(|at| *at > now).chain(first).min();
                if first.is_some() && candidate >= wall + margin {
                    break;
                }
            }
            first
        });
        firsts.min()
    }
}

/// When a wall-clock time happens. A skipped one happens when the gap ends.
fn instants(zone: Tz, wall: NaiveDateTime, all_hours: bool) -> [Option<Timestamp>; 2] {
    match zone.from_local_datetime(&wall) {
        LocalResult::Single(at) => [Some(at.to_utc()), None],
        LocalResult::Ambiguous(first, second) => [Some(first.to_utc()), all_hours.then(|| second.to_utc())],
        LocalResult::None => {
            let later =
                (1..=24 * 60).find_map(|m| zone.from_local_datetime(&(wall + TimeDelta::minutes(m))).earliest());
            [later.map(|at| at.to_utc()), None]
        }
    }
}

fn weekday_names(field: &str) -> Option<String> {
    let number = |word: &str| {
        let named = WEEKDAYS.iter().position(|name| name.eq_ignore_ascii_case(word));
        named.or_else(|| word.parse().ok().filter(|day| *day <= 7))
    };
    let mut days = [false; 7];
    for part in field.split(',') {
        let (range, step) = part.split_once('/').map_or((part, None), |(range, step)| (range, Some(step)));
        let (first, last) = match range.split_once('-') {
            _ if matches!(range, "*" | "?") => (0, 6),
            Some((first, last)) => (number(first)?, number(last)?),
            None => (number(range)?, if step.is_some() { 7 } else { number(range)? }),
        };
        let step = step.map_or(Some(1), |step| step.parse().ok().filter(|step| *step > 0))?;
        (first..=if last < first { last + 7 } else { last }).step_by(step).for_each(|day| days[day % 7] = true);
    }
    Some(WEEKDAYS.iter().zip(days).filter(|(_, on)| *on).map(|(name, _)| *name).collect::<Vec<_>>().join(","))
}

fn parse_zone(name: &str) -> Result<Tz> {
    name.parse().map_err(|_| {
        let near = nearest(name, TZ_VARIANTS.iter().map(|zone| zone.name())).unwrap_or("Europe/Berlin");
        Diagnostic::error("invalid-timezone", format!("unknown time zone `{name}`"))
            .help(format!("use an IANA name, such as `{near}`"))
    })
}

pub fn parse_duration(text: &str) -> Result<TimeDelta> {
    let duration = humantime::parse_duration(text.trim()).ok().filter(|duration| *duration <= LONGEST);
    duration.and_then(|duration| TimeDelta::from_std(duration).ok()).ok_or_else(|| {
        Diagnostic::error("invalid-duration", format!("`{text}` is not a duration of at most ten years"))
            .help("write a number and a unit, such as 90s, 30m, 8h or 2d")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn firings(schedule: &str, zone: &str, from: &str, count: usize) -> Vec<String> {
        let schedule = Schedule::parse(schedule, Some(zone)).unwrap();
        let all = std::iter::successors(Some(from.parse().unwrap()), |at| schedule.next_after(*at));
        all.skip(1).take(count).map(|at| at.format("%a %d %H:%M").to_string()).collect()
    }

    #[test]
    fn weekdays_count_from_sunday() {
        let from = "2026-01-02T12:00:00Z";
        assert_eq!(firings("0 9 * * 1-5", "UTC", from, 2), ["Mon 05 09:00", "Tue 06 09:00"]);
        for sunday in ["0", "7", "sun"] {
            assert_eq!(firings(&format!("0 9 * * {sunday}"), "UTC", from, 1), ["Sun 04 09:00"]);
        }
        assert_eq!(firings("0 9 * * SAT-SUN", "UTC", from, 3), ["Sat 03 09:00", "Sun 04 09:00", "Sat 10 09:00"]);
    }

    #[test]
    fn day_or_weekday_may_hold() {
        let all = firings("0 0 13 * FRI", "UTC", "2026-01-08T00:00:00Z", 3);
        assert_eq!(all, ["Fri 09 00:00", "Tue 13 00:00", "Fri 16 00:00"]);
    }

    #[test]
    fn a_daily_time_fires_once_on_both_clock_changes() {
        let spring = firings("30 2 * * *", "Europe/Berlin", "2026-03-28T00:00:00Z", 3);
        assert_eq!(spring, ["Sat 28 01:30", "Sun 29 01:00", "Mon 30 00:30"]);
        let autumn = firings("30 2 * * *", "Europe/Berlin", "2026-10-24T00:00:00Z", 3);
        assert_eq!(autumn, ["Sat 24 00:30", "Sun 25 00:30", "Mon 26 01:30"]);
    }

    #[test]
    fn a_frequent_schedule_has_no_gap_in_the_repeated_hour() {
        let all = firings("*/30 * * * *", "Europe/Berlin", "2026-10-25T00:00:00Z", 4);
        assert_eq!(all, ["Sun 25 00:30", "Sun 25 01:00", "Sun 25 01:30", "Sun 25 02:00"]);
    }

    #[test]
    fn bad_schedules_are_refused() {
        for text in
            ["0 7-24 * * *", "0 0 30 2 *", "* * * *", "0 0 * * 8", "*/0 * * * *", "@every 0s", "0 0 * * 1/0", ""]
        {
            assert!(Schedule::parse(text, None).is_err(), "{text}");
        }
        let error = Schedule::parse("@daily", Some("Europe/Berln")).unwrap_err();
        assert!(error.help.as_deref().unwrap().contains("Europe/Berlin"));
    }
}
