//! Detects a state folder that has gone back in time, for example because its volume was restored from a snapshot.
//!
//! Each time that the store is opened is an "opening". Everything that trueup applies carries a stamp, which names the
//! opening and the number of writes so far. The store remembers its openings. A stamp that they cannot account for was
//! made after the moment to which the folder has returned.

use std::sync::{Arc, Mutex, MutexGuard};

use serde::{Deserialize, Serialize};

use crate::base::{DigestKey, Timestamp, locked};

const MAX_OPENINGS: usize = 100;

/// Makes and checks stamps. Clones share their state. The default timeline makes no stamps and accepts every stamp.
#[derive(Clone, Default)]
pub struct Timeline(Option<Arc<Mutex<TimelineState>>>);

/// The part of the timeline that is stored.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Openings {
    /// The position at which each opening began, oldest first.
    #[serde(rename = "all")]
    starts: Vec<Position>,
    /// Stamps from openings before this one are not checked.
    #[serde(rename = "judged_from")]
    checked_from: i64,
    /// The newest opening that a stamp has shown to be lost. The next opening gets a greater number, even if the clock
    /// is behind.
    newest_lost: i64,
}

/// A moment in the store's history. Stamps sign its serialized form.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Position {
    /// The opening's number, which is greater than the previous one and close to the time in milliseconds.
    opening: i64,
    writes: u64,
}

struct TimelineState {
    openings: Openings,
    /// Whether `openings` is on disk in its current form.
    is_saved: bool,
    /// The newest position that is known to be on disk.
    durable: Option<Position>,
    /// The newest opening in a stamp that could not be accounted for.
    lost_opening: Option<i64>,
    /// Stamps are signed, so that someone who can edit a target cannot stop the daemon with a forged one.
    signing_key: DigestKey,
}

impl Timeline {
    /// Begins a new opening of a store that has had `writes` writes so far.
    pub fn open(mut openings: Openings, writes: u64, now: Timestamp, signing_key: DigestKey) -> Self {
        let previous = openings.newest();
        let durable = previous.map(|opening| Position { opening, writes });
        let after_previous = previous.map_or(0, |opening| opening + 1);
        let opening = now.timestamp_millis().max(after_previous).max(openings.newest_lost + 1);
        openings.starts.push(Position { opening, writes });
        if openings.starts.len() > MAX_OPENINGS {
            openings.starts.remove(0);
            openings.checked_from = openings.checked_from.max(openings.starts[0].opening);
        }
        let state = TimelineState {
            openings,
            is_saved: false,
            durable,
            lost_opening: None,
            signing_key,
        };
        Self(Some(Arc::new(Mutex::new(state))))
    }

    fn state(&self) -> Option<MutexGuard<'_, TimelineState>> {
        Some(locked(self.0.as_ref()?))
    }

    /// Returns the openings if the next write must store them too. An opening that writes nothing is not remembered.
    pub fn unsaved(&self) -> Option<Openings> {
        let state = self.state()?;
        if state.is_saved {
            None
        } else {
            Some(state.openings.clone())
        }
    }

    /// Records that the write with this number is on disk, and that it included `saved`.
    pub fn record_saved(&self, write_number: u64, saved: Option<&Openings>) {
        let Some(mut state) = self.state() else { return };
        if saved == Some(&state.openings) {
            state.is_saved = true;
        }
        let writes = match state.durable {
            Some(durable) => durable.writes.max(write_number),
            None => write_number,
        };
        state.durable = state.openings.newest().map(|opening| Position { opening, writes });
    }

    /// Returns the stamp for whatever is applied now.
    pub fn stamp(&self) -> Option<String> {
        let state = self.state()?;
        Some(state.format_stamp(state.durable?))
    }

    /// Checks a stamp that was found on a target, and remembers if it shows that the folder has gone back in time.
    pub fn check_stamp(&self, stamp: &str) {
        let Some(mut state) = self.state() else { return };
        let Some(position) = state.parse_stamp(stamp) else {
            return;
        };
        if position.opening < state.openings.checked_from || state.openings.accounts_for(position) {
            return;
        }
        state.lost_opening = state.lost_opening.max(Some(position.opening));
        if position.opening > state.openings.newest_lost {
            state.openings.newest_lost = position.opening;
            state.is_saved = false;
        }
    }

    pub fn is_rewound(&self) -> bool {
        self.state().is_some_and(|state| state.lost_opening.is_some())
    }

    /// Stops checking the stamps that exist by now, and returns the openings to store.
    pub fn accept_existing_stamps(&self) -> Openings {
        let Some(mut state) = self.state() else {
            return Openings::default();
        };
        let current = state.openings.newest().unwrap_or(0);
        let after_lost = state.lost_opening.take().map_or(0, |lost| lost + 1);
        state.openings.checked_from = current.max(after_lost);
        state.openings.clone()
    }
}

impl Openings {
    fn newest(&self) -> Option<i64> {
        self.starts.last().map(|start| start.opening)
    }

    /// Returns whether `position` is in a known opening, and not past the write at which the next opening began.
    fn accounts_for(&self, position: Position) -> bool {
        let Some(index) = self.starts.iter().position(|start| start.opening == position.opening) else {
            return false;
        };
        self.starts
            .get(index + 1)
            .is_none_or(|next| position.writes <= next.writes)
    }
}

impl TimelineState {
    fn format_stamp(&self, position: Position) -> String {
        let signature = self.signing_key.digest(&position).short();
        format!("{}.{}.{signature}", position.opening, position.writes)
    }

    /// Returns the stamp's position, or `None` if the stamp is malformed or its signature is wrong.
    fn parse_stamp(&self, stamp: &str) -> Option<Position> {
        let mut parts = stamp.split('.');
        let position = Position {
            opening: parts.next()?.parse().ok()?,
            writes: parts.next()?.parse().ok()?,
        };
        if self.format_stamp(position) == stamp {
            Some(position)
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(stored: &Openings, writes: u64, second: i64) -> Timeline {
        Timeline::open(
            stored.clone(),
            writes,
            Timestamp::from_timestamp(second, 0).unwrap(),
            DigestKey::new(b"k"),
        )
    }

    /// Returns what is stored after the write, and the stamp.
    fn write(timeline: &Timeline, number: u64) -> (Openings, String) {
        let openings = timeline.state().unwrap().openings.clone();
        timeline.record_saved(number, Some(&openings));
        (openings, timeline.stamp().unwrap())
    }

    fn shows_rewind(timeline: Timeline, stamp: &str) -> bool {
        timeline.check_stamp(stamp);
        timeline.is_rewound()
    }

    #[test]
    fn only_a_stamp_made_after_a_snapshot_shows_the_rewind() {
        let first = open(&Openings::default(), 0, 1);
        let (snapshot, early) = write(&first, 5);
        let (stored, late) = write(&first, 9);
        let (stored, next_start) = write(&open(&stored, 9, 2), 12);
        for stamp in [&early, &late, &next_start] {
            assert!(!shows_rewind(open(&stored, 12, 3), stamp));
            assert_eq!(shows_rewind(open(&snapshot, 5, 3), stamp), *stamp != early);
        }
        assert!(
            !shows_rewind(open(&snapshot, 5, 3), &late.replace(".9.", ".99.")),
            "a forged stamp counts"
        );

        let restored = open(&snapshot, 5, 3);
        restored.check_stamp(&late);
        let accepted = restored.accept_existing_stamps();
        assert!(!restored.is_rewound() && !shows_rewind(open(&accepted, 20, 4), &next_start));
    }
}
