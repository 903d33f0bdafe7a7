//! Checks a resource's Helm settings, and reads the values that Helm is given for the chart.

use serde_json::json;

use super::files::Files;
use crate::base::{Code, Diagnostic, Json, Placeholder, RepoPath, Value, json, yaml};
use crate::model::plan::Stop;
use crate::model::source::helm_set;
use crate::model::spec::{HelmOptions, OverrideFormat};
use crate::provider::kubernetes::render::Sources;
use crate::provider::kubernetes::value_sources::Use;

/// Checks that all settings but `values` are known, valid and free of secrets.
///
/// Those settings reach Helm as arguments, which anyone on the machine can read.
pub fn check_settings(sources: &Sources<'_>, settings: &HelmOptions) -> Result<(), Stop> {
    let without_values = json!(HelmOptions {
        values: None,
        ..settings.clone()
    });
    if Placeholder::Unknown.is_in_json(&without_values) {
        return Err(Stop::UnknownOutput);
    }
    // Masking turns each secret into a placeholder, which can then be searched for.
    if let Json::Object(mut options_by_provider) = sources.inputs.options.masked() {
        for options in options_by_provider.values_mut() {
            json::remove(options, &["helm", "values"]);
            if Placeholder::Secret.is_in_json(&options["helm"]) {
                let error = Diagnostic::error(Code::InvalidValue, "under `helm`, only `values` may contain a secret");
                return Err(error.help("give a repository's credentials in the config file").into());
            }
        }
    }
    for (_, result) in settings.check() {
        result?;
    }
    Ok(())
}

/// Returns the content of each values file to pass to Helm.
///
/// A later file overrides an earlier one. The order is `chartValuesFiles`, `valuesFiles`, `valuesFrom`, `values`, and
/// then the Overrides. `chart` has the chart's own files.
pub fn read(sources: &Sources<'_>, settings: &HelmOptions, chart: &Files) -> Result<Vec<Vec<u8>>, Stop> {
    let source = &sources.inputs.source;
    let check_may_be_missing = |path: &RepoPath, setting: &str| {
        if settings.ignore_missing_values_files == Some(true) {
            return Ok(());
        }
        let error = Diagnostic::error(Code::MissingFile, format!("there is no values file `{path}`"));
        Err(error.help(format!("correct `{setting}`, or set `ignoreMissingValuesFiles`")))
    };
    let mut contents = Vec::new();
    for name in &settings.chart_values_files {
        let path = RepoPath::parse(name)?;
        match chart.get(&path) {
            Some(bytes) => contents.push(bytes.to_vec()),
            None => check_may_be_missing(&path, "chartValuesFiles")?,
        }
    }
    for name in &settings.values_files {
        let path = source.dir.join(name)?;
        match source.files.get(&path) {
            Some(file) => contents.push(sources.read(source, &path, file)?.to_vec()),
            None => check_may_be_missing(&path, "valuesFiles")?,
        }
    }
    if !settings.values_from.is_empty() {
        contents.push(yaml::inline(&values_from_objects(sources, settings)?).into_bytes());
    }
    if let Some(values) = &settings.values {
        contents.push(yaml::inline(values).into_bytes());
    }
    for overlay in &sources.inputs.overrides {
        if overlay.format == OverrideFormat::Helm {
            contents.push(sources.override_content(overlay)?);
        }
    }
    Ok(contents)
}

/// Merges what `valuesFrom` gives. They are merged here, because a `targetPath` can lead into an earlier entry's list.
fn values_from_objects(sources: &Sources<'_>, settings: &HelmOptions) -> Result<Json, Diagnostic> {
    let mut values = json!({});
    for (index, entry) in settings.values_from.iter().enumerate() {
        match (sources.value_source(entry, Use::HelmValues, index)?, &entry.target_path) {
            (Some(value), Some(path)) => helm_set::set(&mut values, path, value.expose())?,
            (None | Some(Value::Unknown), _) => {}
            (Some(more), None) => json::merge(&mut values, more.expose()),
        }
    }
    Ok(values)
}

/// Returns a notice if the chart takes values that this command cannot read.
pub fn unread_values_notice(sources: &Sources<'_>, settings: &HelmOptions) -> Option<Diagnostic> {
    let (_, unread) = settings.values_from.iter().enumerate().find(|(index, entry)| {
        matches!(
            sources.value_source(entry, Use::HelmValues, *index),
            Ok(Some(Value::Unknown))
        )
    })?;
    let message = format!(
        "the values in the {:?} `{}` are not read offline",
        unread.kind, unread.name
    );
    Some(Diagnostic::notice(Code::NotChecked, message).help("`trueup plan` reads them"))
}
