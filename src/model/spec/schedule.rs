//! Cron schedules, with the same meaning as in crontab, and durations.
//!
//! The `cron` crate differs from crontab: it counts weekdays from 1, needs both the day and the weekday to match, and
//! skips or repeats times when the clocks change. So this module gives it only wall-clock times and weekday names.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, LocalResult, NaiveDateTime, Offset, TimeDelta, TimeZone};
use chrono_tz::{TZ_VARIANTS, Tz};

use crate::base::text::nearest;
use crate::base::{Code, Diagnostic, Result, Timestamp};

const WEEKDAYS: [&str; 7] = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"];

/// No daylight saving change moves the clocks by this much.
const MAX_CLOCK_CHANGE: TimeDelta = TimeDelta::hours(3);

const MAX_CACHED_SCHEDULES: usize = 256;

const MAX_DURATION: Duration = Duration::from_secs(10 * 366 * 86_400);

/// A set of recurring times.
#[derive(Clone, Debug)]
pub enum Schedule {
    /// Fires at each multiple of the period since the Unix epoch.
    Every(TimeDelta),
    Cron(CronSchedule),
}

impl Schedule {
    /// Parses five crontab fields, an alias such as `@daily`, or `@every DURATION`. The default zone is UTC.
    ///
    /// Results are cached, because thousands of environments share a few schedules and the `cron` crate parses slowly.
    pub fn parse(text: &str, zone: Option<&str>) -> Result<Self> {
        thread_local!(static CACHE: RefCell<HashMap<(String, Option<String>), Schedule>> = RefCell::default());
        let key = (text.to_owned(), zone.map(str::to_owned));
        CACHE.with_borrow_mut(|cache| {
            if let Some(schedule) = cache.get(&key) {
                return Ok(schedule.clone());
            }
            let schedule = Self::parse_uncached(text, zone)?;
            if cache.len() < MAX_CACHED_SCHEDULES {
                cache.insert(key, schedule.clone());
            }
            Ok(schedule)
        })
    }

    fn parse_uncached(text: &str, zone: Option<&str>) -> Result<Self> {
        let zone = match zone {
            Some(name) => parse_zone(name)?,
            None => Tz::UTC,
        };
        let Some(period) = text.trim().strip_prefix("@every ") else {
            return CronSchedule::parse(text, zone).map(Self::Cron);
        };
        let period = parse_duration(period)?;
        if period < TimeDelta::seconds(1) {
            return Err(invalid_schedule(text, "is under a second"));
        }
        Ok(Self::Every(period))
    }

    /// Returns the first time after `now` at which the schedule fires.
    pub fn next_after(&self, now: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Every(period) => {
                let seconds = period.num_seconds();
                let elapsed_periods = now.timestamp().div_euclid(seconds);
                DateTime::from_timestamp((elapsed_periods + 1) * seconds, 0)
            }
            Self::Cron(cron) => cron.next_after(now),
        }
    }
}

/// A crontab line in a time zone.
#[derive(Clone, Debug)]
pub struct CronSchedule {
    /// The schedule fires when any of these does. There are two if both the day and the weekday are restricted.
    alternatives: Arc<[cron::Schedule]>,
    zone: Tz,
    /// A schedule with no fixed hour keeps firing through the hour that repeats when the clocks go back.
    fires_in_repeated_hour: bool,
}

impl CronSchedule {
    fn parse(text: &str, zone: Tz) -> Result<Self> {
        let fields: Vec<&str> = expand_alias(text.trim()).split_whitespace().collect();
        let [minute, hour, day, month, weekday] = fields[..] else {
            return Err(invalid_schedule(text, "does not have five fields"));
        };
        let weekdays = weekday_names(weekday).ok_or_else(|| invalid_schedule(text, "has an invalid weekday"))?;
        let parse_with = |day: &str, weekdays: &str| {
            format!("0 {minute} {hour} {day} {month} {weekdays}")
                .parse::<cron::Schedule>()
                .map_err(|_| invalid_schedule(text, "has a field that is invalid or out of range"))
        };
        let restricts_both = !day.starts_with(['*', '?']) && !weekday.starts_with(['*', '?']);
        let alternatives = if restricts_both {
            vec![parse_with(day, "*")?, parse_with("*", &weekdays)?]
        } else {
            vec![parse_with(day, &weekdays)?]
        };
        let schedule = Self {
            alternatives: alternatives.into(),
            zone,
            fires_in_repeated_hour: hour.starts_with('*'),
        };
        if schedule.next_after(DateTime::UNIX_EPOCH).is_none() {
            return Err(invalid_schedule(text, "can never fire"));
        }
        Ok(schedule)
    }

    fn next_after(&self, now: Timestamp) -> Option<Timestamp> {
        // Near a clock change, a later wall-clock time can be an earlier instant, so the search covers both sides.
        let margin = if self.is_near_clock_change(now) {
            MAX_CLOCK_CHANGE
        } else {
            TimeDelta::zero()
        };
        self.alternatives
            .iter()
            .filter_map(|alternative| self.next_match(alternative, now, margin))
            .min()
    }

    fn is_near_clock_change(&self, now: Timestamp) -> bool {
        let offset_at = |time: Timestamp| time.with_timezone(&self.zone).offset().fix();
        offset_at(now - MAX_CLOCK_CHANGE) != offset_at(now + MAX_CLOCK_CHANGE)
    }

    fn next_match(&self, alternative: &cron::Schedule, now: Timestamp, margin: TimeDelta) -> Option<Timestamp> {
        // The wall-clock time is labelled as UTC, so that the `cron` crate never sees a clock change.
        let wall_clock = now.with_timezone(&self.zone).naive_local().and_utc();
        let mut earliest: Option<Timestamp> = None;
        for candidate in alternative.after(&(wall_clock - margin)) {
            for instant in self.instants_of(candidate.naive_utc()) {
                if instant > now && earliest.is_none_or(|earliest| instant < earliest) {
                    earliest = Some(instant);
                }
            }
            if earliest.is_some() && candidate >= wall_clock + margin {
                break;
            }
        }
        earliest
    }

    /// Returns the instants at which the schedule fires for a wall-clock time.
    fn instants_of(&self, wall_clock: NaiveDateTime) -> Vec<Timestamp> {
        match self.zone.from_local_datetime(&wall_clock) {
            LocalResult::Ambiguous(first, second) if self.fires_in_repeated_hour => {
                vec![first.to_utc(), second.to_utc()]
            }
            LocalResult::Single(first) | LocalResult::Ambiguous(first, _) => vec![first.to_utc()],
            // A time that the clocks skip fires when the gap ends.
            LocalResult::None => self.end_of_gap(wall_clock).into_iter().collect(),
        }
    }

    fn end_of_gap(&self, skipped: NaiveDateTime) -> Option<Timestamp> {
        for minutes in 1..=24 * 60 {
            let later = skipped + TimeDelta::minutes(minutes);
            if let Some(instant) = self.zone.from_local_datetime(&later).earliest() {
                return Some(instant.to_utc());
            }
        }
        None
    }
}

fn expand_alias(text: &str) -> &str {
    match text {
        "@hourly" => "0 * * * *",
        "@daily" | "@midnight" => "0 0 * * *",
        "@weekly" => "0 0 * * 0",
        "@monthly" => "0 0 1 * *",
        "@yearly" | "@annually" => "0 0 1 1 *",
        fields => fields,
    }
}

fn invalid_schedule(text: &str, problem: &str) -> Diagnostic {
    Diagnostic::error(Code::InvalidSchedule, format!("the schedule `{text}` {problem}"))
        .help("write minute (0-59), hour (0-23), day (1-31), month (1-12) and weekday (0-7), as in `*/10 * * * *`")
}

/// Rewrites a weekday field as a list of names: `1-3` becomes `MON,TUE,WED`. Returns `None` if the field is invalid.
fn weekday_names(field: &str) -> Option<String> {
    let mut selected = [false; 7];
    for item in field.split(',') {
        for day in weekday_numbers(item)? {
            selected[day % 7] = true;
        }
    }
    let names: Vec<&str> = (0..7).filter(|&day| selected[day]).map(|day| WEEKDAYS[day]).collect();
    Some(names.join(","))
}

/// Expands one item of a weekday field, such as `MON` or `1-5/2`. Numbers above 6 continue into the next week.
fn weekday_numbers(item: &str) -> Option<Vec<usize>> {
    let (range, step) = match item.split_once('/') {
        Some((range, step)) => (range, Some(step.parse::<usize>().ok()?)),
        None => (item, None),
    };
    if step == Some(0) {
        return None;
    }
    let (first, mut last) = if matches!(range, "*" | "?") {
        (0, 6)
    } else if let Some((first, last)) = range.split_once('-') {
        (parse_weekday(first)?, parse_weekday(last)?)
    } else {
        // With a step, a single day starts a range that runs to the end of the week.
        let day = parse_weekday(range)?;
        (day, if step.is_some() { 7 } else { day })
    };
    if last < first {
        last += 7;
    }
    Some((first..=last).step_by(step.unwrap_or(1)).collect())
}

/// Parses a weekday's name or number. Both 0 and 7 are Sunday.
fn parse_weekday(word: &str) -> Option<usize> {
    if let Some(day) = WEEKDAYS.iter().position(|name| name.eq_ignore_ascii_case(word)) {
        return Some(day);
    }
    word.parse().ok().filter(|day| *day <= 7)
}

pub(super) fn parse_zone(name: &str) -> Result<Tz> {
    name.parse().map_err(|_| {
        let example = nearest(name, TZ_VARIANTS.iter().map(|zone| zone.name())).unwrap_or("Europe/Berlin");
        Diagnostic::error(Code::InvalidTimezone, format!("unknown time zone `{name}`"))
            .help(format!("use an IANA name, such as `{example}`"))
    })
}

/// Parses a duration of at most ten years, such as `90s` or `2d`.
pub fn parse_duration(text: &str) -> Result<TimeDelta> {
    if let Ok(duration) = humantime::parse_duration(text.trim())
        && duration <= MAX_DURATION
        && let Ok(duration) = TimeDelta::from_std(duration)
    {
        return Ok(duration);
    }
    Err(Diagnostic::error(
        Code::InvalidDuration,
        format!("`{text}` is not a duration of at most ten years"),
    )
    .help("write a number and a unit, such as 90s, 30m, 8h or 2d"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn firings(schedule: &str, zone: &str, from: &str, count: usize) -> Vec<String> {
        let schedule = Schedule::parse(schedule, Some(zone)).unwrap();
        let all = std::iter::successors(Some(from.parse().unwrap()), |at| schedule.next_after(*at));
        all.skip(1)
            .take(count)
            .map(|at| at.format("%a %d %H:%M").to_string())
            .collect()
    }

    #[test]
    fn weekdays_count_from_sunday() {
        let from = "2026-01-02T12:00:00Z";
        assert_eq!(firings("0 9 * * 1-5", "UTC", from, 2), ["Mon 05 09:00", "Tue 06 09:00"]);
        for sunday in ["0", "7", "sun"] {
            assert_eq!(firings(&format!("0 9 * * {sunday}"), "UTC", from, 1), ["Sun 04 09:00"]);
        }
        assert_eq!(
            firings("0 9 * * SAT-SUN", "UTC", from, 3),
            ["Sat 03 09:00", "Sun 04 09:00", "Sat 10 09:00"]
        );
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
        for text in [
            "0 7-24 * * *",
            "0 0 30 2 *",
            "* * * *",
            "0 0 * * 8",
            "*/0 * * * *",
            "@every 0s",
            "0 0 * * 1/0",
            "",
        ] {
            assert!(Schedule::parse(text, None).is_err(), "{text}");
        }
        let error = Schedule::parse("@daily", Some("Europe/Berln")).unwrap_err();
        assert!(error.help.as_deref().unwrap().contains("Europe/Berlin"));
    }
}
