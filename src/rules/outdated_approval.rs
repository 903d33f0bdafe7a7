//! Decides how to explain that an approval is outdated, because the plan has changed since it was approved.

use crate::base::text::list;
use crate::model::plan::Change;

/// How many changes of each kind the explanation names before it only counts the rest.
const MAX_CHANGES_NAMED: usize = 3;

/// Describes how the plan that waits differs from the plan that was approved.
pub fn describe_difference(approved: &[Change], waiting: &[Change]) -> String {
    let mut added = Vec::new();
    let mut edited = Vec::new();
    for change in waiting {
        match find_counterpart(approved, change) {
            None => added.push(describe(change)),
            Some(approved_change) if approved_change.diff != change.diff => edited.push(&change.id),
            Some(_) => {}
        }
    }
    let dropped: Vec<String> = approved
        .iter()
        .filter(|change| find_counterpart(waiting, change).is_none())
        .map(describe)
        .collect();

    let mut clauses = Vec::new();
    if !added.is_empty() {
        clauses.push(format!("it would now also {}", list(added, MAX_CHANGES_NAMED)));
    }
    if !dropped.is_empty() {
        clauses.push(format!("it would no longer {}", list(dropped, MAX_CHANGES_NAMED)));
    }
    if !edited.is_empty() {
        clauses.push(format!("the diff of {} has changed", list(edited, MAX_CHANGES_NAMED)));
    }
    if clauses.is_empty() {
        // A plan's digest also covers things that its diffs do not show.
        return "its files, its variables, a masked value or an item's identity have changed".to_owned();
    }
    clauses.join(", and ")
}

/// Finds the change in `changes` that has the same action and item as `change`.
fn find_counterpart<'c>(changes: &'c [Change], change: &Change) -> Option<&'c Change> {
    changes
        .iter()
        .find(|candidate| candidate.id == change.id && candidate.action == change.action)
}

fn describe(change: &Change) -> String {
    format!("{} {}", change.verb(), change.id)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::{Digest, Redactor};
    use crate::model::plan::{Action, MaskedDiff};

    fn change(action: Action, id: &str, new_text: &str) -> Change {
        let diff = MaskedDiff::of_text("", new_text, &Redactor::default());
        Change::new(action, id, diff, Digest::default())
    }

    #[test]
    fn each_kind_of_difference_is_named() {
        let approved = [change(Action::Update, "a", "1"), change(Action::Create, "b", "")];
        let waiting = [change(Action::Update, "a", "2"), change(Action::Delete, "c", "")];
        assert_eq!(
            describe_difference(&approved, &waiting),
            "it would now also delete c, and it would no longer create b, and the diff of a has changed"
        );
        assert!(describe_difference(&approved, &approved).contains("a masked value"));
    }
}
