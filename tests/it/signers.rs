//! Tests of `source.signers`: who may have signed a commit, and what happens when a branch goes back to an older
//! commit.

use std::os::unix::fs::DirBuilderExt;
use std::process::Command;

use serde_json::json;

use crate::sandbox::*;

fn trusting(sandbox: &Sandbox, key: &str) {
    sandbox.configure(&format!("source: {}", json!({"url": "repo", "signers": [key]})));
    sandbox.write("a.yaml", files_env("a", "app", "approval: never,"));
}

/// Makes an OpenPGP key, signs the commits that follow with it, and returns its public half.
fn sign_with_openpgp(sandbox: &Sandbox, name: &str, algorithm: &str) -> String {
    let home = sandbox.path(name);
    std::fs::DirBuilder::new().mode(0o700).create(&home).unwrap();
    let gpg = |arguments: &[&str]| {
        output_of(
            Command::new("gpg")
                .arg("--homedir")
                .arg(&home)
                .arg("--batch")
                .args(arguments),
        )
    };
    gpg(&[
        "--passphrase",
        "",
        "--quick-generate-key",
        "test@example.invalid",
        algorithm,
        "sign",
    ]);
    let program = sandbox.path(&format!("{name}.sh"));
    let script = format!(
        "#!/bin/sh\ngpg --homedir {0} \"$@\"\ngpgconf --homedir {0} --kill gpg-agent\n",
        home.display()
    );
    std::fs::write(&program, script).unwrap();
    output_of(Command::new("chmod").arg("+x").arg(&program));
    sandbox.git(&format!("config gpg.program {}", program.display()));
    sandbox.git("config user.signingkey test@example.invalid");
    sandbox.git("config commit.gpgsign true");
    gpg(&["--armor", "--export"])
}

#[test]
fn an_openpgp_signature_counts_only_if_its_key_is_listed() {
    for algorithm in ["ed25519", "rsa2048"] {
        let sandbox = Sandbox::new();
        trusting(&sandbox, &sign_with_openpgp(&sandbox, "ours", algorithm));
        sandbox.write("app/f", "one").sync().exits(0);

        // This forges a commit that has the first commit's signature and a different tree.
        let signed = sandbox.git("cat-file commit HEAD");
        sandbox.write("app/f", "forged").git("add -A");
        let forged = signed.replacen(&sandbox.git("rev-parse HEAD^{tree}"), &sandbox.git("write-tree"), 1);
        std::fs::write(sandbox.path("forged"), forged + "\n").unwrap();
        sandbox.git(&format!(
            "update-ref refs/heads/main {}",
            sandbox.git("hash-object -t commit -w ../forged")
        ));
        assert_ne!(sandbox.json("sync").code, 0);

        sign_with_openpgp(&sandbox, "theirs", algorithm);
        assert_ne!(sandbox.write("app/f", "two").sync().code, 0);
        assert_eq!(sandbox.applied("a/app/f").unwrap(), "one");
    }
}

#[test]
fn going_back_to_an_older_signed_commit_waits() {
    let sandbox = Sandbox::new();
    trusting(&sandbox, &sandbox.ssh_key("key", "ed25519"));
    for setting in ["gpg.format ssh", "user.signingkey ../key", "commit.gpgsign true"] {
        sandbox.git(&format!("config {setting}"));
    }
    let old = sandbox.write("app/f", "old").commit();
    sandbox.write("app/f", "new").sync().exits(0);
    sandbox.git(&format!("reset -q --hard {old}"));
    sandbox.json("sync").exits(3).says("older signed commit");
    sandbox.json("sync").exits(3);
    assert_eq!(sandbox.applied("a/app/f").unwrap(), "new");
    sandbox.approve("a").json("sync").exits(0);
    assert_eq!(sandbox.applied("a/app/f").unwrap(), "old");
    sandbox.write("app/f", "newest").sync().exits(0);
}
