//! Times a sync of one changed module among 101, against the bare OpenTofu commands that the change needs.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use crate::measure::{summary, time, write};

const ROUNDS: usize = 11;
const UNCHANGED: usize = 100;
const BARE: [&str; 4] = [
    "init -no-color",
    "plan -json -out=saved",
    "show -json saved",
    "apply -json saved",
];

/// Returns a module that has a provider, as nearly every module does, and one resource that changes with `round`.
fn module(round: usize) -> String {
    format!(
        "resource \"random_password\" \"p\" {{\n count = 10\n length = 20\n}}\nresource \"terraform_data\" \"x\" {{ input = {round} }}\n"
    )
}

fn environment(name: &str, dir: &str) -> String {
    format!(
        "---\napiVersion: trueup/v1\nkind: Environment\nmetadata: {{name: {name}}}\nspec:\n  drift: {{mode: off}}\n  \
         resources: [{{name: infra, provider: opentofu, repositoryOptions: {{directoryPath: {dir}}}}}]\n"
    )
}

fn commit(repository: &Path) {
    for step in [
        "add -A",
        "-c user.name=bench -c user.email=bench@example.invalid commit -qm change",
    ] {
        time(Command::new("git").args(step.split(' ')).current_dir(repository));
    }
}

fn bare(dir: &Path, round: usize) -> f64 {
    write(&dir.join("main.tf"), &module(round));
    // Like trueup, the bare commands start from a fresh checkout.
    let _ = (
        fs::remove_dir_all(dir.join(".terraform")),
        fs::remove_file(dir.join(".terraform.lock.hcl")),
    );
    let started = Instant::now();
    for step in BARE {
        let status = Command::new("tofu")
            .args(step.split(' '))
            .current_dir(dir)
            .stdout(Stdio::null())
            .status();
        assert!(status.expect("tofu is on PATH: use benches/run").success());
    }
    started.elapsed().as_secs_f64()
}

pub fn run() {
    let work = tempfile::tempdir().expect("a temporary folder");
    let (repository, counter, starts) = (
        work.path().join("repo"),
        work.path().join("counter/tofu"),
        work.path().join("counter/starts"),
    );
    let specs: String = (0..UNCHANGED)
        .map(|number| environment(&format!("same-{number}"), "same"))
        .collect();
    write(
        &repository.join("all.yaml"),
        &(specs + &environment("changed", "changed")),
    );
    write(
        &repository.join("same/main.tf"),
        "resource \"terraform_data\" \"x\" {}\n",
    );
    write(&repository.join("changed/main.tf"), &module(0));
    time(
        Command::new("git")
            .args(["init", "-q", "-b", "main"])
            .current_dir(&repository),
    );
    commit(&repository);
    let sync = |more: &str| {
        write(
            &work.path().join("trueup.yaml"),
            &format!("source: {{url: repo}}\nstate: state\n{more}"),
        );
        time(
            Command::new(env!("CARGO_BIN_EXE_trueup"))
                .args(["sync", "--yes", "--quiet", "--config"])
                .arg(work.path().join("trueup.yaml")),
        )
    };
    sync("");
    bare(&work.path().join("bare"), 0);
    let change = |round: usize| {
        write(&repository.join("changed/main.tf"), &module(round));
        commit(&repository);
    };
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for round in 1..=ROUNDS {
        change(round);
        ours.push(sync(""));
        theirs.push(bare(&work.path().join("bare"), round));
    }
    theirs.sort_by(f64::total_cmp);
    let (ours, theirs) = (summary(&ours), theirs[ROUNDS / 2]);
    println!("one changed module beside {UNCHANGED} unchanged, median of {ROUNDS}");
    println!(
        "trueup sync                  {:.2} s {:4.0} MiB",
        ours.seconds, ours.peak_mib
    );
    println!("init, plan, show and apply   {theirs:.2} s");
    println!(
        "trueup takes                 {:.2} times as long",
        ours.seconds / theirs
    );

    write(
        &counter,
        &format!("#!/bin/sh\necho \"$PWD\" >> {}\nexec tofu \"$@\"\n", starts.display()),
    );
    fs::set_permissions(&counter, fs::Permissions::from_mode(0o755)).expect("it is ours");
    change(ROUNDS + 1);
    sync("programs: {tofu: counter/tofu}");
    let starts = fs::read_to_string(starts).expect("the changed module has run");
    let of = |dir: &str| starts.lines().filter(|line| line.ends_with(dir)).count();
    println!(
        "programs started             {} for the changed module, {} for the others",
        of("/changed"),
        of("/same")
    );
}
