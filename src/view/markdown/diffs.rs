//! Writes the collapsed diffs of a plan. Environments with identical diffs share one section.

use std::collections::{BTreeMap, BTreeSet};

use super::escape::{Fitted, code_block, html_code};
use super::plan::totals_in_prose;
use crate::base::text::{count, list};
use crate::model::plan::{Action, Change};
use crate::view::EnvView;

/// The smallest budget that a group's diff gets, however many groups follow it.
const MIN_GROUP_BYTES: usize = 4000;
const MAX_ENVIRONMENTS_NAMED: usize = 5;
const MAX_ITEMS_NAMED: usize = 3;
const CLOSING_TAG: &str = "</details>\n\n";

/// Returns the collapsed diffs of `envs`, in at most `max_bytes`.
pub fn collapsed_diffs(envs: &[&EnvView], max_bytes: usize) -> Fitted {
    let groups = group_by_diffs(envs);
    let mut markdown = String::new();
    let mut is_truncated = false;
    for (index, group) in groups.iter().enumerate() {
        let opening_tags = format!("<details><summary>{}</summary>\n\n", group_title(group));
        let remaining_bytes = max_bytes.saturating_sub(markdown.len() + opening_tags.len() + CLOSING_TAG.len());
        let fair_share = remaining_bytes / (groups.len() - index);
        let budget = fair_share.max(MIN_GROUP_BYTES).min(remaining_bytes);

        let block = code_block("diff", &group_diff(group), budget);
        is_truncated |= block.is_truncated;
        if block.markdown.is_empty() {
            break;
        }
        markdown += &opening_tags;
        markdown += &block.markdown;
        markdown += CLOSING_TAG;
    }
    Fitted { markdown, is_truncated }
}

/// Groups the environments whose changes have the same actions and diffs in the same order. The ids of the items may
/// differ. Environments without changes are left out, and the groups keep the order of `envs`.
fn group_by_diffs<'e>(envs: &[&'e EnvView]) -> Vec<Vec<&'e EnvView>> {
    let mut groups: Vec<Vec<&EnvView>> = Vec::new();
    let mut group_indexes: BTreeMap<Vec<(Action, &str)>, usize> = BTreeMap::new();
    for &env in envs {
        let diffs: Vec<_> = env
            .changes()
            .map(|change| (change.action, change.diff.as_str()))
            .collect();
        if diffs.is_empty() {
            continue;
        }
        let index = *group_indexes.entry(diffs).or_insert_with(|| {
            groups.push(Vec::new());
            groups.len() - 1
        });
        groups[index].push(env);
    }
    groups
}

fn group_title(group: &[&EnvView]) -> String {
    let names = list(
        group.iter().map(|env| html_code(&env.id().to_string())),
        MAX_ENVIRONMENTS_NAMED,
    );
    let totals = totals_in_prose(group[0].changes());
    if group.len() > 1 {
        format!("{names}: {totals}, the same in {}", count(group.len(), "environment"))
    } else {
        format!("{names}: {totals}")
    }
}

/// Returns the diffs that a group shares, each under a line that names its action and items. Deletes and replacements
/// come first, so that they are the last to be cut.
fn group_diff(group: &[&EnvView]) -> String {
    let changes_by_env: Vec<Vec<&Change>> = group.iter().map(|env| env.changes().collect()).collect();
    let mut shared_changes: Vec<(usize, &Change)> = changes_by_env[0].iter().copied().enumerate().collect();
    shared_changes.sort_by_key(|(_, change)| !change.action.is_destructive());

    let mut diffs = Vec::new();
    for (index, change) in shared_changes {
        let ids: BTreeSet<&str> = changes_by_env
            .iter()
            .map(|changes| changes[index].id.as_str())
            .collect();
        let items = list(ids, MAX_ITEMS_NAMED).replace('\n', " ");
        diffs.push(format!("@@ {} {items} @@\n{}", change.verb(), change.diff.as_str()));
    }
    diffs.join("\n")
}
