//! Text for people. It always has colour codes; the stream drops them where they do not belong.

use std::fmt::Display;

use anstyle::{AnsiColor, Style};

use super::{Edit, EnvView, Report, ResourceView};
use crate::base::text::{count, plain};
use crate::base::{Diagnostic, Severity};
use crate::plan::{Action, Change};
use crate::record::State;
use crate::yaml;

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
const RED: Style = AnsiColor::Red.on_default();
const GREEN: Style = AnsiColor::Green.on_default();
const YELLOW: Style = AnsiColor::Yellow.on_default();
const CYAN: Style = AnsiColor::Cyan.on_default();

/// Past this many changes in a resource, only a plan lists them all.
const LISTED_CHANGES: usize = 40;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// Diffs only for what waits or has drifted.
    Brief,
    Diffs,
}

/// Control characters in users' text must not reach a terminal as commands.
fn paint(style: Style, text: impl Display) -> String {
    let text: String = text
        .to_string()
        .chars()
        .map(|c| if c.is_control() && !matches!(c, '\n' | '\t') { '\u{fffd}' } else { c })
        .collect();
    format!("{style}{text}{style:#}")
}

fn line(out: &mut String, indent: usize, parts: &[String]) {
    let pad = " ".repeat(indent);
    let parts: Vec<&str> = parts.iter().map(String::as_str).filter(|part| !part.is_empty()).collect();
    out.extend([&pad, &parts.join("  ").replace('\n', &format!("\n{pad}    ")), "\n"]);
}

pub fn diagnostics_text(diagnostics: &[Diagnostic]) -> String {
    let mut out = String::new();
    for diagnostic in diagnostics {
        let (word, colour) = match diagnostic.severity {
            Severity::Error => ("error", RED),
            Severity::Warning => ("warning", YELLOW),
            Severity::Notice => ("notice", CYAN),
        };
        line(
            &mut out,
            0,
            &[format!(
                "{}: {}",
                paint(colour.bold(), format!("{word}[{}]", diagnostic.code)),
                paint(BOLD, &diagnostic.message)
            )],
        );
        if let Some(place) = diagnostic.place() {
            line(&mut out, 2, &[format!("{} {}", paint(CYAN, "-->"), paint(Style::new(), place))]);
        }
        if let (Some(number), Some(excerpt)) = (diagnostic.line, &diagnostic.excerpt) {
            line(
                &mut out,
                0,
                &[format!(
                    "{} {}",
                    paint(CYAN, format!("{number:>5} |")),
                    paint(Style::new(), excerpt.replace('\t', "→"))
                )],
            );
            let column = diagnostic.caret.filter(|column| *column <= excerpt.chars().count() + 1);
            if let Some(column) = column {
                line(
                    &mut out,
                    0,
                    &[format!("{} {}", paint(CYAN, "      |"), paint(colour.bold(), format!("{:>column$}", "^")))],
                );
            }
        }
        if let Some(help) = &diagnostic.help {
            line(&mut out, 2, &[format!("{} {}", paint(CYAN, "help:"), paint(Style::new(), help))]);
        }
        out.push('\n');
    }
    out
}

pub fn environments_text(report: &Report, detail: Detail) -> String {
    let mut out = String::new();
    let width = report.environments.iter().map(|env| env.id().to_string().len()).max().unwrap_or_default();
    for env in &report.environments {
        let about = [env.version.clone(), env.commit.as_ref().map(|commit| commit.short().to_owned())];
        let mut about = about.into_iter().flatten().collect::<Vec<_>>().join(" at ");
        // Beside a failure, a bare commit would read as the one that failed.
        if env.state != State::Success && env.rollback.is_none() && !about.is_empty() {
            about.insert_str(0, "last reached ");
        }
        // A resource's own message is shown on its line.
        let repeats = env
            .resources
            .iter()
            .any(|resource| !resource.message.is_empty() && env.message.ends_with(&format!(": {}", resource.message)));
        let message = if repeats && env.suspension.is_none() && env.rollback.is_none() { "" } else { &env.message };
        let name = paint(BOLD, format!("{:width$}", env.id().to_string()));
        line(
            &mut out,
            0,
            &[name, state(env.state, env.drifted), styled_if_any(DIM, &about), styled_if_any(Style::new(), message)],
        );
        let width = env.resources.iter().map(|resource| resource.name.len()).max().unwrap_or_default();
        env.resources.iter().for_each(|resource| resource_text(&mut out, env, resource, width, detail));
    }
    out
}

/// Only what would change, and then the totals.
pub fn plan_text(report: &Report) -> String {
    let mut shown = Report::default();
    for env in report.environments.iter().filter(|env| env.state != State::Success) {
        let resources =
            env.resources.iter().filter(|resource| resource.state != State::Success || !resource.changes.is_empty());
        let resources =
            resources.map(|resource| ResourceView { outputs: Default::default(), ..resource.clone() }).collect();
        shown.environments.push(EnvView { resources, ..env.clone() });
    }
    let changes = || shown.environments.iter().flat_map(|env| &env.resources).flat_map(|resource| &resource.changes);
    let totals = crate::plan::totals(changes())
        .into_iter()
        .map(|(action, number)| format!("{number} to {action:?}").to_lowercase());
    let mut totals: Vec<String> = totals.collect();
    let unplanned = shown.environments.iter().filter(|env| env.state >= State::Held).count();
    totals.extend((unplanned > 0).then(|| format!("{} could not be planned", count(unplanned, "environment"))));
    let unchanged = report.environments.len() - shown.environments.len();
    totals.extend((totals.is_empty() && !shown.environments.is_empty()).then(|| "no changes".to_owned()));
    totals
        .extend((unchanged > 0 || totals.is_empty()).then(|| format!("{} unchanged", count(unchanged, "environment"))));
    format!("{}{}\n", environments_text(&shown, Detail::Diffs), paint(BOLD, format!("Plan: {}", totals.join(", "))))
}

pub fn checks_text(report: &Report) -> String {
    let (checks, mut out) = (report.checks.as_deref().unwrap_or_default(), String::new());
    let width = checks.iter().map(|check| check.name.chars().count()).max().unwrap_or_default();
    for check in checks {
        let verdict = if check.ok { paint(GREEN, "ok    ") } else { paint(RED, "failed") };
        line(
            &mut out,
            0,
            &[verdict, paint(BOLD, format!("{:width$}", check.name)), paint(Style::new(), &check.message)],
        );
    }
    if checks.is_empty() { "there is nothing to check: name the operator's file with `--config`\n".into() } else { out }
}

pub fn edits_text(edits: &[Edit]) -> String {
    edits.iter().map(|edit| format!("{}  {}\n", paint(BOLD, &edit.file), paint(Style::new(), &edit.change))).collect()
}

fn resource_text(out: &mut String, env: &EnvView, resource: &ResourceView, width: usize, detail: Detail) {
    let name = paint(Style::new(), format!("{:width$}", resource.name));
    let version = styled_if_any(DIM, resource.version.as_deref().unwrap_or_default());
    line(
        out,
        2,
        &[name, state(resource.state, resource.drifted), version, styled_if_any(Style::new(), &resource.message)],
    );
    for (name, value) in &resource.outputs {
        line(out, 4, &[paint(DIM, format!("{name} = {}", plain(value)))]);
    }
    let in_full = detail == Detail::Diffs || resource.drifted || matches!(resource.state, State::Waiting | State::Held);
    let shown = if in_full { resource.changes.len() } else { resource.changes.len().min(LISTED_CHANGES) };
    resource.changes[..shown].iter().for_each(|change| change_text(out, change, in_full));
    if shown < resource.changes.len() {
        line(out, 4, &[paint(DIM, format!("and {}", count(resource.changes.len() - shown, "more change")))]);
    }
    resource.details.iter().flat_map(|details| details.lines()).for_each(|text| line(out, 4, &[paint(DIM, text)]));
    for plan in &resource.plans {
        line(out, 4, &[paint(YELLOW, format!("to go ahead: trueup approve {} --plan {plan}", env.id()))]);
    }
}

fn change_text(out: &mut String, change: &Change, with_diff: bool) {
    let (word, colour) = match change.action {
        Action::Create => ("+ create ", GREEN),
        Action::Adopt => ("* adopt  ", CYAN),
        Action::Update => ("~ update ", YELLOW),
        Action::Replace => ("! replace", RED),
        Action::Delete => ("- delete ", RED),
    };
    line(out, 4, &[format!("{} {}", paint(colour.bold(), word), paint(BOLD, &change.id))]);
    for text in change.diff.as_str().lines().filter(|_| with_diff) {
        let colour = match text.chars().next() {
            Some('+') => GREEN,
            Some('-') => RED,
            Some('@') => CYAN,
            _ => DIM,
        };
        line(out, 8, &[paint(colour, text)]);
    }
}

fn state(state: State, drifted: bool) -> String {
    let colour = match state {
        State::Success => GREEN,
        State::Pending | State::InProgress => CYAN,
        State::Waiting | State::Suspended => YELLOW,
        State::Held | State::Failed => RED,
    };
    paint(colour, state) + &styled_if_any(YELLOW, if drifted { ", drifted" } else { "" })
}

fn styled_if_any(style: Style, text: &str) -> String {
    if text.is_empty() { String::new() } else { paint(style, text) }
}

/// A YAML stream. With `explain`, comments say where each variable's value came from.
pub fn render_text(report: &Report, explain: bool) -> String {
    let mut out = String::new();
    for (env, resource) in
        report.environments.iter().flat_map(|env| env.resources.iter().map(move |resource| (env, resource)))
    {
        let notes = resource.variables.iter().flatten().filter(|_| explain);
        let notes = notes.map(|variable| format!("  {} = {}, from {}", variable.name, variable.value, variable.from));
        let heading = [format!("{}: {}", env.id(), resource.name), resource.message.clone()];
        for comment in
            heading.into_iter().chain(notes).collect::<Vec<_>>().join("\n").lines().filter(|text| !text.is_empty())
        {
            line(&mut out, 0, &[paint(DIM, format!("# {comment}"))]);
        }
        resource.objects.iter().flatten().for_each(|object| out.extend(["---\n", &yaml::emit(object)]));
    }
    out
}

pub fn versions_text(report: &Report) -> String {
    let mut versions: Vec<_> = report.versions.iter().collect();
    // By length first, so that v10 follows v9.
    versions.sort_by_key(|one| (one.kind, &one.project, &one.name, one.version.len(), &one.version));
    let rows = versions.into_iter().map(|version| {
        let name = crate::base::EnvId::new(&version.project, &version.name).to_string();
        let state = format!("{:?}", version.state).to_lowercase();
        [version.kind.to_string(), name, version.version.clone(), state, version.environments.join(", ")]
    });
    table(["KIND", "TEMPLATE", "VERSION", "STATE", "ENVIRONMENTS"], rows.collect())
}

pub fn runs_text(report: &Report) -> String {
    let rows = report.runs.iter().flatten().map(|run| {
        let name = crate::base::EnvId::new(&run.project, &run.name).to_string();
        let commit = run.commit.as_ref().map(|commit| commit.short().to_owned()).unwrap_or_default();
        let changes = run.changes.values().map(Vec::len).sum::<usize>().to_string();
        [
            run.id.clone(),
            run.ended.format("%Y-%m-%d %H:%M:%S").to_string(),
            name,
            commit,
            run.state.to_string(),
            changes,
            run.action.clone().unwrap_or_default(),
            run.approvers.join(", "),
        ]
    });
    table(["RUN", "ENDED (UTC)", "ENVIRONMENT", "COMMIT", "STATE", "CHANGES", "ACTION", "APPROVED BY"], rows.collect())
}

pub fn log_text(lines: &[String]) -> String {
    lines.iter().map(|text| paint(Style::new(), without_colours(text)) + "\n").collect()
}

fn without_colours(text: &str) -> String {
    anstream::adapter::strip_str(text).to_string()
}

pub fn outputs_text(report: &Report) -> String {
    let resources =
        report.environments.iter().flat_map(|env| env.resources.iter().map(move |resource| (env, resource)));
    let rows = resources.flat_map(|(env, resource)| {
        resource
            .outputs
            .iter()
            .map(|(name, value)| [env.id().to_string(), resource.name.clone(), name.clone(), plain(value)])
    });
    table(["ENVIRONMENT", "RESOURCE", "OUTPUT", "VALUE"], rows.collect())
}

pub fn audit_text(report: &Report) -> String {
    let rows = report.audit.iter().flatten().map(|entry| {
        let details = entry.details.as_object().into_iter().flatten();
        let details = details.filter(|(key, value)| {
            *key != "order" && !value.is_null() && value.as_object().is_none_or(|map| !map.is_empty())
        });
        [
            entry.at.format("%Y-%m-%d %H:%M:%S").to_string(),
            entry.by.clone(),
            entry.event.clone(),
            match entry.environment.is_empty() {
                true => "(all)".into(),
                false => crate::base::EnvId::new(&entry.project, &entry.environment).to_string(),
            },
            details.map(|(key, value)| format!("{key}={}", plain(value))).collect::<Vec<_>>().join(" "),
            entry.reason.clone().unwrap_or_default().replace('\n', " "),
        ]
    });
    table(["AT (UTC)", "BY", "EVENT", "ENVIRONMENT", "DETAILS", "REASON"], rows.collect())
}

pub fn state_versions_text(report: &Report) -> String {
    let rows = report.state_versions.iter().flatten().map(|one| {
        let saved = one.saved.map(|at| at.format("%Y-%m-%d %H:%M:%S").to_string()).unwrap_or_default();
        let serial = one.serial.map_or("damaged".into(), |serial| serial.to_string());
        [one.version.to_string(), saved, serial, one.lineage.clone().unwrap_or_default()]
    });
    table(["VERSION", "SAVED (UTC)", "SERIAL", "LINEAGE"], rows.collect())
}

fn table<const N: usize>(heading: [&str; N], rows: Vec<[String; N]>) -> String {
    let heading = heading.map(str::to_owned);
    let all = || std::iter::once(&heading).chain(&rows);
    let widths: [usize; N] =
        std::array::from_fn(|column| all().map(|row| row[column].chars().count()).max().unwrap_or_default());
    let mut out = String::new();
    for (index, row) in all().enumerate() {
        let cells: Vec<String> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        line(&mut out, 0, &[paint(if index == 0 { BOLD } else { Style::new() }, cells.join("  ").trim_end())]);
    }
    out
}
