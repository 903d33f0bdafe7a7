//! Reads a resource's `provider` and `providerOptions`, and converts the options to the JSON that a node stores.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Composer;
use crate::base::expr::Template;
use crate::base::{Anchor, Code, Diagnostic, Json, json};
use crate::model::plan::HELM_VALUES;
use crate::model::resolve::sealed::SealedNames;
use crate::model::spec::{Body, Hooks, Kind, ProviderKind, ProviderOptions, RepositoryType, ResourceTemplate, Spec};

/// A resource's provider and its settings, from either a resource template or an inline entry.
pub(super) struct ProviderSettings<'a> {
    /// The spec that the settings are written in.
    pub spec: &'a Spec,
    pub provider: ProviderKind,
    pub options: Option<&'a ProviderOptions>,
    /// The hooks of the resource template. An entry's own hooks are not included.
    pub template_hooks: Option<&'a Hooks>,
    /// The map that contains the keys `provider` and `providerOptions`.
    pub anchor: Anchor,
}

impl<'a> ProviderSettings<'a> {
    pub fn of_template(spec: &'a Spec, template: &'a ResourceTemplate) -> Self {
        Self {
            spec,
            provider: template.provider,
            options: Some(&template.provider_options),
            template_hooks: template.hooks.as_deref(),
            anchor: spec.origin.at("/spec"),
        }
    }

    pub fn options_anchor(&self) -> Anchor {
        self.anchor.child("providerOptions")
    }

    /// Returns the options as JSON. Unset keys are left out, so that a key added in a later release changes no digest.
    pub fn options_json(&self, sealed_names: SealedNames<'_>) -> Json {
        let Some(mut options) = ProviderOptions::for_inputs(self.provider, self.options) else {
            return Json::Null;
        };
        if let Some(settings) = options.sealable_settings() {
            *settings = replace_sealed_values(settings, self.spec, sealed_names);
        }
        let mut json = serde_json::to_value(options).unwrap_or_default();
        remove_unset_keys(&mut json);
        // `follow` says how the spec is edited, and nothing about what is deployed.
        for provider in ["kubernetes", "openshift"] {
            json::remove(&mut json, &[provider, "helm", "follow"]);
        }
        json
    }
}

/// Removes the keys that are null or an empty list, except inside Helm values, where both have a meaning.
fn remove_unset_keys(json: &mut Json) {
    let Json::Object(map) = json else {
        return;
    };
    for (key, value) in map.iter_mut() {
        if key != HELM_VALUES {
            remove_unset_keys(value);
        }
    }
    map.retain(|_, value| !value.is_null() && !value.as_array().is_some_and(Vec::is_empty));
}

/// Returns a copy of `settings` in which each `sealed://KEY` string is replaced by an expression that reads the secret.
pub(super) fn replace_sealed_values<T: Serialize + DeserializeOwned + Clone>(
    settings: &T,
    spec: &Spec,
    sealed_names: SealedNames<'_>,
) -> T {
    let mut json = serde_json::to_value(settings).unwrap_or_default();
    let mut pending = vec![&mut json];
    while let Some(value) = pending.pop() {
        match value {
            Json::String(text) => {
                if let Some(expression) = sealed_names.expression(spec, text) {
                    *text = expression;
                }
            }
            Json::Array(items) => pending.extend(items),
            Json::Object(map) => pending.extend(map.values_mut()),
            Json::Null | Json::Bool(_) | Json::Number(_) => {}
        }
    }
    serde_json::from_value(json).unwrap_or_else(|_| settings.clone())
}

impl Composer<'_, '_> {
    /// Replaces `helm.repository` in `options` by a URL, if it is the name of a Repository spec.
    pub(super) fn resolve_chart_repository(
        &mut self,
        options: &mut Json,
        settings: &ProviderSettings<'_>,
    ) -> Option<()> {
        let Json::Object(options_by_provider) = options else {
            return Some(());
        };
        for (provider_key, provider_options) in options_by_provider {
            let Some(Json::String(name)) = provider_options.pointer_mut("/helm/repository") else {
                continue;
            };
            if name.contains("://") || Template::may_be_in(name) {
                continue;
            }
            let anchor = settings.options_anchor().child(provider_key).child("helm/repository");
            let spec = self.find_spec(Kind::Repository, name, &settings.spec.id.project, &anchor)?;
            match &spec.body {
                Body::Repository(repository) if repository.r#type == RepositoryType::Helm => {
                    name.clone_from(&repository.endpoint);
                }
                _ => {
                    let error = Diagnostic::error(
                        Code::InvalidValue,
                        format!("the Repository `{name}` is not of type Helm"),
                    )
                    .help("for a chart in Git, name it in `repositoryOptions`");
                    self.report(error.at(anchor));
                    return None;
                }
            }
        }
        Some(())
    }
}
