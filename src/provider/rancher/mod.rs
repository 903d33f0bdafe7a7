//! The Rancher provider, which manages one cluster template and its revisions through Rancher's v3 API.

mod api;
mod apply;
mod compare;
mod hints;
mod metadata;
mod plan;
mod remove;
mod session;
mod source;

use std::sync::Mutex;

use api::Api;
use async_trait::async_trait;
use serde_json::json;
use session::{TemplateSession, revision_key, template_key};
use source::{ClusterTemplate, Expressions};

use super::remote::{Remote, require_known};
use super::{Detection, FolderListing, Provider, Registration, ResourceContext, Session, Tooling};
use crate::base::{Code, Diagnostic, Limits, Origin, Result, locked, yaml};
use crate::infra::connect::ServiceKind;
use crate::model::plan::{Inputs, Rendered, RenderedItem, Stop};
use crate::model::source::Capabilities;
use crate::model::spec::DriftMode;

pub static REGISTRATION: Registration = Registration {
    provider: &Rancher,
    tooling: &Rancher,
    capabilities: Capabilities {
        is_stateful: true,
        shares_items: true,
        applies_objects: false,
        runs_module: false,
        keeps_state_file: false,
        provides_cluster: false,
        uses_connection: true,
        needs_source: true,
        source_settings: source::settings,
        gather: source::gather,
        accepts_include: |_| false,
        is_validated_with_values: true,
        default_drift_mode: DriftMode::Report,
    },
};

struct Rancher;

#[async_trait]
impl Provider for Rancher {
    async fn render(&self, inputs: &Inputs, _: Option<&Rendered>, cx: &ResourceContext) -> Result<Rendered, Stop> {
        cx.unwrap_data_keys(inputs).await;
        let DesiredTemplate {
            name,
            template,
            secrets,
        } = DesiredTemplate::load(inputs, cx)?;
        let mut body = template.body;
        let default_revision = template.revisions.iter().find(|revision| revision.is_default);
        body["default"] = json!(default_revision.map(|revision| &revision.name));
        let mut pieces = vec![RenderedItem::text_file(
            template_key(&name),
            yaml::emit(&compare::normalise(&body)),
        )];
        for mut revision in template.revisions {
            revision.body["enabled"] = revision.is_enabled.into();
            pieces.push(RenderedItem::text_file(
                revision_key(&name, &revision.name),
                yaml::emit(&revision.body),
            ));
        }
        Ok(Rendered {
            secrets,
            ..Rendered::from_iter(pieces)
        })
    }

    async fn open(&self, inputs: &Inputs, rendered: Rendered, cx: ResourceContext) -> Result<Box<dyn Session>, Stop> {
        require_known(inputs)?;
        // A removal has an empty rendering. It does not load the template, so that it needs no decryption key.
        let desired = if rendered.items.is_empty() {
            DesiredTemplate::default()
        } else {
            cx.unwrap_data_keys(inputs).await;
            DesiredTemplate::load(inputs, &cx)?
        };
        let last_applied = cx
            .last_inputs
            .as_ref()
            .and_then(|inputs| DesiredTemplate::load(inputs, &cx).ok())
            .map(|last_applied| last_applied.template);
        let remote = Remote::connect(ServiceKind::Rancher, &inputs.connection, &cx).await?;
        let session = TemplateSession::new(Api { remote }, desired.name, desired.template, last_applied);
        Ok(Box::new(session))
    }
}

#[async_trait]
impl Tooling for Rancher {
    fn check_file(&self, origin: &Origin, bytes: &[u8], limits: &Limits) -> Result<Option<Vec<Diagnostic>>> {
        Ok(source::check_file(origin, bytes, limits))
    }

    fn is_credential(&self, text: &str) -> bool {
        source::is_kubelet_credential(text)
    }

    fn service(&self) -> Option<ServiceKind> {
        Some(ServiceKind::Rancher)
    }

    async fn probe(&self, remote: &Remote, _connection: &str) -> Result<(), Stop> {
        let api = Api { remote: remote.clone() };
        api.list(api::TEMPLATES, "name", "trueup").await?;
        Ok(())
    }

    fn detect(&self, folder: &FolderListing<'_>) -> Option<Detection> {
        folder.has_document(source::is_template).then_some(Detection::Source)
    }
}

/// A cluster template as a resource's inputs declare it.
#[derive(Default)]
struct DesiredTemplate {
    /// The name in the file, or else the resource's default name.
    name: String,
    template: ClusterTemplate,
    /// The secret values in the template, as text to mask.
    secrets: Vec<String>,
}

impl DesiredTemplate {
    /// Reads and checks the template with its expressions evaluated, and registers its secrets.
    fn load(inputs: &Inputs, cx: &ResourceContext) -> Result<Self, Stop> {
        let source = &*inputs.source;
        let Some((path, file)) = source
            .main_template
            .as_ref()
            .and_then(|path| source.files.get_key_value(path))
        else {
            return Err(Diagnostic::error(Code::MissingFile, "the source has no cluster template").into());
        };
        let revealed_secrets = Mutex::new(Vec::new());
        let bytes = cx.read_source(inputs, source, path, file, &|secret| {
            locked(&revealed_secrets).push(secret)
        })?;
        let origin = Origin::new(path, file.blob, 0);
        let (template, diagnostics) = source::read(&origin, &bytes, &cx.tools.config.limits, Expressions::Evaluated);
        if let Some(error) = diagnostics.into_iter().find(Diagnostic::is_error) {
            return Err(error.into());
        }
        let template = template.unwrap_or_default();
        // The whole template or a whole revision can be the placeholder for an output that does not exist yet.
        if !template.body.is_object() || template.revisions.iter().any(|revision| !revision.body.is_object()) {
            return Err(Stop::UnknownOutput);
        }

        let mut secrets = std::mem::take(&mut *locked(&revealed_secrets));
        for revision in &template.revisions {
            secrets.extend(revision.secrets().map(str::to_owned));
        }
        for secret in &secrets {
            cx.redactor.learn_text(secret);
        }
        Ok(Self {
            name: template.name.clone().unwrap_or_else(|| cx.default_name()),
            template,
            secrets,
        })
    }
}
