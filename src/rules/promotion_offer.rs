//! Decides whether writing a release into an Environment's spec would move that Environment forward.
//!
//! Tags and version names have no order that trueup could know. The only order is that in which the earlier
//! environments have run them.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::catalog::VersionId;
use crate::model::record::Release;
use crate::model::resolve::{Blueprint, Generation};
use crate::model::spec::SpecId;

/// What writing a release would do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Forward,
    /// The Environment declares the release's values already.
    Unchanged,
    /// An earlier environment ran one of the release's values before the one that the Environment declares.
    Back,
}

/// A value that a promotion writes.
enum Promoted<'a> {
    Variable(&'a String),
    PinnedVersion(&'a SpecId),
}

impl Promoted<'_> {
    fn among<'v>(&self, values: &'v BTreeMap<String, String>, uses: &'v BTreeSet<VersionId>) -> Option<&'v String> {
        match *self {
            Self::Variable(name) => values.get(name),
            Self::PinnedVersion(template) => Some(&uses.iter().find(|used| used.template == *template)?.version),
        }
    }
}

/// Returns what writing `release` would do to a blueprint's Environment. `histories` has each upstream's releases.
///
/// A declared value that no upstream has run or declares has no place in the order, and may be overwritten.
pub fn direction(
    blueprint: &Blueprint,
    release: &Release,
    histories: &[Vec<Release>],
    generation: &Generation,
) -> Direction {
    let variables = blueprint.promotion.iter().flat_map(|promotion| &promotion.variables);
    let versions = blueprint.pinned_templates.iter().map(Promoted::PinnedVersion);
    let mut direction = Direction::Unchanged;
    for promoted in variables.map(Promoted::Variable).chain(versions) {
        let declared = promoted.among(&blueprint.values, &blueprint.template_versions);
        let offered = promoted.among(&release.values, &release.uses);
        if offered.is_none() || offered == declared {
            continue;
        }
        for (upstream, history) in blueprint.promoted_after().zip(histories) {
            let mut in_order: Vec<Option<&String>> = history
                .iter()
                .map(|release| promoted.among(&release.values, &release.uses))
                .collect();
            // What the upstream declares is its newest value, even if it has not become healthy yet.
            if let Some(upstream) = generation.blueprint(&upstream) {
                in_order.push(promoted.among(&upstream.values, &upstream.template_versions));
            }
            let last_place = |value: Option<&String>| in_order.iter().rposition(|ran| *ran == value);
            if declared.is_some() && last_place(declared) > last_place(offered) {
                return Direction::Back;
            }
        }
        direction = Direction::Forward;
    }
    direction
}
