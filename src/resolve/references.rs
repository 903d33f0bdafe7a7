//! What a resource's expressions read, and where each is written.

use crate::base::{Anchor, Diagnostic, Json};
use crate::expr::{Condition, Reference, Syntax, Template};
use crate::plan::{Bound, HELM_VALUES};
use crate::source::{Mention, Source};

pub struct Read<'a> {
    pub reference: Reference,
    place: Place<'a>,
}

enum Place<'a> {
    Spec(Anchor),
    Source(&'a Source, &'a Mention),
}

impl Read<'_> {
    pub fn moved_to(self, at: &Anchor) -> Self {
        Self { place: Place::Spec(at.clone()), ..self }
    }

    pub fn blame(&self, diagnostic: Diagnostic) -> Diagnostic {
        match &self.place {
            Place::Spec(anchor) => diagnostic.at(anchor.clone()),
            Place::Source(source, mention) => source.place(mention, diagnostic),
        }
    }
}

pub fn in_source(source: &Source) -> impl Iterator<Item = Read<'_>> {
    source
        .mentions
        .iter()
        .map(|mention| Read { reference: mention.reference.clone(), place: Place::Source(source, mention) })
}

pub fn in_text(text: &str, at: &dyn Fn() -> Anchor) -> Vec<Read<'static>> {
    if Template::may_be_in(text) { search(&text.into(), Syntax::Spec, at) } else { Vec::new() }
}

pub fn in_json(json: &Json, at: &dyn Fn() -> Anchor) -> Vec<Read<'static>> {
    search(json, Syntax::Spec, at)
}

pub fn in_bound(bound: &Bound, definition: &dyn Fn() -> Anchor) -> Vec<Read<'static>> {
    let at = || definition().child("value");
    let choices = bound.choices.iter().flat_map(|choices| &choices.values);
    in_json(&bound.value, &at).into_iter().chain(choices.flat_map(|choice| in_text(choice, &at))).collect()
}

/// `options` has a map of settings under each type's name.
pub fn in_task(options: &Json, at: &Anchor) -> Vec<Read<'static>> {
    let types = options.as_object().into_iter().flatten();
    let settings =
        types.flat_map(|(kind, all)| all.as_object().into_iter().flatten().map(move |(key, value)| (kind, key, value)));
    let settings = settings.filter(|(_, key, _)| !matches!(key.as_str(), "script" | "successCondition"));
    settings.flat_map(|(kind, key, value)| in_json(value, &|| at.child(kind).child(key))).collect()
}

pub fn in_condition(text: &str, at: &Anchor) -> Vec<Read<'static>> {
    let Ok(condition) = Condition::parse_checked(text) else { return Vec::new() };
    let references = condition.references().into_iter().cloned();
    references.map(|reference| Read { reference, place: Place::Spec(at.clone()) }).collect()
}

/// Helm values and patches are read as a source file is.
pub fn in_values(json: &Json, at: &dyn Fn() -> Anchor) -> Vec<Read<'static>> {
    search(json, Syntax::Source, at)
}

fn search(json: &Json, syntax: Syntax, at: &dyn Fn() -> Anchor) -> Vec<Read<'static>> {
    match json {
        Json::String(text) => {
            let template = Template::may_be_in(text).then(|| Template::parse_checked(text, syntax).ok()).flatten();
            let references = template.iter().flat_map(Template::references);
            references.map(|(_, reference)| Read { reference: reference.clone(), place: Place::Spec(at()) }).collect()
        }
        Json::Array(items) => {
            items.iter().enumerate().flat_map(|(index, item)| search(item, syntax, &|| at().child(index))).collect()
        }
        Json::Object(map) => {
            let syntax_of = |key: &str| if key == HELM_VALUES { Syntax::Source } else { syntax };
            map.iter().flat_map(|(key, item)| search(item, syntax_of(key), &|| at().child(key))).collect()
        }
        _ => Vec::new(),
    }
}
