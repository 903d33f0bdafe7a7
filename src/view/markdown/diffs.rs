//! A folded diff for each environment, or for each group that changes alike.

use std::collections::{BTreeSet, HashMap};

use super::escape::{block, html_code};
use super::plan::{changes, destroys, totals, verb};
use crate::base::text::{count, list};
use crate::plan::Change;
use crate::view::EnvView;

/// The least that a group is given, however many follow it.
const SHARE: usize = 4000;

/// Returns whether anything was cut, too.
pub fn diffs(envs: &[&EnvView], room: usize) -> (String, bool) {
    let (mut groups, mut places) = (Vec::<Vec<&EnvView>>::new(), HashMap::new());
    for env in envs.iter().filter(|env| changes(env).next().is_some()) {
        let likeness: Vec<(String, &str)> =
            changes(env).map(|change| (verb(change.action), change.diff.as_str())).collect();
        let place = *places.entry(likeness).or_insert(groups.len());
        groups.resize(groups.len().max(place + 1), Vec::new());
        groups[place].push(env);
    }
    let (mut out, mut is_cut) = (String::new(), false);
    for (at, group) in groups.iter().enumerate() {
        let names = list(group.iter().map(|env| html_code(&env.id().to_string())), 5);
        let each = if group.len() > 1 {
            format!(", the same in {}", count(group.len(), "environment"))
        } else {
            String::new()
        };
        let (open, close) = (
            format!("<details><summary>{names}: {}{each}</summary>\n\n", totals(changes(group[0]), "to ")),
            "</details>\n\n",
        );
        let left = room.saturating_sub(out.len() + open.len() + close.len());
        let (body, was_cut) = block("diff", &text(group), (left / (groups.len() - at)).max(SHARE).min(left));
        is_cut |= was_cut;
        if body.is_empty() {
            break;
        }
        out.extend([&open, &body, close]);
    }
    (out, is_cut)
}

fn text(group: &[&EnvView]) -> String {
    let all: Vec<Vec<&Change>> = group.iter().map(|env| changes(env).collect()).collect();
    let mut order: Vec<usize> = (0..all[0].len()).collect();
    order.sort_by_key(|at| !destroys(all[0][*at]));
    let parts = order.into_iter().map(|at| {
        let ids: BTreeSet<&str> = all.iter().map(|changes| changes[at].id.as_str()).collect();
        format!("@@ {} {} @@\n{}", verb(all[0][at].action), list(ids, 3).replace('\n', " "), all[0][at].diff.as_str())
    });
    parts.collect::<Vec<_>>().join("\n")
}
