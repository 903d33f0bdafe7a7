//! Writes what a merge would do, with the most dangerous changes first.

use std::cmp::Reverse;

use super::diffs::collapsed_diffs;
use super::escape::{code, code_block};
use super::{OMISSION_MARKER, section};
use crate::base::text::count;
use crate::base::{Code, Diagnostic, EnvId, Severity};
use crate::model::plan::{Change, count_by_action};
use crate::model::record::State;
use crate::view::{EnvView, Report, ResourceView};

const TRUNCATION_NOTE: &str = "This is cut to fit. To see all of it, check out the branch and run `trueup plan`.\n\n";

/// Whether the environments in a report were planned.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PreviewMode {
    /// The report has each environment's changes.
    Planned,
    /// The commit is not trusted, so the report says which environments would change, but not how.
    Unplanned,
}

/// Returns a plan as Markdown of at most `max_bytes`.
pub fn plan_markdown(report: &Report, mode: PreviewMode, max_bytes: usize) -> String {
    let envs = affected_environments(report);
    let budget = max_bytes.saturating_sub(TRUNCATION_NOTE.len());

    let mut out = format!(
        "### {} {}\n\n",
        status_emoji(report, &envs, mode),
        summary(report, mode)
    );
    out += &section(
        "#### Deletes and replacements\n\n| Action | What | Environment |\n|---|---|---|\n",
        envs.iter().flat_map(|env| destructive_rows(env)),
        budget / 3,
    );
    out += &problems_sections(report, &envs, budget / 4);
    out += &hooks_section(&envs, budget / 8);
    out += &versions_section(report, budget / 16);
    out += &section(
        "#### Environments\n\n| Environment | Changes | After the merge |\n|---|---|---|\n",
        envs.iter().map(|env| environment_row(env, mode)),
        (budget / 4).min(budget.saturating_sub(out.len())),
    );

    let diffs = collapsed_diffs(&envs, budget.saturating_sub(out.len()));
    let is_truncated = diffs.is_truncated || out.contains(OMISSION_MARKER);
    out += &diffs.markdown;
    if is_truncated {
        out += TRUNCATION_NOTE;
    }
    out
}

/// Returns whether `markdown` lists an environment together with every delete and replacement in it. If it does not, a
/// reviewer has not seen enough to approve the environment's plan.
pub fn shows_all_destructive_changes(markdown: &str, env: &EnvView) -> bool {
    let start_of_environment_row = format!("\n| {} |", env_name(env));
    destructive_rows(env).all(|row| markdown.contains(&row)) && markdown.contains(&start_of_environment_row)
}

/// Summarises a plan in one line. The line contains no text from the repository, so it needs no escaping.
pub fn summary(report: &Report, mode: PreviewMode) -> String {
    let envs = affected_environments(report);
    let count_in = |state: State| envs.iter().filter(|env| env.state == state).count();
    let mut clauses = Vec::new();

    let errors = report
        .diagnostics
        .iter()
        .filter(|diagnostic| diagnostic.is_error())
        .count();
    if errors > 0 {
        clauses.push(format!("{} to fix", count(errors, "error")));
    }
    let blocking_hooks = report.blocking_hook_count();
    if blocking_hooks > 0 {
        clauses.push(format!("{} failed", count(blocking_hooks, "check")));
    }
    // If there are errors, they already account for the environments that are held.
    let held = count_in(State::Held);
    let failed = count_in(State::Failed) + if errors == 0 { held } else { 0 };
    if failed > 0 {
        clauses.push(format!("{} cannot be planned", count(failed, "environment")));
    }
    let unplanned = envs.len() - held;
    if mode == PreviewMode::Unplanned && unplanned > 0 {
        clauses.push(format!("{} not planned", count(unplanned, "environment")));
    }
    let changed = envs.iter().filter(|env| env.changes().next().is_some()).count();
    if changed > 0 {
        let totals = totals_in_prose(envs.iter().flat_map(|env| env.changes()));
        clauses.push(format!("{totals} in {}", count(changed, "environment")));
    }
    let waiting = count_in(State::Waiting);
    if waiting > 0 {
        clauses.push(format!("{} will wait", count(waiting, "environment")));
    }
    if envs.iter().flat_map(|env| &env.resources).any(is_deferred) && !has_failures(report) {
        clauses.push("some resources are planned only after others are applied".to_owned());
    }

    if !clauses.is_empty() {
        return clauses.join("; ");
    }
    match report.versions.iter().filter(|version| version.activates).count() {
        0 => "Nothing that runs changes".to_owned(),
        activated => format!("Activates {}; nothing that runs changes", count(activated, "version")),
    }
}

/// Returns whether a resource could not be planned yet, because it depends on a resource that must be applied first.
fn is_deferred(resource: &ResourceView) -> bool {
    resource.state == State::Pending && resource.changes.is_empty() && !resource.message.is_empty()
}

/// Returns the environments that the merge affects: first those with errors, then those with destructive changes, and
/// then the rest from the worst state to the best.
fn affected_environments(report: &Report) -> Vec<&EnvView> {
    let mut envs: Vec<&EnvView> = report
        .environments
        .iter()
        .filter(|env| env.state != State::Success || env.hook_results().next().is_some())
        .collect();
    envs.sort_by_key(|env| Reverse((env.state.is_error(), has_destructive_changes(env), env.state)));
    envs
}

pub fn has_failures(report: &Report) -> bool {
    report.blocking_hook_count() > 0
        || report.diagnostics.iter().any(Diagnostic::is_error)
        || report.environments.iter().any(|env| env.state.is_error())
}

fn has_destructive_changes(env: &EnvView) -> bool {
    env.changes().any(|change| change.action.is_destructive())
}

fn status_emoji(report: &Report, envs: &[&EnvView], mode: PreviewMode) -> &'static str {
    if has_failures(report) {
        "❌"
    } else if mode == PreviewMode::Unplanned {
        "⏸️"
    } else if envs
        .iter()
        .any(|env| env.state == State::Waiting || has_destructive_changes(env))
    {
        "⚠️"
    } else {
        "✅"
    }
}

/// Returns a table row for each delete and replacement in an environment.
fn destructive_rows(env: &EnvView) -> impl Iterator<Item = String> {
    env.changes()
        .filter(|change| change.action.is_destructive())
        .map(|change| {
            format!(
                "| **{}** | {} | {} |\n",
                change.action.verb(),
                code(&change.id),
                env_name(env)
            )
        })
}

/// Returns the section with the errors, followed by the section with the warnings and notices.
fn problems_sections(report: &Report, envs: &[&EnvView], max_bytes: usize) -> String {
    let text_block = |text: &str| code_block("text", text, max_bytes / 4).markdown;
    // A version that the merge would activate has a section of its own.
    let diagnostic_blocks = |severity: Severity| {
        report
            .diagnostics
            .iter()
            .filter(move |diagnostic| diagnostic.severity == severity && diagnostic.code != Code::WillActivate)
            .map(|diagnostic| text_block(&describe_diagnostic(diagnostic)))
    };

    let mut errors: Vec<String> = diagnostic_blocks(Severity::Error).collect();
    for env in envs {
        for resource in env.resources.iter().filter(|resource| resource.state == State::Failed) {
            errors.push(text_block(&format!(
                "{}, resource {}: {}",
                env.id(),
                resource.name,
                resource.message
            )));
        }
    }
    let notes = diagnostic_blocks(Severity::Warning).chain(diagnostic_blocks(Severity::Notice));
    let errors = section("#### Errors\n\n", errors, max_bytes * 3 / 4);
    let notes = section("#### Notes\n\n", notes, max_bytes.saturating_sub(errors.len()));
    errors + &notes
}

/// Returns the section with the result and the output of each hook, the failures first.
fn hooks_section(envs: &[&EnvView], max_bytes: usize) -> String {
    let mut results: Vec<_> = envs
        .iter()
        .flat_map(|env| env.hook_results().map(move |result| (env, result)))
        .collect();
    results.sort_by_key(|(_, (_, hook))| Reverse((hook.blocks, hook.failure.is_some())));
    let rows = results.into_iter().map(|(env, (resource, hook))| {
        let verdict = match (hook.blocks, &hook.failure) {
            (true, _) => "❌ failed",
            (false, Some(_)) => "⚠️ failed, and does not block",
            (false, None) => "✅ passed",
        };
        let heading = format!(
            "{} on {} in {}: {verdict}\n\n",
            code(&hook.name),
            code(&resource.name),
            env_name(env)
        );
        let text = if hook.output.is_empty() {
            hook.failure.as_deref().unwrap_or_default()
        } else {
            &hook.output
        };
        if text.is_empty() {
            heading
        } else {
            heading + &code_block("text", text, max_bytes / 2).markdown
        }
    });
    section("#### Checks\n\n", rows, max_bytes)
}

fn describe_diagnostic(diagnostic: &Diagnostic) -> String {
    let mut lines = Vec::new();
    if let Some(location) = diagnostic.place() {
        lines.push(location);
    }
    lines.push(format!("{}: {}", diagnostic.code, diagnostic.message));
    if let Some(excerpt) = &diagnostic.excerpt {
        lines.push(format!("{:>5} | {excerpt}", diagnostic.line.unwrap_or_default()));
    }
    if let Some(help) = &diagnostic.help {
        lines.push(format!("help: {help}"));
    }
    lines.join("\n")
}

fn versions_section(report: &Report, max_bytes: usize) -> String {
    let bullets = report
        .versions
        .iter()
        .filter(|version| version.activates)
        .map(|version| {
            let template = EnvId::new(&version.project, &version.name).to_string();
            format!("- {:?} {} {}\n", version.kind, code(&template), code(&version.version))
        });
    section(
        "#### Versions that the merge activates and freezes\n\n",
        bullets,
        max_bytes,
    )
}

fn environment_row(env: &EnvView, mode: PreviewMode) -> String {
    format!(
        "| {} | {} | {} |\n",
        env_name(env),
        totals_for_table(env.changes()),
        describe_outcome(env, mode)
    )
}

/// Says what would happen to an environment after the merge.
fn describe_outcome(env: &EnvView, mode: PreviewMode) -> String {
    let mut version = "";
    let outcome = match env.state {
        // The error is shown in its own section, so the message is left out.
        State::Held => return "held by an error".to_owned(),
        State::Failed => "cannot be planned:",
        State::Waiting => "waits:",
        _ if mode == PreviewMode::Unplanned => "not planned",
        _ if env.removed => "is removed",
        _ => {
            version = env.version.as_deref().unwrap_or_default();
            "rolls out"
        }
    };
    let mut words = vec![outcome.to_owned(), code(version), code(&env.message)];
    words.retain(|word| !word.is_empty());
    words.join(" ")
}

fn env_name(env: &EnvView) -> String {
    code(&env.id().to_string())
}

/// Counts changes in the form `1 to delete, 2 to update`, with the most dangerous action first.
pub(super) fn totals_in_prose<'c>(changes: impl Iterator<Item = &'c Change>) -> String {
    let counts = count_by_action(changes).into_iter().rev();
    let totals: Vec<String> = counts
        .map(|((_, verb), number)| format!("{number} to {verb}"))
        .collect();
    totals.join(", ")
}

/// Counts changes in the form `delete 1, update 2`, with the most dangerous action first.
fn totals_for_table<'c>(changes: impl Iterator<Item = &'c Change>) -> String {
    let counts = count_by_action(changes).into_iter().rev();
    let totals: Vec<String> = counts.map(|((_, verb), number)| format!("{verb} {number}")).collect();
    totals.join(", ")
}
