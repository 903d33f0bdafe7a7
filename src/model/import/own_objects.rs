//! Recognises the objects that belong to Flux or Argo CD themselves, which trueup must not deploy.

use std::sync::LazyLock;

use serde_json::json;

use crate::base::Json;
use crate::base::json::text;
use crate::model::spec::ObjectFilter;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tool {
    Flux,
    Argo,
}

impl Tool {
    pub fn name(self) -> &'static str {
        match self {
            Self::Flux => "Flux",
            Self::Argo => "Argo CD",
        }
    }
}

/// The charts that install or configure one of the tools.
const OWN_CHARTS: [&str; 7] = [
    "flux2",
    "flux2-sync",
    "flux2-notification",
    "flux-operator",
    "flux-instance",
    "argo-cd",
    "argocd-image-updater",
];

const FLUX_FILTER: usize = 0;
const ARGO_FILTER: usize = 1;

/// Each filter, as a spec has it and as it is matched. Argo Rollouts and Workflows share Argo CD's API group.
static FILTERS: LazyLock<Vec<(Json, ObjectFilter)>> = LazyLock::new(|| {
    let filters = [
        json!({"group": "*.fluxcd.io"}),
        json!({"group": "argoproj.io", "kind": "App*"}),
        json!({"group": "fluxcd.controlplane.io"}),
        // People give `part-of` to their own dashboards and monitors too. Flux's installers add `instance`.
        json!({"labels": {"app.kubernetes.io/part-of": "flux", "app.kubernetes.io/instance": "*"}}),
        json!({"labels": {"app.kubernetes.io/part-of": "argocd"}}),
        json!({"labels": {"argocd.argoproj.io/secret-type": "*"}}),
        json!({"kind": "CustomResourceDefinition", "name": "*.fluxcd.io"}),
        json!({"kind": "CustomResourceDefinition", "name": "app*.argoproj.io"}),
    ];
    let parse = |json: &Json| serde_json::from_value(json.clone()).expect("these are valid filters");
    filters.iter().map(|json| (json.clone(), parse(json))).collect()
});

pub fn is_own_object(object: &Json) -> bool {
    FILTERS.iter().any(|(_, filter)| filter.matches(object))
}

pub fn is_own_chart(name: &str) -> bool {
    OWN_CHARTS.contains(&name)
}

/// Returns the `skip` option for a resource. The tool's main filter is always in it, because a later commit may add
/// such an object.
pub fn filters_for(objects: &[Json], tool: Tool) -> Json {
    let main_filter = match tool {
        Tool::Flux => FLUX_FILTER,
        Tool::Argo => ARGO_FILTER,
    };
    let mut needed = Vec::new();
    for (index, (json, filter)) in FILTERS.iter().enumerate() {
        if index == main_filter || objects.iter().any(|object| filter.matches(object)) {
            needed.push(json.clone());
        }
    }
    Json::Array(needed)
}

/// Returns the tool that an object is a custom resource of.
pub fn tool_of(object: &Json) -> Option<Tool> {
    let (group, _version) = text(&object["apiVersion"]).split_once('/')?;
    if group.ends_with(".fluxcd.io") || group == "fluxcd.controlplane.io" {
        Some(Tool::Flux)
    } else if group == "argoproj.io" && text(&object["kind"]).starts_with("App") {
        Some(Tool::Argo)
    } else {
        None
    }
}

/// Returns whether the report has an entry for the object: it deploys something, or says where files come from.
pub fn has_own_entry(object: &Json) -> bool {
    const WITHOUT_ENTRY: [&str; 6] = [
        "Alert",
        "Provider",
        "Receiver",
        "AppProject",
        "FluxInstance",
        "FluxReport",
    ];
    tool_of(object).is_some() && !WITHOUT_ENTRY.contains(&text(&object["kind"]))
}
