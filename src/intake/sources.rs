//! Gives specs the source folders that they name.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::Intake;
use crate::base::{Anchor, BlobId, CommitId, Diagnostic, RepoPath, Result, Tree};
use crate::catalog::{Branch, Catalog, Declared, Ledger, OWN_SOURCE};
use crate::source::{Gatherer, ProviderId, Source, SpecStatus};
use crate::spec::{Body, Kind, ProviderKind, RepositoryOptions, RepositoryType, Spec, SpecId};

/// Other repositories.
pub trait Elsewhere {
    /// `None` if this command does not fetch.
    fn tree(&self, url: &str, branch: Option<&str>, project: &str) -> Result<Option<Fetched>>;
}

type Fetched = (CommitId, Arc<dyn Tree>);
type Gathered = Result<Arc<Source>, Vec<Diagnostic>>;

impl Intake<'_> {
    pub(super) fn gather_sources(
        &mut self,
        tree: &dyn Tree,
        branch: &mut Branch,
        held: &BTreeSet<RepoPath>,
        ledger: &Ledger,
        needed: &dyn Fn(&SpecId) -> bool,
    ) {
        let mut done: HashMap<(Option<CommitId>, ProviderId, RepoPath), Gathered> = HashMap::new();
        let specs = branch
            .specs
            .values()
            .map(|declared| &declared.spec)
            .filter(|spec| needed(&spec.id) && !self.is_foreign_copy(spec, branch));
        let specs: Vec<Arc<Spec>> = specs.filter(|spec| !folders(spec).is_empty()).cloned().collect();
        for spec in specs {
            let (mut sources, mut found) = (BTreeMap::new(), Vec::new());
            for (name, provider, options, at) in folders(&spec) {
                let Some(provider) = ProviderId::of(provider) else { continue };
                let folder_at = at.child("directoryPath");
                let gathered = directory(&spec, options).map_err(Vec::from).and_then(|dir| {
                    // A frozen version keeps the commit that it had, and needs no fetch.
                    let frozen =
                        spec.version().and_then(|version| ledger.get(&spec.id, version)?.declared.sources.get(name));
                    if let Some(frozen) = frozen
                        .filter(|frozen| options.name.is_some() && frozen.foreign_commit.is_some() && frozen.dir == dir)
                    {
                        return Ok(frozen.clone());
                    }
                    let (commit, foreign) = match &options.name {
                        None => (None, None),
                        Some(repository) => match self.other_tree(branch, ledger, &spec, repository, options, &at)? {
                            Some((commit, tree)) => (Some(commit), Some(tree)),
                            None => {
                                let notice = Diagnostic::notice(
                                    "not-checked",
                                    format!("the folder in the Repository `{repository}` is not checked offline"),
                                );
                                found.push(notice.help("`trueup render` fetches it").at(at.clone()));
                                return Ok(Arc::new(Source::unfetched()));
                            }
                        },
                    };
                    let entry = done.entry((commit.clone(), provider, dir.clone()));
                    entry
                        .or_insert_with(|| {
                            self.gather(foreign.as_deref().unwrap_or(tree), provider, &dir, commit, held)
                        })
                        .clone()
                });
                match gathered {
                    Ok(source) => {
                        if source.files.is_empty() && !source.unfetched {
                            let warning =
                                Diagnostic::warning("empty-source", format!("`{}` has nothing to apply", source.dir));
                            found.push(warning.help("whatever it made before is pruned, after approval").at(folder_at));
                        }
                        sources.insert(name.to_owned(), source);
                    }
                    Err(errors) => found.extend(errors.into_iter().map(|error| error.or_at(&folder_at))),
                }
            }
            branch.specs.insert(spec.id.clone(), Arc::new(Declared { spec: spec.clone(), sources }));
            branch.report(&spec.id, found);
        }
    }

    /// An Environment on another stage's branch is never read, so its folders need not be there.
    fn is_foreign_copy(&self, spec: &Spec, branch: &Branch) -> bool {
        let Body::Environment(environment) = &spec.body else { return false };
        !self.any_stage
            && self.config.stages.len() > 1
            && environment.stage.as_ref().is_some_and(|stage| *stage != branch.stage)
    }

    fn other_tree(
        &self,
        branch: &Branch,
        ledger: &Ledger,
        spec: &Spec,
        name: &str,
        options: &RepositoryOptions,
        at: &Anchor,
    ) -> Result<Option<Fetched>, Vec<Diagnostic>> {
        let catalog = Catalog { ledger, branch, trunk: branch, trusting: true };
        let declared = catalog.find(Kind::Repository, name, &spec.id.project, &at.child("name"))?;
        let place = declared.spec.origin.at("/spec/endpoint");
        match &declared.spec.body {
            Body::Repository(repository) if repository.r#type == RepositoryType::Git => Ok(self
                .elsewhere
                .tree(&repository.endpoint, options.branch.as_deref(), &spec.id.project)
                .map_err(|error| error.at(place))?),
            _ => Err(Diagnostic::error(
                "unsupported",
                format!("`{name}` is a Helm repository, and charts are not fetched"),
            )
            .help("commit the chart; `helm pull --untar` copies it")
            .at(at.child("name"))
            .into()),
        }
    }

    fn gather(
        &mut self,
        tree: &dyn Tree,
        provider: ProviderId,
        dir: &RepoPath,
        commit: Option<CommitId>,
        held: &BTreeSet<RepoPath>,
    ) -> Gathered {
        let (limits, files) = (&self.config.limits, &mut self.cache.files);
        let mut spec_status = |path: &RepoPath, blob: BlobId| {
            let file = files.read(tree, path, blob, commit.is_none() && held.contains(path), limits)?;
            Ok(match (file.opaque, file.foreign) {
                (true, _) => SpecStatus::Unreadable,
                (false, false) => SpecStatus::OnlySpecs,
                (false, true) => SpecStatus::Other,
            })
        };
        let gatherer = Gatherer { tree, limits, scans: &mut self.cache.scans, spec_status: &mut spec_status };
        let mut source = gatherer.gather(provider, dir)?;
        source.foreign_commit = commit;
        Ok(Arc::new(source))
    }
}

/// Each source folder that a spec names, with the key that it goes under and the place of its options.
fn folders(spec: &Spec) -> Vec<(&str, ProviderKind, &RepositoryOptions, Anchor)> {
    if let Body::ResourceTemplate(template) = &spec.body {
        return vec![(
            OWN_SOURCE,
            template.provider,
            &template.repository_options,
            spec.origin.at("/spec/repositoryOptions"),
        )];
    }
    let inline = spec.resources().iter().enumerate().filter_map(|(index, entry)| {
        let (provider, options) = (entry.provider?, entry.repository_options.as_ref()?);
        Some((
            entry.name.as_str(),
            provider,
            options,
            spec.origin.at(format!("/spec/resources/{index}/repositoryOptions")),
        ))
    });
    inline.collect()
}

fn directory(spec: &Spec, options: &RepositoryOptions) -> Result<RepoPath> {
    let written = options.directory_path.as_deref().unwrap_or_default();
    if crate::expr::Template::may_be_in(written) {
        return Err(Diagnostic::error("invalid-value", "`directoryPath` cannot hold an expression")
            .help("a version's files must be known without its variables; use one resource for each folder"));
    }
    let is_relative = options.name.is_none() && matches!(written.split('/').next(), Some("." | ".."));
    // Rafay's files often start a path with `/`, and mean the repository's root.
    if is_relative { spec.origin.file.parent().join(written) } else { RepoPath::parse(written.trim_start_matches('/')) }
}
