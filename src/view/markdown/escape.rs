//! Text from a repository goes into a comment only through these. Forges find no markup, mention or command in code.

use crate::base::text::clip;

const INLINE_CHARS: usize = 200;
const LINE_CHARS: usize = 400;

/// A code span that is safe in a table too.
pub fn code(text: &str) -> String {
    match one_line(text).replace('`', "'").replace('|', "¦") {
        text if text.is_empty() => text,
        text => format!("`{text}`"),
    }
}

/// For a place where HTML is read and Markdown is not.
pub fn html_code(text: &str) -> String {
    let escape = |c: char| {
        if c.is_alphanumeric() || " -./,".contains(c) { c.to_string() } else { format!("&#{};", u32::from(c)) }
    };
    format!("<code>{}</code>", one_line(text).chars().map(escape).collect::<String>())
}

/// As many whole lines as fit in `room` bytes, and whether anything was cut.
pub fn block(language: &str, text: &str, room: usize) -> (String, bool) {
    let (mut body, mut fence, mut is_cut) = (String::new(), 3, false);
    for line in text.lines() {
        is_cut |= line.chars().nth(LINE_CHARS).is_some();
        let line = visible(&clip(line, LINE_CHARS));
        let longer = line.split(|c| c != '`').map(|run| run.len() + 1).fold(fence, usize::max);
        if body.len() + line.len() + 2 * longer + language.len() + 5 > room {
            is_cut = true;
            break;
        }
        // GitLab's commands start a line, and its idea of a fence is not Markdown's.
        body.extend([if line.starts_with(['/', '`']) { " " } else { "" }, &line, "\n"]);
        fence = longer;
    }
    let fence = "`".repeat(fence);
    (if body.is_empty() { body } else { format!("{fence}{language}\n{body}{fence}\n\n") }, is_cut)
}

fn one_line(text: &str) -> String {
    visible(&clip(&text.split_whitespace().collect::<Vec<_>>().join(" "), INLINE_CHARS))
}

/// Without what would move or hide the text around it.
fn visible(text: &str) -> String {
    let is_hidden =
        |c: char| (c.is_control() && c != '\t') || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.replace(is_hidden, "\u{fffd}")
}
