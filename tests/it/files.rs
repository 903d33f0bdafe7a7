//! Tests of the files provider, and of what any source folder may contain.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::sandbox::*;

fn synced() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox
        .write("a.yaml", files_env("a", "app", ""))
        .write("app/f", "one")
        .sync()
        .exits(0);
    sandbox
}

#[test]
fn only_what_was_applied_is_pruned() {
    let sandbox = synced();
    fs::write(sandbox.path("files/default/a/app/theirs"), "theirs").unwrap();
    assert_eq!(
        sandbox
            .remove("app/f")
            .write("app/sub/g", [0, 159, 146])
            .sync()
            .exits(0)
            .changes(),
        ["create sub/g", "delete f"]
    );
    assert_eq!(
        fs::read(sandbox.path("files/default/a/app/sub/g")).unwrap(),
        [0, 159, 146]
    );
    assert_eq!(sandbox.applied("a/app/theirs").unwrap(), "theirs");
    assert_eq!(
        sandbox.write("app/theirs", "ours").sync().exits(3).changes(),
        ["adopt theirs"]
    );
    sandbox.run("sync --yes").exits(0);
    sandbox.assert_settled();
}

#[test]
fn a_file_can_become_a_folder_and_back_and_keeps_its_mode() {
    let sandbox = synced();
    sandbox.remove("app/f").write("app/f/inner", "two").sync().exits(0);
    sandbox.remove("app/f").write("app/f", "three");
    fs::set_permissions(sandbox.path("repo/app/f"), fs::Permissions::from_mode(0o755)).unwrap();
    sandbox.sync().exits(0);
    assert_eq!(
        sandbox
            .path("files/default/a/app/f")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o755
    );
    sandbox.assert_settled();
}

#[test]
fn symlinks_stay_inside_the_repository_and_are_never_followed_on_disk() {
    let sandbox = synced();
    sandbox.write("shared/common", "shared");
    symlink("../shared", sandbox.path("repo/app/linked")).unwrap();
    sandbox.sync().exits(0);
    assert_eq!(sandbox.applied("a/app/linked/common").unwrap(), "shared");

    fs::write(sandbox.path("outside"), "outside-content").unwrap();
    fs::remove_file(sandbox.path("files/default/a/app/f")).unwrap();
    symlink(sandbox.path("outside"), sandbox.path("files/default/a/app/f")).unwrap();
    sandbox.run("drift --repair").exits(0);
    assert_eq!(fs::read_to_string(sandbox.path("outside")).unwrap(), "outside-content");

    for (target, code) in [
        ("../../outside", "path-outside"),
        (".", "symlink-loop"),
        ("bad", "symlink-loop"),
    ] {
        symlink(target, sandbox.path("repo/app/bad")).unwrap();
        assert_eq!(sandbox.sync().exits(1).errors(), [code]);
        sandbox.remove("app/bad");
    }
    sandbox.assert_never_shown("outside-content");
}

#[test]
fn a_submodule_or_lfs_pointer_is_an_error_and_never_an_empty_folder() {
    let sandbox = synced();
    sandbox.write(
        "app/big",
        "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
    );
    assert_eq!(sandbox.sync().exits(1).errors(), ["lfs-pointer"]);
    sandbox.git("rm -qr app");
    sandbox.git(&format!("update-index --add --cacheinfo 160000,{},app", "1".repeat(40)));
    sandbox.git("commit -qm submodule");
    assert_eq!(sandbox.json("sync").exits(1).errors(), ["submodule"]);
    assert_eq!(sandbox.applied("a/app/f").unwrap(), "one");
}

#[test]
fn a_limit_is_named_and_can_be_raised() {
    let sandbox = synced();
    sandbox
        .write("app/g", "")
        .configure("limits: {sourceFiles: 1}")
        .sync()
        .exits(1)
        .says("limits.sourceFiles");
    sandbox.configure("limits: {sourceFiles: 2}").sync().exits(0);
}

#[test]
fn a_folder_in_another_repository_follows_its_branch_until_a_version_pins_it() {
    let (sandbox, other) = (Sandbox::new(), Sandbox::new());
    other.write("site/f", "one").commit();
    let (url, source) = (
        other.path("repo").display().to_string(),
        files("site, name: other, branch: main"),
    );
    let specs = [
        spec("Repository", "other", &format!("endpoint: '{url}'")),
        spec("ResourceTemplate", "pinned", &format!("version: v1, {source}")),
        spec(
            "Environment",
            "a",
            &format!("resources: [pinned, {{name: follows, {source}}}]"),
        ),
    ];
    assert!(
        sandbox
            .write("all.yaml", specs.concat())
            .sync()
            .exits(1)
            .errors()
            .contains(&"not-granted".into())
    );
    sandbox
        .configure(&format!("repositories: {{'{url}': {{}}}}"))
        .sync()
        .exits(0);
    other.write("site/f", "two").commit();
    sandbox.json("sync").exits(0);
    assert_eq!(
        [
            sandbox.applied("a/pinned/f").unwrap(),
            sandbox.applied("a/follows/f").unwrap()
        ],
        ["one", "two"]
    );
    sandbox.run("validate").exits(0).says("not checked offline");
    other.git("branch -m main gone");
    assert_eq!(sandbox.json("sync").exits(1).errors(), ["missing-branch"]);
}

#[test]
fn another_root_waits_and_leaves_the_old_files_alone() {
    let sandbox = synced();
    sandbox
        .configure("files: {root: elsewhere}")
        .json("sync")
        .exits(3)
        .says("leads to another place");
    sandbox.json("sync --yes").exits(0);
    assert!(sandbox.path("elsewhere/default/a/app/f").exists() && sandbox.applied("a/app/f").is_some());
    sandbox.assert_settled();
}
