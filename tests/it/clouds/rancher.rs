//! Tests of the Rancher provider's cluster templates and revisions against a mock of Rancher's API.

use super::rancher_server::Rancher;
use super::*;

const TEMPLATE: &str = "name: base
labels: {team: platform, tier: gold}
members: [{accessType: owner, userPrincipalId: 'local://u-1'}]
templateRevisions:
  - name: v1
    labels: {k: v}
    clusterConfig:
      rkeConfig:
        network: {plugin: canal}
        privateRegistries: [{url: r.example.com, user: u, password: $(secret.s)$}]
        services: {kubeApi: {alwaysPullImages: true}}
    questions: [{variable: rkeConfig.network.plugin}]
";

fn revision(name: &str, more: &str) -> String {
    format!("  - {{name: {name}, {more} clusterConfig: {{rkeConfig: {{network: {{plugin: calico}}}}}}}}\n")
}

fn declared(rancher: &Rancher) -> Sandbox {
    let sandbox = connected(&to_rancher(rancher));
    declare(&sandbox, "rancher", json!({}), json!({})).write("r/template.yaml", TEMPLATE);
    sandbox
}

fn applied() -> (Rancher, Sandbox) {
    let rancher = Rancher::start("v2.9.9");
    let sandbox = declared(&rancher);
    sandbox.sync().exits(0);
    (rancher, sandbox)
}

fn rke(rancher: &Rancher) -> Value {
    rancher.revisions()[0]["clusterConfig"]["rancherKubernetesEngineConfig"].clone()
}

#[test]
fn revisions_are_added_disabled_made_the_default_and_pruned() {
    let (rancher, sandbox) = applied();
    let (template, first) = (rancher.templates().remove(0), rancher.revisions().remove(0));
    let ids = json!({"id": template["id"], "defaultRevisionId": first["id"], "revisionIds": {"v1": first["id"]}});
    assert_eq!(sandbox.json("status").outputs("r"), ids);
    assert_eq!(
        (&first["labels"]["k"], &first["questions"][0]["variable"]),
        (&json!("v"), &json!("rancherKubernetesEngineConfig.network.plugin"))
    );
    let writes = rancher.writes().len();
    sandbox.json("drift").exits(0);
    assert!(sandbox.write("r/README", "").sync().exits(0).changes().is_empty() && rancher.writes().len() == writes);

    let more = revision("v2", "default: true,") + &revision("v3", "enabled: false,");
    let out = sandbox
        .write(
            "r/template.yaml",
            TEMPLATE.replace("name: v1", "name: v1\n    enabled: false") + &more,
        )
        .sync()
        .exits(0);
    let expected = [
        "update template/base",
        "update template/base/revision/v1",
        "create template/base/revision/v2",
        "create template/base/revision/v3",
    ];
    assert_eq!(out.changes(), expected);
    assert_eq!(
        Vec::from_iter(rancher.revisions().iter().map(|one| one["enabled"] == true)),
        [false, true, false]
    );
    assert_eq!(
        rancher.templates()[0]["defaultRevisionId"],
        out.outputs("r")["revisionIds"]["v2"]
    );
    sandbox.json("drift").exits(0);

    // Rancher does not delete the default revision, so another revision becomes the default first.
    assert_eq!(
        sandbox
            .write("r/template.yaml", TEMPLATE)
            .sync()
            .exits(3)
            .changes()
            .len(),
        4
    );
    approve(&sandbox).exits(0);
    assert_eq!(
        (rancher.revisions().len(), &rancher.templates()[0]["defaultRevisionId"]),
        (1, &first["id"])
    );
    sandbox.assert_settled();
}

#[test]
fn what_leaves_git_leaves_rancher_and_a_credential_changes_unseen() {
    let (rancher, sandbox) = applied();
    rancher.edit(&rancher.templates()[0]["id"], |template| {
        template["labels"]["theirs"] = json!("kept")
    });
    sandbox
        .edit("r/template.yaml", ", tier: gold", "")
        .edit("r/template.yaml", "alwaysPullImages: true", "");
    let out = sandbox.edit("r/template.yaml", "members: [", "# [").sync().exits(0);
    assert!(
        out.diff("template/base/revision/v1")
            .contains("-        alwaysPullImages: true"),
        "{}",
        out.stdout
    );
    let template = rancher.templates().remove(0);
    assert_eq!(
        (template["labels"].get("tier"), &template["labels"]["theirs"]),
        (None, &json!("kept"))
    );
    assert!(
        template["members"].as_array().is_none_or(Vec::is_empty)
            && rke(&rancher)["services"]["kubeApi"]["alwaysPullImages"] != true
    );

    let out = sandbox
        .write("../secret", "second-secret")
        .write("r/README", "")
        .sync()
        .exits(0);
    assert!(
        out.diff("template/base/revision/v1")
            .contains("password: (sensitive, changed)"),
        "{}",
        out.stdout
    );
    assert!(rancher.writes().last().unwrap().1.to_string().contains("second-secret"));
    ["first-secret", "second-secret", "rancher-secret"]
        .iter()
        .for_each(|secret| sandbox.assert_never_shown(secret));
}

#[test]
fn a_revision_in_use_is_never_changed_or_deleted() {
    let (rancher, sandbox) = applied();
    rancher.add_cluster("shop-prod", &rancher.revisions()[0]["id"]);
    let writes = rancher.writes().len();
    let out = sandbox
        .edit("r/template.yaml", "plugin: canal", "plugin: calico")
        .json("plan")
        .exits(1);
    assert!(
        out.diff("template/base/revision/v1")
            .contains("it is in use by shop-prod")
    );
    sandbox.commit();
    sandbox
        .json("sync --yes")
        .exits(1)
        .says("add a revision with a new name");
    assert_eq!(rancher.writes().len(), writes);
    sandbox.write(
        "r/template.yaml",
        format!("name: base\ntemplateRevisions:\n{}", revision("v2", "")),
    );
    sandbox
        .json("plan")
        .says("`v1` is not deleted while it is in use by shop-prod");
    sandbox.commit();
    sandbox.json("sync --yes").exits(3);
    sandbox.remove("a.yaml").commit();
    sandbox.json("sync --yes").exits(3).says("in use by shop-prod");
    assert!(
        rancher.writes().iter().all(|(write, _)| !write.starts_with("DELETE"))
            && rke(&rancher)["network"]["plugin"] == "canal"
    );
}

#[test]
fn a_hand_edit_is_drift_even_in_a_key_that_git_does_not_set() {
    let (rancher, sandbox) = applied();
    rancher.edit(&rancher.revisions()[0]["id"], |revision| {
        revision["clusterConfig"]["rancherKubernetesEngineConfig"]["services"]["kubeApi"]["extraArgs"] =
            json!({"anonymous-auth": "true"})
    });
    rancher.edit(&rancher.templates()[0]["id"], |template| {
        template["members"][0]["userPrincipalId"] = json!("local://intruder")
    });
    sandbox
        .json("drift")
        .exits(3)
        .says("anonymous-auth")
        .says("local://intruder as owner");
    sandbox.json("drift --repair").exits(0);
    assert!(
        !rke(&rancher).to_string().contains("anonymous") && !rancher.templates()[0].to_string().contains("intruder")
    );
    sandbox.json("drift").exits(0);
}

#[test]
fn an_existing_template_is_adopted_after_approval_and_its_other_revisions_are_named_before_they_go() {
    let (rancher, theirs) = applied();
    theirs
        .write("r/template.yaml", TEMPLATE.to_owned() + &revision("by-hand", ""))
        .sync()
        .exits(0);
    let (sandbox, writes) = (declared(&rancher), rancher.writes().len());
    assert_eq!(
        sandbox.sync().exits(3).changes(),
        ["adopt template/base", "adopt template/base/revision/v1"]
    );
    assert_eq!(rancher.writes().len(), writes);
    approve(&sandbox).exits(0);
    assert_eq!((rancher.templates().len(), rancher.revisions().len()), (1, 2));
    sandbox
        .remove("a.yaml")
        .sync()
        .exits(3)
        .says("which trueup did not make, go with it: by-hand");
    approve(&sandbox).exits(0);
    assert!(rancher.templates().is_empty());
}

#[test]
fn a_lost_answer_makes_nothing_twice() {
    for write in ["POST /v3/clustertemplates", "POST /v3/clustertemplaterevisions"] {
        let rancher = Rancher::start("v2.9.9");
        rancher.lose_answer(write);
        let sandbox = declared(&rancher);
        sandbox.sync().exits(1).says("502");
        sandbox.json("sync").exits(0);
        assert_eq!(
            (
                rancher.templates().len(),
                rancher.revisions().len(),
                &rancher.revisions()[0]["labels"]["k"]
            ),
            (1, 1, &json!("v"))
        );
    }
}

#[test]
fn an_export_from_the_ui_is_a_template_with_one_revision_for_each_edit() {
    let rancher = Rancher::start("v2.9.9");
    let sandbox = declared(&rancher);
    let export = "docker_root_dir: /var/lib/docker\nrancher_kubernetes_engine_config:\n  addon_job_timeout: 30\n  services:\n    \
                  kube-api: {extra_args: {v: 2}}\n";
    sandbox.write("r/template.yaml", export).sync().exits(0);
    assert_eq!(
        (
            &rancher.templates()[0]["name"],
            &rke(&rancher)["services"]["kubeApi"]["extraArgs"]
        ),
        (&json!("a-r"), &json!({"v": "2"}))
    );
    rancher.add_cluster("c", &rancher.revisions()[0]["id"]);
    sandbox
        .edit("r/template.yaml", "30", "45")
        .sync()
        .exits(3)
        .says("in use by c");
    assert_eq!(
        rancher.templates()[0]["defaultRevisionId"],
        rancher.revisions()[1]["id"]
    );
}

#[test]
fn a_server_without_templates_or_a_wrong_token_is_named() {
    let sandbox = declared(&Rancher::start("v2.12.1"));
    sandbox
        .sync()
        .exits(1)
        .says("this is Rancher v2.12.1, and 2.12 removed cluster templates")
        .says("Helm chart");
    sandbox.run("check").exits(1).says("2.12 removed");
    let (_rancher, sandbox) = applied();
    sandbox.run("check").exits(0).says("Rancher at http");
    sandbox.set_env("RANCHER", "wrong-token").remove("a.yaml").commit();
    sandbox
        .json("sync --yes")
        .exits(1)
        .says("must authenticate")
        .says("connections.default.rancher");
}

#[test]
fn a_template_that_rancher_rejects_is_to_be_corrected() {
    let sandbox = declared(&Rancher::start("v2.9.9"));
    sandbox.edit(
        "r/template.yaml",
        "      rkeConfig:\n",
        "      rkeConfig:\n        kubernetesVersion: newest\n",
    );
    sandbox
        .sync()
        .exits(1)
        .says("not of valid semver")
        .says("correct the cluster template");
}

#[test]
fn a_mistake_has_its_line_and_shows_no_credential() {
    let sandbox = declared(&Rancher::start("v2.9.9"));
    sandbox
        .edit("r/template.yaml", "$(secret.s)$", "plain-credential")
        .run("validate")
        .exits(0)
        .says("in Git in the clear");
    sandbox.run("render --env a").exits(0);
    sandbox
        .edit("r/template.yaml", "user: u", "usr: u")
        .run("validate")
        .exits(1)
        .says("template.yaml:10")
        .says("`user`?");
    sandbox
        .edit("r/template.yaml", "password", "pasword")
        .run("validate")
        .exits(1);
    sandbox
        .edit("r/template.yaml", "templateRevisions", "templateRevision")
        .run("validate")
        .exits(1)
        .says("the key `templateRevisions`");
    sandbox.assert_never_shown("plain-credential");
}

#[test]
fn an_edit_stays_drift_once_it_is_in_use_and_shows_no_credential() {
    let (rancher, sandbox) = applied();
    rancher.edit(&rancher.revisions()[0]["id"], |revision| {
        revision["clusterConfig"]["rancherKubernetesEngineConfig"]["services"]["etcd"] =
            json!({"key": "their-etcd-key", "path": "/by-hand"})
    });
    rancher.add_cluster("c", &rancher.revisions()[0]["id"]);
    sandbox
        .write("r/template.yaml", TEMPLATE.to_owned() + &revision("v2", ""))
        .sync()
        .exits(0);
    sandbox.json("drift").exits(3).says("/by-hand");
    sandbox.assert_never_shown("their-etcd-key");
}

#[test]
fn a_template_that_another_instance_has_taken_is_not_deleted_unasked() {
    let (rancher, sandbox) = applied();
    sandbox
        .edit("a.yaml", r#""spec":{"#, r#""spec":{"deletionPolicy":"destroy","#)
        .sync()
        .exits(0);
    rancher.edit(&rancher.templates()[0]["id"], |template| {
        template["annotations"]["trueup/instance"] = json!("another")
    });
    sandbox
        .remove("a.yaml")
        .sync()
        .exits(3)
        .says("what trueup did not make");
    declare(&sandbox, "rancher", json!({}), json!({"r": "secret"}))
        .write("r/template.yaml", "name: t\ntemplateRevisions: [$(var.r)$]");
    sandbox.run("validate").says("cannot be rendered before");
}

#[test]
fn the_aws_key_in_the_kubelet_s_environment_is_a_credential() {
    let rancher = Rancher::start("v2.9.9");
    let sandbox = declared(&rancher);
    let kubelet = "services: {kubelet: {extraEnvs: [A=1, AWS_SECRET_ACCESS_KEY=first-aws-key, B=2]}, ";
    sandbox
        .edit("r/template.yaml", "services: {", kubelet)
        .run("validate")
        .exits(0)
        .says("in Git in the clear");
    assert!(!sandbox.sync().exits(0).stderr.contains("did not keep"));
    assert_eq!(rke(&rancher)["services"]["kubelet"]["extraEnv"], json!(["A=1", "B=2"]));
    sandbox
        .edit("r/template.yaml", "first-aws", "second-aws")
        .sync()
        .exits(0)
        .says("KEY=(sensitive");
    ["first-aws-key", "second-aws-key"]
        .iter()
        .for_each(|secret| sandbox.assert_never_shown(secret));
}
