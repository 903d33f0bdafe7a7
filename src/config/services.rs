//! The keys of a connection to OpenStack, Rancher or HCP Terraform.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Connection, SecretRef};

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct OpenStackConnection {
    pub auth_url: Option<String>,
    pub username: Option<String>,
    pub password: Option<SecretRef>,
    /// Rackspace's.
    pub api_key: Option<SecretRef>,
    pub application_credential: Option<ApplicationCredential>,
    pub project: Option<String>,
    pub project_id: Option<String>,
    pub user_domain: Option<String>,
    pub project_domain: Option<String>,
    pub region: Option<String>,
    pub interface: Option<Interface>,
    /// Heat's address, in the place of the catalog's.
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
    #[serde(default = "hosted")]
    pub url: String,
    pub organization: String,
    pub token: SecretRef,
    pub ca_file: Option<PathBuf>,
}

fn hosted() -> String {
    "https://app.terraform.io".into()
}

impl OpenStackConnection {
    pub fn uses_identity_v2(&self) -> bool {
        self.api_key.is_some() || self.auth_url.as_ref().is_some_and(|url| url.trim_end_matches('/').ends_with("/v2.0"))
    }

    fn conflict(&self) -> Option<(&'static str, &'static str)> {
        let ways = [self.password.is_some(), self.api_key.is_some(), self.application_credential.is_some()];
        let ways = ways.iter().filter(|way| **way).count();
        let has_project = self.project.is_some() || self.project_id.is_some();
        let has_domain = self.user_domain.is_some() || self.project_domain.is_some();
        let logs_in = self.auth_url.is_some() || self.username.is_some() || has_project || has_domain;
        let conflicts = [
            (
                ways > 1,
                "these keys name several credentials",
                "keep one of `password`, `apiKey` and `applicationCredential`",
            ),
            (
                ways == 0 && (logs_in || self.endpoint.is_none()),
                "there is nothing to log in with",
                "give `password`, `apiKey` or `applicationCredential`; or `endpoint` alone",
            ),
            (
                ways == 1 && self.api_key.is_none() && self.auth_url.is_none(),
                "`authUrl` is missing",
                "give Keystone's address",
            ),
            (
                self.application_credential.is_some() && (has_project || has_domain || self.username.is_some()),
                "an application credential has its own user and project",
                "remove the keys that name them",
            ),
            (
                ways == 1 && self.application_credential.is_none() && self.username.is_none(),
                "`username` is missing",
                "add it",
            ),
            (
                self.password.is_some()
                    && !self.uses_identity_v2()
                    && self.project.is_some() == self.project_id.is_some(),
                "a password needs a project",
                "give one of `project` and `projectId`",
            ),
            (
                self.uses_identity_v2() && (has_domain || self.application_credential.is_some()),
                "identity v2 has no domains or application credentials",
                "remove those keys",
            ),
            (
                self.endpoint.is_some() && (self.region.is_some() || self.interface.is_some()),
                "with `endpoint` the catalog is not used",
                "remove `region` and `interface`, or `endpoint`",
            ),
        ];
        conflicts.into_iter().find(|(holds, ..)| *holds).map(|(_, message, help)| (message, help))
    }
}

impl Connection {
    /// The key, the message and the help, if a service's keys are wrong together.
    pub(super) fn service_conflict(&self) -> Option<(&'static str, &'static str, &'static str)> {
        let cloud = self.openstack.as_ref();
        let addresses = [
            ("openstack/authUrl", cloud.and_then(|cloud| cloud.auth_url.as_ref())),
            ("openstack/endpoint", cloud.and_then(|cloud| cloud.endpoint.as_ref())),
            ("rancher/url", self.rancher.as_ref().map(|rancher| &rancher.url)),
            ("hcpTerraform/url", self.hcp_terraform.as_ref().map(|hcp| &hcp.url)),
        ];
        match addresses.into_iter().find(|(_, url)| url.is_some_and(|url| !is_plain_address(url))) {
            Some((key, _)) => Some((key, "this must be an http(s) address with no user", "correct it")),
            None => cloud?.conflict().map(|(message, help)| ("openstack", message, help)),
        }
    }
}

pub(super) fn is_plain_address(url: &str) -> bool {
    url::Url::parse(url)
        .is_ok_and(|url| url.scheme().starts_with("http") && url.username().is_empty() && url.password().is_none())
}
