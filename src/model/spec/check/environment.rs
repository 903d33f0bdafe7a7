//! Checks the keys that only an Environment has: its target, drift settings and promotion rules.

use super::{Checker, Owner};
use crate::base::{Code, Diagnostic};
use crate::model::spec::{Environment, IgnoreRule, Promotion, TargetRef, Window, parse_duration};

impl Checker<'_> {
    pub(super) fn check_environment(&mut self, environment: &Environment) {
        if environment.template.is_none() && environment.resources.is_empty() {
            let error = Diagnostic::error(Code::MissingKey, "an Environment needs `template` or `resources`");
            self.report("/spec", error.help("add one of them, or check their indentation"));
        }
        self.check_variables("/spec", &environment.variables);
        self.check_contexts("/spec/contexts", &environment.contexts);
        let workloads = environment.workloads.iter().map(|workload| &workload.name);
        self.check_unique("/spec/workloads", "workload", workloads);
        self.check_schedules(&environment.schedules);
        self.check_opt_outs(&environment.schedule_optouts);
        self.check_actions(&environment.actions, Owner::Environment);
        if let Some(target) = &environment.target {
            self.check_target(target);
        }
        for (index, rule) in environment.drift.ignore.iter().enumerate() {
            self.check_ignore_rule(&format!("/spec/drift/ignore/{index}"), rule);
        }
        self.check_previous_names("/spec", &environment.previous_names, &[&self.spec.id.name]);
        self.check_cron("/spec/drift/schedule", environment.drift.schedule.as_deref());
        self.check_time_zone("/spec/drift/timezone", environment.drift.timezone.as_deref());
        if let Some(promotion) = &environment.promotion {
            self.check_promotion(promotion);
        }
    }

    fn check_target(&mut self, target: &TargetRef) {
        if target.name.is_some() && target.fans_out() {
            self.report_invalid(
                "/spec/target",
                "`name` is one target, and the other keys choose many",
                "remove `name`, or list it under `names`",
            );
        }
        if target.max_parallel.is_some() && !target.fans_out() {
            self.report_invalid(
                "/spec/target/maxParallel",
                "`maxParallel` means nothing for one target",
                "choose targets with `names`, `labels` or `tags`",
            );
        }
        self.check_unique("/spec/target/names", "target", target.names.iter());
    }

    fn check_ignore_rule(&mut self, at: &str, rule: &IgnoreRule) {
        if rule.paths.is_empty() && rule.managers.is_empty() {
            self.report_invalid(at, "this rule ignores nothing", "give it `paths` or `managers`");
        }
        for (index, path) in rule.paths.iter().enumerate() {
            let at = format!("{at}/paths/{index}");
            if covers_identity(path) {
                self.report_invalid(
                    &at,
                    "an object's identity cannot be ignored",
                    "name the fields below it",
                );
            } else if !path.starts_with('/') || path.ends_with('/') {
                self.report_invalid(
                    &at,
                    "this is not a JSON pointer",
                    "write it as in /spec/replicas, with ~1 for a `/` in a key",
                );
            }
        }
    }

    fn check_promotion(&mut self, promotion: &Promotion) {
        if let Some(soak) = &promotion.soak {
            self.report_if_err("/spec/promotion/soak", parse_duration(soak));
        }
        if promotion.after.is_empty() {
            if promotion.soak.is_some() || !promotion.variables.is_empty() {
                self.report_invalid(
                    "/spec/promotion",
                    "`soak` and `variables` need `after`",
                    "name the environments that go first",
                );
            }
            if promotion.propose {
                self.warn_no_effect("/spec/promotion", "propose", "without `after`");
            }
        }
        for (index, window) in promotion.windows.iter().enumerate() {
            self.check_window(&format!("/spec/promotion/windows/{index}"), window);
        }
    }

    fn check_window(&mut self, at: &str, window: &Window) {
        self.check_cron(&format!("{at}/schedule"), Some(&window.schedule));
        self.check_time_zone(&format!("{at}/timezone"), window.timezone.as_deref());
        match parse_duration(&window.duration) {
            Ok(duration) if duration.is_zero() => {
                self.report_invalid(at, "this window is never open", "give it a duration")
            }
            Ok(_) => {}
            Err(error) => self.report(&format!("{at}/duration"), error),
        }
    }
}

/// Returns whether a JSON pointer covers a field that identifies a Kubernetes object.
fn covers_identity(path: &str) -> bool {
    let segments: Vec<&str> = path.split('/').collect();
    matches!(
        segments[..],
        ["", "" | "*" | "apiVersion" | "kind", ..] | ["", "metadata"] | ["", "metadata", "*" | "name" | "namespace"]
    )
}
