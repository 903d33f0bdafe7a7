//! Mocks the Job controller, the scheduler and a kubelet, in one namespace of the real API server.
//! The mock knows only Kubernetes' objects, and nothing of what trueup does in a pod.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{JoinHandle, sleep};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::super::containers::{IMAGE, build_image, flags, program};
use super::super::*;

/// The node runs this image as the busybox image, with trueup and OpenTofu mounted in it.
pub const TRUEUP_IMAGE: &str = "localhost/trueup-with-tofu";

const TICK: Duration = Duration::from_millis(100);

pub struct Node {
    inner: Arc<Inner>,
    thread: Option<JoinHandle<()>>,
}

struct Inner {
    namespace: String,
    /// Every claim is bound to this folder.
    claimed: PathBuf,
    runtime: tokio::runtime::Runtime,
    client: kube::Client,
    is_stopping: AtomicBool,
    /// While this is set, an apply's Job gets no pod.
    is_slow_to_apply: AtomicBool,
    seen: Mutex<Seen>,
}

#[derive(Clone, Default)]
pub struct Seen {
    pub pods: Vec<Value>,
    /// This has each Secret's data, decoded.
    pub secrets: Vec<BTreeMap<String, String>>,
    /// This is everything that the containers have printed.
    pub logs: String,
}

impl Node {
    /// Starts a node whose only label is `pool: test`.
    pub fn start(namespace: &str, claimed: PathBuf) -> Self {
        build_image();
        open_to_all(&claimed);
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let client = runtime.block_on(async {
            let file = kube::config::Kubeconfig::read_from(kubeconfig()).unwrap();
            let mut config = kube::Config::from_custom_kubeconfig(file, &Default::default())
                .await
                .unwrap();
            config.proxy_url = None;
            kube::Client::try_from(config).unwrap()
        });
        let (namespace, (is_stopping, is_slow_to_apply, seen)) = (namespace.to_owned(), Default::default());
        let inner = Arc::new(Inner {
            namespace,
            claimed,
            runtime,
            client,
            is_stopping,
            is_slow_to_apply,
            seen,
        });
        let node = inner.clone();
        Self {
            inner,
            thread: Some(std::thread::spawn(move || node.control())),
        }
    }

    pub fn seen(&self) -> Seen {
        self.inner.seen.lock().unwrap().clone()
    }

    pub fn list(&self, plural: &str) -> Vec<Value> {
        items(&self.inner.ask("GET", plural, Value::Null).unwrap()["items"]).to_vec()
    }

    pub fn hold_applies(&self, holds: bool) {
        self.inner.is_slow_to_apply.store(holds, Ordering::Relaxed);
    }

    /// Runs a second pod for `job`, as a controller may when it has lost sight of the first. Returns when the second
    /// pod has ended.
    pub fn run_second_pod(&self, job: &Value) {
        self.inner.run_job(job);
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.inner.is_stopping.store(true, Ordering::Relaxed);
        let ended = self.thread.take().unwrap().join();
        assert!(ended.is_ok() || std::thread::panicking(), "the node failed");
    }
}

impl Inner {
    fn ask(&self, method: &str, path: &str, body: Value) -> Result<Value, String> {
        let root = if path.starts_with("jobs") {
            "/apis/batch/v1"
        } else {
            "/api/v1"
        };
        let kind = if method == "PATCH" {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let request = http::Request::builder()
            .method(method)
            .uri(format!("{root}/namespaces/{}/{path}", self.namespace));
        let body = if body.is_null() {
            Vec::new()
        } else {
            body.to_string().into_bytes()
        };
        let request = request.header("content-type", kind).body(body).unwrap();
        self.runtime
            .block_on(self.client.request(request))
            .map_err(|error| match error {
                kube::Error::Api(status) => status.message,
                other => panic!("{method} {path}: {other}"),
            })
    }

    fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::Relaxed)
    }

    fn control(&self) {
        let mut known = BTreeSet::new();
        std::thread::scope(|scope| {
            while !self.is_stopping() {
                for job in items(&self.ask("GET", "jobs", Value::Null).unwrap()["items"])
                    .iter()
                    .cloned()
                {
                    let is_held = self.is_slow_to_apply.load(Ordering::Relaxed) && is_apply(&job);
                    if !is_held && known.insert(job["metadata"]["uid"].to_string()) {
                        scope.spawn(move || self.run_job(&job));
                    }
                }
                sleep(TICK);
            }
        });
    }

    fn run_job(&self, job: &Value) {
        let (mut pod, about) = (job["spec"]["template"].clone(), &job["metadata"]);
        let (name, mut owner) = (
            unique(text(&about["name"])),
            json!({"apiVersion": "batch/v1", "kind": "Job", "name": about["name"], "uid": about["uid"]}),
        );
        (pod["metadata"]["name"], pod["metadata"]["ownerReferences"]) = (name.as_str().into(), json!([owner]));
        let fits = pod["spec"]["nodeSelector"]
            .as_object()
            .is_none_or(|all| all.iter().all(|(key, value)| key == "pool" && value == "test"));
        pod["spec"]["nodeName"] = fits.then_some("test-node").into();
        let pod = match self.ask("POST", "pods", pod) {
            Ok(pod) => pod,
            Err(why) => {
                owner["namespace"] = self.namespace.as_str().into();
                let event = json!({"metadata": {"name": name}, "involvedObject": owner, "type": "Warning", "reason": "FailedCreate", "message": why});
                return drop(self.ask("POST", "events", event));
            }
        };
        self.seen.lock().unwrap().pods.push(pod.clone());
        if !fits {
            let condition = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "0/1 nodes are available"});
            return self.report(&name, json!({"conditions": [condition]}));
        }
        self.run_pod(&name, &pod["spec"]);
        while self.is_wanted(&name) == Some(true) {
            sleep(TICK);
        }
        let _ = self.ask("DELETE", &format!("pods/{name}?gracePeriodSeconds=0"), Value::Null);
    }

    /// Returns `Some(false)` while the pod is being deleted with a grace period, and `None` once the pod is gone or the
    /// node is stopping.
    fn is_wanted(&self, pod: &str) -> Option<bool> {
        let pod = self
            .ask("GET", &format!("pods/{pod}"), Value::Null)
            .ok()
            .filter(|_| !self.is_stopping())?;
        // A forced delete marks the pod for a moment before it removes it.
        if pod["metadata"]["deletionGracePeriodSeconds"] == 0 {
            return None;
        }
        Some(pod["metadata"]["deletionTimestamp"].is_null())
    }

    fn report(&self, pod: &str, status: Value) {
        if let Err(why) = self.ask("PATCH", &format!("pods/{pod}/status"), json!({"status": status})) {
            assert!(why.contains("not found"), "{why}");
        }
    }

    fn run_pod(&self, name: &str, spec: &Value) -> Option<()> {
        let dir = tempfile::tempdir().unwrap();
        let volumes = items(&spec["volumes"])
            .iter()
            .map(|volume| Some((text(&volume["name"]), self.volume(name, volume, dir.path())?)));
        let volumes: BTreeMap<&str, PathBuf> = volumes.collect::<Option<_>>()?;
        for (key, phase) in [("initContainer", "Pending"), ("container", "Running")] {
            let [container] = items(&spec[format!("{key}s")]) else {
                panic!("this node runs one {key}")
            };
            let report = |phase: &str, state: Value| {
                let own = json!({"name": container["name"], "image": container["image"], "imageID": "", "ready": false, "restartCount": 0, "state": state});
                self.report(name, json!({"phase": phase, format!("{key}Statuses"): [own]}));
            };
            let image = text(&container["image"]);
            if ![IMAGE, TRUEUP_IMAGE].contains(&image)
                && !podman().args(["image", "exists", image]).status().unwrap().success()
            {
                let message = format!("Back-off pulling image \"{image}\"");
                report(
                    "Pending",
                    json!({"waiting": {"reason": "ImagePullBackOff", "message": message}}),
                );
                return None;
            }
            report(phase, json!({"running": {}}));
            let (code, log) = self.run_container(name, spec, container, &volumes, &dir.path().join("log"));
            self.seen.lock().unwrap().logs += &log;
            let phase = if code != 0 {
                "Failed"
            } else if phase == "Running" {
                "Succeeded"
            } else {
                phase
            };
            report(
                phase,
                json!({"terminated": {"exitCode": code, "message": (code != 0).then_some(log)}}),
            );
            (code == 0).then_some(())?;
        }
        Some(())
    }

    fn volume(&self, pod: &str, volume: &Value, dir: &Path) -> Option<PathBuf> {
        if volume["persistentVolumeClaim"].is_object() {
            return Some(self.claimed.clone());
        }
        // This node treats every ConfigMap as missing. A kubelet reports a missing ConfigMap only in an event.
        if let Some(name) = volume["configMap"]["name"].as_str() {
            let (about, why) = (
                json!({"kind": "Pod", "name": pod, "namespace": self.namespace}),
                format!("configmap {name:?} not found"),
            );
            let event = json!({"metadata": {"name": pod}, "involvedObject": about, "type": "Warning", "reason": "FailedMount", "message": why});
            self.ask("POST", "events", event).unwrap();
            return None;
        }
        let folder = dir.join(text(&volume["name"]));
        fs::create_dir(&folder).unwrap();
        open_to_all(&folder);
        let Some(name) = volume["secret"]["secretName"].as_str() else {
            return Some(folder);
        };
        let secret = loop {
            match self.ask("GET", &format!("secrets/{name}"), Value::Null) {
                Ok(secret) => break secret,
                Err(_) => self
                    .is_wanted(pod)
                    .filter(|is_wanted| *is_wanted)
                    .map(|_| sleep(TICK))?,
            }
        };
        let decode = |value: &Value| String::from_utf8(STANDARD.decode(text(value)).unwrap()).unwrap();
        let data: BTreeMap<String, String> = secret["data"]
            .as_object()
            .unwrap()
            .iter()
            .map(|(key, value)| (key.clone(), decode(value)))
            .collect();
        for item in items(&volume["secret"]["items"]) {
            let file = folder.join(text(&item["path"]));
            fs::write(&file, &data[text(&item["key"])]).unwrap();
            fs::set_permissions(file, Permissions::from_mode(0o644)).unwrap();
        }
        self.seen.lock().unwrap().secrets.push(data);
        Some(folder)
    }

    /// Runs a container, and returns its exit code and what it printed.
    fn run_container(
        &self,
        pod: &str,
        spec: &Value,
        container: &Value,
        volumes: &BTreeMap<&str, PathBuf>,
        log: &Path,
    ) -> (i32, String) {
        let (name, file) = (
            format!("{pod}-{}", text(&container["name"])),
            File::create(log).unwrap(),
        );
        let mut run = podman();
        // conmon leaves a file `oom` in its working folder.
        run.current_dir(log.parent().unwrap());
        run.args(["run", "--rm", "--name", &name])
            .args(arguments(spec, container, volumes));
        let mut child = run
            .stdin(Stdio::null())
            .stdout(file.try_clone().unwrap())
            .stderr(file)
            .spawn()
            .unwrap();
        let mut is_told = false;
        while child.try_wait().unwrap().is_none() {
            let signal = |signal: &str| {
                podman()
                    .args(["kill", "--signal", signal, &name])
                    .output()
                    .unwrap()
                    .status
                    .success()
            };
            match self.is_wanted(pod) {
                None => _ = signal("KILL"),
                Some(false) if !is_told => is_told = signal("TERM"),
                Some(_) => {}
            }
            sleep(TICK);
        }
        (
            child.wait().unwrap().code().unwrap_or(137),
            fs::read_to_string(log).unwrap(),
        )
    }
}

/// Returns the arguments of `podman run` for a container.
fn arguments(spec: &Value, container: &Value, volumes: &BTreeMap<&str, PathBuf>) -> Vec<String> {
    let (user, security, limits) = (
        &spec["securityContext"],
        &container["securityContext"],
        &container["resources"]["limits"],
    );
    let always = "--pull=never --network=host --http-proxy=false --ulimit=nofile=4096:4096 --ulimit=nproc=4096:4096";
    let mut all: Vec<String> = always.split(' ').map(str::to_owned).collect();
    all.push(format!("--user={}:{}", user["runAsUser"], user["runAsGroup"]));
    all.extend(
        items(&security["capabilities"]["drop"])
            .iter()
            .map(|name| format!("--cap-drop={}", text(name))),
    );
    all.extend((security["allowPrivilegeEscalation"] == false).then(|| "--security-opt=no-new-privileges".into()));
    all.extend((security["readOnlyRootFilesystem"] == true).then(|| "--read-only".into()));
    if let Some(memory) = limits["memory"].as_str().map(|memory| memory.trim_end_matches('i')) {
        all.extend([format!("--memory={memory}"), format!("--memory-swap={memory}")]);
    }
    let cores = |cpu: &str| {
        cpu.strip_suffix('m').map_or(cpu.to_owned(), |milli| {
            (milli.parse::<f64>().unwrap() / 1000.0).to_string()
        })
    };
    all.extend(limits["cpu"].as_str().map(|cpu| format!("--cpus={}", cores(cpu))));
    all.extend(
        items(&container["env"])
            .iter()
            .map(|one| format!("--env={}={}", text(&one["name"]), text(&one["value"]))),
    );
    for mount in items(&container["volumeMounts"]) {
        let volume = &volumes[text(&mount["name"])];
        let from = mount["subPath"]
            .as_str()
            .map_or(volume.clone(), |below| volume.join(below));
        let mode = if mount["readOnly"] == true { "ro" } else { "rw" };
        all.push(format!(
            "--volume={}:{}:{mode}",
            from.display(),
            text(&mount["mountPath"])
        ));
    }
    // The binary under test is not static, so it needs this machine's libraries.
    let libraries = ["/lib", "/lib64"].into_iter().filter(|dir| fs::exists(dir).unwrap());
    all.extend(libraries.map(|dir| format!("--volume={dir}:{dir}:ro")));
    let mut image = text(&container["image"]);
    if image == TRUEUP_IMAGE {
        image = IMAGE;
        all.push(format!(
            "--volume={}:/usr/local/bin/trueup:ro",
            env!("CARGO_BIN_EXE_trueup")
        ));
        all.push(format!(
            "--volume={}:/bin/tofu:ro",
            fs::canonicalize(program("tofu")).unwrap().display()
        ));
    }
    all.extend([format!("--entrypoint={}", container["command"]), image.to_owned()]);
    all
}

fn podman() -> Command {
    let mut command = Command::new("podman");
    command.args(flags());
    command
}

pub fn is_apply(job: &Value) -> bool {
    job["metadata"]["labels"]["trueup/apply"].is_string()
}

fn open_to_all(folder: &Path) {
    fs::set_permissions(folder, Permissions::from_mode(0o777)).unwrap();
}

pub fn text(json: &Value) -> &str {
    json.as_str().unwrap_or_default()
}

fn items(json: &Value) -> &[Value] {
    json.as_array().map_or(&[], Vec::as_slice)
}
