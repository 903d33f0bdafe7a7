//! What only the daemon can add to a plan: the commit, the commands, and how the merge went.

use std::collections::BTreeSet;

use super::escape::code;
use super::rows;
use crate::base::text::{count, list};
use crate::base::{CommitId, EnvId};
use crate::record::{Merged, State};
use crate::view::Edit;

/// The room that a comment keeps for all of this.
pub const FRAME_BYTES: usize = 12_000;

pub struct Footer<'a> {
    pub head: &'a CommitId,
    pub base: &'a str,
    /// Why it was not planned, and whether a writer can allow it.
    pub distrust: Option<(&'a str, bool)>,
    /// Plans that are too long to be approved here.
    pub unshown: usize,
    pub unapproved: usize,
    pub approvers: BTreeSet<&'a str>,
    pub reply: Option<&'a str>,
}

pub fn footer(footer: &Footer<'_>) -> String {
    let id = footer.head.0.get(..12).unwrap_or_default();
    let distrust = footer.distrust.map(|(why, can_be_allowed)| {
        let way = if can_be_allowed {
            format!(" A writer who has read it can comment `/trueup plan {id}`.")
        } else {
            String::new()
        };
        format!("**Not planned:** {why}, so no program ran and no credential was used.{way}")
    });
    let approved = (!footer.approvers.is_empty()).then(|| {
        let names = list(footer.approvers.iter().map(|name| code(name)), 5);
        format!("**Approved** by {names}. A plan that differs after the merge waits again.")
    });
    let waits = (footer.unapproved > 0).then(|| {
        let plans = count(footer.unapproved, "plan");
        format!("**To approve** {plans} ahead of the merge, a writer gives an approving review or comments `/trueup approve`.")
    });
    let unshown = (footer.unshown > 0).then(|| {
        format!(
            "**No approval here covers** {}, cut from this comment. After the merge, use `trueup approve`.",
            count(footer.unshown, "plan")
        )
    });
    let reply = footer.reply.map(|why| format!("**The last command was not taken:** {why}."));
    let basis = format!(
        "<sub>trueup, for `{id}` merged into {}. Comment `/trueup plan` to plan again.</sub>",
        code(footer.base)
    );
    [distrust, approved, waits, unshown, reply, Some(basis)].into_iter().flatten().collect::<Vec<_>>().join("\n\n")
        + "\n"
}

/// What goes before the preview, and after it. `has_arrived` once the daemon has read the merge.
pub fn rollout(merge: &Merged, has_arrived: bool) -> (String, String) {
    let number =
        |test: &dyn Fn(Option<State>) -> bool| merge.results.values().filter(|result| test(result.state)).count();
    let (failed, waiting) = (
        number(&|state| state >= Some(State::Held)),
        number(&|state| matches!(state, Some(State::Waiting | State::Suspended))),
    );
    let (done, overtaken, all) =
        (number(&|state| state == Some(State::Success)), number(&|state| state.is_none()), merge.results.len());
    let of_all = |number: usize| format!("{number} of {}", count(all, "environment"));
    let verdict = match () {
        () if !has_arrived => "⏳ Merged; the rollout is about to begin".into(),
        () if failed > 0 => format!("❌ Merged; the rollout failed in {}", of_all(failed)),
        () if waiting > 0 => format!("⏸️ Merged; the rollout waits in {}", of_all(waiting)),
        () if done + overtaken < all => format!("⏳ Merged; rolling out, with {} done", of_all(done)),
        () if overtaken > 0 => format!("⏭️ Merged; a later commit took over in {}", of_all(overtaken)),
        () if all == 0 => "Merged; the commit's `trueup/sync` status has the result".into(),
        () => format!("✅ Merged and rolled out to {}", count(all, "environment")),
    };
    let mut results: Vec<_> = merge.results.iter().collect();
    results.sort_by_key(|(_, result)| std::cmp::Reverse(result.state));
    let table = results.into_iter().map(|(id, result)| {
        let state = result.state.map_or("superseded".into(), |state| state.to_string());
        format!("| {} | {state} | {} |\n", code(&id.to_string()), code(&result.message))
    });
    let table = rows("| Environment | Result | |\n|---|---|---|\n", table, FRAME_BYTES - 2000);
    let before = format!("### {verdict}\n\n{table}<details><summary>The preview before the merge</summary>\n\n");
    (before, format!("</details>\n\n<sub>trueup, for `{}` on {}.</sub>\n", merge.commit.short(), code(&merge.base)))
}

/// The description of a pull request that promotes.
pub fn proposal_text(id: &EnvId, edits: &[Edit]) -> String {
    let lines = edits.iter().map(|edit| format!("- {} in {}\n", code(&edit.change.replace('`', "")), code(&edit.file)));
    let head = format!(
        "This gives {} the newest release that passed in the environments before it.\n\n",
        code(&id.to_string())
    );
    rows(&head, lines, FRAME_BYTES)
        + "trueup keeps this current until someone else commits to it. Close it to skip this release.\n"
}
