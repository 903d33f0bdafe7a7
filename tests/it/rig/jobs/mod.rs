//! Tests `kubernetes` agents against the API server and a mock node.

mod modules;
mod node;
mod tasks;

use std::fs;

use node::{Node, TRUEUP_IMAGE, text};

use super::containers::IMAGE;
use super::*;
use crate::tasks::{document, with_tasks};

const CANARY: &str = "canary-for-a-job";

/// This sandbox's agent `default` makes Jobs in a namespace of its own, with only the rights that the docs list.
struct Site {
    /// The node is the first field, so that its containers end before their folders are removed.
    node: Node,
    sandbox: Sandbox,
    namespace: String,
    /// Each site has a loopback address of its own, so that the gateway's port is still free after a restart.
    address: String,
}

impl Site {
    fn new() -> Self {
        let (sandbox, namespace) = (Sandbox::new(), unique("jobs"));
        let docs = include_str!("../../../../docs/agents.md");
        let role = docs
            .split("```")
            .find(|block| block.contains("kind: Role"))
            .unwrap()
            .trim_start_matches("yaml");
        let objects = [
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}),
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "daemon"}}),
            json!({
                "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding", "metadata": {"name": "daemon"},
                "roleRef": {"kind": "Role", "name": "trueup-jobs"}, "subjects": [{"kind": "ServiceAccount", "name": "daemon", "namespace": namespace}],
            }),
        ];
        let all = objects
            .iter()
            .map(|object| format!("---\n{object}\n"))
            .collect::<String>()
            + "---\n"
            + role;
        assert!(
            kubectl_with(
                &format!("create --validate=false -n {namespace} -f -"),
                &format!("# all\n{all}")
            )
            .status
            .success()
        );
        sandbox
            .set_env("KUBE_TOKEN", &kubectl(&format!("create token daemon -n {namespace}")))
            .set_env("PW", CANARY);
        let node = Node::start(&namespace, sandbox.world(""));
        eventually("the namespace is ready", || {
            let can = format!("auth can-i -n {namespace} create jobs --as system:serviceaccount:{namespace}:daemon");
            node.list("serviceaccounts").len() == 2 && kubectl_with(&can, "").status.success()
        });
        let address = format!(
            "127.{}.{}.{}",
            fastrand::u8(1..),
            fastrand::u8(..),
            fastrand::u8(1..255)
        );
        let site = Self {
            node,
            sandbox,
            namespace,
            address,
        };
        site.configure(json!({}), json!({}));
        site
    }

    /// Writes the config file. `agent` is merged into the agent's settings, and `more` into the whole file.
    fn configure(&self, agent: Value, more: Value) -> &Sandbox {
        let cluster =
            json!({"url": setting("RIG_KUBE_URL"), "caFile": setting("RIG_KUBE_CA"), "token": {"env": "KUBE_TOKEN"}});
        let mut own = json!({
            "connection": "cluster", "namespace": self.namespace, "image": TRUEUP_IMAGE,
            "nodeSelector": {"pool": "test"}, "volumes": [{"mountPath": "/world", "claim": "world"}],
        });
        json_patch::merge(&mut own, &agent);
        let mut all = json!({
            "gateway": {"listen": format!("{}:21471", self.address), "url": format!("http://{}:21471", self.address)},
            "connections": {"cluster": {"kubernetes": cluster}},
            "agents": {"default": {"kubernetes": own}},
            "secrets": {"pw": {"env": "PW"}},
        });
        json_patch::merge(&mut all, &more);
        self.sandbox.configure(
            &all.as_object()
                .unwrap()
                .iter()
                .map(|(key, value)| format!("{key}: {value}\n"))
                .collect::<String>(),
        )
    }

    /// Calls the gateway, and returns the HTTP status and the first line of the answer.
    fn call_gateway(&self, token: &str, call: Value) -> String {
        let mut curl = Command::new("curl");
        curl.args([
            "-sS",
            "--insecure",
            "--noproxy",
            "*",
            "-w",
            "%{http_code}",
            "-H",
            &format!("Authorization: Bearer {token}"),
        ]);
        output_of(curl.args([
            "--data-binary",
            &format!("{call}\n"),
            &format!("https://{}:21471/v1/call", self.address),
        ]))
    }

    #[track_caller]
    fn assert_clean(&self) {
        assert_eq!(self.node.list("jobs"), [Value::Null; 0]);
        eventually("pods and Secrets have gone", || {
            self.node.list("pods").is_empty() && self.node.list("secrets").is_empty()
        });
        let seen = self.node.seen();
        let in_cluster = format!("{:?} {:?} {}", seen.pods, seen.secrets, seen.logs);
        assert!(!in_cluster.contains(CANARY), "{in_cluster}");
        assert!(
            seen.secrets
                .iter()
                .all(|secret| !format!("{:?}", seen.pods).contains(&secret["token"]))
        );
        self.sandbox.assert_never_shown(CANARY);
    }
}
