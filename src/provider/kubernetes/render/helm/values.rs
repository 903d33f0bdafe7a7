//! Checks a resource's Helm settings, and reads the values that Helm is given for the chart.

use serde_json::json;

use crate::base::{Code, Diagnostic, Json, Placeholder, json, yaml};
use crate::model::plan::Stop;
use crate::model::spec::{HelmOptions, OverrideFormat};
use crate::provider::kubernetes::render::Sources;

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
/// A later file overrides an earlier one. The order is `helm.valuesFiles`, `helm.values`, and then the Overrides.
pub fn read(sources: &Sources<'_>, settings: &HelmOptions) -> Result<Vec<Vec<u8>>, Stop> {
    let source = &sources.inputs.source;
    let mut contents = Vec::new();
    for name in &settings.values_files {
        let path = source.dir.join(name)?;
        let file = source.files.get(&path).ok_or_else(|| {
            Diagnostic::error(Code::MissingFile, format!("there is no values file `{path}`"))
                .help("commit it, or correct `valuesFiles`")
        })?;
        contents.push(sources.read(source, &path, file)?.to_vec());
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
