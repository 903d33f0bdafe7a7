//! Parses Helm's output into objects.

use serde::Deserialize;

use crate::base::{Code, Diagnostic, Json, Limits, Result, json, yaml};
use crate::model::source::objects_in;

/// A rendered object and the template that it came from.
pub struct Document {
    pub object: Json,
    /// The template's path from the chart's folder.
    pub template: String,
}

/// The parts of Helm's record of a release that contain objects.
#[derive(Deserialize)]
struct Release {
    #[serde(default)]
    manifest: String,
    hooks: Option<Vec<Hook>>,
}

#[derive(Deserialize)]
struct Hook {
    path: String,
    manifest: String,
}

/// Parses the output of `helm upgrade --output json`.
pub fn parse_release(output: &[u8], limits: &Limits) -> Result<Vec<Document>> {
    let release: Release = serde_json::from_slice(output).map_err(|_| {
        Diagnostic::error(Code::Helm, "helm did not print the release as JSON").help("use Helm 3.13 or later")
    })?;
    let mut documents = parse_manifest(&release.manifest, limits)?;
    for hook in release.hooks.unwrap_or_default() {
        documents.extend(parse_template_output(&hook.path, &hook.manifest, limits)?);
    }
    Ok(documents)
}

/// Parses a YAML stream in which a comment names each document's template, as `helm template` prints it.
pub fn parse_manifest(manifest: &str, limits: &Limits) -> Result<Vec<Document>> {
    let mut documents = Vec::new();
    let mut memory = 0;
    for section in format!("\n{manifest}").split("\n---\n# Source: ") {
        let (source_path, text) = section.split_once('\n').unwrap_or((section, ""));
        for document in parse_template_output(source_path, text, limits)? {
            memory += json::memory(&document.object);
            documents.push(document);
        }
        limits.check_render_memory(memory)?;
    }
    Ok(documents)
}

/// Parses the text that one template produced. `source_path` is the chart's name followed by the template's path.
fn parse_template_output(source_path: &str, text: &str, limits: &Limits) -> Result<Vec<Document>> {
    let (_chart_name, template) = source_path.split_once('/').unwrap_or_default();
    let in_template = |mut error: Diagnostic| {
        // The position refers to Helm's output, which the user does not have.
        error.line = None;
        error.column = None;
        error.context(format!("in the output of `{template}`"))
    };
    // Helm trims each document, and ends it with one line break when it reads it.
    let nodes = yaml::parse_like_helm(&format!("{text}\n"), limits).map_err(in_template)?;
    let objects = objects_in(&nodes).map_err(in_template)?;
    let documents = objects.into_iter().map(|object| Document {
        object,
        template: template.to_owned(),
    });
    Ok(documents.collect())
}
