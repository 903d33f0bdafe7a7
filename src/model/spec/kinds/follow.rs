//! The settings that keep an image or a chart at its newest version.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Which versions to keep up with. `trueup update` and the daemon write the newest match into the spec.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("x-may-be-empty" = true))]
pub struct Follow {
    /// A range of semantic versions as Helm reads it, such as `1.x` or `>=1.2 <3`.
    pub range: Option<String>,
    /// A regular expression that a tag must match, such as `^main-(\d+)$`.
    pub pattern: Option<String>,
    /// The part of a tag that is compared, such as `$1` or `$name`. Default: the pattern's first group, or else the tag.
    pub extract: Option<String>,
    /// How tags are compared, if there is no `range`.
    pub order: Option<TagOrder>,
    /// Whether an image's digest is written after its tag. With no `range` or `order`, the tag stays and its digest is
    /// followed.
    pub digest: bool,
    /// For a variable whose value is only a tag, the image that the tag belongs to.
    pub image: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum TagOrder {
    Numeric,
    Alphabetical,
}
