//! Tests of a forge's outages, limits, webhooks and signatures.

use std::process::Command;

use super::model::{MockServer, refuse};
use super::*;
use crate::mock_server::Answer;

pub fn with_app(world: World<MockServer>) -> World<MockServer> {
    world
        .sandbox
        .write("a.yaml", files_env("a", "app", ""))
        .write("app/f", "one\n");
    world
}

pub fn as_github_app(mut world: World<MockServer>) -> World<MockServer> {
    let key = openssl::rsa::Rsa::generate(2048).unwrap();
    world.sandbox.write("../app.pem", key.private_key_to_pem().unwrap());
    world.host.model().app_key = key.public_key_to_pem().unwrap();
    world.host.forge = world
        .host
        .forge
        .replace("token: {env: TOKEN}", "app: {id: 42, privateKey: {file: app.pem}}");
    world
}

fn is_write(request: &str) -> bool {
    !request.starts_with("GET")
}

#[test]
fn a_thousand_idle_polls_and_a_restart_post_nothing() {
    let world = with_app(github::world());
    let (World { sandbox, host }, daemon) = (&world, world.start(""));
    sandbox.write("app/f", "two\n");
    let (head, pull) = (world.push("change"), host.open(Who::Author, "change", "main"));
    world.until_comment(pull, "+two");
    ["trueup/validate success", "trueup/plan success"]
        .iter()
        .for_each(|status| world.until_status(&head, status));
    let polls = || host.count(|request| request.contains("/pulls?") && request.ends_with("304"));
    let settled = polls() + 10;
    eventually("what was posted is recorded", || polls() >= settled);
    daemon.stop().exits(0);
    let (writes, goal, daemon) = (
        host.count(is_write),
        polls() + 1000,
        sandbox.start("serve --interval 1ms"),
    );
    eventually("it has polled 1,000 times, and planned", || {
        polls() >= goal && daemon.log().contains("planning")
    });
    assert_eq!(
        daemon
            .stop()
            .exits(0)
            .stderr
            .matches("pull request 1: planning")
            .count(),
        1
    );
    assert_eq!(host.count(is_write), writes);
}

#[test]
fn a_forge_that_is_down_slow_or_limiting_blocks_no_sync_and_catches_up() {
    let world = with_app(gitlab::world());
    let (World { sandbox, host }, mut daemon) = (&world, world.start(""));
    let outages: [fn() -> Answer; 3] = [
        || Answer::new(502, "<html>"),
        || Answer {
            headers: vec![("Retry-After", "3000".into())],
            ..refuse(429, "Retry later")
        },
        || {
            std::thread::sleep(std::time::Duration::from_secs(2));
            Answer::new(200, "not JSON")
        },
    ];
    for (round, outage) in outages.into_iter().enumerate() {
        let (content, branch) = (format!("round {round}\n"), format!("change-{round}"));
        world.on("main").write("app/f", &content);
        let (_, pull) = (world.push(&branch), host.open(Who::Author, &branch, "main"));
        world.until_comment(pull, "+round");
        host.model().outage = Some(outage);
        host.act(Who::Writer, pull, Act::Squash);
        eventually("the merge is applied", || {
            sandbox.applied("a/app/f") == Some(content.clone())
        });
        let merge = world.on("main").git("rev-parse HEAD");
        sandbox.run("sync").exits(0);
        daemon.stop().exits(0);
        host.model().outage = None;
        daemon = sandbox.serve();
        world.until_status(&merge, "trueup/sync success");
        world.until_comment(pull, "Merged and rolled out");
    }
    // The forge asked for a pause, so only the requests that were already under way together got a 429.
    assert!((1..=3).contains(&host.count(|request| request.ends_with("429"))));
}

#[test]
fn every_page_is_read_and_at_most_twenty_environments_get_a_status() {
    let world = gitlab::world();
    let World { sandbox, host } = &world;
    sandbox
        .write(
            "a.yaml",
            (0..25)
                .map(|number| files_env(&format!("e{number}"), "app", ""))
                .collect::<String>(),
        )
        .write("app/f", "one\n");
    let (daemon, first) = (world.start(""), sandbox.git("rev-parse HEAD"));
    daemon.stop().exits(0);
    let contexts: std::collections::BTreeSet<String> = host
        .statuses(&first)
        .iter()
        .map(|status| status.split(' ').next().unwrap().into())
        .collect();
    assert_eq!(contexts.len(), 21);
    sandbox.write("app/f", "ünï ``` 😀 $(environment.name)$\n".repeat(4000));
    world.push("change");
    let oldest = host.open(Who::Author, "change", "main");
    for number in 0..120 {
        host.open(Who::Author, "change", &format!("not-a-stage-{number}"));
        host.act(Who::Outsider, oldest, Act::Say("chatter"));
    }
    let _daemon = sandbox.serve();
    world.until_comment(oldest, "This is cut to fit");
    host.act(Who::Writer, oldest, Act::Say("/trueup apply"));
    world.until_answer(oldest, "merging applies this plan");
    assert_eq!(host.comments(oldest + 1), [""; 0]);
}

#[test]
fn an_app_s_token_is_renewed_when_it_expires() {
    let world = as_github_app(with_app(github::world()));
    let (World { sandbox, host }, daemon) = (&world, world.start(""));
    let token = std::mem::take(&mut host.model().token);
    sandbox.write("app/f", "two\n");
    world.until_status(&world.push("main"), "trueup/sync success");
    assert!(!daemon.stop().exits(0).stderr.contains("401"));
    assert_eq!(host.count(|request| request.contains("access_tokens")), 2);
    sandbox.run("check").exits(0).says("the App is installed");
    sandbox.assert_never_shown(&token);
}

#[test]
fn a_webhook_needs_its_signature_and_only_hastens_a_poll() {
    let mut world = with_app(gitlab::world());
    world.host.forge += ", webhookSecret: {env: HOOK}";
    let World { sandbox, host } = &world;
    let first = world.push("main");
    sandbox
        .set_env("HOOK", "hook-secret")
        .configure(&host.config())
        .write("../small", "not JSON")
        .write("../large", vec![0; (25 << 20) + 1]);
    let daemon = sandbox.start("serve --interval 1h --listen 127.0.0.1:0");
    world.until_status(&first, "trueup/sync success");
    eventually("it listens", || daemon.log().contains("listening on"));
    let url = daemon
        .log()
        .split("listening on ")
        .nth(1)
        .unwrap()
        .lines()
        .next()
        .unwrap()
        .to_owned()
        + "/webhook";
    let post = |body: &str, headers: &[&str]| {
        let mut curl = Command::new("curl");
        curl.args([
            "-s",
            "--noproxy",
            "*",
            "-o",
            "/dev/null",
            "-w",
            "%{http_code}",
            "--data-binary",
            &format!("@{body}"),
            &url,
        ]);
        String::from_utf8(
            curl.args(headers.iter().flat_map(|header| ["-H", header]))
                .current_dir(sandbox.path(""))
                .output()
                .unwrap()
                .stdout,
        )
        .unwrap()
    };
    sandbox.write("app/f", "two\n");
    let (_, pull, good) = (
        world.push("change"),
        host.open(Who::Author, "change", "main"),
        "X-Gitlab-Token: hook-secret",
    );
    for bad in [
        "X-Other: 1",
        "X-Gitlab-Token: hook",
        "X-Hub-Signature-256: sha256=00",
        "X-Gitea-Signature: zz",
    ] {
        assert_eq!(post("small", &[bad]), "401");
    }
    assert_eq!(
        [
            post("large", &[good]),
            post("large", &[good, "Expect:"]),
            post("large", &[good, "Transfer-Encoding: chunked"])
        ],
        ["413"; 3]
    );
    assert_eq!(host.count(|request| request.contains("merge_requests?")), 1);
    assert_eq!(post("small", &[good]), "202");
    world.until_comment(pull, "+two");
}

#[test]
fn with_signers_only_their_commits_are_applied_or_planned() {
    let world = with_app(gitlab::world());
    let World { sandbox, host } = &world;
    let keys = ["ed25519", "rsa", "ecdsa"]
        .map(|kind| format!("'{}'", sandbox.ssh_key(kind, kind)))
        .join(", ");
    sandbox.ssh_key("stranger", "ed25519");
    sandbox.configure(
        &host
            .config()
            .replace("interval:", &format!("signers: [{keys}], interval:")),
    );
    let push_signed = |key: &str, branch: &str| {
        sandbox.write("app/f", format!("{key} on {branch}\n")).commit();
        sandbox.git(&format!(
            "-c gpg.format=ssh -c user.signingkey={} commit -q --amend --no-edit -S",
            sandbox.path(key).display()
        ));
        sandbox.git(&format!("push -qf origin HEAD:refs/heads/{branch}"));
    };
    for key in ["ed25519", "rsa", "ecdsa"] {
        push_signed(key, "main");
        assert_eq!(sandbox.json("sync").exits(0).changes().len(), 1);
    }
    sandbox.write("app/f", "forged");
    let forged = sandbox.git("cat-file commit HEAD").replace(
        &sandbox.git("rev-parse HEAD^{tree}"),
        &sandbox.git(&format!("rev-parse {}^{{tree}}", sandbox.commit())),
    );
    sandbox.write("../forged", forged + "\n").git(&format!(
        "push -qf origin {}:main",
        sandbox.git("hash-object -w -t commit ../forged")
    ));
    sandbox.json("sync").exits(1).says("does not fit it");
    sandbox.remove("a.yaml");
    let unsigned = world.push("main");
    assert_eq!(sandbox.json("sync --yes").exits(1).errors(), ["unsigned-commit"]);
    world.until_status(&unsigned, "trueup/sync failure");
    sandbox.write("a.yaml", files_env("a", "app", ""));
    push_signed("stranger", "main");
    sandbox.json("sync").exits(1).says("which is not listed");
    assert_eq!(sandbox.applied("a/app/f").unwrap(), "ecdsa on main\n");

    push_signed("rsa", "main");
    let _daemon = sandbox.serve();
    push_signed("stranger", "change");
    let pull = host.open(Who::Author, "change", "main");
    world.until_comment(pull, "not signed with a listed key");
    push_signed("rsa", "change");
    world.until_comment(pull, "+rsa on change");
}

#[test]
fn a_refused_status_holds_up_no_comment_and_a_copied_marker_takes_none_over() {
    let world = with_app(gitlab::world());
    let (World { sandbox, host }, daemon) = (&world, world.start(""));
    let protected = sandbox.commit();
    host.model().protected = protected.clone();
    sandbox.git("push -q origin main");
    sandbox.write("app/f", "two\n");
    let (head, pull) = (world.push("change"), {
        let mut model = host.model();
        let pull = model.open(Who::Outsider, "change".into(), "main".into()).unwrap();
        model.write_note(Who::Outsider, pull, None, "first".into());
        pull
    });
    let comment = world.until_comment(pull, "**Not planned:**");
    world.until_status(&head, "trueup/plan pending");
    host.model().notes[0].body = comment.clone();
    host.act(Who::Outsider, pull, Act::Close);
    eventually("it is forgotten", || {
        !sandbox
            .path(&format!("state/mirror.git/refs/trueup/pulls/{pull}"))
            .exists()
    });
    sandbox.write("app/f", "three\n");
    let head = world.push("change");
    host.act(Who::Outsider, pull, Act::Reopen);
    world.until_comment(pull, &head[..12]);
    assert_eq!(std::mem::take(&mut host.model().notes[0].body), comment);
    host.model().protected.clear();
    world.until_status(&protected, "trueup/sync success");

    world.until_status(&head, "trueup/plan pending");
    daemon.stop().exits(0);
    let _daemon = sandbox
        .configure(&host.config().replace("forge: {", "forge: {reviews: false, "))
        .serve();
    world.until_status(&head, "trueup/plan error");
}

#[test]
fn a_proposal_overwrites_nobody_s_branch() {
    let world = gitlab::world();
    let World { sandbox, host } = &world;
    let env = |name: &str, more: &str| {
        files_env(
            name,
            "app",
            &format!("variables: [{{name: image, value: one}}], {more}"),
        )
    };
    sandbox
        .write("first.yaml", env("first", ""))
        .write("app/f", "$(var.image)$");
    sandbox.write(
        "prod.yaml",
        env(
            "prod",
            "promotion: {after: [first], variables: [image], propose: true},",
        ),
    );
    let (theirs, daemon) = (world.push("trueup/promote/default/prod"), world.start(""));
    sandbox.edit("first.yaml", "value: one", "value: two");
    world.push("main");
    eventually("it says why", || daemon.log().contains("someone else's commit"));
    assert_eq!(
        (
            world.on("trueup/promote/default/prod").git("rev-parse HEAD"),
            host.pulls()
        ),
        (theirs, vec![])
    );
}

#[test]
fn an_approval_outlasts_a_forge_that_is_slow_to_call_its_pull_request_merged() {
    let world = gitlab::world();
    let World { sandbox, host } = &world;
    sandbox
        .write("a.yaml", files_env("a", "app", "maxDeletes: 0,"))
        .write("app/kept", "1")
        .write("app/doomed", "alike");
    let _daemon = world.start("");
    sandbox.remove("app/doomed");
    let (_, pull) = (world.push("change"), host.open(Who::Author, "change", "main"));
    world.until_comment(pull, "**To approve**");
    host.act(Who::Writer, pull, Act::Approve);
    world.on("main").remove("app/doomed").write("unrelated", "alike");
    let merge = world.push("main");
    world.until_status(&merge, "trueup/sync/default/a pending app: needs approval");
    let polls = || host.count(|request| request.contains("merge_requests?"));
    let later = polls() + 4;
    eventually("it has looked again", || polls() >= later);
    let mut model = host.model();
    (model.pull(pull).is_open, model.pull(pull).merge) = (false, Some(merge));
    drop(model);
    world.until_comment(pull, "Merged and rolled out");
}

#[test]
fn a_proposal_is_not_closed_while_the_forge_merges_it() {
    let world = github::world();
    let World { sandbox, host } = &world;
    let env = |name: &str, more: &str| {
        files_env(
            name,
            "app",
            &format!("variables: [{{name: image, value: one}}], {more}"),
        )
    };
    sandbox
        .write("first.yaml", env("first", ""))
        .write("app/f", "$(var.image)$");
    sandbox.write(
        "prod.yaml",
        env(
            "prod",
            "promotion: {after: [first], variables: [image], propose: true},",
        ),
    );
    let _daemon = world.start("");
    sandbox.edit("first.yaml", "value: one", "value: two");
    world.push("main");
    eventually("it is proposed", || host.pulls() == [1]);
    world.until_comment(1, "+two");
    sandbox.edit("prod.yaml", "value: one", "value: two");
    world.until_status(&world.push("main"), "trueup/sync success");
    let polls = || host.count(|request| request.contains("/pulls?"));
    let later = polls() + 4;
    eventually("it has looked again", || polls() >= later);
    assert_eq!(host.pulls(), [1]);
}

#[test]
fn a_status_reaches_a_merge_request_s_own_pipeline_and_leaves_none_pending() {
    let world = with_app(gitlab::world());
    let (World { sandbox, host }, _daemon) = (&world, world.start(""));
    sandbox.write("app/f", "two\n");
    let (head, pull) = (world.push("change"), host.open(Who::Outsider, "change", "main"));
    let state = |commit: &str, name: &str| {
        host.model()
            .pipelines
            .get(&(commit.into(), name.into()))
            .map(|states| states.get("trueup/plan").cloned())
    };
    let own = format!("refs/merge-requests/{pull}/head");
    world.until_comment(pull, "**Not planned:**");
    world.until_status(&head, "trueup/plan pending");
    // CI starts late, and also builds the commit for an unrelated ref.
    for name in [format!("refs/merge-requests/{pull}/merge"), "other".into()] {
        host.model().pipelines.entry((head.clone(), name)).or_default();
    }
    host.act(Who::Writer, pull, Act::Say("/trueup plan"));
    let is_green = |commit: &str, name: &str| state(commit, name) == Some(Some("success".into()));
    eventually("both end", || {
        is_green(&head, &own) && is_green(&head, &own.replace("head", "merge"))
    });
    assert_eq!(state(&head, "other"), Some(None));

    sandbox.write("app/f", "three\n");
    let head = world.push("second");
    host.model()
        .pipelines
        .entry((head.clone(), "refs/merge-requests/2/head".into()))
        .or_default();
    host.open(Who::Author, "second", "main");
    eventually("it joins CI's pipeline", || {
        is_green(&head, "refs/merge-requests/2/head")
    });
    assert_eq!(state(&head, "second"), None);
}

#[test]
fn an_approval_that_gitlab_does_not_stamp_is_heard() {
    let world = gitlab::world();
    let World { sandbox, host } = &world;
    sandbox
        .write("a.yaml", files_env("a", "app", "maxDeletes: 0,"))
        .write("app/kept", "1")
        .write("app/doomed", "1");
    let _daemon = world.start("");
    sandbox.remove("app/doomed");
    let (_, pull) = (world.push("change"), host.open(Who::Author, "change", "main"));
    world.until_comment(pull, "**To approve**");
    // At 200 ms each, 15 polls outlast the period in which trueup rereads a merge request even though its `updated_at`
    // is unchanged.
    let polls = || host.count(|request| request.contains("merge_requests?"));
    let later = polls() + 15;
    eventually("the stamp has settled", || polls() >= later);
    host.act(Who::Writer, pull, Act::Approve);
    world.until_comment(pull, "**Approved** by `writer`");
}

#[test]
fn a_gitlab_token_is_judged_by_its_whole_role() {
    let world = with_app(gitlab::world());
    world.push("main");
    world.sandbox.configure(&world.host.config());
    for (role, code, says) in [
        (40, 0, "the token may write\n"),
        (30, 0, "only maintainers"),
        (20, 1, "may not write"),
    ] {
        world.host.model().role = Some(role);
        world.sandbox.run("check").exits(code).says(says);
    }
}
