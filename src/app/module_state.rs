//! Lists, pulls and pushes the state that trueup stores for an OpenTofu or Terraform module.

use serde_json::json;

use super::{RequestScope, Requester, StateRequest};
use crate::base::{Code, Diagnostic, EnvId, Result};
use crate::infra::vault::{StateHeader, Vault};
use crate::model::record::{Deployment, DeploymentId, QueuedAction, ReservedDeployment};
use crate::model::resolve::{Blueprint, REDEPLOY};
use crate::provider::{self, capabilities, tooling};
use crate::view::{Report, StateVersionView};

/// The module that a request is about.
struct Module<'a> {
    env: EnvId,
    resource: &'a str,
    /// The deployment whose vault has the state, or will have it. This is `None` if nothing was applied or pushed yet.
    deployment: Option<DeploymentId>,
    /// Whether the module keeps its state in a backend of its own, and not in trueup.
    has_own_backend: bool,
    /// Whether Git currently declares the resource.
    is_declared: bool,
}

/// The stored versions of a module's state.
struct StoredStates {
    vault: Vault,
    /// The version numbers, the oldest first.
    versions: Vec<u64>,
    newest: u64,
}

impl RequestScope<'_> {
    pub(super) async fn module_state(
        &self,
        env_name: &str,
        resource: &str,
        request: StateRequest,
        requester: &Requester,
    ) -> Result<Report> {
        let env = self.resolve_single_env(env_name).await?;
        // A state can be pulled or pushed even if the repository cannot be read.
        let generation = self.generation().await.ok();
        let blueprint = generation.and_then(|generation| generation.blueprint(&env).cloned());
        let module = self.find_module(env, resource, blueprint.as_deref())?;
        match request {
            StateRequest::Versions => self.list_state_versions(&module),
            StateRequest::Pull { version } => self.pull_state(&module, version, requester),
            StateRequest::Push { state, force } => self.push_state(&module, state, force, requester).await,
        }
    }

    /// Works out where a resource's state is stored. Fails if the resource is known not to be a module.
    fn find_module<'a>(&self, env: EnvId, resource: &'a str, blueprint: Option<&Blueprint>) -> Result<Module<'a>> {
        let record = self.store().env(&env);
        let declared = blueprint.and_then(|blueprint| blueprint.managed().find(|(node, _)| node.name == resource));
        let deployments: Vec<(&DeploymentId, &Deployment)> = record
            .iter()
            .flat_map(|record| &record.deployments)
            .map(|(id, deployment)| (id, &**deployment))
            .filter(|(_, deployment)| deployment.name == resource)
            .filter(|(_, deployment)| capabilities(deployment.inputs.provider).keeps_state_file)
            .collect();
        let reserved = self
            .store()
            .reserved_deployment(&env, resource)?
            .map(|reserved| reserved.deployment);

        let module = |deployment, has_own_backend| Module {
            env,
            resource,
            deployment,
            has_own_backend,
            is_declared: declared.is_some(),
        };
        let Some(first_deployment) = deployments.first() else {
            let has_own_backend = match declared {
                Some((_, managed)) if !managed.capabilities.keeps_state_file => {
                    return Err(
                        Diagnostic::error(Code::NoState, format!("`{resource}` is not a module"))
                            .help("only `opentofu` and `terraform` resources have a state"),
                    );
                }
                Some((_, managed)) => !tooling(managed.provider).keeps_state(&managed.source, &managed.options),
                None => false,
            };
            return Ok(module(reserved, has_own_backend));
        };

        // A resource that is moving to another target has two deployments. Prefer the one that Git declares, and after
        // that a deployment that is reserved for the new target.
        let on_declared_target = deployments.iter().find(|(_, deployment)| {
            blueprint.is_none_or(|blueprint| blueprint.connection == deployment.inputs.connection)
        });
        if on_declared_target.is_none() && reserved.is_some() {
            let has_own_backend = false;
            return Ok(module(reserved, has_own_backend));
        }
        let &(deployment_id, deployment) = on_declared_target.unwrap_or(first_deployment);
        let inputs = &deployment.inputs;
        let has_own_backend = !tooling(inputs.provider).keeps_state(&inputs.source, &inputs.options.expose());
        Ok(module(Some(deployment_id.clone()), has_own_backend))
    }

    /// Opens the module's stored states. Fails if there are none.
    fn stored_states(&self, module: &Module<'_>) -> Result<StoredStates> {
        if let Some(deployment) = &module.deployment {
            let vault = self.store().vault(deployment);
            let versions = vault.state_versions()?;
            if let Some(&newest) = versions.last() {
                return Ok(StoredStates {
                    vault,
                    versions,
                    newest,
                });
            }
        }
        let Module { env, resource, .. } = module;
        if module.has_own_backend {
            let message = format!("`{resource}` keeps its state in its own backend");
            Err(Diagnostic::error(Code::OwnBackend, message).help("run `tofu state pull` in the module"))
        } else {
            let message = format!("trueup keeps no state for `{resource}` of `{env}`");
            Err(Diagnostic::error(Code::NoState, message).help("check both names, and that it has been applied"))
        }
    }

    fn list_state_versions(&self, module: &Module<'_>) -> Result<Report> {
        let StoredStates { vault, versions, .. } = self.stored_states(module)?;
        let views = versions.iter().map(|version| describe_version(&vault, *version));
        Ok(Report {
            state_versions: Some(views.collect()),
            ..Report::default()
        })
    }

    /// Returns one version of the state, by default the newest. A state contains secrets, so the pull is audited.
    fn pull_state(&self, module: &Module<'_>, version: Option<u64>, requester: &Requester) -> Result<Report> {
        let stored = self.stored_states(module)?;
        let version = version.unwrap_or(stored.newest);
        let Some(bytes) = stored.vault.state(version)? else {
            return Err(
                Diagnostic::error(Code::NoState, format!("there is no version {version}"))
                    .help("`trueup state versions` lists those that are kept"),
            );
        };
        let details = json!({"resource": module.resource, "version": version});
        self.audit(requester, "state pull", &module.env, details)?;
        Ok(Report {
            state: Some(String::from_utf8_lossy(&bytes).into_owned()),
            ..Report::default()
        })
    }

    /// Stores `state` as the newest version. If the module is declared and has no backend of its own, it is then
    /// deployed again with that state.
    async fn push_state(
        &self,
        module: &Module<'_>,
        state: String,
        force: bool,
        requester: &Requester,
    ) -> Result<Report> {
        let Module { env, resource, .. } = module;
        let deployment = match &module.deployment {
            Some(deployment) => deployment.clone(),
            None => self.reserve_deployment(module)?,
        };
        // The state can be found only through the reservation, so that must reach the disk first.
        self.store().saved().await?;
        let vault = self.store().vault(&deployment);
        let audit = || {
            self.audit(
                requester,
                "state push",
                env,
                json!({"resource": resource, "force": force}),
            )
        };
        let version = provider::push_state(&vault, state.into_bytes(), force, audit).await?;

        let mut report = Report {
            state_versions: Some(vec![describe_version(&vault, version)]),
            ..Report::default()
        };
        if module.has_own_backend {
            let message = format!("`{resource}` still has a backend of its own");
            report.add_diagnostics([Diagnostic::notice(Code::OwnBackend, message)
                .help("this state is used once that is removed, or with `backendType: system`")]);
        } else if module.is_declared {
            self.queue_redeploy(module, requester)?;
        } else {
            let message = format!("no commit that has been read declares `{resource}` of `{env}`");
            report.add_diagnostics([Diagnostic::notice(Code::NotDeclared, message)
                .help("the state is kept for when one does; check both names")]);
        }
        Ok(report)
    }

    /// Reserves a deployment id, and with it a vault, that the resource will take when it is first deployed.
    fn reserve_deployment(&self, module: &Module<'_>) -> Result<DeploymentId> {
        let deployment = DeploymentId(self.store().new_id()?);
        let reserved = ReservedDeployment {
            deployment: deployment.clone(),
            connection: None,
        };
        self.store()
            .set_reserved_deployment(&module.env, module.resource, Some(reserved))?;
        Ok(deployment)
    }

    fn queue_redeploy(&self, module: &Module<'_>, requester: &Requester) -> Result<()> {
        let redeploy = QueuedAction {
            id: self.store().new_id()?,
            action: REDEPLOY.into(),
            resource: Some(module.resource.into()),
            values: Default::default(),
            by: requester.by.clone(),
            operation: None,
            keeps_values: true,
        };
        self.store()
            .update_queued_actions(&module.env, |queue| queue.push(redeploy))?;
        self.app.engine.request_sync(module.env.clone());
        Ok(())
    }
}

/// Describes one stored version. A version that cannot be read is listed without a lineage and a serial.
fn describe_version(vault: &Vault, version: u64) -> StateVersionView {
    let header = match vault.state(version) {
        Ok(Some(bytes)) => StateHeader::of(&bytes),
        Ok(None) | Err(_) => None,
    };
    StateVersionView {
        version,
        saved: vault.state_saved_at(version),
        serial: header.as_ref().map(|header| header.serial),
        lineage: header.map(|header| header.lineage),
    }
}
