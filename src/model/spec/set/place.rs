//! Finds the file or list entry that a value of a set's Environment came from, so that a command can edit it there.

use super::Combination;
use super::fill::{Resolved, child};
use crate::base::Origin;
use crate::base::yaml::{Content, Node, Step};

/// An edit to one of a combination's items.
pub struct ItemEdit<'a> {
    combination: &'a Combination,
    /// The generator's name, followed by the keys and indexes within its item.
    reference: Vec<String>,
    /// The rest of the path to the value, if the reference gives a map or a list.
    rest: Vec<Step<'a>>,
    /// The text to write. It lacks any part of the Environment's value that the set puts around the reference.
    pub value: String,
}

impl Combination {
    /// Returns whether the Environment's value at `path`, which starts below its `spec`, is made from an item.
    pub fn has_reference_at(&self, path: &[Step<'_>]) -> bool {
        let written = self.written_at(path);
        written.is_some_and(|(node, _)| !self.filler().references_in(node).is_empty())
    }

    /// Follows `path` in the set's `environment` as far as that has maps and lists, and returns the rest of the path too.
    fn written_at<'p, 's>(&self, path: &'p [Step<'s>]) -> Option<(&Node, &'p [Step<'s>])> {
        let filler = self.filler();
        let mut node = self.pattern()?.get("spec")?;
        let mut rest = path;
        while let (Content::Map(_) | Content::List(_), [step, after @ ..]) = (&node.content, rest) {
            let has_name = |item: &&Node, name: &str| {
                let filled = filler.fill(item, "", &mut Vec::new());
                filled.text().or(filled.text_at("name")) == Some(name)
            };
            node = match *step {
                Step::Key(key) => node.get(key)?,
                Step::Named(name) => node.items().iter().find(|item| has_name(item, name))?,
                Step::Index(index) => node.items().get(index)?,
            };
            rest = after;
        }
        Some((node, rest))
    }

    /// Returns the edit that gives the Environment `value` at `path`, which starts below its `spec`.
    ///
    /// Returns `None` if the value does not come from an item that can be edited.
    pub fn item_edit<'a>(&'a self, path: &[Step<'a>], value: &str) -> Option<ItemEdit<'a>> {
        let filler = self.filler();
        let (node, rest) = self.written_at(path)?;
        let text = node.text()?;
        let edit_through = |reference: Resolved<'_>| {
            self.items[&reference.path[0]].place.as_ref()?;
            let before = filler.fill_text(&text[..reference.range.start]).ok()?;
            let after = filler.fill_text(&text[reference.range.end..]).ok()?;
            Some(ItemEdit {
                combination: self,
                reference: reference.path,
                rest: rest.to_vec(),
                value: value.strip_prefix(&before)?.strip_suffix(&after)?.to_owned(),
            })
        };
        filler.resolve_all(text).ok()?.into_iter().rev().find_map(edit_through)
    }
}

impl ItemEdit<'_> {
    /// Returns the document to edit, and the path from its root.
    pub fn place(&self) -> Option<(&Origin, Vec<Step<'_>>)> {
        let item = &self.combination.items[&self.reference[0]];
        let place = item.place.as_ref()?;
        let mut path = Vec::new();
        if let Some(generator) = &place.list_of {
            path.extend(["spec", "each", generator, "list"].map(Step::Key));
        }
        path.extend(place.index.map(Step::Index));
        let mut node = &item.values;
        for key in &self.reference[1..] {
            path.push(match node.content {
                Content::List(_) => Step::Index(key.parse().ok()?),
                _ => Step::Key(key),
            });
            node = child(node, key)?;
        }
        path.extend(&self.rest);
        Some((&place.origin, path))
    }

    /// Returns whether the Environment of a combination reads the value that this edit changes.
    pub fn affects(&self, other: &Combination) -> bool {
        let generator = &self.reference[0];
        let has_same_item = other
            .items
            .get(generator)
            .is_some_and(|item| item.digest == self.combination.items[generator].digest);
        let references = other.pattern().map(|pattern| other.filler().references_in(pattern));
        other.set == self.combination.set
            && has_same_item
            && references
                .into_iter()
                .flatten()
                .any(|reference| reference.path == self.reference)
    }
}
