//! Tests schedules against a model that tries each minute in turn.

use chrono::{DateTime, Datelike, NaiveDateTime, TimeDelta, TimeZone, Timelike};
use chrono_tz::Tz;

use super::{Case, run};
use crate::base::Timestamp;
use crate::model::spec::{Schedule, parse_duration};

/// Time zones, each with a time near which its clocks change. In order, the clocks change by an hour, by half an hour,
/// at midnight, by two hours, and not at all.
const CHANGES: [(&str, &str); 8] = [
    ("Europe/Berlin", "2026-03-29T01:00:00Z"),
    ("Europe/Berlin", "2026-10-25T01:00:00Z"),
    ("Australia/Lord_Howe", "2026-04-04T15:00:00Z"),
    ("Australia/Lord_Howe", "2026-10-03T15:30:00Z"),
    ("America/Havana", "2026-11-01T05:00:00Z"),
    ("America/Havana", "2026-03-08T05:00:00Z"),
    ("Antarctica/Troll", "2026-10-25T01:00:00Z"),
    ("Asia/Kathmandu", "2028-02-29T18:15:00Z"),
];

/// Returns a cron field as it is written, and the values that it allows.
fn field(case: &mut Case, (low, high): (u32, u32), any_in: usize) -> (String, Vec<u32>) {
    let from = case.number(low as usize..=high as usize) as u32;
    let step = case.number(1..=high as usize / 2);
    let to = case.number(from as usize..=high as usize) as u32;
    let lone = case.number(low as usize..=high as usize) as u32;
    match case.arm(0..5) {
        _ if case.one_in(any_in) => ("*".into(), (low..=high).collect()),
        0 => (format!("*/{step}"), (low..=high).step_by(step).collect()),
        1 => (format!("{from}-{to}/{step}"), (from..=to).step_by(step).collect()),
        2 => (format!("{lone},{from}-{to}"), (from..=to).chain([lone]).collect()),
        3 => (format!("{from}/{step}"), (from..=high).step_by(step).collect()),
        _ => (lone.to_string(), vec![lone]),
    }
}

#[test]
fn times() {
    run("schedule times", 600, |case| {
        let fields = [((0, 59), 6), ((0, 23), 4), ((1, 31), 2), ((1, 12), 2), ((0, 7), 2)]
            .map(|(range, any)| field(case, range, any));
        let [minute, hour, day, month, weekday] = &fields;
        let (zone, change) = case.pick(&CHANGES);
        let spread: usize = case.pick(&[4 * 3600, 4 * 3600, 400 * 86_400]);
        let offset_seconds = case.number(..2 * spread) as i64 - spread as i64;
        let now = change.parse::<Timestamp>().unwrap() + TimeDelta::milliseconds(offset_seconds * 1000 + 500);
        let text = fields.each_ref().map(|(text, _)| text.as_str()).join(" ");
        case.report(format!("{text} in {zone} after {now}"));
        let is_its_day = |wall: NaiveDateTime| {
            let by_weekday = weekday
                .1
                .iter()
                .any(|one| one % 7 == wall.weekday().num_days_from_sunday());
            let (by_day, needs_both) = (
                day.1.contains(&wall.day()),
                day.0.starts_with('*') || weekday.0.starts_with('*'),
            );
            month.1.contains(&wall.month())
                && if needs_both {
                    by_day && by_weekday
                } else {
                    by_day || by_weekday
                }
        };
        let fits = |wall: NaiveDateTime| {
            minute.1.contains(&wall.minute()) && hour.1.contains(&wall.hour()) && is_its_day(wall)
        };
        let Ok(schedule) = Schedule::parse(&text, Some(zone)) else {
            assert!(day.1.iter().all(|day| *day > 29), "it is refused");
            return false;
        };
        let next = schedule.next_after(now).unwrap();
        let zone = zone.parse::<Tz>().unwrap();
        let one = TimeDelta::minutes(1);
        let wall = |at: Timestamp| at.with_timezone(&zone).naive_local();
        // A time that a clock change skips fires when the gap ends. A time that a clock change repeats fires only once,
        // unless the hour field starts with `*`.
        let fires = |at: Timestamp| {
            let mut passed = std::iter::successors(Some(wall(at - one) + one), |time| Some(*time + one))
                .take_while(|time| *time < wall(at));
            let is_first = || zone.from_local_datetime(&wall(at)).earliest().unwrap() == at;
            (fits(wall(at)) && (hour.0.starts_with('*') || is_first())) || passed.any(fits)
        };
        assert!(
            next > now && next.second() == 0 && fires(next),
            "{next} is no time of it"
        );
        let mut at = DateTime::from_timestamp((now.timestamp() / 60 + 1) * 60, 0).unwrap();
        // The walk to `next` can take more steps than a tape has numbers, so the tape only seeds their lengths.
        let mut strides = fastrand::Rng::with_seed(case.number(..1 << 30) as u64);
        while at < next {
            assert!(!fires(at), "{at} is missed for {next}");
            let rest = 20 - i64::from(wall(at).hour());
            at += if rest > 0 && !is_its_day(wall(at)) {
                TimeDelta::hours(rest)
            } else {
                one * strides.i32(1..=1 + (at - now).num_hours().min(59) as i32 / 6 * 6)
            };
        }
        true
    });
}

#[test]
fn texts() {
    run("schedule texts", 1200, |case| {
        let words = [
            "*",
            "?",
            "/",
            "-",
            ",",
            " ",
            "0",
            "1",
            "7",
            "60",
            "4294967296",
            "18446744073709551615",
            "MON",
            "jan",
            "L",
            "é",
            "@every ",
            "s",
            "ms",
            "y",
            ".",
        ];
        let text = case.pick(&[
            "*/10 * * * *",
            "0 9 1,15 JAN-JUN MON-FRI",
            "@daily",
            "@every 1h 30m",
            "5 4 * * 7",
        ]);
        let text = case.mutate(text.into(), &words);
        let text = case.report(text);
        assert!(parse_duration(text.trim_start_matches("@every")).map_or(true, |period| period.num_days() <= 3660));
        let seconds = case.number(..3_000_000_000) as i64;
        let nanoseconds = case.number(..1_000_000_000) as u32;
        let now = DateTime::from_timestamp(seconds, nanoseconds).unwrap();
        let schedule = Schedule::parse(&text, Some(case.pick(&CHANGES).0));
        match &schedule {
            Ok(schedule) => assert!(schedule.next_after(now) > Some(now)),
            Err(error) => assert!(error.help.is_some()),
        }
        schedule.is_ok()
    });
}
