//! Turns the connections and secrets of the config file into clients that have deadlines.
//!
//! No other module reads a credential.

mod artifact;
mod cluster;
mod connections;
mod http_client;
mod image_command;
mod image_name;
mod kubeconfig;
mod oidc;
mod openstack;
mod registry;
mod response;
mod secret;
mod secret_command;
mod service;
mod tls;
mod token_file;
mod versions;

pub use artifact::Artifact;
pub use cluster::{Call, Cluster, Reply};
pub use connections::Connections;
pub use http_client::{http_client, task_client};
pub use oidc::{Oidc, SignedIn};
pub use response::Response;
pub use secret::read_secret;
pub use service::{Payload, Service, ServiceKind};
pub use tls::{acceptor, identity_from_seed, loopback_identity};
pub use versions::VersionSource;

const USER_AGENT: &str = concat!("trueup/", env!("CARGO_PKG_VERSION"));
