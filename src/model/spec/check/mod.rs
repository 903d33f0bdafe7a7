//! Finds the mistakes in a single spec that its schema cannot catch.
//!
//! Each submodule adds the checks for one part of a spec to [`Checker`]. In all of them, `at` is the JSON pointer of
//! the value being checked. Checks that need several specs are in `model::resolve`.

mod environment;
mod expressions;
mod follow;
mod kubernetes;
mod overrides;
mod provider;
mod rendering;
mod resources;
mod routines;
mod set;
mod task_options;
mod tasks;
mod variables;

use std::collections::BTreeSet;

pub use expressions::check_expressions;
pub use kubernetes::{is_exact_chart_version, whole_match};
pub use rendering::{check_chart_patches, file_patterns};

use super::kinds::*;
use super::{Schedule, parse_duration};
use crate::base::{Code, Diagnostic, Result};

/// Checks a spec that has passed its schema.
pub fn check_spec(spec: &Spec) -> Vec<Diagnostic> {
    let mut checker = Checker {
        spec,
        diagnostics: Vec::new(),
    };
    checker.check_body();
    checker.diagnostics
}

/// What a set of hooks or actions belongs to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    Resource,
    Environment,
}

/// Collects the diagnostics for one spec.
struct Checker<'a> {
    spec: &'a Spec,
    diagnostics: Vec<Diagnostic>,
}

impl Checker<'_> {
    fn check_body(&mut self) {
        let spec = self.spec;
        if let Some(versioning) = spec.versioning() {
            self.check_versioning(&versioning);
        }
        self.check_resources(spec.resources());
        self.check_followers();

        let owner = match spec.body {
            Body::ResourceTemplate(_) => Owner::Resource,
            _ => Owner::Environment,
        };
        if let Some(hooks) = spec.hooks() {
            self.check_hooks("/spec", hooks, owner);
        }

        match &spec.body {
            Body::ResourceTemplate(template) => {
                self.check_provider(
                    "/spec",
                    template.provider,
                    &template.provider_options,
                    &template.repository_options,
                );
                self.check_variables("/spec", &template.variables);
                self.check_contexts("/spec/contexts", &template.contexts);
                self.check_actions(&template.actions, owner);
            }
            Body::EnvironmentTemplate(template) => {
                self.check_variables("/spec", &template.variables);
                self.check_contexts("/spec/contexts", &template.contexts);
                self.check_schedules(&template.schedules);
                self.check_actions(&template.actions, owner);
            }
            Body::Environment(environment) => self.check_environment(environment),
            Body::ConfigContext(context) => self.check_variables("/spec", &context.variables),
            Body::Resource(resource) => self.check_variables("/spec", &resource.variables),
            Body::Policy(policy) => self.check_policy(policy),
            Body::Override(body) => self.check_override(body),
            Body::Handler(handler) => self.check_handler("/spec", handler),
            Body::EnvironmentSet(set) => self.check_set(set),
            Body::Repository(repository) => self.check_repository(repository),
            Body::Agent(_) | Body::Target(_) | Body::Project(_) => {}
        }
    }

    fn check_repository(&mut self, repository: &Repository) {
        let is_registry = repository.endpoint.starts_with("oci://");
        match repository.r#type {
            RepositoryType::Git if is_registry => {
                let help = "set `type: OCI` for an artifact, or `type: Helm` for charts";
                self.report_invalid("/spec/endpoint", "this is a registry's address", help);
            }
            RepositoryType::Oci if !is_registry => {
                let help = "write it as in oci://ghcr.io/acme/manifests";
                self.report_invalid("/spec/endpoint", "this is not an artifact's address", help);
            }
            _ => {}
        }
    }

    fn check_versioning(&mut self, versioning: &Versioning<'_>) {
        match versioning.version {
            Some(LATEST) => self.report_invalid(
                "/spec/version",
                "`latest` is not a version's name",
                "use a name such as v1",
            ),
            Some(version) if versioning.deletes(version) => self.report_invalid(
                "/spec/deletedVersions",
                &format!("`{version}` is both this file's version and deleted"),
                "move the file to another version, or delete the file",
            ),
            None if versioning.state != VersionState::Active => {
                self.report_invalid(
                    "/spec/versionState",
                    "`versionState` needs a `version`",
                    "add one, or remove this key",
                );
            }
            _ => {}
        }
    }

    fn check_policy(&mut self, policy: &Policy) {
        if let Err(cause) = jsonschema::validator_for(&policy.schema) {
            let error = Diagnostic::error(
                Code::InvalidPolicy,
                format!("this is not a usable JSON Schema: {cause}"),
            )
            .help("correct it; `$ref` may point only inside the schema");
            self.report("/spec/schema", error);
        }
    }

    fn check_cron(&mut self, at: &str, schedule: Option<&str>) {
        if let Some(schedule) = schedule {
            self.report_if_err(at, Schedule::parse(schedule, None));
        }
    }

    fn check_time_zone(&mut self, at: &str, zone: Option<&str>) {
        if let Some(zone) = zone {
            self.report_if_err(at, super::schedule::parse_zone(zone));
        }
    }

    fn check_positive_duration(&mut self, at: &str, text: Option<&str>) {
        let Some(text) = text else { return };
        match parse_duration(text) {
            Ok(duration) if duration.is_zero() => self.report_invalid(at, "this duration is zero", "make it longer"),
            Ok(_) => {}
            Err(error) => self.report(at, error),
        }
    }

    /// Reports each repeated name in the list at `at`. `noun` says what the list's items are.
    fn check_unique<'a>(&mut self, at: &str, noun: &str, names: impl Iterator<Item = &'a String>) {
        let mut seen = BTreeSet::new();
        for (index, name) in names.enumerate() {
            if !seen.insert(name) {
                let error = Diagnostic::error(Code::DuplicateName, format!("the {noun} `{name}` is listed twice"));
                self.report(&format!("{at}/{index}"), error.help("rename one of them"));
            }
        }
    }

    fn report_if_err<T>(&mut self, at: &str, result: Result<T>) {
        if let Err(error) = result {
            self.report(at, error);
        }
    }

    fn report_invalid(&mut self, at: &str, message: &str, help: &str) {
        self.report(at, Diagnostic::error(Code::InvalidValue, message).help(help));
    }

    /// Warns about a supported key that does nothing because of the keys beside it.
    fn warn_no_effect(&mut self, at: &str, key: &str, when: &str) {
        let warning = Diagnostic::warning(Code::IgnoredKey, format!("`{key}` has no effect {when}"))
            .help("remove it, or correct the keys beside it");
        self.report(&format!("{at}/{key}"), warning);
    }

    fn report(&mut self, at: &str, diagnostic: Diagnostic) {
        self.diagnostics.push(diagnostic.at(self.spec.origin.at(at)));
    }
}
