//! Tests what real exports from Rafay contain: a context file with an absolute name, `driftWebhook`, and a committed
//! state.

use super::*;
use crate::rig::containers::{IMAGE, configured};
use crate::tasks::with_tasks;

#[test]
#[ignore = "needs podman: tests/run"]
fn a_context_file_with_an_absolute_name_is_mounted_in_a_container_and_refused_elsewhere() {
    let sandbox = configured(&[]);
    let outside = sandbox.world("login").display().to_string();
    let context = format!("files: [{{name: {outside}, data: 'sealed://pw'}}]");
    let code = format!(r#"cat {outside}; echo "{{\"bytes\": $(busybox wc -c < {outside})}}" > $TRUEUP_OUTPUTS"#);
    let sync_task = |options: Value| {
        let tasks = json!({"tasks": [{"name": "box", "options": options}]});
        with_tasks(&sandbox, tasks, json!({"contexts": [{"name": "login"}]})).sync()
    };
    sandbox.write("context.yaml", spec("ConfigContext", "login", &context));
    let container = json!({"container": {"image": IMAGE, "commands": ["/bin/sh", "-ec", code]}});
    assert_eq!(sync_task(container).exits(0).outputs("job")["box"]["bytes"], 25);

    sync_task(json!({"script": {"script": "true"}}))
        .exits(1)
        .says("has an absolute name");
    assert!(!std::fs::exists(outside).unwrap());
    sandbox.assert_never_shown("container-secret");
}

#[test]
fn a_drift_webhook_and_a_committed_state_are_warnings() {
    let sandbox = Sandbox::new();
    let resource = "resources: [{name: db, provider: opentofu, repositoryOptions: {directoryPath: db}}]";
    sandbox
        .write("project.yaml", spec("Project", "shop", "driftWebhook: {enabled: true}"))
        .write("a.yaml", spec("Environment", "a", resource))
        .write("db/main.tf", "")
        .write(
            "db/terraform.tfstate",
            r#"{"version": 4, "password": "secret-in-the-state"}"#,
        );
    sandbox
        .run("validate")
        .exits(0)
        .says("driftWebhook")
        .says("trueup state push ENV RESOURCE db/terraform.tfstate");
    sandbox.assert_never_shown("secret-in-the-state");
}
