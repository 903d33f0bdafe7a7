//! Tests of what open pull requests cost the daemon.

use super::*;

#[test]
fn a_merge_reads_again_only_the_pull_requests_whose_inputs_it_touched() {
    let world = github::world();
    let World { sandbox, host } = &world;
    let names = ["touched", "untouched", "conflicting"];
    for name in names {
        sandbox
            .write(&format!("{name}.yaml"), files_env(name, name, ""))
            .write(&format!("{name}/f"), "1\n2\n3\n4\n5\n");
    }
    sandbox.set_env("TRUEUP_LOG", "debug");
    let daemon = world.start("");
    let [touched, untouched, conflicting] = names.map(|name| {
        world.on("main").edit(&format!("{name}/f"), "1", "mine");
        let (head, pull) = (world.push(name), host.open(Who::Author, name, "main"));
        world.until_status(&head, "trueup/plan success");
        (head, pull)
    });
    let merges_of = |head: &str| daemon.log().matches(&format!("merging {}", &head[..8])).count();
    let merges_before = merges_of(&untouched.0);
    assert!(merges_before > 0);

    world
        .on("main")
        .edit("touched/f", "4", "theirs")
        .edit("conflicting/f", "1", "clash");
    world.until_status(&world.push("main"), "trueup/sync success");
    world.until_comment(touched.1, "\n theirs\n");
    world.until_status(&conflicting.0, "trueup/validate failure it conflicts");
    assert_eq!(merges_of(&untouched.0), merges_before);

    // A new environment that reads the pull request's file is one of its inputs, though no file of it was before.
    sandbox.write("later.yaml", files_env("later", "untouched", ""));
    world.until_status(&world.push("main"), "trueup/sync success");
    world.until_comment(untouched.1, "`later`");

    // A pattern that hid nothing when it was previewed would remove an environment that the base has added since.
    world.on("main").write(".trueupignore", "drafts/");
    let (head, hiding) = (world.push("hiding"), host.open(Who::Author, "hiding", "main"));
    world.until_status(&head, "trueup/plan success");
    world
        .on("main")
        .write("drafts/new.yaml", files_env("hidden", "touched", ""));
    world.until_status(&world.push("main"), "trueup/sync success");
    world.until_comment(hiding, "`hidden`");
    daemon.stop().exits(0);
}

#[test]
fn an_outsiders_pull_request_that_needs_too_much_memory_is_refused_and_others_go_on() {
    let world = github::world();
    let World { sandbox, host } = &world;
    sandbox.write("a.yaml", files_env("a", "app", "")).write("app/f", "one");
    let daemon = world.start("limits: {previewMemory: 30000000}");
    let variables = format!("variables: [{{name: v, value: [{}]}}],", "{a: 1},".repeat(100_000));
    sandbox.write("large.yaml", files_env("large", "app", &variables));
    let (large, _) = (world.push("large"), host.open(Who::Outsider, "large", "main"));
    world.until_status(&large, "trueup/validate failure more than 30000000 bytes of memory");
    eventually("the log names the limit", || {
        daemon.log().contains("`limits.previewMemory`")
    });

    world.on("main").write("app/f", "two");
    let (small, _) = (world.push("small"), host.open(Who::Outsider, "small", "main"));
    world.until_status(&small, "trueup/validate success");
    daemon.stop().exits(0);
}
