//! Colours, sanitises and lays out single lines of terminal text.

use std::fmt::Display;

use anstyle::{AnsiColor, Style};

use crate::model::plan::Health;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const RED: Style = AnsiColor::Red.on_default();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();
pub const CYAN: Style = AnsiColor::Cyan.on_default();

/// Applies a style to text, and replaces its control characters so that a terminal cannot take them as commands. Text
/// from users must go through this function even if it needs no style.
pub fn paint(style: Style, text: impl Display) -> String {
    let is_unsafe = |c: char| c.is_control() && !matches!(c, '\n' | '\t');
    let safe_text = text.to_string().replace(is_unsafe, "\u{fffd}");
    format!("{style}{safe_text}{style:#}")
}

/// Applies a style as `paint` does, but leaves empty text empty, so that `push_line` skips it.
pub fn paint_unless_empty(style: Style, text: &str) -> String {
    if text.is_empty() {
        String::new()
    } else {
        paint(style, text)
    }
}

pub fn paint_health(health: Health) -> String {
    let colour = match health {
        Health::Healthy => GREEN,
        Health::Progressing => CYAN,
        Health::Unknown => DIM,
        Health::Degraded => RED,
    };
    paint(colour, health)
}

/// Appends an indented line that consists of the non-empty `parts`, two spaces apart. If a part contains a line break,
/// the lines after it are indented further.
pub fn push_line(out: &mut String, indent: usize, parts: &[String]) {
    let padding = " ".repeat(indent);
    let parts: Vec<&str> = parts
        .iter()
        .map(String::as_str)
        .filter(|part| !part.is_empty())
        .collect();
    let text = parts.join("  ").replace('\n', &format!("\n{padding}    "));
    out.push_str(&padding);
    out.push_str(&text);
    out.push('\n');
}
