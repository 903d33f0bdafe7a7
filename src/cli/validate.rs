use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use notify::{RecursiveMode, Watcher};
use tokio::sync::Notify;

use super::args::Format;
use super::{Context, Exit};
use crate::app::checkout::{self, Checkout};
use crate::base::text::count;
use crate::base::{Diagnostic, RepoPath, Result, Severity};
use crate::view::{self, Report};

/// One save makes several events.
const SETTLE: Duration = Duration::from_millis(100);

pub async fn run(
    context: &Context,
    paths: &[PathBuf],
    base: Option<String>,
    schema_only: bool,
    watch: bool,
) -> Result<Exit> {
    let changed = Arc::new(Notify::new());
    let _watcher = watch.then(|| watcher(paths, changed.clone())).transpose()?;
    loop {
        let (report, checked) = match check(context, paths, &base, schema_only).await {
            Err(error) if watch => (Report { diagnostics: error.into(), ..Report::default() }, "nothing".into()),
            result => result?,
        };
        let number = |severity| report.diagnostics.iter().filter(|found| found.severity == severity).count();
        let verdict = format!(
            "{checked} checked: {}, {}\n",
            count(number(Severity::Error), "error"),
            count(number(Severity::Warning), "warning")
        );
        match context.output.format {
            // Here the diagnostics are the data.
            Format::Text => context.output.write(&(view::diagnostics_text(&report.diagnostics) + &verdict)),
            _ => context.output.print(&report, String::new),
        }
        if !watch || context.shutdown.run_until_cancelled(changed.notified()).await.is_none() {
            return Ok(Exit::of_errors(&report));
        }
        while tokio::time::timeout(SETTLE, changed.notified()).await.is_ok() && !context.shutdown.is_cancelled() {}
    }
}

async fn check(
    context: &Context,
    paths: &[PathBuf],
    base: &Option<String>,
    schema_only: bool,
) -> Result<(Report, String)> {
    let setup = context.options.resolve(false)?;
    if schema_only {
        return checkout::validate_documents(paths, &setup.config.limits)
            .map(|(report, files)| (report, count(files, "file")));
    }
    let mut groups: Vec<(Checkout, Vec<RepoPath>)> = Vec::new();
    for path in paths {
        let (checkout, within) = Checkout::around(path, base.clone())?;
        match groups.iter_mut().find(|(known, _)| *known == checkout) {
            Some((_, paths)) => paths.push(within),
            None => groups.push((checkout, vec![within])),
        }
    }
    let (mut all, mut specs) = (Report::default(), 0);
    for (checkout, paths) in groups {
        let (report, checked) = checkout::validate(&setup, checkout, &paths, &context.shutdown).await?;
        (all.commit, specs) = (report.commit, specs + checked);
        all.versions.extend(report.versions);
        all.add(report.diagnostics);
    }
    Ok((all, count(specs, "spec")))
}

/// A watch on a file dies at its first save by rename, so whole folders are watched.
fn watcher(paths: &[PathBuf], changed: Arc<Notify>) -> Result<notify::RecommendedWatcher> {
    let is_ours = |path: &PathBuf| !path.components().any(|part| part.as_os_str() == ".git");
    let on_event = move |event: notify::Result<notify::Event>| {
        if event.is_ok_and(|event| !event.kind.is_access() && event.paths.iter().any(is_ours)) {
            changed.notify_one();
        }
    };
    let mut watcher =
        notify::recommended_watcher(on_event).map_err(|error| Diagnostic::io("watch", Path::new("."), error))?;
    for path in paths {
        let root = Checkout::around(path, None)?.0.root;
        watcher.watch(&root, RecursiveMode::Recursive).map_err(|error| Diagnostic::io("watch", &root, error))?;
    }
    Ok(watcher)
}
