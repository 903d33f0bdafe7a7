//! Holds a document to one of the schemas in `schemas/heat` and `schemas/rancher`, with their own keywords.

use std::sync::OnceLock;

use jsonschema::error::ValidationErrorKind;

use super::schema::Fault;
use crate::base::json::{children, entries, items, text};
use crate::base::text::{pointer_segment, suggest};
use crate::base::{Diagnostic, Json};
use crate::spec::explain;

pub struct Published {
    pub json: Json,
    validator: OnceLock<jsonschema::Validator>,
}

impl Published {
    pub fn new(text: &[u8]) -> Self {
        Self::of(serde_json::from_slice(text).expect("a test reads every schema"))
    }

    pub fn of(json: Json) -> Self {
        Self { json, validator: OnceLock::new() }
    }

    /// A value that `is_open` could be anything, and passes.
    pub fn check(&self, value: &Json, is_open: fn(&Json) -> bool) -> Vec<Fault> {
        let mut faults = Vec::new();
        check_keys(&self.json, value, "", is_open, &mut faults);
        let compile = || jsonschema::validator_for(&self.json).expect("a test compiles every schema");
        let errors = self.validator.get_or_init(compile).iter_errors(value).filter(|error| {
            !is_open(error.instance()) && !matches!(error.kind(), ValidationErrorKind::AdditionalProperties { .. })
        });
        faults.extend(errors.map(|error| explain(&error)));
        for (fault, _) in faults.iter_mut().filter(|(fault, _)| fault.message.ends_with("must be text")) {
            fault.help = Some("put it in quotes".into());
        }
        faults
    }
}

/// The schema of what is at `key` in a map or a list. Null if there is none.
pub fn inner<'s>(schema: &'s Json, key: &str) -> &'s Json {
    schema["properties"].get(key).or(schema.get("items")).unwrap_or(&schema["additionalProperties"])
}

fn check_keys(schema: &Json, value: &Json, at: &str, is_open: fn(&Json) -> bool, faults: &mut Vec<Fault>) {
    if !schema.is_object() || is_open(value) {
        return;
    }
    for (key, item) in children(value) {
        let (here, own) = (format!("{at}/{}", pointer_segment(&key)), inner(schema, &key));
        if *own == false && value.is_object() {
            let known = entries(&schema["properties"]).map(|(key, _)| key.as_str()).collect::<Vec<_>>();
            let help = suggest(&key, known.iter().copied(), "remove it, or check its indentation");
            faults.push((Diagnostic::error("unknown-key", format!("unknown key `{key}`")).help(help), here));
            continue;
        }
        if own["deprecated"] == true {
            let warning = Diagnostic::warning("deprecated", format!("`{key}` is deprecated"));
            faults.push((warning.help(text(&own["x-deprecation"])), here.clone()));
        }
        check_keys(own, item, &here, is_open, faults);
    }
    let names = |group: &Json| items(group).iter().map(|name| format!("`{}`", text(name))).collect::<Vec<_>>();
    let set = |group: &Json| {
        items(group).iter().map(|name| &value[text(name)]).filter(|one| !one.is_null()).collect::<Vec<_>>()
    };
    // A function may give nothing.
    let is_certain = |one: &&&Json| !is_open(one) && ***one != "";
    for group in items(&schema["x-exclusive"]).iter().filter(|group| set(group).iter().filter(is_certain).count() > 1) {
        let error = Diagnostic::error("invalid-value", format!("{} exclude each other", names(group).join(" and ")));
        faults.push((error.help("keep one"), format!("{at}/{}", text(&group[1]))));
    }
    for group in items(&schema["x-needs-one"]).iter().filter(|group| value.is_object() && set(group).is_empty()) {
        let error = Diagnostic::error("missing-key", format!("this needs {}", names(group).join(" or ")));
        faults.push((error.help("add one"), at.to_owned()));
    }
}
