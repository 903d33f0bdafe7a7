//! Decides whether a stateful resource may exist already, although the state folder has no record of it.
//!
//! The resource may exist if Git declared it before the state folder was created, because it may have been applied from
//! an earlier state folder that was lost.

use std::collections::BTreeSet;

/// What is known about the names of an environment's stateful resources.
pub struct ResourceNames<'a> {
    /// The resources that Git may have declared before the state folder was created, and that were not removed since.
    pub predating: &'a BTreeSet<String>,
    /// The current and former names of all resources that are declared or deployed.
    pub in_use: &'a BTreeSet<String>,
    /// The current and former names of the resource that is about to be created.
    pub of_new_resource: &'a BTreeSet<String>,
}

/// Returns whether the resource that is about to be created may be older than the state folder.
pub fn may_predate_state(names: &ResourceNames<'_>) -> bool {
    // If Git dropped an old resource before its first create was approved, it may come back under any name.
    names
        .predating
        .iter()
        .any(|name| names.of_new_resource.contains(name) || !names.in_use.contains(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resource_may_be_old_if_it_has_an_old_name_or_an_old_resource_is_missing() {
        let set = |names: &str| names.split_whitespace().map(String::from).collect();
        for (predating, in_use, new_resource, expected) in [
            ("", "db", "db", false),
            ("db", "db", "db", true),
            ("db", "db store", "db store", true),
            ("db", "db cache", "cache", false),
            ("db", "cache", "cache", true),
        ] {
            let names = ResourceNames {
                predating: &set(predating),
                in_use: &set(in_use),
                of_new_resource: &set(new_resource),
            };
            assert_eq!(
                may_predate_state(&names),
                expected,
                "{predating} / {in_use} / {new_resource}"
            );
        }
    }
}
