//! Checks that each `follow` is on a value that can be followed and edited.

use super::Checker;
use crate::base::expr::Template;
use crate::model::follow::{Follower, Policy, Subject, followers};
use crate::model::spec::{SEALED, Variable};

impl Checker<'_> {
    pub(super) fn check_followers(&mut self) {
        for follower in followers(self.spec) {
            self.report_if_err(&follower.pointer, Policy::new(follower.follow));
            if self.spec.version().is_some() {
                let help = "move it to an Environment, a ConfigContext or a template that has no `version`";
                self.report_invalid(&follower.pointer, "a version is frozen, so it cannot follow", help);
            } else if let Some((message, help)) = mistake_in(&follower) {
                self.report_invalid(&follower.pointer, message, help);
            }
        }
    }

    /// Reports a `follow` in a list of variables that updates do not look at, such as a task's.
    pub(super) fn check_place_of_follow(&mut self, at: &str, variable: &Variable) {
        let pointer = format!("{at}/follow");
        if variable.follow.is_some() && followers(self.spec).iter().all(|follower| follower.pointer != pointer) {
            let help = "put it on a variable of the resource or the environment";
            self.report_invalid(&pointer, "this variable cannot follow", help);
        }
    }
}

/// Returns a message and its help.
fn mistake_in(follower: &Follower<'_>) -> Option<(&'static str, &'static str)> {
    let Follower { follow, value, .. } = follower;
    let is_plain = |text: &str| {
        !text.is_empty()
            && !Template::may_be_in(text)
            && !text.starts_with(SEALED)
            && !text.contains(char::is_whitespace)
    };
    match follower.subject {
        Subject::Image { is_sensitive: true } => Some(("a sensitive variable cannot follow", "remove one of the two")),
        Subject::Image { .. } if !is_plain(value) || !is_plain(follower.image()) => Some((
            "`follow` needs an image's name as plain text",
            "write the value as in ghcr.io/acme/shop:1.2.0, or name the image in `follow.image` if the value is a tag",
        )),
        Subject::Image { .. } if follow.image.is_some() && follower.current().tag.contains([':', '/']) => Some((
            "with `follow.image`, the value is only a tag",
            "remove `image`, or the value's name",
        )),
        // Such a name would be looked up on Docker Hub, and is far more likely to be a tag.
        Subject::Image { .. } if follow.image.is_none() && !value.contains([':', '/']) => Some((
            "the value has no image's name and tag",
            "write it as in ghcr.io/acme/shop:1.2.0, or name the image in `follow.image`",
        )),
        Subject::Chart { repository } if ![repository, follower.name, value].into_iter().all(is_plain) => Some((
            "`follow` needs `repository`, `chart` and `version` as plain text",
            "write them out; a chart in Git follows its branch",
        )),
        Subject::Chart { .. } if follow.digest || follow.image.is_some() => {
            Some(("`digest` and `image` are for images", "remove them"))
        }
        Subject::Image { .. } | Subject::Chart { .. } => None,
    }
}
