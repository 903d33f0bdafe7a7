//! Addresses the scalars in a chart's objects, in such a way that a scalar has the same address in every rendering.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::Json;
use crate::base::json::text;
use crate::base::text::{plain, pointer_segment};
use crate::provider::kubernetes::render::decode_base64;

/// The address of a scalar. It does not depend on the order of documents or of list items.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Location {
    /// The object's label: `KIND/NAME`, or `KIND/NAMESPACE/NAME` outside the release's namespace. An object with a
    /// generated name is labelled `KIND#NUMBER` instead.
    pub object: String,
    /// The keys down to the scalar, joined with `/`. A list item's key is its `name`, or `*` if it has none.
    pub field: String,
}

impl Location {
    pub fn has_generated_name(&self) -> bool {
        !self.object.contains('/')
    }

    pub fn is_in_secret(&self) -> bool {
        self.object.split(['/', '#']).next() == Some("Secret")
    }

    pub fn is_secret_data(&self) -> bool {
        self.is_in_secret() && self.field.starts_with("data/")
    }

    /// Returns the name by which a plan lists the value and `helm.renew` selects it, such as `Secret/db/password`.
    pub fn value_name(&self) -> String {
        let field = self.field.strip_prefix("data/").unwrap_or(&self.field);
        format!("{}/{field}", self.object)
    }

    fn child(&self, key: &str) -> Self {
        let field = if self.field.is_empty() {
            key.to_owned()
        } else {
            format!("{}/{key}", self.field)
        };
        Self {
            object: self.object.clone(),
            field,
        }
    }
}

/// A scalar in one rendering.
pub struct Leaf {
    /// The index of the scalar's object in the rendering.
    pub object_index: usize,
    /// The JSON pointer to the scalar in its object.
    pub pointer: String,
    pub value: Json,
}

/// The scalars of one rendering. Those in the unnamed items of a list share a location.
pub type Leaves = BTreeMap<Location, Vec<Leaf>>;

/// How a scalar stores its text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Plain,
    Base64,
}

impl Encoding {
    /// Returns the scalar's text. Returns `None` if base64 is expected and the scalar does not decode to text.
    pub fn text_of(self, scalar: &Json) -> Option<String> {
        match self {
            Self::Plain => Some(plain(scalar)),
            Self::Base64 => decode_base64(text(scalar)),
        }
    }
}

/// Labels objects so that an object has the same label in every rendering, even if its name is generated.
pub struct ObjectLabeller {
    release_namespace: String,
    /// The names that every sample rendering has. Any other name has generated text in it.
    stable_names: BTreeSet<String>,
}

impl ObjectLabeller {
    /// Learns which names are stable by comparing the `real` rendering with other renderings of the same inputs.
    pub fn new(real: &[Json], other_renderings: &[&[Json]], release_namespace: &str) -> Self {
        let names_in = |objects: &[Json]| -> BTreeSet<String> {
            objects
                .iter()
                .map(|object| qualified_name(object, release_namespace))
                .collect()
        };
        let mut stable_names = names_in(real);
        for objects in other_renderings {
            stable_names = &stable_names & &names_in(objects);
        }
        Self {
            release_namespace: release_namespace.to_owned(),
            stable_names,
        }
    }

    /// Returns the label of each object.
    ///
    /// An object with a generated name is labelled by its kind and position. That is not reliable enough to keep its
    /// text, but it is enough to mask it.
    pub fn labels(&self, objects: &[Json]) -> Vec<String> {
        let mut generated_names_by_kind: BTreeMap<&str, usize> = BTreeMap::new();
        let mut labels = Vec::new();
        for object in objects {
            let name = qualified_name(object, &self.release_namespace);
            if self.stable_names.contains(&name) {
                labels.push(name);
            } else {
                let kind = text(&object["kind"]);
                let count = generated_names_by_kind.entry(kind).or_default();
                labels.push(format!("{kind}#{count}"));
                *count += 1;
            }
        }
        labels
    }

    /// Returns the scalars of those objects whose labels are in `wanted_labels`.
    pub fn leaves(&self, objects: &[Json], wanted_labels: &BTreeSet<String>) -> Leaves {
        let mut leaves = Leaves::new();
        for (index, label) in self.labels(objects).into_iter().enumerate() {
            if wanted_labels.contains(&label) {
                let root = Location {
                    object: label,
                    field: String::new(),
                };
                collect_leaves(&objects[index], index, root, String::new(), &mut leaves);
            }
        }
        leaves
    }
}

/// Returns `KIND/NAME`, with the namespace in between if it is not the release's.
fn qualified_name(object: &Json, release_namespace: &str) -> String {
    let kind = text(&object["kind"]);
    let name = text(&object["metadata"]["name"]);
    match object["metadata"]["namespace"].as_str() {
        Some(namespace) if namespace != release_namespace && !namespace.is_empty() => {
            format!("{kind}/{namespace}/{name}")
        }
        _ => format!("{kind}/{name}"),
    }
}

/// Adds every scalar in `value`, apart from nulls, to `leaves`. `location` and `pointer` say where `value` is.
fn collect_leaves(value: &Json, object_index: usize, location: Location, pointer: String, leaves: &mut Leaves) {
    match value {
        Json::Object(entries) => {
            for (key, child) in entries {
                let child_pointer = format!("{pointer}/{}", pointer_segment(key));
                collect_leaves(child, object_index, location.child(key), child_pointer, leaves);
            }
        }
        Json::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                let key = item["name"].as_str().unwrap_or("*");
                collect_leaves(
                    item,
                    object_index,
                    location.child(key),
                    format!("{pointer}/{index}"),
                    leaves,
                );
            }
        }
        Json::Null => {}
        _ => leaves.entry(location).or_default().push(Leaf {
            object_index,
            pointer,
            value: value.clone(),
        }),
    }
}
