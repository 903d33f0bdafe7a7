//! Generates a Template parameter's value from its `from` expression.
//!
//! The expression is literal text in which `[CLASSES]{N}` stands for N random characters, as in `user[a-z0-9]{8}`.

use std::sync::LazyLock;

use regex::Regex;

use crate::base::{Code, Diagnostic, Result};

/// Matches `[CLASSES]{N}`, and captures the classes and the length.
static RANDOM_PART: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\[([a-zA-Z0-9\\-]+)\]\{(\w+)\}").expect("the pattern is valid"));

/// Matches one character class: a range such as `a-z`, or one of `\w`, `\d`, `\a` and `\A`.
static CHARACTER_CLASS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\\[wdaA]|[[:alnum:]]-[[:alnum:]]").expect("the pattern is valid"));

/// Generates a value that fits `expression`. `random` is called once for each random character.
pub fn generate(expression: &str, random: &mut dyn FnMut() -> Result<u32>) -> Result<String> {
    let mut value = String::new();
    let mut literal_start = 0;
    for captures in RANDOM_PART.captures_iter(expression) {
        let Some(alphabet) = alphabet(&captures[1]) else {
            return Err(invalid_expression("has a class that OpenShift does not know"));
        };
        let Ok(length @ 1..) = captures[2].parse::<u8>() else {
            return Err(invalid_expression("asks for a length outside 1 to 255"));
        };
        let random_part = captures.get_match();
        value += &expression[literal_start..random_part.start()];
        for _ in 0..length {
            value.push(alphabet[random()? as usize % alphabet.len()]);
        }
        literal_start = random_part.end();
    }
    value += &expression[literal_start..];
    Ok(value)
}

fn invalid_expression(problem: &str) -> Diagnostic {
    Diagnostic::error(Code::InvalidTemplate, format!("`from` {problem}")).help("write it as in [a-zA-Z0-9]{16}")
}

/// Returns the distinct characters in `classes`, in order. Returns `None` unless the text is one or more valid classes.
fn alphabet(classes: &str) -> Option<Vec<char>> {
    let ascii = || (0..128u8).map(char::from);
    let mut characters: Vec<char> = Vec::new();
    for class in CHARACTER_CLASS.find_iter(classes) {
        match class.as_str().as_bytes() {
            br"\w" => characters.extend(ascii().filter(|c| c.is_alphanumeric() || *c == '_')),
            br"\d" => characters.extend('0'..='9'),
            br"\a" => characters.extend(ascii().filter(|c| c.is_alphanumeric())),
            br"\A" => characters.extend(ascii().filter(char::is_ascii_punctuation)),
            [first, b'-', last] if first <= last => {
                characters.extend((*first..=*last).map(char::from).filter(|c| c.is_alphanumeric()));
            }
            _ => return None,
        }
    }
    let has_other_text = !CHARACTER_CLASS.replace_all(classes, "").is_empty();
    if characters.is_empty() || has_other_text {
        return None;
    }
    characters.sort_unstable();
    characters.dedup();
    Some(characters)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn generate_with_fixed_seed(expression: &str) -> Result<String> {
        let mut random = fastrand::Rng::with_seed(1);
        generate(expression, &mut || Ok(random.u32(..)))
    }

    #[test]
    fn a_generated_value_fits_its_expression() {
        let cases = [
            ("user[A-Z0-9]{3}", "^user[A-Z0-9]{3}$"),
            (r"[\w]{255}", "^[A-Za-z0-9_]{255}$"),
            (r"a[\d]{2}-[\A]{9}[\a]{40}", "^a[0-9]{2}-[[:punct:]]{9}[[:alnum:]]{40}$"),
            ("[no class", r"^\[no class$"),
        ];
        for (expression, expected_pattern) in cases {
            let value = generate_with_fixed_seed(expression).unwrap();
            assert!(
                Regex::new(expected_pattern).unwrap().is_match(&value),
                "{expression} gave {value}"
            );
        }
    }

    #[test]
    fn an_invalid_class_or_length_is_an_error() {
        for expression in ["[a-z]{0}", "[a-z]{256}", "[z-a]{3}", "[abc]{3}", "[a-z]{x}"] {
            assert!(generate_with_fixed_seed(expression).is_err(), "{expression}");
        }
    }
}
