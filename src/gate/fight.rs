//! When to stop repairing what something else keeps changing back.

use std::time::Duration;

use super::retry::backoff;
use crate::base::Timestamp;
use crate::record::Fight;

/// This many repairs in a row are made at once.
const PATIENCE: u32 = 5;
/// A repair that lasts this long ends the fight.
const PEACE: Duration = Duration::from_secs(120);

fn pause(fight: Fight) -> Duration {
    let over = fight.repairs.checked_sub(PATIENCE);
    over.map_or(Duration::ZERO, |over| backoff(Duration::from_secs(15), over, Duration::from_secs(900)))
}

/// When the next repair may be made, if that is not now.
pub fn paused_until(fight: Fight, now: Timestamp) -> Option<Timestamp> {
    Some(fight.last + pause(fight)).filter(|until| *until > now)
}

pub fn is_over(fight: Fight, now: Timestamp) -> bool {
    now > fight.last + pause(fight) + PEACE
}

/// The fight after one more repair.
pub fn repaired(fight: Option<Fight>, now: Timestamp) -> Fight {
    Fight { repairs: fight.filter(|fight| !is_over(*fight, now)).map_or(1, |fight| fight.repairs + 1), last: now }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_begin_after_five_repairs_grow_and_end_with_peace() {
        let (mut now, mut fight, mut pauses) = (Timestamp::UNIX_EPOCH, None, Vec::new());
        for _ in 0..13 {
            let until = paused_until(*fight.insert(repaired(fight, now)), now).unwrap_or(now);
            pauses.push((until - now).num_seconds());
            now = until;
        }
        assert_eq!(pauses, [0, 0, 0, 0, 15, 30, 60, 120, 240, 480, 900, 900, 900]);
        assert_eq!(repaired(fight, now + PEACE * 2).repairs, 1);
    }
}
