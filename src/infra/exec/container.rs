//! Describes a program that runs in a container, either under a local engine or as a Kubernetes Job.

use std::path::PathBuf;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use super::{Agent, Engine};
use crate::base::Secret;

/// What runs a container: a local engine or a Kubernetes Job.
#[derive(Clone)]
pub enum Host {
    Engine(Engine),
    Cluster(Box<Agent>),
}

#[derive(Clone)]
pub struct Container {
    pub host: Host,
    pub image: String,
    /// Without an entry point here, the image's own is used.
    pub entrypoint: Option<String>,
    /// This working folder replaces the invocation's.
    pub dir: Option<String>,
    pub cpu_milli: Option<u64>,
    pub memory_mb: Option<u64>,
    /// Each mount is a path in a workspace, and the path at which it appears in the container.
    pub mounts: Vec<(PathBuf, String)>,
    /// The login is a registry, and a `user:password` for that registry.
    pub login: Option<(String, Secret<String>)>,
}

impl Container {
    pub fn new(host: Host, image: String) -> Self {
        Self {
            host,
            image,
            entrypoint: None,
            dir: None,
            cpu_milli: None,
            memory_mb: None,
            mounts: Vec::new(),
            login: None,
        }
    }

    /// Returns the login as the content of a Docker `config.json`, which both an engine and a kubelet can read.
    pub(super) fn docker_config(&self) -> Option<String> {
        let (registry, login) = self.login.as_ref()?;
        Some(json!({"auths": {registry: {"auth": STANDARD.encode(login.expose())}}}).to_string())
    }
}
