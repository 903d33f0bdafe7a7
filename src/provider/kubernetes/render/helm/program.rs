//! Runs Helm on one chart with one set of values, as often as a rendering needs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use regex::Regex;
use serde_json::json;

use super::capabilities::ExtraCapabilities;
use super::files::{self, Chart, Files};
use super::generated::probe::{self, CallSite, Probe, Rewriter};
use super::output::{self, Document};
use super::proxy::{ClusterReads, Proxy, SecretValues};
use super::release::Revision;
use super::{fetch, self_contained, values};
use crate::base::{Code, Digest, Json, Limits, RepoPath, yaml};
use crate::model::plan::Stop;
use crate::model::spec::KubernetesOptions;
use crate::provider::kubernetes::api::Api;
use crate::provider::kubernetes::render::programs::{Builder, build_digest, find_helm};
use crate::provider::kubernetes::render::{Sources, decode_base64, normalise};
use crate::provider::kubernetes::{self, hooks, release_name};

/// The minimum length of a masked value. Masking every `1` or `app` would garble a plan, and give the value away too.
const MIN_MASKED_LENGTH: usize = 4;

/// The fields of `.Release` that differ between an install and an upgrade.
const REVISION_FIELDS: [&str; 3] = [".IsInstall", ".IsUpgrade", ".Revision"];

static LOOKUP_CALL: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[\s(|{=]lookup\s").expect("a fixed pattern"));

/// A chart's files, with its dependencies unpacked, and the values files that it is given.
pub struct ChartInputs {
    files: Files,
    values_files: Vec<Vec<u8>>,
}

impl ChartInputs {
    /// Returns all the text that Helm might render. That includes values and plain files, which can go through `tpl`.
    pub fn renderable_texts(&self) -> impl Iterator<Item = &str> {
        self.renderable_contents()
            .filter_map(|bytes| str::from_utf8(bytes).ok())
    }

    fn renderable_contents(&self) -> impl Iterator<Item = &[u8]> {
        self.files
            .iter()
            .filter(|(path, _)| files::may_be_rendered(path))
            .map(|(_, bytes)| &**bytes)
            .chain(self.values_files.iter().map(Vec::as_slice))
    }

    /// Whether one run of Helm with no cluster gives the right objects, and shows which of them are in `crds/`.
    fn is_self_contained(&self) -> bool {
        let any_file = |holds: fn(&[u8]) -> bool| self.files.values().any(|bytes| holds(bytes));
        // Through `.Files` and `tpl`, even a file that Helm itself does not render can be a template.
        let may_render_any_file = self.renderable_contents().any(self_contained::may_read_files);
        let may_read_outside = self.renderable_contents().any(self_contained::may_read_outside)
            || (may_render_any_file && any_file(self_contained::may_read_outside));
        !may_read_outside && !any_file(self_contained::has_source_comment)
    }
}

/// A chart in a workspace, ready to be rendered.
pub struct Helm<'a> {
    pub sources: &'a Sources<'a>,
    pub options: &'a KubernetesOptions,
    pub release_name: String,
    pub namespace: String,
    /// The revision that the chart sees in `.Release`. Change it only with `set_revision`.
    pub revision: Revision,
    /// The objects in the `crds/` folders that the values enable.
    pub crds: Vec<Document>,
    builder: Builder<'a>,
    chart_inputs: ChartInputs,
    /// The arguments that give Helm the unmodified chart and its values files.
    chart_arguments: Vec<String>,
    /// What Helm printed for a chart that needs no cluster, which `prepare` renders at once.
    self_contained_output: Option<Result<Arc<[u8]>, Stop>>,
    /// Helm's access to the cluster. An offline command has none, and uses `offline_flags` instead. Nor has a chart
    /// that needs no cluster.
    proxy: Option<Proxy>,
    /// The flags that describe the cluster's capabilities to `helm template`.
    offline_flags: Vec<String>,
    /// Gives each copy of the chart or of a values file a name of its own, since renderings can run concurrently.
    copy_counter: AtomicUsize,
}

impl<'a> Helm<'a> {
    /// Fetches the chart, writes it into a workspace and renders its CRDs. Without an `api`, Helm sees no cluster.
    pub async fn prepare(
        sources: &'a Sources<'a>,
        options: &'a KubernetesOptions,
        api: Option<Arc<Api>>,
    ) -> Result<Self, Stop> {
        let cx = sources.cx;
        let settings = options.helm.clone().unwrap_or_default();
        values::check_settings(sources, &settings)?;
        let program = find_helm(cx)?;
        let chart = fetch::load_chart(sources, &program, &settings).await?;
        let workspace = cx.tools.runner.workspace()?;
        let namespace = match (&options.namespace, &api) {
            (Some(namespace), _) => namespace.clone(),
            (None, Some(api)) => api.cluster.namespace.clone(),
            (None, None) => "default".to_owned(),
        };
        let builder = Builder {
            name: "helm",
            code: Code::Helm,
            program,
            dir: workspace.path().to_owned(),
            workspace,
            env: BTreeMap::from([("HELM_NAMESPACE".to_owned(), namespace.clone())]),
            cx,
        };
        let files = chart.unpack(&cx.tools.config.limits)?;
        let values_files = values::read(sources, &settings, &files)?;
        let mut helm = Self {
            sources,
            options,
            release_name: release_name(options, cx),
            namespace,
            revision: Revision::INSTALL,
            crds: Vec::new(),
            builder,
            chart_inputs: ChartInputs { files, values_files },
            chart_arguments: Vec::new(),
            self_contained_output: None,
            proxy: None,
            offline_flags: Vec::new(),
            copy_counter: AtomicUsize::new(0),
        };
        let chart_path = match &chart {
            Chart::Archive(archive) => helm.builder.workspace.write("chart.tgz", archive)?,
            Chart::Folder(files) => helm.write_chart(&sources.inputs.source.dir, files)?,
        };
        helm.chart_arguments = helm.write_values(chart_path, &helm.chart_inputs.values_files)?;

        cx.note("building with helm");
        helm.self_contained_output = helm.template_if_self_contained().await;
        if helm.self_contained_output.is_some() {
            return Ok(helm);
        }
        helm.crds = helm.render_crds(api.as_deref(), settings.kube_version.clone()).await?;
        let capabilities = ExtraCapabilities::new(&settings, helm.crds.iter().map(|crd| &crd.object));
        match api {
            Some(api) => helm.use_proxy(Proxy::start(api, capabilities).await?)?,
            None => helm.offline_flags = capabilities.template_flags(),
        }
        Ok(helm)
    }

    /// Renders the chart and its CRDs in one run that reads no cluster. Returns `None` if the chart needs more.
    async fn template_if_self_contained(&self) -> Option<Result<Arc<[u8]>, Stop>> {
        let ChartInputs { files, values_files } = &self.chart_inputs;
        if !self.chart_inputs.is_self_contained() || self.calls_random_function() {
            return None;
        }
        let values: Vec<Digest> = values_files.iter().map(|bytes| Digest::of_bytes(bytes)).collect();
        let digest = build_digest(
            &self.builder.program,
            files,
            &(&self.release_name, &self.namespace, values),
        );
        let arguments = self.template_arguments(&self.chart_arguments, &["--include-crds".to_owned()]);
        let cx = self.sources.cx;
        let build = self.builder.run(&arguments);
        match cx.tools.builds.get_or_build(digest, &cx.superseded, build).await {
            Ok(stdout) if self_contained::shows_capabilities(&stdout) => None,
            result => Some(result),
        }
    }

    /// Parses the output of `template_if_self_contained`. It keeps the CRDs, and returns the other objects.
    fn split_off_crds(&mut self, stdout: &[u8]) -> Result<Vec<Document>, Stop> {
        let all = output::parse_manifest(&String::from_utf8_lossy(stdout), self.limits())?;
        let (mut crds, documents): (Vec<_>, Vec<_>) = all
            .into_iter()
            .partition(|document| files::is_in_crds_folder(&document.template));
        for crd in &mut crds {
            normalise(&mut crd.object, self.options)?;
        }
        self.crds = crds;
        self.finish_documents(documents)
    }

    /// Returns the objects of a chart that needs no cluster, or `None` if the chart is still to be rendered.
    pub fn take_self_contained(&mut self) -> Option<Result<Vec<Document>, Stop>> {
        let stdout = self.self_contained_output.take()?;
        Some(stdout.and_then(|stdout| self.split_off_crds(&stdout)))
    }

    /// Sets the revision for later renderings, by writing the release history from which Helm works it out.
    pub fn set_revision(&mut self, revision: Revision) -> Result<(), Stop> {
        self.revision = revision;
        if self.proxy.is_none() {
            return Ok(());
        }
        let previous_release = json!({
            "name": self.release_name,
            "namespace": self.namespace,
            "version": revision.number - 1,
            "info": {"status": "deployed"},
            "chart": {"metadata": {"name": self.release_name, "version": "0.0.0"}},
        });
        let history = if revision.is_upgrade {
            json!([previous_release])
        } else {
            json!([])
        };
        self.write_config_file("HELM_MEMORY_DRIVER_DATA", "history.json", &history)
    }

    /// Whether the chart or its values call a random function anywhere.
    pub fn calls_random_function(&self) -> bool {
        self.chart_inputs.renderable_texts().any(probe::calls_random_function)
    }

    /// Whether the chart or its values appear to call `lookup`.
    pub fn may_look_up(&self) -> bool {
        self.chart_inputs
            .renderable_texts()
            .any(|text| LOOKUP_CALL.is_match(text))
    }

    /// Whether the chart might render differently in an install and an upgrade, or from one revision to the next.
    pub fn may_read_revision(&self) -> bool {
        self.chart_inputs
            .renderable_texts()
            .any(|text| REVISION_FIELDS.iter().any(|field| text.contains(field)))
    }

    /// Counts the calls of random functions in the text of the chart and its values.
    pub fn count_call_sites(&self) -> usize {
        let mut rewriter = Rewriter::new(&Probe::First);
        for text in self.chart_inputs.renderable_texts() {
            rewriter.rewrite(text);
        }
        rewriter.sites_seen
    }

    /// Returns the chart's default values and those that it is given. A file that cannot be parsed is left out.
    pub fn parsed_values(&self) -> Vec<Json> {
        let ChartInputs { files, values_files } = &self.chart_inputs;
        let default_files = files
            .iter()
            .filter(|(path, _)| path.name() == "values.yaml")
            .map(|(_, bytes)| &**bytes);
        let mut values = Vec::new();
        for bytes in default_files.chain(values_files.iter().map(Vec::as_slice)) {
            let documents = yaml::parse_like_helm(&String::from_utf8_lossy(bytes), self.limits()).unwrap_or_default();
            values.extend(documents.iter().filter_map(|document| document.to_json().ok()));
        }
        values
    }

    /// Whether the chart has been given a secret, or has looked one up.
    pub fn has_secrets(&self) -> bool {
        self.sources.has_secrets() || self.proxy.as_ref().is_some_and(|proxy| proxy.reads().has_secrets())
    }

    /// Whether a secret can be masked without garbling a plan.
    ///
    /// A database's user, for example, is often named after the release, and that name is part of every object's name.
    pub fn is_worth_masking(&self, value: &str) -> bool {
        value.len() >= MIN_MASKED_LENGTH && !self.release_name.contains(value) && !self.namespace.contains(value)
    }

    /// Returns the API paths that the chart has looked up so far.
    pub fn looked_up_paths(&self) -> BTreeSet<String> {
        self.proxy.as_ref().map(|proxy| proxy.reads().paths).unwrap_or_default()
    }

    /// Renders the unmodified chart.
    pub async fn render_documents(&self) -> Result<Vec<Document>, Stop> {
        self.render(&self.chart_arguments).await
    }

    /// Renders the unmodified chart, and returns the objects without their templates.
    pub async fn render_objects(&self) -> Result<Vec<Json>, Stop> {
        self.render_documents().await.map(into_objects)
    }

    /// Renders the chart with constants in place of its random functions. Returns `None` if the chart then fails.
    pub async fn render_probe(&self, probe: &Probe) -> Result<Option<Vec<Json>>, Stop> {
        none_if_chart_fails(self.render_rewritten(&self.chart_inputs, probe).await)
    }

    /// Renders the chart so that the given calls of random functions return the given text.
    pub async fn render_with_draws(&self, draws: BTreeMap<CallSite, String>) -> Result<Vec<Json>, Stop> {
        self.render_rewritten(&self.chart_inputs, &Probe::Replay(draws)).await
    }

    /// Loads the chart and its values again, with a decoy in place of each secret.
    pub async fn load_decoy_inputs(&self) -> Result<ChartInputs, Stop> {
        let inputs = self.sources.inputs.with_decoys();
        let sources = Sources::with_decoys(&inputs, self.sources.cx);
        let settings = kubernetes::options(&inputs)?.helm.unwrap_or_default();
        let chart = fetch::load_chart(&sources, &self.builder.program, &settings).await?;
        let mut files = chart.unpack(self.limits())?;
        // A schema may refuse a decoy, and has no effect on what is rendered.
        files.retain(|path, _| path.name() != "values.schema.json");
        let values_files = values::read(&sources, &settings, &files)?;
        Ok(ChartInputs { files, values_files })
    }

    /// Renders `decoy_inputs` as the first probe. The Secrets that the chart looks up contain decoys too.
    pub async fn render_decoys(&self, decoy_inputs: &ChartInputs) -> Result<Vec<Json>, Stop> {
        self.serve_secrets(SecretValues::Decoys);
        let objects = self.render_rewritten(decoy_inputs, &Probe::First).await;
        self.serve_secrets(SecretValues::Real);
        objects
    }

    fn serve_secrets(&self, values: SecretValues) {
        if let Some(proxy) = &self.proxy {
            proxy.serve_secrets(values);
        }
    }

    /// Renders a copy of `inputs` whose calls of random functions are rewritten as `probe` says.
    async fn render_rewritten(&self, inputs: &ChartInputs, probe: &Probe) -> Result<Vec<Json>, Stop> {
        // Call sites are numbered as they are met, so the order here must be that of `renderable_texts`.
        let mut rewriter = Rewriter::new(probe);
        let mut rewrite = |bytes: &[u8]| match str::from_utf8(bytes) {
            Ok(text) => rewriter.rewrite(text).into_bytes(),
            Err(_) => bytes.to_vec(),
        };
        let mut chart = inputs.files.clone();
        for (path, bytes) in &mut chart {
            if files::may_be_rendered(path) {
                *bytes = rewrite(bytes).into();
            }
        }
        let values_files: Vec<Vec<u8>> = inputs.values_files.iter().map(|bytes| rewrite(bytes)).collect();
        let arguments = self.write_values(self.write_chart_copy(&chart)?, &values_files)?;
        self.render(&arguments).await.map(into_objects)
    }

    /// Runs Helm once, and returns the normalised objects.
    async fn render(&self, chart_arguments: &[String]) -> Result<Vec<Document>, Stop> {
        let documents = match &self.proxy {
            Some(proxy) => self.run_dry_upgrade(proxy, chart_arguments).await?,
            None => self.run_template(chart_arguments, &self.offline_flags).await?,
        };
        self.finish_documents(documents)
    }

    fn finish_documents(&self, mut documents: Vec<Document>) -> Result<Vec<Document>, Stop> {
        // Test and rollback hooks are never applied. A test's pod often has a random name, too.
        documents.retain(|document| hooks::events(&document.object).is_none_or(|events| !events.is_empty()));
        for document in &mut documents {
            normalise(&mut document.object, self.options)?;
        }
        Ok(documents)
    }

    /// Runs `helm template`, which reads no cluster.
    async fn run_template(&self, chart_arguments: &[String], flags: &[String]) -> Result<Vec<Document>, Stop> {
        let stdout = self
            .builder
            .run(&self.template_arguments(chart_arguments, flags))
            .await?;
        Ok(output::parse_manifest(
            &String::from_utf8_lossy(&stdout),
            self.limits(),
        )?)
    }

    fn template_arguments(&self, chart_arguments: &[String], flags: &[String]) -> Vec<String> {
        let mut arguments = vec!["template".to_owned(), self.release_name.clone()];
        arguments.extend_from_slice(chart_arguments);
        arguments.extend_from_slice(flags);
        arguments
    }

    /// Runs `helm upgrade --install` as a dry run that reads the cluster through the proxy.
    async fn run_dry_upgrade(&self, proxy: &Proxy, chart_arguments: &[String]) -> Result<Vec<Document>, Stop> {
        let mut arguments = vec!["upgrade".to_owned(), self.release_name.clone()];
        arguments.extend(["--install", "--dry-run=server", "--reset-values", "--output=json"].map(str::to_owned));
        arguments.extend_from_slice(chart_arguments);
        let stdout = self.builder.run(&arguments).await;
        // Helm's error may quote a Secret that the chart looked up, so those are masked before any error is returned.
        let reads = proxy.reads();
        self.mask_looked_up_secrets(&reads, stdout.as_deref().unwrap_or_default());
        if let Some(failure) = reads.failure {
            return Err(failure);
        }
        Ok(output::parse_release(&stdout?, self.limits())?)
    }

    /// Records the values of the Secrets that the chart has looked up, so that they are masked.
    ///
    /// A list may have every Secret of the cluster, so a listed value is recorded only if it is in Helm's output. If
    /// Helm failed, `stdout` is empty, and all listed values are recorded.
    fn mask_looked_up_secrets(&self, reads: &ClusterReads, stdout: &[u8]) {
        let stdout = String::from_utf8_lossy(stdout);
        for encoded in reads.named_secrets.union(&reads.listed_secrets) {
            let value = decode_base64(encoded).unwrap_or_else(|| encoded.clone());
            if !self.is_worth_masking(&value) {
                continue;
            }
            let is_in_output = || stdout.contains(encoded) || value.lines().any(|line| stdout.contains(line));
            if reads.named_secrets.contains(encoded) || stdout.is_empty() || is_in_output() {
                self.sources.add_secret(value);
            }
        }
    }

    /// Renders the `crds/` folders. That takes a run of its own, since Helm's record of a release leaves them out.
    async fn render_crds(&self, api: Option<&Api>, mut kube_version: Option<String>) -> Result<Vec<Document>, Stop> {
        let Some(chart) = files::crds_only_chart(&self.chart_inputs.files) else {
            return Ok(Vec::new());
        };
        // `helm template` checks the chart's `kubeVersion` constraint too, so it needs the cluster's real version.
        if kube_version.is_none()
            && let Some(api) = api
        {
            let version_info: Option<Json> = api.get("/version", "the server's version").await?;
            kube_version = version_info.and_then(|info| info["gitVersion"].as_str().map(str::to_owned));
        }
        let mut flags = vec!["--include-crds".to_owned()];
        if let Some(version) = kube_version {
            flags.push(format!("--kube-version={version}"));
        }
        let arguments = self.write_values(self.write_chart_copy(&chart)?, &self.chart_inputs.values_files)?;
        let mut crds = self.run_template(&arguments, &flags).await?;
        for crd in &mut crds {
            normalise(&mut crd.object, self.options)?;
        }
        Ok(crds)
    }

    /// Points Helm to the proxy.
    fn use_proxy(&mut self, proxy: Proxy) -> Result<(), Stop> {
        self.write_config_file("KUBECONFIG", "kubeconfig", &proxy.kubeconfig)?;
        // With the memory driver, Helm takes the release's history from a file, and has no client that could write.
        self.builder.env.insert("HELM_DRIVER".to_owned(), "memory".to_owned());
        self.proxy = Some(proxy);
        self.set_revision(Revision::INSTALL)
    }

    /// Writes a file into the workspace, and gives Helm its path in the environment variable `variable`.
    fn write_config_file(&mut self, variable: &str, file_name: &str, content: &Json) -> Result<(), Stop> {
        let path = self
            .builder
            .workspace
            .write(file_name, content.to_string().as_bytes())?;
        self.builder.env.insert(variable.to_owned(), path.display().to_string());
        Ok(())
    }

    /// Writes the unmodified chart where it is in the repository, and returns its path in the workspace.
    fn write_chart(&self, folder: &RepoPath, files: &Files) -> Result<PathBuf, Stop> {
        let workspace = &self.builder.workspace;
        for (path, bytes) in files {
            workspace.write_source(&folder.join(path.as_str())?, bytes, false)?;
        }
        Ok(workspace.source_path(folder))
    }

    /// Writes a modified chart into a new folder, and returns the folder's path.
    ///
    /// The folder is outside the source tree, because the unmodified chart may be at the repository's root.
    fn write_chart_copy(&self, files: &Files) -> Result<PathBuf, Stop> {
        let workspace = &self.builder.workspace;
        let folder = format!("copy-{}", self.next_copy_number());
        for (path, bytes) in files {
            workspace.write(&format!("{folder}/{path}"), bytes)?;
        }
        Ok(workspace.path().join(folder))
    }

    /// Writes the values files, and returns the arguments that give Helm those files and the chart at `chart_path`.
    fn write_values(&self, chart_path: PathBuf, values_files: &[Vec<u8>]) -> Result<Vec<String>, Stop> {
        let mut arguments = vec![chart_path.display().to_string()];
        for content in values_files {
            let file_name = format!("values-{}.yaml", self.next_copy_number());
            let path = self.builder.workspace.write(&file_name, content)?;
            arguments.push(format!("--values={}", path.display()));
        }
        Ok(arguments)
    }

    fn next_copy_number(&self) -> usize {
        self.copy_counter.fetch_add(1, Ordering::Relaxed)
    }

    fn limits(&self) -> &Limits {
        &self.sources.cx.tools.config.limits
    }
}

/// Turns a failure of the chart into `None`, and passes on every other reason to stop.
///
/// A working chart may refuse a probe or a decoy, for example by checking how a key begins.
pub fn none_if_chart_fails<T>(result: Result<T, Stop>) -> Result<Option<T>, Stop> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(Stop::Fail(_)) => Ok(None),
        Err(stop) => Err(stop),
    }
}

fn into_objects(documents: Vec<Document>) -> Vec<Json> {
    documents.into_iter().map(|document| document.object).collect()
}
