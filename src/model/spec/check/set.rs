//! Checks an EnvironmentSet itself. Each Environment that it makes is checked like any other.

use super::Checker;
use crate::base::json::scalars;
use crate::base::text::{pointer_segment, suggest};
use crate::base::{Code, Diagnostic, Json};
use crate::model::spec::set::generators_read_by;
use crate::model::spec::{EnvironmentSet, Generator};

impl Checker<'_> {
    pub(super) fn check_set(&mut self, set: &EnvironmentSet) {
        for (name, generator) in &set.each {
            self.check_generator(&format!("/spec/each/{}", pointer_segment(name)), generator);
        }
        for (part, json) in [("metadata", &set.environment.metadata), ("spec", &set.environment.spec)] {
            for (pointer, scalar) in scalars(json) {
                for name in generators_read_by(scalar.as_str().unwrap_or_default()) {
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
        if let Some(name) = &set.promote_along {
            self.check_generator_exists("/spec/promoteAlong", set, name);
            if set.each.get(name).is_some_and(|generator| generator.list.is_none()) {
                let message = "only a `list` has an order to promote in";
                self.report_invalid("/spec/promoteAlong", message, "name a generator that has one");
            }
        }
    }

    fn check_generator(&mut self, at: &str, generator: &Generator) {
        let keys = [
            generator.list.is_some(),
            generator.directories.is_some(),
            generator.files.is_some(),
            generator.targets.is_some(),
        ];
        if keys.into_iter().filter(|is_set| *is_set).count() != 1 {
            let help = "give it one of `list`, `directories`, `files` and `targets`";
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
