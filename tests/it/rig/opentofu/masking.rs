//! Tests that no output shows a secret, however a module transforms it.

use super::*;

/// These expressions cover each OpenTofu function that takes text and returns text that depends on it.
/// `S` stands for the secret.
const EXPRESSIONS: &str = r#"chomp(S); format("%q", S); format("%#v", S); formatlist("%s!", [S])[0]; indent(2, S);
    join(".", split("", S)); lower(S); upper(S); title(S); regex("[a-zA-Z0-9]{8,}", S); regexall("[a-zA-Z0-9]{8,}", S)[1];
    replace(S, "/[aeiou]/", "-"); split("-", S)[0]; strrev(S); substr(S, 2, 12); trim(S, "Q"); trimprefix(S, "Q");
    trimsuffix(S, "Q"); trimspace(S); tostring(S); coalesce(S); basename(S); base64encode(S); base64gzip(S);
    base64encode(base64encode(S)); lower(base64encode(S)); textencodebase64(S, "UTF-16LE"); urlencode(S);
    urldecode(urlencode(S)); jsonencode(S); jsonencode(jsonencode(S)); yamlencode(S); md5(S); sha1(S); sha256(S); sha512(S);
    base64sha256(S); base64sha512(S); uuidv5("dns", S); templatestring(local.template, {text = S})"#;

/// Returns a module with one resource and one output for all of `EXPRESSIONS`. `more` is appended to its code.
fn module(secret: &str, more: &str) -> String {
    let lines = EXPRESSIONS.split(';').enumerate().map(|(number, expression)| {
        format!(
            "k{number} = \"pg://app:${{{}}}@db\"\n",
            expression.trim().replace('S', secret)
        )
    });
    format!(
        "output \"plain\" {{ value = local.zone }}\nlocals {{\n zone = \"zone-${{100 * 77}}\"\n template = \"<$${{text}}>\"\n}}\nresource \"terraform_data\" \"x\" {{\n input = {{\n{}}}\n}}\n\
         output \"made\" {{ value = terraform_data.x.input }}\n{more}",
        lines.collect::<String>()
    )
}

/// Plans, applies, changes and destroys a module, with a new secret each time. Returns the module's output that is not
/// a secret.
fn assert_no_leak(code: &str, value: &str, seeds: std::ops::Range<u64>) -> Value {
    let sandbox = started();
    sandbox
        .configure("secrets: {password: {env: PASSWORD}}")
        .write("module/main.tf", code);
    sandbox
        .write(
            "a.yaml",
            env("a", &format!("variables: [{{name: given, value: {value}}}],")),
        )
        .commit();
    let mut made = Vec::new();
    for seed in seeds {
        sandbox.set_env("PASSWORD", &random_secret(seed));
        let printed = [
            "plan --format markdown",
            "sync --yes --format json",
            "logs a",
            "outputs a",
        ]
        .map(|line| sandbox.run(line));
        assert_eq!(printed[1].code, 0, "{}", printed[1].stdout);
        assert!(printed[0].stdout.contains("(sensitive"), "{}", printed[0].stdout);
        let state: Value = sandbox.run("state pull a infra").exits(0).report();
        made.extend(state["outputs"]["made"]["value"].as_object().unwrap().clone());
        assert_none_shown(&made, &printed);
    }
    let plain = sandbox.json("status").outputs("infra")["plain"].clone();
    let removed = [
        sandbox.remove("a.yaml").sync().exits(3),
        sandbox.run("sync --yes").exits(0),
    ];
    assert_none_shown(&made, &removed);
    plain
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn no_function_brings_a_secret_into_any_output() {
    assert_eq!(
        assert_no_leak(
            &module("var.given", "variable \"given\" {}"),
            "'$(secret.password)$'",
            0..3
        ),
        "zone-7700"
    );
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn nor_where_the_module_declares_it_sensitive() {
    let code = module("var.given", "variable \"given\" { sensitive = true }");
    let code = code.replace(
        "{ value = terraform_data.x.input }",
        "{\n value = terraform_data.x.input\n sensitive = true\n}",
    );
    assert_no_leak(&code, "'$(secret.password)$'", 3..5);
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn nor_where_it_is_one_part_of_a_variable() {
    let more = "variable \"given\" {}\nresource \"terraform_data\" \"user\" { for_each = var.given }";
    assert_eq!(
        assert_no_leak(
            &module("var.given.alice", more),
            r#"'{"alice": "$(secret.password)$"}', valueType: json"#,
            5..7
        ),
        "zone-7700"
    );
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn nor_where_the_module_refuses_the_mark_and_the_decoy() {
    let keyed = "resource \"terraform_data\" \"keyed\" { for_each = toset([sha1(var.given)]) }";
    let check = "validation {\n condition = strcontains(var.given, \"own\")\n error_message = \"Wrong.\"\n}";
    assert_eq!(
        assert_no_leak(
            &module("var.given", &format!("variable \"given\" {{}}\n{keyed}")),
            "'$(secret.password)$'",
            7..8
        ),
        "zone-7700"
    );
    let code = module("var.given", &format!("variable \"given\" {{\n{check}\n}}\n{keyed}"));
    assert_no_leak(&code, "'$(secret.password)$own'", 8..9);
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn an_address_that_matches_a_secret_by_chance_stays_readable() {
    let sandbox = started();
    let code = "variable \"db\" {\n sensitive = true\n default = { pass = \"long-password\", env = \"prod\" }\n}\n\
                resource \"terraform_data\" \"db\" { input = var.db }\n";
    let more = "resource \"terraform_data\" \"prod_role\" {}\nresource \"terraform_data\" \"each\" { for_each = toset([\"prod\"]) }";
    sandbox
        .write("a.yaml", env("a", ""))
        .write("module/main.tf", format!("{code}{more}"))
        .sync()
        .exits(0);
    let waiting = sandbox.write("module/main.tf", code).sync().exits(3);
    assert_eq!(
        waiting.changes(),
        [
            "delete terraform_data.each[\"prod\"]",
            "delete terraform_data.prod_role"
        ]
    );
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn a_module_that_reads_its_own_folder_finds_no_secret_there() {
    let sandbox = started();
    let code = "variable \"given\" { ephemeral = true }\n\
                output \"files\" { value = join(\"\", [for name in fileset(path.module, \"*.json\") : file(name)]) }";
    sandbox
        .configure("secrets: {password: {env: PASSWORD}}")
        .set_env("PASSWORD", "Zq7canaryX9");
    sandbox.write(
        "a.yaml",
        env("a", "variables: [{name: given, value: '$(secret.password)$'}],"),
    );
    sandbox.write("module/main.tf", code).sync().exits(0);
    assert!(
        !sandbox
            .run("state pull a infra")
            .exits(0)
            .stdout
            .contains("Zq7canaryX9")
    );
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn a_message_or_a_command_that_a_module_makes_of_a_secret_is_masked() {
    let sandbox = started();
    sandbox
        .configure("secrets: {password: {env: PASSWORD}}")
        .set_env("PASSWORD", "Zq7canaryX9");
    sandbox.write(
        "a.yaml",
        env("a", "variables: [{name: given, value: '$(secret.password)$'}],"),
    );
    let condition = "{\n condition = var.given == \"\"\n error_message = \"bad ${strrev(var.given)}\"\n}";
    let failures = [
        format!("lifecycle {{\n precondition {condition}\n}}"),
        "provisioner \"local-exec\" { command = \"echo bad ${strrev(var.given)}; exit 1\" }".to_owned(),
    ];
    for failure in failures {
        let code = format!("variable \"given\" {{}}\nresource \"terraform_data\" \"x\" {{\n{failure}\n}}");
        sandbox
            .write("module/main.tf", code)
            .sync()
            .exits(1)
            .says("bad (sensitive)");
        sandbox.run("logs a");
    }
    sandbox.assert_never_shown("9Xyranac7qZ");
}
