//! Turns the head of each stage's branch into an input for intake, checking its signature and its history.

use std::sync::Arc;

use super::{StageBranch, Tracker};
use crate::base::{Code, CommitId, Diagnostic, Result, Tree};
use crate::infra::git::Mirror;
use crate::model::record::BranchHeads;
use crate::repo::intake::StageInput;

impl Tracker {
    /// Returns each stage's files at the heads in `current`. `previous` shows whether a branch was force-pushed.
    pub fn inputs(&self, mirror: &Mirror, current: &BranchHeads, previous: &BranchHeads) -> Vec<StageInput> {
        self.stages(current)
            .into_iter()
            .map(|stage| self.input(mirror, stage, current, previous))
            .collect()
    }

    fn input(&self, mirror: &Mirror, stage: StageBranch, current: &BranchHeads, previous: &BranchHeads) -> StageInput {
        let StageBranch { stage, branch } = stage;
        let pulls = current
            .pulls
            .iter()
            .filter(|pull| pull.stage == stage)
            .cloned()
            .collect();
        let Some(commit) = current.heads.get(&branch) else {
            let error = Diagnostic::error(Code::MissingBranch, format!("the repository has no branch `{branch}`"))
                .help("push it, or correct `stages` in the config file");
            return StageInput {
                stage,
                commit: None,
                tree: Err(error),
                is_rewritten: false,
                is_rewound: false,
                pulls,
            };
        };
        let tree = self.verified_tree(mirror, commit);
        let is_rewritten = previous
            .last_heads
            .get(&branch)
            .is_some_and(|last_head| !mirror.descends_from(commit, last_head));
        let is_rewound = self
            .newest_signed_commit(&branch, previous)
            .is_some_and(|newest_signed| !mirror.comes_after(commit, &newest_signed));
        StageInput {
            stage,
            commit: Some(commit.clone()),
            tree,
            is_rewritten,
            is_rewound,
            pulls,
        }
    }

    /// Returns a commit's files. Fails if the config file lists signers and none of them signed the commit.
    fn verified_tree(&self, mirror: &Mirror, commit: &CommitId) -> Result<Arc<dyn Tree>> {
        mirror.check_signature(commit, &self.config().source.signers)?;
        Ok(Arc::new(mirror.tree(commit)?))
    }

    /// Returns the newest head of a branch that a listed signer signed, or `None` if no signature is required.
    pub(super) fn newest_signed_commit(&self, branch: &str, stored: &BranchHeads) -> Option<CommitId> {
        let signers = &self.config().source.signers;
        if signers.is_empty() {
            return None;
        }
        if let Some(signed_head) = stored.signed_heads.get(branch) {
            return Some(signed_head.clone());
        }
        // No signed head is stored if the last head was read before signatures were required.
        let last_head = stored.last_heads.get(branch)?;
        self.mirror.check_signature(last_head, signers).ok()?;
        Some(last_head.clone())
    }
}
