//! Tests SOPS keys and command secrets against a real Vault and a key that GnuPG made.

use std::net::TcpListener;

use super::*;

const TOKEN: &str = "vault-root-token";

/// A Vault in development mode, with the transit keys `prod` and `other`.
struct Vault {
    url: String,
    _server: Running,
    /// The server prints its token, so its output is kept apart from trueup's.
    _logs: Sandbox,
}

impl Vault {
    fn start(sandbox: &Sandbox) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let mut command = Command::new("vault");
        command.args([
            "server",
            "-dev",
            "-dev-no-store-token",
            &format!("-dev-listen-address={address}"),
        ]);
        let logs = Sandbox::new();
        let server = logs.start_program(command.env("VAULT_DEV_ROOT_TOKEN_ID", TOKEN));
        eventually("Vault is up", || server.printed().contains("Root Token"));
        let vault = Self {
            url: format!("http://{address}"),
            _server: server,
            _logs: logs,
        };
        vault.run("vault", "secrets enable transit");
        vault.run("vault", "write -f transit/keys/prod");
        vault.run("vault", "write -f transit/keys/other");
        sandbox.set_env("ROOT_TOKEN", TOKEN);
        vault
    }

    /// Runs a program that is signed in to this Vault. `arguments` is split at each space.
    fn run(&self, program: &str, arguments: &str) {
        let mut command = Command::new(program);
        command.env("VAULT_ADDR", &self.url).env("VAULT_TOKEN", TOKEN);
        output_of(command.args(arguments.split(' ')));
    }

    fn key(&self, name: &str) -> String {
        format!("{}/v1/transit/keys/{name}", self.url)
    }

    fn encrypt(&self, sandbox: &Sandbox, key: &str, file: &str, content: &str) {
        let path = sandbox.write(file, content).path("repo").join(file);
        let arguments = format!(
            "--encrypt --in-place --hc-vault-transit {} {}",
            self.key(key),
            path.display()
        );
        self.run("sops", &arguments);
    }
}

fn secret_manifest(value: &str) -> String {
    format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: s}}\nstringData: {{p: {value}}}\n")
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn vault_opens_a_file_only_with_a_key_that_the_config_file_grants() {
    let (sandbox, ns) = cluster();
    let vault = Vault::start(&sandbox);
    let grant = |key: &str, more: &str| {
        let entry = format!(
            "vault: '{}', env: {{VAULT_TOKEN: {{env: ROOT_TOKEN}}}}, {more}",
            vault.key(key)
        );
        format!("sops: {{keys: [{{{entry}}}]}}")
    };
    vault.encrypt(&sandbox, "prod", "a/s.yaml", &secret_manifest("vault-yaml-secret"));
    vault.encrypt(&sandbox, "prod", "a/s.env", "A=vault-dotenv-secret\n");
    let generator = "{name: e, envs: [s.env], options: {disableNameSuffixHash: true}}";
    sandbox
        .write(
            "a/kustomization.yaml",
            format!("{{resources: [s.yaml], secretGenerator: [{generator}]}}"),
        )
        .write("a.yaml", env("a", &ns, ""));
    sandbox.run("validate").exits(0);

    // The token could open the file in each of these cases, and so could the one in trueup's own environment.
    sandbox.set_env("VAULT_TOKEN", TOKEN);
    for refusal in [String::new(), grant("other", ""), grant("prod", "projects: [another]")] {
        sandbox.configure(&refusal).sync().exits(1).says("none of the keys");
    }
    sandbox.configure(&format!("sops: {{keys: [{{vault: '{}'}}]}}", vault.key("prod")));
    sandbox.sync().exits(1).says("sops could not use");
    sandbox.configure(&(grant("prod", "") + "\nprograms: {sops: bin/absent}"));
    sandbox.sync().exits(1).says("programs.sops");
    assert_eq!(written_in(&ns), [""; 0]);

    sandbox.configure(&grant("prod", "")).run("check").exits(0).says("sops");
    sandbox.run("plan").says("Secret");
    sandbox.sync().exits(0);
    assert_eq!(secret(&ns, "s")["p"], "vault-yaml-secret");
    assert_eq!(secret(&ns, "e")["A"], "vault-dotenv-secret");
    sandbox.assert_settled();

    // A repair uses the stored rendering, so it works while Vault is down.
    drop(vault);
    kubectl(&format!("delete -n {ns} secret/s"));
    sandbox.json("drift --repair").exits(0);
    assert_eq!(secret(&ns, "s")["p"], "vault-yaml-secret");
    for secret in ["vault-yaml-secret", "vault-dotenv-secret", TOKEN] {
        sandbox.assert_never_shown(secret);
    }
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_secret_in_the_config_file_can_come_from_a_command() {
    let (sandbox, ns) = cluster();
    let vault = Vault::start(&sandbox);
    let command = "[vault, kv, get, -field=password, secret/db]";
    sandbox
        .configure(&format!("secrets: {{db: {{command: {command}}}}}"))
        .set_env("VAULT_ADDR", &vault.url)
        .set_env("VAULT_TOKEN", TOKEN)
        .write("a.yaml", env("a", &ns, ""))
        .write("a/s.yaml", secret_manifest("'$(secret.db)$'"));
    sandbox.run("validate").exits(0);
    sandbox.run("check").exits(1).says("cannot read the output of `vault`");
    sandbox.sync().exits(1).says("cannot read the output of `vault`");

    vault.run("vault", "kv put secret/db password=first-command-secret");
    sandbox.run("check").exits(0);
    sandbox.json("sync").exits(0);
    assert_eq!(secret(&ns, "s")["p"], "first-command-secret");

    let daemon = sandbox.serve();
    sandbox.run("status --wait").exits(0);
    vault.run("vault", "kv put secret/db password=second-command-secret");
    output_of(Command::new("kill").args(["-HUP", &daemon.id().to_string()]));
    eventually("the new value is applied", || {
        secret(&ns, "s")["p"] == "second-command-secret"
    });
    daemon.stop();
    for secret in ["first-command-secret", "second-command-secret", TOKEN] {
        sandbox.assert_never_shown(secret);
    }
}

#[test]
#[ignore = "needs Kubernetes and GnuPG: tests/run"]
fn a_pgp_key_opens_only_the_files_that_are_encrypted_for_it() {
    let (sandbox, ns) = cluster();
    let home = tempfile::tempdir().unwrap();
    let run = |program: &str, arguments: &str| {
        let mut command = Command::new(program);
        command.env("GNUPGHOME", home.path()).current_dir(sandbox.path("repo"));
        output_of(command.args(arguments.split(' ')))
    };
    for (name, algorithm) in [("rsa", "default"), ("curve", "future-default")] {
        run(
            "gpg",
            &format!("--batch --passphrase= --quick-generate-key {name}@example.com {algorithm} default never"),
        );
        let private_key = run("gpg", &format!("--armor --export-secret-keys {name}@example.com"));
        std::fs::write(sandbox.path(name), private_key).unwrap();
        let listed = run("gpg", &format!("--with-colons --list-keys {name}@example.com"));
        let fingerprint = listed.split("fpr:::::::::").nth(1).unwrap().split(':').next().unwrap();
        let manifest = secret_manifest(&format!("{name}-pgp-secret")).replace("name: s", &format!("name: {name}"));
        sandbox.write(&format!("a/{name}.yaml"), manifest);
        run(
            "sops",
            &format!("--encrypt --in-place --pgp {fingerprint} a/{name}.yaml"),
        );
    }
    run("gpgconf", "--kill gpg-agent");

    // The keyring in trueup's own environment has both keys, and must not be used.
    sandbox
        .set_env("GNUPGHOME", home.path().to_str().unwrap())
        .write("a.yaml", env("a", &ns, ""));
    sandbox.sync().exits(1).says("none of the keys");
    sandbox
        .configure("sops: {keys: [{pgp: {file: rsa}}]}")
        .sync()
        .exits(1)
        .says("sops could not use");
    assert_eq!(written_in(&ns), [""; 0]);
    sandbox
        .configure("sops: {keys: [{pgp: {file: rsa}}, {pgp: {file: curve}}]}")
        .sync()
        .exits(0);
    for name in ["rsa", "curve"] {
        assert_eq!(secret(&ns, name)["p"], format!("{name}-pgp-secret"));
        sandbox.assert_never_shown(&format!("{name}-pgp-secret"));
    }
}
