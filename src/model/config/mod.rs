//! The config file: its keys, how it is read and checked, and which stages and projects may use what it grants.

mod address;
mod agents;
mod check;
mod forge;
mod grants;
mod jobs;
mod keys;
mod parse;
mod paths;
mod reload;
mod services;
mod serving;
mod signers;

pub use address::without_credentials;
pub use agents::*;
pub use forge::{AppConfig, ForgeConfig, ForgeType, Site};
pub use jobs::{GatewayConfig, JobsConfig, OWN_LABELS, PodVolume, Resources, quantity};
pub use keys::*;
pub use parse::parse;
pub use services::{HcpConnection, Interface, OpenStackConnection, RancherConnection};
pub use serving::*;
pub use signers::Signer;

/// Returns the JSON schema of the config file.
pub fn schema() -> crate::base::Json {
    let mut schema = schemars::schema_for!(Config).to_value();
    schema["title"] = "trueup config file".into();
    schema
}
