//! Chooses among the copies of an object that a chart renders more than once, with the same result as Helm.

use std::collections::BTreeMap;

use super::output::Document;
use crate::base::{Code, Diagnostic};
use crate::model::source::is_unresolved;
use crate::model::spec::KubernetesOptions;
use crate::provider::kubernetes::hooks;
use crate::provider::kubernetes::render::object_id;

/// Which of two copies of an object is applied.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Winner {
    First,
    Last,
}

/// Puts the CRDs before the other documents, and keeps one copy of each object. Warns of copies that differ.
///
/// Helm installs the first copy of a CRD and skips the others. It applies each copy of any other object in turn, so the
/// last one wins.
pub fn merge(
    crds: Vec<Document>,
    other_documents: impl Iterator<Item = Document>,
    options: &KubernetesOptions,
    warnings: &mut Vec<Diagnostic>,
) -> Vec<Document> {
    let crds = crds.into_iter().map(|crd| (crd, Winner::First));
    let other_documents = other_documents.map(|document| (document, Winner::Last));
    let mut merged: Vec<Document> = Vec::new();
    let mut index_by_id = BTreeMap::new();
    for (document, winner) in crds.chain(other_documents) {
        let id = object_id(&document.object, options);
        // Hooks may share an id, and ids with a placeholder in them may differ once the real values are known.
        if hooks::events(&document.object).is_some() || is_unresolved(&id) {
            merged.push(document);
            continue;
        }
        let Some(&index) = index_by_id.get(&id) else {
            index_by_id.insert(id, merged.len());
            merged.push(document);
            continue;
        };
        let first = &mut merged[index];
        if first.object != document.object {
            warnings.push(differing_copies_warning(&id, first, &document, winner));
        }
        if winner == Winner::Last {
            *first = document;
        }
    }
    merged
}

fn differing_copies_warning(id: &str, first: &Document, last: &Document, winner: Winner) -> Diagnostic {
    let applied = match winner {
        Winner::First => &first.template,
        Winner::Last => &last.template,
    };
    let message = format!(
        "{id} is in both `{}` and `{}`, and they differ",
        first.template, last.template
    );
    Diagnostic::warning(Code::DuplicateObject, message).help(format!("the one in `{applied}` is applied"))
}
