//! Tests what OpenTofu sees of the repository when it runs a module, and what does not count as a change.

use std::os::unix::fs::symlink;

use super::*;

/// This module reads `data/name` by a path that trueup cannot work out.
pub const READER: &str = "locals { root = \"${path.module}/..\" }\n\
    resource \"terraform_data\" \"x\" { input = file(\"${local.root}/data/name\") }\n\
    output \"name\" { value = terraform_data.x.output }\n";

fn with_module(code: &str) -> Sandbox {
    let sandbox = started();
    sandbox
        .write("a.yaml", env("a", "approval: never,"))
        .write("module/main.tf", code);
    sandbox
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn files_outside_the_module_are_there() {
    for set in [
        "fileset(\"${local.root}/users\", \"*.yaml\")",
        "fileset(path.module, \"../users/*.yaml\")",
    ] {
        let sandbox = with_module(&format!(
            "locals {{ root = \"${{path.module}}/..\" }}\noutput \"n\" {{ value = length({set}) }}"
        ));
        assert_eq!(
            sandbox
                .write("users/a.yaml", "")
                .write("users/b.yaml", "")
                .sync()
                .exits(0)
                .outputs("infra")["n"],
            2
        );
        assert_eq!(
            sandbox.write("users/c.yaml", "").json("plan").exits(0).changes(),
            ["update output.n"]
        );
        assert_eq!(sandbox.sync().exits(0).outputs("infra")["n"], 3);
        sandbox.assert_settled();
    }
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn a_provisioner_finds_a_script_outside_and_a_destroy_finds_its_own_commit() {
    let provisioner =
        |when: &str| format!("provisioner \"local-exec\" {{\n when = {when}\n command = \"sh ../scripts/x.sh\"\n}}\n");
    let sandbox = with_module(&format!(
        "resource \"terraform_data\" \"x\" {{\n{}{}}}",
        provisioner("create"),
        provisioner("destroy")
    ));
    sandbox
        .write(
            "scripts/x.sh",
            format!("echo ran >> {}", sandbox.world("made").display()),
        )
        .sync()
        .exits(0);
    assert_eq!(made(&sandbox), 1);
    sandbox.remove("a.yaml").remove("scripts").remove("module").commit();
    sandbox.json("sync --yes").exits(0);
    assert_eq!(made(&sandbox), 2);
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn a_frozen_version_sees_its_own_commit_and_its_freeze_covers_include() {
    let template = |version: &str, include: &str| {
        let body =
            format!("version: {version}, provider: opentofu, repositoryOptions: {{directoryPath: module, {include}}}");
        spec("ResourceTemplate", "infra", &body)
    };
    let user = |name: &str| spec("Environment", name, "approval: never, resources: [{name: infra}]");
    let sandbox = with_module(READER);
    sandbox
        .write("a.yaml", user("a"))
        .write("t.yaml", template("v1", ""))
        .write("data/name", "one")
        .sync()
        .exits(0);
    let out = sandbox
        .write("data/name", "two")
        .write("b.yaml", user("b"))
        .sync()
        .exits(0);
    assert_eq!(
        ["a", "b"].map(|name| out.env(name)["resources"][0]["outputs"]["name"].clone()),
        ["one", "one"]
    );
    assert_eq!(
        sandbox
            .write("t.yaml", template("v2", ""))
            .sync()
            .exits(0)
            .outputs("infra")["name"],
        "two"
    );
    sandbox
        .write("t.yaml", template("v3", "include: [data]"))
        .sync()
        .exits(0);
    assert_eq!(sandbox.write("data/name", "three").sync().errors(), ["version-frozen"]);
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn what_cannot_be_checked_out_stops_only_a_module_that_opens_it() {
    let sandbox = with_module(READER);
    fs::write(sandbox.world("private"), "not the repository's").unwrap();
    sandbox
        .write("data/name", "one")
        .write("module/big.bin", "version https://git-lfs.github.com/spec/v1\n");
    sandbox.write("module/examples/broken.tf", "{{");
    for (link, target) in [
        ("out", sandbox.world("private")),
        ("up", "../../world/private".into()),
        ("gone", "nothing".into()),
    ] {
        symlink(target, sandbox.path("repo/module").join(link)).unwrap();
    }
    fs::create_dir(sandbox.path("repo/module/vendor")).unwrap();
    sandbox.git(&format!(
        "update-index --add --cacheinfo 160000,{},module/vendor",
        "1".repeat(40)
    ));
    assert_eq!(sandbox.sync().exits(0).outputs("infra")["name"], "one");
    for call in [
        "file(\"big.bin\")",
        "file(\"out\")",
        "fileexists(\"up\")",
        "fileset(\"vendor\", \"*\")",
    ] {
        sandbox
            .write("module/more.tf", format!("output \"o\" {{ value = {call} }}"))
            .sync()
            .exits(1)
            .says("commit the file");
    }
    sandbox.assert_never_shown("not the repository's");
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn code_that_only_opentofu_can_read_keeps_its_backend() {
    let sandbox = applied_with_own_backend();
    let code = sandbox.read("module/main.tf");
    let loops = "locals {\n a = {\n for k, v in { b = 1 } :\n k\n =>\n v\n if\n v > 0\n }\n}\n";
    sandbox
        .write("module/main.tofu", format!("{loops}{code}"))
        .write("module/main.tf", "not { read")
        .sync()
        .exits(0);
    assert_eq!(made(&sandbox), 1);
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn an_ephemeral_resource_is_no_change() {
    let sandbox =
        with_module("ephemeral \"random_password\" \"db\" { length = 16 }\nresource \"terraform_data\" \"x\" {}");
    assert_eq!(sandbox.sync().exits(0).changes(), ["create terraform_data.x"]);
    assert!(sandbox.json("drift").exits(0).changes().is_empty());
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn a_file_that_a_module_writes_is_not_drift() {
    let sandbox = with_module(
        "resource \"local_file\" \"ini\" {\n filename = \"${path.module}/out.ini\"\n content = \"a\"\n}\n\
         resource \"local_sensitive_file\" \"key\" {\n filename = abspath(\"keys/k\")\n content_base64 = \"a2V5cw==\"\n}\n\
         resource \"terraform_data\" \"x\" { triggers_replace = local_file.ini.id }\n",
    );
    sandbox.sync().exits(0);
    assert!(sandbox.json("drift").exits(0).changes().is_empty());
    assert!(sandbox.json("plan").exits(0).changes().is_empty());
    let changes = sandbox
        .edit("module/main.tf", "\"a\"", "\"b\"")
        .sync()
        .exits(0)
        .changes();
    assert_eq!(changes, ["replace local_file.ini", "replace terraform_data.x"]);
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn a_preview_is_planned_at_the_path_of_a_sync() {
    let sandbox = with_module("resource \"terraform_data\" \"x\" { triggers_replace = sha1(path.cwd) }");
    sandbox.sync().exits(0);
    assert!(sandbox.json("plan").exits(0).changes().is_empty());
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn required_version_picks_the_first_program_that_fits() {
    use std::os::unix::fs::PermissionsExt;

    let sandbox = with_module("terraform { required_version = \">= 1.6\" }\noutput \"o\" { value = 1 }");
    let old = sandbox.world("old-tofu");
    fs::write(
        &old,
        "#!/bin/sh\necho '{\"terraform_version\": \"1.5.7\"}'\n[ $1 = version ]",
    )
    .unwrap();
    fs::set_permissions(&old, fs::Permissions::from_mode(0o755)).unwrap();
    let real = output_of(Command::new("sh").args(["-c", "command -v tofu"]));
    sandbox.configure(&format!("programs: {{tofu: [{}, {real}]}}", old.display()));
    assert_eq!(sandbox.sync().exits(0).outputs("infra")["o"], 1);
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn a_plan_does_not_copy_a_secret_of_the_operator_from_the_working_folder() {
    let sandbox =
        with_module("output \"there\" { value = fileexists(\"${path.cwd}/../token\") ? \"found\" : \"absent\" }");
    sandbox
        .write("token", "the-operators-token")
        .configure("secrets: {token: {file: repo/token}}");
    assert!(sandbox.json("plan").exits(0).diff("output.there").contains("absent"));
}
