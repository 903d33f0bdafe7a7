//! Finds the source line that a field of a rendered object came from.

use super::{Reader, Source};
use crate::base::json::text;
use crate::base::text::wildcard;
use crate::base::{Anchor, Diagnostic, Json, Origin, Position};
use crate::yaml::{self, Node};

impl Source {
    /// Places a fault at `pointer` in the document that best fits `object`. Kustomize may have renamed the object, and
    /// a patch may hold the field.
    pub fn blame(&self, reader: &Reader<'_>, object: &Json, pointer: &str, fault: Diagnostic) -> Diagnostic {
        let (kind, name) = (text(&object["kind"]), text(&object["metadata"]["name"]));
        let mut best: Option<((bool, bool, usize), Anchor, Position)> = None;
        for (path, file) in self.files.iter().filter(|(path, _)| path.is_yaml_or_json()) {
            let parse = |bytes: &[u8]| yaml::parse(&yaml::decode(bytes).ok()?, reader.limits).ok();
            let Some(documents) = reader.read(self, path, file).ok().and_then(|bytes| parse(&bytes)) else { continue };
            for (document, root) in documents.iter().enumerate() {
                for (prefix, node) in objects_in(root).filter(|(_, node)| node.text_at("kind") == Some(kind)) {
                    let written =
                        node.get("metadata").and_then(|metadata| metadata.text_at("name")).unwrap_or_default();
                    let is_exact = wildcard(&without_parameters(written), name);
                    let holds_it = node.to_json().is_ok_and(|json| {
                        json.pointer(pointer).is_some_and(|value| {
                            object
                                .pointer(pointer)
                                .is_none_or(|rendered| rendered.is_string() == value.is_string() || !prefix.is_empty())
                        })
                    });
                    let score = (holds_it, is_exact, written.len());
                    if (is_exact || name.contains(written)) && best.as_ref().is_none_or(|(best, ..)| score > *best) {
                        let origin = Origin { file: path.clone(), blob: file.blob, document };
                        best = Some((score, origin.at(format!("{prefix}{pointer}")), node.locate(pointer)));
                    }
                }
            }
        }
        match best {
            None => fault,
            // With placeholders, the file as it is written does not parse.
            Some((_, anchor, at)) if self.placeholders.is_some() => fault.at(anchor).position(at),
            Some((_, anchor, _)) => fault.at(anchor),
        }
    }
}

/// A document, and the objects in it if it is a list or a Template, each with its pointer.
fn objects_in(root: &Node) -> impl Iterator<Item = (String, &Node)> {
    let inner = ["items", "objects"].into_iter().flat_map(|key| {
        let items = root.get(key).map(Node::items).unwrap_or_default();
        items.iter().enumerate().map(move |(index, item)| (format!("/{key}/{index}"), item))
    });
    [(String::new(), root)].into_iter().chain(inner)
}

fn without_parameters(name: &str) -> String {
    let mut parts = name.split("${");
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |all, part| all + "*" + part.rsplit_once('}').map_or("", |(_, rest)| rest))
}
