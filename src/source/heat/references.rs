//! Whether each function is one that the template's version has, and names something that exists.

use std::collections::BTreeSet;

use super::check::Checker;
use super::functions::{CONDITIONS, Call, calls, is_open, version_of};
use super::stack::is_address;
use super::types::TYPES;
use crate::base::json::{entries, items};
use crate::base::text::suggest;
use crate::base::{Diagnostic, Json};
use crate::source::stands_in;

const PSEUDO_PARAMETERS: [&str; 3] = ["OS::stack_name", "OS::stack_id", "OS::project_id"];

impl Checker<'_> {
    /// Returns the resources that it certainly needs.
    pub(super) fn references(&mut self, body: &Json, at: &str) -> BTreeSet<String> {
        let (mut all, mut needs, version) = (Vec::new(), BTreeSet::new(), version_of(self.document));
        calls(body, at.to_owned(), false, &mut all);
        let is_condition = at.starts_with("/conditions/");
        for (call, at, is_optional) in all {
            let at = format!("{at}/{}", call.name);
            if version >= call.until {
                let error =
                    Diagnostic::error("invalid-template", format!("`{}` was removed in {}", call.name, call.until));
                self.report(&at, error.help("use HOT's own functions, such as `get_resource` and `list_join`"));
            } else if version < call.since {
                let message = format!("before version {}, Heat takes `{}` for an ordinary key", call.since, call.name);
                self.report(
                    &at,
                    Diagnostic::warning("invalid-template", message).help("raise `heat_template_version`"),
                );
            } else if is_condition && !["get_param", "yaql", "contains"].contains(&call.name) {
                let error = Diagnostic::error("invalid-template", format!("a condition cannot use `{}`", call.name));
                self.report(&at, error.help("it can read parameters only"));
            } else {
                needs.extend(self.call(&call, &at).filter(|_| !is_optional));
            }
        }
        let depends_on = &body["depends_on"];
        for name in items(depends_on).iter().chain([depends_on]).filter_map(Json::as_str) {
            needs
                .extend(self.exists(&format!("{at}/depends_on"), ("resource", "resources"), name).then(|| name.into()));
        }
        for key in ["condition", "external_id"].into_iter().filter(|key| !is_condition && body.get(key).is_some()) {
            match body[key].as_str().filter(|_| key == "condition") {
                _ if version < CONDITIONS => self.too_old(&format!("{at}/{key}"), &format!("`{key}`"), CONDITIONS),
                Some(name) => _ = self.exists(&format!("{at}/{key}"), ("condition", "conditions"), name),
                None => {}
            }
        }
        needs
    }

    /// Returns the resource that it reads.
    fn call(&mut self, call: &Call<'_>, at: &str) -> Option<String> {
        let is_well_formed = match call.name {
            _ if is_open(call.arguments) && call.name != "get_file" => true,
            "get_attr" => items(call.arguments).len() > usize::from(version_of(self.document) < "2015-10-15"),
            "get_param" => call.arguments.is_string() || !items(call.arguments).is_empty(),
            "get_resource" | "get_file" => call.arguments.is_string(),
            _ => true,
        };
        if !is_well_formed {
            let help = if call.name == "get_attr" { "write `[RESOURCE, ATTRIBUTE]`" } else { "give it one name" };
            self.report(
                at,
                Diagnostic::error("invalid-template", format!("`{}` cannot take this", call.name)).help(help),
            );
            return None;
        }
        let name = call.subject()?;
        match call.name {
            "get_param" if !PSEUDO_PARAMETERS.contains(&name) => _ = self.exists(at, ("parameter", "parameters"), name),
            "if" => _ = self.exists(at, ("condition", "conditions"), name),
            "get_file" => self.refuse_address(at, name),
            _ if call.reads_resource() && self.exists(at, ("resource", "resources"), name) => {
                call.arguments[1].as_str().into_iter().for_each(|attribute| self.attribute(at, name, attribute));
                return Some(name.to_owned());
            }
            _ => {}
        }
        None
    }

    pub(super) fn refuse_address(&mut self, at: &str, name: &str) {
        if is_address(name) {
            let error =
                Diagnostic::error("unsupported", "a file at a URL could change with no commit, so it is not used");
            self.report(at, error.help("commit the file, and give its path"));
        }
    }

    fn attribute(&mut self, at: &str, resource: &str, attribute: &str) {
        let kind = self.stack.type_of(self.document, resource, &self.document["resources"][resource]);
        let outputs =
            self.stack.nested(&kind).filter(|_| !attribute.starts_with("resource.") && attribute != "OS::stack_id");
        let known =
            outputs.as_ref().map(|nested| &nested["outputs"]).or(TYPES.get(&kind).map(|own| &own.json["x-attributes"]));
        if let Some(known) =
            known.filter(|known| known.get(attribute).is_none() && attribute != "show" && !stands_in(attribute))
        {
            let known: Vec<&str> = entries(known).map(|(name, _)| name.as_str()).collect();
            let error = Diagnostic::error("unknown-reference", format!("`{resource}` has no attribute `{attribute}`"));
            self.report(at, error.help(suggest(attribute, known.iter().copied(), "correct it")));
        }
    }
}
