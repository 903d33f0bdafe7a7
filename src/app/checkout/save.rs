//! Writes edits to the working tree. Nothing is written until every one has worked.

use std::path::Path;

use super::{Checkout, read_with_state};
use crate::app::select;
use crate::base::{Diagnostic, Result};
use crate::git::{Mirror, Rewrite};
use crate::revise::{self, Editor};
use crate::run::Services;
use crate::view::Report;

pub async fn promote(services: &Services, mirror: &Mirror, checkout: Checkout, name: &str) -> Result<Report> {
    let root = checkout.root.clone();
    let reading = read_with_state(services, mirror, checkout).await?;
    let (generation, mut editor) = (&reading.taken.generation, Editor::new(reading.blobs.clone()));
    let id = select(generation, &[name.to_owned()])?.pop_first().unwrap_or_else(|| name.to_owned().into());
    let upstreams = generation.blueprint(&id).into_iter().flat_map(|blueprint| blueprint.promoted_after());
    let histories = upstreams.map(|other| services.store.releases(&other)).collect::<Result<Vec<_>>>()?;
    let (mut report, found) = match revise::promote(&reading.taken, &id, &histories, &mut editor)? {
        Ok(notice) => (save(&root, editor)?, Vec::from_iter(notice)),
        Err(errors) => (Report::default(), errors),
    };
    report.add(found);
    Ok(report)
}

pub fn save(root: &Path, editor: Editor) -> Result<Report> {
    let (edits, files) = editor.finish();
    for Rewrite { path, new, .. } in files {
        let at = root.join(path.as_str());
        let write = || {
            let real = at.canonicalize()?;
            let temporary = tempfile::NamedTempFile::new_in(real.parent().unwrap_or(root))?;
            std::fs::write(&temporary, new)?;
            std::fs::set_permissions(&temporary, real.metadata()?.permissions())?;
            temporary.persist(real).map(drop).map_err(|error| error.error)
        };
        write().map_err(|error| Diagnostic::io("write", &at, error))?;
    }
    Ok(Report { edited: Some(edits), ..Report::default() })
}
