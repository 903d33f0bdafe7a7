//! Sets one Helm value by its path, as `helm --set` does.

use crate::base::{Code, Diagnostic, Json, Result};

/// Helm refuses a larger index, since the list is filled up to it.
const MAX_INDEX: usize = 65_536;

/// Helm refuses a path with more steps.
const MAX_STEPS: usize = 30;

enum Step {
    Key(String),
    Index(usize),
}

/// Sets the value at a path such as `ingress.hosts[0].name`. A backslash makes the next character part of a key.
pub fn set(values: &mut Json, path: &str, value: Json) -> Result<()> {
    let steps = parse_path(path)
        .filter(|steps| steps.len() <= MAX_STEPS)
        .ok_or_else(|| {
            Diagnostic::error(Code::InvalidValue, format!("`{path}` is not the path of a Helm value"))
                .help("write it as in ingress.hosts[0].name")
        })?;
    let mut place = values;
    for step in steps {
        place = match step {
            Step::Key(key) => {
                if !place.is_object() {
                    *place = Json::Null;
                }
                &mut place[key]
            }
            Step::Index(index) => {
                let mut items = match place.take() {
                    Json::Array(items) => items,
                    _ => Vec::new(),
                };
                items.resize(items.len().max(index + 1), Json::Null);
                *place = items.into();
                &mut place[index]
            }
        };
    }
    *place = value;
    Ok(())
}

/// Returns whether a path leads into a list, so that what it does depends on the list that is already there.
pub fn has_index(path: &str) -> bool {
    parse_path(path).is_some_and(|steps| steps.iter().any(|step| matches!(step, Step::Index(_))))
}

fn parse_path(path: &str) -> Option<Vec<Step>> {
    let mut steps = Vec::new();
    let mut key = String::new();
    let mut characters = path.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => key.push(characters.next()?),
            '.' | '[' => {
                if !key.is_empty() {
                    steps.push(Step::Key(std::mem::take(&mut key)));
                }
                if character == '[' {
                    let digits: String = characters.by_ref().take_while(|c| *c != ']').collect();
                    steps.push(Step::Index(digits.parse().ok().filter(|index| *index <= MAX_INDEX)?));
                }
            }
            '=' | ',' => return None,
            _ => key.push(character),
        }
    }
    if !key.is_empty() {
        steps.push(Step::Key(key));
    }
    matches!(steps.first(), Some(Step::Key(_))).then_some(steps)
}

/// Returns the value that `--set` makes of a text, or with `is_text` the one that `--set-string` makes. `{a,b}` is a
/// list, and a backslash makes the next character ordinary.
pub fn parse_value(text: &str, is_text: bool) -> Json {
    let list = text.strip_prefix('{').and_then(|text| text.strip_suffix('}'));
    let mut items = vec![String::new()];
    let mut characters = list.unwrap_or(text).chars();
    while let Some(character) = characters.next() {
        let last = items.len() - 1;
        match character {
            '\\' => items[last].extend(characters.next()),
            ',' if list.is_some() => items.push(String::new()),
            _ => items[last].push(character),
        }
    }
    let mut values = items
        .into_iter()
        .map(|item| if is_text { item.into() } else { typed(item) });
    if list.is_some() {
        values.collect()
    } else {
        values.next().unwrap_or_default()
    }
}

fn typed(text: String) -> Json {
    match text.to_lowercase().as_str() {
        "true" => true.into(),
        "false" => false.into(),
        "null" => Json::Null,
        // A leading zero keeps a number as text.
        lowercase if lowercase.starts_with('0') && lowercase != "0" => text.into(),
        lowercase => lowercase.parse::<i64>().map_or(text.into(), Json::from),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_are_set_as_by_helm() {
        let mut values = json!({"hosts": [{"port": 80}], "image": "old"});
        let settings = [
            ("hosts[0].name", "a,b"),
            ("hosts[2]", "007"),
            ("image.tag", "1.10"),
            (r"labels.app\.io/on", "TRUE"),
            ("sizes", r"{1,x\,y}"),
        ];
        for (path, text) in settings {
            set(&mut values, path, parse_value(text, false)).unwrap();
        }
        let expected = json!({
            "hosts": [{"port": 80, "name": "a,b"}, null, "007"],
            "image": {"tag": "1.10"},
            "labels": {"app.io/on": true},
            "sizes": [1, "x,y"],
        });
        assert_eq!(values, expected);
        assert_eq!(parse_value("3", true), json!("3"));
        for path in ["", "[0]", "a[x]", "a[99999999]", "a=b"] {
            assert!(set(&mut values, path, Json::Null).is_err(), "{path}");
        }
    }
}
