//! Extracts the settings of a spec that affect how its source is gathered.

use serde::Serialize;

use crate::base::RepoPath;
use crate::base::expr::Template;
use crate::model::spec::{DirectoryOptions, PlaceholderOptions, ProviderKind, ProviderOptions, TofuOptions};

/// A function that extracts the source settings from a resource's `providerOptions`. Its caller sets `include`.
///
/// The kind is the `provider` that the spec names, which matters if one provider serves several kinds.
pub type SourceSettingsFn = fn(kind: ProviderKind, options: &ProviderOptions) -> SourceSettings;

/// The settings in a spec that decide which files its source has, and how they are read.
///
/// Specs that have the same provider, folder and settings share one `Source`. A gather function must therefore depend
/// on nothing else in the spec.
#[derive(Default, Serialize)]
pub struct SourceSettings {
    pub(super) placeholders: Option<PlaceholderOptions>,
    /// Whether the Helm chart comes from a chart repository. It is `None` if the spec has no Helm settings.
    pub(super) remote_chart: Option<bool>,
    /// Helm's values files, as written in the spec.
    pub(super) values_files: Vec<String>,
    /// Whether a values file may be missing.
    pub(super) values_files_are_optional: bool,
    /// The files that `valuesFrom` and `substitute.from` name, each with whether it may be missing.
    pub(super) value_source_files: Vec<(String, bool)>,
    /// The folders in `kustomize.components`. It is `None` if the spec has no kustomize settings.
    pub(in crate::model::source) components: Option<Vec<String>>,
    /// Which files of a folder with no kustomization are manifests.
    pub(in crate::model::source) directory: Option<DirectoryOptions>,
    /// The files and folders outside a module's folder that its settings name.
    pub(super) module_paths: Vec<String>,
    /// Whether a module's settings name a file that cannot be located at intake.
    pub(super) has_unknown_paths: bool,
    /// Whether Terraform, and not OpenTofu, reads the module.
    pub(super) is_terraform: bool,
    /// The paths in `repositoryOptions.include`, relative to the repository's root.
    pub include: Option<Vec<RepoPath>>,
    /// The main template, as written in the provider's `template` setting.
    pub template: Option<String>,
    /// The files that supply values to the main template, as written in the spec.
    pub environment_files: Vec<String>,
}

impl SourceSettings {
    /// Returns the default settings, for a provider whose options say nothing about its source.
    pub fn none(_kind: ProviderKind, _options: &ProviderOptions) -> Self {
        Self::default()
    }

    /// Extracts the settings that choose and name files, for a provider that applies Kubernetes objects.
    pub fn for_objects(kind: ProviderKind, options: &ProviderOptions) -> Self {
        let mut settings = Self::default();
        let Some(options) = options.for_kubernetes(kind) else {
            return settings;
        };
        settings.placeholders = options.placeholders.clone().filter(|placeholders| placeholders.enabled);
        if let Some(helm) = &options.helm {
            settings.remote_chart = Some(helm.chart.is_some());
            settings.values_files = helm.values_files.clone();
            settings.values_files_are_optional = helm.ignore_missing_values_files == Some(true);
        }
        settings.value_source_files = options
            .value_sources()
            .filter_map(|source| Some((source.file.clone()?, source.optional)))
            .collect();
        settings.components = options.kustomize.as_ref().map(|kustomize| kustomize.components.clone());
        settings.directory = options.directory.as_deref().cloned();
        settings
    }

    /// Extracts the paths that a module's settings name, for a provider that runs a module.
    pub fn for_module(options: Option<TofuOptions>, is_terraform: bool) -> Self {
        let mut settings = Self {
            is_terraform,
            ..Self::default()
        };
        let Some(options) = options else { return settings };
        // An entry of `backendConfigs` is either `key=value` or the path of a file.
        let backend_files = options.backend_configs.iter().filter(|entry| !entry.contains('='));
        let paths = options
            .var_files
            .iter()
            .chain(&options.plugin_dirs)
            .chain(backend_files);
        // A path that stays inside the module needs no entry, because the module's whole folder is gathered.
        for path in paths {
            if Template::may_be_in(path) {
                settings.has_unknown_paths = true;
            } else if path.starts_with("../") {
                settings.module_paths.push(path.clone());
            } else if path.contains("..") {
                settings.has_unknown_paths = true;
            }
        }
        settings
    }

    /// Returns the settings for a source that is one main template, and the files that supply values to it.
    pub fn for_template(template: Option<String>, environment_files: Vec<String>) -> Self {
        Self {
            template,
            environment_files,
            ..Self::default()
        }
    }
}
