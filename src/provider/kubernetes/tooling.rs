//! Tells `check` which programs render Kubernetes objects, and tells `init` which folders contain them.

use crate::model::config::Config;
use crate::model::resolve::{Managed, Node};
use crate::model::source::{CHART_FILE, Layout, is_kustomization, objects};
use crate::provider::{Detection, FolderListing, Starter, Tooling};

const STARTER_MANIFEST: &str = "\
apiVersion: v1
kind: ConfigMap
metadata:
  name: hello
data:
  greeting: Hello from $(environment.name)$
";

pub struct KubernetesTooling;

impl Tooling for KubernetesTooling {
    fn required_program(&self, _: &Node, managed: &Managed, _: &Config) -> Option<&'static str> {
        renderer_for(managed.source.layout())
    }

    fn detect(&self, folder: &FolderListing<'_>) -> Option<Detection> {
        if folder.find_file(|name| name == CHART_FILE).is_some() {
            return Some(Detection::SourceWithSubfolders);
        }
        let kustomization = folder.find_file(is_kustomization)?;
        let is_component = folder
            .read(kustomization)
            .is_some_and(|content| String::from_utf8_lossy(&content).contains("kind: Component"));
        if is_component {
            Some(Detection::Library)
        } else {
            Some(Detection::Source)
        }
    }

    /// Detects plain manifests. They are only a fallback, because the folder of a module or a template may contain
    /// manifests for its own use.
    fn detect_as_fallback(&self, folder: &FolderListing<'_>) -> bool {
        folder.has_document(|content| objects(content, folder.limits).is_ok_and(|objects| !objects.is_empty()))
    }

    fn starter(&self) -> Option<Starter> {
        Some(Starter {
            file_name: "configmap.yaml",
            content: STARTER_MANIFEST,
            description: "a manifest to start from",
        })
    }
}

/// OpenShift needs the same programs as Kubernetes, but `init` never chooses it for a folder.
pub struct OpenShiftTooling;

impl Tooling for OpenShiftTooling {
    fn required_program(&self, _: &Node, managed: &Managed, _: &Config) -> Option<&'static str> {
        renderer_for(managed.source.layout())
    }
}

fn renderer_for(layout: Layout) -> Option<&'static str> {
    match layout {
        Layout::Manifests => None,
        Layout::Kustomization => Some("kustomize"),
        Layout::Chart => Some("helm"),
    }
}
