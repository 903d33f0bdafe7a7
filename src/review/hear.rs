//! Who may write, and what those who may have said.

use std::time::Duration;

use tokio::time::Instant;

use super::visit::Visit;
use super::{Reviewer, locked};
use crate::base::CommitId;
use crate::forge::{Answer, Pull, User};
use crate::gate::consent::{self, Verb};
use crate::record::{Assent, ReviewRecord};

const RIGHTS_LAST: Duration = Duration::from_secs(60);

/// Stamps count whole seconds, so more can happen under one after we have read it.
const STAMP_SETTLES: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Heard {
    /// Writers' approving reviews, each with its commit.
    pub reviews: Vec<(Option<CommitId>, Assent)>,
    pub round: u64,
    /// With when it was first seen.
    stamp: Option<(String, Instant)>,
    is_settled: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize)]
pub enum Distrust {
    Outsider,
    Borrowed,
    Unsigned,
}

impl Heard {
    pub fn is_due(&self, stamp: &str, round: u64) -> bool {
        self.stamp.as_ref().is_none_or(|(last, _)| last != stamp || (!self.is_settled && round != self.round))
    }
}

impl Distrust {
    pub fn why(self) -> &'static str {
        match self {
            Self::Outsider => "its author cannot write to this repository",
            Self::Borrowed => "it comes from a fork that others may push to",
            Self::Unsigned => "its newest commit is not signed with a listed key",
        }
    }

    /// A signature is asked for because the forge's word is not enough.
    pub fn can_be_allowed(self) -> bool {
        self != Self::Unsigned
    }
}

impl Visit {
    /// Takes the new commands, and returns whether one asks for a fresh plan.
    pub(super) async fn hear(&self, review: &mut ReviewRecord, stamp: &str, heard: &mut Heard) -> Answer<bool> {
        let (reviewer, started, mut replans) = (&self.reviewer, Instant::now(), false);
        let mut comments = reviewer.forge.comments(self.number).await?;
        comments.retain(|comment| comment.id > review.heard);
        for comment in comments {
            review.heard = review.heard.max(comment.id);
            let Some(command) = consent::command(&comment.body) else { continue };
            let taken = match reviewer.may_write(&comment.author).await? {
                true => consent::admit(&command, comment.created, review),
                false => Err("only someone who can write to this repository gives commands"),
            };
            review.reply = taken.err().filter(|_| review.posted.is_some()).map(str::to_owned);
            match taken {
                Ok(Verb::Plan) => (review.is_allowed, replans) = (true, true),
                Ok(Verb::Approve) => review.assents.push(Assent { by: comment.author.login, at: comment.created }),
                Err(_) => {}
            }
        }
        let mut reviews = Vec::new();
        if review.posted.as_ref().is_some_and(|posted| !posted.plans.is_empty()) {
            for one in reviewer.forge.endorsements(self.number).await? {
                if reviewer.may_write(&one.by).await? {
                    reviews.push((one.commit, Assent { by: one.by.login, at: one.at }));
                }
            }
        }
        reviewer.store.save_review(review)?;
        let since = heard.stamp.take().filter(|(last, _)| last == stamp).map_or(started, |(_, since)| since);
        *heard = Heard {
            reviews,
            round: self.listing.round,
            stamp: Some((stamp.to_owned(), since)),
            is_settled: started - since >= STAMP_SETTLES,
        };
        Ok(replans)
    }
}

impl Reviewer {
    pub(super) async fn distrust(&self, pull: &Pull, review: &ReviewRecord) -> Answer<Option<Distrust>> {
        if self.store.proposals()?.values().any(|proposal| proposal.commits.contains(&pull.head)) {
            return Ok(None);
        }
        Ok(match () {
            () if self.mirror.check_signature(&pull.head, &self.config().source.signers).is_err() => {
                Some(Distrust::Unsigned)
            }
            () if review.is_allowed => None,
            () if !self.may_write(&pull.author).await? => Some(Distrust::Outsider),
            () => pull.is_borrowed.then_some(Distrust::Borrowed),
        })
    }

    async fn may_write(&self, user: &User) -> Answer<bool> {
        if self
            .config()
            .forge
            .iter()
            .flat_map(|forge| &forge.writers)
            .any(|name| name.eq_ignore_ascii_case(&user.login))
        {
            return Ok(true);
        }
        locked(&self.writers).retain(|_, (_, asked)| asked.elapsed() < RIGHTS_LAST);
        if let Some((may, _)) = locked(&self.writers).get(user) {
            return Ok(*may);
        }
        let may = match self.forge.may_write(user).await {
            Err(refusal) if refusal.status.is_some() => {
                let help = "let the token administer the repository, or list the user in `forge.writers`";
                tracing::warn!("`{}` counts as an outsider: {}", user.login, refusal.error.help(help));
                false
            }
            may => may?,
        };
        locked(&self.writers).insert(user.clone(), (may, Instant::now()));
        Ok(may)
    }
}
