//! Tests what happens when the API server or Gitea is stopped, slow or hanging.

use super::*;

const MANY: usize = 60;

/// The environment `far` reaches the cluster through a proxy, which fails in the middle of an apply. The environment
/// `near` reaches the cluster directly.
fn cluster_fails(link: Link, reason: Option<&str>) {
    let ((sandbox, namespace), proxy) = (cluster(), Proxy::to(&setting("RIG_KUBE_URL")));
    let connection = through(&sandbox, &proxy);
    sandbox.configure(&format!(
        "connections: {{far: {connection}}}\nconcurrency: {{requests: 4}}"
    ));
    sandbox.write(
        "envs.yaml",
        unguarded("far", &namespace, "target: {name: far},") + &unguarded("near", &namespace, ""),
    );
    sandbox
        .write("far/all.yaml", manifests("kept=1 pruned=1"))
        .write("near/all.yaml", manifests("near=1"));
    let (first, daemon) = (sandbox.commit(), sandbox.serve());
    await_success(&sandbox, &first);
    let before = objects(&namespace);

    proxy.set_after(MANY / 2, link);
    let many: String = (0..MANY).map(|number| config(&format!("new-{number}"), "1")).collect();
    sandbox.write("far/all.yaml", manifests("kept=1") + &many).commit();
    eventually("the fault begins", || proxy.link() == link);
    let last = sandbox.write("near/all.yaml", manifests("near=2")).commit();
    seldom("the other goes on", || objects(&namespace)["near"].value == "2");
    if let Some(reason) = reason {
        if link == Link::Hanging {
            assert_eq!(sandbox.json("status").env("far")["state"], "inprogress");
        }
        seldom("it gives up", || daemon.log().contains("cannot reach the cluster"));
        let status = sandbox
            .json("status")
            .exits(1)
            .says(&format!("cannot reach the cluster at {}", proxy.url));
        assert_eq!(status.says(reason).states(), ["far failed", "near success"]);
        let during = objects(&namespace);
        assert!(
            (before.len() + 1..MANY).contains(&during.len()),
            "it did not fail half way: {during:?}"
        );
        assert_eq!(
            [&during["kept"], &during["pruned"]],
            [&before["kept"], &before["pruned"]]
        );
        proxy.set(Link::Up);
    }
    await_success(&sandbox, &last);
    let after = objects(&namespace);
    assert_eq!(
        (after.len(), &after["kept"], after.get("pruned")),
        (MANY + 2, &before["kept"], None)
    );
    assert_eq!(daemon.stop().exits(0).stderr.contains("failed"), reason.is_some());
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn an_api_server_that_stops_fails_its_own_environment_until_it_is_back() {
    cluster_fails(Link::Stopped, Some("check that it is up"));
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_slow_api_server_fails_nothing() {
    cluster_fails(Link::Slow, None);
}

/// If each queued request waited for a deadline of its own, this test would time out.
#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn an_api_server_that_hangs_is_given_up_after_one_deadline() {
    cluster_fails(Link::Hanging, Some("no answer in 40 s"));
}

#[test]
#[ignore = "needs Kubernetes and Gitea: tests/run"]
fn without_gitea_all_is_held_and_repaired_and_it_catches_up() {
    let (sandbox, namespace) = cluster();
    let (hosted, proxy) = (Hosted::new(&sandbox), Proxy::to(&setting("RIG_GITEA_URL")));
    sandbox.configure(
        &hosted
            .config("timeout: 3s,")
            .replace(&setting("RIG_GITEA_URL"), &proxy.url),
    );
    let first = push(
        sandbox
            .write("a.yaml", unguarded("a", &namespace, ""))
            .write("a/all.yaml", manifests("kept=0 o0=0")),
    );
    let daemon = sandbox.serve();
    await_success(&sandbox, &first);
    for (round, link) in [(1, Link::Stopped), (2, Link::Hanging), (3, Link::Slow)] {
        let before = objects(&namespace);
        proxy.set(link);
        let commit = push(sandbox.write("a/all.yaml", manifests(&format!("kept={round} o{round}=0"))));
        if link != Link::Slow {
            let status = await_status(&sandbox, &format!("cannot fetch {}", proxy.url)).exits(1);
            assert_eq!(status.says("that this machine can reach it").states(), ["a held"]);
            kubectl(&format!(
                r#"patch -n {namespace} configmap/kept -p {{"data":{{"k":"by-hand"}}}}"#
            ));
            seldom("drift is repaired, and nothing else changes", || {
                objects(&namespace) == before
            });
            proxy.set(Link::Up);
        }
        await_success(&sandbox, &commit);
        assert_eq!(values(&namespace), [format!("kept={round}"), format!("o{round}=0")]);
        assert_eq!(objects(&namespace)["kept"].uid, before["kept"].uid);
        seldom("the status is posted", || {
            hosted.statuses(&commit).last().is_some_and(|state| state == "success")
        });
    }
    daemon.stop().exits(0);
}

#[test]
#[ignore = "needs Gitea: tests/run"]
fn a_second_repository_that_fails_at_any_step_of_a_fetch_holds_only_its_users() {
    let (sandbox, other, proxy) = (Sandbox::new(), Sandbox::new(), Proxy::to(&setting("RIG_GITEA_URL")));
    let url = Hosted::new(&other).url().replace(&setting("RIG_GITEA_URL"), &proxy.url);
    sandbox.set_env("TOKEN", &setting("RIG_GITEA_TOKEN"));
    let configure = |timeout: &str| {
        let access = format!("repositories: {{'{url}': {{token: {{env: TOKEN}}}}}}");
        sandbox.configure(&format!("source: {{url: repo, timeout: {timeout}}}\n{access}"))
    };
    let envs = files_env("a", "site, name: other", "approval: never,") + &files_env("b", "own", "");
    sandbox.write(
        "all.yaml",
        spec("Repository", "other", &format!("endpoint: '{url}'")) + &envs,
    );
    push(other.write("site/f", "old"));
    configure("60s").write("own/f", "").sync().exits(0);
    push(other.remove("site/f").write("site/g", "new"));

    let faults = [(0, Link::Hanging)]
        .into_iter()
        .chain((0..).map(|messages| (messages, Link::Stopped)));
    for (round, (messages, link)) in faults.enumerate() {
        proxy.set(Link::Up);
        proxy.set_after(messages, link);
        let out = configure(if link == Link::Hanging { "1s" } else { "60s" })
            .write("own/f", round.to_string())
            .sync();
        assert_eq!(sandbox.applied("b/app/f").unwrap(), round.to_string());
        if out.code == 0 {
            assert!(messages > 2);
            break;
        }
        assert_eq!(out.exits(1).says("cannot fetch").states(), ["a held", "b success"]);
        assert_eq!(sandbox.applied("a/app/f").unwrap(), "old");
    }
    assert_eq!(
        [sandbox.applied("a/app/f"), sandbox.applied("a/app/g")],
        [None, Some("new".into())]
    );
}
