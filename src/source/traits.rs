use std::fmt;

use serde::{Deserialize, Serialize};

use crate::spec::{DriftMode, ProviderKind, ProviderOptions, SystemKind};

/// The providers that run. The spec reader has already refused the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ProviderId {
    Kubernetes,
    OpenShift,
    OpenTofu,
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
            ProviderKind::Custom => Some(Self::Custom),
            ProviderKind::System => Some(match options?.system.as_ref()?.kind? {
                SystemKind::Files => Self::Files,
                SystemKind::Credential => Self::Credential,
                SystemKind::Cluster => Self::Cluster,
            }),
            _ => None,
        }
    }

    /// What it made is known only from state, and may hold data.
    pub fn is_stateful(self) -> bool {
        matches!(self, Self::OpenTofu | Self::Credential)
    }

    /// It may have no source folder.
    pub fn is_sourceless(self) -> bool {
        matches!(self, Self::Custom | Self::Credential | Self::Cluster)
    }

    /// Environment variables and context files reach it.
    pub fn runs_programs(self) -> bool {
        self == Self::OpenTofu
    }

    /// Its items are Kubernetes objects.
    pub fn applies_objects(self) -> bool {
        matches!(self, Self::Kubernetes | Self::OpenShift)
    }

    /// Two resources can want the same item.
    pub fn shares_items(self) -> bool {
        self.applies_objects()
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
