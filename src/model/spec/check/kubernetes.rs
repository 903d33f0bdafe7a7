//! Checks the settings of the `kubernetes` and `openshift` providers.

use std::collections::BTreeSet;

use regex::Regex;

use super::Checker;
use crate::base::expr::Template;
use crate::base::text::pointer_segment;
use crate::base::{CelExpression, Code, Diagnostic, Result};
use crate::model::spec::{HealthCheck, HelmOptions, KubernetesOptions, PlaceholderOptions, ProviderKind, UpdateMethod};

impl Checker<'_> {
    pub(super) fn check_kubernetes(&mut self, at: &str, provider: ProviderKind, options: &KubernetesOptions) {
        if options.patch_type.is_some() && options.update_method != Some(UpdateMethod::Patch) {
            self.report_invalid(
                &format!("{at}/patchType"),
                "`patchType` needs `updateMethod: patch`",
                "add it",
            );
        }
        if options.template_strategy.is_some() && provider != ProviderKind::OpenShift {
            self.report_invalid(
                &format!("{at}/templateStrategy"),
                "Templates are OpenShift's",
                "set `provider: openshift`",
            );
        }
        if options.wait == Some(false) && options.rollback_on_failure == Some(true) {
            let message = "with `wait: false`, inputs that never became ready would be the ones to go back to";
            self.report_invalid(&format!("{at}/rollbackOnFailure"), message, "remove one of the two");
        }
        self.check_health_checks(&format!("{at}/healthChecks"), &options.health_checks);
        if let Some(helm) = &options.helm {
            self.check_helm(&format!("{at}/helm"), helm);
        }
        self.check_rendering(at, options);
        if let Some(placeholders) = &options.placeholders {
            self.check_placeholders(&format!("{at}/placeholders"), placeholders);
        }
    }

    fn check_health_checks(&mut self, at: &str, checks: &[HealthCheck]) {
        let mut covered = BTreeSet::new();
        for (index, check) in checks.iter().enumerate() {
            let at = format!("{at}/{index}");
            if !check.api_version.contains('/') && !matches!(check.api_version.as_str(), "v1" | "") {
                let help = "write the group and the version, as in cert-manager.io/v1";
                self.report_invalid(&format!("{at}/apiVersion"), "this is not an API version", help);
            }
            if !covered.insert((check.group(), &check.kind)) {
                self.report_invalid(&at, "an earlier rule is for the same objects", "keep one of the two");
            }
            let expressions = [
                ("current", Some(&check.current)),
                ("failed", check.failed.as_ref()),
                ("inProgress", check.in_progress.as_ref()),
            ];
            for (key, text) in expressions {
                if let Some(text) = text
                    && !Template::may_be_in(text)
                {
                    self.report_if_err(&format!("{at}/{key}"), CelExpression::parse(text));
                }
            }
        }
    }

    fn check_helm(&mut self, at: &str, helm: &HelmOptions) {
        let remote_chart_keys = [
            ("repository", &helm.repository),
            ("chart", &helm.chart),
            ("version", &helm.version),
        ];
        if remote_chart_keys.iter().any(|(_, value)| value.is_some()) {
            for (key, value) in remote_chart_keys {
                if value.is_none() {
                    let error = Diagnostic::error(Code::MissingKey, format!("a chart from a repository needs `{key}`"));
                    self.report(at, error.help("give `repository`, `chart` and `version` together"));
                }
            }
        }
        for (key, result) in helm.check() {
            self.report_if_err(&format!("{at}/{key}"), result);
        }
        if helm.values.as_ref().is_some_and(|values| !values.is_object()) {
            self.report_invalid(
                &format!("{at}/values"),
                "`values` must be a map",
                "write `key: value` lines below it",
            );
        }
    }

    fn check_placeholders(&mut self, at: &str, placeholders: &PlaceholderOptions) {
        if placeholders.marks().is_none() {
            let help = "write the two marks with one space between them, as in \"<< >>\"";
            self.report_invalid(&format!("{at}/delimiters"), "these are not two delimiters", help);
        }
        if let Some(pattern) = &placeholders.exclude_file_names_regex {
            self.report_if_err(&format!("{at}/excludeFileNamesRegex"), whole_match(pattern));
        }
        for (pattern, encoding) in &placeholders.file_encodings {
            let at = format!("{at}/fileEncodings/{}", pointer_segment(pattern));
            self.report_if_err(&at, whole_match(pattern));
            if encoding_rs::Encoding::for_label_no_replacement(encoding.as_bytes()).is_none() {
                self.report_invalid(
                    &at,
                    &format!("`{encoding}` is not an encoding"),
                    "use a name such as ISO-8859-1 or Shift_JIS",
                );
            }
        }
    }
}

/// The form that a setting must have before it is passed to Helm as a command-line argument.
struct HelmArgument {
    key: &'static str,
    pattern: &'static str,
    help: &'static str,
}

impl HelmArgument {
    const CHART: Self = Self {
        key: "chart",
        pattern: r"\w[\w./-]*",
        help: "use letters, digits, `.`, `-` and `/`",
    };
    const VERSION: Self = Self {
        key: "version",
        pattern: r"v?\d+\.\d+\.\d+([-+][\w.+-]+)?",
        help: "give an exact version, such as 6.7.1; with a range, Git would not say what runs",
    };
    const RELEASE_NAME: Self = Self {
        key: "releaseName",
        pattern: "[a-z0-9]([a-z0-9.-]{0,51}[a-z0-9])?",
        help: "use up to 53 small letters, digits and `-`",
    };
    const KUBE_VERSION: Self = Self {
        key: "kubeVersion",
        pattern: r"v?\d[\w.+-]*",
        help: "write it as in 1.34.0",
    };
    const API_VERSION: Self = Self {
        key: "apiVersions",
        pattern: r"\w[\w./-]*",
        help: "write it as in apps/v1",
    };

    fn check(&self, value: &str) -> Result<()> {
        let matches_pattern = whole_match(self.pattern).is_ok_and(|pattern| pattern.is_match(value));
        if matches_pattern && !value.contains("..") {
            return Ok(());
        }
        Err(Diagnostic::error(Code::InvalidValue, format!("`helm.{}` is not valid", self.key)).help(self.help))
    }
}

impl HelmOptions {
    /// Checks the settings that become Helm's arguments, and returns each one's key and result.
    ///
    /// A value that still has an expression in it is skipped.
    pub fn check(&self) -> impl Iterator<Item = (&'static str, Result<()>)> {
        let arguments = [
            (HelmArgument::CHART, self.chart.as_slice()),
            (HelmArgument::VERSION, self.version.as_slice()),
            (HelmArgument::RELEASE_NAME, self.release_name.as_slice()),
            (HelmArgument::KUBE_VERSION, self.kube_version.as_slice()),
            (HelmArgument::API_VERSION, self.api_versions.as_slice()),
        ];
        let mut results = Vec::new();
        for (argument, values) in arguments {
            for value in values {
                if !Template::may_be_in(value) {
                    results.push((argument.key, argument.check(value)));
                }
            }
        }
        results.into_iter()
    }
}

impl HealthCheck {
    /// Returns the API group that the rule is for. The core group is the empty string.
    pub fn group(&self) -> &str {
        self.api_version.rsplit_once('/').map_or("", |(group, _version)| group)
    }
}

impl PlaceholderOptions {
    /// Returns the opening and closing delimiters, or `None` if `delimiters` is malformed.
    pub fn marks(&self) -> Option<(&str, &str)> {
        let is_valid = |delimiter: &str| !delimiter.is_empty() && !delimiter.contains(char::is_whitespace);
        let (open, close) = self.delimiters.as_deref().unwrap_or("{{ }}").split_once(' ')?;
        if is_valid(open) && is_valid(close) {
            Some((open, close))
        } else {
            None
        }
    }
}

/// Returns whether `version` names one version of a chart, and not a range.
pub fn is_exact_chart_version(version: &str) -> bool {
    HelmArgument::VERSION.check(version).is_ok()
}

/// Compiles a regular expression so that it must match the whole text.
pub fn whole_match(pattern: &str) -> Result<Regex> {
    Regex::new(&format!("^(?:{pattern})$")).map_err(|_| {
        Diagnostic::error(Code::InvalidValue, "this is not a regular expression")
            .help("write it as in '.+\\.properties'")
    })
}
