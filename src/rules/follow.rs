//! Decides which tag or version a `follow` moves to. It never moves back.

use crate::model::follow::Policy;

#[derive(Debug, PartialEq)]
pub enum Choice<'a> {
    Newer(&'a str),
    /// No match is newer than the current tag.
    Current,
    NoMatch,
}

/// Picks the newest of `tags` that the policy accepts. A current tag with no place in the order, such as `latest`,
/// counts as older than all.
pub fn choose<'a>(policy: &Policy, current: &str, tags: &'a [String]) -> Choice<'a> {
    // Of two tags with the same rank, such as 1.2.0 and v1.2.0, the one that is written like the current tag wins.
    let is_written_alike = |tag: &str| (tag.starts_with('v') == current.starts_with('v'), tag.len());
    let candidates = tags
        .iter()
        .filter_map(|tag| Some((policy.rank_of_candidate(tag, current)?, is_written_alike(tag), tag)));
    match candidates.max() {
        None => Choice::NoMatch,
        Some((rank, _, _)) if policy.rank_of_current(current).is_some_and(|current| current >= rank) => Choice::Current,
        Some((_, _, tag)) => Choice::Newer(tag),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_newest_match_wins_and_nothing_moves_back() {
        let tags = "1.2.0 v1.10.0 1.10.0 1.11.0-rc1 2.0.0 20260101 latest 16.4 16.10 main-9 main-10 main-007 \
                    1.12.0-alpine sha256-ff.sig RELEASE.2026-01-02 RELEASE.2025-12-31";
        let tags: Vec<String> = tags.split_whitespace().map(str::to_owned).collect();
        for (follow, current, expected) in [
            (json!({"range": "1.x"}), "1.2.0", Choice::Newer("1.10.0")),
            (json!({"range": "1.x"}), "v1.2.0", Choice::Newer("v1.10.0")),
            (json!({"range": "1.x"}), "latest", Choice::Newer("1.10.0")),
            (json!({"range": "1.x"}), "1.10.0", Choice::Current),
            (json!({"range": "1.x"}), "2.0.0", Choice::Current),
            (json!({"range": "*"}), "1.2.0", Choice::Newer("2.0.0")),
            (json!({"range": "3.x"}), "1.2.0", Choice::NoMatch),
            (json!({"range": "16.x"}), "16.4", Choice::Newer("16.10")),
            (json!({"range": "~1.11.0-0"}), "1.2.0", Choice::Newer("1.11.0-rc1")),
            (
                json!({"range": "1.x", "pattern": "^(.*)-alpine$"}),
                "1.2.0-alpine",
                Choice::Newer("1.12.0-alpine"),
            ),
            (
                json!({"order": "numeric", "pattern": "^main-(.*)"}),
                "main-9",
                Choice::Newer("main-10"),
            ),
            (
                json!({"order": "numeric", "pattern": "^(m)ain-(?<n>.*)", "extract": "$n"}),
                "main-11",
                Choice::Current,
            ),
            (
                json!({"order": "alphabetical", "pattern": "^RELEASE"}),
                "latest",
                Choice::Newer("RELEASE.2026-01-02"),
            ),
        ] {
            let policy = Policy::new(&serde_json::from_value(follow.clone()).unwrap()).unwrap();
            assert_eq!(choose(&policy, current, &tags), expected, "{follow} from {current}");
        }
    }
}
