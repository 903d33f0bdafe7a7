//! Tells intake which files a module's settings name, and lets `check` test a connection to HCP Terraform.

use async_trait::async_trait;

use crate::infra::connect::ServiceKind;
use crate::model::plan::Stop;
use crate::model::source::SourceSettings;
use crate::model::spec::{ProviderKind, ProviderOptions};
use crate::provider::Tooling;
use crate::provider::remote::Remote;

/// Extracts the settings that decide which files a module's source has.
pub fn source_settings(kind: ProviderKind, options: &ProviderOptions) -> SourceSettings {
    let is_terraform = true;
    SourceSettings::for_module(options.for_module(kind), is_terraform)
}

pub struct HcpTooling;

#[async_trait]
impl Tooling for HcpTooling {
    fn service(&self) -> Option<ServiceKind> {
        Some(ServiceKind::HcpTerraform)
    }

    async fn probe(&self, remote: &Remote, connection: &str) -> Result<(), Stop> {
        super::probe(remote, connection).await
    }
}
