//! Tests the files in `deploy/`. The script `.ci/image` tests the static build and the image.

mod chart;
mod kubelet;
mod pid_one;
mod releases;

use std::fs;
use std::path::{Path, PathBuf};

use super::containers::{flags, podman, program};
use super::*;

const TRUEUP: &str = "/usr/local/bin/trueup";

fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn helm(sandbox: &Sandbox, arguments: &str) -> Out {
    let mut helm = Command::new("helm");
    helm.env("KUBECONFIG", kubeconfig())
        .env("HOME", sandbox.path("home"))
        .current_dir(sandbox.path(""));
    sandbox.start_program(helm.args(arguments.split(' '))).wait()
}

/// This read-only container has the binary under test, this machine's libraries and a busybox.
struct Container<'a> {
    sandbox: &'a Sandbox,
    name: String,
    process: Option<Running>,
}

impl<'a> Container<'a> {
    fn start(sandbox: &'a Sandbox, options: &[String], command: &[String]) -> Self {
        let (name, root) = (unique("trueup"), sandbox.path("root"));
        fs::create_dir_all(root.join("bin")).unwrap();
        fs::copy(program("busybox"), root.join("bin/busybox")).unwrap();
        for name in ["sh", "sleep", "ps", "kill"] {
            std::os::unix::fs::symlink("busybox", root.join("bin").join(name)).unwrap();
        }
        let libraries = ["/lib", "/lib64", "/usr/lib", "/usr/lib64"]
            .into_iter()
            .filter(|dir| Path::new(dir).exists());
        let mut run = Command::new("podman");
        // conmon may leave a file `oom` in its working folder.
        run.current_dir(sandbox.path(""));
        run.args(flags())
            .args(["run", "--rm", "--read-only", "--read-only-tmpfs=false", "--name", &name]);
        run.args([
            "--ulimit=nofile=4096:4096",
            "--ulimit=nproc=4096:4096",
            "--http-proxy=false",
        ]);
        run.args(libraries.map(|dir| format!("--volume={dir}:{dir}:ro")));
        run.arg(format!("--volume={}:{TRUEUP}:ro", env!("CARGO_BIN_EXE_trueup")));
        let process = sandbox.start_program(run.args(options).arg("--rootfs").arg(root).args(command));
        Self {
            sandbox,
            name,
            process: Some(process),
        }
    }

    fn log(&self) -> String {
        self.process.as_ref().unwrap().log()
    }

    #[track_caller]
    fn await_log(&self, text: &str) {
        eventually(text, || self.log().contains(text));
    }

    fn exec(&self, command: &str) -> Out {
        let mut exec = Command::new("podman");
        exec.current_dir(self.sandbox.path(""));
        self.sandbox
            .start_program(exec.args(flags()).args(["exec", &self.name]).args(command.split(' ')))
            .wait()
    }

    fn signal(&self, signal: &str) {
        podman(&format!("kill --signal {signal} {}", self.name));
    }

    fn wait(mut self) -> Out {
        self.process.take().unwrap().wait()
    }
}

impl Drop for Container<'_> {
    fn drop(&mut self) {
        let _ = Command::new("podman")
            .args(flags())
            .args(["rm", "--force", "--time=0", &self.name])
            .output();
    }
}
