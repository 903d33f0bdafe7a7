//! Decides whether a stateful resource may exist already, although the state folder has no record of it.
//!
//! That is so if Git declared the resource before the state folder was made, since an earlier folder may have been lost.

use std::collections::BTreeSet;

/// What is known about the names of an environment's stateful resources.
pub struct Names<'a> {
    /// The resources that Git may have declared before the state folder was made, and that were not removed since.
    pub predating: &'a BTreeSet<String>,
    /// The present and former names of the resources that are declared or deployed now.
    pub in_use: &'a BTreeSet<String>,
    /// The present and former names of the resource that is about to be created.
    pub own: &'a BTreeSet<String>,
}

/// Whether the resource may be one that predates the state folder.
pub fn may_predate_state(names: &Names<'_>) -> bool {
    // A resource that Git dropped before its first create was approved may come back under any name.
    names.predating.iter().any(|name| names.own.contains(name) || !names.in_use.contains(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_create_waits_under_its_old_name_or_while_an_old_resource_is_missing() {
        let set = |names: &str| names.split_whitespace().map(String::from).collect();
        for (predating, in_use, own, expected) in [
            ("", "db", "db", false),
            ("db", "db", "db", true),
            ("db", "db store", "db store", true),
            ("db", "db cache", "cache", false),
            ("db", "cache", "cache", true),
        ] {
            let names = Names { predating: &set(predating), in_use: &set(in_use), own: &set(own) };
            assert_eq!(may_predate_state(&names), expected, "{predating} / {in_use} / {own}");
        }
    }
}
