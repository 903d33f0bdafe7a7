//! Tests of what only GitHub or only GitLab does: pipelines, merge queues, rebases, renames and permissions.

use std::collections::BTreeMap;

use super::faults::{as_github_app, with_app};
use super::model::HeadPipeline;
use super::*;

#[test]
fn a_red_status_follows_the_pipeline_that_decides_about_the_merge() {
    let world = with_app(gitlab::world());
    let (World { sandbox, host }, _daemon) = (&world, world.start(""));
    sandbox.write("a.yaml", files_env("a", "nowhere", ""));
    let (head, pull) = (world.push("change"), host.open(Who::Author, "change", "main"));
    world.until_status(&head, "trueup/plan failure");

    // CI starts late, is started again by hand, runs in a fork, and runs on the result of the merge.
    let merged_result = "a".repeat(40);
    let pipelines = [
        (1, &head, "head"),
        (1, &head, "head"),
        (2, &head, "head"),
        (1, &merged_result, "merge"),
    ];
    for (id, (project, commit, suffix)) in (1..).zip(pipelines) {
        let pipeline = HeadPipeline {
            id,
            project,
            commit: commit.clone(),
            git_ref: format!("refs/merge-requests/{pull}/{suffix}"),
            states: BTreeMap::new(),
        };
        host.model().head_pipelines.insert(pull, pipeline);
        eventually("the pipeline fails", || {
            host.model().head_pipelines[&pull]
                .states
                .get("trueup/plan")
                .is_some_and(|state| state == "failed")
        });
    }
}

#[test]
fn an_approval_outlasts_a_rebase_that_names_no_commit() {
    let world = gitlab::world();
    let World { sandbox, host } = &world;
    sandbox
        .write("a.yaml", files_env("a", "app", "maxDeletes: 0,"))
        .write("app/kept", "1")
        .write("app/doomed", "2");
    let _daemon = world.start("");
    sandbox.remove("app/doomed");
    let (_, pull) = (world.push("change"), host.open(Who::Author, "change", "main"));
    world.until_comment(pull, "**To approve**");
    host.act(Who::Writer, pull, Act::Approve);
    world.until_comment(pull, "**Approved**");
    host.model().rebases = true;
    host.act(Who::Writer, pull, Act::Squash);
    world.until_comment(pull, "Merged and rolled out");
    assert_eq!(sandbox.applied("a/app/doomed"), None);
}

#[test]
fn a_merge_queues_commit_gets_the_statuses_and_is_validated() {
    let world = with_app(github::world());
    let (World { sandbox, host }, _daemon) = (&world, world.start(""));
    sandbox.write("app/f", "two\n");
    let (head, pull) = (world.push("change"), host.open(Who::Author, "change", "main"));
    world.until_status(&head, "trueup/plan success");
    let enqueue = || {
        let branch = format!("gh-readonly-queue/main/pr-{pull}-{head}");
        let commit = world.push(&branch);
        host.model().queue = vec![(branch, commit.clone())];
        commit
    };
    sandbox.write("notes", "from the pull request before it");
    let queued = enqueue();
    world.until_status(&queued, "trueup/validate success");
    world.until_status(&queued, "trueup/plan success as in its pull request");

    sandbox.write("b.yaml", files_env("a", "app", ""));
    world.until_status(&enqueue(), "trueup/validate failure");
}

#[test]
fn a_renamed_repository_is_followed() {
    for world in [github::world(), as_github_app(github::world())].map(with_app) {
        let World { sandbox, host } = &world;
        host.model().is_renamed = true;
        let _daemon = world.start("");
        sandbox.write("app/f", "two\n");
        let (_, pull) = (world.push("change"), host.open(Who::Author, "change", "main"));
        world.until_comment(pull, "+two");
    }
}

#[test]
fn check_finds_a_token_or_an_app_that_cannot_post() {
    for world in [github::world(), as_github_app(github::world())].map(with_app) {
        let World { sandbox, host } = &world;
        world.push("main");
        sandbox.configure(&host.config()).run("check").exits(0);
        for (permission, words) in [("statuses", "statuses"), ("pull_requests", "pull requests")] {
            host.model().read_only = permission;
            sandbox.run("check").exits(1).says(&format!("may not write {words}"));
        }
        let model = host.model();
        assert!(model.statuses.is_empty() && model.pulls.is_empty());
    }
}
