//! Runs a Deployment's pod under podman as a kubelet would, with its user, volumes, variables and service account.

use base64::Engine;

use super::*;

const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

pub struct Pod<'a> {
    pub container: Container<'a>,
    namespace: String,
    spec: Value,
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

impl<'a> Pod<'a> {
    pub fn start(sandbox: &'a Sandbox, namespace: &str, deployment: &str) -> Self {
        let spec = live(namespace, &format!("deployment/{deployment}"))["spec"]["template"]["spec"].clone();
        let (container, user) = (&spec["containers"][0], &spec["securityContext"]);
        assert_eq!(container["securityContext"]["readOnlyRootFilesystem"], true);
        let mut options = ["--network=host", "--cap-drop=ALL"].map(str::to_owned).to_vec();
        options.push(format!("--user={}:{}", user["runAsUser"], user["runAsGroup"]));
        options.extend(
            list(&container["env"])
                .iter()
                .map(|one| format!("--env={}={}", text(&one["name"]), text(&one["value"]))),
        );
        for mount in list(&container["volumeMounts"]) {
            assert!(mount["subPath"].is_null(), "a subPath is never updated: {mount}");
            let volume = list(&spec["volumes"])
                .iter()
                .find(|volume| volume["name"] == mount["name"])
                .unwrap();
            let path = text(&mount["mountPath"]);
            options.push(match project(sandbox, namespace, volume) {
                Some(dir) => format!("--volume={}:{path}:ro", dir.display()),
                None => format!("--tmpfs={path}:mode=1777"),
            });
        }
        if spec["automountServiceAccountToken"] == true {
            let token = kubectl(&format!(
                "create token -n {namespace} {}",
                text(&spec["serviceAccountName"])
            ));
            let authority = fs::read_to_string(setting("RIG_KUBE_CA")).unwrap();
            let files = [
                ("token", token),
                ("ca.crt", authority),
                ("namespace", namespace.to_owned()),
            ];
            publish(
                &sandbox.path("account"),
                files.map(|(name, content)| (name.to_owned(), content)),
            );
            options.push(format!("--volume={}:{ACCOUNT}:ro", sandbox.path("account").display()));
        }
        let server = url::Url::parse(&setting("RIG_KUBE_URL")).unwrap();
        options.push(format!("--env=KUBERNETES_SERVICE_HOST={}", server.host_str().unwrap()));
        options.push(format!("--env=KUBERNETES_SERVICE_PORT={}", server.port().unwrap()));
        // The pod shares this machine's network, so the daemon must listen only on loopback.
        let command = list(&container["command"])
            .iter()
            .chain(list(&container["args"]))
            .map(text);
        let command: Vec<String> = command.chain(["--listen=127.0.0.1:0".to_owned()]).collect();
        Self {
            container: Container::start(sandbox, &options, &command),
            namespace: namespace.to_owned(),
            spec,
        }
    }

    pub fn update_volumes(&self) {
        list(&self.spec["volumes"])
            .iter()
            .for_each(|volume| _ = project(self.container.sandbox, &self.namespace, volume));
    }

    pub fn passes(&self, probe: &str) -> bool {
        let request = &self.spec["containers"][0][probe]["httpGet"];
        self.get(&text(&request["scheme"]), &text(&request["path"]), "")
    }

    /// Sends the daemon a GET request, and returns whether it succeeds.
    pub fn get(&self, scheme: &str, path: &str, token: &str) -> bool {
        let log = self.container.log();
        let Some(address) = regex::Regex::new(r"listening on \w+://([\d.:]+)")
            .unwrap()
            .captures(&log)
        else {
            return false;
        };
        let mut curl = Command::new("curl");
        curl.args(["-fsk", "--noproxy", "*", &format!("{scheme}://{}{path}", &address[1])]);
        curl.args(
            (!token.is_empty())
                .then_some(["--oauth2-bearer", token])
                .into_iter()
                .flatten(),
        );
        curl.output().unwrap().status.success()
    }
}

/// Writes a ConfigMap's or Secret's files, and returns their folder. Returns `None` for a volume that starts empty.
fn project(sandbox: &Sandbox, namespace: &str, volume: &Value) -> Option<PathBuf> {
    if let Some(claim) = volume["persistentVolumeClaim"]["claimName"].as_str() {
        assert!(
            !live(namespace, &format!("pvc/{claim}")).is_null(),
            "there is no claim {claim}"
        );
    }
    let secret = volume["secret"]["secretName"]
        .as_str()
        .map(|name| format!("secret/{name}"));
    let object = live(
        namespace,
        &secret.or(volume["configMap"]["name"].as_str().map(|name| format!("cm/{name}")))?,
    );
    let content = |value: &Value| match object["kind"].as_str() {
        Some("Secret") => String::from_utf8(base64::prelude::BASE64_STANDARD.decode(text(value)).unwrap()).unwrap(),
        _ => text(value),
    };
    let dir = sandbox.path("volumes").join(text(&volume["name"]));
    publish(
        &dir,
        object["data"]
            .as_object()
            .unwrap()
            .iter()
            .map(|(name, value)| (name.clone(), content(value))),
    );
    Some(dir)
}

/// Updates a volume's files as a kubelet does. Each file is a link through `..data`, which one rename points at a new
/// folder. The old folder is then removed.
fn publish(dir: &Path, files: impl IntoIterator<Item = (String, String)>) {
    let (new, old) = (unique("..version"), fs::canonicalize(dir.join("..data")));
    fs::create_dir_all(dir.join(&new)).unwrap();
    for (name, content) in files {
        fs::write(dir.join(&new).join(&name), content).unwrap();
        let _ = std::os::unix::fs::symlink(Path::new("..data").join(&name), dir.join(&name));
    }
    std::os::unix::fs::symlink(&new, dir.join("..next")).unwrap();
    fs::rename(dir.join("..next"), dir.join("..data")).unwrap();
    old.into_iter().for_each(|old| fs::remove_dir_all(old).unwrap());
}
