//! The services that host repositories.

mod gitea;

use std::time::Duration;

use async_trait::async_trait;

use crate::base::{CommitId, Diagnostic, Result};
use crate::config::{Config, ForgeType};
use crate::record::CommitStatus;

pub enum Refusal {
    /// With the wait that the forge asked for, if it did.
    ForNow(Diagnostic, Option<Duration>),
    /// The commit is gone, as after a force-push, so trying again is pointless.
    NoSuchCommit,
}

#[async_trait]
pub trait Forge: Send + Sync {
    async fn post_status(&self, commit: &CommitId, context: &str, status: &CommitStatus) -> Result<(), Refusal>;

    /// Fails unless the token may post to the repository.
    async fn check(&self) -> Result<String>;
}

pub fn open(config: &Config) -> Result<Option<Box<dyn Forge>>> {
    let Some(forge) = &config.forge else { return Ok(None) };
    let Some(token) = forge.token.clone().or_else(|| config.source.token.clone()) else { return Ok(None) };
    let client = crate::connect::http_client(forge.ca_file.as_deref().or(config.source.ca_file.as_deref()))?;
    match forge.r#type {
        ForgeType::Gitea => Ok(Some(Box::new(gitea::Gitea::new(client, forge, token)))),
    }
}
