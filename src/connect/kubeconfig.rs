//! A connection's settings to a client's.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kube::config::{ExecInteractiveMode, KubeConfigOptions, Kubeconfig, KubeconfigError};
use serde_json::json;

use super::read_secret;
use crate::base::Secret;
use crate::base::text::causes;
use crate::config::{KubernetesConnection, SecretRef, Setting};

/// The error is a cause that is safe to show.
pub async fn load(settings: &KubernetesConnection, made: Option<&Secret<String>>) -> Result<kube::Config, String> {
    let made = made.map(|text| {
        serde_json::from_str(text.expose()).map(Some).map_err(|_| "its kubeconfig is not valid".to_owned())
    });
    let mut config = match made.unwrap_or_else(|| file(settings))? {
        Some(file) => {
            let options = KubeConfigOptions { context: settings.context.clone(), ..KubeConfigOptions::default() };
            kube::Config::from_custom_kubeconfig(file, &options).await.map_err(|error| error.to_string())?
        }
        None => kube::Config::incluster()
            .map_err(|error| format!("this is not a pod with a service account: {}", causes(&error)))?,
    };
    if let Some(file) = &settings.ca_file {
        let pem = std::fs::read(file).map_err(|error| format!("cannot read {}: {error}", file.display()))?;
        let all = openssl::x509::X509::stack_from_pem(&pem).ok().filter(|all| !all.is_empty());
        let all = all.ok_or_else(|| format!("{} holds no certificate", file.display()))?;
        (config.root_cert, config.root_cert_file) = (Some(all.iter().flat_map(|one| one.to_der()).collect()), None);
    }
    if let Some(proxy) = &settings.proxy {
        let address = match proxy {
            Setting::Plain(address) => address.clone(),
            Setting::Secret(place) => secret(place)?,
        };
        config.proxy_url = Some(address.parse().map_err(|_| "`proxy` is not an address")?);
    }
    config.accept_invalid_certs |= settings.insecure_skip_verify;
    config.default_namespace = settings.namespace.clone().unwrap_or(config.default_namespace);
    config.auth_info.exec.iter_mut().for_each(|plugin| plugin.interactive_mode = Some(ExecInteractiveMode::Never));
    Ok(config)
}

/// `None` for the pod's own cluster.
fn file(settings: &KubernetesConnection) -> Result<Option<Kubeconfig>, String> {
    if settings.in_cluster {
        return Ok(None);
    }
    if let Some(url) = &settings.url {
        let pem = |place: &Option<SecretRef>| {
            place.as_ref().map(|place| secret(place).map(|pem| STANDARD.encode(pem))).transpose()
        };
        let user = json!({
            "token": settings.token.as_ref().map(secret).transpose()?,
            "client-certificate-data": pem(&settings.client_certificate)?,
            "client-key-data": pem(&settings.client_key)?,
        });
        let file = json!({
            "current-context": "only",
            "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
            "clusters": [{"name": "only", "cluster": {"server": url}}],
            "users": [{"name": "only", "user": user}],
        });
        return serde_json::from_value(file).map(Some).map_err(|_| "its settings cannot be used".into());
    }
    let in_pod = std::env::var_os("KUBECONFIG").is_none() && std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
    match settings.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from) {
        Ok(file) => Ok(Some(file)),
        // Only with no kubeconfig at all: a broken one must not send its objects to the pod's own cluster.
        Err(KubeconfigError::ReadConfig(..) | KubeconfigError::FindPath)
            if in_pod && settings.kubeconfig.is_none() && settings.context.is_none() =>
        {
            Ok(None)
        }
        Err(error @ (KubeconfigError::ReadConfig(..) | KubeconfigError::FindPath)) => Err(error.to_string()),
        // The parser quotes the lines around a mistake, and they may hold a token.
        Err(_) => Err("the kubeconfig is not valid; `kubectl config view` says why".into()),
    }
}

fn secret(place: &SecretRef) -> Result<String, String> {
    read_secret(place).map(|secret| secret.expose().clone()).map_err(|error| error.message.clone())
}
