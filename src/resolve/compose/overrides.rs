//! The Overrides that apply to a resource on its target.

use super::Composer;
use crate::base::Diagnostic;
use crate::base::json::text;
use crate::base::text::wildcard;
use crate::catalog::{Declared, OWN_SOURCE};
use crate::resolve::targets::labels_of;
use crate::source::{Layout, Source};
use crate::spec::{Body, Kind, Labels, Override, OverrideFormat, ResourceEntry, Selector};

const NAME_LABEL: &str = "rafay.dev/name";

pub(super) struct Chosen<'a> {
    pub declared: &'a Declared,
    pub body: &'a Override,
    /// It names this very resource, so it is a mistake if it changes nothing there.
    pub by_name: bool,
}

impl<'a> Composer<'_, 'a> {
    /// In the order of their names. `labels` are those of the resource's template.
    pub(super) fn overrides(&mut self, entry: &ResourceEntry, labels: &Labels, source: &Source) -> Vec<Chosen<'a>> {
        let (catalog, mut chosen) = (self.resolver.catalog, Vec::new());
        if self.environment.is_none() {
            return chosen;
        }
        // Nobody can tell what an Override with errors selects, and going on without it would undo it.
        let broken =
            catalog.branch.broken.iter().filter(|(id, _)| id.kind == Kind::Override && id.project == self.project);
        self.found.extend(broken.flat_map(|(_, errors)| errors.clone()));
        for declared in catalog.branch.of_kind(Kind::Override) {
            let (spec, Body::Override(body)) = (&declared.spec, &declared.spec.body) else { continue };
            if !catalog.is_visible(&spec.id, self.project) || !selects(body, entry, labels) || !self.is_placed(body) {
                continue;
            }
            let name = body.resource.selector.as_ref().and_then(|selector| selector.name.as_deref());
            let by_name = name.is_some_and(|name| !name.contains('*'));
            if body.r#type == OverrideFormat::Yaml || source.layout() == Layout::Chart || source.unfetched {
                self.relies.insert(spec.id.clone());
                chosen.push(Chosen { declared, body, by_name });
            } else if by_name {
                let message = format!("{} has Helm values, and the resource `{}` is not a chart", spec.id, entry.name);
                let error = Diagnostic::error("invalid-override", message).help("for patches, set `type: Yaml`");
                self.found.push(error.at(spec.origin.at("/spec/resource")));
            }
        }
        chosen
    }

    fn is_placed(&self, body: &Override) -> bool {
        let (Some(placement), Some(target)) = (&body.placement, self.roots.get("target")) else { return true };
        let labels =
            labels_of(text(&target["name"]), &serde_json::from_value(target["labels"].clone()).unwrap_or_default());
        let has = |key: &String| {
            let mut choices = placement.labels.iter().filter(|label| label.key == *key);
            labels
                .get(key)
                .is_some_and(|value| choices.any(|label| label.value.as_ref().is_none_or(|wanted| wanted == value)))
        };
        placement.labels.iter().all(|label| has(&label.key)) && fits(placement.selector.as_deref(), &labels)
    }
}

impl<'a> Chosen<'a> {
    pub fn source(&self) -> Option<&'a std::sync::Arc<Source>> {
        self.declared.sources.get(OWN_SOURCE)
    }
}

fn selects(body: &Override, entry: &ResourceEntry, labels: &Labels) -> bool {
    body.resource.selector.as_ref().is_none_or(|selector| {
        let labels = labels.clone().into_iter().chain([(NAME_LABEL.to_owned(), entry.name.clone())]).collect();
        selector.name.as_deref().is_none_or(|name| wildcard(name, &entry.name) || wildcard(name, entry.refers_to()))
            && fits(selector.selector.as_deref(), &labels)
    })
}

fn fits(selector: Option<&str>, labels: &Labels) -> bool {
    selector.is_none_or(|text| Selector::parse(text).is_ok_and(|selector| selector.matches(labels)))
}
