//! Escapes text from a repository for use in a comment. All such text must go through one of these functions.
//!
//! Each function formats its text as code, because forges do not interpret markup, mentions or commands inside code.

use crate::base::text::clip;

const MAX_INLINE_CHARS: usize = 200;
const MAX_LINE_CHARS: usize = 400;
const MIN_FENCE_LEN: usize = 3;

/// The bytes that a code block needs for one more line besides the line itself, the fences and the language: a leading
/// space, and the line breaks.
const BLOCK_OVERHEAD_BYTES: usize = 5;

/// Formats text as a code span that is also safe in a table cell. Empty text stays empty.
pub fn code(text: &str) -> String {
    let safe_text = single_line(text).replace('`', "'").replace('|', "¦");
    if safe_text.is_empty() {
        safe_text
    } else {
        format!("`{safe_text}`")
    }
}

/// Formats text as an HTML `code` element, for places where Markdown is not interpreted.
pub fn html_code(text: &str) -> String {
    let mut escaped = String::new();
    for c in single_line(text).chars() {
        if c.is_alphanumeric() || " -./,".contains(c) {
            escaped.push(c);
        } else {
            escaped += &format!("&#{};", u32::from(c));
        }
    }
    format!("<code>{escaped}</code>")
}

/// Markdown that was made to fit a budget.
pub struct Fitted {
    pub markdown: String,
    /// Whether anything had to be left out.
    pub is_truncated: bool,
}

/// Formats as many whole lines of `text` as fit in `max_bytes` as a fenced code block. If no line fits, the result is empty.
pub fn code_block(language: &str, text: &str, max_bytes: usize) -> Fitted {
    let mut body = String::new();
    let mut fence_len = MIN_FENCE_LEN;
    let mut is_truncated = false;
    for line in text.lines() {
        if line.chars().nth(MAX_LINE_CHARS).is_some() {
            is_truncated = true;
        }
        let line = replace_invisible(&clip(line, MAX_LINE_CHARS));
        // The fence must be longer than any run of backticks in the block.
        let needed_fence_len = fence_len.max(longest_backtick_run(&line) + 1);
        if body.len() + line.len() + 2 * needed_fence_len + language.len() + BLOCK_OVERHEAD_BYTES > max_bytes {
            is_truncated = true;
            break;
        }
        // GitLab runs a line that starts with `/` as a command, and does not find the end of a fence as Markdown does.
        if line.starts_with(['/', '`']) {
            body.push(' ');
        }
        body += &line;
        body.push('\n');
        fence_len = needed_fence_len;
    }

    let fence = "`".repeat(fence_len);
    let markdown = if body.is_empty() {
        body
    } else {
        format!("{fence}{language}\n{body}{fence}\n\n")
    };
    Fitted { markdown, is_truncated }
}

fn longest_backtick_run(line: &str) -> usize {
    line.split(|c| c != '`').map(str::len).max().unwrap_or_default()
}

fn single_line(text: &str) -> String {
    let words: Vec<&str> = text.split_whitespace().collect();
    replace_invisible(&clip(&words.join(" "), MAX_INLINE_CHARS))
}

/// Replaces the characters that could reorder or hide the text around them: control characters, Unicode line separators
/// and bidirectional controls.
fn replace_invisible(text: &str) -> String {
    let is_invisible =
        |c: char| (c.is_control() && c != '\t') || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.replace(is_invisible, "\u{fffd}")
}
