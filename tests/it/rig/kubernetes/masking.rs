//! Tests that no output shows a secret, however a chart transforms it.

use super::releases::chart;
use super::*;

/// These pipelines cover each Helm function that takes text and returns text that depends on it.
const FUNCTIONS: &str = "quote; squote; trim; trimAll \"Q\"; trimPrefix \"Q\"; trimSuffix \"Q\"; lower; upper; title; untitle; \
    swapcase; snakecase; camelcase; kebabcase; nospace; shuffle; repeat 2; substr 2 14; trunc 12; trunc -12; abbrev 15; \
    abbrevboth 5 16; wrap 6; wrapWith 6 \"|\"; indent 2; nindent 2; cat \"x\"; replace \"a\" \"-\"; toString; b64enc; b32enc; \
    b64enc | b64enc; b64enc | lower; urlquery; html; js; print; println; printf \"%q\"; printf \"%x\"; printf \"%+q\"; toYaml; \
    toJson; toRawJson; toPrettyJson; dict \"k\" | toToml; sha1sum; sha256sum; adler32sum; base; clean; regexQuoteMeta; \
    regexFind \"[a-zA-Z0-9]{8,}\"; splitList \"\" | join \".\"; splitList \"\" | reverse | join \"\"; splitList \"-\" | last; \
    list | toStrings | first; default \"x\"; coalesce; trunc 60 | bcrypt; trunc 60 | htpasswd \"user\"; encryptAES \"key\"; \
    derivePassword 1 \"long\" \"x\" \"user\"";

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn no_function_of_helm_brings_a_secret_into_any_output() {
    let (sandbox, ns) = cluster();
    let mut template = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: c}\ndata:\n".to_owned();
    for (number, function) in FUNCTIONS.split("; ").enumerate() {
        template +=
            &format!("  k{number}: {{{{ printf \"pg://app:%s@db\" (.Values.password | {function}) | toJson }}}}\n");
    }
    chart(&sandbox, &ns, &template, "").write(
        "a.yaml",
        env("a", &ns, "helm: {values: {password: '$(secret.password)$'}}"),
    );
    sandbox.configure("secrets: {password: {env: PASSWORD}}").commit();
    let mut made = Vec::new();
    for seed in 0..3 {
        sandbox.set_env("PASSWORD", &random_secret(seed));
        let printed = [
            "plan --format markdown",
            "sync --yes --format json",
            "logs a",
            "status --env a",
        ]
        .map(|line| sandbox.run(line));
        assert_eq!(printed[1].code, 0, "{}", printed[1].stdout);
        assert!(
            printed[0].stdout.contains("pg://app:(sensitive"),
            "{}",
            printed[0].stdout
        );
        made.extend(live(&ns, "configmap/c")["data"].as_object().unwrap().clone());
        assert_none_shown(&made, &printed);
    }
    sandbox
        .write("a/templates/all.yaml", "{{ fail (b32enc .Values.password) }}")
        .commit();
    assert_none_shown(&made, &[sandbox.run("plan").says("(sensitive)")]);
    sandbox.write("a/templates/all.yaml", config("c", "plain")).commit();
    assert_none_shown(&made, &[sandbox.run("plan").says("-  k0:"), sandbox.run("sync")]);
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_chart_that_refuses_a_decoy_leaks_nothing() {
    let (sandbox, ns) = cluster();
    let check = "{{ if not (hasPrefix \"sk-\" .Values.key) }}{{ fail \"not a key\" }}{{ end }}\n";
    chart(
        &sandbox,
        &ns,
        &format!("{check}{}", config("c", "{{ b32enc .Values.key }}")),
        "",
    );
    sandbox
        .write("a.yaml", env("a", &ns, "helm: {values: {key: '$(secret.key)$'}}"))
        .set_env("KEY", "sk-0123456789");
    let synced = sandbox.configure("secrets: {key: {env: KEY}}").sync().exits(0);
    let diff = synced.diff(&format!("core/ConfigMap/{ns}/c"));
    assert!(
        diff.contains("k: (sensitive)") && diff.matches("(sensitive)").count() == 1,
        "{diff}"
    );
    let failing = "{{ if hasPrefix \"sk-\" .Values.key }}{{ fail (printf \"bad %s\" (b32enc .Values.key)) }}{{ end }}";
    sandbox
        .write("a/templates/all.yaml", failing)
        .set_env("KEY", "sk-9876543210")
        .sync()
        .exits(1)
        .says("bad (sensitive)");
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_granted_secret_is_masked_with_a_new_state_folder() {
    let (sandbox, ns) = cluster();
    sandbox
        .configure("secrets: {password: {env: PASSWORD}}")
        .set_env("PASSWORD", "Zq7canaryX9");
    sandbox
        .write("a.yaml", env("a", &ns, ""))
        .write("a/c.yaml", config("c", "$(secret.password)$"))
        .sync()
        .exits(0);
    std::fs::remove_dir_all(sandbox.path("state")).unwrap();
    sandbox.write("a/c.yaml", config("c", "plain")).commit();
    sandbox.run("plan");
    sandbox.run("sync --yes").exits(0);
    sandbox.assert_never_shown("Zq7canaryX9");
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_name_is_masked_only_if_it_came_from_a_secret() {
    let (sandbox, ns) = cluster();
    sandbox
        .configure("secrets: {user: {env: USER}}")
        .set_env("USER", "orders")
        .write("a.yaml", env("a", &ns, ""));
    sandbox.write(
        "a/c.yaml",
        config("orders-api", "$(secret.user)$") + &config("'for-$(secret.user)$'", "1"),
    );
    let ids = |verb: &str| ["for-(sensitive)", "orders-api"].map(|name| format!("{verb} core/ConfigMap/{ns}/{name}"));
    assert!(sandbox.sync().exits(0).changes().ends_with(&ids("create")));
    assert_eq!(
        sandbox
            .write("a/c.yaml", config("other", "1"))
            .sync()
            .exits(0)
            .changes()[1..],
        ids("delete")
    );
}
