//! Checks an Override spec.

use super::Checker;
use crate::base::{Code, Diagnostic};
use crate::model::spec::{Override, OverrideFormat, Selector};

impl Checker<'_> {
    pub(super) fn check_override(&mut self, body: &Override) {
        let value_sources = [body.values.is_some(), body.values_path.is_some(), body.repo.is_some()];
        if value_sources.into_iter().filter(|is_set| *is_set).count() != 1 {
            self.report_invalid(
                "/spec",
                "an Override needs one of `values`, `valuesPath` and `repo`",
                "give exactly one",
            );
        }
        let resource_class = body.resource.r#type.as_deref().unwrap_or_default();
        if resource_class.ends_with("Setting") {
            let error = Diagnostic::error(Code::Unsupported, "an Override cannot change a resource's settings")
                .help("set `providerOptions` from a variable instead");
            self.report("/spec/resource/type", error);
        }
        if body.r#type == OverrideFormat::Helm && body.values.as_ref().is_some_and(|values| !values.is_object()) {
            self.report_invalid(
                "/spec/values",
                "Helm values must be a map",
                "for patches, set `type: Yaml`",
            );
        }
        if let Some(resources) = &body.resource.selector {
            self.check_label_selector("/spec/resource/selector/selector", resources.selector.as_deref());
        }
        if let Some(placement) = &body.placement {
            self.check_label_selector("/spec/placement/selector", placement.selector.as_deref());
        }
    }

    fn check_label_selector(&mut self, at: &str, selector: Option<&str>) {
        if let Some(selector) = selector {
            self.report_if_err(at, Selector::parse(selector));
        }
    }
}
