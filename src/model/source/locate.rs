//! Finds the place in a source folder that a field of a rendered object came from.
//!
//! The result is a best guess, because kustomize may have renamed the object, and a patch may have set the field.

use super::{Reader, Source, SourceFile};
use crate::base::json::text;
use crate::base::text::wildcard;
use crate::base::yaml::{self, Node};
use crate::base::{Anchor, Diagnostic, Json, Origin, Position, RepoPath};

/// An object as it is written in a source file.
struct WrittenObject<'n> {
    node: &'n Node,
    /// The JSON pointer of the object in its document. It is empty unless the object is in a List or a Template.
    pointer: String,
}

/// How well a written object matches the rendered object. The fields are compared in order, and greater is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Score {
    has_field: bool,
    has_same_name: bool,
    /// Of several names that are part of the rendered name, the longest is the most likely original.
    name_length: usize,
}

struct BestMatch {
    score: Score,
    anchor: Anchor,
    position: Position,
}

impl Source {
    /// Points `diagnostic` at the source of the field at `pointer` in the rendered `object`. Returns the diagnostic
    /// unchanged if no written object matches.
    pub fn locate_field(
        &self,
        reader: &Reader<'_>,
        object: &Json,
        pointer: &str,
        diagnostic: Diagnostic,
    ) -> Diagnostic {
        let Some(best) = self.find_best_match(reader, object, pointer) else {
            return diagnostic;
        };
        let diagnostic = diagnostic.at(best.anchor);
        if self.placeholders.is_some() {
            // An anchor gets its line by parsing the file as it is in Git, which placeholders make impossible.
            diagnostic.position(best.position)
        } else {
            diagnostic
        }
    }

    /// Searches every YAML and JSON file. Of equally good matches, the first wins.
    fn find_best_match(&self, reader: &Reader<'_>, object: &Json, pointer: &str) -> Option<BestMatch> {
        let mut best: Option<BestMatch> = None;
        for (path, file) in self.files.iter().filter(|(path, _)| path.is_yaml_or_json()) {
            let documents = self.read_documents(reader, path, file).unwrap_or_default();
            for (document_index, document) in documents.iter().enumerate() {
                for written in written_objects(document) {
                    let Some(score) = written.score(object, pointer) else {
                        continue;
                    };
                    if best.as_ref().is_none_or(|best| score > best.score) {
                        let origin = Origin::new(path, file.blob, document_index);
                        best = Some(BestMatch {
                            score,
                            anchor: origin.at(format!("{}{pointer}", written.pointer)),
                            position: written.node.locate(pointer),
                        });
                    }
                }
            }
        }
        best
    }

    fn read_documents(&self, reader: &Reader<'_>, path: &RepoPath, file: &SourceFile) -> Option<Vec<Node>> {
        let bytes = reader.read(self, path, file).ok()?;
        let text = yaml::decode(&bytes).ok()?;
        yaml::parse(&text, reader.limits).ok()
    }
}

impl WrittenObject<'_> {
    /// Rates this object as the source of a field of `rendered`. Returns `None` if its kind or name rules it out.
    fn score(&self, rendered: &Json, field_pointer: &str) -> Option<Score> {
        if self.node.text_at("kind") != Some(text(&rendered["kind"])) {
            return None;
        }
        let rendered_name = text(&rendered["metadata"]["name"]);
        let metadata = self.node.get("metadata");
        let written_name = metadata
            .and_then(|metadata| metadata.text_at("name"))
            .unwrap_or_default();
        let has_same_name = wildcard(&parameters_to_wildcards(written_name), rendered_name);
        // kustomize renames an object by adding a prefix or a suffix.
        if !has_same_name && !rendered_name.contains(written_name) {
            return None;
        }
        Some(Score {
            has_field: self.has_field(rendered, field_pointer),
            has_same_name,
            name_length: written_name.len(),
        })
    }

    /// Returns whether this object sets the field, to a value that could have become the rendered value.
    fn has_field(&self, rendered: &Json, field_pointer: &str) -> bool {
        let Ok(written) = self.node.to_json() else {
            return false;
        };
        let Some(written_value) = written.pointer(field_pointer) else {
            return false;
        };
        let Some(rendered_value) = rendered.pointer(field_pointer) else {
            return true;
        };
        // In a Template, a string such as `${{REPLICAS}}` can become a value of any type.
        let may_be_in_template = !self.pointer.is_empty();
        may_be_in_template || written_value.is_string() == rendered_value.is_string()
    }
}

/// Returns the document itself, followed by the objects in it if it is a List or a Template.
fn written_objects(document: &Node) -> Vec<WrittenObject<'_>> {
    let mut objects = vec![WrittenObject {
        node: document,
        pointer: String::new(),
    }];
    for key in ["items", "objects"] {
        let items = document.get(key).map(Node::items).unwrap_or_default();
        for (index, node) in items.iter().enumerate() {
            let pointer = format!("/{key}/{index}");
            objects.push(WrittenObject { node, pointer });
        }
    }
    objects
}

/// Replaces each Template parameter in a name, such as `${NAME}`, with `*`.
fn parameters_to_wildcards(name: &str) -> String {
    let mut pieces = name.split("${");
    let mut pattern = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        pattern.push('*');
        if let Some((_, after_parameter)) = piece.rsplit_once('}') {
            pattern += after_parameter;
        }
    }
    pattern
}
