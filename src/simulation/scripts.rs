//! Stories that are written out. Any change to how seeds are read would turn a seed into another story.

use super::declared::{Declared, Env, Resource, Rules};
use super::history::History;
use super::story::{Step, Story};
use super::target::Meddling;

const ALL: Step = Step::Work(usize::MAX);

/// An adoption, a repair, a rename, a hand-over and a removal, under rules that waive all that they can.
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

/// Git asks for the delete of a disk whose repair waits. It then breaks, and somebody approves what `status` shows.
pub fn repair_behind_another_plan() -> Story {
    let having = |items| declare("env", None, "destructive", &[("db", items)]);
    let commits = vec![having(&["disk-1", "disk-2"][..]), having(&["disk-2"])];
    let drift = vec![Step::Meddle(Meddling::Edit, "disk-1".into()), Step::Jump(11), ALL];
    let outage = vec![ALL, Step::Reach(false), Step::Fetch, Step::Approve, ALL, Step::Reach(true)];
    story(commits, [release(0), drift, push(1), outage].concat())
}

/// One environment on the trunk. Its resource `db` is a module.
fn declare(name: &str, previous: Option<&str>, approval: &'static str, resources: &[(&str, &[&str])]) -> Declared {
    let resources = resources.iter().map(|(name, items)| {
        let items = items.iter().map(|item| (item.to_string(), 1)).collect();
        (name.to_string(), Resource { previous: None, is_module: *name == "db", items })
    });
    let (rules, previous) = (Rules { approval, deletion: "destroy", max_deletes: 20 }, previous.map(Into::into));
    let env = Env { stage: 1, previous, cluster: 0, needs: None, rules, resources: resources.collect(), flaw: None };
    Declared::from([(name.into(), env)])
}

fn push(commit: usize) -> Vec<Step> {
    let pushes = [0, 1].map(|stage| Step::Push { stage, commit, said: "as written".into() });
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
    Story { seed: 0, history, steps, ending }
}
