//! A chart, through `helm template`.

use std::collections::BTreeMap;

use super::programs::{Builder, missing};
use super::{Sources, charts};
use crate::base::{Diagnostic, Json, RepoPath, UNKNOWN};
use crate::exec::find_program;
use crate::plan::Stop;
use crate::provider::kubernetes::{discovery, release_name};
use crate::source::objects;
use crate::spec::{HelmOptions, KubernetesOptions, OverrideFormat};

/// A chart that is ready to be rendered, as often as it takes to see what it generates.
pub struct Chart<'a> {
    builder: Builder<'a>,
    arguments: Vec<String>,
}

impl<'a> Chart<'a> {
    pub async fn prepare(sources: &Sources<'a>, options: &KubernetesOptions) -> Result<Self, Stop> {
        let (source, cx, helm) = (&sources.inputs.source, sources.cx, options.helm.clone().unwrap_or_default());
        check_names(sources, &helm)?;
        let program = find_program("helm", cx.tools.config.programs.helm.as_deref()).ok_or_else(|| missing("helm"))?;
        let workspace = cx.tools.runner.workspace()?;
        let mut builder =
            Builder { name: "helm", program, dir: workspace.path().to_owned(), workspace, env: BTreeMap::new(), cx };
        let chart = match (&helm.repository, &helm.chart, &helm.version) {
            (Some(url), Some(name), Some(version)) => {
                builder.workspace.write("chart.tgz", &charts::pull(&builder, url, name, version).await?)?
            }
            _ => {
                charts::lay_out(sources, &builder, &source.dir, &source.dir, 0).await?;
                builder.workspace.source_path(&source.dir)
            }
        };
        let mut arguments =
            ["template", &release_name(options, cx), &chart.to_string_lossy(), "--include-crds", "--skip-tests"]
                .map(str::to_owned)
                .to_vec();
        for (index, values) in values(sources, &helm)?.iter().enumerate() {
            arguments.push(format!(
                "--values={}",
                builder.workspace.write(&format!("values-{index}.yaml"), values)?.display()
            ));
        }
        let (mut version, mut apis, mut namespace) = (helm.kube_version, helm.api_versions, options.namespace.clone());
        if let Some(api) = sources.api().await? {
            let served = discovery::capabilities(&api).await?;
            (version, namespace) = (version.or(served.0), namespace.or(Some(api.cluster.namespace.clone())));
            apis.extend(served.1);
        }
        arguments.extend(version.map(|version| format!("--kube-version={version}")));
        arguments.extend(apis.chunks(200).map(|some| format!("--api-versions={}", some.join(","))));
        builder.env.extend(namespace.map(|name| ("HELM_NAMESPACE".to_owned(), name)));
        cx.note("building with helm");
        Ok(Self { builder, arguments })
    }

    /// Each object, with its template's path from the chart's folder.
    pub async fn render(&self) -> Result<Vec<(Json, String)>, Stop> {
        let printed = format!("\n{}", String::from_utf8_lossy(&self.builder.run(&self.arguments).await?));
        let mut all = Vec::new();
        for part in printed.split("\n---\n# Source: ") {
            let (heading, documents) = part.split_once('\n').unwrap_or((part, ""));
            let template = heading.split_once('/').map_or("", |(_, below)| below);
            // The split took the last line break, which a block scalar would miss.
            let read = objects(format!("{documents}\n").as_bytes(), &self.builder.cx.tools.config.limits).map_err(
                |mut error| {
                    (error.line, error.column) = (None, None);
                    error.context(format!("in the output of `{template}`"))
                },
            )?;
            all.extend(read.into_iter().map(|object| (object, template.to_owned())));
        }
        Ok(all)
    }
}

/// These reach Helm as arguments, which anyone on the machine can read.
fn check_names(sources: &Sources<'_>, helm: &HelmOptions) -> Result<(), Stop> {
    let names = serde_json::json!(HelmOptions { values: None, ..helm.clone() });
    if names.to_string().contains(UNKNOWN) {
        return Err(Stop::Unknown);
    }
    let mut shown = sources.inputs.options.masked();
    for settings in shown.as_object_mut().into_iter().flat_map(|all| all.values_mut()) {
        crate::base::json::remove(settings, &["helm", "values"]);
        if settings["helm"].to_string().contains(crate::base::MASK) {
            let error = Diagnostic::error("invalid-value", "under `helm`, only `values` may hold a secret");
            return Err(error.help("give a repository's credentials in the operator's file").into());
        }
    }
    Ok(helm.check().try_for_each(|(_, checked)| checked)?)
}

/// The weakest first: the files, the values in place, and the overrides.
fn values(sources: &Sources<'_>, helm: &HelmOptions) -> Result<Vec<Vec<u8>>, Stop> {
    let (source, mut all) = (&sources.inputs.source, Vec::new());
    for name in &helm.values_files {
        let path: RepoPath = source.dir.join(name)?;
        let file = source.files.get(&path).ok_or_else(|| {
            Diagnostic::error("missing-file", format!("there is no values file `{path}`"))
                .help("commit it, or correct `valuesFiles`")
        })?;
        all.push(sources.read(source, &path, file)?.to_vec());
    }
    all.extend(helm.values.iter().map(|values| crate::yaml::inline(values).into_bytes()));
    for overlay in sources.inputs.overrides.iter().filter(|overlay| overlay.format == OverrideFormat::Helm) {
        all.push(sources.content_of(overlay)?);
    }
    Ok(all)
}
