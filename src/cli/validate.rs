//! The command `validate`, including its `--watch` loop.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use notify::{Event, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;

use super::args::{Format, ValidateArgs};
use super::{Context, Exit};
use crate::app::checkout::{self, Checkout};
use crate::base::text::count;
use crate::base::{Diagnostic, RepoPath, Result, Severity};
use crate::view::{self, Report};

/// Saving a file causes several events, so validation waits until there has been none for this long.
const DEBOUNCE: Duration = Duration::from_millis(100);

/// The result of validating once.
struct Validation {
    report: Report,
    /// What was checked, such as "3 specs".
    checked: String,
}

pub async fn run(context: &Context, args: &ValidateArgs) -> Result<Exit> {
    if args.watch {
        return validate_on_each_change(context, args).await;
    }
    let validation = validate(context, args).await?;
    print(context, &validation);
    Ok(Exit::from_errors(&validation.report))
}

/// Validates now and after each change to a file, until interrupted. The exit code is that of the last validation.
async fn validate_on_each_change(context: &Context, args: &ValidateArgs) -> Result<Exit> {
    let changed = Arc::new(Notify::new());
    let _watcher = watch_checkouts(&args.paths, changed.clone())?;
    loop {
        // An error must not end the loop, since the next edit may fix it.
        let validation = validate(context, args).await.unwrap_or_else(|error| Validation {
            report: Report {
                diagnostics: error.into(),
                ..Report::default()
            },
            checked: "nothing".into(),
        });
        print(context, &validation);

        let was_interrupted = context.shutdown.run_until_cancelled(changed.notified()).await.is_none();
        if was_interrupted {
            return Ok(Exit::from_errors(&validation.report));
        }
        loop {
            let changed_again = tokio::time::timeout(DEBOUNCE, changed.notified()).await.is_ok();
            if !changed_again || context.shutdown.is_cancelled() {
                break;
            }
        }
    }
}

async fn validate(context: &Context, args: &ValidateArgs) -> Result<Validation> {
    let setup = context.options.resolve_without_binding()?;
    if args.schema_only {
        let (report, file_count) = checkout::validate_documents(&args.paths, &setup.config.limits)?;
        let checked = count(file_count, "file");
        return Ok(Validation { report, checked });
    }

    let mut combined = Report::default();
    let mut total_specs = 0;
    for (checkout, paths) in group_by_checkout(args)? {
        let (report, spec_count) = checkout::validate(&setup, checkout, &paths, &context.shutdown).await?;
        total_specs += spec_count;
        combined.commit = report.commit;
        combined.versions.extend(report.versions);
        combined.add_diagnostics(report.diagnostics);
    }
    Ok(Validation {
        report: combined,
        checked: count(total_specs, "spec"),
    })
}

/// Groups the paths by the checkout that they are in, so that each checkout is loaded only once.
fn group_by_checkout(args: &ValidateArgs) -> Result<Vec<(Checkout, Vec<RepoPath>)>> {
    let mut groups: Vec<(Checkout, Vec<RepoPath>)> = Vec::new();
    for path in &args.paths {
        let (checkout, path_in_checkout) = Checkout::locate(path, args.base.clone())?;
        match groups
            .iter_mut()
            .find(|(group_checkout, _)| *group_checkout == checkout)
        {
            Some((_, paths)) => paths.push(path_in_checkout),
            None => groups.push((checkout, vec![path_in_checkout])),
        }
    }
    Ok(groups)
}

fn print(context: &Context, validation: &Validation) {
    let Validation { report, checked } = validation;
    if context.output.format != Format::Text {
        context.output.print(report, String::new);
        return;
    }
    let count_of = |severity| {
        let diagnostics = report.diagnostics.iter();
        diagnostics.filter(|diagnostic| diagnostic.severity == severity).count()
    };
    let errors = count(count_of(Severity::Error), "error");
    let warnings = count(count_of(Severity::Warning), "warning");
    // The diagnostics are this command's result, so they go to stdout.
    let diagnostics = view::diagnostics_text(&report.diagnostics);
    context
        .output
        .write_stdout(&format!("{diagnostics}{checked} checked: {errors}, {warnings}\n"));
}

/// Notifies `changed` whenever a file changes in a checkout that contains one of `paths`.
///
/// Whole folders are watched, because a watch on one file ends when an editor saves by renaming another over it.
fn watch_checkouts(paths: &[PathBuf], changed: Arc<Notify>) -> Result<RecommendedWatcher> {
    let on_event = move |event: notify::Result<Event>| {
        if event.is_ok_and(|event| is_edit(&event)) {
            changed.notify_one();
        }
    };
    let mut watcher =
        notify::recommended_watcher(on_event).map_err(|error| Diagnostic::io("watch", Path::new("."), error))?;
    for path in paths {
        let root = Checkout::containing(path, None)?.root;
        watcher
            .watch(&root, RecursiveMode::Recursive)
            .map_err(|error| Diagnostic::io("watch", &root, error))?;
    }
    Ok(watcher)
}

/// Whether the event is a change to a file outside `.git`.
fn is_edit(event: &Event) -> bool {
    let is_in_git_folder = |path: &Path| path.components().any(|component| component.as_os_str() == ".git");
    !event.kind.is_access() && event.paths.iter().any(|path| !is_in_git_folder(path))
}
