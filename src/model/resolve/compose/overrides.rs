//! Finds the Override specs that apply to a resource on the environment's target.

use super::Composer;
use crate::base::json::text;
use crate::base::text::wildcard;
use crate::base::{Code, Diagnostic, Json};
use crate::model::catalog::OWN_SOURCE;
use crate::model::plan::ResolvedOverride;
use crate::model::resolve::references::{self, LocatedReference};
use crate::model::resolve::targets::{errors_in_specs, target_labels};
use crate::model::source::{Layout, Source};
use crate::model::spec::{Body, Kind, Labels, Override, OverrideFormat, Placement, ResourceEntry, Selector};

/// The label under which an Override's label selector sees a resource's name.
const RESOURCE_NAME_LABEL: &str = "rafay.dev/name";

impl<'a> Composer<'_, 'a> {
    /// Returns the Overrides that apply to a resource, ordered by name, and appends their references to `references`.
    ///
    /// `labels` are the labels of the spec that defines the resource, which is usually its template.
    pub(super) fn find_overrides(
        &mut self,
        entry: &ResourceEntry,
        labels: &Labels,
        resource_source: &Source,
        references: &mut Vec<LocatedReference<'a>>,
    ) -> Vec<ResolvedOverride<Json>> {
        if self.environment.is_none() {
            return Vec::new();
        }
        let catalog = self.resolver.catalog;
        // An Override with errors might select this resource, and deploying without it would undo its changes.
        self.diagnostics
            .extend(errors_in_specs(catalog, Kind::Override, self.project));

        let mut overlays = Vec::new();
        for declared in catalog.branch.of_kind(Kind::Override) {
            let spec = &declared.spec;
            let Body::Override(body) = &spec.body else {
                continue;
            };
            let applies = catalog.is_visible(&spec.id, self.project)
                && selects_resource(body, entry, labels)
                && self.selects_target(body);
            if !applies {
                continue;
            }

            // A source that was not fetched may turn out to be a chart.
            let format_fits = body.r#type == OverrideFormat::Yaml
                || resource_source.layout() == Layout::Chart
                || resource_source.unfetched;
            if !format_fits {
                if names_resource_exactly(body) {
                    let message = format!(
                        "{} has Helm values, and the resource `{}` is not a chart",
                        spec.id, entry.name
                    );
                    let error = Diagnostic::error(Code::InvalidOverride, message).help("for patches, set `type: Yaml`");
                    self.report(error.at(spec.origin.at("/spec/resource")));
                }
                continue;
            }

            self.used_targets_and_overrides.insert(spec.id.clone());
            self.other_specs.insert(spec.origin.clone());
            let values = body.values.clone().unwrap_or_default();
            references.extend(references::in_override_values(&values, &|| {
                spec.origin.at("/spec/values")
            }));
            let source = declared.sources.get(OWN_SOURCE);
            if let Some(source) = source {
                references.extend(references::in_source(source));
            }
            overlays.push(ResolvedOverride {
                name: spec.id.path(),
                format: body.r#type,
                by_name: names_resource_exactly(body),
                values,
                source: source.cloned(),
            });
        }
        overlays
    }

    /// Returns whether an Override's `placement` includes the environment's target.
    fn selects_target(&self, body: &Override) -> bool {
        let Some(placement) = &body.placement else {
            return true;
        };
        let Some(target) = self.roots.get("target") else {
            return true;
        };
        let declared_labels = serde_json::from_value(target["labels"].clone()).unwrap_or_default();
        let labels = target_labels(text(&target["name"]), &declared_labels);
        has_placement_labels(placement, &labels) && matches_label_selector(placement.selector.as_deref(), &labels)
    }
}

/// Returns whether `labels` has every key that the placement lists. If a key is listed several times, any one of the
/// listed values is enough.
fn has_placement_labels(placement: &Placement, labels: &Labels) -> bool {
    placement.labels.iter().all(|required| {
        let Some(actual) = labels.get(&required.key) else {
            return false;
        };
        placement
            .labels
            .iter()
            .filter(|listed| listed.key == required.key)
            .any(|listed| listed.value.as_ref().is_none_or(|value| value == actual))
    })
}

/// Returns whether an Override selects a resource. Its name pattern may match the entry or the entry's template.
fn selects_resource(body: &Override, entry: &ResourceEntry, labels: &Labels) -> bool {
    let Some(selector) = &body.resource.selector else {
        return true;
    };
    if let Some(pattern) = &selector.name
        && !wildcard(pattern, &entry.name)
        && !wildcard(pattern, entry.refers_to())
    {
        return false;
    }
    let mut labels = labels.clone();
    labels.insert(RESOURCE_NAME_LABEL.to_owned(), entry.name.clone());
    matches_label_selector(selector.selector.as_deref(), &labels)
}

/// Returns whether an Override names its resource without a wildcard. It is an error if such an Override has no effect.
fn names_resource_exactly(body: &Override) -> bool {
    let name = body
        .resource
        .selector
        .as_ref()
        .and_then(|selector| selector.name.as_deref());
    name.is_some_and(|name| !name.contains('*'))
}

/// Returns whether `labels` match a selector such as `tier=gold`. An absent selector matches everything.
fn matches_label_selector(selector: Option<&str>, labels: &Labels) -> bool {
    match selector {
        Some(text) => Selector::parse(text).is_ok_and(|selector| selector.matches(labels)),
        None => true,
    }
}
