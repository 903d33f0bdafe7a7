//! Defines fixed stories. Unlike the story of a seed, they stay the same when the random draws change.

use super::declared::{Declared, Env, Flaw, Resource, Rules};
use super::history::History;
use super::rescues::Rescue;
use super::story::{Step, Story};
use super::target::Meddling;

const ALL: Step = Step::Work(usize::MAX);

/// Returns a story with an adoption, a repair, a rename, a handover and a removal, under safety settings that waive
/// every approval that they can.
pub fn life_of_an_environment() -> Story {
    let commits = vec![
        declare("old", None, "never", &[("app", &["map-a", "map-b", "volume-a"])]),
        declare("new", Some("old"), "never", &[("db", &["disk-1"]), ("web", &["map-b"])]),
        Declared::new(),
    ];
    let foreign = vec![Step::Meddle(Meddling::Make, "volume-a".into())];
    let repair = vec![Step::Meddle(Meddling::Delete, "map-a".into()), Step::Jump(11), ALL];
    story(commits, [foreign, release(0), repair, release(1), release(2)].concat())
}

pub fn rename_undone_during_a_run() -> Story {
    let named = |name, previous| declare(name, previous, "destructive", &[("app", &["map-a"])]);
    let commits = vec![named("old", None), named("new", Some("old")), named("old", None)];
    story(commits, [push(0), vec![Step::Work(1)], release(1), release(2)].concat())
}

/// Returns a story in which Git asks to delete a disk whose repair waits for approval. The repository then becomes
/// unreachable, and somebody approves what `status` shows.
pub fn repair_behind_another_plan() -> Story {
    let having = |items| declare("env", None, "destructive", &[("db", items)]);
    let commits = vec![having(&["disk-1", "disk-2"][..]), having(&["disk-2"])];
    let drift = vec![Step::Meddle(Meddling::Edit, "disk-1".into()), Step::Jump(11), ALL];
    let outage = vec![
        ALL,
        Step::Reach(false),
        Step::Fetch,
        Step::Approve,
        ALL,
        Step::Reach(true),
    ];
    story(commits, [release(0), drift, push(1), outage].concat())
}

/// Returns one story for each way in which something could be deleted, made twice or run unseen.
pub fn incidents() -> Vec<(&'static str, Story)> {
    let rescue = |rescue| vec![Step::Rescue(rescue), Step::Fetch, ALL];
    let unapproved = |commit| [push(commit), vec![ALL]].concat();
    let app = |name, items| declare(name, None, "never", &[("app", items)]);
    let pair = |one, other| app("a", one).into_iter().chain(app("b", other)).collect::<Declared>();
    let edited = |mut declared: Declared, name: &str, edit: &dyn Fn(&mut Env)| {
        edit(declared.get_mut(name).unwrap());
        declared
    };
    let with_hook = |items, hook: &str| {
        let declared = declare("a", None, "always", &[("app", items)]);
        edited(declared, "a", &|env| {
            env.resources.get_mut("app").unwrap().hook = Some(hook.into())
        })
    };
    let module = |name, items| declare("a", None, "destructive", &[("app", &["map-a"]), (name, items)]);
    let renamed = edited(module("db2", &["disk-1"]), "a", &|env| {
        env.resources.get_mut("db2").unwrap().previous = Some("db".into());
    });
    let grown = declare(
        "a",
        None,
        "destructive",
        &[("app", &["map-a", "map-b"]), ("db", &["disk-1", "disk-2"])],
    );
    let lone_module = || declare("a", None, "never", &[("db", &["disk-1"])]);
    let lodger = vec![Step::Meddle(Meddling::Make, "inner-z".into())];
    vec![
        (
            "a container with a stranger's object",
            story(
                vec![app("a", &["map-a", "space"]), app("a", &["map-a"])],
                [release(0), lodger, unapproved(1), rescue(Rescue::ApproveWhateverWaits)].concat(),
            ),
        ),
        (
            "a rollback after a move",
            story(
                vec![
                    pair(&["map-a", "map-c"], &["map-b"]),
                    pair(&["map-a"], &["map-b", "map-c"]),
                ],
                [release(0), release(1), rescue(Rescue::RollBack)].concat(),
            ),
        ),
        (
            "a reverted rename",
            story(
                vec![module("db", &["disk-1"]), renamed, module("db", &["disk-1"])],
                [release(0), release(1), unapproved(2)].concat(),
            ),
        ),
        (
            "a rename with no previous name",
            story(
                vec![module("db", &["disk-1"]), module("db2", &["disk-1"])],
                [release(0), unapproved(1)].concat(),
            ),
        ),
        (
            "a first sync that sees no specs",
            story(
                vec![module("db", &["disk-1"])],
                [release(0), rescue(Rescue::LoseStateAndMisread)].concat(),
            ),
        ),
        (
            "a lost state, and a removal that is reverted",
            story(
                vec![lone_module(), Declared::new(), lone_module()],
                [
                    release(0),
                    rescue(Rescue::LoseState),
                    unapproved(1),
                    rescue(Rescue::Resume),
                    unapproved(2),
                ]
                .concat(),
            ),
        ),
        (
            "a lost state, and a module that is dropped and returns under a new name",
            story(
                vec![
                    module("db", &["disk-1"]),
                    module("db-cache", &[]),
                    module("db-store", &["disk-1"]),
                ],
                [
                    release(0),
                    rescue(Rescue::LoseState),
                    unapproved(1),
                    rescue(Rescue::Resume),
                    unapproved(2),
                ]
                .concat(),
            ),
        ),
        (
            "a snapshot",
            story(
                vec![module("db", &["disk-1"]), grown],
                [
                    release(0),
                    rescue(Rescue::Snapshot),
                    release(1),
                    rescue(Rescue::Restore),
                ]
                .concat(),
            ),
        ),
        (
            "an approval that names no plan",
            story(
                vec![module("db", &["disk-1"]), module("db", &[])],
                [release(0), unapproved(1), rescue(Rescue::ApproveUnread)].concat(),
            ),
        ),
        (
            "an edited hook",
            story(
                vec![with_hook(&["map-a"], "check-1"), with_hook(&["map-a"], "check-2")],
                [release(0), unapproved(1)].concat(),
            ),
        ),
        (
            "a move to an environment that is held",
            story(
                vec![
                    pair(&["map-a", "map-c"], &["map-b"]),
                    edited(pair(&["map-a"], &["map-b", "map-c"]), "b", &|env| {
                        env.flaw = Some(Flaw::UnknownKey)
                    }),
                    pair(&["map-a"], &["map-b", "map-c"]),
                ],
                [release(0), unapproved(1), release(2)].concat(),
            ),
        ),
        (
            "a file that cannot be read",
            story(
                vec![
                    lone_module(),
                    edited(lone_module(), "a", &|env| env.flaw = Some(Flaw::Syntax)),
                    lone_module(),
                ],
                [release(0), unapproved(1), release(2)].concat(),
            ),
        ),
    ]
}

/// Returns a story in which one environment puts an object into a container that another run is pruning. That happens
/// after the pruning run has made `calls` calls to providers.
pub fn apply_into_a_leaving_container(calls: usize) -> Story {
    let pair = |one, other| {
        let first = declare("a", None, "never", &[("app", one)]);
        first
            .into_iter()
            .chain(declare("b", None, "never", &[("app", other)]))
            .collect()
    };
    let commits = vec![
        pair(&["map-a", "space"][..], &["map-b"][..]),
        pair(&["map-a"], &["map-b"]),
        pair(&["map-a"], &["inner-a", "map-b"]),
        pair(&["map-a"], &["inner-a", "map-b", "space"]),
    ];
    story(
        commits,
        [release(0), push(1), vec![Step::Work(calls)], release(2), release(3)].concat(),
    )
}

/// Returns a story in which somebody rejects an approved plan after its run has made `calls` calls to providers.
pub fn reject_after_approval(calls: usize) -> Story {
    let having = |items| {
        let mut declared = declare("a", None, "always", &[("app", items)]);
        declared.get_mut("a").unwrap().resources.get_mut("app").unwrap().hook = Some("check-1".into());
        declared
    };
    let late = vec![
        ALL,
        Step::Approve,
        Step::Work(calls),
        Step::Rescue(Rescue::RejectTooLate),
        ALL,
    ];
    story(
        vec![having(&["map-a"][..]), having(&["map-a", "map-b", "map-c"])],
        [release(0), push(1), late].concat(),
    )
}

/// Declares one environment on the trunk. A resource whose name begins with `db` is a module.
fn declare(name: &str, previous: Option<&str>, approval: &'static str, resources: &[(&str, &[&str])]) -> Declared {
    let resources = resources.iter().map(|(name, items)| {
        let items = items.iter().map(|item| (item.to_string(), 1)).collect();
        (
            name.to_string(),
            Resource {
                previous: None,
                is_module: name.starts_with("db"),
                hook: None,
                items,
            },
        )
    });
    let (rules, previous) = (
        Rules {
            approval,
            deletion: "destroy",
            max_deletes: 20,
        },
        previous.map(Into::into),
    );
    let env = Env {
        stage: 1,
        previous,
        cluster: 0,
        needs: None,
        rules,
        resources: resources.collect(),
        flaw: None,
    };
    Declared::from([(name.into(), env)])
}

fn push(commit: usize) -> Vec<Step> {
    let pushes = [0, 1].map(|stage| Step::Push {
        stage,
        commit,
        said: "as written".into(),
    });
    pushes.into_iter().chain([Step::Fetch]).collect()
}

fn release(commit: usize) -> Vec<Step> {
    [push(commit), vec![ALL, Step::Approve, ALL]].concat()
}

fn story(commits: Vec<Declared>, steps: Vec<Step>) -> Story {
    let (mut history, ending) = (History::default(), commits.last().unwrap().clone());
    for (at, declared) in commits.into_iter().enumerate() {
        history.add(Vec::from_iter(at.checked_sub(1)), declared);
    }
    Story {
        seed: 0,
        is_scripted: true,
        history,
        steps,
        ending,
    }
}
