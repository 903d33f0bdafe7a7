use std::fmt;

use serde::{Deserialize, Serialize};

use crate::spec::{DriftMode, ProviderKind, ProviderOptions, SystemKind};

/// The providers that run.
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
    /// OpenTofu and Terraform are one, since they share their state.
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

    /// What it made is known only from state, and may hold data.
    pub fn is_stateful(self) -> bool {
        self.is_remote() || matches!(self, Self::OpenTofu | Self::Credential)
    }

    /// A service keeps its state, under a name that a resource chooses.
    fn is_remote(self) -> bool {
        matches!(self, Self::HcpTerraform | Self::Heat | Self::Rancher)
    }

    /// `validate` renders it, since its variables can make it wrong.
    pub fn is_checked_with_values(self) -> bool {
        self.applies_objects() || self.is_remote()
    }

    /// It may have no source folder.
    pub fn is_sourceless(self) -> bool {
        matches!(self, Self::Custom | Self::Credential | Self::Cluster)
    }

    /// Environment variables and context files reach it.
    pub fn runs_programs(self) -> bool {
        matches!(self, Self::OpenTofu | Self::HcpTerraform)
    }

    /// Its items are Kubernetes objects.
    pub fn applies_objects(self) -> bool {
        matches!(self, Self::Kubernetes | Self::OpenShift)
    }

    /// Two resources can want the same item.
    pub fn shares_items(self) -> bool {
        self.applies_objects() || self.is_remote()
    }

    pub fn uses_connection(self) -> bool {
        !matches!(self, Self::Files | Self::Credential | Self::Cluster)
    }

    pub fn default_drift_mode(self) -> DriftMode {
        if self.is_stateful() { DriftMode::Report } else { DriftMode::Repair }
    }
}

impl fmt::Display for ProviderId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}
