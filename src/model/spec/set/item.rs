//! The items that generators give.

use serde_json::json;

use crate::base::yaml::{Content, Node};
use crate::base::{Code, CommitId, Diagnostic, Digest, Json, Origin, RepoPath, Result};
use crate::model::spec::{Allowance, EnvironmentSet, Spec};

/// A slug of this length leaves room for other text in a DNS label.
const MAX_SLUG_CHARS: usize = 40;

/// One value of a generator: a map that `$(each.NAME.KEY)$` reads.
#[derive(Debug)]
pub struct Item {
    /// What names the item in a message.
    pub(super) label: String,
    pub(super) values: Node,
    /// Where the item is written, if `promote` can edit it.
    pub(super) place: Option<ItemPlace>,
    /// Changes whenever the item does, as long as the set itself stays the same.
    pub digest: Digest,
    pub(super) pull: Option<PullSource>,
}

/// The pull request that an item stands for.
#[derive(Clone, Debug)]
pub struct PullSource {
    pub number: u64,
    /// The commit that the Environment's sources are read from.
    pub commit: CommitId,
    pub allow: Allowance,
}

#[derive(Debug)]
pub(super) struct ItemPlace {
    pub origin: Origin,
    /// The generator whose `list` has the item. It is `None` for an item from a file.
    pub list_of: Option<String>,
    /// The item's index in its list. It is `None` for a file that is one map.
    pub index: Option<usize>,
}

impl Item {
    /// Creates an item that trueup has worked out, and that is written nowhere.
    pub fn computed(label: &str, values: &Json) -> Self {
        Self {
            label: label.to_owned(),
            values: Node::from_json(values),
            place: None,
            digest: Digest::of(values),
            pull: None,
        }
    }

    /// Git allows a branch's name to look like an expression, so any character that a name seldom has becomes `-`.
    pub fn of_pull(pull: PullSource, branch: &str) -> Self {
        let branch = branch.replace(|c: char| !c.is_ascii_alphanumeric() && !"._/-".contains(c), "-");
        let slug = branch.to_lowercase().replace(['.', '_', '/'], "-");
        let slug = match slug.trim_matches('-') {
            "" => pull.number.to_string(),
            slug => format!("{slug:.MAX_SLUG_CHARS$}"),
        };
        let values = json!({
            "name": pull.number.to_string(),
            "number": pull.number,
            "slug": slug.trim_end_matches('-'),
            "branch": branch,
            "commit": pull.commit,
            "shortCommit": format!("{:.7}", pull.commit.0),
        });
        let item = Self::computed(&pull.number.to_string(), &values);
        Self {
            pull: Some(pull),
            ..item
        }
    }

    pub fn of_directory(path: &RepoPath) -> Self {
        let values =
            json!({"name": path.name(), "path": path.to_string(), "segments": Vec::from_iter(path.segments())});
        Self::computed(path.as_str(), &values)
    }

    /// Returns the items in the `list` of one of a set's generators.
    pub fn of_list(spec: &Spec, set: &EnvironmentSet, generator: &str) -> Vec<Self> {
        let list = || {
            set.written
                .as_ref()?
                .get("spec")?
                .get("each")?
                .get(generator)?
                .get("list")
        };
        let mut items = Vec::new();
        for (index, entry) in list().map(Node::items).unwrap_or_default().iter().enumerate() {
            let values = match entry.content {
                Content::Scalar(_) => Node::new(Content::Map(vec![(Node::from_text("name"), entry.clone())])),
                _ => entry.clone(),
            };
            items.push(Self {
                label: values.text_at("name").map_or(format!("#{}", index + 1), str::to_owned),
                values,
                place: Some(ItemPlace {
                    origin: spec.origin.clone(),
                    list_of: Some(generator.to_owned()),
                    index: Some(index),
                }),
                digest: Digest::of(&index),
                pull: None,
            });
        }
        items
    }

    /// Returns the items in one document of a file: the document itself if it is a map, or else its entries.
    pub fn of_document(origin: &Origin, document: &Node) -> Result<Vec<Self>> {
        let entries: Vec<(Option<usize>, &Node)> = match &document.content {
            Content::List(entries) => entries
                .iter()
                .enumerate()
                .map(|(index, entry)| (Some(index), entry))
                .collect(),
            _ => vec![(None, document)],
        };
        let file = &origin.file;
        let stem = file.name().rsplit_once('.').map_or(file.name(), |(stem, _)| stem);
        let defaults = json!({
            "name": stem,
            "path": file.as_str(),
            "directory": file.parent().to_string(),
            "segments": Vec::from_iter(file.segments()),
        });
        let mut items = Vec::new();
        for (index, entry) in entries {
            if !matches!(entry.content, Content::Map(_)) {
                let error = Diagnostic::error(Code::WrongType, "a generator's file has a map, or a list of maps");
                return Err(error
                    .help("write `key: value` lines")
                    .at(origin.at(""))
                    .position(entry.at));
            }
            let mut values = Node::from_json(&defaults);
            for (key, value) in entry.entries() {
                values.insert(key.text().unwrap_or_default(), value.clone());
            }
            items.push(Self {
                label: index.map_or(file.to_string(), |index| format!("{file}#{}", index + 1)),
                values,
                place: Some(ItemPlace {
                    origin: origin.clone(),
                    list_of: None,
                    index,
                }),
                digest: Digest::of(&(origin, index)),
                pull: None,
            });
        }
        Ok(items)
    }

    /// Returns the text at a key such as `name` or `labels.tier`. The last key may itself have dots in it.
    pub(super) fn text_at_dotted(&self, dotted_key: &str) -> Option<&str> {
        let mut node = &self.values;
        let mut rest = dotted_key;
        loop {
            if let Some(text) = node.text_at(rest) {
                return Some(text);
            }
            let (key, after) = rest.split_once('.')?;
            node = node.get(key)?;
            rest = after;
        }
    }
}
