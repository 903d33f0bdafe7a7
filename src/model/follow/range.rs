//! Ranges of semantic versions, with the meaning that Helm gives them.
//!
//! The `semver` crate reads Cargo's dialect, in which a bare version is a range and `||` is an error. It is used only to
//! order versions.

use std::cmp::Ordering;
use std::sync::LazyLock;

use regex::Regex;
use semver::{Prerelease, Version};

/// A version in which the minor and the patch may be missing, and any part may be `x`, `X` or `*`.
const PARTIAL: &str = r"v?(\d+|[xX*])(?:\.(\d+|[xX*]))?(?:\.(\d+|[xX*]))?(?:-([0-9A-Za-z.-]+))?(?:\+[0-9A-Za-z.-]+)?";

static COMPARISON: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(&format!(r"^(!=|>=|=>|<=|=<|~>|[=><~^])?\s*{PARTIAL}(?:[\s,]+|$)")).expect("it is fixed")
});
static HYPHEN_RANGE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"([^\s,]+)\s+-\s+([^\s,]+)").expect("it is fixed"));

/// A version is in the range if it passes all the comparisons of any one alternative.
#[derive(Debug)]
pub struct Range {
    alternatives: Vec<Vec<Comparison>>,
}

#[derive(Debug)]
struct Comparison {
    operator: String,
    /// The version, with zero for each part that is not given.
    version: Version,
    /// How many of the major, the minor and the patch are given as numbers.
    parts: usize,
}

impl Range {
    pub fn parse(text: &str) -> Option<Self> {
        let mut alternatives = Vec::new();
        for alternative in text.split("||") {
            let spelled_out = HYPHEN_RANGE.replace_all(alternative, ">=$1 <=$2");
            let mut rest = spelled_out.trim();
            let mut comparisons = vec![Comparison::parse(&mut rest)?];
            while !rest.is_empty() {
                comparisons.push(Comparison::parse(&mut rest)?);
            }
            alternatives.push(comparisons);
        }
        Some(Self { alternatives })
    }

    pub fn contains(&self, version: &Version) -> bool {
        self.alternatives.iter().any(|comparisons| {
            // A prerelease counts only for an alternative that names one.
            let admits_prereleases = comparisons.iter().any(|comparison| !comparison.version.pre.is_empty());
            (version.pre.is_empty() || admits_prereleases)
                && comparisons.iter().all(|comparison| comparison.holds(version))
        })
    }
}

impl Comparison {
    /// Reads the comparison that `rest` starts with, and moves `rest` past it.
    fn parse(rest: &mut &str) -> Option<Self> {
        let found = COMPARISON.captures(rest)?;
        let text = |group: usize| found.get(group).map_or("", |part| part.as_str());
        let mut numbers = [0; 3];
        let mut parts = 0;
        while parts < 3 && text(parts + 2).starts_with(|c: char| c.is_ascii_digit()) {
            numbers[parts] = text(parts + 2).parse().ok()?;
            parts += 1;
        }
        let mut version = Version::new(numbers[0], numbers[1], numbers[2]);
        version.pre = Prerelease::new(text(5)).ok()?;
        let operator = text(1).to_owned();
        *rest = &rest[text(0).len()..];
        Some(Self {
            operator,
            version,
            parts,
        })
    }

    fn holds(&self, version: &Version) -> bool {
        let bound = &self.version;
        let order = version.cmp_precedence(bound);
        let is_exact = self.parts == 3;
        // This compares only the parts that are given.
        let leading = |version: &Version| [version.major, version.minor][..self.parts.clamp(1, 2)].to_vec();
        let leading_order = leading(version).cmp(&leading(bound));
        match self.operator.as_str() {
            "" | "=" if is_exact => order.is_eq(),
            "" | "=" | "~" | "~>" => order.is_ge() && (self.is_anything() || leading_order.is_eq()),
            "!=" if is_exact || self.parts == 0 => order.is_ne(),
            "!=" => leading_order.is_ne() || (self.parts == 2 && version.pre != bound.pre),
            ">" if is_exact || self.parts == 0 => order.is_gt(),
            ">" => leading_order.is_gt(),
            "<" => order.is_lt(),
            ">=" | "=>" => order.is_ge(),
            "<=" | "=<" if is_exact => order.is_le(),
            "<=" | "=<" if self.parts == 0 => (version.major, version.minor) == (0, 0),
            "<=" | "=<" => leading_order != Ordering::Greater,
            _ => order.is_ge() && self.is_compatible(version),
        }
    }

    /// Helm reads both `*` and `~0.0.0` as any version.
    fn is_anything(&self) -> bool {
        let bound = &self.version;
        matches!(self.parts, 0 | 3) && (bound.major, bound.minor, bound.patch) == (0, 0, 0)
    }

    /// Returns whether a version agrees with the bound up to the bound's first part that is not zero, as `^` asks.
    fn is_compatible(&self, version: &Version) -> bool {
        let bound = &self.version;
        if bound.major > 0 || self.parts == 1 {
            version.major == bound.major
        } else if bound.minor > 0 || self.parts == 2 {
            (version.major, version.minor) == (0, bound.minor)
        } else {
            (version.major, version.minor, version.patch) == (0, 0, bound.patch)
        }
    }
}
