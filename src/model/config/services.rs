//! The keys of a connection to OpenStack, Rancher or HCP Terraform, and the checks on every kind of connection.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::address::is_plain_address;
use super::check::{Checked, refuse};
use super::{Connection, KubernetesConnection, SecretRef};

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct OpenStackConnection {
    pub auth_url: Option<String>,
    pub username: Option<String>,
    pub password: Option<SecretRef>,
    /// A Rackspace API key.
    pub api_key: Option<SecretRef>,
    pub application_credential: Option<ApplicationCredential>,
    pub project: Option<String>,
    pub project_id: Option<String>,
    pub user_domain: Option<String>,
    pub project_domain: Option<String>,
    pub region: Option<String>,
    pub interface: Option<Interface>,
    /// Heat's address, to be used instead of the one in Keystone's catalog.
    pub endpoint: Option<String>,
    pub ca_file: Option<PathBuf>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ApplicationCredential {
    pub id: String,
    pub secret: SecretRef,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Interface {
    #[default]
    Public,
    Internal,
    Admin,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RancherConnection {
    pub url: String,
    pub token: SecretRef,
    pub ca_file: Option<PathBuf>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct HcpConnection {
    #[serde(default = "default_hcp_url")]
    pub url: String,
    pub organization: String,
    pub token: SecretRef,
    pub ca_file: Option<PathBuf>,
}

fn default_hcp_url() -> String {
    "https://app.terraform.io".into()
}

impl OpenStackConnection {
    pub fn uses_identity_v2(&self) -> bool {
        self.api_key.is_some()
            || self
                .auth_url
                .as_ref()
                .is_some_and(|url| url.trim_end_matches('/').ends_with("/v2.0"))
    }

    fn check(&self, pointer: &str) -> Checked {
        let fail = |message, help| refuse(pointer, message, help);
        let has_password = self.password.is_some();
        let has_api_key = self.api_key.is_some();
        let has_application_credential = self.application_credential.is_some();
        let has_project = self.project.is_some() || self.project_id.is_some();
        let has_domain = self.user_domain.is_some() || self.project_domain.is_some();
        let names_account = self.username.is_some() || has_project || has_domain;

        let credentials = count_true([has_password, has_api_key, has_application_credential]);
        if credentials > 1 {
            return fail(
                "these keys name several credentials",
                "keep one of `password`, `apiKey` and `applicationCredential`",
            );
        }
        if credentials == 0 && (self.auth_url.is_some() || names_account || self.endpoint.is_none()) {
            let help = "give `password`, `apiKey` or `applicationCredential`; or `endpoint` alone";
            return fail("there is nothing to log in with", help);
        }
        if credentials == 1 && !has_api_key && self.auth_url.is_none() {
            return fail("`authUrl` is missing", "give Keystone's address");
        }
        if has_application_credential && names_account {
            return fail(
                "an application credential has its own user and project",
                "remove the keys that name them",
            );
        }
        if credentials == 1 && !has_application_credential && self.username.is_none() {
            return fail("`username` is missing", "add it");
        }
        let has_exactly_one_project = self.project.is_some() != self.project_id.is_some();
        if has_password && !self.uses_identity_v2() && !has_exactly_one_project {
            return fail("a password needs a project", "give one of `project` and `projectId`");
        }
        if self.uses_identity_v2() && (has_domain || has_application_credential) {
            return fail(
                "identity v2 has no domains or application credentials",
                "remove those keys",
            );
        }
        if self.endpoint.is_some() && (self.region.is_some() || self.interface.is_some()) {
            return fail(
                "with `endpoint` the catalog is not used",
                "remove `region` and `interface`, or `endpoint`",
            );
        }
        Ok(())
    }
}

/// Checks one connection, which is at `pointer` in the config file.
pub(super) fn check(connection: &Connection, pointer: &str) -> Checked {
    if let Some(cluster) = &connection.kubernetes {
        check_kubernetes(cluster, &format!("{pointer}/kubernetes"))?;
    }
    let cloud = connection.openstack.as_ref();
    let addresses = [
        ("openstack/authUrl", cloud.and_then(|cloud| cloud.auth_url.as_ref())),
        ("openstack/endpoint", cloud.and_then(|cloud| cloud.endpoint.as_ref())),
        ("rancher/url", connection.rancher.as_ref().map(|rancher| &rancher.url)),
        (
            "hcpTerraform/url",
            connection.hcp_terraform.as_ref().map(|hcp| &hcp.url),
        ),
    ];
    for (key, address) in addresses {
        if address.is_some_and(|address| !is_plain_address(address)) {
            return refuse(
                &format!("{pointer}/{key}"),
                "this must be an http(s) address with no user",
                "correct it",
            );
        }
    }
    if let Some(cloud) = cloud {
        cloud.check(&format!("{pointer}/openstack"))?;
    }
    Ok(())
}

fn check_kubernetes(cluster: &KubernetesConnection, pointer: &str) -> Checked {
    let fail = |message, help| refuse(pointer, message, help);
    let uses_kubeconfig = cluster.kubeconfig.is_some() || cluster.context.is_some();
    if count_true([uses_kubeconfig, cluster.in_cluster, cluster.url.is_some()]) > 1 {
        return fail(
            "these keys name several clusters",
            "keep one of `kubeconfig`, `inCluster` and `url`",
        );
    }
    if cluster.url.as_ref().is_some_and(|url| !is_plain_address(url)) {
        return fail(
            "`url` must be an http(s) address with no user",
            "give the token under `token`",
        );
    }
    if cluster.client_certificate.is_some() != cluster.client_key.is_some() {
        return fail("`clientCertificate` and `clientKey` go together", "give both");
    }
    let has_credential = cluster.token.is_some() || cluster.client_key.is_some();
    if has_credential && cluster.url.is_none() {
        return fail(
            "a token or certificate needs `url`",
            "add it; a kubeconfig has its own credentials",
        );
    }
    if cluster.insecure_skip_verify && cluster.ca_file.is_some() {
        return fail(
            "with `insecureSkipVerify` the CA would not be used",
            "remove one of the two",
        );
    }
    if cluster
        .impersonate
        .values()
        .any(|identity| identity.user.trim().is_empty())
    {
        return fail("a `user` to impersonate is empty", "name one");
    }
    Ok(())
}

fn count_true(flags: [bool; 3]) -> usize {
    flags.into_iter().filter(|flag| *flag).count()
}
