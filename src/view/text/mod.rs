//! Formats reports as text for a terminal. The text always contains colour codes, and the output stream removes them
//! where they do not belong.

mod diagnostics;
mod environments;
mod fleet;
mod imported;
mod length;
mod objects;
mod resource_body;
mod style;
mod tables;

use anstream::adapter::strip_str;
pub use diagnostics::diagnostics_text;
pub use environments::{Detail, environments_text, plan_text, rollback_plan_text};
pub use fleet::fleet_text;
pub use imported::imported_text;
pub use length::{Length, shortened};
pub use objects::{object_text, objects_text};
use style::{BOLD, DIM, GREEN, PLAIN, RED, paint, push_line};
pub use tables::{audit_text, outputs_text, runs_text, state_versions_text, versions_text};

use super::{EnvView, FileEdit, Objects, Report, ResourceView};
use crate::base::yaml;

/// Formats the results of `trueup check`, one to a line.
pub fn checks_text(report: &Report) -> String {
    let checks = report.checks.as_deref().unwrap_or_default();
    let Some(width) = checks.iter().map(|check| check.name.chars().count()).max() else {
        return "there is nothing to check: name the config file with `--config`\n".into();
    };
    let mut out = String::new();
    for check in checks {
        let result = if check.ok {
            paint(GREEN, "ok    ")
        } else {
            paint(RED, "failed")
        };
        let name = paint(BOLD, format!("{:width$}", check.name));
        push_line(&mut out, 0, &[result, name, paint(PLAIN, &check.message)]);
    }
    out
}

/// Formats the edits that a command made to files, one to a line.
pub fn edits_text(edits: &[FileEdit]) -> String {
    edits
        .iter()
        .map(|edit| format!("{}  {}\n", paint(BOLD, &edit.file), paint(PLAIN, &edit.change)))
        .collect()
}

/// Formats the rendered objects as a YAML stream, with a comment above each resource. If `explain` is true, the comment
/// also says where each variable's value came from.
pub fn render_text(report: &Report, explain: bool) -> String {
    let mut out = String::new();
    for env in &report.environments {
        for resource in &env.resources {
            let comment = render_comment(env, resource, explain);
            for line in comment.lines().filter(|line| !line.is_empty()) {
                push_line(&mut out, 0, &[paint(DIM, format!("# {line}"))]);
            }
            if let Some(Objects::Rendered(objects)) = &resource.objects {
                for object in objects {
                    out += "---\n";
                    out += &yaml::emit(object);
                }
            }
        }
    }
    out
}

fn render_comment(env: &EnvView, resource: &ResourceView, explain: bool) -> String {
    let mut comment = format!("{}: {}\n{}", env.id(), resource.name, resource.message);
    if explain {
        for variable in resource.variables.iter().flatten() {
            comment += &format!("\n  {} = {}, from {}", variable.name, variable.value, variable.from);
        }
    }
    comment
}

/// Formats the lines of a run's log, without the colour codes that the logged programs printed.
pub fn log_text(lines: &[String]) -> String {
    lines.iter().map(|line| paint(PLAIN, strip_str(line)) + "\n").collect()
}
