//! Reads and checks the `helmCharts` of a kustomization.
//!
//! kustomize passes these settings to Helm as arguments, so only known keys with harmless values are accepted. trueup
//! fetches each chart itself, to where kustomize looks first.

use serde::Deserialize;

use super::paths::values_at;
use crate::base::{Code, Diagnostic, Json, RepoPath, Result};
use crate::model::spec::HelmOptions;

/// The folder in which kustomize looks for charts unless `helmGlobals.chartHome` names another.
const DEFAULT_CHART_HOME: &str = "charts";

/// The keys of an entry that may be used. The others run a program, or make a rendering differ from the last.
const ALLOWED_KEYS: [&str; 14] = [
    "name",
    "version",
    "repo",
    "releaseName",
    "namespace",
    "valuesFile",
    "additionalValuesFiles",
    "valuesInline",
    "valuesMerge",
    "includeCRDs",
    "skipHooks",
    "skipTests",
    "apiVersions",
    "kubeVersion",
];

/// One entry of `helmCharts`.
pub struct KustomizeChart {
    pub name: String,
    /// The repository's URL and the chart's version, unless the chart is only in Git.
    pub remote: Option<(String, String)>,
    /// The folder in which kustomize expects the chart's files.
    pub dir: RepoPath,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Entry {
    name: String,
    version: Option<String>,
    repo: Option<String>,
    release_name: Option<String>,
    namespace: Option<String>,
    api_versions: Option<Vec<String>>,
    kube_version: Option<String>,
}

/// Returns the charts of the kustomization in `dir`. Fails if any of their settings cannot be used.
pub fn in_kustomization(document: &Json, dir: &RepoPath) -> Result<Vec<KustomizeChart>> {
    let set_values = |key: &str| {
        values_at(document, key)
            .into_iter()
            .filter(|(_, value)| !value.is_null())
    };
    if set_values("helmChartInflationGenerator").next().is_some() {
        return Err(unsupported(
            "`helmChartInflationGenerator` is not supported",
            "write it as `helmCharts`",
        ));
    }
    if set_values("helmCharts").next().is_none() {
        return Ok(Vec::new());
    }
    if set_values("helmGlobals.configHome").next().is_some() {
        let help = "remove it; give a repository's credentials under `repositories` in the config file";
        return Err(unsupported("`helmGlobals.configHome` is not supported", help));
    }
    let homes: Vec<_> = set_values("helmGlobals.chartHome").collect();
    let home = match &homes[..] {
        [] => dir.child(DEFAULT_CHART_HOME),
        [(_, Json::String(path))] => dir.join(path)?,
        _ => return Err(unsupported("`helmGlobals.chartHome` must be one path", "correct it")),
    };
    set_values("helmCharts")
        .map(|(_, entry)| read_entry(entry, &home))
        .collect()
}

fn read_entry(json: &Json, home: &RepoPath) -> Result<KustomizeChart> {
    let mut keys = json.as_object().into_iter().flat_map(serde_json::Map::keys);
    if let Some(key) = keys.find(|key| !ALLOWED_KEYS.contains(&key.as_str())) {
        let help = format!("remove it; a chart may have {}", ALLOWED_KEYS.join(", "));
        return Err(unsupported(&format!("`{key}` is not supported in `helmCharts`"), &help));
    }
    let entry = Entry::deserialize(json)
        .map_err(|_| unsupported("an entry of `helmCharts` has a value of the wrong type", "quote it"))?;
    let as_settings = HelmOptions {
        chart: Some(entry.name.clone()),
        version: entry.version.clone(),
        release_name: entry.release_name,
        kube_version: entry.kube_version,
        api_versions: entry.api_versions.unwrap_or_default(),
        ..HelmOptions::default()
    };
    for (key, result) in as_settings.check() {
        result.map_err(|mut error| {
            error.message = format!("a chart's {key} in `helmCharts` is not valid");
            error
        })?;
    }
    if entry.namespace.is_some_and(|namespace| namespace.starts_with('-')) {
        return Err(unsupported(
            "a chart's namespace in `helmCharts` is not valid",
            "correct it",
        ));
    }

    let name = entry.name;
    match (entry.repo, entry.version) {
        (Some(url), Some(version)) => Ok(KustomizeChart {
            dir: home.join(&format!("{name}-{version}/{name}"))?,
            remote: Some((url, version)),
            name,
        }),
        (Some(_), None) => Err(unsupported(
            &format!("the chart `{name}` has no version"),
            "give an exact version, so that Git says what runs",
        )),
        (None, _) => Ok(KustomizeChart {
            dir: home.join(&name)?,
            remote: None,
            name,
        }),
    }
}

fn unsupported(message: &str, help: &str) -> Diagnostic {
    Diagnostic::error(Code::Unsupported, message).help(help)
}
