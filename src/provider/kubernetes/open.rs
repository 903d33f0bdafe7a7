//! Opens a session: connects to the cluster, and turns a rendering into objects that are ready to be planned.

use std::collections::{BTreeMap, BTreeSet};

use super::api::Api;
use super::health::HealthRules;
use super::ignore::{IgnoredFields, is_aggregated_role};
use super::object::{Object, SECRET};
use super::session::{ClusterSession, SavedPlan, matches_any_id};
use super::settings::Settings;
use super::{confinement, discovery, duplicate_object_error, hooks, options, release_name, render};
use crate::base::{Digest, Placeholder, Redactor, json};
use crate::model::plan::{ChartRelease, Inputs, Rendered, Stop};
use crate::model::source::Layout;
use crate::model::spec::{IgnoreRule, KubernetesOptions, ProviderId};
use crate::provider::ResourceContext;

impl ClusterSession {
    /// Opens a session, without writing to the cluster. Returns `Stop::UnknownOutput` if the identity of an object
    /// depends on an output that does not exist yet.
    pub async fn open(inputs: &Inputs, rendered: Rendered, cx: ResourceContext) -> Result<Self, Stop> {
        let options = options(inputs)?;
        let api = Api::connect(&cx.tools, &cx.tools.cluster_connection(inputs)?, &cx.env.project).await?;
        let namespace = options.namespace.as_ref().unwrap_or(&api.cluster.namespace).clone();

        let template_message = rendered.message.clone();
        let chart = rendered.release.clone().unwrap_or_default();
        let outdated = rendered.refresh_failure.clone();
        let secret_ids = rendered.secret_ids.clone();
        let generated_values: Vec<String> = rendered.generated.values().flatten().cloned().collect();
        let manifests = rendered.into_objects().collect();

        let (realm, declared) = tokio::join!(api.realm(), discovery::locate(&api, manifests, &namespace));
        let realm = realm?;
        let mut declared = declared?;
        let has_unknown_key = |object: &Object| Placeholder::Unknown.is_in(&object.key.to_string());
        if Placeholder::Unknown.is_in(&namespace) || declared.iter().any(has_unknown_key) {
            return Err(Stop::UnknownOutput);
        }
        confinement::check_objects(&declared, &options, &namespace)?;
        if let Some(secret_ids) = &secret_ids {
            allow_public_keys(&declared, secret_ids, &cx.redactor);
        }
        configure_objects(&mut declared, &options, &inputs.ignore);

        let (mut hooks, objects): (Vec<_>, Vec<_>) =
            declared.into_iter().partition(|object| hooks::is_hook(&object.json));
        confinement::mark_hooks(&mut hooks, &options, &cx.env);
        // The objects are sorted by key, so duplicates are next to each other.
        if let Some(pair) = objects.windows(2).find(|pair| pair[0].key == pair[1].key) {
            return Err(duplicate_object_error(&pair[0].key.to_string()).into());
        }

        let is_chart = inputs.source.layout() == Layout::Chart;
        let release_name = if is_chart {
            release_name(&options, &cx)
        } else {
            format!("{}.{}.{}", cx.env.project, cx.first_name.env, cx.first_name.resource)
        };
        let generated_secrets = objects
            .iter()
            .filter(|object| is_generated_secret(object, &chart, &generated_values))
            .map(|object| object.key.to_string())
            .collect();
        let digests: Vec<Digest> = objects.iter().chain(&hooks).map(|object| object.digest).collect();
        Ok(Self {
            api,
            realm,
            is_openshift: inputs.provider == ProviderId::OpenShift,
            is_chart,
            chart,
            outdated,
            options,
            health_rules: HealthRules::of(inputs),
            kinds_with_status: BTreeSet::new(),
            namespace,
            release_name,
            objects,
            hooks,
            rendering_digest: Digest::of(&digests),
            template_message,
            generated_secrets,
            selected_keys: None,
            leaving: BTreeMap::new(),
            saved_plan: SavedPlan::default(),
            item_states: BTreeMap::new(),
            unready: Vec::new(),
            failed_hook_description: None,
            cx,
        })
    }
}

/// Tells the redactor not to mask the objects' keys, except those in `secret_ids`, whose names came from a secret.
fn allow_public_keys(objects: &[Object], secret_ids: &BTreeSet<String>, redactor: &Redactor) {
    if redactor.is_empty() {
        return;
    }
    for object in objects {
        if !matches_any_id(&object.key, secret_ids) {
            redactor.allow(&object.key.to_string());
        }
    }
}

/// Gives each object its settings and its ignored fields.
fn configure_objects(objects: &mut [Object], options: &KubernetesOptions, ignore_rules: &[IgnoreRule]) {
    let autoscalers: Vec<&Object> = objects
        .iter()
        .filter(|object| object.json["spec"]["scaleTargetRef"].is_object())
        .collect();
    let ignored_fields: Vec<IgnoredFields> = objects
        .iter()
        .map(|object| IgnoredFields::of(object, ignore_rules, &autoscalers))
        .collect();
    for (object, ignored) in objects.iter_mut().zip(ignored_fields) {
        // Rendering has already reported any invalid annotation.
        let (settings, _) = Settings::of(&object.json, &object.key, options);
        object.settings = settings;
        // The digest covers the ignored fields, so that a field is compared again as soon as it stops being ignored.
        if !ignored.is_empty() {
            object.digest = Digest::of(&(object.digest, &ignored));
        }
        object.ignored = ignored;
        if is_aggregated_role(&object.json) {
            json::remove(&mut object.json, &["rules"]);
        }
    }
}

/// Returns whether the object is a Secret that contains a value which was generated during rendering.
fn is_generated_secret(object: &Object, chart: &ChartRelease, generated_values: &[String]) -> bool {
    if object.key.group_kind() != SECRET {
        return false;
    }
    // A chart looks up one of its own Secrets in order to keep a value that it generated earlier.
    if matches_any_id(&object.key, chart.looked_up.keys()) {
        return true;
    }
    json::entries(&object.json["data"])
        .filter_map(|(_, encoded)| render::decode_base64(encoded.as_str()?))
        .any(|decoded| generated_values.iter().any(|generated| decoded.contains(generated)))
}
