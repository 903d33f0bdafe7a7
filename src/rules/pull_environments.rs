//! Decides which pull requests have environments, and which commit of each is deployed.
//!
//! An environment ends only for a reason that is known: the forge says that its pull request has ended or no longer
//! matches, or its time to live is over. A pull request that a listing merely lacks keeps what it has.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::{CommitId, Timestamp};
use crate::model::record::AdmittedPull;
use crate::model::resolve::PullGenerator;
use crate::model::spec::parse_duration;
use crate::model::spec::set::{Item, PullSource, is_item_excluded};

const DEFAULT_MAX: u32 = 10;

/// What the forge says about an open pull request.
pub struct OpenPull {
    /// The stage whose branch it would merge into.
    pub stage: Option<String>,
    pub labels: Vec<String>,
    pub branch: String,
    pub head: CommitId,
}

/// The pull requests of one generator, while they are decided.
pub struct Admission<'a> {
    generator: &'a PullGenerator,
    now: Timestamp,
    admitted: BTreeMap<u64, AdmittedPull>,
}

impl<'a> Admission<'a> {
    /// Starts from the earlier decisions, without those that have ended.
    pub fn new(
        generator: &'a PullGenerator,
        earlier: &[AdmittedPull],
        open: &BTreeMap<u64, OpenPull>,
        ended: &BTreeSet<u64>,
        now: Timestamp,
    ) -> Self {
        let ttl = generator
            .options
            .ttl
            .as_deref()
            .and_then(|ttl| parse_duration(ttl).ok());
        let mut admitted = BTreeMap::new();
        for pull in earlier.iter().filter(|pull| is_of(generator, pull)) {
            let still_matches = open
                .get(&pull.number)
                .is_none_or(|open| selects(generator, pull.number, open));
            if still_matches && !ended.contains(&pull.number) {
                let is_expired = pull.is_expired || ttl.is_some_and(|ttl| now - pull.since >= ttl);
                admitted.insert(
                    pull.number,
                    AdmittedPull {
                        is_expired,
                        ..pull.clone()
                    },
                );
            }
        }
        Self {
            generator,
            now,
            admitted,
        }
    }

    /// Returns whether a pull request's head is to be deployed, once it is trusted and its status is green. The error
    /// says why it must wait. Those that have an environment keep their places, so a newer one never pushes them out.
    pub fn wants(&self, number: u64, pull: &OpenPull) -> Result<bool, String> {
        let known = self.admitted.get(&number);
        let max = self.generator.options.max.unwrap_or(DEFAULT_MAX) as usize;
        let running = self.admitted.values().filter(|pull| !pull.is_expired).count();
        match known {
            _ if !selects(self.generator, number, pull) => Ok(false),
            Some(known) if known.commit == pull.head && known.is_expired => {
                Err("its time to live is over; a new commit brings it back".to_owned())
            }
            Some(known) if !known.is_expired => Ok(known.commit != pull.head),
            _ if running >= max => Err(format!("it waits for a place, since at most {max} may run at a time")),
            _ => Ok(true),
        }
    }

    pub fn admit(&mut self, number: u64, pull: &OpenPull) {
        let admitted = AdmittedPull {
            stage: self.generator.stage.clone(),
            set: self.generator.set.clone(),
            number,
            branch: pull.branch.clone(),
            commit: pull.head.clone(),
            since: self.now,
            is_expired: false,
        };
        self.admitted.insert(number, admitted);
    }

    pub fn finish(self) -> impl Iterator<Item = AdmittedPull> {
        self.admitted.into_values()
    }
}

/// Returns the earlier decisions whose generator is gone. An error may be all that hides it, so they stay while open.
pub fn without_generator(
    earlier: &[AdmittedPull],
    generators: &[PullGenerator],
    ended: &BTreeSet<u64>,
) -> Vec<AdmittedPull> {
    let stays = |pull: &&AdmittedPull| {
        !ended.contains(&pull.number) && !generators.iter().any(|generator| is_of(generator, pull))
    };
    earlier.iter().filter(stays).cloned().collect()
}

fn is_of(generator: &PullGenerator, pull: &AdmittedPull) -> bool {
    pull.set == generator.set && pull.stage == generator.stage
}

/// Returns whether a pull request is one for this generator. One that `exclude` leaves out must not take up a place.
fn selects(generator: &PullGenerator, number: u64, pull: &OpenPull) -> bool {
    let source = PullSource {
        number,
        commit: pull.head.clone(),
        allow: generator.options.allow.clone(),
    };
    if is_item_excluded(
        &generator.name,
        Item::of_pull(source, &pull.branch),
        &generator.exclusions,
    ) {
        return false;
    }
    let has_label = |wanted: &String| pull.labels.iter().any(|label| label.eq_ignore_ascii_case(wanted));
    pull.stage.as_ref() == Some(&generator.stage) && generator.options.labels.iter().all(has_label)
}

#[cfg(test)]
mod tests {
    use chrono::TimeDelta;
    use serde_json::json;

    use super::*;
    use crate::model::spec::{Kind, SpecId};

    /// Runs one round at `minute`. A word such as `2b` is the open pull request 2 at the commit `b`, and `2b!` has no label.
    fn round(earlier: &[AdmittedPull], words: &str, ended: &[u64], minute: i64) -> Vec<AdmittedPull> {
        let generator = PullGenerator {
            stage: "main".into(),
            set: SpecId::new(Kind::EnvironmentSet, "default", "previews"),
            name: "pr".into(),
            exclusions: Vec::new(),
            options: serde_json::from_value(json!({"max": 2, "ttl": "10m", "labels": ["preview"]})).unwrap(),
        };
        let pull = |word: &str| OpenPull {
            stage: Some("main".into()),
            labels: if word.ends_with('!') {
                vec![]
            } else {
                vec!["Preview".into()]
            },
            branch: "branch".into(),
            head: CommitId(word[1..2].to_owned()),
        };
        let open = words
            .split_whitespace()
            .map(|word| (word[..1].parse().unwrap(), pull(word)))
            .collect();
        let now = Timestamp::default() + TimeDelta::minutes(minute);
        let mut admission = Admission::new(&generator, earlier, &open, &ended.iter().copied().collect(), now);
        for (number, pull) in &open {
            if admission.wants(*number, pull) == Ok(true) {
                admission.admit(*number, pull);
            }
        }
        admission.finish().collect()
    }

    #[test]
    fn an_environment_ends_only_for_a_known_reason_and_keeps_its_place() {
        let mut admitted = Vec::new();
        for (open, ended, minute, expected) in [
            ("2a 3a 4a", vec![], 0, "2a 3a"),
            ("1a 2a 3b 4a", vec![], 5, "2a 3b"),
            ("", vec![], 6, "2a 3b"),
            ("2a 3b 4a", vec![], 10, "3b 4a"),
            ("2a 3b! 4a", vec![], 11, "4a"),
            ("2b", vec![4], 12, "2b"),
        ] {
            admitted = round(&admitted, open, &ended, minute);
            let running = admitted.iter().filter(|pull| !pull.is_expired);
            let words: Vec<String> = running.map(|pull| format!("{}{}", pull.number, pull.commit)).collect();
            assert_eq!(words.join(" "), expected, "{open}");
        }
    }
}
