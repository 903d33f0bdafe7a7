//! Tests stacks in a real Heat. The resource type `Rig::File` is defined in `tests/rig/heat/plugins`.

use std::fs;

use super::*;
use crate::clouds::identity_server::{self as identity, Identity};
use crate::clouds::{approve, connected, declare};
use crate::tasks::document;

pub struct Stack {
    pub sandbox: Sandbox,
    name: String,
}

fn ask(method: &str, path: &str, body: Option<Value>) -> Value {
    let mut curl = Command::new("curl");
    curl.args([
        "-sSL",
        "--noproxy",
        "*",
        "-X",
        method,
        "-H",
        "Content-Type: application/json",
    ]);
    body.iter().for_each(|body| _ = curl.args(["-d", &body.to_string()]));
    output_of(curl.arg(format!("{}{path}", setting("RIG_HEAT_URL"))))
        .parse()
        .unwrap_or_default()
}

impl Stack {
    pub fn new() -> Self {
        Self::through(&format!("endpoint: '{}'", setting("RIG_HEAT_URL")))
    }

    /// Declares a stack with these `openstack` connection settings. The stack has the file `f`, whose content is the
    /// variable `text`.
    fn through(openstack: &str) -> Self {
        let sandbox = connected(&format!(
            "openstack: {{{openstack}}}, kubernetes: {{kubeconfig: '{}'}}",
            kubeconfig()
        ));
        let template = format!(
            "heat_template_version: 2018-08-31\nparameters:\n  text: {{type: string, default: one}}\n\
             outputs:\n  text: {{value: {{get_attr: [f, content]}}}}\n\
             resources:\n  f:\n    type: Rig::File\n    properties: {{path: {}, content: {{get_param: text}}}}\n",
            sandbox.world("f").display()
        );
        sandbox.write("r/stack.yaml", template);
        let stack = Self {
            sandbox,
            name: unique("stack"),
        };
        stack.declare(json!({}), json!({}));
        stack
    }

    fn declare(&self, mut options: Value, variables: Value) -> &Sandbox {
        options["stackName"] = json!(self.name);
        declare(&self.sandbox, "heat", options, variables)
    }

    fn add(&self, resource: &str) -> &Sandbox {
        self.sandbox.write(
            "r/stack.yaml",
            format!("{}  {resource}\n", self.sandbox.read("r/stack.yaml")),
        )
    }

    pub fn live(&self) -> Value {
        ask("GET", &format!("/stacks?name={}", self.name), None)["stacks"][0].clone()
    }

    fn path(&self) -> String {
        format!("/stacks/{}/{}", self.name, self.live()["id"].as_str().unwrap())
    }

    fn await_status(&self, status: &str) {
        eventually(status, || self.live()["stack_status"] == status);
    }

    /// Returns the changes in `out`, without the stack's name.
    fn changes(&self, out: &Out) -> Vec<String> {
        out.changes()
            .iter()
            .map(|change| change.replace(&format!("/{}", self.name), ""))
            .collect()
    }

    fn diff(&self, out: &Out, resource: &str) -> String {
        out.diff(format!("stack/{}/{resource}", self.name).trim_end_matches('/'))
    }
}

fn behind(identity: &Identity, keys: &str) -> Stack {
    let stack = Stack::through(&format!("authUrl: '{}', {keys}", identity.url));
    let secrets = [
        ("PASSWORD", identity::PASSWORD),
        ("KEY", identity::API_KEY),
        ("SECRET", identity::CREDENTIAL_SECRET),
    ];
    secrets
        .iter()
        .for_each(|(name, secret)| _ = stack.sandbox.set_env(name, secret));
    stack
}

#[test]
#[ignore = "needs Heat and Kubernetes: tests/run"]
fn a_stack_is_created_previewed_updated_replaced_found_drifted_and_destroyed() {
    let (stack, ns) = (Stack::new(), unique("test"));
    let sandbox = &stack.sandbox;
    let app = json!({"name": "app", "provider": "kubernetes", "providerOptions": {"kubernetes": {"namespace": ns}}, "repositoryOptions": {"directoryPath": "app"}});
    let own = json!({"name": "r", "provider": "heat", "providerOptions": {"heat": {"stackName": stack.name}}, "repositoryOptions": {"directoryPath": "r"}});
    sandbox.write("a.yaml", document("Environment", "a", json!({"resources": [own, app]})));
    sandbox.write(
        "app/c.yaml",
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: c}\ndata:\n  k: $(resource.r.output.text.value)$\n",
    );
    assert_eq!(
        stack.changes(&sandbox.json("plan").exits(0))[..2],
        ["create stack", "create stack/f"]
    );
    assert!(stack.live().is_null());
    sandbox.sync().exits(0);
    assert_eq!(live(&ns, "configmap/c")["data"]["k"], "one");
    sandbox.run("logs a").says("f: CREATE_COMPLETE");

    let out = sandbox
        .edit("r/stack.yaml", "default: one", "default: two")
        .json("plan")
        .exits(0);
    assert!(stack.diff(&out, "f").contains("-  content: one\n+  content: two") && sandbox.lines("f") == ["one"]);
    assert_eq!(
        stack.changes(&sandbox.sync().exits(0))[..2],
        ["update stack", "update stack/f"]
    );
    assert_eq!(
        (live(&ns, "configmap/c")["data"]["k"].as_str(), sandbox.lines("f.log")),
        (Some("two"), vec!["create".into(), "update".into()])
    );

    let out = sandbox.edit("r/stack.yaml", "/world/f,", "/world/g,").sync().exits(3);
    assert!(stack.diff(&out, "f").starts_with("@@ replaced because of path @@") && sandbox.world("f").exists());
    assert_eq!(stack.changes(&approve(sandbox).exits(0)), ["replace stack/f"]);
    assert!(!sandbox.world("f").exists());

    sandbox.json("drift").exits(0);
    fs::remove_file(sandbox.world("g")).unwrap();
    sandbox.json("drift").exits(3).says("the file has gone");
    sandbox.remove("a.yaml").sync().exits(3);
    assert_eq!(stack.live()["stack_status"], "CHECK_FAILED");
    approve(sandbox).exits(0);
    assert!(stack.live().is_null() && sandbox.lines("g.log") == ["create", "delete"]);
}

#[test]
#[ignore = "needs Heat: tests/run"]
fn files_nested_templates_and_environments_are_sent_and_a_loss_inside_them_waits() {
    let stack = Stack::new();
    let (sandbox, world) = (&stack.sandbox, stack.sandbox.world("").display().to_string());
    let member = format!(
        "heat_template_version: 2018-08-31\nparameters: {{n: {{type: string}}}}\nresources:\n  file:\n    type: Rig::File\n    \
         properties: {{path: {{list_join: ['', [{world}member-, {{get_param: n}}]]}}, content: {{get_file: ../text.txt}}}}\n"
    );
    stack
        .declare(json!({"environmentFiles": ["env/e.yaml"]}), json!({}))
        .write("lib/member.yaml", member)
        .write("text.txt", "shared");
    sandbox.write(
        "r/env/e.yaml",
        "parameters: {text: from-file}\nresource_registry: {My::Member: ../../lib/member.yaml}",
    );
    stack.add("group: {type: OS::Heat::ResourceGroup, properties: {count: 2, resource_def: {type: My::Member, properties: {n: '%index%'}}}}");
    sandbox.sync().exits(0);
    assert_eq!(
        [sandbox.lines("f"), sandbox.lines("member-1")],
        [["from-file"], ["shared"]]
    );
    sandbox.json("drift").exits(0);
    let out = sandbox.write("text.txt", "changed").sync().exits(0);
    assert!(
        stack.diff(&out, "group/*/file").contains("+  content: changed") && sandbox.lines("member-0") == ["changed"]
    );
    sandbox.edit("r/stack.yaml", "count: 2", "count: 3").sync().exits(0);
    let out = sandbox.edit("lib/member.yaml", "member-", "other-").json("plan");
    assert_eq!(stack.changes(&out), ["replace stack/group/*/file"]);
    sandbox
        .edit("lib/member.yaml", "other-", "member-")
        .edit("r/stack.yaml", "count: 3", "count: 1");
    assert_eq!(
        stack.changes(&sandbox.json("plan --offline --base HEAD")),
        ["update stack/group", "delete stack/group/(members)"]
    );
    let out = sandbox.sync().exits(3);
    assert_eq!(
        stack.changes(&out),
        ["update stack/group", "delete stack/group/1", "delete stack/group/2"]
    );
    assert!(sandbox.world("member-1").exists());
    approve(sandbox).exits(0);
    assert!(!sandbox.world("member-1").exists());
}

#[test]
#[ignore = "needs Heat: tests/run"]
fn a_replacement_that_heats_preview_calls_an_update_still_waits() {
    let stack = Stack::new();
    stack
        .add("t: {type: OS::Heat::TestResource, properties: {value: first, update_replace: true}}")
        .sync()
        .exits(0);
    let id = || ask("GET", &format!("{}/resources/t", stack.path()), None)["resource"]["physical_resource_id"].clone();
    let before = id();
    assert_eq!(
        stack.changes(&stack.sandbox.edit("r/stack.yaml", "first", "second").sync().exits(3)),
        ["replace stack/t"]
    );
    approve(&stack.sandbox).exits(0);
    assert_ne!(id(), before);
}

#[test]
#[ignore = "needs Heat: tests/run"]
fn a_failure_has_the_resources_reason_and_a_rollback_is_one() {
    let stack = Stack::new();
    let sandbox = stack.declare(json!({}), json!({"text": "fail-early"}));
    let out = sandbox
        .sync()
        .exits(1)
        .says("ended as CREATE_FAILED")
        .says("cannot write fail-early");
    assert!(
        !out.report().to_string().contains("correct the"),
        "nothing says that the template is at fault"
    );
    stack
        .declare(json!({"rollback": true}), json!({"text": "fine"}))
        .commit();
    sandbox.json("sync --yes").exits(0);
    let out = stack
        .declare(json!({"rollback": true}), json!({"text": "fail-late"}))
        .sync()
        .exits(1);
    out.says("ended as ROLLBACK_COMPLETE").says("cannot write fail-late");
    assert_eq!(sandbox.json("status").states(), ["a failed"]);
    stack
        .declare(json!({"rollback": true}), json!({"text": "fine"}))
        .sync()
        .exits(0);
    assert_eq!(stack.live()["stack_status"], "UPDATE_COMPLETE");
    stack
        .add("x: {type: No::Such::Type}")
        .json("plan")
        .exits(1)
        .says("No::Such::Type")
        .says("correct the template");
}

#[test]
#[ignore = "needs Heat: tests/run"]
fn hidden_parameters_and_generated_strings_stay_secret() {
    let stack = Stack::new();
    let sandbox = stack.add("pw: {type: OS::Heat::RandomString}");
    sandbox.edit("r/stack.yaml", "default: one", "hidden: true").edit(
        "r/stack.yaml",
        "outputs:\n",
        "outputs:\n  pw: {value: {get_attr: [pw, value]}}\n  id: {value: {get_resource: f}}\n",
    );
    let out = stack
        .declare(json!({"sensitiveOutputs": ["id"]}), json!({"text": "hidden-one"}))
        .sync()
        .exits(0);
    assert_eq!(
        out.outputs("r"),
        json!({"text": "(sensitive)", "pw": "(sensitive)", "id": "(sensitive)"})
    );
    let out = stack.declare(json!({}), json!({"text": "hidden-two"})).sync().exits(0);
    assert!(
        stack.diff(&out, "f").contains("+  content: (sensitive, changed)") && sandbox.lines("f") == ["hidden-two"],
        "{}",
        out.stdout
    );
    sandbox.json("drift").exits(0);
    stack
        .declare(json!({}), json!({"text": "fail-hidden"}))
        .sync()
        .exits(1)
        .says("cannot write (sensitive)");
    let outputs = ask("GET", &stack.path(), None)["stack"]["outputs"]
        .as_array()
        .unwrap()
        .clone();
    let generated = outputs.iter().find(|one| one["output_key"] == "pw").unwrap()["output_value"]
        .as_str()
        .unwrap();
    ["hidden-one", "hidden-two", "fail-hidden", generated]
        .iter()
        .for_each(|secret| sandbox.assert_never_shown(secret));
}

#[test]
#[ignore = "needs Heat: tests/run"]
fn a_killed_daemon_picks_each_operation_up_and_starts_no_second() {
    let identity = Identity::start(&setting("RIG_HEAT_URL"));
    let stack = behind(
        &identity,
        "region: RegionOne, applicationCredential: {id: credential-id, secret: {env: SECRET}}",
    );
    let sandbox = &stack.sandbox;
    let interrupted = |operation: &str| {
        sandbox.write("../world/f.hold", "").commit();
        let syncing = sandbox.start("sync --yes");
        eventually("the operation is under way", || {
            sandbox.lines("f.log").last().is_some_and(|last| last == operation)
        });
        drop(syncing);
        let asked = identity.gate().forwarded.len();
        let again = sandbox.start("sync --format json");
        eventually("it is followed", || {
            identity.gate().forwarded[asked..]
                .iter()
                .filter(|one| one.contains("/events"))
                .count()
                > 2
        });
        identity.gate().expire_tokens();
        identity.gate().misses = 2;
        eventually("the stack has been missed", || identity.gate().misses == 0);
        sandbox.remove("../world/f.hold");
        again.wait().exits(0)
    };
    assert_eq!(interrupted("create").outputs("r")["text"], "one");
    stack.declare(json!({}), json!({"text": "two"}));
    assert_eq!(
        stack.changes(&interrupted("update")),
        ["update stack", "update stack/f"]
    );
    sandbox.remove("a.yaml");
    interrupted("delete");
    let forwarded = identity.gate().forwarded.clone();
    let writes = forwarded
        .iter()
        .filter(|one| !one.starts_with("GET") && !one.contains("preview"));
    assert_eq!(
        Vec::from_iter(writes.map(|one| one.split(' ').next().unwrap())),
        ["POST", "PUT", "DELETE"]
    );
    assert!(stack.live().is_null());
    sandbox.assert_never_shown("identity-token");
}

#[test]
#[ignore = "needs Heat: tests/run"]
fn keystone_takes_a_password_and_a_lost_answer_makes_no_second_stack() {
    let identity = Identity::start(&setting("RIG_HEAT_URL"));
    let keys = "username: deployer, password: {env: PASSWORD}, project: shop, userDomain: Default";
    behind(&identity, keys)
        .sandbox
        .sync()
        .exits(1)
        .says("RegionOne")
        .says("name one");
    behind(&identity, &format!("{keys}, region: RegionTwo"))
        .sandbox
        .sync()
        .exits(1)
        .says("404");
    let stack = behind(&identity, &format!("{keys}, region: RegionOne"));
    stack.sandbox.run("check").exits(0).says("Heat at http");
    identity.gate().hold = Some(("POST", "/stacks/preview"));
    stack.sandbox.commit();
    let syncing = stack.sandbox.start("sync");
    eventually("the stack is previewed", || identity.gate().is_holding);
    identity.gate().lose = Some(("POST", "/stacks"));
    identity.gate().is_holding = false;
    syncing.wait().exits(1).says("502");
    stack.sandbox.json("sync").exits(0);
    assert_eq!(stack.sandbox.lines("f.log"), ["create"]);
    stack
        .sandbox
        .set_env("PASSWORD", "wrong-password")
        .json("drift")
        .exits(1)
        .says("would not log trueup in (401)");
    [identity::PASSWORD, "wrong-password"]
        .iter()
        .for_each(|secret| stack.sandbox.assert_never_shown(secret));
}

#[test]
#[ignore = "needs Heat: tests/run"]
fn rackspace_has_no_preview_so_the_schemas_decide() {
    let identity = Identity::start(&setting("RIG_HEAT_URL"));
    identity.gate().is_rackspace = true;
    let stack = behind(&identity, "username: deployer, apiKey: {env: KEY}, region: RegionOne");
    let sandbox = stack.add("zone: {type: Rackspace::Cloud::DNS, properties: {name: a.example, emailAddress: {get_file: who.txt}, comment: {get_param: note}}}");
    sandbox.edit("r/stack.yaml", "parameters:\n", "parameters:\n  note: {type: string, hidden: true}\n  all: {type: comma_delimited_list, default: [1, b]}\n  j: {type: json, default: {a: 1}}\n");
    stack
        .declare(json!({}), json!({"note": "hidden-one"}))
        .write("r/who.txt", "a@a.example")
        .sync()
        .exits(0);
    sandbox.json("drift").exits(0);
    let out = stack
        .declare(json!({}), json!({"note": "hidden-two"}))
        .write("r/who.txt", "b@a.example")
        .sync()
        .exits(0);
    assert!(
        stack.diff(&out, "zone").contains("-  emailAddress: a@a.example"),
        "{}",
        out.stdout
    );
    let out = sandbox
        .edit("r/stack.yaml", "name: a.example", "name: b.example")
        .sync()
        .exits(3);
    assert_eq!(stack.changes(&out), ["replace stack/zone"]);
    approve(sandbox).exits(0);
    stack
        .declare(json!({}), json!({"note": "hidden-two", "text": "two"}))
        .sync()
        .exits(3)
        .says("it may be replaced because of content");
    ["hidden-one", "hidden-two", identity::API_KEY]
        .iter()
        .for_each(|secret| sandbox.assert_never_shown(secret));
}

#[test]
#[ignore = "needs Heat: tests/run"]
fn a_stack_that_somebody_else_made_or_changed_is_never_taken_unasked() {
    let stack = Stack::new();
    let (sandbox, template) = (&stack.sandbox, stack.sandbox.read("r/stack.yaml"));
    let mut theirs = json!({"stack_name": stack.name, "template": template, "tags": "theirs"});
    ask("POST", "/stacks", Some(theirs.clone()));
    assert_eq!(stack.changes(&sandbox.sync().exits(3)), ["adopt stack"]);
    approve(sandbox).exits(0);
    assert!(
        stack.live()["tags"].as_array().unwrap().contains(&json!("theirs")) && sandbox.lines("f.log") == ["create"]
    );

    ask("PATCH", &stack.path(), Some(json!({"parameters": {"text": "by-hand"}})));
    eventually("the edit is made", || sandbox.lines("f") == ["by-hand"]);
    sandbox.json("drift").exits(3).says("-  text: by-hand");
    sandbox.json("drift --repair").exits(0);
    ask(
        "PATCH",
        &format!("{}/resources/f", stack.path()),
        Some(json!({"mark_unhealthy": true})),
    );
    assert_eq!(stack.changes(&sandbox.json("drift").exits(3)), ["replace stack/f"]);

    // trueup must not delete another stack that has the same name and tags.
    let tags = stack.live()["tags"].clone();
    ask("DELETE", &stack.path(), None);
    eventually("it has gone", || stack.live().is_null());
    sandbox.json("drift").exits(3).says("it was deleted outside Git");
    theirs["tags"] = json!(Vec::from_iter(tags.as_array().unwrap().iter().map(|tag| tag.as_str().unwrap())).join(","));
    ask("POST", "/stacks", Some(theirs));
    stack.await_status("CREATE_COMPLETE");
    sandbox.remove("a.yaml").commit();
    sandbox.json("sync --yes").exits(0);
    assert_eq!(stack.live()["stack_status"], "CREATE_COMPLETE");
}

#[test]
#[ignore = "needs Heat: tests/run"]
fn a_stack_moves_to_another_environment_in_place() {
    let stack = Stack::new();
    stack.sandbox.sync().exits(0);
    let (sandbox, id) = (&stack.sandbox, stack.live()["id"].clone());
    sandbox
        .write(
            "b.yaml",
            sandbox.read("a.yaml").replace(r#""name":"a""#, r#""name":"b""#),
        )
        .sync()
        .exits(1)
        .says("belongs to `a`");
    sandbox.remove("a.yaml").sync().exits(0);
    assert_eq!(
        (&stack.live()["id"], sandbox.json("status").states()),
        (&id, vec!["b success".to_owned()])
    );
}

#[test]
#[ignore = "needs Heat: tests/run"]
fn a_nested_template_settles_and_a_delete_that_a_failure_left_undone_waits_again() {
    let stack = Stack::new();
    let sandbox = &stack.sandbox;
    // Heat deletes `db` only after it has updated `f`, which depended on `db`.
    let db = format!(
        "db: {{type: Rig::File, properties: {{path: {}}}}}",
        sandbox.world("db").display()
    );
    sandbox.edit(
        "r/stack.yaml",
        "    type: Rig::File\n",
        "    depends_on: db\n    type: Rig::File\n",
    );
    sandbox.write(
        "r/child.yaml",
        "heat_template_version: 2018-08-31\noutputs: {o: {value: 1}}",
    );
    stack.add("child: {type: child.yaml}\n  zone: {type: Rackspace::Cloud::CloudFilesCDN, properties: {container: c}}");
    stack.add(&db).sync().exits(0);
    sandbox.json("drift").exits(0);
    assert_eq!(
        stack.changes(&sandbox.edit("r/child.yaml", "1}", "2}").sync().exits(0)),
        ["update stack"]
    );
    stack
        .declare(json!({}), json!({"text": "fail"}))
        .edit("r/stack.yaml", &db, "")
        .edit("r/stack.yaml", "depends_on: db", "")
        .sync()
        .exits(3);
    approve(sandbox).exits(1);
    let changes = stack.changes(&stack.declare(json!({}), json!({})).sync().exits(3));
    assert!(
        sandbox.world("db").exists() && changes.contains(&"delete stack/db".into()),
        "{changes:?}"
    );
}

#[test]
#[ignore = "needs Heat and sops: tests/run"]
fn an_encrypted_environment_file_is_decrypted_and_the_options_reach_heat() {
    let stack = Stack::new();
    let sandbox = stack.declare(
        json!({"environmentFiles": ["e.yaml"], "check": false, "timeoutSeconds": 610}),
        json!({}),
    );
    output_of(Command::new("age-keygen").arg("-o").arg(sandbox.path("age")));
    let recipient = output_of(Command::new("age-keygen").arg("-y").arg(sandbox.path("age")));
    sandbox.write("r/e.yaml", "parameters: {text: sealed-value}");
    output_of(
        Command::new("sops")
            .args(["--encrypt", "--in-place", "--age", &recipient])
            .arg(sandbox.path("repo/r/e.yaml")),
    );
    sandbox.run("validate").exits(0);
    let endpoint = setting("RIG_HEAT_URL");
    sandbox.configure(&format!(
        "connections: {{default: {{openstack: {{endpoint: '{endpoint}'}}}}}}\nsops: {{ageKeys: [{{file: age}}]}}"
    ));
    sandbox.sync().exits(0);
    assert_eq!(sandbox.lines("f"), ["sealed-value"]);
    sandbox.json("drift").exits(0);
    let live = ask("GET", &stack.path(), None)["stack"].clone();
    assert_eq!(
        [&live["stack_status"], &live["timeout_mins"]],
        [&json!("CREATE_COMPLETE"), &json!(11)]
    );
    sandbox.assert_never_shown("sealed-value");
}

#[test]
#[ignore = "needs Heat: tests/run"]
fn the_resources_of_a_stack_are_listed() {
    let stack = Stack::new();
    stack.sandbox.sync().exits(0);
    assert_eq!(stack.sandbox.json("objects a").exits(0).object_ids("a"), ["f"]);
    stack.sandbox.run("objects a").says("Rig::File, CREATE_COMPLETE");
}
