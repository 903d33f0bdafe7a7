//! Decides whether an environment may predate the state folder, which means that Git declared it before the folder
//! was made.
//!
//! An earlier state folder may have been lost, so what such an environment would create may exist already. The
//! `first_pass` rule then decides which of its resources wait for approval.

use std::collections::BTreeSet;

use crate::base::{Digest, EnvId};
use crate::model::record::EnvIntakeRecord;

/// Which specs this intake can see, compared with earlier intakes.
pub struct Visibility {
    /// Whether no earlier intake has read every branch in full.
    pub is_first_pass: bool,
    /// A digest of the settings in the config file that decide which specs are read.
    pub settings: Digest,
    /// The value of `settings` when every branch was last read in full, if that was recorded.
    pub previous_settings: Option<Digest>,
}

/// Returns whether every Environment that is declared now may predate the state folder.
///
/// After a change to the settings, nothing shows how long the specs that come into view have been in Git.
pub fn applies_to_all_declared(visibility: &Visibility) -> bool {
    let settings_changed = visibility
        .previous_settings
        .is_some_and(|previous| previous != visibility.settings);
    visibility.is_first_pass || settings_changed
}

/// The facts that show when an Environment gained a copy.
pub struct NewMemberFacts {
    /// Whether no earlier intake has read every branch in full.
    pub is_first_pass: bool,
    /// Whether an earlier intake has listed the Environment's members.
    pub had_members: bool,
}

/// Returns whether a copy that is listed for the first time is known to be younger than the state folder.
pub fn is_added_later(facts: &NewMemberFacts) -> bool {
    !facts.is_first_pass && facts.had_members
}

/// How much of an environment or copy may be older than the state folder.
#[derive(Debug, Default, PartialEq)]
pub struct MemberAge {
    /// Whether the environment was declared when the state folder was new.
    pub is_from_first_pass: bool,
    /// The stateful resources that Git may have declared before the state folder was made.
    pub predating_resources: BTreeSet<String>,
}

/// Returns the age of one member of an Environment. A member is as old as its Environment unless it was added later.
pub fn member_age(member: &EnvId, memo: &EnvIntakeRecord) -> MemberAge {
    if memo.later_members.contains(member) {
        return MemberAge::default();
    }
    MemberAge {
        is_from_first_pass: memo.first_pass,
        predating_resources: memo.predating.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_environments_may_predate_at_the_first_pass_and_after_the_settings_change() {
        let settings = Digest::of(&"current");
        for (is_first_pass, previous_settings, expected) in [
            (true, None, true),
            (true, Some(settings), true),
            (false, Some(settings), false),
            (false, None, false),
            (false, Some(Digest::of(&"earlier")), true),
        ] {
            let visibility = Visibility {
                is_first_pass,
                settings,
                previous_settings,
            };
            assert_eq!(
                applies_to_all_declared(&visibility),
                expected,
                "{is_first_pass}, {previous_settings:?}"
            );
        }
    }

    #[test]
    fn a_copy_is_added_later_only_if_an_earlier_list_lacked_it() {
        for (is_first_pass, had_members, expected) in [
            (true, false, false),
            (true, true, false),
            (false, false, false),
            (false, true, true),
        ] {
            let facts = NewMemberFacts {
                is_first_pass,
                had_members,
            };
            assert_eq!(is_added_later(&facts), expected, "{is_first_pass}, {had_members}");
        }
    }

    #[test]
    fn a_copy_that_was_added_later_does_not_share_the_age_of_its_environment() {
        let original = EnvId::new("shop", "web@east");
        let added = EnvId::new("shop", "web@west");
        let memo = EnvIntakeRecord {
            first_pass: true,
            predating: ["db".to_owned()].into(),
            later_members: [added.clone()].into(),
            ..EnvIntakeRecord::default()
        };
        let age_of_environment = MemberAge {
            is_from_first_pass: true,
            predating_resources: memo.predating.clone(),
        };
        assert_eq!(member_age(&original, &memo), age_of_environment);
        assert_eq!(member_age(&added, &memo), MemberAge::default());
    }
}
