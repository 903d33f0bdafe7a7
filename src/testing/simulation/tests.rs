//! Plays seeded and scripted stories, and checks that the judge notices each kind of sabotage.

use std::ops::Range;
use std::time::Instant;

use super::judge::Rule;
use super::machine::{Fault, Tally};
use super::play::play;
use super::scripts;
use super::story::{FIRST_LONG_SEED, Step, Story};

const SEEDS: Range<u64> = 0..200;

/// Plays the story of each seed. The environment variable `SIMULATE` picks one seed (`17`), a range of seeds
/// (`200..900`) or how long to keep playing (`1h`).
#[test]
fn seeded_stories_keep_every_rule() {
    let (asked, started) = (std::env::var("SIMULATE").unwrap_or_default(), Instant::now());
    let (seeds, time) = match (asked.parse::<u64>(), asked.split_once("..")) {
        _ if asked.is_empty() => (SEEDS, None),
        (Ok(seed), _) => (seed..seed + 1, None),
        (_, Some((from, to))) => (from.parse().unwrap()..to.parse().unwrap(), None),
        _ => (
            FIRST_LONG_SEED..u64::MAX,
            Some(humantime::parse_duration(&asked).expect("SIMULATE is a seed, a range or a time")),
        ),
    };
    let (mut played, mut failed, mut tally) = (0, Vec::new(), Tally::default());
    for seed in seeds
        .clone()
        .take_while(|_| time.is_none_or(|time| started.elapsed() < time))
    {
        let verdict = play(&Story::of(seed), None);
        if verdict.breach.is_some() || seeds == (seed..seed + 1) {
            println!("{verdict}\n");
        }
        failed.extend(verdict.breach.map(|_| seed));
        tally += verdict.tally;
        played += 1;
        if played % 100 == 0 {
            println!("{played} seeds so far, and {} failed", failed.len());
        }
    }
    println!(
        "{played} seeds in {} s, and {} failed: {tally:?}",
        started.elapsed().as_secs(),
        failed.len()
    );
    assert!(
        failed.is_empty(),
        "these seeds failed, and SIMULATE=SEED plays one again: {failed:?}"
    );
    let Tally {
        deletes,
        approvals,
        crashes,
        errors,
        rescues,
        ..
    } = tally;
    assert!(
        seeds != SEEDS
            || [deletes, approvals, crashes, errors, rescues]
                .iter()
                .all(|count| *count > 20),
        "too tame"
    );
}

#[test]
fn an_environment_runs_again_when_its_rename_is_undone() {
    let verdict = play(&scripts::rename_undone_during_a_run(), None);
    assert!(verdict.breach.is_none(), "{verdict}");
}

#[test]
fn a_rename_that_meets_a_full_disk_leaves_one_record() {
    let verdict = play(&Story::of(1175), None);
    let has = |text: &str| verdict.log.iter().any(|line| line.contains(text));
    assert!(
        verdict.breach.is_none() && has("rename m1") && has("FullDisk"),
        "{verdict}"
    );
}

#[test]
fn an_approval_covers_no_repair_that_status_hid() {
    let verdict = play(&scripts::repair_behind_another_plan(), None);
    assert!(
        verdict.breach.is_none() && verdict.log.iter().any(|line| line.contains("Replace")),
        "{verdict}"
    );
}

#[test]
fn no_incident_breaks_a_rule() {
    let mut stories = scripts::incidents();
    for calls in 0..12 {
        stories.push(("a rejection after an approval", scripts::reject_after_approval(calls)));
        // The seed decides the order in which the provider calls of the two runs are answered.
        for seed in 0..4 {
            let story = Story {
                seed,
                ..scripts::apply_into_a_leaving_container(calls)
            };
            stories.push(("an apply into a container that is being deleted", story));
        }
    }
    let verdicts = stories.iter().map(|(name, story)| (name, play(story, None)));
    let broken: Vec<String> = verdicts
        .filter(|(_, verdict)| verdict.breach.is_some())
        .map(|(name, verdict)| format!("{name}:\n{verdict}"))
        .collect();
    assert!(broken.is_empty(), "{}", broken.join("\n\n"));
}

#[test]
fn a_reverted_rename_deletes_nothing() {
    let (_, story) = scripts::incidents()
        .into_iter()
        .find(|(name, _)| *name == "a reverted rename")
        .unwrap();
    let verdict = play(&story, None);
    assert_eq!(verdict.tally.deletes, 0, "{verdict}");
}

#[test]
fn a_seed_plays_the_same_each_time() {
    for story in (0..2).map(Story::of) {
        assert_eq!(play(&story, None).log, play(&story, None).log);
    }
}

#[test]
fn each_rule_is_seen_to_break_under_sabotage() {
    // Each search starts at a seed that is known to break the rule, and tries later seeds if the stories have changed.
    for (rule, first) in [
        (Rule::Wanted, 19),
        (Rule::NotOrphaned, 1),
        (Rule::Approved, 16),
        (Rule::Settles, 0),
        (Rule::Seen, 0),
    ] {
        let breaks = |seed: &u64| {
            play(&Story::of(*seed), Some(rule))
                .breach
                .is_some_and(|(found, _)| found == rule)
        };
        let seed = (first..SEEDS.end).find(breaks);
        assert!(seed.is_some(), "{rule:?} was sabotaged, and no seed showed it");
    }
}

#[test]
fn a_crash_before_any_write_breaks_no_rule() {
    let mut story = scripts::life_of_an_environment();
    let writes = play(&story, None).tally.writes;
    story.steps.insert(0, Step::Kill);
    let mut broken = Vec::new();
    for survived in 0..writes {
        story.steps[0] = Step::Arm(Fault::Crash, survived);
        let verdict = play(&story, None);
        assert_eq!(verdict.tally.crashes, 1, "{verdict}");
        broken.extend(
            verdict
                .breach
                .is_some()
                .then(|| format!("a crash after {survived} writes:\n{verdict}")),
        );
    }
    println!("{writes} crashes");
    assert!(broken.is_empty(), "{}", broken.join("\n\n"));
}
