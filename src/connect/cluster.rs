use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::{Method, StatusCode, header};
use kube::config::{ExecInteractiveMode, KubeConfigOptions, Kubeconfig};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::base::text::causes;
use crate::base::{Diagnostic, Result};
use crate::config::{Config, DEFAULT_CONNECTION, KubernetesConnection};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The API server gives a request, with its webhooks, 34 seconds.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(40);
const THROTTLED_ATTEMPTS: usize = 5;

pub struct Cluster {
    client: kube::Client,
    permits: Semaphore,
    failed: AtomicBool,
    pub name: String,
    pub server: String,
    pub namespace: String,
    pub requests: usize,
}

pub struct Reply {
    pub status: StatusCode,
    pub body: Vec<u8>,
}

impl Cluster {
    pub(super) async fn connect(name: &str, config: &Config) -> Result<Self> {
        let failed = |cause: String| {
            Diagnostic::error("connection", format!("cannot set up the connection `{name}`: {cause}"))
                .help(format!("set KUBECONFIG, or `connections.{name}.kubernetes.kubeconfig` in the operator's file"))
        };
        let settings = match config.connections.get(name).map(|connection| connection.kubernetes.clone()) {
            Some(Some(settings)) => settings,
            _ if name == DEFAULT_CONNECTION => KubernetesConnection::default(),
            // Falling back to the default cluster would apply to the wrong one.
            Some(None) => return Err(failed("it has no `kubernetes` key".into())),
            None => return Err(super::no_connection(name)),
        };
        let mut kube = load(settings).await.map_err(failed)?;
        (kube.connect_timeout, kube.default_retry) = (Some(CONNECT_TIMEOUT), false);
        kube.auth_info.exec.iter_mut().for_each(|plugin| plugin.interactive_mode = Some(ExecInteractiveMode::Never));
        let (server, namespace) =
            (crate::config::without_credentials(&kube.cluster_url.to_string()), kube.default_namespace.clone());
        // A credential plugin runs here, and blocks. Its error holds its output, which may be a token.
        let built = timeout(REQUEST_TIMEOUT, tokio::task::spawn_blocking(move || kube::Client::try_from(kube))).await;
        let client = match built {
            Ok(Ok(Ok(client))) => client,
            Ok(Ok(Err(kube::Error::Auth(_)))) => {
                return Err(failed("its credential plugin or token file failed".into()));
            }
            Ok(Ok(Err(error))) => return Err(failed(causes(&error))),
            _ => return Err(failed("its credential plugin did not finish".into())),
        };
        let requests = config.concurrency.requests;
        Ok(Self {
            client,
            permits: Semaphore::new(requests),
            failed: AtomicBool::new(false),
            name: name.to_owned(),
            server,
            namespace,
            requests,
        })
    }

    pub(super) fn has_failed(&self) -> bool {
        self.failed.load(Ordering::Relaxed)
    }

    /// Any answer is `Ok`, whatever its status. `body` comes with its content type.
    pub async fn send(&self, method: Method, path: &str, accept: &str, body: Option<(&str, Vec<u8>)>) -> Result<Reply> {
        let mut attempt = 1;
        loop {
            let mut request = http::Request::builder().method(method.clone()).uri(path).header(header::ACCEPT, accept);
            request = request.header(header::USER_AGENT, concat!("trueup/", env!("CARGO_PKG_VERSION")));
            if let Some((content_type, _)) = &body {
                request = request.header(header::CONTENT_TYPE, *content_type);
            }
            let request = request.body(body.as_ref().map(|(_, bytes)| bytes.clone()).unwrap_or_default().into());
            let (reply, pause) = self.exchange(request.map_err(|error| self.unreachable(&error.to_string()))?).await?;
            if reply.status != StatusCode::TOO_MANY_REQUESTS || attempt == THROTTLED_ATTEMPTS {
                return Ok(reply);
            }
            tokio::time::sleep(pause).await;
            attempt += 1;
        }
    }

    async fn exchange(&self, request: http::Request<kube::client::Body>) -> Result<(Reply, Duration)> {
        let _permit = self.permits.acquire().await;
        let exchange = async {
            let (head, body) = self.client.send(request).await?.into_parts();
            let seconds =
                head.headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
            let reply = Reply { status: head.status, body: body.collect_bytes().await?.into() };
            Ok::<_, kube::Error>((reply, Duration::from_secs(seconds.unwrap_or(1).min(10))))
        };
        match timeout(REQUEST_TIMEOUT, exchange).await {
            Ok(Ok((reply, _))) if reply.status == StatusCode::UNAUTHORIZED => {
                Err(self.unreachable("it refused the credentials"))
            }
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(error)) if causes(&error).contains("auth exec") => {
                Err(self.unreachable("its credential plugin failed"))
            }
            Ok(Err(error)) => Err(self.unreachable(causes(&error).trim_start_matches("ServiceError: "))),
            Err(_) => Err(self.unreachable(&format!("no answer in {} s", REQUEST_TIMEOUT.as_secs()))),
        }
    }

    fn unreachable(&self, cause: &str) -> Diagnostic {
        self.failed.store(true, Ordering::Relaxed);
        Diagnostic::error("cluster-unreachable", format!("cannot reach the cluster at {}: {cause}", self.server))
            .help(format!("check that it is up, and the kubeconfig of the connection `{}`", self.name))
    }
}

async fn load(settings: KubernetesConnection) -> Result<kube::Config, String> {
    let in_pod = std::env::var_os("KUBECONFIG").is_none() && std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
    let file = match settings.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from) {
        Ok(file) => file,
        // Only with no kubeconfig at all: a broken one must not send its objects to the pod's own cluster.
        Err(_) if in_pod && settings.kubeconfig.is_none() && settings.context.is_none() => {
            return kube::Config::incluster().map_err(|error| causes(&error));
        }
        // The parser quotes the lines around a mistake, and they may hold a token.
        Err(error @ (kube::config::KubeconfigError::ReadConfig(..) | kube::config::KubeconfigError::FindPath)) => {
            return Err(error.to_string());
        }
        Err(_) => return Err("the kubeconfig is not valid; `kubectl config view` says why".into()),
    };
    let options = KubeConfigOptions { context: settings.context, ..KubeConfigOptions::default() };
    kube::Config::from_custom_kubeconfig(file, &options).await.map_err(|error| error.to_string())
}
