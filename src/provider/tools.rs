//! What every provider may use, whichever resource it works on.

use std::path::PathBuf;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::builds::Builds;
use super::downloads::Downloads;
use super::{Implementations, Provider};
use crate::base::{Blobs, DigestKey};
use crate::infra::connect::Connections;
use crate::infra::exec::Runner;
use crate::infra::gateway::Gateway;
use crate::infra::vault::Timeline;
use crate::model::config::Config;
use crate::model::plan::{Inputs, Stop};
use crate::model::spec::ProviderId;

#[derive(Clone)]
pub struct Tools {
    /// The providers and the task runner. The simulation passes in its own.
    pub implementations: Implementations,
    pub config: Arc<Config>,
    /// The contents of source files.
    pub blobs: Arc<dyn Blobs>,
    /// Runs child programs.
    pub runner: Arc<Runner>,
    pub connections: Arc<Connections>,
    /// The server through which Kubernetes Jobs reach the daemon. There is one for the whole process.
    pub gateway: Arc<Gateway>,
    /// The id of the state folder, with which objects are marked as trueup's. It is `None` if there is no state folder.
    pub instance: Option<String>,
    pub digest_key: DigestKey,
    pub timeline: Timeline,
    /// The folder under which the `files` provider writes.
    pub files_root: PathBuf,
    /// Whether charts may be downloaded.
    pub fetches: bool,
    pub downloads: Downloads,
    pub builds: Builds,
    /// This token is cancelled at a shutdown. It interrupts even an apply.
    pub shutdown: CancellationToken,
}

impl Tools {
    pub fn provider(&self, id: ProviderId) -> &'static dyn Provider {
        (self.implementations.provider)(id)
    }

    /// Returns the name of the connection to a resource's cluster. A cluster that another resource has made gets a
    /// connection of its own.
    pub fn cluster_connection(&self, inputs: &Inputs) -> Result<String, Stop> {
        match &inputs.cluster {
            Some(kubeconfig) if kubeconfig.has_unknown() => Err(Stop::UnknownOutput),
            Some(kubeconfig) => Ok(self.connections.register_cluster(kubeconfig.expose_text())),
            None => Ok(inputs.connection.clone()),
        }
    }
}
