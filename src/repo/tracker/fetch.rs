//! Fetches the stages' branches into the mirror, and checks that they come from the state folder's repository.

use std::collections::BTreeMap;

use super::Tracker;
use crate::base::{Code, CommitId, Diagnostic, Result, locked};
use crate::infra::git::Advertised;
use crate::infra::store::read_binding;
use crate::model::config::without_credentials;
use crate::model::record::BranchHeads;

/// The most branch heads that are remembered from the first fetch.
const MAX_FIRST_HEADS: usize = 200;

/// The most unread commits of one branch that are looked up on the forge when the daemon starts.
const MAX_UNREAD_COMMITS: usize = 10;

impl Tracker {
    /// Fetches the stages' branches, and returns the stored `BranchHeads` with the new heads. The caller saves them.
    pub(super) fn fetch(&self) -> Result<BranchHeads> {
        let mut branch_heads = self.store.branch_heads()?;
        let remote = self.remote()?;
        let branches = |branch_heads: &BranchHeads| -> Vec<String> {
            let stages = self.stages(branch_heads);
            stages.into_iter().map(|stage| stage.branch).collect()
        };
        let new_heads = match self.mirror.poll(&remote, false, &branches(&branch_heads)) {
            Some(known_heads) if !branch_heads.last_heads.is_empty() => known_heads,
            _ => self.mirror.fetch(&remote, false, |advertised| {
                note_initial_branches(&mut branch_heads, advertised);
                branches(&branch_heads)
            })?,
        };
        let repository = without_credentials(remote.url);
        if self.stages(&branch_heads).is_empty() {
            let error = Diagnostic::error(Code::MissingBranch, format!("{repository} has no default branch"));
            return Err(error.help("push a commit, or list `stages` in the config file"));
        }
        self.bind_state_folder(repository, &new_heads, &branch_heads)?;
        branch_heads.heads = new_heads;
        if let Some(pulls) = &*locked(&self.admitted_pulls) {
            branch_heads.pulls.clone_from(pulls);
        }
        branch_heads.fetch_error = None;
        *locked(&self.last_fetch_time) = Some(self.store.now());
        Ok(branch_heads)
    }

    /// Records that the state folder belongs to `repository`.
    ///
    /// Fails if the folder was used with a repository that shares no history with it. An unrelated repository would
    /// declare none of the recorded environments, which would look like their removal.
    fn bind_state_folder(
        &self,
        repository: String,
        new_heads: &BTreeMap<String, CommitId>,
        stored: &BranchHeads,
    ) -> Result<()> {
        let mut binding = read_binding(self.store.folder().path()).unwrap_or_default();
        let shares_history = |new_head: &CommitId| {
            stored
                .last_heads
                .values()
                .any(|old_head| self.mirror.merge_base(new_head, old_head).is_some())
        };
        let has_new_url = binding.repository != repository && !stored.last_heads.is_empty();
        if has_new_url && !new_heads.values().any(shares_history) {
            let message = format!(
                "this state folder belongs to {}, and {repository} shares no history with it",
                binding.repository
            );
            let error = Diagnostic::error(Code::OtherRepository, message);
            return Err(error.help("give each repository its own `--state` folder"));
        }
        binding.repository = repository;
        self.store.folder().bind(&binding)
    }

    /// Fetches, and returns the newest commits that the stages' branches have gained since they were last read. Blocks.
    ///
    /// A branch that is new or was force-pushed is left out.
    pub fn unread_commits(&self) -> Result<Vec<CommitId>> {
        let _guard = locked(&self.cache);
        let BranchHeads { heads, last_heads, .. } = self.fetch()?;
        let was_read = |commit: &CommitId| {
            last_heads
                .values()
                .any(|last_head| self.mirror.descends_from(last_head, commit))
        };
        let first_parent = |commit: &CommitId| match self.mirror.parent_and_replaced_files(commit) {
            Ok(Some((parent, _))) => Some(parent),
            Ok(None) | Err(_) => None,
        };
        let mut unread = Vec::new();
        for (branch, head) in &heads {
            if let Some(last_head) = last_heads.get(branch)
                && self.mirror.descends_from(head, last_head)
            {
                let history = std::iter::successors(Some(head.clone()), first_parent);
                unread.extend(history.take(MAX_UNREAD_COMMITS).take_while(|commit| !was_read(commit)));
            }
        }
        Ok(unread)
    }
}

/// Fills in what is recorded only once: where all branches stood at the first fetch, and which is the default branch.
fn note_initial_branches(branch_heads: &mut BranchHeads, advertised: &Advertised) {
    if branch_heads.last_heads.is_empty() && branch_heads.first_heads.is_empty() {
        let first_heads = advertised.branch_heads().into_iter().take(MAX_FIRST_HEADS);
        branch_heads.first_heads.extend(first_heads);
    }
    if branch_heads.default_branch.is_none() {
        let candidates = [advertised.default_branch.as_deref(), Some("main"), Some("master")];
        let default_branch = candidates
            .into_iter()
            .flatten()
            .find(|name| advertised.has_branch(name));
        branch_heads.default_branch = default_branch.map(str::to_owned);
    }
}
