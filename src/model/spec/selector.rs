//! Label selectors in Kubernetes' text form, such as `tier=gold,zone in (a, b)`.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::Labels;
use crate::base::{Code, Diagnostic, Result};

/// Matches the first requirement of a selector, with the comma after it.
static REQUIREMENT: LazyLock<Regex> = LazyLock::new(|| {
    let key = r"(?<not>!?)\s*(?<key>[\w./-]+)";
    let equality = r"(?<equality>==?|!=)\s*(?<value>[\w./-]*)";
    let membership = r"\s(?<membership>in|notin)\s*\((?<values>[^()]*)\)";
    Regex::new(&format!(r"^\s*{key}\s*(?:{equality}|{membership})?\s*(?:,|$)")).expect("a fixed pattern")
});

/// A list of requirements, all of which a set of labels must meet.
pub struct Selector(Vec<Requirement>);

impl Selector {
    pub fn parse(text: &str) -> Result<Self> {
        let mut requirements = Vec::new();
        let mut rest = text;
        while !rest.trim().is_empty() {
            let captures = REQUIREMENT.captures(rest).ok_or_else(invalid_selector)?;
            requirements.push(Requirement::from_captures(&captures)?);
            rest = &rest[captures[0].len()..];
        }
        Ok(Self(requirements))
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|requirement| requirement.matches(labels))
    }
}

struct Requirement {
    key: String,
    /// The values that the label may have, or `None` if the label only has to exist.
    values: Option<Vec<String>>,
    negated: bool,
}

impl Requirement {
    fn from_captures(captures: &Captures<'_>) -> Result<Self> {
        let has_not = !captures["not"].is_empty();
        let operator = captures.name("equality").or(captures.name("membership"));
        let negated = match operator {
            None => has_not,
            Some(_) if has_not => return Err(invalid_selector()),
            Some(operator) => matches!(operator.as_str(), "!=" | "notin"),
        };
        let values = captures.name("value").or(captures.name("values"));
        Ok(Self {
            key: captures["key"].to_owned(),
            values: values.map(|list| list.as_str().split(',').map(|value| value.trim().to_owned()).collect()),
            negated,
        })
    }

    fn matches(&self, labels: &Labels) -> bool {
        let has_label = match (labels.get(&self.key), &self.values) {
            (None, _) => false,
            (Some(_), None) => true,
            (Some(value), Some(allowed)) => allowed.contains(value),
        };
        if self.negated { !has_label } else { has_label }
    }
}

fn invalid_selector() -> Diagnostic {
    Diagnostic::error(Code::InvalidValue, "this is not a label selector")
        .help("join terms such as `tier=gold`, `tier!=test`, `zone in (a, b)`, `gpu` and `!gpu` with commas")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_operator_reads_as_in_kubernetes() {
        let labels = Labels::from([("a.io/tier".into(), "gold".into()), ("zone".into(), "b".into())]);
        let holds = |text: &str| Selector::parse(text).unwrap().matches(&labels);
        for text in [
            "",
            "a.io/tier=gold",
            "a.io/tier == gold, zone",
            "zone in (a, b),!gpu",
            "gpu!=x",
            "gpu notin (x)",
        ] {
            assert!(holds(text), "{text}");
        }
        for text in [
            "zone=a",
            "gpu",
            "!zone",
            "zone notin (a,b)",
            "zone=b,a.io/tier!=gold",
            "zone=",
        ] {
            assert!(!holds(text), "{text}");
        }
        for text in ["=a", "a in b", "a=b c", "!a=b", "a in (b"] {
            assert!(Selector::parse(text).is_err(), "{text}");
        }
    }
}
