//! Generated modules go through a series of commits, and must give the outputs that `tofu` gives in a checkout.

use std::os::unix::fs::symlink;

use super::*;

/// Each expression is a way to read the folder `DATA` from the root module in `stacks/NAME`.
const WAYS: [&str; 34] = [
    r#"file("../../DATA/a.txt")"#,
    r#"file("./../../DATA/a.txt")"#,
    r#"file("${path.module}/../../DATA/a.txt")"#,
    r#"file("${path.root}/../../DATA/a.txt")"#,
    r#"file("${path.cwd}/../../DATA/a.txt")"#,
    r#"file("${local.top}/DATA/a.txt")"#,
    r#"file("${var.top}/DATA/a.txt")"#,
    r#"file("../../${lower("DATA")}/a.txt")"#,
    r#"file(format("%s/%s/DATA/a.txt", "..", ".."))"#,
    r#"file(join("/", [path.module, "..", "..", "DATA", "a.txt"]))"#,
    r#"file("${dirname(dirname(abspath(path.module)))}/DATA/a.txt")"#,
    r#"file("\u002e\u002e/../DATA/a.txt")"#,
    r#"file(base64decode("Li4vLi4v") == "" ? "" : "${base64decode("Li4vLi4v")}DATA/a.txt")"#,
    "file(trimspace(<<-E\n  ../../DATA/a.txt\n  E\n))",
    r#"file("inner/../../../DATA/a.txt")"#,
    r#"file(trimspace(file("inner/pointer")))"#,
    r#"file("link/a.txt")"#,
    r#"file("link.txt")"#,
    r#"filebase64("../../DATA/a.txt")"#,
    r#"filesha256("${local.top}/DATA/a.txt")"#,
    r#"fileexists("../../DATA/maybe.txt")"#,
    r#"try(file("${path.module}/../../DATA/maybe.txt"), "none")"#,
    r#"fileset("../../DATA", "*.txt")"#,
    r#"fileset("${path.module}/../../DATA/later", "*")"#,
    r#"fileset(path.module, "../../DATA/*.txt")"#,
    r#"fileset("../..", "DATA/**")"#,
    r#"[for name in fileset("link", "**") : file("link/${name}")]"#,
    r#"templatefile("inner/calls.tftpl", {})"#,
    r#"templatefile("../../DATA/a.txt", {})"#,
    r#"yamldecode(file("inner/spec.yaml")).spec.variables[0].value"#,
    "data.local_file.f.content",
    "module.near.value",
    "module.linked.value",
    "local.from_json",
];

/// Each entry is a word, a file name and code. An expression in `WAYS` that contains the word needs that file.
const SUPPORT: [(&str, &str, &str); 7] = [
    ("local.top", "top.tf", r#"locals { top = "${path.module}/../.." }"#),
    ("var.top", "top.tf", r#"variable "top" { default = "../.." }"#),
    (
        "local_file",
        "data.tf",
        r#"data "local_file" "f" { filename = join("/", ["..", "..", "DATA/a.txt"]) }"#,
    ),
    (
        "module.near",
        "near.tf",
        r#"module "near" { source = "../../lib/NAME/near" }"#,
    ),
    (
        "module.linked",
        "linked.tf",
        r#"module "linked" { source = "./linked" }"#,
    ),
    (
        "from_json",
        "json.tf.json",
        r#"{"locals": {"from_json": "${file(\"../../DATA/a.txt\")}"}}"#,
    ),
    ("tftpl", "inner/calls.tftpl", r#"${file("../../DATA/a.txt")}"#),
];

/// Writes a module for one of `WAYS`. Each has a module and a data folder of its own, so that no other module can hide
/// a change that trueup misses.
fn write_module(sandbox: &Sandbox, name: &str, way: &str) {
    let fill = |text: &str| text.replace("DATA", &format!("data/{name}")).replace("NAME", name);
    let write = |file: &str, text: &str| sandbox.write(&format!("stacks/{name}/{file}"), fill(text));
    let link =
        |file: &str, target: &str| symlink(fill(target), sandbox.path(&format!("repo/stacks/{name}/{file}"))).unwrap();
    write("main.tf", &format!("output \"value\" {{\n value = {way}\n}}\n"));
    write("inner/pointer", "../../DATA/a.txt");
    for (_, file, text) in SUPPORT.iter().filter(|(word, ..)| way.contains(word)) {
        write(file, text);
    }
    let child = fill(r#"output "value" { value = file("${path.module}/../../../DATA/a.txt") }"#);
    sandbox.write(&format!("lib/{name}/near/main.tf"), child);
    if way.contains("module.linked") {
        link("linked", "../../lib/NAME/near");
    } else if way.contains("link.txt") {
        link("link.txt", "../../DATA/a.txt");
    } else if way.contains("link") {
        link("link", "../../DATA");
    }
    sandbox.write(
        &format!("{name}.yaml"),
        env(name, "").replace("module", &format!("stacks/{name}")),
    );
}

fn edit_data(sandbox: &Sandbox, name: &str, step: usize, random: &mut fastrand::Rng) {
    let value = format!("v{}", random.u32(..));
    let context = spec(
        "ConfigContext",
        name,
        &format!("variables: [{{name: v, value: {value}}}]"),
    );
    sandbox
        .write(&format!("data/{name}/a.txt"), &value)
        .write(&format!("stacks/{name}/inner/spec.yaml"), context);
    match step {
        0 => {}
        1 => {
            _ = sandbox
                .write(&format!("data/{name}/maybe.txt"), &value)
                .write(&format!("data/{name}/later/{value}"), "")
        }
        _ => {
            _ = sandbox
                .remove(&format!("data/{name}/maybe.txt"))
                .remove(&format!("data/{name}/later"))
        }
    }
}

fn value_in_a_checkout(checkout: &std::path::Path, name: &str) -> Value {
    let tofu = |arguments: &str| {
        output_of(
            Command::new("tofu")
                .args(arguments.split(' '))
                .current_dir(checkout.join("stacks").join(name)),
        )
    };
    tofu("init");
    tofu("apply -auto-approve");
    tofu("output -json value").parse().unwrap()
}

/// Tests the half of `WAYS` that `share` picks. Another `TRUEUP_SEED` gives other values and other halves.
fn compare(share: usize) {
    let seed = std::env::var("TRUEUP_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(seed);
    let mut ways = WAYS;
    random.shuffle(&mut ways);
    let ways: Vec<(String, &str)> = ways
        .into_iter()
        .enumerate()
        .skip(share)
        .step_by(2)
        .map(|(index, way)| (format!("m{index}"), way))
        .collect();
    let sandbox = started();
    for (name, way) in &ways {
        write_module(&sandbox, name, way);
    }
    for step in 0..3 {
        for (name, _) in &ways {
            edit_data(&sandbox, name, step, &mut random);
        }
        let synced = sandbox.sync().exits(0);
        let checkout = sandbox.world(&format!("checkout-{step}"));
        sandbox.git(&format!("clone -q . {}", checkout.display()));
        for (name, way) in &ways {
            let ours = synced.env(name)["resources"][0]["outputs"]["value"].clone();
            assert_eq!(
                ours,
                value_in_a_checkout(&checkout, name),
                "seed {seed}, commit {step}: {way}"
            );
        }
    }
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn half_the_ways_to_name_a_file_give_what_tofu_gives() {
    compare(0);
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn the_other_ways_to_name_a_file_give_what_tofu_gives() {
    compare(1);
}
