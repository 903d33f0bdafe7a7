//! Tests what happens when the mirror's objects, packs and refs are damaged.

use std::path::Path;

use super::*;

type Harm = fn(&Path);

fn overwrite(file: &Path, edit: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(file).unwrap();
    edit(&mut bytes);
    fs::remove_file(file).unwrap();
    fs::write(file, bytes).unwrap();
}

const REMOVED: Harm = |file| fs::remove_file(file).unwrap();
const EMPTIED: Harm = |file| overwrite(file, Vec::clear);
const HALVED: Harm = |file| overwrite(file, |bytes| bytes.truncate(bytes.len() / 2));
const SCRAMBLED: Harm = |file| overwrite(file, |bytes| bytes.iter_mut().for_each(|byte| *byte ^= 0x55));
/// In a pack, the flipped bit is in the content of the last object.
const BIT_FLIPPED: Harm = |file| overwrite(file, |bytes| *bytes.iter_mut().nth_back(26).unwrap() ^= 1);
const DANGLING: Harm = |file| overwrite(file, |bytes| bytes[..40].fill(b'1'));

/// Damages every file of the mirror whose path contains `part`.
#[track_caller]
fn harm(sandbox: &Sandbox, part: &str, harm: Harm) {
    let files = files_below(&sandbox.path("state/mirror.git"))
        .into_keys()
        .filter(|path| path.contains(part));
    assert!(
        files.map(|path| harm(Path::new(&path))).count() > 0,
        "the mirror has no {part}"
    );
}

#[test]
#[ignore = "needs Kubernetes and Gitea: tests/run"]
fn the_next_sync_mends_any_damage_and_deletes_nothing() {
    let (sandbox, namespace) = cluster();
    let source = Hosted::new(&sandbox).config("");
    sandbox.configure(source.lines().next().unwrap());
    sandbox
        .write("a.yaml", unguarded("a", &namespace, ""))
        .write("a/kept.yaml", manifests("kept=1"));
    push(sandbox.write("a/changed.yaml", manifests("changed=0")));
    sandbox.json("sync").exits(0);
    let kept = objects(&namespace)["kept"].clone();
    let damages = [
        (".pack", REMOVED),
        (".pack", HALVED),
        (".pack", BIT_FLIPPED),
        (".idx", REMOVED),
        (".idx", HALVED),
        ("/objects/", EMPTIED),
        ("/refs/", EMPTIED),
        ("/refs/", SCRAMBLED),
        ("/refs/", DANGLING),
        ("/HEAD", REMOVED),
        ("/config", SCRAMBLED),
        ("mirror.git", SCRAMBLED),
    ];
    for (round, (part, damage)) in damages.into_iter().enumerate() {
        let _damage = Shown(format!("after damage {round}, to {part}"));
        harm(&sandbox, part, damage);
        // Half of the time, there is nothing new to fetch.
        if round % 2 == 0 {
            sandbox.json("sync").exits(0);
        }
        push(sandbox.write("a/changed.yaml", manifests(&format!("changed=r{round}"))));
        sandbox.json("sync").exits(0);
        let after = objects(&namespace);
        assert_eq!((&after["kept"], &after["changed"].value), (&kept, &format!("r{round}")));
    }
    sandbox.git("-C ../state/mirror.git fsck --no-dangling");

    let daemon = sandbox.serve();
    sandbox.json("status --wait").exits(0);
    eventually("it is gone", || {
        fs::remove_dir_all(sandbox.path("state/mirror.git")).is_ok()
    });
    await_success(
        &sandbox,
        &push(sandbox.write("a/changed.yaml", manifests("changed=last"))),
    );
    assert_eq!(
        (values(&namespace), &objects(&namespace)["kept"]),
        (vec!["changed=last".into(), "kept=1".into()], &kept)
    );
    daemon.stop().exits(0);
}

/// Returns a sandbox in which `a` runs a frozen version, whose commit has been force-pushed away.
fn rewritten() -> Sandbox {
    let sandbox = Sandbox::new();
    let template = |version: &str| {
        spec(
            "ResourceTemplate",
            "app",
            &format!("version: {version}, {}", files("app")),
        )
    };
    sandbox.write(
        "a.yaml",
        spec(
            "Environment",
            "a",
            "resources: [{name: app, resourceOptions: {version: v1}}]",
        ),
    );
    sandbox
        .write("app.yaml", template("v1"))
        .write("app/f", "only here")
        .sync()
        .exits(0);
    sandbox
        .write("app.yaml", template("v2"))
        .write("app/f", "two")
        .git("commit -q -a --amend -m rewritten");
    sandbox
}

#[test]
fn what_only_the_mirror_has_outlasts_damage_to_the_rest() {
    let sandbox = rewritten();
    let first = files_below(&sandbox.path("state/mirror.git/objects/pack"));
    sandbox.json("sync").exits(0);
    let all = files_below(&sandbox.path("state/mirror.git/objects/pack"));
    let second = all
        .keys()
        .find(|path| path.ends_with(".pack") && !first.contains_key(*path))
        .unwrap();
    // The commit comes first in the pack and can still be read, so a fetch alone would bring nothing.
    harm(&sandbox, second, |file| {
        overwrite(file, |bytes| {
            bytes.iter_mut().skip(200).rev().skip(20).for_each(|byte| *byte = 0)
        })
    });
    sandbox.json("sync").exits(0);
    assert!(sandbox.path("state/mirror.damaged").exists());
    harm(&sandbox, ".idx", HALVED);
    fs::remove_file(sandbox.path("files/default/a/app/f")).unwrap();
    sandbox.json("sync").exits(0);
    assert_eq!(sandbox.applied("a/app/f").unwrap(), "only here");
    sandbox.git("-C ../state/mirror.git fsck --no-dangling");
}

#[test]
fn what_neither_git_nor_the_mirror_has_fails_its_own_environment_only() {
    let sandbox = rewritten();
    fs::remove_dir_all(sandbox.path("state/mirror.git")).unwrap();
    let out = sandbox
        .write("b.yaml", files_env("b", "app", ""))
        .sync()
        .exits(1)
        .says("cannot read a file");
    assert_eq!(out.env("b")["state"], "success");
    sandbox.json("drift a").exits(1).says("only a backup has");
    assert_eq!(sandbox.applied("a/app/f").unwrap(), "only here");
}
