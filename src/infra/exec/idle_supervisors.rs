//! Keeps the supervisors of builds for a moment, so that the next build need not start one.
//!
//! Starting a supervisor takes about half as long as a small `kustomize build`.

use std::io;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::protocol::SupervisorConfig;
use super::supervisor_client::SupervisorClient;
use crate::base::locked;

const MAX_IDLE_TIME: Duration = Duration::from_millis(500);

/// The supervisors that wait for a build, each with the time at which it began to wait, oldest first.
#[derive(Clone, Default)]
pub struct IdleSupervisors(Arc<Mutex<Vec<(Instant, SupervisorClient)>>>);

impl IdleSupervisors {
    /// Gives a build to an idle supervisor, or to a new one if there is none.
    pub async fn assign(&self, config: &SupervisorConfig) -> io::Result<SupervisorClient> {
        let idle = locked(&self.0).pop();
        if let Some((_, mut supervisor)) = idle {
            if supervisor.assign(config).await.is_ok() {
                return Ok(supervisor);
            }
            supervisor.reap_in_background();
        }
        SupervisorClient::start(config, Stdio::null(), Stdio::null()).await
    }

    /// Keeps a supervisor whose build has ended.
    pub fn add(&self, supervisor: SupervisorClient) {
        locked(&self.0).push((Instant::now(), supervisor));
        let idle = self.0.clone();
        tokio::spawn(async move {
            sleep(MAX_IDLE_TIME).await;
            let mut idle = locked(&idle);
            let expired = idle.partition_point(|(since, _)| since.elapsed() >= MAX_IDLE_TIME);
            for (_, supervisor) in idle.drain(..expired) {
                supervisor.reap_in_background();
            }
        });
    }
}
