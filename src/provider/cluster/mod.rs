//! The `system` provider's cluster, which builds a kubeconfig from other resources' outputs.
//!
//! Later resources deploy to that cluster. The kubeconfig has only an address and credentials.

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use super::single::{self, SingleItem};
use super::{Provider, ResourceContext, Session};
use crate::base::json::{self, items, text};
use crate::base::{Code, Diagnostic, Digest, Json, Limits, Result, Value, yaml};
use crate::model::plan::{Action, Change, Goal, Inputs, ItemState, MaskedDiff, Outputs, Rendered, Stop};
use crate::model::source::{Capabilities, gather};
use crate::model::spec::{ClusterOptions, DriftMode};
use crate::provider::{NoTooling, Registration};

const NAME: &str = "cluster";

/// The keys that a kubeconfig's cluster and user may have. With any other key, a repository could make the daemon read
/// a file, run a program or skip a check.
const CLUSTER_KEYS: [&str; 3] = ["server", "certificate-authority-data", "tls-server-name"];
const USER_KEYS: [&str; 3] = ["token", "client-certificate-data", "client-key-data"];

pub static REGISTRATION: Registration = Registration {
    provider: &Cluster,
    tooling: &NoTooling,
    capabilities: Capabilities {
        is_stateful: false,
        shares_items: false,
        applies_objects: false,
        runs_module: false,
        keeps_state_file: false,
        provides_cluster: true,
        uses_connection: false,
        needs_source: false,
        source_settings: gather::SourceSettings::none,
        gather: gather::nothing,
        accepts_include: |_| false,
        is_validated_with_values: false,
        default_drift_mode: DriftMode::Repair,
    },
};

pub struct Cluster;

#[async_trait]
impl Provider for Cluster {
    async fn render(&self, _: &Inputs, _: Option<&Rendered>, _: &ResourceContext) -> Result<Rendered, Stop> {
        Ok(Rendered::default())
    }

    async fn open(&self, inputs: &Inputs, _: Rendered, cx: ResourceContext) -> Result<Box<dyn Session>, Stop> {
        let options = inputs
            .options()?
            .system
            .and_then(|system| system.cluster)
            .unwrap_or_default();
        let KubeconfigParts { cluster, user } = match &options.kubeconfig {
            Some(kubeconfig) => current_context(kubeconfig, &cx.tools.config.limits)?,
            None => from_options(options),
        };
        cx.redactor.learn_json(&user);
        let server = text(&cluster["server"]).to_owned();
        if !url::Url::parse(&server).is_ok_and(|url| url.scheme().starts_with("http") && url.password().is_none()) {
            return Err(invalid("its server is not an http(s) address", "correct `server`").into());
        }
        cx.tools
            .connections
            .check_secret_hosts(&server, &user.to_string(), &inputs.scope)?;
        let kubeconfig = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": NAME,
            "contexts": [{"name": NAME, "context": {"cluster": NAME, "user": NAME}}],
            "clusters": [{"name": NAME, "cluster": cluster}],
            "users": [{"name": NAME, "user": user}],
        });
        Ok(single::session(
            ClusterAccess {
                server,
                kubeconfig: kubeconfig.to_string(),
            },
            cx,
        ))
    }
}

/// The `cluster` and `user` entries of a kubeconfig.
struct KubeconfigParts {
    cluster: Json,
    user: Json,
}

fn from_options(options: ClusterOptions) -> KubeconfigParts {
    let mut cluster = json!({"server": options.server, "certificate-authority-data": options.ca_cert.map(encode_pem)});
    let mut user = json!({
        "token": options.token,
        "client-certificate-data": options.client_certificate.map(encode_pem),
        "client-key-data": options.client_key.map(encode_pem),
    });
    json::drop_unset(&mut cluster, &[]);
    json::drop_unset(&mut user, &[]);
    KubeconfigParts { cluster, user }
}

/// Encodes plain PEM in base64, which a kubeconfig needs. Some modules output base64 already, and others output plain
/// PEM.
fn encode_pem(text: String) -> String {
    if text.contains("-----BEGIN") {
        STANDARD.encode(text)
    } else {
        text
    }
}

/// Returns the cluster and the user of a kubeconfig's current context. The errors quote nothing from the kubeconfig,
/// since it contains credentials.
fn current_context(kubeconfig: &str, limits: &Limits) -> Result<KubeconfigParts> {
    let documents = yaml::parse(kubeconfig, limits).unwrap_or_default();
    let Some(Ok(root)) = documents.first().map(|document| document.to_json()) else {
        return Err(invalid("its kubeconfig is not YAML", "`kubectl config view` says why"));
    };
    let context = find_entry(&root, "context", &root["current-context"])?;
    let cluster = find_entry(&root, "cluster", &context["cluster"])?;
    let user = find_entry(&root, "user", &context["user"])?;
    Ok(KubeconfigParts {
        cluster: check_keys(cluster, &CLUSTER_KEYS)?,
        user: check_keys(user, &USER_KEYS)?,
    })
}

/// Returns the context, cluster or user of this name.
fn find_entry(kubeconfig: &Json, kind: &str, name: &Json) -> Result<Json> {
    match items(&kubeconfig[format!("{kind}s")])
        .iter()
        .find(|entry| entry["name"] == *name)
    {
        Some(entry) if entry[kind].is_object() => Ok(entry[kind].clone()),
        _ => Err(invalid(
            &format!("its kubeconfig has no current {kind}"),
            "set `current-context`",
        )),
    }
}

/// Returns the entry without its extensions and its empty values. Fails if any other key is not allowed.
fn check_keys(mut entry: Json, allowed: &[&str]) -> Result<Json> {
    json::remove(&mut entry, &["extensions"]);
    json::drop_unset(&mut entry, &[]);
    let mut keys = entry.as_object().into_iter().flat_map(|map| map.keys());
    if let Some(key) = keys.find(|key| !allowed.contains(&key.as_str())) {
        let help = "give a token, or a certificate and its key, in the text itself";
        return Err(invalid(&format!("its kubeconfig has `{key}`"), help));
    }
    Ok(entry)
}

fn invalid(why: &str, help: &str) -> Diagnostic {
    Diagnostic::error(Code::InvalidValue, format!("the cluster cannot be used: {why}")).help(help)
}

struct ClusterAccess {
    server: String,
    kubeconfig: String,
}

impl SingleItem for ClusterAccess {
    const REALM: &str = NAME;

    fn digest(&self) -> Digest {
        Digest::of(&self.kubeconfig)
    }

    fn change(&mut self, goal: &Goal, owned: &ItemState, cx: &ResourceContext) -> Result<Option<Change>, Stop> {
        let (action, note) = match (goal, owned.applied_digest) {
            (Goal::Remove(_), _) => (Action::Delete, "trueup forgets how to reach"),
            (_, Some(sent)) if sent == self.digest() => return Ok(None),
            (_, Some(_)) => (Action::Update, "a new address or credential, for"),
            (_, None) => (Action::Create, "a target at"),
        };
        let diff = MaskedDiff::default().with_note(&format!("{note} {}", self.server), &cx.redactor);
        Ok(Some(Change::new(action, NAME, diff, self.digest())))
    }

    fn outputs(&self) -> Outputs {
        let kubeconfig = Value::from(&*self.kubeconfig).secret_if(true);
        Outputs::from([
            ("server".into(), Value::from(&*self.server)),
            ("kubeconfig".into(), kubeconfig),
        ])
    }
}
