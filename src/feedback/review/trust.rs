//! Decides whether a pull request is trusted. Only the preview of a trusted one may run programs and use credentials.

use std::time::Duration;

use serde::Serialize;
use tokio::time::Instant;

use super::Reviewer;
use crate::base::locked;
use crate::infra::forge::{ForgeResult, Pull, User};
use crate::model::record::ReviewRecord;

/// How long the forge's answer about a user's write access is reused.
const WRITE_ACCESS_LIFETIME: Duration = Duration::from_secs(60);

/// Why a pull request is not trusted. The serialised form is part of the stored `ReviewRecord::inputs_digest`.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
pub enum Distrust {
    /// The author has no write access to the repository.
    Outsider,
    /// The branch is in a fork that belongs to someone other than the author.
    #[serde(rename = "Borrowed")]
    ForeignFork,
    /// The config file lists signers, and none of them signed the head.
    Unsigned,
}

impl Distrust {
    /// Returns the explanation for the pull request's comment.
    pub fn reason(self) -> &'static str {
        match self {
            Self::Outsider => "its author cannot write to this repository",
            Self::ForeignFork => "it comes from a fork that others may push to",
            Self::Unsigned => "its newest commit is not signed with a listed key",
        }
    }

    /// Returns whether `/trueup plan` can override this reason.
    ///
    /// A comment cannot replace a signature, because signatures are required where the forge alone is not trusted.
    pub fn can_be_allowed(self) -> bool {
        self != Self::Unsigned
    }
}

/// The forge's answer about whether a user may write to the repository.
pub struct WriteAccess {
    is_granted: bool,
    checked_at: Instant,
}

impl Reviewer {
    /// Returns why the head of a pull request is not trusted, or `None` if it is trusted.
    pub(super) async fn distrust(&self, pull: &Pull, review: &ReviewRecord) -> ForgeResult<Option<Distrust>> {
        if self.is_own_commit(&pull.head)? {
            return Ok(None);
        }
        if self
            .mirror
            .check_signature(&pull.head, &self.config().source.signers)
            .is_err()
        {
            return Ok(Some(Distrust::Unsigned));
        }
        if review.is_planning_allowed {
            return Ok(None);
        }
        if !self.has_write_access(&pull.author).await? {
            return Ok(Some(Distrust::Outsider));
        }
        if pull.is_third_party_fork {
            return Ok(Some(Distrust::ForeignFork));
        }
        Ok(None)
    }

    /// Returns whether a user is listed in `forge.writers`, or the forge says that the user may write.
    pub(super) async fn has_write_access(&self, user: &User) -> ForgeResult<bool> {
        if let Some(forge) = &self.config().forge
            && forge.writers.iter().any(|name| name.eq_ignore_ascii_case(&user.login))
        {
            return Ok(true);
        }
        if let Some(is_granted) = self.cached_write_access(user) {
            return Ok(is_granted);
        }
        let is_granted = match self.forge.may_write(user).await {
            Ok(is_granted) => is_granted,
            // The forge is up, but does not let the token ask.
            Err(refusal) if refusal.status.is_some() => {
                let help = "let the token administer the repository, or list the user in `forge.writers`";
                tracing::warn!("`{}` counts as an outsider: {}", user.login, refusal.error.help(help));
                false
            }
            Err(refusal) => return Err(refusal),
        };
        let checked_at = Instant::now();
        locked(&self.write_access).insert(user.clone(), WriteAccess { is_granted, checked_at });
        Ok(is_granted)
    }

    fn cached_write_access(&self, user: &User) -> Option<bool> {
        let mut answers = locked(&self.write_access);
        answers.retain(|_, access| access.checked_at.elapsed() < WRITE_ACCESS_LIFETIME);
        answers.get(user).map(|access| access.is_granted)
    }
}
