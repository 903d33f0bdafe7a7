//! Formats the report of an import.

use super::Length;
use super::style::{BOLD, DIM, GREEN, PLAIN, RED, YELLOW, paint, push_line};
use crate::base::text::count;
use crate::model::import::{Entry, Status};
use crate::view::Report;

/// If there are more entries than this, the exact ones are only counted, unless the user asks for everything.
const MAX_UNFOLDED_ENTRIES: usize = 30;

pub fn imported_text(report: &Report, length: Length) -> String {
    let entries = report.imported.as_deref().unwrap_or_default();
    if entries.is_empty() {
        return "there is nothing of Flux, Argo CD or Atlantis here; `trueup init` writes specs for plain folders\n"
            .into();
    }
    let with_status = |status: Status| entries.iter().filter(move |entry| entry.status == status);
    let is_folded = entries.len() > MAX_UNFOLDED_ENTRIES && length != Length::Full;
    let mut out = String::new();
    for status in [Status::Exact, Status::Skipped, Status::NeedsWork] {
        if status != Status::Exact || !is_folded {
            for entry in with_status(status) {
                push_entry(&mut out, entry);
            }
        }
    }
    out += &format!(
        "\n{} exact, {} to work on, {} skipped. Wrote {}.\n",
        with_status(Status::Exact).count(),
        with_status(Status::NeedsWork).count(),
        with_status(Status::Skipped).count(),
        count(report.edited.as_deref().unwrap_or_default().len(), "file"),
    );
    if is_folded {
        out += "`--full` lists the exact ones too, with their notes.\n";
    }
    if entries.iter().any(|entry| entry.environment.is_some()) {
        out += "Next: fill in a copy of `config.example.yaml`, and run `trueup plan --config FILE`.\n";
    }
    out
}

fn push_entry(out: &mut String, entry: &Entry) {
    let status = match entry.status {
        Status::Exact => paint(GREEN, "exact     "),
        Status::NeedsWork => paint(RED, "needs work"),
        Status::Skipped => paint(YELLOW, "skipped   "),
    };
    let mut parts = vec![status, paint(PLAIN, &entry.from)];
    parts.extend(entry.environment.as_ref().map(|name| paint(BOLD, format!("-> {name}"))));
    push_line(out, 0, &parts);
    for note in &entry.notes {
        push_line(out, 4, &[paint(DIM, note)]);
    }
}
