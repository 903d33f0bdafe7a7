//! Moves the values that have `follow` to the newest versions of their images and charts.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::listings::ListingKey;
use super::{Editor, Listings};
use crate::base::{BlobId, Code, CommitId, Diagnostic, EnvId, Origin, RepoPath, Result};
use crate::infra::connect::VersionSource;
use crate::infra::git::Mirror;
use crate::model::catalog::{Branch, Catalog};
use crate::model::follow::{Follower, Policy, Subject, Tagged, followers};
use crate::model::record::Controls;
use crate::model::resolve::Blueprint;
use crate::model::spec::{Body, Kind, Spec};
use crate::repo::intake::IntakeOutput;
use crate::rules::follow::{Choice, choose};

/// One round of updates to the specs of one branch.
pub struct Update<'a> {
    pub loaded: &'a IntakeOutput,
    pub branch: &'a Branch,
    /// The environments whose specs are updated.
    pub envs: &'a BTreeSet<EnvId>,
    /// The state folder's controls, which say what is rolled back.
    pub controls: &'a Controls,
    /// The repository and the commit whose history shows which versions were taken back.
    pub history: Option<(&'a Mirror, CommitId)>,
}

/// A value with `follow`, and where its versions are listed.
struct Followed<'a> {
    spec: &'a Spec,
    follower: Follower<'a>,
    policy: Policy,
    key: ListingKey,
}

impl<'a> Update<'a> {
    /// Adds the updates to `editor`. Blocks. A value whose lookup fails stays as it is, and the others go ahead.
    ///
    /// Returns an error for each value that could not be looked up or edited, and a notice for each that is held back.
    pub fn run(&self, listings: &mut Listings, editor: &mut Editor) -> Vec<Diagnostic> {
        let mut diagnostics = Vec::new();
        let all = self.collect(&mut diagnostics);
        let with_tags = all.iter().filter(|followed| followed.policy.follows_tags());
        listings.fetch(with_tags.map(|followed| followed.key.clone()).collect());

        let mut contents: HashMap<RepoPath, Vec<BlobId>> = HashMap::new();
        let mut contents_of = |file: &RepoPath| {
            let search = || {
                self.history
                    .iter()
                    .flat_map(|(mirror, head)| mirror.contents_in_history(head, file))
                    .collect()
            };
            contents.entry(file.clone()).or_insert_with(search).clone()
        };
        let mut values = Vec::new();
        for followed in &all {
            match followed.newest_value(listings, editor, &mut contents_of) {
                Ok(value) => values.push(value),
                Err(diagnostic) => {
                    diagnostics.push(followed.locate(diagnostic));
                    values.push(followed.follower.value.to_owned());
                }
            }
        }
        let disputed = disputed_values(&all, &values, editor);
        for (index, (followed, value)) in all.iter().zip(&values).enumerate() {
            if value != followed.follower.value
                && let Err(diagnostic) = followed.write(value, disputed.contains(&index), editor)
            {
                diagnostics.push(followed.locate(diagnostic));
            }
        }
        diagnostics
    }

    /// Returns the values to update. A spec that a rolled-back environment uses is left out, because any change to that
    /// environment would end its rollback.
    fn collect(&self, diagnostics: &mut Vec<Diagnostic>) -> Vec<Followed<'a>> {
        let generation = &self.loaded.generation;
        let mut used: BTreeSet<&Origin> = BTreeSet::new();
        let mut held: BTreeMap<&Origin, &EnvId> = BTreeMap::new();
        for (id, env) in generation.envs.iter().filter(|(_, env)| env.pull.is_none()) {
            let Some(blueprint) = generation.blueprint(id).filter(|blueprint| blueprint.follows) else {
                continue;
            };
            if self.envs.contains(id) {
                used.extend(origins_of(blueprint));
            }
            let is_on_branch = self.loaded.branches.len() == 1 || env.stage == self.branch.stage;
            if is_on_branch
                && self
                    .controls
                    .envs
                    .get(id)
                    .is_some_and(|controls| controls.rollback.is_some())
            {
                held.extend(origins_of(blueprint).map(|origin| (origin, id)));
            }
        }

        let mut all = Vec::new();
        for spec in self.branch.specs.values().map(|declared| &*declared.spec) {
            for follower in followers(spec).into_iter().filter(|_| used.contains(&spec.origin)) {
                let anchor = spec.origin.at(&follower.pointer);
                // The Environments of a set may share a value, so one that is rolled back holds the whole set.
                let is_same_document =
                    |origin: &Origin| (&origin.file, origin.document) == (&spec.origin.file, spec.origin.document);
                if let Some((_, env)) = held.iter().find(|(origin, _)| is_same_document(origin)) {
                    let message = format!("`{}` is not updated while `{env}` is rolled back", follower.name);
                    diagnostics.push(
                        Diagnostic::notice(Code::Follow, message)
                            .help("`trueup resume` it")
                            .at(anchor),
                    );
                    continue;
                }
                match self
                    .source_of(spec, &follower)
                    .and_then(|source| Ok((source, Policy::new(follower.follow)?)))
                {
                    Ok((source, policy)) => all.push(Followed {
                        spec,
                        follower,
                        policy,
                        key: (source, spec.id.project.clone()),
                    }),
                    Err(error) => diagnostics.push(error.or_at(&anchor)),
                }
            }
        }
        all
    }

    fn source_of(&self, spec: &Spec, follower: &Follower<'_>) -> Result<VersionSource> {
        let Subject::Chart { repository } = follower.subject else {
            return Ok(VersionSource::Image(follower.image().to_owned()));
        };
        let mut repository = repository.to_owned();
        if !repository.contains("://") {
            let catalog = Catalog {
                ledger: &self.loaded.ledger,
                branch: self.branch,
                trunk: self.loaded.branches.last().unwrap_or(self.branch),
                assume_in_use: true,
            };
            let found = catalog.find(Kind::Repository, &repository, &spec.id.project, &spec.origin.at(""));
            let Ok(Body::Repository(body)) = found.map(|declared| &declared.spec.body) else {
                let message = format!("there is no valid Repository `{repository}`");
                return Err(Diagnostic::error(Code::UnknownReference, message).help("correct the name"));
            };
            repository.clone_from(&body.endpoint);
        }
        let name = follower.name.to_owned();
        Ok(VersionSource::Chart { repository, name })
    }
}

/// Returns the indexes of the values that several Environments of a set share, and want to be different.
fn disputed_values(all: &[Followed<'_>], values: &[String], editor: &Editor) -> BTreeSet<usize> {
    let mut by_spot: BTreeMap<_, Vec<(usize, String)>> = BTreeMap::new();
    if all
        .iter()
        .zip(values)
        .any(|(followed, value)| followed.follower.value != value)
    {
        for (index, (Followed { spec, follower, .. }, value)) in all.iter().zip(values).enumerate() {
            if spec.combination.is_some()
                && let Some((spot, text)) = editor.spot_of(spec, &follower.path, value)
            {
                by_spot.entry(spot).or_default().push((index, text));
            }
        }
    }
    by_spot.retain(|_, wishes| wishes.iter().any(|(_, text)| *text != wishes[0].1));
    by_spot.into_values().flatten().map(|(index, _)| index).collect()
}

/// Returns where the specs that an environment uses are written.
fn origins_of(blueprint: &Blueprint) -> impl Iterator<Item = &Origin> {
    let templates = blueprint.templates.iter().map(|template| &template.spec.origin);
    templates.chain(&blueprint.other_specs).chain([&blueprint.origin])
}

impl Followed<'_> {
    /// Returns what the value should be. The error may also be a warning or a notice that says why it stays.
    fn newest_value(
        &self,
        listings: &mut Listings,
        editor: &Editor,
        contents_of: &mut dyn FnMut(&RepoPath) -> Vec<BlobId>,
    ) -> Result<String> {
        let Self {
            spec,
            follower,
            policy,
            key,
        } = self;
        let current = follower.current();
        let mut tag = current.tag.to_owned();
        if policy.follows_tags() {
            match choose(policy, current.tag, listings.versions(key)?) {
                Choice::Newer(newer) => tag = newer.to_owned(),
                Choice::Current => {}
                Choice::NoMatch => {
                    let warning = Diagnostic::warning(Code::Follow, format!("no version of {} matches", key.0));
                    return Err(warning.help("check `follow`; a range skips prereleases unless it names one"));
                }
            }
        }
        // A digest wins over the tag before it, so a value that has one must always get the new tag's.
        let is_new_tag = tag != current.tag;
        let digest = if follower.follow.digest || (is_new_tag && current.digest.is_some()) {
            Some(listings.digest(follower.image(), &tag, &spec.id.project, follower.value)?)
        } else {
            current.digest.map(str::to_owned)
        };
        let new = Tagged {
            tag: &tag,
            digest: digest.as_deref(),
            ..current
        };
        if new == current {
            return Ok(follower.value.to_owned());
        }

        let value = new.to_string();
        let is_same =
            |old: &str, new: &str| old == new || (is_new_tag && old.split('@').next() == new.split('@').next());
        if editor.had_before(spec, &follower.path, &value, contents_of, &is_same)? {
            let message = format!(
                "`{}` stays as it is, since an earlier commit had {value}",
                follower.name
            );
            return Err(
                Diagnostic::notice(Code::Follow, message).help("the next newer version is taken, or write it by hand")
            );
        }
        Ok(value)
    }

    fn write(&self, value: &str, is_disputed: bool, editor: &mut Editor) -> Result<()> {
        let Self { spec, follower, .. } = self;
        if is_disputed {
            let message = format!(
                "`{}` of {} stays as it is, since another Environment of the set shares it and does not move to {value}",
                follower.name, spec.id
            );
            return Err(Diagnostic::warning(Code::Follow, message).help("give each its own value, in the set's items"));
        }
        let description = format!("{}: {} {} -> {value}", spec.id, follower.name, follower.value);
        editor.set(spec, &follower.path, value, description)
    }

    fn locate(&self, diagnostic: Diagnostic) -> Diagnostic {
        diagnostic.or_at(&self.spec.origin.at(&self.follower.pointer))
    }
}
