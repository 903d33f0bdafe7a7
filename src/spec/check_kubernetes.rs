//! What can be wrong with the settings for Kubernetes resources, and with what selects them.

use super::check::Checker;
use super::kinds::*;
use super::selector::Selector;
use crate::base::{Diagnostic, Result};
use crate::expr::Template;

impl Checker<'_> {
    /// `at` is the pointer of the options.
    pub(super) fn kubernetes(&mut self, at: &str, provider: ProviderKind, options: &KubernetesOptions) {
        if options.patch_type.is_some() && options.update_method != Some(UpdateMethod::Patch) {
            self.invalid(&format!("{at}/patchType"), "`patchType` needs `updateMethod: patch`", "add it");
        }
        if options.template_strategy.is_some() && provider != ProviderKind::OpenShift {
            self.invalid(&format!("{at}/templateStrategy"), "Templates are OpenShift's", "set `provider: openshift`");
        }
        if options.wait == Some(false) && options.rollback_on_failure == Some(true) {
            let message = "with `wait: false` no failure is seen, so nothing would be rolled back";
            self.invalid(&format!("{at}/rollbackOnFailure"), message, "remove one of the two");
        }
        options.helm.iter().for_each(|helm| self.helm(&format!("{at}/helm"), helm));
        let Some(placeholders) = &options.placeholders else { return };
        if placeholders.marks().is_none() {
            let help = "write the two marks with one space between them, as in \"<< >>\"";
            self.invalid(&format!("{at}/placeholders/delimiters"), "these are not two delimiters", help);
        }
        let pattern = placeholders.exclude_file_names_regex.as_deref().map(whole_match).transpose();
        self.require(&format!("{at}/placeholders/excludeFileNamesRegex"), pattern);
        for (pattern, label) in &placeholders.file_encodings {
            let at = format!("{at}/placeholders/fileEncodings/{}", crate::base::text::pointer_segment(pattern));
            self.require(&at, whole_match(pattern));
            if encoding_rs::Encoding::for_label_no_replacement(label.as_bytes()).is_none() {
                self.invalid(
                    &at,
                    &format!("`{label}` is not an encoding"),
                    "use a name such as ISO-8859-1 or Shift_JIS",
                );
            }
        }
    }

    fn helm(&mut self, at: &str, helm: &HelmOptions) {
        let remote = [("repository", &helm.repository), ("chart", &helm.chart), ("version", &helm.version)];
        if remote.iter().any(|(_, value)| value.is_some()) {
            for (key, _) in remote.iter().filter(|(_, value)| value.is_none()) {
                let error = Diagnostic::error("missing-key", format!("a chart from a repository needs `{key}`"));
                self.report(at, error.help("give `repository`, `chart` and `version` together"));
            }
        }
        for (key, checked) in helm.check() {
            self.require(&format!("{at}/{key}"), checked);
        }
        if helm.values.as_ref().is_some_and(|values| !values.is_object()) {
            self.invalid(&format!("{at}/values"), "`values` must be a map", "write `key: value` lines below it");
        }
    }

    pub(super) fn placement(&mut self, environment: &Environment) {
        if let Some(target) = &environment.target {
            if target.name.is_some() && target.fans_out() {
                let help = "remove `name`, or list it under `names`";
                self.invalid("/spec/target", "`name` is one target, and the other keys choose many", help);
            }
            if target.max_parallel.is_some() && !target.fans_out() {
                let help = "choose targets with `names`, `labels` or `tags`";
                self.invalid("/spec/target/maxParallel", "`maxParallel` means nothing for one target", help);
            }
            self.unique("/spec/target/names", "target", target.names.iter());
        }
        for (index, rule) in environment.drift.ignore.iter().enumerate() {
            let at = format!("/spec/drift/ignore/{index}");
            if rule.paths.is_empty() && rule.managers.is_empty() {
                self.invalid(&at, "this rule ignores nothing", "give it `paths` or `managers`");
            }
            for (index, path) in rule.paths.iter().enumerate() {
                let at = format!("{at}/paths/{index}");
                let steps: Vec<&str> = path.split('/').collect();
                match steps[..] {
                    ["", "" | "*" | "apiVersion" | "kind", ..]
                    | ["", "metadata"]
                    | ["", "metadata", "*" | "name" | "namespace"] => {
                        self.invalid(&at, "an object's identity cannot be ignored", "name the fields below it")
                    }
                    ["", _, ..] if !path.ends_with('/') => {}
                    _ => self.invalid(
                        &at,
                        "this is not a JSON pointer",
                        "write it as in /spec/replicas, with ~1 for a `/` in a key",
                    ),
                }
            }
        }
    }

    pub(super) fn overrides(&mut self, body: &Override) {
        let given = [body.values.is_some(), body.values_path.is_some(), body.repo.is_some()];
        if given.iter().filter(|given| **given).count() != 1 {
            self.invalid("/spec", "an Override needs one of `values`, `valuesPath` and `repo`", "give exactly one");
        }
        if body.resource.r#type.as_deref().is_some_and(|class| class.ends_with("Setting")) {
            let error = Diagnostic::error("unsupported", "an Override cannot change a resource's settings");
            self.report("/spec/resource/type", error.help("set `providerOptions` from a variable instead"));
        }
        if body.r#type == OverrideFormat::Helm && body.values.as_ref().is_some_and(|values| !values.is_object()) {
            self.invalid("/spec/values", "Helm values must be a map", "for patches, set `type: Yaml`");
        }
        let resources = body.resource.selector.as_ref().and_then(|selector| selector.selector.as_deref());
        self.require("/spec/resource/selector/selector", resources.map(Selector::parse).transpose());
        let Some(placement) = &body.placement else { return };
        self.require("/spec/placement/selector", placement.selector.as_deref().map(Selector::parse).transpose());
    }
}

impl HelmOptions {
    /// The names that reach Helm as arguments, by key. One that still holds an expression passes.
    pub fn check(&self) -> impl Iterator<Item = (&'static str, Result<()>)> {
        let rules = [
            ("chart", &self.chart, r"\w[\w./-]*", "use letters, digits, `.`, `-` and `/`"),
            (
                "version",
                &self.version,
                r"v?\d+\.\d+\.\d+([-+][\w.+-]+)?",
                "give an exact version, such as 6.7.1; with a range, Git would not say what runs",
            ),
            (
                "releaseName",
                &self.release_name,
                "[a-z0-9]([a-z0-9.-]{0,51}[a-z0-9])?",
                "use up to 53 small letters, digits and `-`",
            ),
            ("kubeVersion", &self.kube_version, r"v?\d[\w.+-]*", "write it as in 1.34.0"),
        ];
        let apis =
            self.api_versions.iter().map(|value| ("apiVersions", value, r"\w[\w./-]*", "write it as in apps/v1"));
        let given =
            rules.into_iter().filter_map(|(key, value, pattern, help)| Some((key, value.as_ref()?, pattern, help)));
        given.chain(apis).filter(|(_, value, ..)| !Template::may_be_in(value)).map(|(key, value, pattern, help)| {
            let fits = whole_match(pattern).is_ok_and(|pattern| pattern.is_match(value)) && !value.contains("..");
            let error = || Diagnostic::error("invalid-value", format!("`helm.{key}` is not valid")).help(help);
            (key, if fits { Ok(()) } else { Err(error()) })
        })
    }
}

impl PlaceholderOptions {
    /// The opening and closing marks.
    pub fn marks(&self) -> Option<(&str, &str)> {
        let is_mark = |mark: &str| !mark.is_empty() && !mark.contains(char::is_whitespace);
        let marks = self.delimiters.as_deref().unwrap_or("{{ }}").split_once(' ');
        marks.filter(|(open, close)| is_mark(open) && is_mark(close))
    }
}

/// A regular expression that must cover the whole text.
pub fn whole_match(pattern: &str) -> Result<regex::Regex> {
    regex::Regex::new(&format!("^(?:{pattern})$")).map_err(|_| {
        Diagnostic::error("invalid-value", "this is not a regular expression").help("write it as in '.+\\.properties'")
    })
}
