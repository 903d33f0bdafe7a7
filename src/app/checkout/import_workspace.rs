//! Gives an import the files of a checkout and of other repositories, renderings, and the cluster's objects.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::json;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::Checkout;
use super::candidates::gather;
use crate::app::{Setup, interrupted, tools_without_state};
use crate::base::{
    Blobs, Code, DEFAULT_PROJECT, Diagnostic, EnvId, Json, Limits, Redactor, RepoPath, Result, Tree, Value, json,
};
use crate::infra::connect::VersionSource;
use crate::infra::git::{self, Layered, Mirror, Overlay, Rewrite};
use crate::model::import::{Folder, Origin, Remote, RenderError, Rendering, Workspace};
use crate::model::plan::{Inputs, Stop};
use crate::model::source::{ScanCache, Source, SourceSettings};
use crate::model::spec::{ProviderId, ProviderKind, ProviderOptions};
use crate::provider::{self, ResourceContext, Tools};
use crate::repo::intake::{DEFAULT_STAGE, Fetcher};
use crate::repo::{ExternalRepositories, FetchPolicy};

/// Its methods block, so they must not be called on an async worker thread.
pub struct CheckoutWorkspace<'a> {
    pub working_tree: Arc<dyn Tree>,
    pub origin: Origin,
    repository: Option<Mirror>,
    other_repositories: ExternalRepositories<'a>,
    tools: Tools,
    runtime: Handle,
    is_live: bool,
    scans: RefCell<ScanCache>,
    /// The error of each chart repository that has failed. It is not tried again for every chart.
    failed_chart_repositories: RefCell<BTreeMap<String, Diagnostic>>,
}

impl<'a> CheckoutWorkspace<'a> {
    /// Other repositories are fetched into `mirror`.
    pub fn new(
        setup: &'a Setup,
        checkout: &Checkout,
        mirror: &'a Mirror,
        is_live: bool,
        runtime: Handle,
        shutdown: CancellationToken,
    ) -> Self {
        let working_tree: Arc<dyn Tree> = Arc::new(git::Folder::open(&checkout.root));
        let repository = Mirror::discover(&checkout.root).map(|(repository, _)| repository);
        let mut layers: Vec<Arc<dyn Blobs>> = vec![working_tree.clone(), Arc::new(mirror.clone())];
        if let Some(repository) = &repository {
            layers.push(Arc::new(repository.clone()));
        }
        let origin = Origin {
            url: repository.as_ref().and_then(Mirror::origin_url),
            branch: repository
                .as_ref()
                .and_then(Mirror::trunk_name)
                .unwrap_or("main".into()),
        };
        Self {
            working_tree,
            origin,
            repository,
            other_repositories: ExternalRepositories::new(&setup.config, mirror, FetchPolicy::Always),
            tools: tools_without_state(setup, Arc::new(Layered(layers)), shutdown),
            runtime,
            is_live,
            scans: RefCell::default(),
            failed_chart_repositories: RefCell::default(),
        }
    }

    fn context(&self, redactor: &Redactor) -> ResourceContext {
        let env = EnvId::new(DEFAULT_PROJECT, "import");
        ResourceContext::offline(&self.tools, &env, DEFAULT_STAGE, "app", redactor)
    }

    fn gather_for(
        &self,
        provider: ProviderId,
        tree: &dyn Tree,
        folder: &Folder,
        settings: &SourceSettings,
    ) -> Result<Source> {
        let fetch = |url: &str, reference: &str| self.other_repositories.tree(url, Some(reference), DEFAULT_PROJECT);
        let mut scans = self.scans.borrow_mut();
        let source = gather(
            tree,
            self.limits(),
            &mut scans,
            &fetch,
            provider,
            settings,
            &folder.path,
        );
        source.map_err(|errors| errors.into_iter().next().unwrap_or_else(interrupted))
    }

    /// Renders a source whose files are in `blobs`.
    fn render_source(
        &self,
        mut source: Source,
        options: &Json,
        blobs: Arc<dyn Blobs>,
    ) -> Result<Rendering, RenderError> {
        source.has_helm_settings = options["helm"].is_object();
        let chart_repository = json::text(&options["helm"]["repository"]);
        if let Some(error) = self.failed_chart_repositories.borrow().get(chart_repository) {
            return Err(RenderError::ChartUnavailable(error.clone()));
        }
        let mut rendering = Rendering {
            files: source.files.keys().cloned().collect(),
            is_encrypted: source.is_encrypted(),
            file_with_expression: source
                .files
                .iter()
                .find(|(_, file)| file.templated)
                .map(|(path, _)| path.clone()),
            ..Rendering::default()
        };
        // The other tool leaves such text alone, so the import renders it as it is.
        for file in source.files.values_mut() {
            file.templated = false;
        }

        let redactor = Redactor::default();
        let mut cx = self.context(&redactor);
        cx.tools.blobs = blobs;
        let inputs = Inputs::bare(
            ProviderId::Kubernetes,
            Value::from(json!({"kubernetes": options})),
            source,
        );
        match self
            .runtime
            .block_on(self.tools.provider(ProviderId::Kubernetes).render(&inputs, None, &cx))
        {
            Ok(rendered) => {
                rendering.objects = rendered.objects().map(|(_, object)| object.clone()).collect();
                rendering.warnings = rendered
                    .warnings
                    .into_iter()
                    .filter(|warning| warning.code == Code::ForeignAnnotation)
                    .collect();
                Ok(rendering)
            }
            Err(Stop::Retry(error)) => {
                if !chart_repository.is_empty() {
                    self.failed_chart_repositories
                        .borrow_mut()
                        .insert(chart_repository.to_owned(), error.clone());
                }
                Err(RenderError::ChartUnavailable(error))
            }
            Err(stop) => Err(error_of(stop).redacted(&redactor).into()),
        }
    }
}

fn error_of(stop: Stop) -> Diagnostic {
    match stop {
        Stop::Fail(error) | Stop::Retry(error) => error,
        Stop::UnknownOutput => {
            Diagnostic::error(Code::Import, "it depends on a value in the cluster").help("import with `--live`")
        }
        _ => interrupted(),
    }
}

fn source_settings(options: &Json) -> Result<SourceSettings> {
    let options: ProviderOptions = serde_json::from_value(json!({"kubernetes": options})).map_err(|error| {
        Diagnostic::error(Code::Import, format!("a setting has no equivalent: {error}")).help("correct the spec")
    })?;
    Ok(SourceSettings::for_objects(ProviderKind::Kubernetes, &options))
}

impl Workspace for CheckoutWorkspace<'_> {
    fn limits(&self) -> &Limits {
        &self.tools.config.limits
    }

    fn tree(&self, remote: Option<&Remote>) -> Result<Arc<dyn Tree>> {
        let Some(Remote { url, reference }) = remote else {
            return Ok(self.working_tree.clone());
        };
        // Another branch or a tag of this repository is usually in the checkout, so it needs no credentials.
        if self.origin.has_address(url)
            && let (Some(repository), Some(name)) = (&self.repository, reference)
            && let Some(commit) = repository
                .resolve(&format!("origin/{name}"))
                .or_else(|| repository.resolve(name))
        {
            return Ok(Arc::new(repository.tree(&commit)?));
        }
        let fetched = self
            .other_repositories
            .tree(url, reference.as_deref(), DEFAULT_PROJECT)?;
        fetched.map(|fetched| fetched.tree).ok_or_else(interrupted)
    }

    fn gather(&self, folder: &Folder, options: &Json) -> Result<Source> {
        let tree = self.tree(folder.remote.as_ref())?;
        self.gather_for(ProviderId::Kubernetes, &*tree, folder, &source_settings(options)?)
    }

    fn gather_module(&self, folder: &Folder) -> Result<Source> {
        let tree = self.tree(folder.remote.as_ref())?;
        self.gather_for(ProviderId::OpenTofu, &*tree, folder, &SourceSettings::default())
    }

    fn render(&self, folder: Option<&Folder>, options: &Json) -> Result<Rendering, RenderError> {
        let source = match folder {
            Some(folder) => self.gather(folder, options)?,
            None => Source::default(),
        };
        self.render_source(source, options, self.tools.blobs.clone())
    }

    fn render_edited(
        &self,
        folder: &Folder,
        options: &Json,
        edits: &BTreeMap<RepoPath, String>,
    ) -> Result<Rendering, RenderError> {
        let rewrite = |(path, text): (&RepoPath, &String)| Rewrite {
            path: path.clone(),
            old: None,
            new: Some(text.clone().into_bytes()),
        };
        let rewrites: Vec<Rewrite> = edits.iter().map(rewrite).collect();
        let tree = Arc::new(Overlay::new(self.working_tree.clone(), &rewrites));
        let source = self.gather_for(ProviderId::Kubernetes, &*tree, folder, &source_settings(options)?)?;
        let layers: Vec<Arc<dyn Blobs>> = vec![tree, self.tools.blobs.clone()];
        self.render_source(source, options, Arc::new(Layered(layers)))
    }

    fn chart_versions(&self, repository: &str, chart: &str) -> Result<Vec<String>> {
        let source = VersionSource::Chart {
            repository: repository.to_owned(),
            name: chart.to_owned(),
        };
        let versions = self.tools.connections.list_versions(&source, DEFAULT_PROJECT);
        self.runtime.block_on(versions)
    }

    fn newest_chart_version(&self, repository: &str, chart: &str, range: &str) -> Result<String> {
        if let Some(error) = self.failed_chart_repositories.borrow().get(repository) {
            return Err(error.clone());
        }
        let redactor = Redactor::default();
        let cx = self.context(&redactor);
        let newest = provider::newest_chart_version(&cx, repository, chart, range);
        self.runtime
            .block_on(newest)
            .map_err(|stop| error_of(stop).redacted(&redactor))
    }

    fn is_live(&self) -> bool {
        self.is_live
    }

    fn read_cluster(&self, connection: &str, path: &str) -> Result<Option<Json>> {
        let read = provider::read_cluster(&self.tools, connection, DEFAULT_PROJECT, path);
        self.runtime.block_on(read).map_err(error_of)
    }
}
