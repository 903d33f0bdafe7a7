//! Decides whether an environment may start to change, given its dependencies and its promotion windows.

use std::ops::Range;

use chrono::TimeDelta;

use crate::base::{EnvId, Result, Timestamp};
use crate::model::plan::Stop;
use crate::model::record::EnvRecord;
use crate::model::resolve::Generation;
use crate::model::spec::{Schedule, Window, WindowType, parse_duration};

/// How many openings and closings of windows are searched for the next time at which a change is allowed.
const MAX_WINDOW_STEPS: usize = 2000;

/// Checks that the environment `id`, on which another environment depends, is healthy and up to date with Git.
///
/// If the dependency's spec has errors, the dependency is judged by what it last reached. Its modules are checked only
/// if it `follows_git`, because a suspended or rolled-back environment does not plan them again.
pub fn check_dependency(
    id: &EnvId,
    record: Option<&EnvRecord>,
    follows_git: bool,
    generation: &Generation,
) -> Result<(), Stop> {
    let is_healthy = |record: &&EnvRecord| {
        let desired = generation.fingerprint(id).or(record.reached);
        !record.state.is_error() && record.reached.is_some() && record.reached == desired
    };
    let Some(record) = record.filter(is_healthy) else {
        return Err(Stop::wait(format!("waiting for the environment `{id}` to be healthy")));
    };
    if follows_git && !record.modules_are_current(generation) {
        return Err(Stop::wait(format!(
            "waiting for the environment `{id}` to be synced with this commit"
        )));
    }
    Ok(())
}

/// Checks that the promotion windows allow a change at `now`. If they do not, the wait ends when they next do.
///
/// A change is allowed when no deny window is open and, if there are allow windows, at least one of them is open.
pub fn check_windows(windows: &[Window], now: Timestamp) -> Result<(), Stop> {
    let windows: Vec<ParsedWindow> = windows.iter().map(ParsedWindow::parse).collect::<Result<_>>()?;
    let mut candidate = now;
    for _ in 0..MAX_WINDOW_STEPS {
        match blocked_until(&windows, candidate) {
            Some(later) => candidate = later,
            None if candidate == now => return Ok(()),
            None => {
                let opening = candidate.format("%Y-%m-%d %H:%M UTC");
                return Err(Stop::Wait {
                    why: format!("outside its promotion windows until {opening}"),
                    until: Some(candidate),
                });
            }
        }
    }
    Err(Stop::Wait {
        why: "outside its promotion windows, with no opening in sight".into(),
        until: Some(candidate),
    })
}

/// Returns the earliest time at which the windows that block a change at `time` have all stopped doing so. Returns
/// `None` if a change is allowed at `time`.
fn blocked_until(windows: &[ParsedWindow], time: Timestamp) -> Option<Timestamp> {
    let periods_of = |window_type: WindowType| {
        windows
            .iter()
            .filter(move |window| window.window_type == window_type)
            .filter_map(move |window| window.current_or_next_period(time))
    };
    let deny_ends = periods_of(WindowType::Deny)
        .filter(|period| period.start <= time)
        .map(|period| period.end)
        .max();
    let first_allow_start = periods_of(WindowType::Allow).map(|period| period.start).min();
    let allow_opens = first_allow_start.filter(|start| *start > time);
    deny_ends.max(allow_opens)
}

struct ParsedWindow {
    window_type: WindowType,
    schedule: Schedule,
    duration: TimeDelta,
}

impl ParsedWindow {
    fn parse(window: &Window) -> Result<Self> {
        Ok(Self {
            window_type: window.r#type,
            schedule: Schedule::parse(&window.schedule, window.timezone.as_deref())?,
            duration: parse_duration(&window.duration)?,
        })
    }

    /// Returns the open period that contains `time`, or else the next open period.
    fn current_or_next_period(&self, time: Timestamp) -> Option<Range<Timestamp>> {
        let start = self.schedule.next_after(time - self.duration)?;
        Some(start..start + self.duration)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deny_window_overrides_an_allow_window() {
        let window = |r#type, schedule: &str, duration: &str| Window {
            r#type,
            schedule: schedule.into(),
            duration: duration.into(),
            timezone: Some("Europe/Berlin".into()),
        };
        let office_hours_until_friday_noon = [
            window(WindowType::Allow, "0 9 * * 1-5", "8h"),
            window(WindowType::Deny, "0 12 * * FRI", "3d"),
        ];
        let next_opening = |now: &str| match check_windows(&office_hours_until_friday_noon, now.parse().unwrap()) {
            Ok(()) => "now".to_owned(),
            Err(Stop::Wait { until, .. }) => until.unwrap().format("%a %H:%M").to_string(),
            Err(stop) => panic!("unexpected stop: {stop:?}"),
        };
        assert_eq!(next_opening("2026-01-08T08:00:00Z"), "now");
        assert_eq!(next_opening("2026-01-08T07:59:59Z"), "Thu 08:00");
        assert_eq!(next_opening("2026-01-08T16:00:00Z"), "Fri 08:00");
        assert_eq!(next_opening("2026-01-09T11:00:00Z"), "Mon 11:00");
    }
}
