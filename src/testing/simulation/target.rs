//! Stores, in memory, what exists in the clusters and the cloud.

use std::collections::BTreeMap;
use std::fmt;

use super::declared::{CLUSTERS, takes};

const BY_HAND: &str = "by hand";
/// The prefix of the name of a lost state.
pub const LOST: &str = "lost";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub cluster: usize,
    /// The state that contains the item, if a module made the item.
    pub state: Option<String>,
    pub item: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Object {
    pub uid: u32,
    pub content: String,
    /// Whether trueup has written to the object.
    pub is_marked: bool,
    pub is_made_by_hand: bool,
    /// The deployment that created the object.
    pub maker: Option<String>,
    /// The stamp that says when a daemon on the state folder last wrote to the object.
    pub stamp: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub enum Meddling {
    Edit,
    Delete,
    /// Makes a new object in place of whatever was there.
    Make,
}

#[derive(Default)]
pub struct Target {
    pub objects: BTreeMap<Place, Object>,
    uids: u32,
}

impl Target {
    pub fn create(&mut self, place: &Place, content: &str, maker: Option<String>) {
        self.uids += 1;
        let is_marked = maker.is_some();
        let is_made_by_hand = maker.is_none();
        let object = Object {
            uid: self.uids,
            content: content.into(),
            is_marked,
            is_made_by_hand,
            maker,
            stamp: None,
        };
        self.objects.insert(place.clone(), object);
    }

    /// Returns the objects that would be deleted together with the object at `outer`.
    pub fn contents(&self, outer: &Place) -> Vec<(Place, Object)> {
        let is_inside = |place: &&Place| place.cluster == outer.cluster && takes(&outer.item, &place.item);
        self.objects
            .keys()
            .filter(is_inside)
            .map(|place| (place.clone(), self.objects[place].clone()))
            .collect()
    }

    /// Returns the UID of the newest object.
    pub fn newest(&self) -> u32 {
        self.uids
    }

    /// Moves each item that a module made after the object with the UID `newest` into a lost state.
    pub fn lose_states_after(&mut self, newest: u32) {
        let lost: Vec<_> = self
            .objects
            .extract_if(.., |place, live| place.state.is_some() && live.uid > newest)
            .collect();
        for (place, live) in lost {
            self.objects.insert(
                Place {
                    state: Some(format!("{LOST}-{}", live.uid)),
                    ..place
                },
                live,
            );
        }
    }

    /// Edits, deletes or makes an item as a person would. Returns the item's place, or `None` if there was no such
    /// item.
    pub fn meddle(&mut self, meddling: Meddling, item: &str) -> Option<Place> {
        let place = match meddling {
            Meddling::Make => Place {
                cluster: 0,
                state: None,
                item: item.into(),
            },
            Meddling::Edit | Meddling::Delete => self.objects.keys().find(|place| place.item == item)?.clone(),
        };
        match meddling {
            Meddling::Make => self.create(&place, BY_HAND, None),
            Meddling::Edit => self.objects.get_mut(&place)?.content = BY_HAND.into(),
            Meddling::Delete => drop(self.objects.remove(&place)),
        }
        Some(place)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", CLUSTERS[self.cluster], self.item)?;
        self.state
            .iter()
            .try_for_each(|state| write!(f, " of state {}", &state[..4]))
    }
}
