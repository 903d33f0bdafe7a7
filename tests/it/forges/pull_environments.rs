//! Tests which pull requests get environments, what those run, and when they end.

use super::model::{MockServer, refuse};
use super::*;

/// Returns a set that makes `pr-NUMBER`. `options` is the inside of `pullRequests`, and `body` of the Environment's spec.
fn set_of(options: &str, body: &str) -> String {
    let environment = format!("{{metadata: {{name: pr-$(each.pr.number)$}}, spec: {{{body}}}}}");
    let each = format!("each: {{pr: {{pullRequests: {{{options}}}}}}}");
    spec(
        "EnvironmentSet",
        "previews",
        &format!("{each}, environment: {environment}"),
    )
}

fn app() -> String {
    format!("resources: [{{name: app, {}}}]", files("app"))
}

impl World<MockServer> {
    fn start_with_set(&self, options: &str) -> Running {
        self.sandbox
            .write("set.yaml", set_of(options, &app()))
            .write("app/f", "main");
        self.start("")
    }

    /// Opens a pull request that writes the name of its branch to `app/f`.
    fn open_change(&self, who: Who, branch: &str) -> u64 {
        self.on("main").write("app/f", branch);
        self.push(branch);
        self.host.open(who, branch, "main")
    }

    fn running(&self, pull: u64) -> Option<String> {
        self.sandbox.applied(&format!("pr-{pull}/app/f"))
    }

    #[track_caller]
    fn until_running(&self, pull: u64, content: Option<&str>) {
        eventually(&format!("pull request {pull} runs {content:?}"), || {
            self.running(pull).as_deref() == content
        });
    }

    /// Waits until the daemon has had time to act on what the forge says now.
    fn let_polls_pass(&self) {
        let listings = || self.host.count(|request| request.contains("state=open"));
        let before = listings();
        eventually("the forge is asked again", || listings() >= before + 4);
    }
}

#[test]
fn a_pull_request_has_an_environment_while_it_is_open() {
    for world in [github::world(), gitlab::world()] {
        let daemon = world.start_with_set("");
        let pull = world.open_change(Who::Author, "one");
        world.until_comment(pull, "`pr-1` is running");
        assert_eq!(world.running(pull).unwrap(), "one");

        world.sandbox.write("app/f", "two");
        world.push("one");
        world.until_running(pull, Some("two"));
        world.host.act(Who::Author, pull, Act::Close);
        world.until_running(pull, None);
        world.until_comment(pull, "is closed, so trueup removes");

        world.host.act(Who::Author, pull, Act::Reopen);
        world.until_running(pull, Some("two"));
        world.host.act(Who::Writer, pull, Act::Squash);
        world.until_running(pull, None);
        daemon.stop().exits(0);
    }
}

#[test]
fn sources_come_from_the_head_and_specs_from_the_base() {
    let world = github::world();
    let template = spec(
        "ResourceTemplate",
        "app",
        &format!(
            "version: v1, variables: [{{name: word, value: base}}], {}",
            files("app")
        ),
    );
    world
        .sandbox
        .write("t.yaml", template)
        .write("set.yaml", set_of("", "resources: [{name: app}]"))
        .write("app/f", "main");
    let daemon = world.start("");
    world
        .sandbox
        .write("app/f", "head $(var.word)$")
        .write("other/f", "other")
        .edit("t.yaml", "value: base", "value: head")
        .edit("t.yaml", "directoryPath: app", "directoryPath: other")
        .edit("set.yaml", "name: pr-", "name: mine-");
    world.push("change");
    let pull = world.host.open(Who::Author, "change", "main");
    world.until_running(pull, Some("head base"));
    assert_eq!(world.sandbox.json("status --wait").states(), ["pr-1 success"]);
    assert!(!world.sandbox.json("versions").stdout.contains("v2"));
    daemon.stop().exits(0);
}

#[test]
fn only_a_pull_request_with_every_label_has_one() {
    for world in [github::world(), gitlab::world()] {
        let daemon = world.start_with_set("labels: [preview, web]");
        let pull = world.open_change(Who::Author, "one");
        world.host.model().pull(pull).labels = vec!["preview"];
        world.let_polls_pass();
        assert_eq!(world.running(pull), None);
        world.host.model().pull(pull).labels = vec!["web", "Preview", "bug"];
        world.until_comment(pull, "`pr-1` is running");
        world.host.model().pull(pull).labels = vec!["web"];
        world.until_running(pull, None);
        eventually("the comment no longer has it running or going", || {
            !world.host.comments(pull).concat().contains("`pr-1` is")
        });
        daemon.stop().exits(0);
    }
}

#[test]
fn the_cap_queues_newer_ones_and_does_not_count_excluded_ones() {
    let world = github::world();
    let set = set_of("max: 1", &app()).replace("each:", "exclude: [{pr.branch: bot/*}], each:");
    world.sandbox.write("set.yaml", set).write("app/f", "main");
    let daemon = world.start("");
    let excluded = world.open_change(Who::Author, "bot/bump");
    let first = world.open_change(Who::Author, "first");
    world.until_running(first, Some("first"));
    let second = world.open_change(Who::Author, "second");
    world.until_comment(second, "waits for a place, since at most 1 may run");
    assert_eq!((world.running(excluded), world.running(second)), (None, None));
    world.host.act(Who::Author, first, Act::Close);
    world.until_running(second, Some("second"));
    daemon.stop().exits(0);
}

#[test]
fn the_time_to_live_ends_it_until_the_next_push() {
    let world = github::world();
    let daemon = world.start_with_set("ttl: 4s");
    let pull = world.open_change(Who::Author, "one");
    world.until_running(pull, Some("one"));
    world.until_comment(pull, "its time to live is over");
    world.until_running(pull, None);
    world.sandbox.write("app/f", "two");
    world.push("one");
    world.until_running(pull, Some("two"));
    daemon.stop().exits(0);
}

#[test]
fn each_commit_waits_for_the_named_status() {
    for (world, failure) in [(github::world(), "failure"), (gitlab::world(), "failed")] {
        let daemon = world.start_with_set("waitForStatus: image");
        let post = |context: &str, state: &str| {
            let head = world.sandbox.git("rev-parse HEAD");
            let status = [head, context.into(), state.into(), String::new()];
            world.host.model().statuses.push(status);
        };
        let pull = world.open_change(Who::Author, "one");
        post("lint", "success");
        world.until_comment(pull, "waits for the status `image`");
        assert_eq!(world.running(pull), None);
        post("image", "success");
        world.until_running(pull, Some("one"));

        world.sandbox.write("app/f", "two");
        world.push("one");
        post("image", failure);
        world.let_polls_pass();
        world.until_comment(pull, "waits for the status `image`");
        assert_eq!(world.running(pull).unwrap(), "one");
        post("image", "success");
        world.until_running(pull, Some("two"));
        daemon.stop().exits(0);
    }
}

#[test]
fn an_outsider_needs_consent_for_each_commit() {
    let world = github::world();
    let daemon = world.start_with_set("");
    let pull = world.open_change(Who::Outsider, "one");
    let allow = |who: Who| {
        // A command counts only once the comment has shown the commit.
        world.until_comment(pull, &world.sandbox.git("rev-parse --short=12 HEAD"));
        world.host.act(who, pull, Act::Say("/trueup plan"));
    };
    world.until_comment(pull, "not deployed: its author cannot write");
    allow(Who::Outsider);
    world.let_polls_pass();
    assert_eq!(world.running(pull), None);
    allow(Who::Writer);
    world.until_running(pull, Some("one"));

    world.sandbox.write("app/f", "two");
    world.push("one");
    world.let_polls_pass();
    assert_eq!(world.running(pull).unwrap(), "one");
    allow(Who::Writer);
    world.until_running(pull, Some("two"));
    daemon.stop().exits(0);
}

#[test]
fn a_branch_name_is_only_ever_a_plain_value() {
    let world = github::world();
    let variables = "variables: [{name: v, value: '$(each.pr.branch)$ $(each.pr.slug)$ $(each.pr.commit)$'}]";
    world
        .sandbox
        .write("set.yaml", set_of("", &format!("{variables}, {}", app())))
        .write("app/f", "$(var.v)$")
        .set_env("KEY", "the-secret-key");
    let daemon = world.start("secrets: {key: {env: KEY}}");
    for (branch, expected) in [("$(secret.key)$", "--secret.key-- secret-key"), ("日本", "-- 2")] {
        world.on("main").write("note", branch);
        let (head, pull) = (world.push(branch), world.host.open(Who::Author, branch, "main"));
        world.until_running(pull, Some(&format!("{expected} {head}")));
    }
    daemon.stop().exits(0);

    world
        .sandbox
        .edit("set.yaml", "directoryPath: app", "directoryPath: $(each.pr.branch)$");
    world.sandbox.run("validate").exits(1).says("only as a value");
}

#[test]
fn the_comment_links_to_the_address_that_the_set_gives() {
    let world = github::world();
    let metadata = "annotations: {trueup/url: 'https://$(each.pr.slug)$.example.com'}, name: pr-";
    let set = set_of("", &app()).replace("name: pr-", metadata);
    world.sandbox.write("set.yaml", set).write("app/f", "main");
    let daemon = world.start("");
    let pull = world.open_change(Who::Author, "Fix/login");
    world.until_comment(pull, "is running at <https://fix-login.example.com/>");
    daemon.stop().exits(0);
}

#[test]
fn a_broken_pull_request_troubles_only_itself() {
    let world = github::world();
    world
        .sandbox
        .write("a.yaml", files_env("a", "site", ""))
        .write("site/f", "")
        .write("site/old", "");
    let daemon = world.start_with_set("");
    world.sandbox.remove("app");
    world.push("broken");
    let pull = world.host.open(Who::Author, "broken", "main");
    assert!(world.until_comment(pull, "`pr-1` is held").contains("no folder"));

    world.on("main").remove("site/old");
    let commit = world.push("main");
    world.until_status(&commit, "trueup/sync success");
    assert_eq!(world.sandbox.applied("a/app/old"), None);
    assert!(!world.host.statuses(&commit).concat().contains("failure"));
    daemon.stop().exits(0);
}

#[test]
fn a_name_that_a_written_environment_has_is_the_branchs_mistake() {
    let world = github::world();
    world.sandbox.write("z.yaml", files_env("pr-1", "app", ""));
    let daemon = world.start_with_set("");
    let pull = world.open_change(Who::Author, "one");
    eventually("the clash is reported", || {
        world.sandbox.json("status").errors() == ["duplicate-name"]
    });
    world.host.act(Who::Author, pull, Act::Close);
    eventually("the clash is over", || {
        world.sandbox.json("status").states() == ["pr-1 success"]
    });
    assert_eq!(world.running(pull).unwrap(), "main");
    daemon.stop().exits(0);
}

#[test]
fn other_providers_need_the_sets_permission() {
    let world = github::world();
    let module = "resources: [{name: db, provider: opentofu, repositoryOptions: {directoryPath: db}}]";
    world
        .sandbox
        .write("set.yaml", set_of("", module))
        .write("db/main.tf", "");
    let daemon = world.start("");
    world.sandbox.edit(
        "set.yaml",
        "pullRequests: {}",
        "pullRequests: {allow: {otherProviders: true}}",
    );
    world.push("change");
    let pull = world.host.open(Who::Author, "change", "main");
    world.until_comment(pull, "may not have a resource of the provider");
    daemon.stop().exits(0);
}

#[test]
fn a_forge_that_fails_destroys_nothing_even_after_a_restart() {
    let world = github::world();
    let mut daemon = world.start_with_set("");
    let pull = world.open_change(Who::Author, "one");
    world.until_running(pull, Some("one"));
    for outage in [|| refuse(502, "down"), || refuse(404, "Not Found")] {
        world.host.model().outage = Some(outage);
        let before = world.host.count(|_| true);
        eventually("the listing fails", || world.host.count(|_| true) > before + 1);
        daemon.stop().exits(0);
        daemon = world.sandbox.serve();
        world.sandbox.run("sync").exits(0);
        assert_eq!(world.running(pull).unwrap(), "one");
    }
    daemon.stop().exits(0);

    world.host.model().outage = None;
    world.host.act(Who::Author, pull, Act::Close);
    let daemon = world.sandbox.serve();
    world.until_running(pull, None);
    daemon.stop().exits(0);
}

#[test]
fn removing_the_set_waits_like_any_mass_removal_until_the_pull_requests_close() {
    let world = github::world();
    let daemon = world.start_with_set("");
    let pulls = ["a", "b", "c", "d"].map(|branch| world.open_change(Who::Author, branch));
    for pull in pulls {
        world.until_comment(pull, "is running");
    }
    world.on("main").remove("set.yaml");
    world.push("main");
    for pull in pulls {
        world.until_comment(pull, "more than three environments");
    }
    for pull in pulls {
        assert!(world.running(pull).is_some());
        world.host.act(Who::Author, pull, Act::Close);
        world.until_running(pull, None);
    }
    daemon.stop().exits(0);
}
