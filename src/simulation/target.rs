//! What exists in the clusters and the cloud.

use std::collections::BTreeMap;
use std::fmt;

use super::declared::CLUSTERS;

const BY_HAND: &str = "by hand";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub cluster: usize,
    /// The state that holds it, if a module made it.
    pub state: Option<String>,
    pub item: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Object {
    pub uid: u32,
    pub content: String,
    /// trueup has written to it.
    pub is_marked: bool,
    pub is_made_by_hand: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Meddling {
    Edit,
    Delete,
    /// In place of whatever was there.
    Make,
}

#[derive(Default)]
pub struct Target {
    pub objects: BTreeMap<Place, Object>,
    uids: u32,
}

impl Target {
    pub fn create(&mut self, place: &Place, content: &str, is_made_by_hand: bool) {
        self.uids += 1;
        let object = Object { uid: self.uids, content: content.into(), is_marked: !is_made_by_hand, is_made_by_hand };
        self.objects.insert(place.clone(), object);
    }

    /// Returns the place, if there was anything to meddle with.
    pub fn meddle(&mut self, meddling: Meddling, item: &str) -> Option<Place> {
        let place = match meddling {
            Meddling::Make => Place { cluster: 0, state: None, item: item.into() },
            Meddling::Edit | Meddling::Delete => self.objects.keys().find(|place| place.item == item)?.clone(),
        };
        match meddling {
            Meddling::Make => self.create(&place, BY_HAND, true),
            Meddling::Edit => self.objects.get_mut(&place)?.content = BY_HAND.into(),
            Meddling::Delete => drop(self.objects.remove(&place)),
        }
        Some(place)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", CLUSTERS[self.cluster], self.item)?;
        self.state.iter().try_for_each(|state| write!(f, " of state {}", &state[..4]))
    }
}
