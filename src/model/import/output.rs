//! Names the drafts, and turns them into spec files and the entries of the report.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::draft::{Draft, Resource, Status, Target, set_option};
use super::flux::secret_markers;
use super::spec_text::spec_text;
use super::{Import, config_example, follow, scan};
use crate::base::expr::{Syntax, Template};
use crate::base::{Json, Placeholder, RepoPath, json};
use crate::model::spec::Kind;

/// The annotation in which an Environment names the object that it was made from.
pub const IMPORTED_FROM: &str = "trueup/imported-from";

const MAX_NAME_CHARS: usize = 100;

/// An object of another tool, and what has become of it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "ImportedObject")]
pub struct Entry {
    pub from: String,
    /// The Environment that takes its place. A source, and an object that only groups others, has none.
    pub environment: Option<String>,
    pub status: Status,
    /// What needs work, followed by what is good to know.
    pub notes: Vec<String>,
}

pub struct NewFile {
    pub path: RepoPath,
    pub content: String,
    pub description: String,
}

#[derive(Default)]
pub struct Outcome {
    pub entries: Vec<Entry>,
    pub files: Vec<NewFile>,
}

/// The specs that the working tree has already.
#[derive(Default)]
pub struct ExistingSpecs {
    pub names: BTreeSet<(Kind, String)>,
    /// The name and file of each Environment that an earlier import wrote, by its `IMPORTED_FROM`.
    pub imported: BTreeMap<String, (String, RepoPath)>,
    /// The name of each Repository, by its address.
    pub repositories: BTreeMap<String, String>,
}

pub(super) fn assemble(import: &Import<'_>, mut drafts: Vec<Draft>, existing: &ExistingSpecs) -> Outcome {
    let mut writer = Writer {
        import,
        existing,
        used_names: existing.names.clone(),
        repositories: existing.repositories.clone(),
        secrets: BTreeSet::new(),
        outcome: Outcome::default(),
    };
    make_origins_unique(&mut drafts);
    let names: Vec<Option<String>> = drafts.iter().map(|draft| writer.name_environment(draft)).collect();
    for (draft, name) in drafts.iter_mut().zip(&names).filter(|(draft, _)| !draft.is_unlisted) {
        if let Some(name) = name {
            writer.add_environment(draft, name, &names);
        }
        writer.outcome.entries.push(Entry {
            from: draft.from.clone(),
            environment: name.clone(),
            status: draft.status(),
            notes: [&draft.notes.problems[..], &draft.notes.remarks[..]].concat(),
        });
    }

    drafts.retain(|draft| !draft.resources.is_empty());
    let config_file = import.spec_dir.child("config.example.yaml");
    if !drafts.is_empty() && !scan::exists(import.tree, &config_file) {
        let content = config_example::text(import.origin, &drafts, &writer.secrets);
        writer.add_file(
            config_file,
            content,
            "a config file to copy out of the repository and fill in".into(),
        );
    }
    writer.outcome
}

/// Numbers the drafts whose originals have the same name, so that a later import can tell their specs apart.
fn make_origins_unique(drafts: &mut [Draft]) {
    let mut counts: BTreeMap<String, usize> = BTreeMap::new();
    for draft in drafts {
        let count = counts.entry(draft.from.clone()).or_default();
        *count += 1;
        if *count > 1 {
            draft.from = format!("{} ({count})", draft.from);
        }
    }
}

struct Writer<'a> {
    import: &'a Import<'a>,
    existing: &'a ExistingSpecs,
    used_names: BTreeSet<(Kind, String)>,
    repositories: BTreeMap<String, String>,
    /// The secrets that the specs read from the config file.
    secrets: BTreeSet<String>,
    outcome: Outcome,
}

impl Writer<'_> {
    fn name_environment(&mut self, draft: &Draft) -> Option<String> {
        if draft.resources.is_empty() {
            return None;
        }
        if let Some((name, _)) = self.existing.imported.get(&draft.from) {
            return Some(name.clone());
        }
        let with_group = |name: &String| match &draft.group {
            Some(group) => format!("{name}-{group}"),
            None => name.clone(),
        };
        let wishes: Vec<String> = [&draft.name]
            .into_iter()
            .chain(&draft.other_names)
            .map(with_group)
            .collect();
        Some(self.reserve_name(Kind::Environment, &wishes, &self.folder_of(draft)))
    }

    /// Returns the first wish that neither a spec nor a file in `folder` has, or else the first wish with a number.
    fn reserve_name(&mut self, kind: Kind, wishes: &[String], folder: &RepoPath) -> String {
        let first_wish = valid_name(&wishes[0]);
        let numbered = (2..).map(|number| format!("{first_wish}-{number}"));
        let is_free = |name: &String| {
            !self.used_names.contains(&(kind, name.clone())) && !scan::exists(self.import.tree, &file_in(folder, name))
        };
        let name = wishes
            .iter()
            .map(|wish| valid_name(wish))
            .chain(numbered)
            .find(is_free)
            .unwrap_or_default();
        self.used_names.insert((kind, name.clone()));
        name
    }

    fn folder_of(&self, draft: &Draft) -> RepoPath {
        match &draft.group {
            Some(group) => self.import.spec_dir.child(&valid_name(group)),
            None => self.import.spec_dir.clone(),
        }
    }

    fn add_environment(&mut self, draft: &mut Draft, name: &str, names: &[Option<String>]) {
        let mut spec = json!({});
        if let Some(target) = &draft.target {
            spec["target"] = self.add_target(target).into();
        }
        let dependencies: Vec<String> = draft
            .depends_on
            .iter()
            .filter_map(|index| names[*index].clone())
            .collect();
        set_option(&mut spec, &["dependsOn"], dependencies);
        let env_vars: Vec<Json> = draft
            .env_vars
            .iter()
            .map(|(key, value)| json!({"key": key, "value": value}))
            .collect();
        set_option(&mut spec, &["envVars"], env_vars);
        set_option(&mut spec, &["drift", "ignore"], draft.drift_ignore.clone());
        let resources = draft.resources.iter().enumerate();
        spec["resources"] = resources
            .map(|(index, resource)| self.resource_entry(resource, index))
            .collect();
        let (variables, variable_names) = follow::variables_for(&draft.followed_tags);
        set_option(&mut spec, &["variables"], variables);

        check_texts(&spec, draft);
        follow::read_from_variables(&mut spec["resources"], &draft.followed_tags, &variable_names);
        for secret in secret_markers::replace_by_expressions(&mut spec) {
            draft.notes.problem(format!(
                "it uses the secret variable `{secret}`; put that under `secrets` in the config file"
            ));
            self.secrets.insert(secret);
        }
        if secret_markers::has_marker(&spec.to_string()) {
            draft.notes.problem(
                "a value is computed from a secret variable; put the result under `secrets` in the config file",
            );
        }
        if draft.restraint.waits_for_approval || draft.status() != Status::Exact {
            spec["approval"] = "always".into();
        }
        if draft.restraint.leaves_drift {
            json::set(&mut spec, &["drift", "mode"], "report".into());
        }
        if draft.restraint.orphans {
            spec["deletionPolicy"] = "orphan".into();
        }

        let metadata = json!({"name": name, "annotations": {IMPORTED_FROM: draft.from}});
        let document = document(Kind::Environment, metadata, spec);
        if let Some((_, file)) = self.existing.imported.get(&draft.from) {
            let written = scan::read_documents(self.import.tree, file, self.import.workspace.limits());
            if !written.is_ok_and(|documents| documents.contains(&document)) {
                draft.notes.problem(format!(
                    "`{file}` is not what would be written now, and was left as it is; delete it to have it written again"
                ));
            }
            return;
        }
        let comments: String = draft.notes.problems.iter().map(|problem| comment(problem)).collect();
        let path = file_in(&self.folder_of(draft), name);
        self.add_file(path, comments + &spec_text(&document), format!("Environment `{name}`"));
    }

    fn resource_entry(&mut self, resource: &Resource, index: usize) -> Json {
        let (name, options_key) = match resource.provider {
            "kubernetes" => ("app", "kubernetes"),
            "opentofu" => ("infra", "openTofu"),
            other => ("infra", other),
        };
        let name = if index == 0 {
            name.to_owned()
        } else {
            format!("{name}-{}", index + 1)
        };
        let mut entry = json!({"name": name, "provider": resource.provider});
        set_option(&mut entry, &["providerOptions", options_key], resource.options.clone());
        if let Some(folder) = &resource.folder {
            // In a spec, `.` is the spec's own folder.
            let path = if folder.path.is_root() {
                "/"
            } else {
                folder.path.as_str()
            };
            entry["repositoryOptions"] = json!({"directoryPath": path});
            if let Some(remote) = &folder.remote {
                entry["repositoryOptions"]["name"] = self.add_repository(&remote.url).into();
                set_option(&mut entry, &["repositoryOptions", "branch"], remote.reference.clone());
            }
        }
        entry
    }

    /// Adds a Target unless there is one of that name, and returns the name.
    fn add_target(&mut self, target: &Target) -> String {
        let name = valid_name(&target.name);
        let path = file_in(&self.import.spec_dir.child("targets"), &name);
        if self.used_names.insert((Kind::Target, name.clone())) && !scan::exists(self.import.tree, &path) {
            let spec = json!({"connection": valid_name(&target.connection)});
            let content = spec_text(&document(Kind::Target, json!({"name": name}), spec));
            self.add_file(path, content, format!("Target `{name}`"));
        }
        name
    }

    /// Adds a Repository unless there is one with that address, and returns its name.
    fn add_repository(&mut self, url: &str) -> String {
        if let Some(name) = self.repositories.get(url) {
            return name.clone();
        }
        let folder = self.import.spec_dir.child("repositories");
        let last_segment = url
            .trim_end_matches('/')
            .trim_end_matches(".git")
            .rsplit(['/', ':'])
            .next();
        let name = self.reserve_name(Kind::Repository, &[last_segment.unwrap_or(url).to_owned()], &folder);
        let spec = json!({"type": if url.starts_with("oci://") { "OCI" } else { "Git" }, "endpoint": url});
        let content = spec_text(&document(Kind::Repository, json!({"name": name}), spec));
        self.add_file(file_in(&folder, &name), content, format!("Repository `{name}`"));
        self.repositories.insert(url.to_owned(), name.clone());
        name
    }

    fn add_file(&mut self, path: RepoPath, content: String, description: String) {
        self.outcome.files.push(NewFile {
            path,
            content,
            description,
        });
    }
}

/// Adds a problem for each text in a spec that would not reach the cluster as the original has it.
fn check_texts(spec: &Json, draft: &mut Draft) {
    for (pointer, value) in json::scalars(spec) {
        let text = json::text(value);
        if Placeholder::Secret.is_in(text) {
            draft.notes.problem(format!(
                "the value at `{pointer}` is encrypted; move it to an encrypted values file"
            ));
        } else if Placeholder::Unknown.is_in(text) {
            draft.notes.problem(format!(
                "the value at `{pointer}` comes from a variable in the cluster; fill it in, or import with `--live`"
            ));
        } else if !Template::parse_checked(text, Syntax::Spec).is_ok_and(|template| template.is_literal()) {
            draft.notes.problem(format!(
                "trueup reads the value at `{pointer}` as an expression; write `$$(` there"
            ));
        }
    }
}

fn document(kind: Kind, metadata: Json, spec: Json) -> Json {
    json!({"apiVersion": "trueup/v1", "kind": kind.name(), "metadata": metadata, "spec": spec})
}

/// Formats a problem as one line of comment, whatever characters the original's names contain.
fn comment(problem: &str) -> String {
    let is_line_break = |c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}');
    format!("# Needs work: {}\n", problem.replace(is_line_break, " "))
}

fn file_in(folder: &RepoPath, name: &str) -> RepoPath {
    folder.child(&format!("{name}.yaml"))
}

/// Turns any text into a name that a spec and a file can have.
pub fn valid_name(text: &str) -> String {
    let text = text.to_lowercase();
    let words: Vec<&str> = text
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    if words.is_empty() {
        "app".into()
    } else {
        words.join("-").chars().take(MAX_NAME_CHARS).collect()
    }
}
