//! Tests what happens when the disk under the state folder or the work folder fills up.

use std::path::PathBuf;

use super::*;

const IN_NAMESPACE: &str = "FAULT_IN_NAMESPACE";
const PAGE: u64 = 4096;

/// Runs the calling test again in a mount namespace, where it may mount and no mount outlives it.
fn in_namespace(test: impl FnOnce()) {
    if std::env::var_os(IN_NAMESPACE).is_some() {
        return test();
    }
    let mut again = Command::new("unshare");
    again
        .args(["--map-root-user", "--mount"])
        .arg(std::env::current_exe().unwrap())
        .env(IN_NAMESPACE, "1");
    let output = again
        .args(["--include-ignored", "--exact", std::thread::current().name().unwrap()])
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(
        printed.contains("ok. 1 passed"),
        "{printed}{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

struct Disk(PathBuf);

impl Disk {
    fn mount(sandbox: &Sandbox) -> Self {
        let disk = Self(sandbox.path("disk"));
        fs::create_dir(&disk.0).unwrap();
        output_of(
            Command::new("mount")
                .args(["-t", "tmpfs", "-o", "size=16m", "tmpfs"])
                .arg(&disk.0),
        );
        disk
    }

    /// Puts the state folder on a new disk. The key and the work folder are beside the state folder, and so on that
    /// disk too.
    fn under_state(sandbox: &Sandbox) -> Self {
        let disk = Self::mount(sandbox);
        fs::create_dir(disk.0.join("state")).unwrap();
        std::os::unix::fs::symlink("disk/state", sandbox.path("state")).unwrap();
        disk
    }

    fn fill(&self, pages_left: u64) {
        let mut ballast = fs::File::create(self.0.join("ballast")).unwrap();
        let error = std::io::copy(&mut std::io::repeat(0), &mut ballast).unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
        ballast
            .set_len(ballast.metadata().unwrap().len() - pages_left * PAGE)
            .unwrap();
    }

    fn free(&self) {
        fs::remove_file(self.0.join("ballast")).unwrap();
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).output();
    }
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_store_with_no_room_stops_applies_and_has_recorded_all_that_was_made() {
    in_namespace(|| {
        for (messages, has_begun) in [(0, false), (25, true)] {
            let ((sandbox, namespace), proxy) = (cluster(), Proxy::to(&setting("RIG_KUBE_URL")));
            let (disk, connection) = (Disk::under_state(&sandbox), through(&sandbox, &proxy));
            sandbox.configure(&format!(
                "connections: {{default: {connection}}}\nconcurrency: {{requests: 2}}"
            ));
            let many: String = (0..40).map(|number| config(&format!("new-{number}"), "1")).collect();
            sandbox
                .write("a.yaml", unguarded("a", &namespace, ""))
                .write("a/all.yaml", many)
                .commit();
            proxy.set_after(messages, Link::Hanging);
            let daemon = sandbox.serve();
            eventually("the run is under way", || proxy.link() == Link::Hanging);
            disk.fill(0);
            proxy.set(Link::Up);
            assert_ne!(await_status(&sandbox, "free space").exits(1).states(), ["a success"]);
            let made = objects(&namespace);
            assert_eq!(!made.is_empty(), has_begun);

            // The same daemon goes on, and knows of every object that it made.
            sandbox.write("a/all.yaml", manifests("last=1")).commit();
            disk.free();
            eventually("it has recovered", || sandbox.json("sync").code == 0);
            assert_eq!(values(&namespace), ["last=1"]);
            daemon.stop().exits(0);
            sandbox.assert_settled();
        }
    });
}

#[test]
#[ignore = "needs user namespaces: tests/run"]
fn a_fetch_or_a_start_with_no_room_says_so_and_works_once_there_is() {
    in_namespace(|| {
        let sandbox = Sandbox::new();
        let disk = Disk::under_state(&sandbox);
        sandbox
            .configure("files: {root: files}")
            .write("a.yaml", files_env("a", "app", ""))
            .write("app/f", "")
            .commit();
        let daemon = sandbox.serve();
        sandbox.json("status --wait").exits(0);
        daemon.stop().exits(0);
        let daemon = sandbox.serve();
        // The pack, its index and the ref each take one page of the disk.
        for pages in 0..3 {
            sandbox.json("status --wait").exits(0);
            disk.fill(pages);
            let out = sandbox
                .write("app/f", pages.to_string())
                .sync()
                .exits(1)
                .says("free space");
            // The environment fails too if its run finds the disk full.
            assert!(["a held", "a failed"].contains(&out.states()[0].as_str()));
            disk.free();
            sandbox.json("sync").exits(0);
            assert_eq!(sandbox.applied("a/app/f").unwrap(), pages.to_string());
        }
        daemon.stop().exits(0);
        disk.fill(0);
        sandbox.write("app/f", "last").sync().exits(1).says("free space");
        disk.free();
        assert_eq!(sandbox.json("sync").exits(0).changes(), ["update f"]);
    });
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn objects_that_helm_had_no_room_to_print_are_not_pruned() {
    in_namespace(|| {
        let (sandbox, namespace) = cluster();
        let disk = Disk::mount(&sandbox);
        let object =
            "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: c{{ . }} }\ndata:\n  k: {{ repeat 50000 \"x\" }}";
        sandbox
            .configure("work: disk/work")
            .write("a.yaml", unguarded("a", &namespace, ""));
        sandbox.write(
            "a/templates/all.yaml",
            ["{{ range until 6 }}", "---", object, "{{ end }}"].join("\n"),
        );
        sandbox
            .write("a/Chart.yaml", "{apiVersion: v2, name: chart, version: 1.0.0}")
            .sync()
            .exits(0);
        let before = objects(&namespace);
        disk.fill(30);
        let out = sandbox.edit("a/Chart.yaml", "1.0.0", "1.0.1").sync();
        assert!(objects(&namespace) == before, "{:?}", out.changes());
        out.exits(1).says("the work folder's disk is full");
        disk.free();
        sandbox.assert_settled();
    });
}

/// OpenTofu begins `second` only once the disk is full, so not even OpenTofu's output records that resource.
#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn what_opentofu_made_and_had_no_room_to_record_is_listed_and_not_made_again_unasked() {
    in_namespace(|| {
        let sandbox = with_tofu(Sandbox::new());
        let (disk, go) = (Disk::under_state(&sandbox), sandbox.world("go"));
        sandbox.sync().exits(0);
        declare_things(
            &sandbox,
            ["first"],
            &format!("until [ -e {} ]; do sleep 0.05; done; seq 50", go.display()),
        );
        let second = format!(
            "resource \"terraform_data\" \"second\" {{\n depends_on = [terraform_data.thing]\n \
             provisioner \"local-exec\" {{ command = \"echo made >> {}\" }}\n}}\n",
            sandbox.world("things/second").display()
        );
        sandbox.write("module/second.tf", second).commit();
        let daemon = sandbox.serve();
        eventually("the apply is under way", || things(&sandbox) == ["first"]);
        disk.fill(0);
        fs::write(go, "").unwrap();
        sandbox.json("status --wait").exits(1).says("free space");
        daemon.stop().exits(0);
        disk.free();
        let held = sandbox
            .json("sync --yes")
            .exits(1)
            .says("terraform_data.second may have been created");
        assert_eq!(held.states(), ["infra held"]);
        assert_eq!(things(&sandbox), ["first", "second"]);
    });
}
