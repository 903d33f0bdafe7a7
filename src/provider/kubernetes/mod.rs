//! The provider for Kubernetes and OpenShift. It applies objects that come from manifests, kustomizations, Helm charts
//! and OpenShift Templates.
//!
//! `render` turns a source into manifests, and `open` makes a `ClusterSession` from them. `plan` and `apply` then
//! create and update objects, `health` waits for them, and `remove` deletes them. `collateral` finds out what else a
//! delete would destroy. Outside a run, `watch` follows objects and `inspect` shows them.

mod api;
mod apply;
mod autoscalers;
mod backoff;
mod collateral;
mod collection;
mod compare;
mod confinement;
mod describe;
mod discovery;
mod dry_run;
mod errors;
mod evidence;
mod fallback;
mod fields;
mod health;
mod hooks;
mod ignore;
mod inspect;
mod live;
mod object;
mod open;
mod outputs;
mod peers;
mod permissions;
mod plan;
mod ports;
mod project;
mod remove;
mod render;
mod request;
mod session;
mod settings;
mod stamps;
mod strategic_patch;
mod tooling;
mod update;
mod value_sources;
mod watch;

pub use render::newest_chart_version;
pub use tooling::read_cluster;

use api::Api;
use async_trait::async_trait;
use object::Key;
use session::ClusterSession;

use super::{Inspector, Provider, ResourceContext, Session, Tools, WatchListener, WatchSelector};
use crate::base::{Code, Diagnostic, Placeholder, Value};
use crate::model::plan::{Inputs, Inventory, Item, ItemState, LiveObject, Outputs, Rendered, Stop};
use crate::model::source::{Capabilities, Layout, Source, gather};
use crate::model::spec::{DriftMode, KubernetesOptions, ProviderId};
use crate::provider::Registration;

const CAPABILITIES: Capabilities = Capabilities {
    is_stateful: false,
    shares_items: true,
    applies_objects: true,
    runs_module: false,
    keeps_state_file: false,
    provides_cluster: false,
    uses_connection: true,
    needs_source: true,
    source_settings: gather::SourceSettings::for_objects,
    gather: gather::objects,
    accepts_include: |source| source.layout() == Layout::Kustomization,
    is_validated_with_values: true,
    default_drift_mode: DriftMode::Repair,
};

pub static REGISTRATION: Registration = Registration {
    provider: &Kubernetes,
    tooling: &tooling::KubernetesTooling,
    capabilities: CAPABILITIES,
};

pub static OPENSHIFT: Registration = Registration {
    provider: &Kubernetes,
    tooling: &tooling::OpenShiftTooling,
    capabilities: Capabilities {
        gather: gather::objects_with_parameters,
        ..CAPABILITIES
    },
};

/// The implementation behind both `provider: kubernetes` and `provider: openshift`.
pub struct Kubernetes;

#[async_trait]
impl Provider for Kubernetes {
    async fn render(
        &self,
        inputs: &Inputs,
        earlier: Option<&Rendered>,
        cx: &ResourceContext,
    ) -> Result<Rendered, Stop> {
        render::render(inputs, earlier, cx).await
    }

    async fn read_from_target(&self, inputs: &Inputs, project: &str, tools: &Tools) -> Result<Option<Value>, Stop> {
        value_sources::read_from_cluster(inputs, project, tools).await
    }

    async fn refresh(
        &self,
        inputs: &Inputs,
        stored: &Rendered,
        cx: &ResourceContext,
    ) -> Result<Option<Rendered>, Stop> {
        if inputs.source.layout() == Layout::Chart {
            render::refresh(inputs, stored, cx).await
        } else {
            Ok(None)
        }
    }

    async fn open(&self, inputs: &Inputs, rendered: Rendered, cx: ResourceContext) -> Result<Box<dyn Session>, Stop> {
        Ok(Box::new(ClusterSession::open(inputs, rendered, cx).await?))
    }

    fn narrow_source(&self, inputs: &Inputs) -> Option<Source> {
        let source = &inputs.source;
        let may_have_unread_files = !source.values_files.is_empty() || source.readable_by_templates.is_some();
        if !may_have_unread_files {
            return None;
        }
        let options = options(inputs).ok()?;
        let mut values_files: Vec<String> = options
            .value_sources()
            .filter_map(|source| source.file.clone())
            .collect();
        values_files.extend(options.helm.unwrap_or_default().values_files);
        if values_files.iter().any(|name| Placeholder::any_in(name)) {
            return None;
        }
        source.without_unread_values_files(&values_files)
    }

    fn stores_rendering(&self, inputs: &Inputs) -> bool {
        inputs.source.layout() != Layout::Manifests
            || inputs.provider == ProviderId::OpenShift
            || inputs.sources().any(|source| source.is_encrypted())
    }

    fn prunes(&self, inputs: &Inputs) -> bool {
        options(inputs).is_ok_and(|options| options.prune != Some(false))
    }

    fn rolls_back_on_failure(&self, inputs: &Inputs) -> bool {
        options(inputs).is_ok_and(|options| options.rollback_on_failure == Some(true))
    }

    fn predict_outputs(&self, inputs: &Inputs, _: &ResourceContext) -> Option<Outputs> {
        let namespace = options(inputs).ok()?.namespace?;
        if inputs.options.has_unknown() {
            return None;
        }
        Some(outputs::without_cluster(&namespace))
    }

    fn delete_cascades_to(&self, outer: &Item, outer_state: &ItemState, inner: &Item) -> bool {
        // Most items are not containers, and the prefix rules them out without parsing their keys.
        let may_be_container = ["core/Namespace/", "apiextensions.k8s.io/", "project.openshift.io/"]
            .iter()
            .any(|prefix| outer.key.starts_with(prefix));
        if !may_be_container || outer_state.never_pruned == Some(true) {
            return false;
        }
        match (Key::parse(&outer.key), Key::parse(&inner.key)) {
            (Some(outer), Some(inner)) => outer.contains(outer_state.defined_kind.as_deref(), &inner),
            _ => false,
        }
    }

    fn watch_for<'i>(&self, item: &'i Item) -> Option<(&'i str, Option<&'i str>)> {
        // The item that records a release's hooks is not an object in the cluster.
        if item.key.starts_with("trueup/") {
            return None;
        }
        // A key is `GROUP/KIND/NAME` or `GROUP/KIND/NAMESPACE/NAME`.
        let (without_name, _name) = item.key.rsplit_once('/')?;
        match without_name.rsplit_once('/') {
            Some((group_kind, namespace)) if group_kind.contains('/') => Some((group_kind, Some(namespace))),
            _ => Some((without_name, None)),
        }
    }

    fn inspector(&self) -> Option<&dyn Inspector> {
        Some(self)
    }

    async fn list_objects(
        &self,
        inputs: &Inputs,
        inventory: &Inventory,
        cx: &ResourceContext,
    ) -> Result<Vec<LiveObject>, Stop> {
        inspect::list_objects(inputs, inventory, cx).await
    }

    async fn find_stamps(&self, inputs: &Inputs, project: &str, items: &[Item], tools: &Tools) -> Result<(), Stop> {
        let api = Api::connect(tools, &tools.cluster_connection(inputs)?, project).await?;
        stamps::report_to_timeline(&api, items, &tools.timeline).await
    }

    async fn watch(&self, watched: &WatchSelector, tools: &Tools, listener: &dyn WatchListener) -> Result<(), Stop> {
        let api = Api::connect(tools, &watched.connection, &watched.project).await?;
        watch::list_and_watch(&api, watched, listener).await
    }
}

/// Returns the resource's `providerOptions.kubernetes` or `providerOptions.openshift`, depending on its provider.
fn options(inputs: &Inputs) -> Result<KubernetesOptions, Stop> {
    let provider_options = inputs.options_with_placeholders()?;
    let options = if inputs.provider == ProviderId::OpenShift {
        provider_options.openshift
    } else {
        provider_options.kubernetes
    };
    Ok(options.unwrap_or_default())
}

/// Returns the name of the resource's Helm release.
///
/// The default comes from the resource's original name. It must survive a rename of the resource, because a chart puts
/// the release name into the names of its objects.
fn release_name(options: &KubernetesOptions, cx: &ResourceContext) -> String {
    let configured = options.helm.as_ref().and_then(|helm| helm.release_name.clone());
    configured.unwrap_or_else(|| cx.first_name.resource.to_lowercase().replace(['@', '_'], "-"))
}

/// Returns the error for an object that one resource declares twice.
fn duplicate_object_error(id: &str) -> Diagnostic {
    Diagnostic::error(Code::DuplicateObject, format!("{id} is declared twice"))
        .help("keep one; the second would overwrite the first")
}
