//! Tells `check` which programs render Kubernetes objects, and tells `init` which folders contain them.

use super::api::Api;
use crate::base::{Digest, Entry, Json, yaml};
use crate::model::config::Config;
use crate::model::plan::Stop;
use crate::model::resolve::{Managed, Node};
use crate::model::source::{CHART_FILE, Layout, Source, is_kustomization, objects};
use crate::provider::Tools;
use crate::provider::{Detection, FolderListing, Starter, Tooling};

/// Helm refuses a longer name.
const MAX_RELEASE_NAME_CHARS: usize = 53;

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
        let declares = |file: &Entry, key: &str, value: &str| {
            let content = folder.read(file).unwrap_or_default();
            let documents = yaml::decode(&content).and_then(|text| yaml::parse(&text, folder.limits));
            documents.is_ok_and(|documents| documents.iter().any(|document| document.text_at(key) == Some(value)))
        };
        if let Some(chart) = folder.find_file(|name| name == CHART_FILE) {
            if declares(chart, "type", "library") {
                return Some(Detection::Library("it is a library chart"));
            }
            return Some(Detection::SourceWithSubfolders);
        }
        if declares(folder.find_file(is_kustomization)?, "kind", "Component") {
            Some(Detection::Library("it is a kustomize component"))
        } else {
            Some(Detection::Source)
        }
    }

    fn reason_to_skip(&self, source: &Source) -> Option<&'static str> {
        // Such a folder can be built, but its subfolders are more likely to be separate apps.
        let is_mixed = source.generated_resources.is_some();
        is_mixed.then_some("it mixes manifests with folders that have a kustomization")
    }

    /// Names a chart's release after its Environment. By default it is named after the resource, which is always `app`.
    fn needed_options(&self, source: &Source, environment: &str) -> Option<String> {
        if source.layout() != Layout::Chart {
            return None;
        }
        let name = if environment.len() <= MAX_RELEASE_NAME_CHARS {
            environment.to_owned()
        } else {
            format!("{environment:.44}-{:.8}", Digest::of(&environment).to_string())
        };
        Some(format!(
            "{{kubernetes: {{helm: {{releaseName: {}}}}}}}",
            yaml::quote(&name)
        ))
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

/// Reads an API path for `import --live`. Returns `None` if there is no such object.
pub async fn read_cluster(tools: &Tools, connection: &str, project: &str, path: &str) -> Result<Option<Json>, Stop> {
    // The path is made from names in Git, which must not lead to another endpoint.
    let (resource, _query) = path.split_once('?').unwrap_or((path, ""));
    let is_plain = resource.chars().all(|c| c.is_ascii_alphanumeric() || "/.-".contains(c)) && !resource.contains("..");
    if !is_plain {
        return Ok(None);
    }
    Api::connect(tools, connection, project)
        .await?
        .get(path, resource)
        .await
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
