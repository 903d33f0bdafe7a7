//! The provider that runs a module with OpenTofu or Terraform.
//!
//! A session runs `init`, saves a plan to a file, and applies exactly that file. The state is in the module's own
//! backend if it has one, and otherwise in the resource's vault. Start reading at `session`.

mod apply_record;
pub(super) mod changes;
mod command;
mod constraint;
mod failure;
mod git_modules;
mod hints;
mod job;
mod local_files;
mod plan_facts;
mod plan_time;
mod program;
mod sensitive;
mod session;
mod setup;
mod state;
mod tooling;
pub(super) mod trace;

use std::time::Duration;

use apply_record::ApplyRecord;
use async_trait::async_trait;
use program::Flavor;
use serde::Deserialize;
use session::ModuleSession;
pub use state::push_state;

use super::{Provider, ResourceContext, Session, Tools};
use crate::base::{Json, yaml};
use crate::infra::exec::{JobKeeper, Keeper};
use crate::infra::vault::Vault;
use crate::model::plan::{Content, Inputs, Inventory, LiveObject, Rendered, RenderedItem, Stop};
use crate::model::source::{Capabilities, gather};
use crate::model::spec::{DriftMode, HookPoint, TofuOptions};
use crate::provider::Registration;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3600);

pub static REGISTRATION: Registration = Registration {
    provider: &OpenTofu,
    tooling: &tooling::OpenTofuTooling,
    capabilities: Capabilities {
        is_stateful: true,
        shares_items: false,
        applies_objects: false,
        runs_module: true,
        keeps_state_file: true,
        provides_cluster: false,
        uses_connection: true,
        needs_source: true,
        source_settings: tooling::source_settings,
        gather: gather::module,
        accepts_include: |_| true,
        is_validated_with_values: false,
        default_drift_mode: DriftMode::Report,
    },
};

pub struct OpenTofu;

/// A resource's provider options, with the choice of program and the timeout resolved.
struct Settings {
    options: TofuOptions,
    /// The program that the spec asks for. OpenTofu runs in place of a Terraform that is not installed.
    flavor: Flavor,
    /// The time limit for each command.
    timeout: Duration,
}

impl Settings {
    fn of(inputs: &Inputs) -> Result<Self, Stop> {
        let provider_options = inputs.options()?;
        let (flavor, options) = match provider_options.terraform {
            Some(options) => (Flavor::Terraform, *options),
            None => (Flavor::OpenTofu, *provider_options.open_tofu.unwrap_or_default()),
        };
        let timeout = match options.timeout_seconds {
            Some(seconds) => Duration::from_secs(seconds.into()),
            None => driver_timeout(inputs).unwrap_or(DEFAULT_TIMEOUT),
        };
        Ok(Self {
            options,
            flavor,
            timeout,
        })
    }
}

fn driver_timeout(inputs: &Inputs) -> Option<Duration> {
    let drivers = inputs.workflow.as_ref()?.task_set.tasks_at(HookPoint::Driver);
    drivers.iter().find_map(|driver| driver.timeout)
}

#[async_trait]
impl Provider for OpenTofu {
    /// Returns the module's variables and its known files. No program runs.
    async fn render(&self, inputs: &Inputs, _: Option<&Rendered>, cx: &ResourceContext) -> Result<Rendered, Stop> {
        let file_piece = |id: String, bytes, executable| RenderedItem {
            id,
            content: Content::File { bytes, executable },
            template: None,
        };
        let variables = yaml::emit(&setup::declared_variables(inputs));
        let mut pieces = vec![file_piece("(variables)".into(), variables.into_bytes().into(), false)];
        for (path, file) in &inputs.source.files {
            let bytes = cx.tools.blobs.read(file.blob)?;
            pieces.push(file_piece(path.to_string(), bytes, file.executable));
        }
        Ok(Rendered::from_iter(pieces))
    }

    async fn open(&self, inputs: &Inputs, _: Rendered, cx: ResourceContext) -> Result<Box<dyn Session>, Stop> {
        Ok(Box::new(ModuleSession::open(inputs, cx).await?))
    }

    /// Lists the resources in the state that trueup keeps, or else those that the last apply left.
    async fn list_objects(
        &self,
        inputs: &Inputs,
        inventory: &Inventory,
        cx: &ResourceContext,
    ) -> Result<Vec<LiveObject>, Stop> {
        let kept_state = if inputs.source.own_backend {
            None
        } else {
            cx.vault.newest_state()?
        };
        let addresses = match kept_state {
            Some(bytes) => state::addresses(&serde_json::from_slice(&bytes).unwrap_or_default()),
            None => inventory.values().flat_map(|state| state.addresses.clone()).collect(),
        };
        Ok(addresses.into_iter().map(LiveObject::named).collect())
    }

    fn keeper(&self, record: &Json) -> Option<Box<dyn Keeper>> {
        Some(Box::new(ApplyRecord::deserialize(record).ok()?))
    }

    fn job_keeper(&self, record: &Json) -> Option<Box<dyn JobKeeper>> {
        Some(Box::new(ApplyRecord::deserialize(record).ok()?))
    }

    fn reattach(&self, vault: &Vault, tools: &Tools) {
        job::reattach(vault.clone(), tools);
    }
}
