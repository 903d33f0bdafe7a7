//! Tests which of a chart's random values are kept at an upgrade, and that keeping them never blocks a change in Git.

use base64::engine::general_purpose::STANDARD;
use openssl::x509::X509;

use super::releases::chart;
use super::*;

/// Returns a template for the Secret `db`. `before` sets variables, and each of `lines` is a key with its value.
fn secret_template(before: &str, lines: &[&str]) -> String {
    format!(
        "{before}\napiVersion: v1\nkind: Secret\nmetadata: {{name: db}}\nstringData:\n  {}\n",
        lines.join("\n  ")
    )
}

fn key(namespace: &str, name: &str) -> String {
    secret(namespace, "db")[name].as_str().unwrap().to_owned()
}

fn sha256(text: &str) -> String {
    hex::encode(openssl::sha::sha256(text.as_bytes()))
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn values_in_the_order_of_keys_follow_git_and_a_password_among_them_stays() {
    let (sandbox, ns) = cluster();
    let pairs =
        |separator: &str| format!("{{{{ range keys $all }}}}{{{{ . }}}}={{{{ get $all . }}}}{separator}{{{{ end }}}}");
    let template = secret_template(
        r#"{{- $all := merge (dict "password" (randAlphaNum 16)) .Values.config }}"#,
        &[
            &format!("lines: \"{}\"", pairs("\\n")),
            &format!("line: \"{}\"", pairs(",")),
        ],
    );
    let entries = "[{{ range keys .Values.config }}{name: {{ . }}, value: {{ get $.Values.config . }} },{{ end }}]";
    let web = deployment(&format!("one, env: {entries}"));
    let values = |round: usize| {
        let all = (0..12).map(|at| format!("KEY{at}: value{}", if at == 3 { round } else { at }));
        format!("config: {{{}}}", all.collect::<Vec<_>>().join(", "))
    };
    chart(
        &sandbox,
        &ns,
        &format!("{template}---\n# The workload.\n{web}"),
        &values(100),
    );
    let mut passwords = std::collections::BTreeSet::new();
    for round in 100..104 {
        sandbox.write("a/values.yaml", values(round)).sync().exits(0);
        let workload = live(&ns, "deployment/web");
        let entry = container(&workload)["env"]
            .as_array()
            .unwrap()
            .iter()
            .find(|one| one["name"] == "KEY3")
            .cloned();
        assert_eq!(entry.unwrap()["value"], format!("value{round}"));
        for text in [key(&ns, "lines"), key(&ns, "line")] {
            assert!(
                text.contains(&format!("KEY3=value{round}")) && text.contains("KEY11=value11"),
                "{text}"
            );
            passwords.insert(text.split_once("password=").unwrap().1[..16].to_owned());
        }
    }
    assert_eq!(passwords.len(), 1);
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_random_name_is_new_at_each_upgrade_and_so_is_each_reference_to_it() {
    let (sandbox, ns) = cluster();
    let job = job("'migrate-{{ $suffix }}'", "'app:{{ .Values.tag }}'", "");
    let template = format!(
        "{{{{- $suffix := randAlphaNum 6 | lower }}}}\n{job}{}",
        config("c", "migrate-{{ $suffix }}")
    );
    chart(&sandbox, &ns, &template, "tag: one").sync().exits(0);
    let first = kubectl(&format!("get -n {ns} jobs -o name"));
    sandbox.write("a/values.yaml", "tag: two").sync().exits(0);
    let second = kubectl(&format!("get -n {ns} jobs -o name"));
    assert_ne!(first, second);
    assert_eq!(container(&live(&ns, &second))["image"], "app:two");
    assert!(second.ends_with(live(&ns, "configmap/c")["data"]["k"].as_str().unwrap()));
    sandbox.assert_settled();
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn what_is_computed_from_a_kept_password_follows_git_and_still_matches_it() {
    let (sandbox, ns) = cluster();
    let lines = [
        "password: {{ $password }}",
        "hash: {{ print $password .Values.salt | sha256sum }}",
        "basic: {{ print .Values.user `:` $password | b64enc }}",
        "own: {{ randAlphaNum 32 | sha256sum }}",
        "time: {{ now | date `2006-01-02 15:04:05.000000` | quote }}",
    ];
    let template = |lines: &[&str]| secret_template("{{- $password := randAlphaNum 16 }}", lines);
    chart(&sandbox, &ns, &template(&lines), "{salt: one, user: ann}")
        .sync()
        .exits(0);
    let (password, own, time) = (key(&ns, "password"), key(&ns, "own"), key(&ns, "time"));

    sandbox.write("a/values.yaml", "{salt: two, user: bob}");
    sandbox.write(
        "a/templates/all.yaml",
        template(&[&lines[..], &["added: {{ sha256sum $password }}"]].concat()),
    );
    sandbox
        .run("plan")
        .exits(0)
        .says("are kept: Secret/db/own, Secret/db/password");
    sandbox.sync().exits(0);
    assert_eq!((key(&ns, "password"), key(&ns, "own")), (password.clone(), own));
    assert_eq!(
        (key(&ns, "hash"), key(&ns, "added")),
        (sha256(&format!("{password}two")), sha256(&password))
    );
    assert_eq!(key(&ns, "basic"), STANDARD.encode(format!("bob:{password}")));
    assert_ne!(key(&ns, "time"), time);
    sandbox.assert_never_shown(&password);
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_value_is_renewed_on_request_and_otherwise_only_after_approval() {
    let (sandbox, ns) = cluster();
    let lines = [
        "password: {{ $password }}",
        "hash: {{ sha256sum $password }}",
        "other: {{ uuidv4 }}",
    ];
    let template = secret_template(
        "{{- $password := .Values.given | default (randAlphaNum (int .Values.length)) }}",
        &lines,
    );
    chart(&sandbox, &ns, &template, "{length: 16, given: from-git}")
        .sync()
        .exits(0);
    let other = key(&ns, "other");
    let replaced = |values: &str| {
        let before = key(&ns, "password");
        sandbox
            .write("a/values.yaml", values)
            .sync()
            .exits(3)
            .says("cannot be kept");
        assert_eq!(key(&ns, "password"), before);
        sandbox.json("sync --yes").exits(0);
        key(&ns, "password")
    };
    assert_eq!(replaced("{length: 16}").len(), 16);
    let password = replaced("{length: 24}");
    assert_eq!((password.len(), key(&ns, "hash")), (24, sha256(&password)));

    let renewing = "helm: {renew: {Secret/db/password: 'first', Secret/db/typo: 'first'}}";
    sandbox
        .write("a.yaml", env("a", &ns, renewing))
        .sync()
        .exits(0)
        .says("`Secret/db/typo`, which is no generated value");
    let renewed = key(&ns, "password");
    assert_ne!(renewed, password);
    sandbox.write("a/values.yaml", "{length: 24, more: 1}").sync().exits(0);
    assert_eq!((key(&ns, "hash"), key(&ns, "other")), (sha256(&renewed), other));
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn each_user_keeps_their_own_password_when_others_come_and_go() {
    let (sandbox, ns) = cluster();
    let users = "users: |{{ range .Values.users }}\n    - password: {{ randAlphaNum 12 }}\n      role: rw\n      user: {{ . }}{{ end }}";
    chart(&sandbox, &ns, &secret_template("", &[users]), "users: [bob, eve]")
        .sync()
        .exits(0);
    let before = key(&ns, "users");
    sandbox.write("a/values.yaml", "users: [ann, bob, eve]").sync().exits(0);
    let after = key(&ns, "users");
    let anns = &after.split_once("password: ").unwrap().1[..12];
    assert!(after.ends_with(&before) && !before.contains(anns), "{before}\n{after}");
    sandbox.write("a/values.yaml", "users: [eve]").sync().exits(0);
    assert!(before.ends_with(&key(&ns, "users")));
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_certificate_is_made_again_with_its_key_and_bundle_for_new_names_or_near_its_expiry() {
    let (sandbox, ns) = cluster();
    let before = "{{- $ca := genCAWithKey `ca` 365 (genPrivateKey `ecdsa`) }}\n{{- $own := genSignedCertWithKey `web` nil \
                  (list .Values.host) (int .Values.days) $ca (genPrivateKey `ecdsa`) }}";
    let lines = [
        "crt: {{ quote $own.Cert }}",
        "key: {{ quote $own.Key }}",
        "password: {{ randAlphaNum 16 }}",
    ];
    let template = secret_template(before, &lines) + &config("bundle", "{{ b64enc $ca.Cert }}");
    let certificate = || {
        let bundle = STANDARD
            .decode(live(&ns, "configmap/bundle")["data"]["k"].as_str().unwrap())
            .unwrap();
        let certificate = X509::from_pem(key(&ns, "crt").as_bytes()).unwrap();
        let private = openssl::pkey::PKey::private_key_from_pem(key(&ns, "key").as_bytes()).unwrap();
        assert!(
            certificate
                .verify(&X509::from_pem(&bundle).unwrap().public_key().unwrap())
                .unwrap()
        );
        assert!(certificate.public_key().unwrap().public_eq(&private));
        certificate
    };
    chart(&sandbox, &ns, &template, "{host: old.example.com, days: 365}")
        .sync()
        .exits(0);
    let (first, password) = (certificate(), key(&ns, "password"));
    sandbox
        .write("a/values.yaml", "{host: old.example.com, days: 365, more: 1}")
        .sync()
        .exits(0);
    assert_eq!(certificate(), first);

    sandbox
        .write("a/values.yaml", "{host: new.example.com, days: 365}")
        .sync()
        .exits(0);
    assert_eq!(
        certificate().subject_alt_names().unwrap()[0].dnsname(),
        Some("new.example.com")
    );

    // This certificate is due for renewal as soon as it is made, so a sync with no new commit renews it.
    sandbox
        .write("a/values.yaml", "{host: new.example.com, days: 0}")
        .sync()
        .exits(0);
    let expiring = certificate();
    sandbox.json("sync").exits(0);
    assert_ne!(certificate(), expiring);
    assert_eq!(key(&ns, "password"), password);
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_chart_that_checks_its_passwords_strength_keeps_it_too() {
    let (sandbox, ns) = cluster();
    let before =
        "{{- $password := randAlphaNum 200 }}{{ if not (regexMatch `[0-9]` $password) }}{{ fail `weak` }}{{ end }}";
    chart(
        &sandbox,
        &ns,
        &secret_template(before, &["url: pg://{{ $password }}@{{ .Values.host }}"]),
        "host: one",
    );
    sandbox.sync().exits(0);
    let first = key(&ns, "url");
    sandbox.write("a/values.yaml", "host: two").sync().exits(0);
    assert_eq!(key(&ns, "url"), first.replace("@one", "@two"));
    // trueup cannot tell whether the hash is of the password. If it is, it would not match the password that is kept.
    sandbox
        .edit(
            "a/templates/all.yaml",
            "  url:",
            "  hash: {{ sha256sum $password }}\n  url:",
        )
        .sync()
        .exits(3);
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn what_is_computed_from_a_generated_key_stays_or_goes_with_it() {
    let (sandbox, ns) = cluster();
    let lines = [
        "key: {{ quote $key }}",
        "id: {{ sha256sum $key | trunc 16 | quote }}",
        "other: {{ genPrivateKey `ecdsa` | quote }}",
        r#"json: {{ printf `{"a":{"b":1}},%s` (randAlphaNum 12) | quote }}"#,
    ];
    chart(
        &sandbox,
        &ns,
        &secret_template("{{- $key := genPrivateKey `ecdsa` }}", &lines),
        "tag: one",
    )
    .sync()
    .exits(0);
    let first = secret(&ns, "db");
    sandbox.write("a/values.yaml", "tag: two").sync().exits(0);
    assert_eq!(secret(&ns, "db"), first);

    sandbox
        .write("a.yaml", env("a", &ns, "helm: {renew: {Secret/db/key: '1'}}"))
        .sync()
        .exits(0);
    let second = secret(&ns, "db");
    assert!(second["key"] != first["key"] && second["other"] == first["other"] && second["json"] == first["json"]);
    assert_eq!(key(&ns, "id"), sha256(&key(&ns, "key"))[..16]);
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn no_password_is_lost_or_split_without_a_word() {
    let (sandbox, ns) = cluster();
    let urls =
        "urls: 'amqp://{{ .Values.user }}:{{ randAlphaNum 12 }}@a pg://app:{{ randAscii 12 | b64enc | trunc 12 }}@b'";
    let hook = annotated(&config("hook", "{{ $shared }}"), "helm.sh/hook: pre-install");
    let template = secret_template("{{- $shared := randAlphaNum 12 }}", &[urls, "shared: {{ $shared }}"]) + &hook;
    chart(&sandbox, &ns, &template, "user: ann").sync().exits(0);
    let first = secret(&ns, "db");
    sandbox
        .write("a/values.yaml", "user: bob")
        .sync()
        .exits(3)
        .says("cannot be kept");
    sandbox
        .write("a/values.yaml", "user: ann")
        .edit("a/templates/all.yaml", "randAscii", "randAlpha")
        .sync()
        .exits(3);
    sandbox
        .write("a/templates/all.yaml", template)
        .write("a.yaml", env("a", &ns, "helm: {renew: {'*/shared': '1'}}"));
    sandbox.sync().exits(1).says("which is an install hook");
    assert_eq!(secret(&ns, "db"), first);
}
