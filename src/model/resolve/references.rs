//! Finds the references in expressions, such as `var.size`, and remembers where each one is written.
//!
//! Most text has no expression, so the functions take a closure that builds the anchor only when one is needed.
//! Expressions that do not parse are skipped, because the spec's reader has already reported them.

use crate::base::expr::{Condition, Reference, Syntax, Template};
use crate::base::json::entries;
use crate::base::{Anchor, Diagnostic, Json};
use crate::model::plan::{HELM_VALUES, ResolvedVariable};
use crate::model::source::{ReferenceSite, Source};

/// A reference, with the place where it is written.
pub struct LocatedReference<'a> {
    pub reference: Reference,
    location: Location<'a>,
}

enum Location<'a> {
    Spec(Anchor),
    SourceFile(&'a Source, &'a ReferenceSite),
}

impl LocatedReference<'_> {
    fn in_spec(reference: &Reference, anchor: Anchor) -> Self {
        Self {
            reference: reference.clone(),
            location: Location::Spec(anchor),
        }
    }

    /// Returns the same reference, to be reported at `anchor`.
    pub fn moved_to(self, anchor: &Anchor) -> Self {
        Self {
            reference: self.reference,
            location: Location::Spec(anchor.clone()),
        }
    }

    /// Points a diagnostic at the place where the reference is written.
    pub fn locate(&self, diagnostic: Diagnostic) -> Diagnostic {
        match &self.location {
            Location::Spec(anchor) => diagnostic.at(anchor.clone()),
            Location::SourceFile(source, mention) => source.point_at(mention, diagnostic),
        }
    }

    /// Returns `NAME` if the reference starts with `var.NAME`.
    pub fn variable_name(&self) -> Option<&str> {
        self.reference.under("var")
    }

    /// Returns `NAME` if the reference starts with `resource.NAME`.
    pub fn resource_name(&self) -> Option<&str> {
        self.reference.under("resource")
    }
}

/// Returns the references in the files of a source folder.
pub fn in_source(source: &Source) -> impl Iterator<Item = LocatedReference<'_>> {
    source.reference_sites.iter().map(|mention| LocatedReference {
        reference: mention.reference.clone(),
        location: Location::SourceFile(source, mention),
    })
}

/// Returns the references in one string of a spec.
pub fn in_text(text: &str, anchor: &dyn Fn() -> Anchor) -> Vec<LocatedReference<'static>> {
    search_text(text, Syntax::Spec, anchor)
}

/// Returns the references in every string of a part of a spec.
pub fn in_json(json: &Json, anchor: &dyn Fn() -> Anchor) -> Vec<LocatedReference<'static>> {
    search_json(json, Syntax::Spec, anchor)
}

/// Returns the references in an Override's Helm values or patches, which use the expression syntax of source files.
pub fn in_override_values(json: &Json, anchor: &dyn Fn() -> Anchor) -> Vec<LocatedReference<'static>> {
    search_json(json, Syntax::Source, anchor)
}

/// Returns the references in a variable's value and in the choices that the value is restricted to.
pub fn in_bound(bound: &ResolvedVariable, definition_anchor: &dyn Fn() -> Anchor) -> Vec<LocatedReference<'static>> {
    let value_anchor = || definition_anchor().child("value");
    let mut references = in_json(&bound.value, &value_anchor);
    for choice in bound.choices.iter().flat_map(|choices| &choices.values) {
        references.extend(in_text(choice, &value_anchor));
    }
    references
}

/// Returns the references in a task's `options`, which has a map of settings under the name of each task type.
pub fn in_task_options(options: &Json, anchor: &Anchor) -> Vec<LocatedReference<'static>> {
    let mut references = Vec::new();
    for (task_type, settings) in entries(options) {
        for (key, value) in entries(settings) {
            // A script's text is never evaluated, and a condition has a syntax of its own (see `in_condition`).
            if key != "script" && key != "successCondition" {
                references.extend(in_json(value, &|| anchor.child(task_type).child(key)));
            }
        }
    }
    references
}

/// Returns the references in a task's success condition or skip condition.
pub fn in_condition(text: &str, anchor: &Anchor) -> Vec<LocatedReference<'static>> {
    let Ok(condition) = Condition::parse_checked(text) else {
        return Vec::new();
    };
    condition
        .references()
        .into_iter()
        .map(|reference| LocatedReference::in_spec(reference, anchor.clone()))
        .collect()
}

fn search_text(text: &str, syntax: Syntax, anchor: &dyn Fn() -> Anchor) -> Vec<LocatedReference<'static>> {
    if !Template::may_be_in(text) {
        return Vec::new();
    }
    let Ok(template) = Template::parse_checked(text, syntax) else {
        return Vec::new();
    };
    template
        .references()
        .into_iter()
        .map(|(_, reference)| LocatedReference::in_spec(reference, anchor()))
        .collect()
}

fn search_json(json: &Json, syntax: Syntax, anchor: &dyn Fn() -> Anchor) -> Vec<LocatedReference<'static>> {
    let mut references = Vec::new();
    match json {
        Json::String(text) => return search_text(text, syntax, anchor),
        Json::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                references.extend(search_json(item, syntax, &|| anchor().child(index)));
            }
        }
        Json::Object(map) => {
            for (key, value) in map {
                let syntax = if key == HELM_VALUES { Syntax::Source } else { syntax };
                references.extend(search_json(value, syntax, &|| anchor().child(key)));
            }
        }
        Json::Null | Json::Bool(_) | Json::Number(_) => {}
    }
    references
}
