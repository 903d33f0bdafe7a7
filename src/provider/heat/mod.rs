//! The Heat provider, which manages one OpenStack Heat stack for each resource.
//!
//! Tags on the stack record which trueup instance owns it and what it was last sent, so recovery after a crash needs no
//! other state.

mod api;
mod apply;
mod changes;
mod definition;
mod desired;
mod hints;
mod live;
mod plan;
mod session;
mod source;

use api::Api;
use async_trait::async_trait;
use changes::StackChange;
use desired::{DesiredStack, stack_name};
use session::StackSession;

use super::remote::{Remote, require_known};
use super::{Detection, FolderListing, Provider, Registration, ResourceContext, Session, Tooling};
use crate::base::{Diagnostic, Limits, Origin, Result, yaml};
use crate::infra::connect::ServiceKind;
use crate::model::plan::{Action, Change, Inputs, Inventory, LiveObject, Rendered, RenderedItem, Stop};
use crate::model::source::Capabilities;
use crate::model::spec::DriftMode;

pub static REGISTRATION: Registration = Registration {
    provider: &Heat,
    tooling: &Heat,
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

struct Heat;

#[async_trait]
impl Provider for Heat {
    async fn render(&self, inputs: &Inputs, _: Option<&Rendered>, cx: &ResourceContext) -> Result<Rendered, Stop> {
        cx.unwrap_data_keys(inputs).await;
        let DesiredStack { stack, secrets, .. } = DesiredStack::load(inputs, cx)?;
        let mut pieces = vec![
            RenderedItem::text_file("(template)", yaml::emit(&stack.template)),
            RenderedItem::text_file("(environment)", yaml::emit(&stack.environment)),
        ];
        for (key, content) in &stack.files {
            // A nested template is sent as one line of JSON, which would make an unreadable diff.
            let text = match stack.nested_template(key) {
                Some(template) => yaml::emit(&template),
                None => content.clone(),
            };
            pieces.push(RenderedItem::text_file(key.clone(), text));
        }
        Ok(Rendered {
            secrets,
            ..Rendered::from_iter(pieces)
        })
    }

    async fn open(&self, inputs: &Inputs, _: Rendered, cx: ResourceContext) -> Result<Box<dyn Session>, Stop> {
        require_known(inputs)?;
        let options = *inputs.options()?.heat.unwrap_or_default();
        let name = stack_name(&options, &cx)?;
        let remote = Remote::connect(ServiceKind::Heat, &inputs.connection, &cx).await?;
        let api = Api::new(remote, &options);
        Ok(Box::new(StackSession::new(api, &name, inputs.clone())))
    }

    async fn list_objects(
        &self,
        inputs: &Inputs,
        _: &Inventory,
        cx: &ResourceContext,
    ) -> Result<Vec<LiveObject>, Stop> {
        let options = *inputs.options()?.heat.unwrap_or_default();
        let remote = Remote::connect(ServiceKind::Heat, &inputs.connection, cx).await?;
        let api = Api::new(remote, &options);
        let Some(stack) = api.find(&stack_name(&options, cx)?).await? else {
            return Ok(Vec::new());
        };
        Ok(api
            .resources(&stack)
            .await?
            .iter()
            .map(live::describe_resource)
            .collect())
    }

    fn plan_offline(
        &self,
        before: Option<&Inputs>,
        after: Option<&Inputs>,
        cx: &ResourceContext,
    ) -> Option<Vec<Change>> {
        // Both sides are loaded even if one fails, because loading registers their secrets for masking.
        let old = before.map(|inputs| DesiredStack::load(inputs, cx)).transpose();
        let new = after.map(|inputs| DesiredStack::load(inputs, cx)).transpose();
        let (Ok(old), Ok(new)) = (old, new) else { return None };

        let no_evidence = changes::Evidence::default();
        if let (Some(old), Some(new)) = (&old, &new)
            && old.name == new.name
        {
            let update = StackChange {
                name: &new.name,
                action: Action::Update,
                before: &old.stack,
                after: &new.stack,
            };
            return Some(update.describe(&no_evidence, cx));
        }
        let mut changes = Vec::new();
        if let Some(new) = &new {
            changes.extend(changes::describe_create(&new.name, &new.stack, &no_evidence, cx));
        }
        if let Some(old) = &old {
            changes.extend(changes::describe_delete(&old.name, &old.stack, &no_evidence, cx));
        }
        Some(changes)
    }
}

#[async_trait]
impl Tooling for Heat {
    fn check_file(&self, origin: &Origin, bytes: &[u8], limits: &Limits) -> Result<Option<Vec<Diagnostic>>> {
        source::check_file(origin, bytes, limits)
    }

    fn service(&self) -> Option<ServiceKind> {
        Some(ServiceKind::Heat)
    }

    async fn probe(&self, remote: &Remote, _connection: &str) -> Result<(), Stop> {
        remote.get("list stacks", "/stacks?limit=1").await?;
        Ok(())
    }

    fn detect(&self, folder: &FolderListing<'_>) -> Option<Detection> {
        folder.has_document(source::is_template).then_some(Detection::Source)
    }
}
