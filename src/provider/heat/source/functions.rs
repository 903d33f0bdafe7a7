//! The versions of the HOT format, and the intrinsic functions that each version has.

use super::stack::VERSION_KEY;
use crate::base::Json;
use crate::base::json::children;
use crate::base::text::pointer_segment;
use crate::model::source::is_unresolved;

// A version is a date, so versions can be compared as text.
const FIRST_VERSION: &str = "2013-05-23";
/// The first version that has conditions.
pub const CONDITIONS_VERSION: &str = "2016-10-14";

/// The OpenStack release names that a template may use in place of a date.
const RELEASES: [(&str, &str); 6] = [
    ("newton", CONDITIONS_VERSION),
    ("ocata", "2017-02-24"),
    ("pike", "2017-09-01"),
    ("queens", "2018-03-02"),
    ("rocky", "2018-08-31"),
    ("wallaby", "2021-04-16"),
];

/// Returns a template's version as a date.
pub fn version_of(template: &Json) -> &str {
    let version = template[VERSION_KEY].as_str().unwrap_or(FIRST_VERSION);
    match RELEASES.iter().find(|(release, _)| *release == version) {
        Some((_, date)) => date,
        None => version,
    }
}

/// Returns the first version that has a function, or `None` if no version has it.
fn version_that_added(function: &str) -> Option<&'static str> {
    let version = match function {
        "get_param" | "get_resource" | "get_attr" | "get_file" | "list_join" | "str_replace" | "resource_facade" => {
            FIRST_VERSION
        }
        _ if version_that_removed(function).is_some() => FIRST_VERSION,
        "repeat" | "digest" => "2015-04-30",
        "str_split" => "2015-10-15",
        "map_merge" => "2016-04-08",
        "yaql" | "map_replace" | "if" => CONDITIONS_VERSION,
        "filter" | "str_replace_strict" => "2017-02-24",
        "make_url" | "list_concat" | "list_concat_unique" | "str_replace_vstrict" | "contains" => "2017-09-01",
        _ => return None,
    };
    Some(version)
}

/// Returns the first version that rejects a function. Only the functions that came from CloudFormation were removed.
pub fn version_that_removed(function: &str) -> Option<&'static str> {
    match function {
        "Ref"
        | "Fn::GetAZs"
        | "Fn::Join"
        | "Fn::Split"
        | "Fn::Replace"
        | "Fn::Base64"
        | "Fn::MemberListToMap"
        | "Fn::ResourceFacade" => Some("2014-10-16"),
        "Fn::Select" => Some("2015-10-15"),
        _ => None,
    }
}

/// A call of an intrinsic function, which is written as a map with the function's name as its only key.
pub struct Call<'j> {
    pub name: &'j str,
    pub arguments: &'j Json,
    /// The first version that has the function.
    pub added_in: &'static str,
}

impl<'j> Call<'j> {
    /// Returns the call if `json` calls a function that exists in any version.
    pub fn parse(json: &'j Json) -> Option<Self> {
        let map = json.as_object().filter(|map| map.len() == 1)?;
        let (name, arguments) = map.iter().next()?;
        Some(Self {
            name,
            arguments,
            added_in: version_that_added(name)?,
        })
    }

    /// Returns the first argument, which names a parameter, resource, condition or file. Returns `None` if that
    /// argument is not literal text.
    pub fn target(&self) -> Option<&'j str> {
        let name = self.arguments.as_str().or(self.arguments[0].as_str())?;
        if is_unresolved(name) { None } else { Some(name) }
    }

    pub fn reads_resource(&self) -> bool {
        matches!(self.name, "get_resource" | "get_attr")
    }
}

/// Returns whether a value could turn out to be anything, because it is a function call or unresolved text.
pub fn is_unknown(json: &Json) -> bool {
    Call::parse(json).is_some() || json.as_str().is_some_and(is_unresolved)
}

/// A call, and where it is written.
pub struct CallSite<'j> {
    pub call: Call<'j>,
    /// The JSON pointer of the map that makes the call.
    pub pointer: String,
    /// Whether the call is inside an `if`, so that Heat may never evaluate it.
    pub is_conditional: bool,
}

/// Returns every call in `json`, each before the calls in its arguments. `pointer` is the JSON pointer of `json`.
pub fn find_calls<'j>(json: &'j Json, pointer: &str) -> Vec<CallSite<'j>> {
    fn visit<'j>(json: &'j Json, pointer: &str, mut is_conditional: bool, sites: &mut Vec<CallSite<'j>>) {
        if let Some(call) = Call::parse(json) {
            let is_if = call.name == "if";
            sites.push(CallSite {
                call,
                pointer: pointer.to_owned(),
                is_conditional,
            });
            is_conditional |= is_if;
        }
        for (key, child) in children(json) {
            let child_pointer = format!("{pointer}/{}", pointer_segment(&key));
            visit(child, &child_pointer, is_conditional, sites);
        }
    }
    let mut sites = Vec::new();
    visit(json, pointer, false, &mut sites);
    sites
}
