//! Says which tags a `follow` accepts, and how they rank.

use regex::Regex;
use semver::{BuildMetadata, Version};

use super::range::Range;
use crate::base::{Code, Diagnostic, Result};
use crate::model::spec::{Follow, TagOrder};

pub struct Policy {
    pattern: Option<Regex>,
    extract: Option<String>,
    /// This is `None` if only the digest is followed.
    order: Option<Order>,
}

enum Order {
    Range(Range),
    Tags(TagOrder),
}

/// A tag's place in the order of one policy. The greater is the newer.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Version(Version),
    /// Each group of digits without its leading zeros, after its length. A number of any size compares correctly so.
    Numbers(Vec<(usize, String)>),
    Text(String),
}

impl Policy {
    pub fn new(follow: &Follow) -> Result<Self> {
        let invalid = |message: &str, help: &str| Diagnostic::error(Code::InvalidValue, message).help(help);
        let order = match (&follow.range, follow.order) {
            (Some(text), None) => {
                let not_a_range = || invalid("this is not a range of versions", "write it as in `1.x` or `>=1.2 <3`");
                Some(Order::Range(Range::parse(text).ok_or_else(not_a_range)?))
            }
            (None, Some(order)) => Some(Order::Tags(order)),
            (None, None) if follow.digest && follow.pattern.is_none() => None,
            _ => {
                return Err(invalid(
                    "`follow` needs either `range` or `order`",
                    "give one, or only `digest: true`",
                ));
            }
        };
        let pattern = follow.pattern.as_deref().map(Regex::new).transpose();
        let pattern = pattern.map_err(|_| invalid("`pattern` is not a regular expression", "correct it"))?;
        if let Some(extract) = &follow.extract {
            let names_a_group = |pattern: &Regex| {
                let mut groups = pattern.capture_names().enumerate();
                groups.any(|(index, name)| {
                    extract.contains(&index.to_string()) || name.is_some_and(|name| extract.contains(name))
                })
            };
            if !extract.contains('$') || !pattern.as_ref().is_some_and(names_a_group) {
                return Err(invalid(
                    "`extract` names no group of `pattern`",
                    "write it as in `$1` or `$name`",
                ));
            }
        }
        Ok(Self {
            pattern,
            extract: follow.extract.clone(),
            order,
        })
    }

    pub fn follows_tags(&self) -> bool {
        self.order.is_some()
    }

    /// Returns the rank of a tag that may take the place of `current`, or `None` for any other.
    pub fn rank_of_candidate(&self, tag: &str, current: &str) -> Option<Rank> {
        // cosign stores signatures under tags that are named after a digest.
        if tag.starts_with("sha256-") {
            return None;
        }
        let compared = self.compared_part(tag)?;
        let rank = self.rank(&compared)?;
        if let (Some(Order::Range(range)), Rank::Version(version)) = (&self.order, &rank) {
            // A date or a short hash such as 20260101 must not pass for a huge major version.
            let current_parts = self.compared_part(current).map(|current| count_parts(&current));
            let has_usual_form = count_parts(&compared) == 3 || Some(count_parts(&compared)) == current_parts;
            if !has_usual_form || !range.contains(version) {
                return None;
            }
        }
        Some(rank)
    }

    /// Returns the rank of the tag that a spec has now, even if it is outside the pattern or the range.
    pub fn rank_of_current(&self, tag: &str) -> Option<Rank> {
        match (self.compared_part(tag), &self.order) {
            (Some(compared), _) => self.rank(&compared),
            (None, Some(Order::Range(_))) => self.rank(tag),
            (None, _) => None,
        }
    }

    fn compared_part(&self, tag: &str) -> Option<String> {
        let Some(pattern) = &self.pattern else {
            return Some(tag.to_owned());
        };
        let found = pattern.captures(tag)?;
        let Some(extract) = &self.extract else {
            return Some(found.get(1).map_or(tag, |group| group.as_str()).to_owned());
        };
        let mut extracted = String::new();
        found.expand(extract, &mut extracted);
        Some(extracted)
    }

    fn rank(&self, text: &str) -> Option<Rank> {
        match self.order.as_ref()? {
            Order::Range(_) => parse_version(text).map(Rank::Version),
            Order::Tags(TagOrder::Alphabetical) => Some(Rank::Text(text.to_owned())),
            Order::Tags(TagOrder::Numeric) => {
                let number = |group: &str| {
                    let digits = group.trim_start_matches('0');
                    let is_number = !group.is_empty() && group.bytes().all(|byte| byte.is_ascii_digit());
                    is_number.then(|| (digits.len(), digits.to_owned()))
                };
                text.split('.').map(number).collect::<Option<_>>().map(Rank::Numbers)
            }
        }
    }
}

/// Splits a version into its numbers, and the prerelease and build metadata after them.
fn split_version(text: &str) -> (&str, &str) {
    let text = text.strip_prefix('v').unwrap_or(text);
    text.split_at(text.find(['-', '+']).unwrap_or(text.len()))
}

fn count_parts(text: &str) -> usize {
    split_version(text).0.split('.').count()
}

/// Reads a version as Helm does, which allows a leading `v` and missing parts. Build metadata has no rank.
fn parse_version(text: &str) -> Option<Version> {
    let (numbers, rest) = split_version(text);
    let mut parts: Vec<u64> = numbers
        .split('.')
        .map(|part| part.parse().ok())
        .collect::<Option<_>>()?;
    parts.resize(parts.len().max(3), 0);
    let [major, minor, patch] = parts[..] else { return None };
    let mut version = Version::parse(&format!("{major}.{minor}.{patch}{rest}")).ok()?;
    version.build = BuildMetadata::EMPTY;
    Some(version)
}
