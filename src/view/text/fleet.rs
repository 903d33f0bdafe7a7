//! Formats the status of many environments: a summary first, and then only those that need a look.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::environments::{Detail, status_of};
use super::length::{Length, omission};
use super::style::{BOLD, paint};
use crate::base::text::count;
use crate::model::plan::Health;
use crate::view::EnvView;

/// With more environments than this, a status is that of a fleet.
const MAX_UNFOLDED: usize = 10;

/// Formats the status of `shown`. They are some or all of `all`, which the summary is about.
pub fn fleet_text(all: &[EnvView], shown: &[EnvView], detail: Detail, length: Length) -> String {
    let is_filtered = shown.len() < all.len();
    if all.len() <= MAX_UNFOLDED && !is_filtered {
        return status_of(shown, detail, length);
    }
    let mut out = paint(BOLD, summary(all)) + "\n";
    let folds = length != Length::Full && !is_filtered;
    let mut listed: Vec<EnvView> = shown.iter().filter(|env| !folds || !is_fine(env)).cloned().collect();
    listed.sort_by_key(|env| Reverse((env.state.is_error() || env.is_degraded(), env.state)));
    out += &status_of(&listed, detail, length);

    let folded = shown.len() - listed.len();
    if folded > 0 {
        out += &omission(&format!("not listed: {} in sync", count(folded, "environment")));
    }
    out
}

/// Returns whether there is nothing to say about an environment. A sync lists what it has applied.
fn is_fine(env: &EnvView) -> bool {
    let is_quiet = env
        .resources
        .iter()
        .all(|resource| !resource.unchecked && resource.changes.is_empty());
    env.is_in_sync() && env.notable_health().is_none() && is_quiet
}

/// Counts the environments by state, and then by whatever else is wrong with them.
fn summary(envs: &[EnvView]) -> String {
    let mut by_state = BTreeMap::new();
    let mut by_health = BTreeMap::new();
    for env in envs {
        *by_state.entry(Reverse(env.state)).or_insert(0) += 1;
        if let Some(health) = env.notable_health() {
            *by_health.entry(Reverse(health)).or_insert(0) += 1;
        }
    }
    let states: Vec<String> = by_state
        .iter()
        .map(|(Reverse(state), number)| format!("{number} {state}"))
        .collect();
    let mut others = Vec::new();
    for (Reverse(health), number) in by_health {
        others.push(match health {
            Health::Unknown => format!("{number} of unknown health"),
            _ => format!("{number} {health}"),
        });
    }
    let drifted = envs.iter().filter(|env| env.drifted).count();
    if drifted > 0 {
        others.push(format!("{drifted} drifted"));
    }

    let mut text = format!("{}: {}", count(envs.len(), "environment"), states.join(", "));
    if !others.is_empty() {
        text += &format!("; {}", others.join(", "));
    }
    text
}
