//! Formats the reports that are tables: versions, runs, outputs, the audit log and state versions.

use super::style::{BOLD, PLAIN, paint, push_line};
use crate::base::text::{clip, plain};
use crate::base::{EnvId, Timestamp};
use crate::model::record::State;
use crate::view::Report;
use crate::view::controls::ROLLED_BACK;

const MAX_SUBJECT_CHARS: usize = 60;

/// Formats the template versions, with the environments that run each.
pub fn versions_text(report: &Report) -> String {
    let rows = report.versions.iter().map(|view| {
        let mut state = format!("{:?}", view.state).to_lowercase();
        if view.latest {
            state += ", latest";
        }
        let mut users = view.environments.join(", ");
        if view.behind {
            users += " (behind)";
        }
        if view.used_by_other_projects {
            crate::view::append_note(&mut users, "other projects use it");
        }
        [
            view.kind.to_string(),
            EnvId::new(&view.project, &view.name).to_string(),
            view.version.clone(),
            state,
            view.activated
                .map(|time| time.format("%Y-%m-%d").to_string())
                .unwrap_or_default(),
            users,
        ]
    });
    table(
        ["KIND", "TEMPLATE", "VERSION", "STATE", "ACTIVATED", "ENVIRONMENTS"],
        rows.collect(),
    )
}

/// Formats the finished runs.
pub fn runs_text(report: &Report) -> String {
    let rows = report.runs.iter().flatten().map(|run| {
        let described = run.cause.as_ref();
        let commit = described.map(|cause| &cause.commit).or(run.commit.as_ref());
        let commit = commit.map(|commit| commit.short()).unwrap_or_default();
        let change_count: usize = run.changes.values().map(Vec::len).sum();
        // Only a completed rollback leaves a run in the state `Suspended`.
        let state = match run.state {
            State::Suspended => ROLLED_BACK.to_owned(),
            State::Held if run.message.starts_with("cancelled") => "cancelled".to_owned(),
            state => state.to_string(),
        };
        [
            run.id.clone(),
            format_time(run.ended),
            EnvId::new(&run.project, &run.name).to_string(),
            commit.to_owned(),
            state,
            change_count.to_string(),
            run.action.clone().unwrap_or_else(|| {
                if run.repair {
                    "(drift repair)".into()
                } else {
                    String::new()
                }
            }),
            run.approvers.join(", "),
            described
                .and_then(|described| described.subject.as_deref())
                .map(|subject| clip(subject, MAX_SUBJECT_CHARS))
                .unwrap_or_default(),
        ]
    });
    let heading = [
        "RUN",
        "ENDED (UTC)",
        "ENVIRONMENT",
        "COMMIT",
        "STATE",
        "CHANGES",
        "ACTION",
        "APPROVED BY",
        "SUBJECT",
    ];
    table(heading, rows.collect())
}

/// Formats the outputs of every resource.
pub fn outputs_text(report: &Report) -> String {
    let mut rows = Vec::new();
    for env in &report.environments {
        for resource in &env.resources {
            for (name, value) in &resource.outputs {
                rows.push([env.id().to_string(), resource.name.clone(), name.clone(), plain(value)]);
            }
        }
    }
    table(["ENVIRONMENT", "RESOURCE", "OUTPUT", "VALUE"], rows)
}

/// Formats the entries of the audit log.
pub fn audit_text(report: &Report) -> String {
    let rows = report.audit.iter().flatten().map(|view| {
        let entry = &view.entry;
        let environment = if entry.environment.is_empty() {
            "(all)".to_owned()
        } else {
            EnvId::new(&entry.project, &entry.environment).to_string()
        };
        [
            format_time(entry.at),
            entry.by.clone(),
            entry.event.clone(),
            environment,
            view.summary.replace('\n', " "),
            entry.reason.as_deref().unwrap_or_default().replace('\n', " "),
        ]
    });
    table(
        ["AT (UTC)", "BY", "EVENT", "ENVIRONMENT", "DETAILS", "REASON"],
        rows.collect(),
    )
}

/// Formats the saved versions of a module's state.
pub fn state_versions_text(report: &Report) -> String {
    let rows = report.state_versions.iter().flatten().map(|state| {
        let serial = match state.serial {
            Some(serial) => serial.to_string(),
            None => "damaged".to_owned(),
        };
        [
            state.version.to_string(),
            state.saved.map(format_time).unwrap_or_default(),
            serial,
            state.lineage.clone().unwrap_or_default(),
        ]
    });
    table(["VERSION", "SAVED (UTC)", "SERIAL", "LINEAGE"], rows.collect())
}

pub(super) fn format_time(time: Timestamp) -> String {
    time.format("%Y-%m-%d %H:%M:%S").to_string()
}

/// Lays out a table with a bold heading. Each column is as wide as its widest cell.
fn table<const N: usize>(heading: [&str; N], rows: Vec<[String; N]>) -> String {
    let heading = heading.map(str::to_owned);
    let mut widths = [0; N];
    for row in std::iter::once(&heading).chain(&rows) {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().max(*width);
        }
    }
    let align = |row: &[String; N]| {
        let cells: Vec<String> = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}"))
            .collect();
        cells.join("  ").trim_end().to_owned()
    };

    let mut out = String::new();
    push_line(&mut out, 0, &[paint(BOLD, align(&heading))]);
    for row in &rows {
        push_line(&mut out, 0, &[paint(PLAIN, align(row))]);
    }
    out
}
