//! Turns a connection's Kubernetes settings into the configuration of a `kube` client.
//!
//! Every error here is a cause that is safe to show, because it quotes no credential.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kube::config::{ExecInteractiveMode, KubeConfigOptions, Kubeconfig, KubeconfigError};
use openssl::x509::X509;
use serde_json::json;

use super::read_secret;
use super::secret::read_optional_secret;
use crate::base::text::causes;
use crate::base::{Diagnostic, Secret};
use crate::model::config::{KubernetesConnection, Setting};

enum Source {
    Kubeconfig(Box<Kubeconfig>),
    /// The service account of the pod that trueup runs in.
    InCluster,
}

/// Loads the client configuration for a connection. `registered` is the kubeconfig, in JSON, of a cluster that an
/// environment has created.
pub async fn load(
    settings: &KubernetesConnection,
    registered: Option<&Secret<String>>,
) -> Result<kube::Config, String> {
    let source = match registered {
        Some(json) => {
            Source::Kubeconfig(serde_json::from_str(json.expose()).map_err(|_| "its kubeconfig is not valid")?)
        }
        None => find_source(settings)?,
    };
    let mut config = match source {
        Source::Kubeconfig(kubeconfig) => {
            let options = KubeConfigOptions {
                context: settings.context.clone(),
                ..KubeConfigOptions::default()
            };
            let loaded = kube::Config::from_custom_kubeconfig(*kubeconfig, &options).await;
            loaded.map_err(|error| error.to_string())?
        }
        Source::InCluster => kube::Config::incluster()
            .map_err(|error| format!("this is not a pod with a service account: {}", causes(&error)))?,
    };
    apply_overrides(settings, &mut config)?;
    Ok(config)
}

fn find_source(settings: &KubernetesConnection) -> Result<Source, String> {
    if settings.in_cluster {
        return Ok(Source::InCluster);
    }
    if let Some(url) = &settings.url {
        return Ok(Source::Kubeconfig(Box::new(kubeconfig_for_url(url, settings)?)));
    }
    let loaded = match &settings.kubeconfig {
        Some(path) => Kubeconfig::read_from(path),
        None => Kubeconfig::read(),
    };
    match loaded {
        Ok(kubeconfig) => Ok(Source::Kubeconfig(Box::new(kubeconfig))),
        // Only a missing kubeconfig falls back to the pod's service account. With a broken kubeconfig, that would send
        // objects to the wrong cluster.
        Err(error @ (KubeconfigError::ReadConfig(..) | KubeconfigError::FindPath)) => {
            if may_fall_back_to_pod(settings) {
                Ok(Source::InCluster)
            } else {
                Err(error.to_string())
            }
        }
        // The parser's message quotes the lines around a mistake, and they may contain a token.
        Err(_) => Err("the kubeconfig is not valid; `kubectl config view` says why".into()),
    }
}

fn may_fall_back_to_pod(settings: &KubernetesConnection) -> bool {
    let is_in_pod = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
    let asks_for_kubeconfig =
        std::env::var_os("KUBECONFIG").is_some() || settings.kubeconfig.is_some() || settings.context.is_some();
    is_in_pod && !asks_for_kubeconfig
}

/// Builds a kubeconfig for a connection that gives its server and its credentials directly.
fn kubeconfig_for_url(url: &str, settings: &KubernetesConnection) -> Result<Kubeconfig, String> {
    let token = read_optional_secret(&settings.token).map_err(message_of)?;
    let certificate = read_optional_secret(&settings.client_certificate).map_err(message_of)?;
    let key = read_optional_secret(&settings.client_key).map_err(message_of)?;
    let user = json!({
        "token": token,
        "client-certificate-data": certificate.map(|pem| STANDARD.encode(pem)),
        "client-key-data": key.map(|pem| STANDARD.encode(pem)),
    });
    let kubeconfig = json!({
        "current-context": "only",
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "clusters": [{"name": "only", "cluster": {"server": url}}],
        "users": [{"name": "only", "user": user}],
    });
    serde_json::from_value(kubeconfig).map_err(|_| "its settings cannot be used".into())
}

/// Applies the settings that take precedence over the kubeconfig.
fn apply_overrides(settings: &KubernetesConnection, config: &mut kube::Config) -> Result<(), String> {
    if let Some(file) = &settings.ca_file {
        config.root_cert = Some(read_certificates_as_der(file)?);
        config.root_cert_file = None;
    }
    if let Some(proxy) = &settings.proxy {
        let address = match proxy {
            Setting::Plain(address) => address.clone(),
            Setting::Secret(source) => read_secret(source).map_err(message_of)?.expose().clone(),
        };
        config.proxy_url = Some(address.parse().map_err(|_| "`proxy` is not an address")?);
    }
    if settings.insecure_skip_verify {
        config.accept_invalid_certs = true;
    }
    if let Some(namespace) = &settings.namespace {
        config.default_namespace = namespace.clone();
    }
    if let Some(plugin) = &mut config.auth_info.exec {
        plugin.interactive_mode = Some(ExecInteractiveMode::Never);
    }
    Ok(())
}

fn read_certificates_as_der(file: &Path) -> Result<Vec<Vec<u8>>, String> {
    let pem = std::fs::read(file).map_err(|error| format!("cannot read {}: {error}", file.display()))?;
    let certificates = X509::stack_from_pem(&pem).unwrap_or_default();
    if certificates.is_empty() {
        return Err(format!("{} holds no certificate", file.display()));
    }
    Ok(certificates
        .iter()
        .filter_map(|certificate| certificate.to_der().ok())
        .collect())
}

fn message_of(error: Diagnostic) -> String {
    error.message.clone()
}
