//! HOT's versions, and the intrinsic functions that each has.

use crate::base::Json;

const NEVER: &str = "9999";
pub const FIRST: &str = "2013-05-23";
pub const CONDITIONS: &str = "2016-10-14";

/// Each with the first version that has it, and the first that refuses it.
const FUNCTIONS: [(&str, &str, &str); 9] = [
    ("get_param get_resource get_attr get_file list_join str_replace resource_facade", FIRST, NEVER),
    (
        "Ref Fn::GetAZs Fn::Join Fn::Split Fn::Replace Fn::Base64 Fn::MemberListToMap Fn::ResourceFacade",
        FIRST,
        "2014-10-16",
    ),
    ("Fn::Select", FIRST, "2015-10-15"),
    ("repeat digest", "2015-04-30", NEVER),
    ("str_split", "2015-10-15", NEVER),
    ("map_merge", "2016-04-08", NEVER),
    ("yaql map_replace if", CONDITIONS, NEVER),
    ("filter str_replace_strict", "2017-02-24", NEVER),
    ("make_url list_concat list_concat_unique str_replace_vstrict contains", "2017-09-01", NEVER),
];

const RELEASES: [(&str, &str); 6] = [
    ("newton", CONDITIONS),
    ("ocata", "2017-02-24"),
    ("pike", "2017-09-01"),
    ("queens", "2018-03-02"),
    ("rocky", "2018-08-31"),
    ("wallaby", "2021-04-16"),
];

/// As a date, so that versions compare as text.
pub fn version_of(template: &Json) -> &str {
    let written = template[super::stack::VERSION_KEY].as_str().unwrap_or(FIRST);
    RELEASES.iter().find(|(name, _)| *name == written).map_or(written, |(_, date)| date)
}

pub struct Call<'j> {
    pub name: &'j str,
    pub arguments: &'j Json,
    pub since: &'static str,
    pub until: &'static str,
}

impl<'j> Call<'j> {
    /// In any version.
    pub fn of(json: &'j Json) -> Option<Self> {
        let (name, arguments) = json.as_object().filter(|map| map.len() == 1)?.iter().next()?;
        let (_, since, until) = FUNCTIONS.iter().find(|(names, ..)| names.split(' ').any(|known| known == name))?;
        Some(Self { name, arguments, since, until })
    }

    /// The parameter, resource or condition that it starts from.
    pub fn subject(&self) -> Option<&'j str> {
        self.arguments.as_str().or(self.arguments[0].as_str()).filter(|name| !crate::source::stands_in(name))
    }

    pub fn reads_resource(&self) -> bool {
        matches!(self.name, "get_resource" | "get_attr")
    }
}

/// Whether it could turn out to be any value.
pub fn is_open(json: &Json) -> bool {
    Call::of(json).is_some() || json.as_str().is_some_and(crate::source::stands_in)
}

/// Each call in `json`, with its pointer and whether it is inside an `if`.
pub fn calls<'j>(json: &'j Json, at: String, is_optional: bool, found: &mut Vec<(Call<'j>, String, bool)>) {
    let call = Call::of(json);
    let is_inner_optional = is_optional || call.as_ref().is_some_and(|call| call.name == "if");
    found.extend(call.map(|call| (call, at.clone(), is_optional)));
    for (key, inner) in crate::base::json::children(json) {
        calls(inner, format!("{at}/{}", crate::base::text::pointer_segment(&key)), is_inner_optional, found);
    }
}
