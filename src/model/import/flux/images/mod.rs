//! Brings over Flux's image automation.
//!
//! One cluster's automation may edit the files of any cluster, so this runs after all of them are translated.

mod markers;
mod policies;
mod stand_ins;

pub use policies::{KINDS, check};
pub use stand_ins::Build;

use self::markers::{Marker, Part};
use super::cluster::Cluster;
use crate::base::Json;
use crate::model::import::scan::Found;
use crate::model::import::{Draft, Import};

/// A marker that Flux updates.
struct Automated<'a> {
    marker: &'a Marker,
    /// The text that is rendered in place of the tag, to see where the tag ends up.
    stand_in: String,
    /// The `follow` settings, or why there are none.
    follow: Result<Json, String>,
    /// The indexes of the drafts that stand for its policy.
    policy_drafts: Vec<usize>,
}

impl Automated<'_> {
    /// Says in the policy's entries, and in the entry of the draft `index`, that the value no longer moves.
    fn give_up(&self, reason: &str, index: Option<usize>, drafts: &mut [Draft]) {
        for index in self.policy_drafts.iter().copied().chain(index) {
            let note = format!("{} is not followed: {reason}", self.marker);
            drafts[index].notes.problem(note);
        }
    }
}

pub fn import(import: &Import<'_>, found: &Found, clusters: &[Cluster<'_>], drafts: &mut Vec<Draft>) {
    let files = found.marked_files.iter();
    let markers: Vec<Marker> = files
        .flat_map(|(file, text)| markers::read(file, text, import.workspace.limits()))
        .collect();
    let mut all = Vec::new();
    for (number, marker) in markers.iter().enumerate() {
        let policy_drafts: Vec<usize> = clusters
            .iter()
            .filter_map(|cluster| cluster.indexes.get(&marker.policy).copied())
            .collect();
        let is_reached = |cluster: &Cluster<'_>| cluster.reached_files.contains(&marker.file);
        if let Some(follow) = follow_for(marker, &markers, clusters) {
            all.push(Automated {
                marker,
                stand_in: format!("trueup-tag-{number}-stand-in"),
                follow,
                policy_drafts,
            });
        } else if policy_drafts.is_empty() && clusters.iter().any(is_reached) {
            let mut draft = Draft::new(marker.to_string(), "");
            let note = format!("{} was not found; if Flux has it, add `follow`", marker.policy);
            draft.notes.problem(note);
            drafts.push(draft);
        } else {
            for index in policy_drafts {
                let note = format!("no active automation updates {marker}, so it is not followed");
                drafts[index].notes.remark(note);
            }
        }
    }

    let builds = || clusters.iter().flat_map(|cluster| &cluster.builds);
    for automated in &all {
        if let Err(reason) = &automated.follow {
            automated.give_up(reason, None, drafts);
        } else if !builds().any(|build| build.files.contains(&automated.marker.file)) {
            automated.give_up("no Kustomization reads its file", None, drafts);
        }
    }
    for cluster in clusters {
        for build in &cluster.builds {
            stand_ins::trace(cluster, build, &all, drafts);
        }
    }
}

/// Returns what the clusters' policies make of a marker, or `None` if no cluster updates it.
fn follow_for(marker: &Marker, all: &[Marker], clusters: &[Cluster<'_>]) -> Option<Result<Json, String>> {
    let mut answers = clusters
        .iter()
        .filter_map(|cluster| policies::follow_for(cluster, marker));
    let first = answers.next()?;
    let is_its_digest =
        |other: &Marker| other.part == Part::Digest && other.file == marker.file && other.policy == marker.policy;
    if answers.any(|other| other != first) {
        Some(Err("several clusters update it, with different policies".into()))
    } else if marker.part == Part::Tag && all.iter().any(is_its_digest) {
        Some(Err("its digest is a value of its own, which would stay behind".into()))
    } else {
        Some(first)
    }
}
