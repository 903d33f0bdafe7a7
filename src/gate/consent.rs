//! What a writer's word on a pull request covers: the commit and the plans that were on show when it was given.

use std::collections::BTreeMap;

use crate::base::{CommitId, Digest, Timestamp};
use crate::record::{Assent, ReviewRecord};

/// Enough that nobody can make a second commit to fit, while a review lasts.
const SHORTEST_ID: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Plan,
    Approve,
}

#[derive(Debug, PartialEq)]
pub struct Command<'a> {
    /// `None` for one that we do not have.
    pub verb: Option<Verb>,
    pub commit: Option<&'a str>,
}

/// Only a comment that starts with it is a command, so that quoting or discussing one does nothing.
pub fn command(body: &str) -> Option<Command<'_>> {
    let mut words = body.trim_start_matches(['\r', '\n']).lines().next()?.strip_prefix("/trueup ")?.split_whitespace();
    let verb = match words.next()? {
        "plan" => Some(Verb::Plan),
        "approve" => Some(Verb::Approve),
        _ => None,
    };
    Some(Command { verb, commit: words.next() })
}

/// The error says why it is not taken.
pub fn admit(command: &Command<'_>, at: Timestamp, review: &ReviewRecord) -> Result<Verb, &'static str> {
    let verb = command.verb.ok_or("the commands are `/trueup plan` and `/trueup approve`")?;
    let was_shown = review.shown().is_some_and(|posted| posted.since <= at);
    match command.commit {
        Some(named) if named.len() < SHORTEST_ID => Err("a commit is named by 12 digits or more"),
        Some(named) if !review.head.0.starts_with(named) => Err("it names another commit"),
        _ if was_shown => Ok(verb),
        _ => Err("it was written before this commit was shown here"),
    }
}

/// Who approved each plan.
pub fn approved<'a>(
    review: &'a ReviewRecord,
    reviews: &'a [(Option<CommitId>, Assent)],
) -> BTreeMap<Digest, &'a Assent> {
    let of_head = reviews.iter().filter(|(commit, _)| commit.as_ref().is_none_or(|commit| *commit == review.head));
    let assents = review.assents.iter().chain(of_head.map(|(_, assent)| assent));
    let shown = review.shown().into_iter().flat_map(|posted| &posted.plans);
    shown
        .filter_map(|(plan, since)| Some((*plan, assents.clone().filter(|assent| assent.at >= *since).min()?)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Posted;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_timestamp(second, 0).unwrap()
    }

    fn shown(head: &str) -> ReviewRecord {
        let plans = [(Digest::of(&1), at(10)), (Digest::of(&2), at(20))].into();
        let posted = Posted {
            id: 1,
            base: String::new(),
            draft: Digest::default(),
            head: CommitId(head.repeat(40)),
            since: at(10),
            plans,
        };
        ReviewRecord { posted: Some(posted), head: CommitId("a".repeat(40)), ..Default::default() }
    }

    #[test]
    fn a_command_is_for_the_commit_that_was_on_show() {
        let taken = |body: &str, second: i64, head: &str| {
            command(body).map(|one| admit(&one, at(second), &shown(head)).is_ok())
        };
        for quoted in
            ["> /trueup plan", "do not /trueup approve", "    /trueup plan", "see\n/trueup plan", "/trueupplan"]
        {
            assert_eq!(taken(quoted, 10, "a"), None);
        }
        assert_eq!(taken("/trueup approve\r\nlooks right", 10, "a"), Some(true));
        assert_eq!(taken("/trueup plan aaaaaaaaaaaa", 10, "a"), Some(true));
        let retargeted = ReviewRecord { base: "main".into(), ..shown("a") };
        assert!(admit(&command("/trueup plan").unwrap(), at(99), &retargeted).is_err());
        for (body, second, head) in [
            ("/trueup plan", 9, "a"),
            ("/trueup plan", 99, "b"),
            ("/trueup plan aaaa", 99, "a"),
            ("/trueup plan bbbbbbbbbbbb", 99, "a"),
            ("/trueup approve aaaaaaaaaaaa", 9, "a"),
            ("/trueup apply", 99, "a"),
        ] {
            assert_eq!(taken(body, second, head), Some(false), "{body}");
        }
    }

    #[test]
    fn a_review_covers_the_plans_that_came_before_it() {
        let covered = |commit: &str, second: i64, head: &str| {
            approved(&shown(head), &[(Some(CommitId(commit.repeat(40))), Assent { by: "w".into(), at: at(second) })])
                .len()
        };
        assert_eq!([9, 15, 20].map(|second| covered("a", second, "a")), [0, 1, 2]);
        assert_eq!([covered("b", 99, "a"), covered("a", 99, "b")], [0, 0]);
    }
}
