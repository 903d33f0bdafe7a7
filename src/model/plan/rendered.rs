//! Defines a rendering: the objects and files that a provider makes from a resource's inputs and would apply.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::diff::mask_secret_data;
use super::{Action, Change, MaskedDiff};
use crate::base::{Diagnostic, Digest, Json, Redactor};

/// The objects and files that would be applied. Secrets in a rendering are not masked, so it must be stored encrypted.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Rendered {
    #[serde(rename = "pieces")]
    pub items: Vec<RenderedItem>,
    /// The values in the rendering that were decrypted or generated.
    pub secrets: Vec<String>,
    /// The ids of the objects whose names were derived from a secret, or `None` if that is not known.
    #[serde(default)]
    pub secret_ids: Option<BTreeSet<String>>,
    /// The generated values, by their location in the rendering. The next rendering reuses them.
    pub generated: BTreeMap<String, Vec<String>>,
    /// The `message` of an OpenShift Template.
    pub message: Option<String>,
    /// The release data of a Helm chart. It is `None` for other sources, and for a stored rendering that lacks it.
    #[serde(default)]
    pub release: Option<ChartRelease>,
    /// Whether no apply of the resource has ever completed. If so, the next rendering is still a first install.
    #[serde(skip)]
    pub never_completed: bool,
    #[serde(skip)]
    pub refresh_failure: Option<RefreshFailure>,
    #[serde(skip)]
    pub warnings: Vec<Diagnostic>,
}

/// Says that a stored rendering is out of date and could not be refreshed.
#[derive(Clone)]
pub struct RefreshFailure {
    /// The ids of the objects that must not be applied from the stored rendering.
    pub ids: BTreeSet<String>,
    pub error: Diagnostic,
}

/// What Helm would keep in its record of a release, together with what the chart's next rendering needs. Objects are
/// identified by `RenderedItem::id`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ChartRelease {
    pub revision: u32,
    pub is_upgrade: bool,
    /// The objects that come from a `crds/` folder.
    pub crds: BTreeSet<String>,
    /// The release's own objects that the chart reads with `lookup`, each with the digest of what the lookup last
    /// found.
    pub looked_up: BTreeMap<String, Option<Digest>>,
    /// For each generated value, a digest of everything other than randomness that went into it.
    #[serde(rename = "recipes")]
    pub generator_inputs: BTreeMap<String, Digest>,
    /// The value of the `helm.renew` option at the time of this rendering.
    pub renew: BTreeMap<String, String>,
    /// The names of the generated values that were carried over from the previous rendering.
    #[serde(rename = "kept")]
    pub kept_values: BTreeSet<String>,
    /// The objects in which a generated value changes, for any reason.
    #[serde(rename = "renewed")]
    pub renewed_objects: BTreeSet<String>,
    /// The objects that lose a generated value although nobody asked for that. A change to one waits for approval.
    #[serde(rename = "replaced")]
    pub objects_losing_values: BTreeSet<String>,
}

impl Rendered {
    /// Returns each Kubernetes object with its id. Files are left out.
    pub fn objects(&self) -> impl Iterator<Item = (&String, &Json)> {
        self.items
            .iter()
            .filter_map(|item| Some((&item.id, item.content.as_object()?)))
    }

    /// Returns the Kubernetes objects. Files are left out.
    pub fn into_objects(self) -> impl Iterator<Item = Json> {
        self.items.into_iter().filter_map(|item| match item.content {
            Content::Object(object) => Some(object),
            Content::File { .. } => None,
        })
    }
}

impl FromIterator<RenderedItem> for Rendered {
    fn from_iter<I: IntoIterator<Item = RenderedItem>>(items: I) -> Self {
        Self {
            items: items.into_iter().collect(),
            ..Self::default()
        }
    }
}

/// One object or file of a rendering.
#[derive(Clone, Serialize, Deserialize)]
pub struct RenderedItem {
    pub id: String,
    pub content: Content,
    /// The template file of the chart that produced this object.
    #[serde(skip)]
    pub template: Option<String>,
}

impl RenderedItem {
    /// Creates a text file that is not executable.
    pub fn text_file(id: impl Into<String>, text: String) -> Self {
        Self {
            id: id.into(),
            content: Content::File {
                bytes: text.into_bytes().into(),
                executable: false,
            },
            template: None,
        }
    }

    /// Returns the item as JSON with its secrets masked. A binary file is described by its size.
    pub fn masked(&self, redactor: &Redactor) -> Json {
        match &self.content {
            Content::Object(object) => redactor.redact_json(&mask_secret_data(object, None)),
            Content::File { bytes, .. } => match str::from_utf8(bytes) {
                Ok(text) => json!({"path": self.id, "content": redactor.redact_value(text)}),
                Err(_) => json!({"path": self.id, "bytes": bytes.len()}),
            },
        }
    }
}

/// The content of a rendered item.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Content {
    /// A Kubernetes object.
    Object(Json),
    File {
        bytes: Arc<[u8]>,
        executable: bool,
    },
}

impl Content {
    /// Compares two versions of an item. `None` stands for an item that does not exist.
    pub fn diff(before: Option<&Self>, after: Option<&Self>, redactor: &Redactor) -> MaskedDiff {
        let old_bytes = before.and_then(Self::file_bytes);
        let new_bytes = after.and_then(Self::file_bytes);
        if old_bytes.is_none() && new_bytes.is_none() {
            return MaskedDiff::of_objects(
                before.and_then(Self::as_object),
                after.and_then(Self::as_object),
                redactor,
            );
        }
        let diff = MaskedDiff::of_bytes(old_bytes.unwrap_or_default(), new_bytes.unwrap_or_default(), redactor);
        match (
            before.and_then(Self::is_executable),
            after.and_then(Self::is_executable),
        ) {
            (Some(false), Some(true)) => diff.with_note("becomes executable", redactor),
            (Some(true), Some(false)) => diff.with_note("is no longer executable", redactor),
            _ => diff,
        }
    }

    fn as_object(&self) -> Option<&Json> {
        match self {
            Self::Object(object) => Some(object),
            Self::File { .. } => None,
        }
    }

    fn file_bytes(&self) -> Option<&[u8]> {
        match self {
            Self::File { bytes, .. } => Some(bytes),
            Self::Object(_) => None,
        }
    }

    /// Returns whether a file is executable, or `None` for an object.
    fn is_executable(&self) -> Option<bool> {
        match self {
            Self::File { executable, .. } => Some(*executable),
            Self::Object(_) => None,
        }
    }
}

/// Returns the changes between two renderings, ordered by id. An offline plan uses this in place of asking a target.
pub fn diff_renderings(before: &[RenderedItem], after: &[RenderedItem], redactor: &Redactor) -> Vec<Change> {
    #[derive(Default)]
    struct Versions<'a> {
        old: Option<&'a Content>,
        new: Option<&'a Content>,
    }

    let mut versions_by_id: BTreeMap<&str, Versions<'_>> = BTreeMap::new();
    for item in before {
        versions_by_id.entry(&item.id).or_default().old = Some(&item.content);
    }
    for item in after {
        versions_by_id.entry(&item.id).or_default().new = Some(&item.content);
    }

    let mut changes = Vec::new();
    for (id, Versions { old, new }) in versions_by_id {
        if old == new {
            continue;
        }
        let action = match (old, new) {
            (None, _) => Action::Create,
            (_, None) => Action::Delete,
            _ => Action::Update,
        };
        let masked_id = redactor.redact_value(id);
        let diff = Content::diff(old, new, redactor);
        changes.push(Change::new(action, masked_id, diff, Digest::default()));
    }
    changes
}
