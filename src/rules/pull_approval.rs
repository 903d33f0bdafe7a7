//! Decides what a command or an approving review on a pull request applies to.
//!
//! It applies only to the commit and the plans that trueup's comment showed when the command or review was written.
//! Somebody who pushes afterwards therefore cannot use an earlier approval for other content.

use std::collections::BTreeMap;

use crate::base::{CommitId, Digest, Timestamp};
use crate::model::record::{PullApproval, ReviewRecord};

/// The shortest prefix by which a command may name a commit. It is long enough that nobody can construct a second commit
/// with the same prefix while a review lasts.
const MIN_COMMIT_PREFIX: usize = 12;

/// The commands that a comment can give.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommandKind {
    Plan,
    Approve,
}

/// A comment that starts with `/trueup` and does nothing, but gets an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Question {
    Help,
    /// The user expects to apply before the merge, as with other tools.
    Apply,
    Unknown,
}

/// Returns what a comment asks, if it is addressed to trueup and is not one of the commands.
pub fn parse_question(body: &str) -> Option<Question> {
    let first_line = body.trim_start_matches(['\r', '\n']).lines().next()?;
    let mut words = first_line.split_whitespace();
    if !first_line.starts_with('/') || words.next()? != "/trueup" {
        return None;
    }
    match words.next() {
        Some("plan" | "approve") => None,
        Some("help") | None => Some(Question::Help),
        Some("apply") => Some(Question::Apply),
        Some(_) => Some(Question::Unknown),
    }
}

/// A comment of the form `/trueup COMMAND [COMMIT]`.
#[derive(Debug, PartialEq)]
pub struct Command<'a> {
    /// The command, or `None` if trueup has no command of that name.
    kind: Option<CommandKind>,
    /// The prefix of the commit that the comment names.
    commit: Option<&'a str>,
}

/// Parses a comment as a command. Only a comment that starts with `/trueup` is a command, so that quoting or discussing
/// a command does nothing.
pub fn parse_command(body: &str) -> Option<Command<'_>> {
    let first_line = body.trim_start_matches(['\r', '\n']).lines().next()?;
    let mut words = first_line.strip_prefix("/trueup ")?.split_whitespace();
    let kind = match words.next()? {
        "plan" => Some(CommandKind::Plan),
        "approve" => Some(CommandKind::Approve),
        _ => None,
    };
    Some(Command {
        kind,
        commit: words.next(),
    })
}

/// Checks that a command is valid, and is about the pull request's current head. The error is the reason for refusing
/// the command, which is shown to its author.
pub fn check_command(
    command: &Command<'_>,
    written_at: Timestamp,
    review: &ReviewRecord,
) -> Result<CommandKind, &'static str> {
    let Some(kind) = command.kind else {
        return Err("the commands are `/trueup plan` and `/trueup approve`");
    };
    if let Some(prefix) = command.commit {
        if prefix.len() < MIN_COMMIT_PREFIX {
            return Err("a commit is named by 12 digits or more");
        }
        if !review.head.0.starts_with(prefix) {
            return Err("it names another commit");
        }
    }
    let head_was_shown = review
        .current_comment()
        .is_some_and(|comment| comment.since <= written_at);
    if !head_was_shown {
        return Err("it was written before this commit was shown here");
    }
    Ok(kind)
}

/// Returns the approved plans of a pull request, each with an approval that was given after the plan was first shown.
///
/// `forge_reviews` are the approving reviews from users with write access, each with its commit if the forge reports one.
pub fn approved_plans<'a>(
    review: &'a ReviewRecord,
    forge_reviews: &'a [(Option<CommitId>, PullApproval)],
) -> BTreeMap<Digest, &'a PullApproval> {
    let mut approved_plans = BTreeMap::new();
    let Some(comment) = review.current_comment() else {
        return approved_plans;
    };
    let reviews_of_head = forge_reviews
        .iter()
        .filter(|(commit, _)| commit.as_ref().is_none_or(|commit| *commit == review.head))
        .map(|(_, approval)| approval);
    let approvals = review.approvals.iter().chain(reviews_of_head);
    for (plan, shown_at) in &comment.plans {
        // Taking the minimum makes the result independent of the order in which the forge lists the approvals.
        if let Some(approval) = approvals.clone().filter(|approval| approval.at >= *shown_at).min() {
            approved_plans.insert(*plan, approval);
        }
    }
    approved_plans
}

/// Records a pull request's head and base. If either has changed, all commands given so far stop counting.
///
/// A command is about one commit, and about the credentials of one stage.
pub fn follow_head_and_base(review: &mut ReviewRecord, head: &CommitId, base: &str) {
    if review.head == *head && review.base == base {
        return;
    }
    if review.head != *head {
        review.statuses.clear();
    }
    review.head = head.clone();
    review.base = base.to_owned();
    review.is_planning_allowed = false;
    review.approvals.clear();
    review.command_refusal = None;
    review.pipeline = None;
    review.inputs_digest = Digest::default();
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::record::PostedComment;

    const HEAD: &str = "a";
    const OTHER_COMMIT: &str = "b";

    fn time(second: i64) -> Timestamp {
        Timestamp::from_timestamp(second, 0).unwrap()
    }

    fn commit(digit: &str) -> CommitId {
        CommitId(digit.repeat(40))
    }

    /// Returns a pull request at `HEAD`. Its comment has shown `shown_commit` and one plan since second 10, and a second
    /// plan since second 20.
    fn review_showing(shown_commit: &str) -> ReviewRecord {
        let comment = PostedComment {
            id: 1,
            base: String::new(),
            draft_digest: Digest::default(),
            head: commit(shown_commit),
            since: time(10),
            plans: [(Digest::of(&1), time(10)), (Digest::of(&2), time(20))].into(),
        };
        ReviewRecord {
            posted: Some(comment),
            head: commit(HEAD),
            ..Default::default()
        }
    }

    fn is_accepted(body: &str, second: i64, review: &ReviewRecord) -> bool {
        check_command(&parse_command(body).unwrap(), time(second), review).is_ok()
    }

    #[test]
    fn only_a_comment_that_starts_with_a_command_is_one() {
        for body in [
            "> /trueup plan",
            "do not /trueup approve",
            "    /trueup plan",
            "see\n/trueup plan",
            "/trueupplan",
        ] {
            assert_eq!(parse_command(body), None, "{body}");
        }
    }

    #[test]
    fn a_command_applies_only_to_the_commit_that_was_shown() {
        let review = review_showing(HEAD);
        assert!(is_accepted("/trueup approve\r\nlooks right", 10, &review));
        assert!(is_accepted("/trueup plan aaaaaaaaaaaa", 10, &review));

        for (body, second) in [
            ("/trueup plan", 9),
            ("/trueup plan aaaa", 99),
            ("/trueup plan bbbbbbbbbbbb", 99),
            ("/trueup approve aaaaaaaaaaaa", 9),
            ("/trueup apply", 99),
        ] {
            assert!(!is_accepted(body, second, &review), "{body}");
        }

        assert!(!is_accepted("/trueup plan", 99, &review_showing(OTHER_COMMIT)));
        let with_another_base = ReviewRecord {
            base: "main".into(),
            ..review
        };
        assert!(!is_accepted("/trueup plan", 99, &with_another_base));
    }

    #[test]
    fn a_review_approves_the_plans_that_were_shown_before_it() {
        let count_approved = |reviewed_commit: &str, second: i64, shown_commit: &str| {
            let approval = PullApproval {
                by: "w".into(),
                at: time(second),
            };
            approved_plans(
                &review_showing(shown_commit),
                &[(Some(commit(reviewed_commit)), approval)],
            )
            .len()
        };
        assert_eq!(count_approved(HEAD, 9, HEAD), 0);
        assert_eq!(count_approved(HEAD, 15, HEAD), 1);
        assert_eq!(count_approved(HEAD, 20, HEAD), 2);
        assert_eq!(count_approved(OTHER_COMMIT, 99, HEAD), 0);
        assert_eq!(count_approved(HEAD, 99, OTHER_COMMIT), 0);
    }

    #[test]
    fn a_push_or_a_new_base_ends_the_permission_to_plan() {
        for (head, base, is_still_allowed) in [(HEAD, "", true), (OTHER_COMMIT, "", false), (HEAD, "production", false)]
        {
            let mut review = review_showing(HEAD);
            review.is_planning_allowed = true;
            follow_head_and_base(&mut review, &commit(head), base);
            assert_eq!(review.is_planning_allowed, is_still_allowed, "{head} into {base:?}");
        }
    }
}
