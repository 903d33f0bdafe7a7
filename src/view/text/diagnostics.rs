//! Formats diagnostics as a compiler does: a heading, the location, the source line with a caret, and a hint.

use super::style::{BOLD, CYAN, PLAIN, RED, YELLOW, paint, push_line};
use crate::base::{Diagnostic, Severity};

/// Formats each diagnostic, followed by an empty line.
pub fn diagnostics_text(diagnostics: &[Diagnostic]) -> String {
    let mut out = String::new();
    for diagnostic in diagnostics {
        push_diagnostic(&mut out, diagnostic);
        out.push('\n');
    }
    out
}

fn push_diagnostic(out: &mut String, diagnostic: &Diagnostic) {
    let (severity, colour) = match diagnostic.severity {
        Severity::Error => ("error", RED),
        Severity::Warning => ("warning", YELLOW),
        Severity::Notice => ("notice", CYAN),
    };
    let heading = paint(colour.bold(), format!("{severity}[{}]", diagnostic.code));
    push_line(out, 0, &[format!("{heading}: {}", paint(BOLD, &diagnostic.message))]);

    if let Some(location) = diagnostic.place() {
        push_labelled(out, 2, "-->", &paint(PLAIN, location));
    }
    if let (Some(line_number), Some(excerpt)) = (diagnostic.line, &diagnostic.excerpt) {
        // A tab is shown as one character, so that the caret lines up.
        push_labelled(
            out,
            0,
            &format!("{line_number:>5} |"),
            &paint(PLAIN, excerpt.replace('\t', "→")),
        );
        if let Some(column) = diagnostic.caret
            && column <= excerpt.chars().count() + 1
        {
            push_labelled(out, 0, "      |", &paint(colour.bold(), format!("{:>column$}", "^")));
        }
    }
    if let Some(help) = &diagnostic.help {
        push_labelled(out, 2, "help:", &paint(PLAIN, help));
    }
}

fn push_labelled(out: &mut String, indent: usize, label: &str, painted_text: &str) {
    push_line(out, indent, &[format!("{} {painted_text}", paint(CYAN, label))]);
}
