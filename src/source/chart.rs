//! A Helm chart in the repository.

use super::Source;
use super::gather::{Role, Walk};
use super::kustomize::is_kustomization;
use crate::base::{RepoPath, Result};

pub const CHART_FILE: &str = "Chart.yaml";

/// What turns a Kubernetes source into objects.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    Manifests,
    Kustomization,
    Chart,
}

impl Source {
    pub fn layout(&self) -> Layout {
        let has = |test: fn(&str) -> bool| self.files.keys().filter_map(|path| path.below(&self.dir)).any(test);
        if has(is_kustomization) {
            Layout::Kustomization
        } else if has(|name| name == CHART_FILE) {
            Layout::Chart
        } else {
            Layout::Manifests
        }
    }
}

/// Values go into `values.yaml` alone; the templates are Helm's own language.
pub(super) fn gather(walk: &mut Walk<'_>, dir: &RepoPath) -> Result<()> {
    let role = |below: &str| Some(if below == "values.yaml" { Role::Fragment } else { Role::Carried });
    walk.add_folder(dir, &|_| true, &role).map(drop)
}
