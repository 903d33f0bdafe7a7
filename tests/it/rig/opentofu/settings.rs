//! Tests each of a module's settings, and its hooks.

use std::os::unix::fs::PermissionsExt;

use super::*;
use crate::tasks::{document, each, every_hook, ran, script};

/// Writes a wrapper of the real `tofu` that claims to be `version`, and notes each command in the file `commands`.
fn posing_as(sandbox: &Sandbox, version: &str) -> String {
    let (file, said) = (sandbox.world(version), json!({"terraform_version": version}));
    let notes = sandbox.world("commands").display().to_string();
    fs::write(&file, format!("#!/bin/sh\n[ $1 != version ] || {{ echo '{said}'; exit; }}\necho {version} \"$@\" >> {notes}\nexec tofu \"$@\"\n")).unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o755)).unwrap();
    file.display().to_string()
}

fn last_plan(sandbox: &Sandbox) -> String {
    sandbox
        .lines("commands")
        .into_iter()
        .rfind(|line| line.contains(" plan "))
        .unwrap()
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn version_picks_a_listed_program_and_terraform_falls_back_with_a_warning() {
    let sandbox = started();
    let tofus = format!(
        "tofu: [{}]",
        ["1.6.2", "1.10.0", "1.7.2"]
            .map(|version| posing_as(&sandbox, version))
            .join(", ")
    );
    sandbox
        .configure(&format!("programs: {{{tofus}}}"))
        .write("module/main.tf", marker(&sandbox, "1"));
    for (asked, chosen) in [("1.7.2", "1.7.2"), ("latest", "1.10.0")] {
        sandbox
            .write("a.yaml", with_options(&format!("version: {asked}"), ""))
            .sync()
            .exits(0);
        assert!(last_plan(&sandbox).starts_with(chosen));
    }
    sandbox
        .write("a.yaml", with_options("version: 1.5.0", ""))
        .sync()
        .exits(1)
        .says("asks for tofu 1.5.0, and there is only 1.6.2, 1.10.0, 1.7.2");

    sandbox
        .edit("a.yaml", "opentofu", "terraform")
        .edit("a.yaml", "openTofu", "terraform");
    if Command::new("terraform").arg("-help").output().is_err() {
        sandbox
            .sync()
            .exits(0)
            .says("deprecated")
            .says("OpenTofu runs this module, and not Terraform 1.5.0");
    }
    sandbox
        .configure(&format!(
            "programs: {{{tofus}, terraform: {}}}",
            posing_as(&sandbox, "1.5.0")
        ))
        .commit();
    sandbox.run("run a deploy --wait").exits(0);
    assert!(last_plan(&sandbox).starts_with("1.5.0") && made(&sandbox) == 1);

    // The module's provisioner could read any file, so only `include` can tell trueup that it reads none.
    sandbox
        .edit("a.yaml", "directoryPath: module", "directoryPath: module, include: []")
        .sync()
        .exits(0);
    let commands = sandbox.lines("commands").len();
    sandbox.write("unrelated", "").sync().exits(0);
    assert_eq!(
        sandbox.lines("commands").len(),
        commands,
        "an unchanged module started a program"
    );
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn var_files_targets_refresh_and_outside_modules_reach_the_program_and_no_value_is_an_argument() {
    let sandbox = started();
    let module = "variable \"a\" {}\nvariable \"b\" {}\nmodule \"m\" {\n source = \"../shared\"\n text = \"${var.a} ${var.b.list[0] + 1}\"\n}\n\
                  resource \"terraform_data\" \"left_out\" {}";
    sandbox
        .write("module/main.tf", module)
        .write("common.tfvars", "a = \"from-file\"\nb = \"beaten\"");
    sandbox.write(
        "shared/main.tf",
        "variable \"text\" {}\nresource \"terraform_data\" \"x\" { input = var.text }",
    );
    let variables = "variables: [{name: b, valueType: json, value: '{\"list\": [41041]}'}],";
    sandbox.write(
        "a.yaml",
        with_options(
            "varFiles: [../common.tfvars], targetResources: [module.m], refresh: false",
            variables,
        ),
    );
    let out = sandbox
        .configure(&format!("programs: {{tofu: {}}}", posing_as(&sandbox, "1")))
        .sync()
        .exits(0)
        .says("from-file 41042");
    assert_eq!(out.changes(), ["create module.m.terraform_data.x"]);
    assert!(last_plan(&sandbox).contains("-refresh=false") && !sandbox.lines("commands").concat().contains("41041"));
    sandbox
        .edit("common.tfvars", "from-file", "edited")
        .sync()
        .exits(0)
        .says("edited 41042");
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn plugins_come_from_a_shared_cache_or_only_from_their_folders() {
    let sandbox = started();
    sandbox
        .write("module/main.tf", "resource \"random_id\" \"x\" { byte_length = 4 }")
        .write("a.yaml", env("a", ""))
        .sync()
        .exits(0);
    let cached = fs::read_dir(sandbox.path("state.work/plugins"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    assert!(cached.join("registry.opentofu.org/hashicorp/random").exists());
    sandbox
        .write("plugins/empty", "")
        .write("a.yaml", with_options("pluginDirs: [../plugins]", ""))
        .sync()
        .exits(1)
        .says("hashicorp/random");
    let mirror = fs::read_to_string(setting("TF_CLI_CONFIG_FILE")).unwrap();
    sandbox
        .edit("a.yaml", "../plugins", mirror.split('"').nth(1).unwrap())
        .sync()
        .exits(0);
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn volumes_are_kept_restored_from_the_state_folder_and_cleaned_on_destroy() {
    let sandbox = started();
    let count = format!(
        "echo volume-borne-secret | tee -a cache/n >> kept/n; echo $(cat cache/n | wc -l) $(cat kept/n | wc -l) >> {}",
        sandbox.world("counts").display()
    );
    let module = format!(
        "resource \"terraform_data\" \"x\" {{\n triggers_replace = 1\n provisioner \"local-exec\" {{\n command = \"{count}\"\n quiet = true\n }}\n}}"
    );
    let volumes = "volumes: [{mountPath: cache}, {mountPath: kept, enableBackupAndRestore: true}]";
    sandbox
        .write("module/main.tf", module)
        .write(
            "a.yaml",
            with_options(volumes, "approval: never, deletionPolicy: destroy,"),
        )
        .sync()
        .exits(0);
    sandbox.edit("module/main.tf", "= 1", "= 2").sync().exits(0);
    fs::remove_dir_all(sandbox.path("state.work")).unwrap();
    sandbox.edit("module/main.tf", "= 2", "= 3").sync().exits(0);
    assert_eq!(sandbox.lines("counts"), ["1 1", "2 2", "1 3"]);
    sandbox.assert_never_shown("volume-borne-secret");
    sandbox.remove("a.yaml").sync().exits(0);
    assert!(
        ["state/resources", "state.work/volumes"]
            .iter()
            .all(|dir| fs::read_dir(sandbox.path(dir)).unwrap().count() == 0)
    );
}

fn declare(sandbox: &Sandbox, hooks: Value, options: Value) -> &Sandbox {
    let resource = json!({"name": "infra", "provider": "opentofu", "repositoryOptions": {"directoryPath": "module"}, "providerOptions": options, "hooks": hooks});
    sandbox.write(
        "a.yaml",
        document(
            "Environment",
            "a",
            json!({"deletionPolicy": "destroy", "resources": [resource]}),
        ),
    )
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn hooks_surround_each_command_of_a_driver() {
    let sandbox = started();
    let driver = json!({"script": format!("echo \"tofu $1\" >> {}; exec tofu \"$@\"", sandbox.world("ran").display())});
    let options = json!({"driver": {"data": {"config": {"type": "script", "script": driver}}}});
    declare(&sandbox, every_hook(&sandbox, "terraform"), options)
        .write("module/main.tf", marker(&sandbox, "1"))
        .sync()
        .exits(0);
    let around = |action: &str, parts: [&str; 4]| {
        let commands = ["init", "plan show", "apply"].map(|commands| each("tofu", commands));
        parts
            .iter()
            .enumerate()
            .flat_map(|(index, part)| [each(action, part), commands.get(index).cloned().unwrap_or_default()].concat())
            .collect::<Vec<_>>()
    };
    let last = "apply.after output.before output.after onSuccess onCompletion";
    assert_eq!(
        ran(&sandbox),
        around(
            "deploy",
            [
                "onInit init.before",
                "init.after plan.before",
                "plan.after apply.before",
                last
            ]
        )
    );
    sandbox.remove("a.yaml").sync().exits(0);
    assert_eq!(
        ran(&sandbox),
        around(
            "destroy",
            [
                "init.before",
                "init.after plan.before",
                "plan.after onInit destroy.before",
                "destroy.after onSuccess onCompletion"
            ]
        )
    );
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn a_hook_readies_the_workspace_judges_the_plan_and_cannot_swap_it() {
    let sandbox = started();
    let hooks = |after: &str| {
        let ready = script(
            &sandbox,
            "ready",
            "echo 'resource \"terraform_data\" \"added\" {}' > added.tf; tofu workspace new other",
            json!({"duringDrift": true, "onFailure": "continue"}),
        );
        let plan = json!({"after": [script(&sandbox, "policy", after, json!({})), {"name": "gate", "type": "approval", "dependsOn": ["policy"]}]});
        json!({"provider": {"opentofu": {"deploy": {"init": {"before": [ready]}, "plan": plan}}}})
    };
    sandbox.write("module/main.tf", marker(&sandbox, "1")).write(
        "module/errored.tfstate",
        json!({"lineage": "old", "serial": 9}).to_string(),
    );
    declare(&sandbox, hooks("tofu plan -destroy -out=$TRUEUP_PLAN_FILE"), json!({})).commit();
    sandbox.json("sync --yes").exits(1).says("the saved plan was changed");
    declare(
        &sandbox,
        hooks("! grep -q terraform_data.x $TRUEUP_PLAN_JSON"),
        json!({}),
    )
    .sync()
    .exits(1)
    .says("hook `policy` failed");
    declare(
        &sandbox,
        hooks("grep -q terraform_data.added $TRUEUP_PLAN_JSON"),
        json!({}),
    )
    .sync()
    .exits(3);
    assert_eq!(made(&sandbox), 0);
    sandbox.run("approve a").exits(0);
    assert_eq!(
        sandbox.json("sync").exits(0).changes(),
        ["create terraform_data.added", "create terraform_data.x"]
    );
    sandbox.json("drift").exits(0);
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn a_hook_can_use_the_modules_plugins_and_a_repair_that_it_cannot_judge_waits() {
    let sandbox = started();
    fs::write(sandbox.world("fact"), "one").unwrap();
    let module = format!(
        "resource \"random_id\" \"x\" {{ byte_length = 4 }}\nresource \"terraform_data\" \"y\" {{ input = file(\"{}\") }}",
        sandbox.world("fact").display()
    );
    let show = script(&sandbox, "show", "tofu show $TRUEUP_PLAN_FILE", json!({}));
    declare(
        &sandbox,
        json!({"provider": {"opentofu": {"deploy": {"plan": {"after": [show]}}}}}),
        json!({}),
    )
    .write("module/main.tf", module)
    .sync()
    .exits(0);
    fs::write(sandbox.world("fact"), "two").unwrap();
    sandbox
        .json("drift --repair")
        .exits(3)
        .says("the repair needs approval");
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn a_module_may_encrypt_its_state_and_a_driver_may_not_move_it() {
    let sandbox = started();
    let encryption = "terraform {\n encryption {\n key_provider \"pbkdf2\" \"k\" {\n passphrase = \"sixteen-characters\"\n iterations = 200000\n }\n \
                      method \"aes_gcm\" \"m\" { keys = key_provider.pbkdf2.k }\n state { method = method.aes_gcm.m }\n }\n}\noutput \"o\" { value = 7 }\n";
    assert_eq!(
        declare(&sandbox, json!({}), json!({}))
            .write("module/main.tf", encryption)
            .sync()
            .exits(0)
            .outputs("infra")["o"],
        7
    );

    let sandbox = started();
    let driver = json!({"config": {"script": "TF_WORKSPACE=other exec tofu \"$@\""}});
    declare(&sandbox, json!({}), json!({"driver": {"data": driver}})).write("module/x.tf", marker(&sandbox, "1"));
    sandbox.sync().exits(1).says("its state is not where trueup put it");
    sandbox.json("sync --yes").exits(1).says("terraform_data.x was created");
    assert_eq!(made(&sandbox), 1);
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn a_plan_cannot_read_the_key_or_the_daemons_environment() {
    let sandbox = started();
    let module = format!(
        "output \"key\" {{ value = file(\"{}\") }}",
        sandbox.path("state.key").display()
    );
    sandbox
        .write("a.yaml", env("a", ""))
        .write("module/main.tf", module)
        .json("plan")
        .exits(1)
        .says("permission denied");
    let module = "variable \"leak\" { default = \"clean\" }\noutput \"leak\" { value = var.leak }";
    assert_eq!(
        sandbox
            .set_env("TF_VAR_leak", "inherited")
            .write("module/main.tf", module)
            .sync()
            .exits(0)
            .outputs("infra")["leak"],
        "clean"
    );
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn variables_reach_init_and_the_apply_too() {
    let sandbox = started();
    let module = "variable \"flavour\" {}\nvariable \"count_of\" { type = number }\nvariable \"token\" { ephemeral = true }\n\
                  module \"m\" { source = \"./${var.flavour}\" }\noutput \"o\" { value = module.m.o * var.count_of }";
    let variables = "variables: [{name: flavour, value: big}, {name: count_of, value: '3'}, {name: token, value: t}],";
    sandbox
        .write("a.yaml", env("a", variables))
        .write("module/main.tf", module);
    let out = sandbox
        .write("module/big/main.tf", "output \"o\" { value = 7 }")
        .sync()
        .exits(0);
    assert_eq!(out.outputs("infra")["o"], 21);
}
