//! Tests the views of what runs in a cluster: health, objects, logs, the search, and the choices of a rollback.

use super::*;
use crate::rig::kubernetes::{add_crashing_pod, cluster, config, deployment, env, finish_rollout, take_down};

#[test]
#[ignore = "needs Chromium and Kubernetes: tests/run"]
fn an_outage_is_followed_from_the_overview_to_a_containers_log_and_rolled_back() {
    let (sandbox, ns) = cluster();
    sandbox
        .write("all.yaml", env("checkout", &ns, "") + &files_env("docs", "site", ""))
        .write("site/f", "one")
        .write("checkout/flags.yaml", config("flags", "on"));
    let release = |image: &str, subject: &str| {
        sandbox.write("checkout/web.yaml", deployment(image));
        sandbox.commit_as("ann", subject);
    };
    release("shop/cart:1.41", "Launch");
    let access = ACCESS.replace("{env: READER}", "{env: READER, role: read-only}");
    let daemon = with_tokens(&sandbox).configure(&access).serve();
    finish_rollout(&ns, "shop/cart:1.41");
    let page = Page::signed_in(&sandbox, &daemon, ADMIN);
    page.sees("h1", "All 2 environments are in sync");
    release("shop/cart:1.42", "Cache-the-catalog");
    finish_rollout(&ns, "shop/cart:1.42");
    sandbox.run("status --wait").exits(0);

    add_crashing_pod(&ns, "loading the catalog\n\u{1b}[31mout of memory\u{1b}[0m\n");
    take_down(&ns);
    page.sees("h1", "1 of 2 environments needs attention")
        .sees(".attention", "Degraded")
        .sees(".attention", "Cache-the-catalog by ann")
        .fits("overview");
    page.fill("#search", "cart:1.42")
        .sees(".stage .why", "shop/cart:1.42")
        .until("$$('.stage li').length === 1");

    page.click(".attention a", "checkout")
        .sees(".callout", "CrashLoopBackOff after OOMKilled")
        .sees(".facts", "Failing since")
        .sees(".objects .objects .objects", "web-1-a")
        .fits("environment");
    page.click(".objects a", "apps/Deployment")
        .sees("h1", "Degraded")
        .sees(".events", "Back-off restarting")
        .sees(".yaml", "image: shop/cart:1.42");
    page.click("button", "Show the logs")
        .sees(".containers", "loading the catalog out of memory")
        .fits("object");
    let object = page.eval("location.hash").as_str().unwrap()[2..].to_owned();

    page.go("environments/default/checkout").click("button", "Roll back");
    page.sees(
        ".choice:first-child",
        "running now Cache-the-catalog by ann shop/cart:1.42",
    )
    .sees(".choice:has(:checked)", "Launch by ann shop/cart:1.41")
    .sees("dialog .added", "shop/cart:1.41")
    .fits("rollback");
    page.click(".choice", "running now")
        .sees("dialog", "Nothing would change")
        .click(".choice", "Launch")
        .sees("dialog .removed", "shop/cart:1.42")
        .confirm("it runs out of memory");
    finish_rollout(&ns, "shop/cart:1.41");
    page.sees("h1", "Rolled back Healthy");
    page.go("audit").sees("tbody tr", "(Launch), with shop/cart:1.41");

    page.go(&format!("sign-in/{READER}")).sees(".me", "rita");
    page.go(&object)
        .sees(".yaml", "kind: Deployment")
        .sees(".containers", "Only the project's owners can read logs");
    page.assert_quiet(&[]);
}
