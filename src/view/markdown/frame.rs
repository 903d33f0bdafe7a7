//! Writes the parts of a comment that only the daemon can add around a plan: the commit, the available commands, and the
//! result of the merge.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::escape::code;
use super::section;
use crate::base::text::{count, list};
use crate::base::{CommitId, EnvId};
use crate::model::plan::Change;
use crate::model::record::{MergeRecord, RolloutResult, State};
use crate::rules::pull_approval::Question;
use crate::view::controls::{ROLLED_BACK, shows_completed_rollback};

/// The number of bytes that a comment reserves for the text around its plan.
pub const FRAME_BYTES: usize = 12_000;

/// The budget for the table of a rollout's results. The rest of the frame is for the text around the table.
const RESULT_TABLE_BYTES: usize = FRAME_BYTES - 2000;

/// How much of a commit id the footer shows. `/trueup plan COMMIT` accepts nothing shorter.
const COMMIT_PREFIX_CHARS: usize = 12;
const MAX_APPLIED_NAMED: usize = 10;
const MAX_APPROVERS_NAMED: usize = 5;

/// The facts that the footer of an open pull request's comment reports.
pub struct Footer<'a> {
    pub head: &'a CommitId,
    pub base: &'a str,
    /// For an untrusted commit, why it was not planned, and whether a user with write access can allow a plan.
    pub untrusted: Option<(&'a str, bool)>,
    /// The number of plans that were cut from the comment, and so cannot be approved on the pull request.
    pub truncated_plans: usize,
    /// The number of plans that the comment shows and that nobody has approved yet.
    pub unapproved_plans: usize,
    pub approvers: BTreeSet<&'a str>,
    /// Why the last command was refused.
    pub command_refusal: Option<&'a str>,
}

/// Returns the Markdown that follows the plan while a pull request is open.
pub fn footer(footer: &Footer<'_>) -> String {
    let commit = footer.head.0.get(..COMMIT_PREFIX_CHARS).unwrap_or_default();
    let mut paragraphs = Vec::new();
    if let Some((reason, can_be_allowed)) = footer.untrusted {
        let mut paragraph = format!("**Not planned:** {reason}, so no program ran and no credential was used.");
        if can_be_allowed {
            paragraph += &format!(" A writer who has read it can comment `/trueup plan {commit}`.");
        }
        paragraphs.push(paragraph);
    }
    if !footer.approvers.is_empty() {
        let names = list(footer.approvers.iter().map(|name| code(name)), MAX_APPROVERS_NAMED);
        paragraphs.push(format!(
            "**Approved** by {names}. A plan that differs after the merge waits again."
        ));
    }
    if footer.unapproved_plans > 0 {
        let plans = count(footer.unapproved_plans, "plan");
        paragraphs.push(format!(
            "**To approve** {plans} ahead of the merge, a writer gives an approving review or comments \
             `/trueup approve`."
        ));
    }
    if footer.truncated_plans > 0 {
        let plans = count(footer.truncated_plans, "plan");
        paragraphs.push(format!(
            "**No approval here covers** {plans}, cut from this comment. After the merge, use `trueup approve`."
        ));
    }
    if let Some(reason) = footer.command_refusal {
        paragraphs.push(format!("**The last command was not taken:** {reason}."));
    }
    let base = code(footer.base);
    paragraphs.push(format!(
        "<sub>trueup, for `{commit}` merged into {base}. Comment `/trueup plan` to plan again.</sub>"
    ));
    paragraphs.join("\n\n") + "\n"
}

/// Returns the header and the footer of a merged pull request's comment. They report the rollout, and collapse the
/// preview between them. `is_merge_fetched` says whether the daemon has read the merge commit yet.
pub fn rollout_header_and_footer(merge: &MergeRecord, is_merge_fetched: bool) -> (String, String) {
    let headline = if is_merge_fetched {
        rollout_headline(merge)
    } else {
        "⏳ Merged; the rollout is about to begin".to_owned()
    };

    let mut results: Vec<_> = merge.results.iter().collect();
    results.sort_by_key(|(_, result)| Reverse(result.state));
    let rows = results.into_iter().map(|(id, result)| result_row(id, result));
    let table = section(
        "| Environment | Result | | Applied |\n|---|---|---|---|\n",
        rows,
        RESULT_TABLE_BYTES,
    );

    let header = format!("### {headline}\n\n{table}<details><summary>The preview before the merge</summary>\n\n");
    let footer = format!(
        "</details>\n\n<sub>trueup, for `{}` on {}.</sub>\n",
        merge.commit.short(),
        code(&merge.base)
    );
    (header, footer)
}

fn rollout_headline(merge: &MergeRecord) -> String {
    let mut failed = 0;
    let mut waiting = 0;
    let mut in_progress = 0;
    let mut succeeded = 0;
    let mut superseded = 0;
    for result in merge.results.values() {
        match result.state {
            Some(State::Held | State::Failed) => failed += 1,
            Some(State::Waiting | State::Suspended) => waiting += 1,
            Some(State::Pending | State::InProgress) => in_progress += 1,
            Some(State::Success) => succeeded += 1,
            None => superseded += 1,
        }
    }

    let environments = count(merge.results.len(), "environment");
    if failed > 0 {
        format!("❌ Merged; the rollout failed in {failed} of {environments}")
    } else if waiting > 0 {
        format!("⏸️ Merged; the rollout waits in {waiting} of {environments}")
    } else if in_progress > 0 {
        format!("⏳ Merged; rolling out, with {succeeded} of {environments} done")
    } else if superseded > 0 {
        format!("⏭️ Merged; a later commit took over in {superseded} of {environments}")
    } else if merge.results.is_empty() {
        "Merged; the commit's `trueup/sync` status has the result".to_owned()
    } else {
        format!("✅ Merged and rolled out to {environments}")
    }
}

fn result_row(id: &EnvId, result: &RolloutResult) -> String {
    let label = match result.state {
        Some(state) if shows_completed_rollback(state, &result.message) => ROLLED_BACK.to_owned(),
        Some(state) => state.to_string(),
        None => "superseded".to_owned(),
    };
    format!(
        "| {} | {label} | {} | {} |\n",
        code(&id.to_string()),
        code(&result.message),
        code(&result.applied)
    )
}

/// Lists the changes that runs have applied, the most dangerous first. A long list ends in a count.
pub fn applied_in_words<'c>(changes: impl Iterator<Item = &'c Change>) -> String {
    let sorted: BTreeSet<_> = changes
        .map(|change| (Reverse(change.action), change.verb(), &change.id))
        .collect();
    list(
        sorted.into_iter().map(|(_, verb, id)| format!("{verb} {id}")),
        MAX_APPLIED_NAMED,
    )
}

/// Returns the comment that answers a command which does nothing.
pub fn command_answer(question: Question) -> String {
    let opening = match question {
        Question::Help => "",
        Question::Apply => {
            "There is nothing to apply from here: **merging applies this plan**, and trueup's comment then reports the result.\n\n"
        }
        Question::Unknown => "trueup has no such command.\n\n",
    };
    format!(
        "{opening}| Command | What it does |\n|---|---|\n\
         | `/trueup plan [COMMIT]` | Plans again, and allows an outsider's commit to be planned |\n\
         | `/trueup approve [COMMIT]` | Approves the plans that would wait for approval after the merge |\n\
         | `/trueup help` | Shows this list |\n"
    )
}
