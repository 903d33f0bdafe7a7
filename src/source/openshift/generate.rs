//! A parameter's `from` expression: literal text, and `[class]{n}` for n random characters.

use std::sync::LazyLock;

use regex::Regex;

use crate::base::{Diagnostic, Result};

static RUN: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\[([a-zA-Z0-9\\-]+)\]\{(\w+)\}").expect("a fixed pattern"));
static CLASS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\\[wdaA]|[[:alnum:]]-[[:alnum:]]").expect("a fixed pattern"));

pub fn generate(expression: &str, random: &mut dyn FnMut() -> Result<u32>) -> Result<String> {
    let invalid = |why: &str| {
        Diagnostic::error("invalid-template", format!("`from` {why}")).help("write it as in [a-zA-Z0-9]{16}")
    };
    let (mut out, mut done) = (String::new(), 0);
    for run in RUN.captures_iter(expression) {
        let length = run[2].parse::<u8>().ok().filter(|length| *length > 0);
        let alphabet = alphabet(&run[1]).ok_or_else(|| invalid("has a class that OpenShift does not know"))?;
        out += &expression[done..run.get_match().start()];
        for _ in 0..length.ok_or_else(|| invalid("asks for a length outside 1 to 255"))? {
            out.push(alphabet[random()? as usize % alphabet.len()]);
        }
        done = run.get_match().end();
    }
    Ok(out + &expression[done..])
}

fn alphabet(classes: &str) -> Option<Vec<char>> {
    let ascii = || (0..128u8).map(char::from);
    let mut all: Vec<char> = Vec::new();
    for class in CLASS.find_iter(classes) {
        match class.as_str().as_bytes() {
            br"\w" => all.extend(ascii().filter(|c| c.is_alphanumeric() || *c == '_')),
            br"\d" => all.extend('0'..='9'),
            br"\a" => all.extend(ascii().filter(|c| c.is_alphanumeric())),
            br"\A" => all.extend(ascii().filter(char::is_ascii_punctuation)),
            [from, _, to] if from <= to => all.extend((*from..=*to).map(char::from).filter(|c| c.is_alphanumeric())),
            _ => return None,
        }
    }
    all.sort_unstable();
    all.dedup();
    Some(all).filter(|all| !all.is_empty() && CLASS.replace_all(classes, "").is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_fits_its_expression() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut make = |expression: &str| generate(expression, &mut || Ok(random.u32(..)));
        for (expression, shape) in [
            ("user[A-Z0-9]{3}", "^user[A-Z0-9]{3}$"),
            (r"[\w]{255}", "^[A-Za-z0-9_]{255}$"),
            (r"a[\d]{2}-[\A]{9}[\a]{40}", "^a[0-9]{2}-[[:punct:]]{9}[[:alnum:]]{40}$"),
            ("[no class", r"^\[no class$"),
        ] {
            let value = make(expression).unwrap();
            assert!(Regex::new(shape).unwrap().is_match(&value), "{expression} gave {value}");
        }
        for expression in ["[a-z]{0}", "[a-z]{256}", "[z-a]{3}", "[abc]{3}", "[a-z]{x}"] {
            assert!(make(expression).is_err(), "{expression}");
        }
    }
}
