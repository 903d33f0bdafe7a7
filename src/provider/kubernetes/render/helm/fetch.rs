//! Gets a chart and its dependencies from the source, a chart repository or an OCI registry.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;
use url::{Position, Url};

use super::files::{Chart, Files, MAX_DEPENDENCY_DEPTH};
use crate::base::{Code, Diagnostic, Digest, Limits, RepoPath, Secret, yaml};
use crate::infra::exec::Workspace;
use crate::model::config::{RepositoryConfig, without_credentials};
use crate::model::plan::Stop;
use crate::model::source::{CHART_FILE, SourceFile, dependencies};
use crate::model::spec::HelmOptions;
use crate::provider::ResourceContext;
use crate::provider::kubernetes::render::Sources;
use crate::provider::kubernetes::render::programs::{Builder, find_helm};

/// Returns the remote chart that `settings` name, or else the chart in the source folder.
pub async fn load_chart(sources: &Sources<'_>, helm_program: &Path, settings: &HelmOptions) -> Result<Chart, Stop> {
    if let (Some(url), Some(name), Some(version)) = (&settings.repository, &settings.chart, &settings.version) {
        let archive = pull(sources.cx, helm_program, RemoteChart { url, name, version }).await?;
        return Ok(Chart::Archive(archive));
    }
    let mut loader = FolderLoader {
        sources,
        helm_program,
        files: Files::new(),
    };
    loader
        .add_chart(&sources.inputs.source.dir, &RepoPath::root(), 0)
        .await?;
    Ok(Chart::Folder(loader.files))
}

/// Returns the files of a remote chart, for a kustomization that renders it.
pub async fn pull_files(cx: &ResourceContext, url: &str, name: &str, version: &str) -> Result<Files, Stop> {
    let archive = pull(cx, &find_helm(cx)?, RemoteChart { url, name, version }).await?;
    Ok(Chart::Archive(archive).unpack(&cx.tools.config.limits)?)
}

/// Returns the newest version of a remote chart that is in `range`, for `import`. Helm makes the choice.
pub async fn newest_chart_version(cx: &ResourceContext, url: &str, name: &str, range: &str) -> Result<String, Stop> {
    let files = pull_files(cx, url, name, range).await?;
    let chart_file = files
        .get(&RepoPath::root().child(CHART_FILE))
        .cloned()
        .unwrap_or_default();
    let documents = yaml::parse_like_helm(&yaml::decode(&chart_file)?, &cx.tools.config.limits)?;
    let version = documents.first().and_then(|chart| chart.text_at("version"));
    Ok(version.unwrap_or_default().to_owned())
}

/// Collects the files of a chart in Git together with its dependencies, as `helm dependency build` would.
struct FolderLoader<'a> {
    sources: &'a Sources<'a>,
    helm_program: &'a Path,
    files: Files,
}

/// One file of a chart in Git.
struct ChartFile<'a> {
    repo_path: &'a RepoPath,
    /// The path from the chart's folder.
    relative_path: &'a str,
    file: &'a SourceFile,
}

impl FolderLoader<'_> {
    /// Adds the chart in the repository's folder `chart_dir` to `self.files`, below `destination`.
    ///
    /// Each dependency that is not already in the chart's `charts/` folder is added too.
    async fn add_chart(&mut self, chart_dir: &RepoPath, destination: &RepoPath, depth: usize) -> Result<(), Stop> {
        if depth > MAX_DEPENDENCY_DEPTH {
            let message = format!("the chart `{chart_dir}` depends on itself");
            return Err(Diagnostic::error(Code::Cycle, message)
                .help("remove the dependency")
                .into());
        }
        let sources = self.sources;
        let source = &sources.inputs.source;
        let read = |chart_file: &ChartFile<'_>| sources.read(source, chart_file.repo_path, chart_file.file);

        let mut chart_files = Vec::new();
        for (repo_path, file) in &source.files {
            if let Some(relative_path) = repo_path.below(chart_dir) {
                chart_files.push(ChartFile {
                    repo_path,
                    relative_path,
                    file,
                });
            }
        }
        for chart_file in &chart_files {
            if chart_file.is_given_to_helm() {
                self.files
                    .insert(destination.join(chart_file.relative_path)?, read(chart_file)?);
            }
        }

        let dependencies_in = |file_name: &str| match chart_files.iter().find(|file| file.relative_path == file_name) {
            Some(chart_file) => dependencies(&read(chart_file)?, &sources.cx.tools.config.limits),
            None => Ok(Vec::new()),
        };
        // A chart with `apiVersion: v1` lists its dependencies in the `requirements` files.
        let mut lock_entries = dependencies_in("Chart.lock")?;
        lock_entries.extend(dependencies_in("requirements.lock")?);
        let mut declared = dependencies_in(CHART_FILE)?;
        declared.extend(dependencies_in("requirements.yaml")?);

        for dependency in declared {
            let name = &dependency.name;
            if dependency.repository.is_empty() || chart_files.iter().any(|file| file.belongs_to_subchart(name)) {
                continue;
            }
            let subchart_name = Digest::of(&(name, &dependency.version)).short();
            let subchart_path = destination.child("charts").child(&subchart_name);
            if let Some(relative_dir) = dependency.repository.strip_prefix("file://") {
                let subchart_dir = chart_dir.join(relative_dir)?;
                Box::pin(self.add_chart(&subchart_dir, &subchart_path, depth + 1)).await?;
                continue;
            }
            let version = match lock_entries.iter().find(|entry| entry.name == *name) {
                Some(entry) if !is_exact_version(&dependency.version) => &entry.version,
                _ => &dependency.version,
            };
            check_dependency(name, version, chart_dir)?;
            let url = &dependency.repository;
            let archive = pull(sources.cx, self.helm_program, RemoteChart { url, name, version }).await?;
            self.files
                .insert(RepoPath::parse(&format!("{subchart_path}.tgz"))?, archive);
        }
        Ok(())
    }
}

impl ChartFile<'_> {
    /// Whether the file is part of the chart that Helm gets.
    ///
    /// An encrypted file is left out unless Helm always reads it. It may be another stage's values file, encrypted with
    /// a key that this stage does not have.
    fn is_given_to_helm(&self) -> bool {
        let path = self.relative_path;
        !self.file.encrypted || path == "values.yaml" || path.starts_with("templates/") || path.starts_with("crds/")
    }

    /// Whether the file is in the folder `charts/NAME/`, or is an archive such as `charts/NAME-1.2.3.tgz`.
    fn belongs_to_subchart(&self, name: &str) -> bool {
        let in_charts = self.relative_path.strip_prefix("charts/");
        let Some(after_name) = in_charts.and_then(|path| path.strip_prefix(name)) else {
            return false;
        };
        match after_name.strip_prefix('-') {
            Some(version) => version.trim_start_matches('v').starts_with(char::is_numeric) && !version.contains('/'),
            None => after_name.starts_with('/'),
        }
    }
}

/// Whether `version` names one version, and not a range.
fn is_exact_version(version: &str) -> bool {
    let settings = HelmOptions {
        version: Some(version.to_owned()),
        ..HelmOptions::default()
    };
    settings.check().all(|(_, result)| result.is_ok())
}

/// Checks a dependency's name and version by the rules for a remote chart in a spec.
fn check_dependency(name: &str, version: &str, chart_dir: &RepoPath) -> Result<(), Diagnostic> {
    let settings = HelmOptions {
        chart: Some(name.to_owned()),
        version: Some(version.to_owned()),
        ..HelmOptions::default()
    };
    if settings.check().all(|(_, result)| result.is_ok()) {
        return Ok(());
    }
    let message = format!("the dependency `{name}` of `{chart_dir}` has no exact version");
    Err(Diagnostic::error(Code::InvalidValue, message)
        .help("give it one, or commit the Chart.lock that `helm dependency update` writes"))
}

/// One version of a chart in a chart repository or an OCI registry.
#[derive(Clone, Copy)]
struct RemoteChart<'a> {
    /// The address of the repository or registry.
    url: &'a str,
    name: &'a str,
    version: &'a str,
}

/// Returns a remote chart's archive, and downloads it unless it is cached.
async fn pull(cx: &ResourceContext, helm_program: &Path, chart: RemoteChart<'_>) -> Result<Arc<[u8]>, Stop> {
    let RemoteChart { url, name, version } = chart;
    let address = parse_repository_url(url)?;
    if !cx.tools.fetches {
        let notice = Diagnostic::notice(Code::NotChecked, format!("the chart `{name}` is not fetched offline"));
        return Err(notice.help("`trueup render` fetches it").into());
    }
    // The project's access is checked even if the chart is cached, since all projects share the cache.
    let (access, token) = cx.tools.connections.repository(url, &cx.env.project)?;
    if let Some(token) = &token {
        cx.redactor.learn_text(token.expose());
    }
    let download = Download {
        chart,
        address,
        access,
        token,
    };
    let cache_key = Digest::of(&(url, name, version));
    cx.tools
        .downloads
        .get_or_fetch(cache_key, download.run(cx, helm_program))
        .await
}

/// Parses the address of a chart repository or registry. An address with credentials in it is refused.
fn parse_repository_url(url: &str) -> Result<Url, Diagnostic> {
    let public_url = without_credentials(url);
    match Url::parse(url) {
        Ok(address) if matches!(address.scheme(), "http" | "https" | "oci") && public_url == url => Ok(address),
        _ => {
            let message = format!("`{public_url}` is not a chart repository's address");
            Err(Diagnostic::error(Code::InvalidValue, message)
                .help("write it with https:// or oci://, and give credentials under `repositories` in the config file"))
        }
    }
}

/// A chart to download, with the project's access to its repository.
struct Download<'a> {
    chart: RemoteChart<'a>,
    /// The parsed form of `chart.url`.
    address: Url,
    access: RepositoryConfig,
    token: Option<Secret<String>>,
}

impl Download<'_> {
    /// Runs `helm pull` and returns the archive.
    async fn run(&self, cx: &ResourceContext, helm_program: &Path) -> Result<Arc<[u8]>, Stop> {
        let RemoteChart { url, name, version } = self.chart;
        let workspace = cx.tools.runner.workspace()?;
        let env = self.write_credentials(&workspace)?;
        let builder = Builder {
            name: "helm",
            code: Code::Helm,
            program: helm_program.to_owned(),
            dir: workspace.path().to_owned(),
            workspace,
            env,
            cx,
        };
        cx.note(&format!("fetching the chart {name} {version}"));
        let mut arguments = vec!["pull".to_owned(), format!("--version={version}")];
        if let Some(ca_file) = &self.access.ca_file {
            arguments.push(format!("--ca-file={}", ca_file.display()));
        }
        if self.address.scheme() == "oci" {
            if self.access.plain_http {
                arguments.push("--plain-http".to_owned());
            }
            arguments.push(format!("{}/{name}", url.trim_end_matches('/')));
        } else {
            let update = ["repo".to_owned(), "update".to_owned()];
            builder.run(&update).await.map_err(|stop| make_retryable(stop, url))?;
            arguments.push(format!("source/{name}"));
        }
        builder
            .run(&arguments)
            .await
            .map_err(|stop| make_retryable(stop, url))?;
        Ok(read_archive(&builder.dir, &cx.tools.config.limits)?)
    }

    /// Writes Helm's repository and registry config files, and returns the variables that point Helm to them.
    ///
    /// Credentials go in files because anyone on the machine can read a program's arguments.
    fn write_credentials(&self, workspace: &Workspace) -> Result<BTreeMap<String, String>, Diagnostic> {
        let username = self.access.username.as_deref().unwrap_or("trueup");
        let password = self.token.as_ref().map(|token| token.expose());
        let repository = json!({
            "name": "source",
            "url": self.chart.url,
            "username": password.map(|_| username),
            "password": password,
            "caFile": self.access.ca_file,
        });
        let mut registry_logins = json!({});
        if let Some(password) = password {
            let host = &self.address[Position::BeforeHost..Position::AfterPort];
            registry_logins[host] = json!({"auth": STANDARD.encode(format!("{username}:{password}"))});
        }
        let config_files = [
            ("HELM_REPOSITORY_CONFIG", json!({"repositories": [repository]})),
            ("HELM_REGISTRY_CONFIG", json!({"auths": registry_logins})),
        ];
        let mut env = BTreeMap::new();
        for (variable, content) in config_files {
            let path = workspace.write(variable, content.to_string().as_bytes())?;
            env.insert(variable.to_owned(), path.display().to_string());
        }
        Ok(env)
    }
}

/// Reads the archive that `helm pull` left in `dir`.
fn read_archive(dir: &Path, limits: &Limits) -> Result<Arc<[u8]>, Diagnostic> {
    let io_error = |error: std::io::Error| Diagnostic::io("read the chart in", dir, error);
    let archive_path = std::fs::read_dir(dir)
        .map_err(io_error)?
        .flatten()
        .map(|entry| entry.path())
        .find(|path| path.extension().is_some_and(|extension| extension == "tgz"))
        .unwrap_or_default();
    let size = archive_path.metadata().map_err(io_error)?.len() as usize;
    Limits::check(size, limits.manifest_bytes, "bytes in a chart", "manifestBytes")?;
    Ok(std::fs::read(archive_path).map_err(io_error)?.into())
}

/// Turns a failed download into an error that is retried, since the repository may only be down for a while.
fn make_retryable(stop: Stop, url: &str) -> Stop {
    let Stop::Fail(error) = stop else { return stop };
    let help = "check the chart's name and version, and the entry under `repositories` in the config file";
    Stop::Retry(error.context(format!("cannot fetch from {url}")).help(help))
}
