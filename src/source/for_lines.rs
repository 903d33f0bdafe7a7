//! HCL lets a `for` expression break its lines anywhere. The reader that we use does not, so they are joined for it.

enum Within {
    Quotes,
    Brackets,
    /// With the line breaks that were taken out.
    For(usize),
}

/// The breaks are put back before the closing bracket, so that what follows keeps its line.
pub(super) fn joined(text: &str) -> String {
    let (mut out, mut open, mut rest) = (String::with_capacity(text.len()), Vec::new(), text);
    while let Some(first) = rest.chars().next() {
        let is_quoted = matches!(open.last(), Some(Within::Quotes));
        let length = if is_quoted { quoted_mark(rest) } else { comment(rest).or_else(|| heredoc(rest)) };
        let (mut token, after) = rest.split_at(length.unwrap_or(first.len_utf8()));
        match (open.last_mut(), token) {
            (Some(Within::Quotes), "\"") => _ = open.pop(),
            (Some(Within::Quotes), "${" | "%{") => open.push(Within::Brackets),
            (Some(Within::Quotes), _) => {}
            (_, "\"") => open.push(Within::Quotes),
            (_, "[" | "{") if starts_with_for(after) => open.push(Within::For(0)),
            (_, "[" | "{" | "(") => open.push(Within::Brackets),
            (_, "]" | "}" | ")") => {
                if let Some(Within::For(breaks)) = open.pop() {
                    out += &"\n".repeat(breaks);
                }
            }
            (Some(Within::For(breaks)), _) if ["\n", "\r"].contains(&token) || comment(token).is_some() => {
                *breaks += token.matches('\n').count();
                token = " ";
            }
            // Its last line break must stay, and brackets allow one.
            (Some(Within::For(_)), _) if token.starts_with("<<") => {
                out.extend(["(", token]);
                token = ")";
            }
            _ => {}
        }
        out += token;
        rest = after;
    }
    out
}

/// This and the next two give the length of what the text starts with.
fn quoted_mark(text: &str) -> Option<usize> {
    ["\\\\", "\\\"", "$${", "%%{", "${", "%{"].into_iter().find(|mark| text.starts_with(mark)).map(str::len)
}

fn comment(text: &str) -> Option<usize> {
    match text.strip_prefix("/*") {
        Some(inside) => Some(inside.find("*/").map_or(text.len(), |end| end + 4)),
        None => (text.starts_with('#') || text.starts_with("//")).then(|| text.find('\n').unwrap_or(text.len())),
    }
}

fn heredoc(text: &str) -> Option<usize> {
    let mut lines = text.starts_with("<<").then(|| text.split_inclusive('\n'))?;
    let opening = lines.next()?;
    let (mark, mut length) = (opening.trim_start_matches(['<', '-']).trim(), opening.len());
    for line in lines {
        length += line.len();
        if line.trim() == mark {
            break;
        }
    }
    Some(length)
}

fn starts_with_for(mut text: &str) -> bool {
    while let Some(length) = comment(text.trim_start()) {
        text = &text.trim_start()[length..];
    }
    text.trim_start().strip_prefix("for").is_some_and(|rest| rest.starts_with(char::is_whitespace))
}

#[cfg(test)]
mod tests {
    use crate::source::module::facts;

    #[test]
    fn a_for_expression_may_break_its_lines_anywhere() {
        for expression in [
            "{ for k in x : k => a ? b :\n c }",
            "{ # all\r\n for k in x : k => a // one \"\r\n ? b /* ]\n */ : c }",
            "[for k in a ?\n b : c : k]",
            "{ for k in x : \"é\\\"}$${${f(\"]\")}\" => a ?\n {\n b = 1\n c = 2\n } : d }",
            "{ for k in x : k => a ?\n <<-E\n  \" } # \n  E\n : c }",
        ] {
            let valid = format!("locals {{\n a = {expression}\n}}\nthing {{\n for_each = a\n b = 1\n}}\n");
            assert_eq!(facts(valid.as_bytes(), false).err().map(|error| error.to_string()), None, "{expression}");
            let fault = facts(format!("{valid}b = ?\n").as_bytes(), false).err().unwrap();
            assert_eq!(fault.line, Some(valid.lines().count() + 1), "{expression}");
        }
    }
}
