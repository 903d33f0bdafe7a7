//! The name under which a provider is registered and stored.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::spec::{ProviderKind, ProviderOptions, SystemKind};

/// A provider's implementation. Unlike in [`ProviderKind`], each `system` kind is a provider of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ProviderId {
    Kubernetes,
    OpenShift,
    OpenTofu,
    HcpTerraform,
    Heat,
    Rancher,
    Files,
    Custom,
    Credential,
    Cluster,
}

impl ProviderId {
    /// Returns the provider that runs a resource, or `None` for a `system` resource with no `kind`.
    ///
    /// OpenTofu and Terraform are one provider, because they share their state.
    pub fn of(kind: ProviderKind, options: Option<&ProviderOptions>) -> Option<Self> {
        match kind {
            ProviderKind::Kubernetes => Some(Self::Kubernetes),
            ProviderKind::OpenShift => Some(Self::OpenShift),
            ProviderKind::OpenTofu | ProviderKind::Terraform => Some(Self::OpenTofu),
            ProviderKind::HcpTerraform => Some(Self::HcpTerraform),
            ProviderKind::Heat => Some(Self::Heat),
            ProviderKind::Rancher => Some(Self::Rancher),
            ProviderKind::Custom => Some(Self::Custom),
            ProviderKind::System => Some(match options?.system.as_ref()?.kind? {
                SystemKind::Files => Self::Files,
                SystemKind::Credential => Self::Credential,
                SystemKind::Cluster => Self::Cluster,
            }),
        }
    }
}

impl fmt::Display for ProviderId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}
