//! Creates the Job for a program, and checks that the cluster allows trueup to do so.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::archive::{self, Listing};
use super::cluster::{JobsApi, Location};
use super::follow::{JobFollower, Phase};
use super::manifest::Manifests;
use super::wire::{self, Assignment};
use super::{JobKeeper, Ticket, random_hex};
use crate::base::{Code, Diagnostic, Digest, Json, Result};
use crate::infra::connect::Connections;
use crate::infra::exec::environment::MAX_TMPDIR_LENGTH;
use crate::infra::exec::protocol::SupervisorConfig;
use crate::infra::exec::{Container, Finished, Host, Invocation, Workspace};
use crate::infra::gateway::Gateway;
use crate::model::config::JobsConfig;

const TOKEN_BYTES: usize = 32;

/// The time allowed for deleting a Job whose creation failed.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(5);

/// Says where and how the Jobs of one resource are created.
#[derive(Clone)]
pub struct Agent {
    /// The agent's settings, after the task's own options have been applied.
    pub config: JobsConfig,
    pub is_root_read_only: bool,
    /// These annotations tell people what a Job is for.
    pub annotations: BTreeMap<String, String>,
    pub project: String,
    /// This id labels the resource's applies. It survives a rename, and is the same in any backup of the state folder.
    pub resource: String,
    /// Cancelling this token, as a suspension does, calls off an apply that has not started.
    pub superseded: CancellationToken,
    /// The id of the state folder, if there is one.
    pub instance: Option<String>,
    pub connections: Arc<Connections>,
    pub gateway: Arc<Gateway>,
    pub keeper_for: fn(Json) -> Option<Box<dyn JobKeeper>>,
}

impl Agent {
    /// Checks each permission in each allowed namespace, and has the cluster validate a Job in a dry run.
    pub async fn check(&self) -> Result<String> {
        let name = new_job_name()?;
        let container = Container::new(Host::Cluster(Box::new(self.clone())), self.config.image.clone());
        let manifests = Manifests {
            name: &name,
            agent: self,
            container: &container,
            assignment: &Assignment::default(),
            workspace: Path::new("/workspace"),
            gateway_url: "-",
            ca_pem: None,
        };
        let mut namespaces = vec![&self.config.namespace];
        namespaces.extend(&self.config.allow.namespaces);
        for namespace in namespaces {
            let api = self.api_for(namespace);
            api.check_permissions().await?;
            api.dry_run_job(&manifests.job()?).await?;
        }
        Ok(format!("may run Jobs in the namespace {}", self.config.namespace))
    }

    /// Fails if an apply of this resource is running that the state folder does not know of, as after a restore.
    ///
    /// `settled` names the last Job whose result the state folder has. The caller has ensured that no ticket is open.
    pub async fn ensure_no_unknown_apply(&self, settled: Option<&str>) -> Result<()> {
        let namespace = &self.config.namespace;
        let api = self.api_for(namespace);
        let Some(name) = api
            .delete_earlier_applies(&self.resource, settled, &self.gateway)
            .await?
        else {
            return Ok(());
        };
        let message = format!("the Job {namespace}/{name} has an apply that this state folder does not know of");
        Err(Diagnostic::error(Code::StateBusy, message)
            .help("it is newer than a restored backup; docs/agents.md tells how to take its state, before deleting it"))
    }

    /// Runs a program as a Job and waits for it to end.
    pub(in crate::infra::exec) async fn run(
        &self,
        container: &Container,
        invocation: &Invocation<'_>,
        supervision: &SupervisorConfig,
    ) -> Result<Finished> {
        let gateway_config = self.gateway.listen()?;
        let mut keeper = self.make_keeper(invocation)?;
        let _lock = keeper.as_mut().map(|keeper| keeper.lock()).transpose()?;

        let lookup = self.command_for(container, invocation);
        let command = match invocation.interrupt.run_until_cancelled(lookup).await {
            Some(Ok(command)) => command,
            Some(Err(error)) => {
                let help = error.help.as_deref().unwrap_or_default();
                return Ok(Finished::from_job_error(format!("{}; {help}", error.message)));
            }
            None => return Ok(Finished::interrupted_before_start()),
        };
        let assignment = Assignment {
            command,
            dir: match &container.dir {
                Some(dir) => PathBuf::from(dir),
                None => invocation.dir.clone(),
            },
            env: self.env_for(invocation),
            timeout: supervision.timeout,
            grace: supervision.grace,
            interrupts_group: supervision.interrupts_group,
            kept: keeper.as_ref().map(|keeper| keeper.kept()),
        };

        let name = new_job_name()?;
        let token = random_hex(TOKEN_BYTES)?;
        let workspace = invocation.workspace;
        let manifests = Manifests {
            name: &name,
            agent: self,
            container,
            assignment: &assignment,
            workspace: workspace.path(),
            gateway_url: &gateway_config.url_for_pods(),
            ca_pem: self.gateway.ca_pem(gateway_config)?,
        };
        let job = manifests.job()?;
        let packed = pack_workspace(workspace).await;
        let workspace_archive = packed.map_err(|error| Diagnostic::io("pack", workspace.path(), error))?;
        let api = self.api_for(&self.config.namespace);
        self.sweep_once(&api).await;

        let ticket = Ticket {
            location: api.location.clone(),
            name: name.clone(),
            token_digest: Digest::of_bytes(token.as_bytes()),
            runner_id: None,
            ends_by: chrono::Utc::now(),
        };
        let inbox = self.gateway.open_inbox(ticket.token_digest, &name);
        if let Err(error) = create_job_and_secret(&api, &job, &manifests, &token).await {
            // Even a request that got no reply may have created the Job.
            let _ = tokio::time::timeout(CLEANUP_TIMEOUT, api.delete_job(&name)).await;
            return Ok(Finished::from_job_error(format!(
                "its Job could not be made: {}",
                error.message
            )));
        }

        let is_apply = keeper.is_some();
        let phase = Phase::Starting {
            assignment: Box::new(assignment),
            workspace_archive,
            start_timeout: self.config.start_timeout,
            call_off: if is_apply {
                self.superseded.clone()
            } else {
                invocation.interrupt.clone()
            },
        };
        let follower = JobFollower::new(api, inbox, ticket, workspace, keeper, phase)?;
        Ok(follower.follow(invocation.interrupt, invocation.on_line).await)
    }

    fn api_for(&self, namespace: &str) -> JobsApi {
        JobsApi {
            connections: self.connections.clone(),
            location: Location {
                connection: self.config.connection.clone(),
                namespace: namespace.to_owned(),
            },
        }
    }

    fn make_keeper(&self, invocation: &Invocation<'_>) -> Result<Option<Box<dyn JobKeeper>>> {
        let Some(keeper_config) = &invocation.keeper_config else {
            return Ok(None);
        };
        match (self.keeper_for)(keeper_config.clone()) {
            Some(keeper) => Ok(Some(keeper)),
            None => {
                Err(Diagnostic::error(Code::Internal, "nothing would keep this Job's state").help("please report it"))
            }
        }
    }

    /// Returns the program and its arguments. If the container has no entry point, the image's registry is asked.
    async fn command_for(&self, container: &Container, invocation: &Invocation<'_>) -> Result<Vec<String>> {
        let arguments = &invocation.arguments;
        let Some(program) = &container.entrypoint else {
            let login = container.login.as_ref();
            return self
                .connections
                .image_command(&container.image, arguments, login, &self.project)
                .await;
        };
        let mut command = vec![program.clone()];
        command.extend_from_slice(arguments);
        Ok(command)
    }

    fn env_for(&self, invocation: &Invocation<'_>) -> BTreeMap<String, String> {
        let home = invocation.workspace.path().display().to_string();
        let tmpdir = if home.len() <= MAX_TMPDIR_LENGTH {
            home.clone()
        } else {
            wire::SHARED_DIR.to_owned()
        };
        let mut env = BTreeMap::from([("HOME".to_owned(), home), ("TMPDIR".to_owned(), tmpdir)]);
        env.extend(invocation.env.clone());
        // The config file's variables are set in the pod's manifest, and they take precedence over a spec's.
        env.retain(|name, _| !self.config.env.contains_key(name));
        env
    }

    /// Deletes the Jobs that an earlier process left, the first time that this process uses their namespace.
    async fn sweep_once(&self, api: &JobsApi) {
        let Some(instance) = &self.instance else { return };
        if self
            .gateway
            .begin_sweep(&api.location.connection, &api.location.namespace)
        {
            // The cause of a failure here is met again, and reported, when the Job is created.
            let _ = api.sweep(instance, &self.gateway).await;
        }
    }
}

fn new_job_name() -> Result<String> {
    Ok(format!("trueup-{}", random_hex(8)?))
}

/// Creates a Job and its Secret. The Job comes first, because the Secret names the Job's UID as its owner.
async fn create_job_and_secret(api: &JobsApi, job: &Json, manifests: &Manifests<'_>, token: &str) -> Result<()> {
    let job_uid = api.create_job(job).await?;
    api.create_secret(&manifests.secret(&job_uid, token)).await
}

async fn pack_workspace(workspace: &Workspace) -> io::Result<File> {
    let root = workspace.open_root()?;
    let file = tempfile::tempfile_in(workspace.path())?;
    let packing = tokio::task::spawn_blocking(move || {
        archive::pack_changes(&root, &Listing::new(), &[], &file)?;
        Ok(file)
    });
    packing.await?
}
