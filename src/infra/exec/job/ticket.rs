//! What is saved about a running Job, so that a later daemon can follow it and collect its state.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::Kept;
use super::cluster::{JobsApi, Location};
use super::follow::{JobFollower, Phase};
use crate::base::{Digest, Result, Timestamp};
use crate::infra::connect::Connections;
use crate::infra::exec::{Finished, Keeper, Workspace};
use crate::infra::gateway::Gateway;

/// A keeper for a program that runs in a pod. The keeper itself runs in the daemon, on the files that the pod sends.
pub trait JobKeeper: Keeper + Send {
    /// Returns the paths that the pod must not lose.
    fn kept(&self) -> Kept;
    /// Gives the keeper the Job's ticket. This is called before `begin`, which must save the ticket.
    fn entrust(&mut self, ticket: Ticket);
    /// Records that nothing more will come from the pod. This is called instead of `end`.
    fn lose(&mut self, may_have_run: bool) -> Result<()>;
    /// Returns whether the keeper has all that it needs from the pod. That can be so even if `end` has failed.
    fn is_settled(&self) -> bool;
}

/// Everything that a later daemon needs in order to follow a Job. It does not contain the Job's token.
#[derive(Clone, Serialize, Deserialize)]
pub struct Ticket {
    #[serde(rename = "site")]
    pub(super) location: Location,
    pub(super) name: String,
    #[serde(rename = "token")]
    pub(super) token_digest: Digest,
    /// The random id of the one pod process that was given the assignment.
    #[serde(rename = "runner")]
    pub(super) runner_id: Option<String>,
    /// By this time, the program has ended or has been killed.
    pub(super) ends_by: Timestamp,
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the Job {}/{}", self.location.namespace, self.name)
    }
}

impl Ticket {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Follows a Job that an earlier run started, until it ends or `leave` is cancelled.
    ///
    /// The Job is never interrupted, and its files arrive in `workspace`. The caller must have the keeper's lock.
    pub async fn reattach(
        self,
        keeper: Box<dyn JobKeeper>,
        workspace: &Workspace,
        (connections, gateway): (&Arc<Connections>, &Gateway),
        leave: &CancellationToken,
    ) -> Result<Finished> {
        gateway.listen()?;
        let api = JobsApi {
            connections: connections.clone(),
            location: self.location.clone(),
        };
        let inbox = gateway.open_inbox(self.token_digest, &self.name);
        let follower = JobFollower::new(api, inbox, self, workspace, Some(keeper), Phase::Reattached)?;
        Ok(follower.follow(leave, None).await)
    }
}
