//! What a resource's expressions read, and where each is written.

use crate::base::{Anchor, Diagnostic, Json};
use crate::expr::{Reference, Syntax, Template};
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
    let template = Template::may_be_in(text).then(|| Template::parse_checked(text, Syntax::Spec).ok()).flatten();
    let references = template.iter().flat_map(Template::references);
    references.map(|(_, reference)| Read { reference: reference.clone(), place: Place::Spec(at()) }).collect()
}

pub fn in_json(json: &Json, at: &dyn Fn() -> Anchor) -> Vec<Read<'static>> {
    match json {
        Json::String(text) => in_text(text, at),
        Json::Array(items) => {
            items.iter().enumerate().flat_map(|(index, item)| in_json(item, &|| at().child(index))).collect()
        }
        Json::Object(map) => map.iter().flat_map(|(key, item)| in_json(item, &|| at().child(key))).collect(),
        _ => Vec::new(),
    }
}
