//! Tests files that the real `sops` encrypted.

use super::*;

/// Writes a new age key to the file `name` beside the repository, and returns its public key.
pub fn new_key(sandbox: &Sandbox, name: &str) -> String {
    output_of(Command::new("age-keygen").arg("-o").arg(sandbox.path(name)));
    output_of(Command::new("age-keygen").arg("-y").arg(sandbox.path(name)))
}

pub fn encrypt(sandbox: &Sandbox, recipient: &str, file: &str, content: &str, flags: &[&str]) {
    sandbox.write(file, content);
    output_of(
        Command::new("sops")
            .args(["--encrypt", "--in-place", "--age", recipient])
            .args(flags)
            .arg(file)
            .current_dir(sandbox.path("repo")),
    );
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_manifest_is_decrypted_only_with_a_granted_key_and_only_if_it_is_intact() {
    let (sandbox, ns) = cluster();
    let (recipient, _) = (new_key(&sandbox, "key"), new_key(&sandbox, "other"));
    let keys = |grant: &str| format!("sops: {{ageKeys: [{{file: other}}, {{file: key, {grant}}}]}}");
    let manifest = |value: &str| {
        format!(
            "# note\napiVersion: v1\nkind: Secret\nmetadata: {{name: s, finalizers: null}}\nimmutable: false\nstringData:\n  # inner\n  p: {value}\n  empty: ''\n{}",
            config("c", "$(environment.name)$")
        )
    };
    sandbox.write("a.yaml", env("a", &ns, ""));
    encrypt(
        &sandbox,
        &recipient,
        "a/s.yaml",
        &manifest("first-sops-secret"),
        &["--encrypted-regex", "^stringData$"],
    );
    sandbox.run("validate").exits(0);
    sandbox.run("render --env a").exits(0).says("p: (sensitive)");
    sandbox
        .configure(&keys("projects: [another]"))
        .sync()
        .exits(1)
        .says("none of the age keys");
    assert_eq!(written_in(&ns), [""; 0]);
    sandbox.run("check").exits(1).says("none of the age keys");
    sandbox.configure(&keys("")).json("sync").exits(0);
    assert_eq!(
        [secret(&ns, "s"), live(&ns, "configmap/c")["data"].clone()],
        [json!({"p": "first-sops-secret", "empty": ""}), json!({"k": "a"})]
    );
    sandbox.assert_settled();
    sandbox
        .edit("a/s.yaml", "name: s\n", "name: stolen\n")
        .sync()
        .exits(1)
        .says("checksum");
    let cut = sandbox.read("a/s.yaml").split("\nsops:").next().unwrap().to_owned();
    sandbox.write("a/s.yaml", cut).sync().exits(1).says("no `sops` section");
    for flags in [&[][..], &["--mac-only-encrypted", "--encrypted-regex", "^p$"]] {
        encrypt(&sandbox, &recipient, "a/s.yaml", &manifest("second-sops-secret"), flags);
        sandbox.run("validate").exits(0);
        sandbox.sync().exits(0);
        assert_eq!(secret(&ns, "s")["p"], "second-sops-secret");
    }
    ["first", "second"]
        .iter()
        .for_each(|nth| sandbox.assert_never_shown(&format!("{nth}-sops-secret")));
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn every_format_is_decrypted_before_kustomize_or_helm_reads_it() {
    let (sandbox, ns) = cluster();
    let (recipient, stranger) = (new_key(&sandbox, "key"), new_key(&sandbox, "other"));
    sandbox
        .configure("sops: {ageKeys: [{file: key}]}")
        .write("a.yaml", env("a", &ns, ""))
        .write(
            "b.yaml",
            env("b", &ns, "helm: {valuesFiles: ['$(environment.name)$.yaml']}"),
        );
    let files = [
        ("s.env", "#c\nA=dotenv-secret\nB_unencrypted=1\n"),
        ("s.ini", "[db]\npassword = ini-secret\n"),
        ("s.txt", "binary-secret\n"),
        ("s.json", "{\n  \"k\": \"json-secret\"\n}\n"),
    ];
    files
        .iter()
        .for_each(|(name, content)| encrypt(&sandbox, &recipient, &format!("a/{name}"), content, &[]));
    encrypt(&sandbox, &stranger, "a/unused.env", "A=b\n", &[]);
    sandbox.write("a/kustomization.yaml", "secretGenerator: [{name: s, envs: [s.env], files: [s.ini, s.txt, s.json], options: {disableNameSuffixHash: true}}]");
    let template = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: c\ndata:\n  k: {{ toJson .Values | quote }}\n";
    sandbox
        .write("b/Chart.yaml", "{apiVersion: v2, name: b, version: 1.0.0}")
        .write("b/templates/c.yaml", template);
    encrypt(
        &sandbox,
        &recipient,
        "b/b.yaml",
        "list:\n  # note\n  - values-secret\n  - 70001\n  - true\n  - 1.625\n",
        &[],
    );
    encrypt(&sandbox, &stranger, "b/production.yaml", "k: v\n", &[]);
    sandbox.run("validate").exits(0);
    sandbox.sync().exits(0);
    assert_eq!(
        secret(&ns, "s"),
        json!({"A": "dotenv-secret", "B_unencrypted": "1", "s.ini": files[1].1, "s.txt": files[2].1, "s.json": files[3].1})
    );
    assert_eq!(
        live(&ns, "configmap/c")["data"]["k"],
        r#"{"list":["values-secret",70001,true,1.625]}"#
    );

    // A former value is masked too. An encrypted file that the chart reads without trueup's knowledge never reaches the
    // cluster.
    encrypt(&sandbox, &recipient, "b/b.yaml", "list: [later-secret]\n", &[]);
    sandbox.sync().exits(0);
    encrypt(&sandbox, &recipient, "b/files/x.txt", "x", &[]);
    sandbox
        .edit(
            "b/templates/c.yaml",
            "toJson .Values",
            ".Files.Get \"files/x.txt\" | b64enc",
        )
        .sync()
        .exits(1)
        .says("text that SOPS encrypted");
    ["dotenv", "ini", "binary", "json", "values", "later"]
        .iter()
        .for_each(|name| sandbox.assert_never_shown(&format!("{name}-secret")));
}

/// Declares an environment that makes the Secret `s` from the file `a/s.ini`.
fn ini_secret() -> (Sandbox, String) {
    let (sandbox, ns) = cluster();
    let generator = "secretGenerator: [{name: s, files: [s.ini], options: {disableNameSuffixHash: true}}]";
    sandbox.configure("sops: {ageKeys: [{file: key}]}");
    sandbox
        .write("a.yaml", env("a", &ns, ""))
        .write("a/kustomization.yaml", generator);
    (sandbox, ns)
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn an_ini_file_has_the_values_that_sops_decrypts_however_it_is_quoted() {
    let (sandbox, ns) = ini_secret();
    let recipient = new_key(&sandbox, "key");
    let spellings = [
        "plain text",
        "",
        "\" padded text \"",
        "'single quotes'",
        "`hash # and ; semicolon`",
        "\"\"\"two\n[lines] = here\"\"\"",
        "\"\"\"`back` ticks\"\"\"",
        "say \"this\" twice",
        "continued \\\n  line",
        "before ; a comment",
    ];
    let mut ini = "top = unnamed-section\n[empty]\n[db] ; note\n`a=b` = quoted-key\nc: after-colon\n".to_owned();
    for (index, value) in spellings.iter().enumerate() {
        ini += &format!("k{index} = {value}\nk{index}_unencrypted = {value}\n");
    }
    encrypt(&sandbox, &recipient, "a/s.ini", &ini, &[]);
    // The same `lastmodified` in another spelling leaves the checksum valid.
    let respelt = regex::Regex::new(r"(:\d\d)Z")
        .unwrap()
        .replace(&sandbox.read("a/s.ini"), "${1}+00:00")
        .into_owned();
    sandbox.write("a/s.ini", respelt);
    sandbox.sync().exits(0);

    // trueup lays the file out differently from sops, so sops reads both files, and only their values are compared.
    let values_in = |file: &str| {
        let mut sops = Command::new("sops");
        sops.args(["--decrypt", "--output-type", "json", file])
            .env("SOPS_AGE_KEY_FILE", sandbox.path("key"));
        serde_json::from_str::<Value>(&output_of(sops.current_dir(sandbox.path("repo")))).unwrap()
    };
    encrypt(
        &sandbox,
        &recipient,
        "applied.ini",
        secret(&ns, "s")["s.ini"].as_str().unwrap(),
        &[],
    );
    assert_eq!(values_in("applied.ini"), values_in("a/s.ini"));
    assert_eq!(values_in("applied.ini")["db"]["k2"], " padded text ");
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn an_ssh_key_opens_a_file_unless_it_has_a_passphrase() {
    let (sandbox, ns) = ini_secret();
    let encrypt_for_new_key = |kind: &str, passphrase: &str| {
        let name = format!("{kind}{passphrase}");
        output_of(
            Command::new("ssh-keygen")
                .args(["-q", "-t", kind, "-N", passphrase, "-f"])
                .arg(sandbox.path(&name)),
        );
        std::fs::copy(sandbox.path(&name), sandbox.path("key")).unwrap();
        let recipient = std::fs::read_to_string(sandbox.path(&format!("{name}.pub"))).unwrap();
        encrypt(
            &sandbox,
            recipient.trim(),
            "a/s.ini",
            &format!("k = {name}-secret\n"),
            &[],
        );
    };
    for kind in ["ed25519", "rsa"] {
        encrypt_for_new_key(kind, "");
        sandbox.sync().exits(0);
        assert_eq!(secret(&ns, "s")["s.ini"], format!("k = {kind}-secret\n"));
        sandbox.run("check").exits(0);
    }
    encrypt_for_new_key("ed25519", "locked");
    sandbox
        .sync()
        .exits(1)
        .says("an SSH key has a passphrase")
        .says("it is for ssh-ed25519");
}
