//! Follows an image from a real registry through staging to production, by way of Gitea, Kubernetes and the page.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::*;
use crate::forges::{Act, Host, Who, World};
use crate::mock_server::{Answer, serve};
use crate::rig::kubernetes::artifacts::{PASSWORD, push_artifact, start_registry};
use crate::rig::kubernetes::{cluster, deployment, finish_rollout};
use crate::rig::{Hosted, live};

/// Returns a template whose Deployment runs the variable `image`, and which then calls `smoke_url`.
fn shop_template(namespace_prefix: &str, smoke_url: &str) -> String {
    let smoke = json!({"name": "smoke", "options": {"http": {"endpoint": smoke_url}}});
    let resource = json!({
        "name": "app",
        "provider": "kubernetes",
        "providerOptions": {"kubernetes": {"namespace": format!("{namespace_prefix}-$(environment.name)$")}},
        "repositoryOptions": {"directoryPath": "web"},
        "hooks": {"provider": {"kubernetes": {"deploy": {"apply": {"after": [smoke]}}}}},
    });
    spec("EnvironmentTemplate", "shop", &format!("resources: [{resource}]"))
}

#[test]
#[ignore = "needs Chromium, Gitea, Kubernetes and docker-registry: tests/run"]
fn a_pushed_tag_reaches_staging_passes_a_smoke_test_and_a_soak_and_is_promoted_from_the_page() {
    let (sandbox, prefix) = cluster();
    let host = Hosted::new(&sandbox);
    let world = World { sandbox, host };
    let World { sandbox, host } = &world;
    let (staging, production) = (format!("{prefix}-staging"), format!("{prefix}-production"));
    let (_registry, registry) = start_registry(sandbox);
    let [old, new, next_major] = ["1.41.0", "1.42.0", "2.0.0"].map(|tag| format!("{registry}/shop/web:{tag}"));
    let push_tag = |image: &str| push_artifact(&format!("oci://{image}"), image);
    let smoke_tests = Arc::new(AtomicUsize::new(0));
    let counter = smoke_tests.clone();
    let shop = serve(None, move |asked| {
        if asked.path == "/staging" {
            counter.fetch_add(1, Ordering::SeqCst);
        }
        Answer::new(200, "")
    });

    push_tag(&old);
    let follows = format!("template: shop, variables: [{{name: image, value: '{old}', follow: {{range: 1.x}}}}]");
    let gated = format!(
        "template: shop, variables: [{{name: image, value: '{old}'}}], \
         promotion: {{after: [staging], variables: [image], soak: 15s}}"
    );
    let smoke_url = format!("http://{shop}/$(environment.name)$");
    with_tokens(sandbox)
        .set_env("PASSWORD", PASSWORD)
        .write("shop.yaml", shop_template(&prefix, &smoke_url))
        .write("web/web.yaml", deployment("'$(var.image)$'"))
        .write("staging.yaml", spec("Environment", "staging", &follows))
        .write("production.yaml", spec("Environment", "production", &gated));
    world.push("main");
    let login = "{plainHttp: true, username: ci, token: {env: PASSWORD}}";
    let updates = format!("updates: {{interval: 1s}}\nrepositories: {{'oci://{registry}/shop/web': {login}}}");
    let daemon = sandbox
        .configure(&format!("{}\n{ACCESS}\n{updates}", host.config("")))
        .serve();
    finish_rollout(&staging, &old);
    let page = Page::signed_in(sandbox, &daemon, ADMIN);
    finish_rollout(&production, &old);
    page.go("releases").sees("td", "production Running");
    assert_eq!(smoke_tests.load(Ordering::SeqCst), 1);

    push_tag(&next_major);
    push_tag(&new);
    eventually("the update is proposed", || host.pulls() == [1]);
    host.act(Who::Trueup, 1, Act::Squash);
    finish_rollout(&staging, &new);
    page.sees("tbody tr:first-child", "1.42.0 staging Running")
        .sees("tbody tr:first-child .step:has(progress)", "production Soaking");
    assert_eq!((smoke_tests.load(Ordering::SeqCst), page.count("button.act")), (2, 0));
    page.fits("soaking");

    page.sees(".step", "Ready to promote")
        .fits("ready")
        .click("button", "Promote")
        .sees("dialog", &new)
        .confirm("it has soaked")
        .sees("h1", "Promote production")
        .sees(".milestones", "Waiting for the merge");
    page.back()
        .click(".step a", "Pull request #2")
        .sees(".checks", "promotion");
    let running = live(&production, "deployment/web");
    assert_eq!(running["spec"]["template"]["spec"]["containers"][0]["image"], old);

    host.act(Who::Trueup, 2, Act::Squash);
    page.sees(".milestones", "Deploying");
    finish_rollout(&production, &new);
    page.sees(".milestones", "Deployed");
    page.go("releases").sees("tbody tr:first-child", "production Running");
    assert_eq!(audited(sandbox), ["ops request-promotion it has soaked"]);

    sandbox.run("suspend production").exits(0);
    page.sees("tbody tr:first-child", "production Suspended");
    page.assert_quiet(&["status of 404"]);
    sandbox.assert_never_shown(PASSWORD);
}
