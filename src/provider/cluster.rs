//! `system` cluster: other resources' outputs to a kubeconfig, which holds nothing but an address and credentials.

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use super::single::{Subject, session};
use super::{Cx, Provider, Session};
use crate::base::json::{items, text};
use crate::base::{Diagnostic, Digest, Json, Limits, Result, Value};
use crate::plan::{Action, Change, Goal, Inputs, MaskedDiff, Outputs, Owned, Rendered, Stop};
use crate::spec::ClusterOptions;

const NAME: &str = "cluster";

/// Any other key would have the daemon read a file, run a program or skip a check for the repository.
const CLUSTER_KEYS: [&str; 3] = ["server", "certificate-authority-data", "tls-server-name"];
const USER_KEYS: [&str; 3] = ["token", "client-certificate-data", "client-key-data"];

pub struct Cluster;

#[async_trait]
impl Provider for Cluster {
    async fn render(&self, _: &Inputs, _: Option<&Rendered>, _: &Cx) -> Result<Rendered, Stop> {
        Ok(Rendered::default())
    }

    async fn open(&self, inputs: &Inputs, _: Rendered, cx: Cx) -> Result<Box<dyn Session>, Stop> {
        let options = inputs.options()?.system.and_then(|system| system.cluster).unwrap_or_default();
        let (cluster, user) = match &options.kubeconfig {
            Some(file) => current_context(file, &cx.tools.config.limits)?,
            None => from_parts(options),
        };
        cx.redactor.learn_json(&user);
        let server = text(&cluster["server"]).to_owned();
        if !url::Url::parse(&server).is_ok_and(|url| url.scheme().starts_with("http") && url.password().is_none()) {
            return Err(invalid("its server is not an http(s) address", "correct `server`").into());
        }
        cx.tools.connections.check_sending(&server, &user.to_string(), &inputs.scope)?;
        let kubeconfig = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": NAME,
            "contexts": [{"name": NAME, "context": {"cluster": NAME, "user": NAME}}],
            "clusters": [{"name": NAME, "cluster": cluster}],
            "users": [{"name": NAME, "user": user}],
        });
        Ok(session(Access { server, kubeconfig: kubeconfig.to_string() }, cx))
    }
}

fn from_parts(options: ClusterOptions) -> (Json, Json) {
    let encoded =
        |pem: Option<String>| pem.map(|pem| if pem.contains("-----BEGIN") { STANDARD.encode(pem) } else { pem });
    let mut cluster = json!({"server": options.server, "certificate-authority-data": encoded(options.ca_cert)});
    let mut user = json!({
        "token": options.token,
        "client-certificate-data": encoded(options.client_certificate),
        "client-key-data": encoded(options.client_key),
    });
    [&mut cluster, &mut user].into_iter().for_each(|part| crate::base::json::drop_unset(part, &[]));
    (cluster, user)
}

/// The cluster and the user. Errors quote nothing, since the text holds credentials.
fn current_context(file: &str, limits: &Limits) -> Result<(Json, Json)> {
    let parsed = crate::yaml::parse(file, limits).ok().and_then(|documents| documents.first()?.to_json().ok());
    let root = parsed.ok_or_else(|| invalid("its kubeconfig is not YAML", "`kubectl config view` says why"))?;
    let named = |kind: &str, name: &Json| {
        let found =
            items(&root[format!("{kind}s")]).iter().find(|one| one["name"] == *name).map(|one| one[kind].clone());
        found
            .filter(Json::is_object)
            .ok_or_else(|| invalid(&format!("its kubeconfig has no current {kind}"), "set `current-context`"))
    };
    let context = named("context", &root["current-context"])?;
    let (mut cluster, mut user) = (named("cluster", &context["cluster"])?, named("user", &context["user"])?);
    for (part, allowed) in [(&mut cluster, CLUSTER_KEYS), (&mut user, USER_KEYS)] {
        crate::base::json::remove(part, &["extensions"]);
        crate::base::json::drop_unset(part, &[]);
        if let Some(key) =
            part.as_object().into_iter().flat_map(|map| map.keys()).find(|key| !allowed.contains(&key.as_str()))
        {
            return Err(invalid(
                &format!("its kubeconfig has `{key}`"),
                "give a token, or a certificate and its key, in the text itself",
            ));
        }
    }
    Ok((cluster, user))
}

fn invalid(why: &str, help: &str) -> Diagnostic {
    Diagnostic::error("invalid-value", format!("the cluster cannot be used: {why}")).help(help)
}

struct Access {
    server: String,
    kubeconfig: String,
}

impl Subject for Access {
    const REALM: &str = NAME;

    fn digest(&self) -> Digest {
        Digest::of(&self.kubeconfig)
    }

    fn change(&mut self, goal: &Goal, owned: &Owned, cx: &Cx) -> Result<Option<Change>, Stop> {
        let (action, note) = match (goal, owned.sent) {
            (Goal::Remove(_), _) => (Action::Delete, "trueup forgets how to reach"),
            (_, Some(sent)) if sent == self.digest() => return Ok(None),
            (_, Some(_)) => (Action::Update, "a new address or credential, for"),
            (_, None) => (Action::Create, "a target at"),
        };
        let diff = MaskedDiff::default().noted(&format!("{note} {}", self.server), &cx.redactor);
        Ok(Some(Change::new(action, NAME, diff, self.digest())))
    }

    fn outputs(&self) -> Outputs {
        let kubeconfig = Value::from(&*self.kubeconfig).secret_if(true);
        Outputs::from([("server".into(), Value::from(&*self.server)), ("kubeconfig".into(), kubeconfig)])
    }
}
