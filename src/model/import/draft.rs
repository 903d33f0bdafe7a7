//! Defines a draft: what one object of another tool becomes, before it has a name and a file.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::fields::Fields;
use super::follow::FollowedTag;
use super::own_objects::Tool;
use super::{Folder, Rendering, own_objects};
use crate::base::text::list;
use crate::base::{Diagnostic, Json, json};

const MAX_NAMES_IN_NOTE: usize = 12;

/// How well an object has come over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "ImportStatus")]
pub enum Status {
    /// The same objects come out.
    Exact,
    /// Something has no equivalent, or could not be read. The notes say what.
    NeedsWork,
    /// Nothing was written for it.
    Skipped,
}

#[derive(Clone, Default)]
pub struct Draft {
    /// Names the original object. It is the same in every import, so that a later one finds the spec again.
    pub from: String,
    /// The name for the Environment, if no other has it.
    pub name: String,
    /// The names to use otherwise, in order of preference.
    pub other_names: Vec<String>,
    /// The folder below the spec folder. Only a repository with several clusters has such folders.
    pub group: Option<String>,
    pub target: Option<Target>,
    /// If there are none, the draft has an entry in the report and no Environment.
    pub resources: Vec<Resource>,
    pub restraint: Restraint,
    pub drift_ignore: Vec<Json>,
    pub env_vars: BTreeMap<String, String>,
    pub followed_tags: Vec<FollowedTag>,
    pub notes: Notes,
    pub is_skipped: bool,
    /// Whether the draft stands for no object in Git, and has nothing to report.
    pub is_unlisted: bool,
    /// The index of the draft whose object deploys this one's.
    pub parent: Option<usize>,
    /// Whether the original counts as ready only when what it deploys is ready.
    pub waits_for_children: bool,
    /// Whether its Environment is known to become ready before those of its children exist.
    pub is_ready_alone: bool,
    /// The indexes of the drafts that must be ready first.
    pub depends_on: Vec<usize>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    pub name: String,
    pub connection: String,
    /// The user that the original acts as.
    pub impersonate: Option<String>,
}

#[derive(Clone)]
pub struct Resource {
    pub provider: &'static str,
    pub folder: Option<Folder>,
    /// The provider's options.
    pub options: Json,
}

impl Resource {
    pub fn kubernetes(folder: Option<Folder>, options: Json) -> Self {
        Self {
            provider: "kubernetes",
            folder,
            options,
        }
    }
}

/// The ways in which the original holds back. The Environment must not be bolder.
#[derive(Clone, Copy, Default)]
pub struct Restraint {
    pub waits_for_approval: bool,
    pub leaves_drift: bool,
    /// Whether the objects stay when the original is deleted.
    pub orphans: bool,
}

#[derive(Clone, Default)]
pub struct Notes {
    /// What keeps the draft from being exact.
    pub problems: Vec<String>,
    /// What the user should know, although the same objects come out.
    pub remarks: Vec<String>,
    /// Whether the config file needs keys to decrypt files.
    pub needs_sops_keys: bool,
}

impl Notes {
    pub fn problem(&mut self, text: impl Into<String>) {
        add_once(&mut self.problems, text.into());
    }

    pub fn remark(&mut self, text: impl Into<String>) {
        add_once(&mut self.remarks, text.into());
    }

    pub fn error(&mut self, error: &Diagnostic) {
        self.problem(describe(error));
    }

    /// Names the settings in `harmless` that are set, which do not change what is deployed. Every other setting that has
    /// not been read becomes a problem.
    pub fn finish(&mut self, mut fields: Fields, harmless: &[&str]) {
        let unused = fields.take_all(harmless);
        if !unused.is_empty() {
            self.remark(format!(
                "not carried over, with no effect on the objects: {}",
                names(&unused)
            ));
        }
        let unread = fields.unread();
        if !unread.is_empty() {
            self.problem(format!("trueup has no equivalent of {}", names(&unread)));
        }
    }
}

fn add_once(texts: &mut Vec<String>, text: String) {
    if !texts.contains(&text) {
        texts.push(text);
    }
}

fn names(names: &[String]) -> String {
    list(names.iter().map(|name| format!("`{name}`")), usize::MAX)
}

/// Formats an error as one note.
pub fn describe(error: &Diagnostic) -> String {
    let place = error.place().map(|place| format!("{place}: ")).unwrap_or_default();
    let help = error.help.as_ref().map(|help| format!("; {help}")).unwrap_or_default();
    format!("{place}{}{help}", error.message.lines().next().unwrap_or_default())
}

impl Draft {
    pub fn new(from: String, name: &str) -> Self {
        Self {
            from,
            name: name.to_owned(),
            ..Self::default()
        }
    }

    /// Returns the entry for a file that seems to have another tool's objects, and does not parse.
    pub fn unreadable(error: &Diagnostic) -> Self {
        let mut draft = Self::new(error.file.clone().unwrap_or_default(), "");
        draft.skip(describe(error));
        draft
    }

    /// Gives up on the object, and says why.
    pub fn skip(&mut self, reason: impl Into<String>) {
        self.is_skipped = true;
        self.resources.clear();
        self.notes = Notes::default();
        self.notes.problem(reason);
    }

    pub fn status(&self) -> Status {
        if self.is_skipped {
            Status::Skipped
        } else if self.notes.problems.is_empty() {
            Status::Exact
        } else {
            Status::NeedsWork
        }
    }

    /// Adds a Kubernetes resource that leaves out the other tool's own objects. If its rendering is known and has
    /// nothing else, the resource is not added.
    pub fn add_resource(&mut self, mut resource: Resource, rendering: Option<&Rendering>, tool: Tool) {
        let objects = rendering.map_or(&[][..], |rendering| &rendering.objects);
        resource.options["skip"] = own_objects::filters_for(objects, tool);
        let (left_out, deployed): (Vec<&Json>, Vec<&Json>) =
            objects.iter().partition(|object| own_objects::is_own_object(object));
        let unimported: BTreeSet<String> = left_out
            .iter()
            .filter(|object| !own_objects::has_own_entry(object))
            .map(|object| {
                format!(
                    "{} `{}`",
                    json::text(&object["kind"]),
                    json::text(&object["metadata"]["name"])
                )
            })
            .collect();
        if !unimported.is_empty() {
            let unimported = list(unimported, MAX_NAMES_IN_NOTE);
            self.notes
                .remark(format!("left out, as part of the other tool: {unimported}"));
        }
        if let Some(rendering) = rendering {
            self.note_rendering(rendering);
        }
        if left_out.is_empty() || !deployed.is_empty() {
            self.resources.push(resource);
        }
    }

    fn note_rendering(&mut self, rendering: &Rendering) {
        if let Some(file) = &rendering.file_with_expression {
            self.notes.problem(format!(
                "`{file}` has text that trueup reads as an expression; write `$$(` there once the other tool has stopped"
            ));
        }
        if rendering.is_encrypted {
            self.notes.needs_sops_keys = true;
            self.notes
                .remark("it has files that SOPS has encrypted; put their keys in the config file");
        }
        for warning in rendering.warnings.iter().take(MAX_NAMES_IN_NOTE) {
            self.notes.remark(describe(warning));
        }
    }
}

/// Sets an option unless its value is null, false or empty, which keeps the specs short.
pub fn set_option(options: &mut Json, path: &[&str], value: impl Into<Json>) {
    let value = value.into();
    if !json::is_empty(&value) && value != false {
        json::set(options, path, value);
    }
}
