//! Runs the generators of an ApplicationSet. Each gives a list of parameter sets.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use globset::GlobBuilder;
use serde_json::json;

use super::template::{Dialect, fill, flatten, normalize};
use super::{Argo, OWN_CLUSTER, OWN_SERVER};
use crate::base::json::{self, entries, text};
use crate::base::{Code, Diagnostic, Json, Limits, RepoPath, Result};
use crate::model::import::fields::Fields;
use crate::model::import::scan;

pub struct Generators<'a> {
    pub argo: &'a Argo<'a>,
    pub dialect: Dialect,
    /// How to keep a generator from reading the new specs, if one would.
    pub spec_exclusion: Option<String>,
}

fn unsupported(message: String) -> Diagnostic {
    Diagnostic::error(Code::Import, message).help("write an EnvironmentSet for it")
}

impl Generators<'_> {
    pub fn run(&mut self, generator: &Json) -> Result<Vec<Json>> {
        let Some((kind, settings)) = entries(generator).find(|(key, _)| *key != "selector") else {
            return Err(unsupported("a generator is empty".into()));
        };
        let mut fields = Fields::new(settings);
        let values = fields.take("values");
        let mut sets = match kind.as_str() {
            "list" => fields.list("elements"),
            "git" => self.git(&mut fields)?,
            "clusters" => self.clusters(&fields.take("selector"))?,
            "matrix" => self.matrix(&fields.list("generators"))?,
            "merge" => self.merge(&fields.list("generators"), &fields.texts("mergeKeys"))?,
            other => return Err(unsupported(format!("the generator `{other}` is not imported"))),
        };
        fields.take("requeueAfterSeconds");
        if let Some(setting) = fields.unread().first() {
            return Err(unsupported(format!(
                "`{setting}` in the generator `{kind}` is not imported"
            )));
        }
        if !json::is_empty(&values) {
            for set in &mut sets {
                let filled = fill(&values, set, self.dialect)?;
                json::merge(set, json!({"values": filled}));
            }
        }
        sets.retain(|set| is_selected(&generator["selector"], &flatten(set)));
        Ok(sets)
    }

    fn git(&mut self, fields: &mut Fields) -> Result<Vec<Json>> {
        let import = self.argo.import;
        let revision = fields.text("revision");
        let remote = import
            .origin
            .remote(&fields.text("repoURL").unwrap_or_default(), revision.as_deref());
        let tree = import.workspace.tree(remote.as_ref())?;
        let files = scan::list_files(&*tree, &RepoPath::root())?;
        let directories = Patterns::new(&fields.list("directories"), true)?;
        let file_patterns = Patterns::new(&fields.list("files"), false)?;
        if remote.is_none() {
            let spec_dir = import.spec_dir;
            if directories.matches(spec_dir) || directories.matches(&spec_dir.child("targets")) {
                self.spec_exclusion = Some(format!("exclude `{spec_dir}` and `{spec_dir}/*` in its `directories`"));
            } else if file_patterns.matches(&import.sample_spec_file()) {
                self.spec_exclusion = Some(format!("exclude `{spec_dir}/*` in its `files`"));
            }
        }

        let prefix = fields.text("pathParamPrefix");
        let with_path = |mut set: Json, path: Json| {
            let keys: Vec<&str> = prefix.as_deref().into_iter().chain(["path"]).collect();
            json::set(&mut set, &keys, path);
            set
        };
        let mut sets = Vec::new();
        for folder in visible_folders(&files)
            .iter()
            .filter(|folder| directories.matches(folder))
        {
            sets.push(with_path(json!({}), path_parameters(folder)));
        }
        for file in files.iter().filter(|file| file_patterns.matches(file)) {
            let mut path = path_parameters(&file.parent());
            path["filename"] = file.name().into();
            path["filenameNormalized"] = normalize(file.name()).into();
            let content = scan::read_documents(&*tree, file, import.workspace.limits())?
                .into_iter()
                .next();
            let items = match content {
                Some(Json::Array(items)) => items,
                Some(Json::Object(map)) => vec![Json::Object(map)],
                _ => vec![json!({})],
            };
            sets.extend(items.into_iter().map(|item| with_path(item, path.clone())));
        }
        Ok(sets)
    }

    fn clusters(&self, selector: &Json) -> Result<Vec<Json>> {
        let Some(clusters) = &self.argo.clusters else {
            let message = "Argo CD's list of clusters is not in Git";
            return Err(Diagnostic::error(Code::Import, message).help("import with `--live`"));
        };
        let has_conditions = !json::scalars(selector).is_empty();
        let is_wanted = |cluster: &&Json| {
            let labels = &cluster["metadata"]["labels"];
            // Argo CD's own cluster has no Secret unless somebody made one, and then no selector finds it.
            !has_conditions || (labels.is_object() && is_selected(selector, &flatten(labels)))
        };
        Ok(clusters.iter().filter(is_wanted).cloned().collect())
    }

    /// Combines two generators. The second may use the parameters of the first, which win over its own.
    fn matrix(&mut self, generators: &[Json]) -> Result<Vec<Json>> {
        let [first, second] = generators else {
            return Err(unsupported("a matrix must have two generators".into()));
        };
        let limit = self.argo.import.workspace.limits().set_environments;
        let mut sets = Vec::new();
        for outer in self.run(first)? {
            // The second generator's `values` may use its own parameters, so they are filled in when it has run.
            let mut second = second.clone();
            let kinds: Vec<String> = entries(&second).map(|(kind, _)| kind.clone()).collect();
            let values: Vec<Option<Json>> = kinds
                .iter()
                .map(|kind| json::remove(&mut second, &[kind, "values"]))
                .collect();
            for mut set in self.run(&fill(&second, &outer, self.dialect)?)? {
                json::merge(&mut set, outer.clone());
                for values in values.iter().flatten() {
                    let mut filled = json!({"values": fill(values, &set, self.dialect)?});
                    json::merge(&mut filled, set);
                    set = filled;
                }
                sets.push(set);
                Limits::check(
                    sets.len(),
                    limit,
                    "Applications in an ApplicationSet",
                    "setEnvironments",
                )?;
            }
        }
        Ok(sets)
    }

    /// Returns the sets of the first generator, each overridden by those of the others that have the same keys.
    fn merge(&mut self, generators: &[Json], keys: &[String]) -> Result<Vec<Json>> {
        let key_of = |set: &Json| -> Vec<Option<String>> { keys.iter().map(|key| flatten(set).remove(key)).collect() };
        let Some((first, others)) = generators.split_first() else {
            return Ok(Vec::new());
        };
        let mut sets = self.run(first)?;
        for generator in others {
            for overrides in self.run(generator)? {
                let key = key_of(&overrides);
                for set in sets.iter_mut().filter(|set| key_of(set) == key) {
                    json::merge(set, overrides.clone());
                }
            }
        }
        Ok(sets)
    }
}

/// The entries of `directories` or `files`. An exclusion always wins.
struct Patterns(Vec<(globset::GlobMatcher, bool)>);

impl Patterns {
    fn new(entries: &[Json], stops_at_slash: bool) -> Result<Self> {
        let mut patterns = Vec::new();
        for entry in entries {
            let pattern = text(&entry["path"]).trim_start_matches("./");
            // For a folder, Argo CD reads `**` as `*`.
            let pattern = if stops_at_slash {
                pattern.replace("**", "*")
            } else {
                pattern.to_owned()
            };
            let glob = GlobBuilder::new(&pattern).literal_separator(stops_at_slash).build();
            let glob = glob.map_err(|error| unsupported(error.to_string()))?;
            patterns.push((glob.compile_matcher(), entry["exclude"] == true));
        }
        Ok(Self(patterns))
    }

    fn matches(&self, path: &RepoPath) -> bool {
        let exclusions: Vec<bool> = self
            .0
            .iter()
            .filter(|(pattern, _)| pattern.is_match(path.as_str()))
            .map(|(_, excludes)| *excludes)
            .collect();
        !exclusions.is_empty() && !exclusions.contains(&true)
    }
}

fn visible_folders(files: &[RepoPath]) -> BTreeSet<RepoPath> {
    let mut folders = BTreeSet::new();
    for file in files {
        let mut folder = file.parent();
        while !folder.is_root() && folders.insert(folder.clone()) {
            folder = folder.parent();
        }
    }
    folders.retain(|folder| !folder.segments().any(|segment| segment.starts_with('.')));
    folders
}

fn path_parameters(folder: &RepoPath) -> Json {
    let segments: Vec<&str> = folder.segments().collect();
    let path = if folder.is_root() { "." } else { folder.as_str() };
    json!({"path": path, "basename": folder.name(), "basenameNormalized": normalize(folder.name()), "segments": segments})
}

/// Returns whether labels or parameters meet a Kubernetes label selector.
fn is_selected(selector: &Json, labels: &BTreeMap<String, String>) -> bool {
    let meets = |condition: &Json| {
        let value = labels.get(text(&condition["key"]));
        let is_listed = value.is_some_and(|value| json::items(&condition["values"]).iter().any(|item| item == value));
        match text(&condition["operator"]) {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "Exists" => value.is_some(),
            _ => value.is_none(),
        }
    };
    entries(&selector["matchLabels"]).all(|(key, wanted)| labels.get(key).is_some_and(|value| wanted == value))
        && json::items(&selector["matchExpressions"]).iter().all(meets)
}

/// Returns the cluster generator's parameters for Argo CD's cluster Secrets. Their credentials are left behind.
pub fn clusters_of(secrets: &[Json]) -> Vec<Json> {
    let mut clusters = Vec::new();
    for secret in secrets {
        let field = |key: &str| {
            let bytes = STANDARD.decode(text(&secret["data"][key])).unwrap_or_default();
            String::from_utf8_lossy(&bytes).into_owned()
        };
        let mut annotations = secret["metadata"]["annotations"].clone();
        json::remove(&mut annotations, &["kubectl.kubernetes.io/last-applied-configuration"]);
        clusters.push(json!({
            "name": field("name"),
            "nameNormalized": normalize(&field("name")),
            "server": field("server"),
            "project": field("project"),
            "metadata": {"labels": secret["metadata"]["labels"], "annotations": annotations},
        }));
    }
    if !clusters.iter().any(|cluster| cluster["server"] == OWN_SERVER) {
        clusters.push(json!({"name": OWN_CLUSTER, "nameNormalized": OWN_CLUSTER, "server": OWN_SERVER, "project": ""}));
    }
    clusters
}
