//! Checks the settings that change which objects a Kubernetes source gives, and what is in them.

use globset::{Glob, GlobSet, GlobSetBuilder};

use super::Checker;
use crate::base::expr::Template;
use crate::base::text::pointer_segment;
use crate::base::{Code, Diagnostic, Result};
use crate::model::spec::{HelmOptions, KubernetesOptions, KustomizeOptions, Substitution, ValueSource};

impl Checker<'_> {
    pub(super) fn check_rendering(&mut self, at: &str, options: &KubernetesOptions) {
        if let Some(kustomize) = &options.kustomize {
            self.check_fixed_paths(&format!("{at}/kustomize/components"), &kustomize.components);
            if options.helm.is_some() {
                self.report_if_err(&format!("{at}/kustomize"), check_chart_patches(kustomize));
            }
        }
        if let Some(directory) = &options.directory {
            for (key, patterns) in [("include", &directory.include), ("exclude", &directory.exclude)] {
                let at = format!("{at}/directory/{key}");
                self.check_fixed_paths(&at, patterns);
                self.report_if_err(&at, file_patterns(patterns));
            }
        }
        if let Some(substitution) = &options.substitute {
            self.check_substitution(&format!("{at}/substitute"), substitution);
        }
        if let Some(helm) = &options.helm {
            self.check_values_sources(&format!("{at}/helm"), helm);
        }
        for (index, filter) in options.skip.iter().enumerate() {
            if filter.group.is_none() && filter.kind.is_none() && filter.name.is_none() && filter.labels.is_empty() {
                let help = "give it `group`, `kind`, `name` or `labels`";
                self.report_invalid(&format!("{at}/skip/{index}"), "this would skip every object", help);
            }
        }
    }

    /// Reports each expression in a list of paths. The files of a source must be known without any variables.
    fn check_fixed_paths(&mut self, at: &str, paths: &[String]) {
        for (index, path) in paths.iter().enumerate() {
            if Template::may_be_in(path) {
                let help = "use one resource, or an EnvironmentSet, for each choice";
                self.report_invalid(&format!("{at}/{index}"), "this path cannot hold an expression", help);
            }
        }
    }

    fn check_substitution(&mut self, at: &str, substitution: &Substitution) {
        for name in substitution.variables.keys() {
            if !is_variable_name(name) {
                let at = format!("{at}/variables/{}", pointer_segment(name));
                let help = "use letters, digits and `_`, and do not start with a digit";
                self.report_invalid(&at, "this cannot be a variable's name", help);
            }
        }
        for (index, source) in substitution.from.iter().enumerate() {
            let at = format!("{at}/from/{index}");
            self.check_value_source(&at, source);
            if source.key.is_some() || source.target_path.is_some() {
                let message = "`key` and `targetPath` are for Helm values";
                self.report_invalid(&at, message, "remove them; here every key is a variable");
            }
        }
    }

    fn check_values_sources(&mut self, at: &str, helm: &HelmOptions) {
        for (index, source) in helm.values_from.iter().enumerate() {
            self.check_value_source(&format!("{at}/valuesFrom/{index}"), source);
        }
        if !helm.chart_values_files.is_empty() && helm.chart.is_none() {
            let message = "`chartValuesFiles` is for a chart from a repository";
            self.report_invalid(&format!("{at}/chartValuesFiles"), message, "use `valuesFiles`");
        }
    }

    fn check_value_source(&mut self, at: &str, source: &ValueSource) {
        if source.literal && source.target_path.is_none() {
            self.warn_no_effect(at, "literal", "without `targetPath`");
        }
        if source.file.is_some() && source.namespace.is_some() {
            self.warn_no_effect(at, "namespace", "with `file`");
        }
    }
}

/// Checks that kustomize settings can be applied to what a chart renders.
pub fn check_chart_patches(options: &KustomizeOptions) -> Result<()> {
    let Some(key) = options.key_unfit_for_charts() else {
        return Ok(());
    };
    let message = format!("`kustomize.{key}` cannot be used with a chart");
    Err(Diagnostic::error(Code::InvalidValue, message).help("a chart takes only `patches`, `images` and `replicas`"))
}

/// Compiles the patterns of `directory.include` or `directory.exclude`.
pub fn file_patterns(patterns: &[String]) -> Result<GlobSet> {
    let invalid = |error: globset::Error| {
        Diagnostic::error(Code::InvalidValue, error.to_string()).help("write it as in '*.yaml' or '{web,db}/*'")
    };
    let mut builder = GlobSetBuilder::new();
    for pattern in patterns {
        builder.add(Glob::new(pattern).map_err(invalid)?);
    }
    builder.build().map_err(invalid)
}

/// Returns whether `${NAME}` can have this name.
pub fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
