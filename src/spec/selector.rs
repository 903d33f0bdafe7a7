//! Label selectors, in Kubernetes' text form.

use std::sync::LazyLock;

use regex::Regex;

use super::Labels;
use crate::base::{Diagnostic, Result};

static TERM: LazyLock<Regex> = LazyLock::new(|| {
    let (key, value) = (r"[\w./-]+", r"[\w./-]*");
    let term = format!(r"^\s*(!?)\s*({key})\s*(?:(==?|!=)\s*({value})|\s(in|notin)\s*\(([^()]*)\))?\s*(?:,|$)");
    Regex::new(&term).expect("a fixed pattern")
});

/// Terms that must all hold.
pub struct Selector(Vec<Term>);

struct Term {
    key: String,
    /// With none, the key need only exist.
    values: Option<Vec<String>>,
    negated: bool,
}

impl Selector {
    pub fn parse(text: &str) -> Result<Self> {
        let (mut terms, mut rest) = (Vec::new(), text);
        while !rest.trim().is_empty() {
            let found =
                TERM.captures(rest).filter(|found| found[1].is_empty() || found.get(3).or(found.get(5)).is_none());
            let found = found.ok_or_else(|| {
                Diagnostic::error("invalid-value", "this is not a label selector").help(
                    "join terms such as `tier=gold`, `tier!=test`, `zone in (a, b)`, `gpu` and `!gpu` with commas",
                )
            })?;
            let operator = found.get(3).or(found.get(5)).map_or("", |operator| operator.as_str());
            let values = found.get(4).or(found.get(6));
            terms.push(Term {
                key: found[2].to_owned(),
                values: values.map(|all| all.as_str().split(',').map(|value| value.trim().to_owned()).collect()),
                negated: !found[1].is_empty() || matches!(operator, "!=" | "notin"),
            });
            rest = &rest[found[0].len()..];
        }
        Ok(Self(terms))
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|Term { key, values, negated }| {
            labels.get(key).is_some_and(|value| values.as_ref().is_none_or(|all| all.contains(value))) != *negated
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_operator_reads_as_in_kubernetes() {
        let labels = Labels::from([("a.io/tier".into(), "gold".into()), ("zone".into(), "b".into())]);
        let holds = |text: &str| Selector::parse(text).unwrap().matches(&labels);
        for text in ["", "a.io/tier=gold", "a.io/tier == gold, zone", "zone in (a, b),!gpu", "gpu!=x", "gpu notin (x)"]
        {
            assert!(holds(text), "{text}");
        }
        for text in ["zone=a", "gpu", "!zone", "zone notin (a,b)", "zone=b,a.io/tier!=gold", "zone="] {
            assert!(!holds(text), "{text}");
        }
        for text in ["=a", "a in b", "a=b c", "!a=b", "a in (b"] {
            assert!(Selector::parse(text).is_err(), "{text}");
        }
    }
}
