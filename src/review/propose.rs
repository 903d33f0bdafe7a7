//! `promotion.propose`: one pull request for each Environment, with the newest release that has passed.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use chrono::Utc;
use tokio::sync::watch;

use super::Reviewer;
use super::listing::Listing;
use crate::base::{CommitId, Diagnostic, Digest, EnvId, Result};
use crate::forge::{Answer, Fate, Proposal, Pull};
use crate::gate::promotion::newest_passed;
use crate::git::Rewrite;
use crate::record::{ProposalRecord, Release};
use crate::resolve::{Blueprint, Generation, Wanted};
use crate::revise::{Editor, promote};
use crate::view::Edit;
use crate::view::markdown::proposal_text;

const COMMITS_KEPT: usize = 8;

fn branch_of(id: &EnvId) -> String {
    format!("trueup/promote/{}/{}", id.project, id.name)
}

impl Reviewer {
    /// Never ends.
    pub(super) async fn keep_proposing(self: &Arc<Self>, mut listings: watch::Receiver<Arc<Listing>>) {
        // What each was last settled for, or the error that stopped it.
        let mut settled: HashMap<EnvId, Result<Digest, String>> = HashMap::new();
        while listings.changed().await.is_ok() {
            let (listing, generation) = (listings.borrow().clone(), self.tracker.generations().borrow().clone());
            let mut all: BTreeMap<EnvId, Option<&Blueprint>> =
                self.store.proposals().unwrap_or_default().into_keys().map(|id| (id, None)).collect();
            for (id, want) in generation.envs.iter().rev() {
                match &want.wanted {
                    Wanted::Present(one) if one.promotion.as_ref().is_some_and(|rules| rules.propose) => {
                        _ = all.insert(id.declared(), Some(one))
                    }
                    // An error is no reason to close anything.
                    Wanted::Held(_) => _ = all.remove(&id.declared()),
                    _ => {}
                }
            }
            settled.retain(|id, _| all.contains_key(id));
            for (id, blueprint) in all.into_iter().filter(|_| !generation.is_stale) {
                let last = settled.get(&id).and_then(|last| last.clone().ok());
                let now = self
                    .propose(&id, blueprint, &generation, &listing, last)
                    .await
                    .map_err(|refusal| refusal.error.to_string());
                if let Some(message) = now.as_ref().err().filter(|_| settled.get(&id) != Some(&now)) {
                    tracing::warn!(env = %id, "cannot propose its promotion: {message}");
                }
                settled.insert(id, now);
            }
        }
    }

    /// Returns a digest of all that it went by.
    async fn propose(
        self: &Arc<Self>,
        id: &EnvId,
        blueprint: Option<&Blueprint>,
        generation: &Arc<Generation>,
        listing: &Listing,
        last: Option<Digest>,
    ) -> Answer<Digest> {
        let branch = branch_of(id);
        let open = listing.pulls.values().find(|pull| pull.fate == Fate::Open && pull.branch.as_ref() == Some(&branch));
        let histories = blueprint.iter().flat_map(|one| one.promoted_after()).map(|other| self.store.releases(&other));
        let histories: Vec<Vec<Release>> = histories.collect::<Result<_>>()?;
        let rules = blueprint.and_then(|one| one.promotion.as_ref());
        let passed = rules.map(|rules| newest_passed(rules, &histories, Utc::now())).transpose()?.flatten();
        let release = passed.map(|passed| Digest::of(&(&passed.uses, &passed.values)));
        let parent = blueprint.and_then(|one| generation.commit(&one.stage));
        // The forge may be in the middle of merging it, and closing it then leaves it closed and never merged.
        let may_be_merging = open.is_some() && (listing.may_lag || !Arc::ptr_eq(generation, &listing.generation));
        let key = Digest::of(&(release, parent, open.map(|pull| (pull.number, &pull.head)), may_be_merging));
        if last == Some(key) {
            return Ok(key);
        }
        let record = self.store.proposals()?.remove(id).unwrap_or_default();
        if let Some(pull) = open.filter(|pull| !record.commits.contains(&pull.head)) {
            tracing::warn!(env = %id, "pull request {} has someone else's commit, so it is left as it is", pull.number);
            return Ok(key);
        }
        let (edits, files) = match blueprint
            .filter(|_| release.is_some())
            .map(|one| (one.id.clone(), generation.clone()))
        {
            Some((copy, generation)) => self.blocking(move |this| this.edit(&generation, &copy, &histories)).await?,
            None => Default::default(),
        };
        let base = listing
            .stages
            .iter()
            .find(|(_, stage)| blueprint.is_some_and(|one| one.stage == **stage))
            .map(|(branch, _)| branch);
        match (release.zip(parent).zip(base).filter(|_| !edits.is_empty()), open) {
            (Some(((release, parent), base)), open) => {
                let (title, body) = (format!("Promote {id}"), proposal_text(id, &edits));
                let proposal = Proposal { branch: &branch, base, title: &title, body: &body };
                self.offer(id, record, release, &proposal, (parent.clone(), files), open).await?
            }
            (None, Some(_)) if may_be_merging && release.is_some() => {}
            (None, Some(pull)) => {
                self.forge.close_pull(pull.number).await.and_then(|()| {
                    Ok(self.store.set_proposal(id, Some(ProposalRecord { content: None, ..record }))?)
                })?
            }
            (None, None) => self.store.set_proposal(id, None)?,
        }
        Ok(key)
    }

    fn edit(
        &self,
        generation: &Arc<Generation>,
        id: &EnvId,
        histories: &[Vec<Release>],
    ) -> Result<(Vec<Edit>, Vec<Rewrite>)> {
        let mut editor = Editor::new(Arc::new(self.mirror.clone()));
        match promote(&self.specs_of(generation)?, id, histories, &mut editor)? {
            Ok(_) => Ok(editor.finish()),
            Err(errors) => Err(errors.into_iter().next().unwrap_or_else(|| Diagnostic::error("held", "it is held"))),
        }
    }

    async fn offer(
        self: &Arc<Self>,
        id: &EnvId,
        mut record: ProposalRecord,
        release: Digest,
        proposal: &Proposal<'_>,
        (parent, files): (CommitId, Vec<Rewrite>),
        open: Option<&Pull>,
    ) -> Answer<()> {
        let content = Some(Digest::of(
            &files.iter().map(|file| (&file.path, file.old, Digest::of_bytes(&file.new))).collect::<Vec<_>>(),
        ));
        // With none open, this release's was merged a moment ago, or closed by someone who does not want it.
        if open.map_or(record.release == release && record.content.is_some(), |_| record.content == content) {
            return Ok(());
        }
        let (message, branch) = (format!("{}\n", proposal.title), proposal.branch.to_owned());
        let commit = self.blocking(move |this| this.mirror.commit(&parent, &files, &message)).await?;
        record.commits.drain(..record.commits.len().saturating_sub(COMMITS_KEPT));
        record.commits.extend(open.map(|pull| pull.head.clone()).into_iter().chain([commit.clone()]));
        self.store.set_proposal(id, Some(ProposalRecord { content: None, ..record.clone() }))?;
        self.blocking(move |this| this.mirror.push(&this.tracker.remote()?, &commit, &branch)).await?;
        let number = self.forge.write_pull(open.map(|pull| pull.number), proposal).await?;
        tracing::info!(env = %id, "pull request {number} proposes its promotion");
        self.store.set_proposal(id, Some(ProposalRecord { release, content, ..record }))?;
        self.hasten();
        Ok(())
    }
}
