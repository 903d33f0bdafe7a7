//! Translates the Helm settings of an Argo CD source.

use serde_json::json;

use super::source::Context;
use crate::base::json::{self, text};
use crate::base::text::plain;
use crate::base::{Json, RepoPath, Result};
use crate::model::config::without_credentials;
use crate::model::import::draft::{Notes, Resource, set_option};
use crate::model::import::fields::Fields;
use crate::model::import::{Folder, follow, scan};
use crate::model::source::helm_set;
use crate::model::spec::is_exact_chart_version;

/// Helm reads a number in a values file as a float, and prints this one as `1e+06`. With `--set` it stays an integer.
const FIRST_NUMBER_WITH_EXPONENT: u64 = 1_000_000;

/// Translates a source that has `chart`.
pub fn remote_chart(context: &Context<'_>, fields: &mut Fields, notes: &mut Notes) -> Resource {
    let url = without_credentials(fields.text("repoURL").unwrap_or_default().trim_end_matches('/'));
    let chart = fields.text("chart").unwrap_or_default();
    let mut version = fields.text("targetRevision").unwrap_or("*".into());
    let mut range = None;
    if !is_exact_chart_version(&version) {
        range = Some(version.clone());
        match context.running_version(&chart) {
            Some(running) => {
                notes.remark(format!("the range `{version}` is pinned at {running}, which runs now"));
                version = running;
            }
            None => notes.problem(format!(
                "the chart follows the range `{version}`; write the version that runs, or import with `--live`"
            )),
        }
    }
    let mut folder = None;
    let mut helm = settings(context, fields, &mut folder, notes);
    // Argo CD writes the address of an OCI registry without a scheme.
    helm["repository"] = if url.contains("://") {
        url
    } else {
        format!("oci://{url}")
    }
    .into();
    helm["chart"] = chart.into();
    helm["version"] = version.into();
    if let Some(range) = range {
        follow::follow_chart(&mut helm, follow::for_range(&range, None), notes);
    }
    Resource::kubernetes(folder, json!({"helm": helm}))
}

/// Returns the `helm` options. `folder` is the chart's. For a remote chart it is `None`, and becomes the folder of the
/// first values file.
pub fn settings(context: &Context<'_>, fields: &mut Fields, folder: &mut Option<Folder>, notes: &mut Notes) -> Json {
    let mut helm = json!({"releaseName": fields.text("helm.releaseName").unwrap_or(context.application.to_owned())});
    set_option(&mut helm, &["kubeVersion"], fields.text("helm.kubeVersion"));
    set_option(&mut helm, &["apiVersions"], fields.texts("helm.apiVersions"));
    set_option(
        &mut helm,
        &["ignoreMissingValuesFiles"],
        fields.flag("helm.ignoreMissingValueFiles"),
    );
    if fields.flag("helm.skipCrds") {
        helm["crds"] = "skip".into();
    }
    if fields
        .text("helm.namespace")
        .is_some_and(|namespace| namespace != context.namespace)
    {
        notes.problem("trueup has no equivalent of a `helm.namespace` that is not the destination's");
    }
    let files = fields.texts("helm.valueFiles");
    if let Err(error) = read_values_files(context, &files, folder, &mut helm, notes) {
        notes.error(&error);
    }
    match read_values(context, fields, !files.is_empty(), notes) {
        Ok(values) => set_option(&mut helm, &["values"], values),
        Err(error) => notes.error(&error),
    }
    helm
}

fn read_values_files(
    context: &Context<'_>,
    names: &[String],
    folder: &mut Option<Folder>,
    helm: &mut Json,
    notes: &mut Notes,
) -> Result<()> {
    let chart_folder = folder.clone();
    let mut in_chart = Vec::new();
    let mut in_git = Vec::new();
    for name in names {
        let name = expand_variables(context, name);
        let lender = name
            .strip_prefix('$')
            .and_then(|rest| rest.split_once('/'))
            .and_then(|(reference, path)| {
                Some((context.sources.iter().find(|source| source["ref"] == reference)?, path))
            });
        let (repository, file) = match (lender, &chart_folder) {
            (Some((source, path)), _) => (context.repository_of(source), RepoPath::parse(path)?),
            _ if name.contains("://") || name.contains(['$', '*']) => {
                notes.problem(format!(
                    "the values file `{}` is no plain path; commit it and name it",
                    without_credentials(&name)
                ));
                continue;
            }
            (None, Some(chart)) => match name.strip_prefix('/') {
                Some(from_root) => (chart.clone(), RepoPath::parse(from_root)?),
                None => (chart.clone(), chart.path.join(&name)?),
            },
            (None, None) => {
                if !in_git.is_empty() {
                    notes.problem(format!(
                        "trueup reads the chart's own `{name}` before the files in Git; check the order"
                    ));
                }
                in_chart.push(name);
                continue;
            }
        };
        let folder =
            folder.get_or_insert_with(|| repository.with_path(existing_folder_of(context, &repository, &file)));
        if folder.remote == repository.remote {
            in_git.push(file.seen_from(&folder.path));
        } else {
            notes.problem(format!(
                "the values file `{name}` is in a second repository; bring it in with an Override"
            ));
        }
    }
    set_option(helm, &["chartValuesFiles"], in_chart);
    set_option(helm, &["valuesFiles"], in_git);
    Ok(())
}

/// Returns a file's folder. An optional values file may lack one, and then it returns the nearest folder that exists.
fn existing_folder_of(context: &Context<'_>, repository: &Folder, file: &RepoPath) -> RepoPath {
    let mut folder = file.parent();
    if let Ok(tree) = context.import.workspace.tree(repository.remote.as_ref()) {
        while !folder.is_root() && !scan::exists(&*tree, &folder) {
            folder = folder.parent();
        }
    }
    folder
}

/// Merges `values` or `valuesObject` with `parameters`.
fn read_values(context: &Context<'_>, fields: &mut Fields, has_files: bool, notes: &mut Notes) -> Result<Json> {
    let values_text = fields.text("helm.values").unwrap_or_default();
    let mut values = fields.take("helm.valuesObject");
    if json::is_empty(&values) {
        let documents = scan::documents(values_text.as_bytes(), context.import.workspace.limits())?;
        values = documents.into_iter().find(Json::is_object).unwrap_or(json!({}));
    }
    // Helm reads every `--set` before any `--set-string`.
    let mut parameters = fields.list("helm.parameters");
    parameters.sort_by_key(|parameter| parameter["forceString"] == true);
    for parameter in parameters {
        let name = text(&parameter["name"]);
        let value = if parameter["value"].is_null() {
            String::new()
        } else {
            plain(&parameter["value"])
        };
        let value = expand_variables(context, &value);
        if value.replace("$$", "").contains('$') {
            notes.problem(format!(
                "the parameter `{name}` uses Argo CD's build environment; write its value"
            ));
        }
        if has_files && helm_set::has_index(name) {
            notes.problem(format!(
                "the parameter `{name}` changes one item of a list; write the whole list in `values`"
            ));
        }
        let value = helm_set::parse_value(&value.replace("$$", "$"), parameter["forceString"] == true);
        let is_long = |number: i64| number.unsigned_abs() >= FIRST_NUMBER_WITH_EXPONENT;
        if json::scalars(&value)
            .iter()
            .any(|(_, item)| item.as_i64().is_some_and(is_long))
        {
            notes.problem(format!(
                "Helm may print the parameter `{name}` with an exponent once it is in `values`; check it, or quote it"
            ));
        }
        helm_set::set(&mut values, name, value)?;
    }
    Ok(values)
}

/// Fills in those variables of Argo CD's build environment that are the same for every commit.
fn expand_variables(context: &Context<'_>, text: &str) -> String {
    let mut text = text.to_owned();
    for (name, value) in [
        ("ARGOCD_APP_NAMESPACE", context.namespace),
        ("ARGOCD_APP_NAME", context.application),
    ] {
        text = text
            .replace(&format!("${{{name}}}"), value)
            .replace(&format!("${name}"), value);
    }
    text
}
