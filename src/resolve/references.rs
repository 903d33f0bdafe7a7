//! What a resource's expressions read, and where each is written.

use crate::base::{Anchor, Diagnostic, Json};
use crate::expr::{Reference, Syntax, Template};
use crate::source::{Mention, Source};

/// The key in `providerOptions` below which values keep their types and their nulls.
pub const HELM_VALUES: &str = "values";

pub struct Read<'a> {
    pub reference: Reference,
    place: Place<'a>,
}

enum Place<'a> {
    Spec(Anchor),
    Source(&'a Source, &'a Mention),
}

impl Read<'_> {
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
