//! Checks an EnvironmentSet itself. Each Environment that it makes is checked like any other.

use super::Checker;
use crate::base::json::{scalars, text};
use crate::base::text::{pointer_segment, suggest};
use crate::base::{Code, Diagnostic, Json};
use crate::model::spec::set::keys_read_by;
use crate::model::spec::{EnvironmentSet, Generator};

/// The parts of a JSON pointer below which a text is only passed on to what is deployed.
const VALUE_KEYS: [&str; 5] = [
    "/helm/values/",
    "/substitute/variables/",
    "/kustomize/images/",
    "/commonMetadata/",
    "/annotations/",
];

impl Checker<'_> {
    pub(super) fn check_set(&mut self, set: &EnvironmentSet) {
        for (name, generator) in &set.each {
            self.check_generator(&format!("/spec/each/{}", pointer_segment(name)), generator);
        }
        for (part, json) in [("metadata", &set.environment.metadata), ("spec", &set.environment.spec)] {
            for (pointer, scalar) in scalars(json) {
                for (name, _) in keys_read_by(scalar.as_str().unwrap_or_default()) {
                    self.check_generator_exists(&format!("/spec/environment/{part}{pointer}"), set, &name);
                }
            }
        }
        for (index, exclusion) in set.exclude.iter().enumerate() {
            for key in exclusion.keys() {
                let name = key.split('.').next().unwrap_or_default();
                self.check_generator_exists(&format!("/spec/exclude/{index}"), set, name);
            }
        }
        self.check_pull_requests(set);
        if let Some(name) = &set.promote_along {
            self.check_generator_exists("/spec/promoteAlong", set, name);
            if set.each.get(name).is_some_and(|generator| generator.list.is_none()) {
                let message = "only a `list` has an order to promote in";
                self.report_invalid("/spec/promoteAlong", message, "name a generator that has one");
            }
        }
    }

    /// Checks that a pull request's author, who chooses its branch's name, cannot choose what the environment is or may do.
    fn check_pull_requests(&mut self, set: &EnvironmentSet) {
        let Some((name, options)) = set.pull_requests() else {
            return;
        };
        let at = format!("/spec/each/{}/pullRequests", pointer_segment(name));
        if set
            .each
            .values()
            .filter(|generator| generator.pull_requests.is_some())
            .count()
            > 1
        {
            self.report_invalid(
                &at,
                "a set can have only one `pullRequests` generator",
                "remove the others",
            );
        }
        self.check_positive_duration(&format!("{at}/ttl"), options.ttl.as_deref());
        let keys_in = |text: &str| -> Vec<String> {
            let references = keys_read_by(text).into_iter();
            references
                .filter(|(generator, _)| generator == name)
                .map(|(_, key)| key)
                .collect()
        };
        if !keys_in(text(&set.environment.metadata["name"]))
            .iter()
            .any(|key| key == "number")
        {
            let help = format!("put $(each.{name}.number)$ in it");
            self.report_invalid(
                "/spec/environment/metadata/name",
                "the name must have the pull request's number",
                &help,
            );
        }
        for (part, json) in [("metadata", &set.environment.metadata), ("spec", &set.environment.spec)] {
            for (pointer, scalar) in scalars(json) {
                let is_value = pointer.ends_with("/value") || VALUE_KEYS.iter().any(|key| pointer.contains(key));
                if !is_value && keys_in(text(scalar)).iter().any(|key| key != "number") {
                    let message = "a pull request's author chooses this text, so it can be used only as a value";
                    let help =
                        "use `number` here; the other keys can go in variables, Helm values, images and annotations";
                    self.report_invalid(&format!("/spec/environment/{part}{pointer}"), message, help);
                }
            }
        }
    }

    fn check_generator(&mut self, at: &str, generator: &Generator) {
        let keys = [
            generator.list.is_some(),
            generator.directories.is_some(),
            generator.files.is_some(),
            generator.targets.is_some(),
            generator.pull_requests.is_some(),
        ];
        if keys.into_iter().filter(|is_set| *is_set).count() != 1 {
            let help = "give it one of `list`, `directories`, `files`, `targets` and `pullRequests`";
            self.report_invalid(at, "a generator has exactly one source of items", help);
        }
        for (index, item) in generator.list.iter().flatten().enumerate() {
            if matches!(item, Json::Null | Json::Array(_)) {
                let help = "write it as in {name: prod, replicas: 3}";
                self.report_invalid(&format!("{at}/list/{index}"), "an item is a map or a name", help);
            }
        }
    }

    fn check_generator_exists(&mut self, at: &str, set: &EnvironmentSet, name: &str) {
        if !set.each.contains_key(name) {
            let help = suggest(name, set.each.keys().map(String::as_str), "add it under `each`");
            let error = Diagnostic::error(Code::UnknownReference, format!("there is no generator `{name}`"));
            self.report(at, error.help(help));
        }
    }
}
