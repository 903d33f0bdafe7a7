//! The provider that runs a module in a workspace of HCP Terraform or Terraform Enterprise.
//!
//! Usually the service runs the module (see `hosted`). With a driver, the module runs here and the workspace only
//! stores its state (see `driver`). Start reading at `session`, which sets up the workspace and then uses one of those
//! two.

mod api;
mod archive;
mod driver;
mod failure;
mod hosted;
mod reply;
mod runs;
mod session;
mod tooling;
mod variables;
mod workspace;

use api::Api;
use async_trait::async_trait;
use session::WorkspaceSession;

use super::opentofu::OpenTofu;
use super::remote::{Remote, require_known};
use super::{Provider, ResourceContext, Session};
use crate::base::{Code, Diagnostic};
use crate::infra::connect::ServiceKind;
use crate::model::plan::{Inputs, Inventory, LiveObject, Rendered, Stop};
use crate::model::source::{Capabilities, gather, is_unresolved};
use crate::model::spec::{DriftMode, HcpOptions, HookPoint, workspace_name_problem};
use crate::provider::Registration;

pub static REGISTRATION: Registration = Registration {
    provider: &HcpTerraform,
    tooling: &tooling::HcpTooling,
    capabilities: Capabilities {
        is_stateful: true,
        shares_items: true,
        applies_objects: false,
        runs_module: true,
        keeps_state_file: false,
        provides_cluster: false,
        uses_connection: true,
        needs_source: true,
        source_settings: tooling::source_settings,
        gather: gather::module,
        accepts_include: |_| true,
        is_validated_with_values: true,
        default_drift_mode: DriftMode::Report,
    },
};

pub struct HcpTerraform;

/// A resource's provider options, validated and with the workspace's name resolved.
#[derive(Clone)]
struct Settings {
    options: HcpOptions,
    workspace_name: String,
    has_driver: bool,
    /// Whether the workspace's working directory must be the module's folder in the repository, because the module may
    /// read any file there. Only a deploy requires this, so that a drift check does not report another directory as
    /// drift.
    needs_repository: bool,
}

impl Settings {
    fn of(inputs: &Inputs, cx: &ResourceContext) -> Result<Self, Stop> {
        let options = *inputs.options_with_placeholders()?.hcp_terraform.unwrap_or_default();
        let has_driver = inputs
            .workflow
            .as_ref()
            .is_some_and(|workflow| !workflow.task_set.tasks_at(HookPoint::Driver).is_empty());
        let workspace_name = options.workspace.clone().unwrap_or_else(|| cx.default_name());

        // A name that still contains an expression or a placeholder is checked later, once it is known.
        if let Some(help) = workspace_name_problem(&workspace_name)
            && !is_unresolved(&workspace_name)
        {
            return Err(invalid_value(
                format!("`{workspace_name}` cannot be a workspace's name"),
                help,
            ));
        }
        // A module with its own backend already has a state somewhere. In a workspace with the default name, the module
        // would create everything a second time.
        if inputs.source.own_backend && options.workspace.is_none() {
            let message = "the module has a `cloud` or `backend` block, which is not used";
            let help = "name the workspace that holds its state in `providerOptions.hcpTerraform.workspace`";
            return Err(invalid_value(message, help));
        }
        if !has_driver && let Some((name, _)) = inputs.files.iter().find(|(_, content)| content.has_secret()) {
            let help = "whoever can read the workspace can download its files; use a sensitive variable";
            return Err(invalid_value(format!("the file `{name}` holds a secret"), help));
        }
        Ok(Self {
            options,
            workspace_name,
            has_driver,
            needs_repository: cx.is_new_deploy && archive::may_read_repository(inputs),
        })
    }

    /// Returns the `version` option in the form that a workspace takes, or `None` if it is unset or `latest`. A minor
    /// version such as `1.9` becomes a constraint that allows its patch releases.
    fn terraform_version(&self) -> Option<String> {
        let version = self.options.version.as_deref()?;
        if version == "latest" {
            return None;
        }
        let version = version.trim_start_matches('v');
        let is_minor = version.split('.').count() == 2 && version.split('.').all(|part| part.parse::<u32>().is_ok());
        if is_minor {
            Some(format!("~> {version}.0"))
        } else {
            Some(version.to_owned())
        }
    }

    /// Returns whether `name` is the workspace that the spec declares. The service ignores case in names.
    fn declares_workspace(&self, name: &str) -> bool {
        name.eq_ignore_ascii_case(&self.workspace_name)
    }
}

fn invalid_value(message: impl Into<String>, help: &str) -> Stop {
    Diagnostic::error(Code::InvalidValue, message).help(help).into()
}

/// Checks that the connection's token can read its organization.
pub async fn probe(remote: &Remote, connection: &str) -> Result<(), Stop> {
    Api::new(remote.clone(), connection).check_organization().await
}

#[async_trait]
impl Provider for HcpTerraform {
    async fn render(
        &self,
        inputs: &Inputs,
        earlier: Option<&Rendered>,
        cx: &ResourceContext,
    ) -> Result<Rendered, Stop> {
        // The settings are parsed only to report their errors, which `validate` then shows too.
        Settings::of(inputs, cx)?;
        OpenTofu.render(inputs, earlier, cx).await
    }

    async fn open(&self, inputs: &Inputs, _: Rendered, cx: ResourceContext) -> Result<Box<dyn Session>, Stop> {
        require_known(inputs)?;
        let remote = Remote::connect(ServiceKind::HcpTerraform, &inputs.connection, &cx).await?;
        let api = Api::new(remote, &inputs.connection);
        let settings = Settings::of(inputs, &cx)?;
        Ok(Box::new(WorkspaceSession::new(api, settings, inputs.clone())))
    }

    async fn list_objects(
        &self,
        inputs: &Inputs,
        _: &Inventory,
        cx: &ResourceContext,
    ) -> Result<Vec<LiveObject>, Stop> {
        let remote = Remote::connect(ServiceKind::HcpTerraform, &inputs.connection, cx).await?;
        let api = Api::new(remote, &inputs.connection);
        let Some(workspace) = api.find_workspace(&Settings::of(inputs, cx)?.workspace_name).await? else {
            return Ok(Vec::new());
        };
        let path = format!("/workspaces/{}/resources?", workspace.id);
        let resources: Vec<reply::Object<reply::ResourceAttributes>> = api.list("list the resources", &path).await?;
        Ok(resources
            .into_iter()
            .map(|resource| LiveObject::named(resource.attributes.address))
            .collect())
    }
}
