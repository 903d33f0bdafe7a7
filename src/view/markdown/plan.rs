//! What a merge would do, the most dangerous first.

use super::diffs::diffs;
use super::escape::{block, code};
use super::rows;
use crate::base::text::count;
use crate::base::{Diagnostic, Severity};
use crate::plan::{Action, Change};
use crate::record::State;
use crate::view::{EnvView, Report};

const REST: &str = "This is cut to fit. To see all of it, check out the branch and run `trueup plan`.\n\n";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    Planned,
    /// It says which environments change, but not how.
    Unplanned,
}

/// At most `room` bytes.
pub fn plan_markdown(report: &Report, depth: Depth, room: usize) -> String {
    let envs = changing(report);
    let (is_bad, is_risky) =
        (faults(report) > 0, envs.iter().any(|env| env.state == State::Waiting || changes(env).any(destroys)));
    let sign = if is_bad {
        "❌"
    } else if depth == Depth::Unplanned {
        "⏸️"
    } else if is_risky {
        "⚠️"
    } else {
        "✅"
    };
    let mut out = format!("### {sign} {}\n\n", summary(report, depth));
    let room = room.saturating_sub(REST.len());
    let doomed = envs.iter().flat_map(|env| doomed_rows(env));
    out += &rows("#### Deletes and replacements\n\n| Action | What | Environment |\n|---|---|---|\n", doomed, room / 3);
    out += &problems(report, &envs, room / 4);
    let versions = report.versions.iter().filter(|version| version.activates).map(|version| {
        let name = crate::base::EnvId::new(&version.project, &version.name);
        format!("- {:?} {} {}\n", version.kind, code(&name.to_string()), code(&version.version))
    });
    out += &rows("#### Versions that the merge activates and freezes\n\n", versions, room / 16);
    let table = envs.iter().map(|env| {
        let (totals, note) = (totals(changes(env), ""), code(if env.state == State::Held { "" } else { &env.message }));
        let outlook = match env.state {
            State::Held => "held by an error",
            State::Failed => "cannot be planned:",
            State::Waiting => "waits:",
            _ if depth == Depth::Unplanned => "not planned",
            _ if env.removed => "is removed",
            _ => "rolls out",
        };
        let version = code(env.version.as_deref().filter(|_| outlook == "rolls out").unwrap_or_default());
        format!(
            "| {} | {totals} | {} |\n",
            name(env),
            [outlook, &version, &note].into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")
        )
    });
    out += &rows("#### Environments\n\n| Environment | Changes | After the merge |\n|---|---|---|\n", table, room / 4);
    let (folded, is_cut) = diffs(&envs, room.saturating_sub(out.len()));
    let has_more = is_cut || out.contains("\n… and ");
    out + &folded + if has_more { REST } else { "" }
}

/// Whether `markdown` names the environment, and all that is deleted or replaced in it.
pub fn shows(markdown: &str, env: &EnvView) -> bool {
    doomed_rows(env).chain([format!("\n| {} |", name(env))]).all(|row| markdown.contains(&row))
}

fn doomed_rows(env: &EnvView) -> impl Iterator<Item = String> {
    let doomed = changes(env).filter(|change| destroys(change));
    doomed.map(|change| format!("| **{}** | {} | {} |\n", verb(change.action), code(&change.id), name(env)))
}

/// One line, with no text from the repository.
pub fn summary(report: &Report, depth: Depth) -> String {
    let envs = changing(report);
    let in_state = |state: State| envs.iter().filter(|env| env.state == state).count();
    let errors = report.diagnostics.iter().filter(|found| found.is_error()).count();
    let (all, changed) = (
        totals(envs.iter().flat_map(|env| changes(env)), "to "),
        envs.iter().filter(|env| changes(env).next().is_some()).count(),
    );
    let versions = report.versions.iter().filter(|version| version.activates).count();
    let some = |number: usize, text: String| (number > 0).then_some(text);
    let unplanned = if depth == Depth::Unplanned { envs.len() - in_state(State::Held) } else { 0 };
    let failed = in_state(State::Failed) + if errors == 0 { in_state(State::Held) } else { 0 };
    let parts = [
        some(errors, format!("{} to fix", count(errors, "error"))),
        some(failed, format!("{} cannot be planned", count(failed, "environment"))),
        some(unplanned, format!("{} not planned", count(unplanned, "environment"))),
        some(changed, format!("{all} in {}", count(changed, "environment"))),
        some(in_state(State::Waiting), format!("{} will wait", count(in_state(State::Waiting), "environment"))),
    ];
    let is_partial = envs
        .iter()
        .flat_map(|env| &env.resources)
        .any(|one| one.state == State::Pending && one.changes.is_empty() && !one.message.is_empty());
    let mut parts: Vec<String> = parts.into_iter().flatten().collect();
    parts.extend(
        (is_partial && faults(report) == 0)
            .then(|| "some resources are planned only after others are applied".to_owned()),
    );
    match (&parts[..], versions) {
        ([], 0) => "Nothing that runs changes".into(),
        ([], _) => format!("Activates {}; nothing that runs changes", count(versions, "version")),
        _ => parts.join("; "),
    }
}

/// The worst first.
fn changing(report: &Report) -> Vec<&EnvView> {
    let mut envs: Vec<&EnvView> = report.environments.iter().filter(|env| env.state != State::Success).collect();
    envs.sort_by_key(|env| std::cmp::Reverse((env.state >= State::Held, changes(env).any(destroys), env.state)));
    envs
}

fn faults(report: &Report) -> usize {
    report.diagnostics.iter().filter(|found| found.is_error()).count()
        + report.environments.iter().filter(|env| env.state >= State::Held).count()
}

fn problems(report: &Report, envs: &[&EnvView], room: usize) -> String {
    let shown = |severity: Severity| {
        let all =
            report.diagnostics.iter().filter(move |found| found.severity == severity && found.code != "will-activate");
        all.map(|found| block("text", &diagnostic(found), room / 4).0)
    };
    let failures = envs
        .iter()
        .flat_map(|env| env.resources.iter().filter(|one| one.state == State::Failed).map(move |one| (env, one)));
    let failures = failures
        .map(|(env, one)| block("text", &format!("{}, resource {}: {}", env.id(), one.name, one.message), room / 4).0);
    let errors = rows("#### Errors\n\n", shown(Severity::Error).chain(failures), room * 3 / 4);
    errors + &rows("#### Notes\n\n", shown(Severity::Warning).chain(shown(Severity::Notice)), room / 4)
}

fn diagnostic(found: &Diagnostic) -> String {
    let excerpt = found.excerpt.as_ref().map(|line| format!("{:>5} | {line}", found.line.unwrap_or_default()));
    let lines = [
        found.place(),
        Some(format!("{}: {}", found.code, found.message)),
        excerpt,
        found.help.as_ref().map(|help| format!("help: {help}")),
    ];
    lines.into_iter().flatten().collect::<Vec<_>>().join("\n")
}

fn name(env: &EnvView) -> String {
    code(&env.id().to_string())
}

pub(super) fn changes(env: &EnvView) -> impl Iterator<Item = &Change> + Clone {
    env.resources.iter().flat_map(|resource| &resource.changes)
}

pub(super) fn destroys(change: &Change) -> bool {
    change.action >= Action::Replace
}

pub(super) fn verb(action: Action) -> String {
    format!("{action:?}").to_lowercase()
}

pub(super) fn totals<'a>(changes: impl Iterator<Item = &'a Change> + Clone, link: &str) -> String {
    let totals = crate::plan::totals(changes).into_iter().rev().map(|(action, number)| match link {
        "" => format!("{} {number}", verb(action)),
        _ => format!("{number} {link}{}", verb(action)),
    });
    totals.collect::<Vec<_>>().join(", ")
}
