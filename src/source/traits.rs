use std::fmt;

use serde::{Deserialize, Serialize};

use crate::spec::{DriftMode, ProviderKind};

/// The providers that run. The spec reader has already refused the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ProviderId {
    Kubernetes,
    OpenShift,
    OpenTofu,
    Files,
}

impl ProviderId {
    pub fn of(kind: ProviderKind) -> Option<Self> {
        match kind {
            ProviderKind::Kubernetes => Some(Self::Kubernetes),
            ProviderKind::OpenShift => Some(Self::OpenShift),
            ProviderKind::OpenTofu => Some(Self::OpenTofu),
            ProviderKind::System => Some(Self::Files),
            _ => None,
        }
    }

    /// What it made is known only from state, and may hold data.
    pub fn is_stateful(self) -> bool {
        self == Self::OpenTofu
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
        self != Self::Files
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
