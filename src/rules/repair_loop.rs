//! Decides when to pause the repair of an item that another controller keeps changing back.

use std::time::Duration;

use super::retry::backoff;
use crate::base::Timestamp;
use crate::model::record::RepairLoop;

/// How many repairs in a row are made before the first pause.
const REPAIRS_WITHOUT_PAUSE: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_secs(15);
const LONGEST_PAUSE: Duration = Duration::from_secs(900);

/// A loop has ended if the item needs no repair for this long after the pause.
const QUIET_PERIOD: Duration = Duration::from_secs(120);

/// Returns the time at which the next repair may be made, or `None` if it may be made now.
pub fn paused_until(repair_loop: RepairLoop, now: Timestamp) -> Option<Timestamp> {
    let end = end_of_pause(repair_loop);
    if end > now { Some(end) } else { None }
}

/// Returns whether the last repair has lasted long enough for the loop to be forgotten.
pub fn has_ended(repair_loop: RepairLoop, now: Timestamp) -> bool {
    now > end_of_pause(repair_loop) + QUIET_PERIOD
}

/// Returns the loop after one more repair. If there was no loop, or it has ended, a new loop begins.
pub fn after_repair(previous: Option<RepairLoop>, now: Timestamp) -> RepairLoop {
    let repairs = match previous {
        Some(repair_loop) if !has_ended(repair_loop, now) => repair_loop.repairs + 1,
        _ => 1,
    };
    RepairLoop {
        repairs,
        last_repair: now,
    }
}

fn end_of_pause(repair_loop: RepairLoop) -> Timestamp {
    match repair_loop.repairs.checked_sub(REPAIRS_WITHOUT_PAUSE) {
        Some(earlier_pauses) => repair_loop.last_repair + backoff(FIRST_PAUSE, earlier_pauses, LONGEST_PAUSE),
        None => repair_loop.last_repair,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_begin_after_five_repairs_then_double_and_reset_after_a_quiet_period() {
        let mut now = Timestamp::UNIX_EPOCH;
        let mut previous = None;
        let mut pauses = Vec::new();
        for _ in 0..13 {
            let repair_loop = after_repair(previous, now);
            let next_repair = paused_until(repair_loop, now).unwrap_or(now);
            pauses.push((next_repair - now).num_seconds());
            previous = Some(repair_loop);
            now = next_repair;
        }
        assert_eq!(pauses, [0, 0, 0, 0, 15, 30, 60, 120, 240, 480, 900, 900, 900]);
        assert_eq!(after_repair(previous, now + QUIET_PERIOD * 2).repairs, 1);
    }
}
