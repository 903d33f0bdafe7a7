//! Translates one source of an Argo CD Application into a resource.

use std::collections::BTreeMap;

use serde_json::json;

use super::{directory, helm};
use crate::base::json::{self, text};
use crate::base::text::plain;
use crate::base::{Json, RepoPath, Result, Tree};
use crate::model::import::draft::{Notes, Resource, set_option};
use crate::model::import::fields::Fields;
use crate::model::import::own_objects::is_own_chart;
use crate::model::import::{Folder, Import, scan};
use crate::model::source::{CHART_FILE, is_kustomization};

const HARMLESS: [&str; 7] = [
    "name",
    "helm.version",
    "helm.passCredentials",
    "helm.skipTests",
    "kustomize.version",
    "kustomize.forceCommonLabels",
    "kustomize.forceCommonAnnotations",
];

/// The Application that a source belongs to.
pub struct Context<'a> {
    pub import: &'a Import<'a>,
    pub application: &'a str,
    /// The destination's namespace.
    pub namespace: &'a str,
    pub sources: &'a [Json],
    /// The Application's `status` in the cluster. It is null unless the cluster is read.
    pub status: &'a Json,
}

pub enum Translated {
    Resource(Resource),
    /// The source only lends files to another, or its problems keep it from being written.
    Nothing,
    /// The whole Application is to be skipped, for this reason.
    Unsupported(String),
}

impl Context<'_> {
    /// Returns the version of a chart that Argo CD has last synced.
    pub fn running_version(&self, chart: &str) -> Option<String> {
        let last_sync = json::items(&self.status["history"]).last()?;
        let index = json::items(&last_sync["sources"])
            .iter()
            .position(|source| source["chart"] == chart);
        let revision = match index {
            Some(index) => &last_sync["revisions"][index],
            None if last_sync["source"]["chart"] == chart => &last_sync["revision"],
            None => return None,
        };
        revision.as_str().map(str::to_owned)
    }

    /// Returns the root of the repository that a source names.
    pub fn repository_of(&self, source: &Json) -> Folder {
        let revision = Fields::new(source).text("targetRevision");
        Folder {
            remote: self.import.origin.remote(text(&source["repoURL"]), revision.as_deref()),
            path: RepoPath::root(),
        }
    }
}

/// Fails only if the source would read the new specs.
pub fn translate(context: &Context<'_>, source: &Json, notes: &mut Notes) -> Result<Translated> {
    if source["plugin"].is_object() {
        return Ok(Translated::Unsupported(
            "it is rendered by a plugin; commit what the plugin renders".into(),
        ));
    }
    if is_own_chart(text(&source["chart"])) {
        return Ok(Translated::Unsupported("the chart installs the other tool".into()));
    }
    if !json::is_empty(&source["chart"]) {
        let mut fields = Fields::new(source);
        let resource = helm::remote_chart(context, &mut fields, notes);
        fields.take_all(&["ref", "path"]);
        notes.finish(fields, &HARMLESS);
        return Ok(Translated::Resource(resource));
    }
    if json::is_empty(&source["path"]) && source["ref"].is_string() {
        return Ok(Translated::Nothing);
    }
    let folder = match RepoPath::parse(text(&source["path"])) {
        Ok(path) => context.repository_of(source).with_path(path),
        Err(error) => {
            notes.error(&error);
            return Ok(Translated::Nothing);
        }
    };
    translate_folder(context, source, folder, notes)
}

fn translate_folder(context: &Context<'_>, source: &Json, folder: Folder, notes: &mut Notes) -> Result<Translated> {
    // If the repository cannot be read, the rendering reports that, and the settings alone say what the folder is.
    let tree = context.import.workspace.tree(folder.remote.as_ref()).ok();
    let mut source = source.clone();
    let mut files = Vec::new();
    if let Some(tree) = &tree {
        apply_overrides(context, &**tree, &folder.path, &mut source, notes);
        files = scan::list_files(&**tree, &folder.path)?;
    }
    let has_file = |test: fn(&str) -> bool| {
        files
            .iter()
            .any(|file| file.parent() == folder.path && test(file.name()))
    };
    let is_set = |key: &str| {
        json::scalars(&source[key])
            .iter()
            .any(|(_, value)| !json::is_empty(value) && **value != false)
    };

    let mut fields = Fields::new(&source);
    fields.take_all(&["repoURL", "targetRevision", "path", "ref"]);
    let mut options = json!({});
    if is_set("kustomize") || (!is_set("helm") && !is_set("directory") && has_file(is_kustomization)) {
        let kustomization = match (
            &tree,
            files
                .iter()
                .find(|file| file.parent() == folder.path && is_kustomization(file.name())),
        ) {
            (Some(tree), Some(file)) => first_document(context, &**tree, file),
            _ => Json::Null,
        };
        set_option(
            &mut options,
            &["kustomize"],
            kustomize_options(&mut fields, &kustomization, notes),
        );
    } else if is_set("helm") || (!is_set("directory") && has_file(|name| name == CHART_FILE)) {
        if has_file(is_kustomization) {
            notes.problem("the chart's folder also has a kustomization, which trueup would build; move it");
        }
        let dependencies = tree
            .as_ref()
            .map(|tree| dependency_names(context, &**tree, &folder.path));
        if dependencies.iter().flatten().any(|name| is_own_chart(name)) {
            return Ok(Translated::Unsupported("the chart installs the other tool".into()));
        }
        options["helm"] = helm::settings(context, &mut fields, &mut Some(folder.clone()), notes);
    } else {
        let mut directory = directory::Directory::read(&mut fields);
        if folder.remote.is_none() {
            directory.refuse_to_read_specs(context, &folder.path)?;
        }
        if let Some(tree) = &tree
            && let Some(reason) = directory.exclude_other_files(&**tree, &folder.path, &files, notes)
        {
            return Ok(Translated::Unsupported(reason));
        }
        set_option(&mut options, &["directory"], directory.options());
    }
    fields.take("directory.recurse");
    notes.finish(fields, &HARMLESS);
    Ok(Translated::Resource(Resource::kubernetes(Some(folder), options)))
}

/// Returns null for a file that cannot be read. The rendering reports that.
fn first_document(context: &Context<'_>, tree: &dyn Tree, file: &RepoPath) -> Json {
    let documents = scan::read_documents(tree, file, context.import.workspace.limits());
    documents.unwrap_or_default().into_iter().next().unwrap_or_default()
}

fn dependency_names(context: &Context<'_>, tree: &dyn Tree, chart: &RepoPath) -> Vec<String> {
    let chart = first_document(context, tree, &chart.child(CHART_FILE));
    json::items(&chart["dependencies"])
        .iter()
        .map(|dependency| plain(&dependency["name"]))
        .collect()
}

/// Merges the files that override a source's settings. They cannot move the source.
fn apply_overrides(context: &Context<'_>, tree: &dyn Tree, dir: &RepoPath, source: &mut Json, notes: &mut Notes) {
    for name in [
        ".argocd-source.yaml".to_owned(),
        format!(".argocd-source-{}.yaml", context.application),
    ] {
        let file = dir.child(&name);
        if !scan::exists(tree, &file) {
            continue;
        }
        match scan::read_documents(tree, &file, context.import.workspace.limits()) {
            Ok(documents) => {
                for overrides in documents.into_iter().filter(Json::is_object) {
                    json::merge(source, overrides);
                }
                notes.remark(format!(
                    "the settings in `{file}` are copied, and trueup does not read that file"
                ));
            }
            Err(error) => notes.error(&error),
        }
    }
}

/// Returns the options that do what Argo CD's `kustomize edit` commands do to the folder's `kustomization`.
fn kustomize_options(fields: &mut Fields, kustomization: &Json, notes: &mut Notes) -> Json {
    let mut options = json!({});
    for key in [
        "namePrefix",
        "nameSuffix",
        "namespace",
        "components",
        "patches",
        "commonAnnotations",
    ] {
        set_option(&mut options, &[key], fields.take(&format!("kustomize.{key}")));
    }
    let images = edit_images(&fields.texts("kustomize.images"), json::items(&kustomization["images"]));
    set_option(&mut options, &["images"], images);
    let mut replicas = fields.list("kustomize.replicas");
    for entry in &mut replicas {
        if let Ok(count) = plain(&entry["count"]).parse::<u32>() {
            json::set(entry, &["count"], count.into());
        }
    }
    set_option(&mut options, &["replicas"], replicas);

    let mut labels = json!({"pairs": fields.take("kustomize.commonLabels")});
    set_option(
        &mut labels,
        &["includeSelectors"],
        !fields.flag("kustomize.labelWithoutSelector"),
    );
    set_option(
        &mut labels,
        &["includeTemplates"],
        fields.flag("kustomize.labelIncludeTemplates"),
    );
    for (key, value) in json::entries(&labels["pairs"]) {
        let own_value = &kustomization["commonLabels"][key];
        if !own_value.is_null() && own_value != value {
            notes.problem(format!(
                "the kustomization's `commonLabels` would win over the label `{key}`; move it to `labels` there"
            ));
        }
    }
    if !json::is_empty(&labels["pairs"]) {
        options["labels"] = json!([labels]);
    }
    if [&options["images"], &options["labels"]]
        .iter()
        .any(|value| value.to_string().contains('$'))
    {
        notes.problem("an image or a label uses Argo CD's build environment; write its value");
    }
    options
}

/// Returns the `images` option for the arguments of `kustomize edit set image`. `written` has the file's own entries.
fn edit_images(arguments: &[String], written: &[Json]) -> Vec<Json> {
    let mut images: BTreeMap<String, Json> = BTreeMap::new();
    for argument in arguments {
        let mut image = parse_image(argument);
        let old = written.iter().find(|old| old["name"] == image["name"]);
        let old = old.cloned().unwrap_or_default();
        // A `*` keeps what the file has.
        for key in ["newName", "newTag", "digest"] {
            if image[key] == "*" {
                json::remove(&mut image, &[key]);
                set_option(&mut image, &[key], old[key].clone());
            }
        }
        images.insert(text(&image["name"]).to_owned(), image);
    }
    // The command sorts all entries by name, which matters if one of them renames an image to the name of another.
    let all: Vec<&Json> = written.iter().chain(images.values()).collect();
    let feeds_another =
        |image: &&Json| image["newName"] != image["name"] && all.iter().any(|other| other["name"] == image["newName"]);
    if !images.is_empty() && all.iter().any(feeds_another) {
        for old in written {
            images.entry(text(&old["name"]).to_owned()).or_insert(old.clone());
        }
    }
    images.into_values().collect()
}

/// Reads an argument of `kustomize edit set image`, such as `old=new:tag` or `name@digest`.
fn parse_image(argument: &str) -> Json {
    let (old_name, image) = match argument.split_once('=') {
        Some((old_name, image)) => (Some(old_name), image),
        None => (None, argument),
    };
    let (image, digest) = image.split_once('@').unwrap_or((image, ""));
    let (name, tag) = image
        .rsplit_once(':')
        .filter(|(_, tag)| !tag.contains('/'))
        .unwrap_or((image, ""));
    let mut entry = json!({"name": old_name.unwrap_or(name)});
    set_option(&mut entry, &["newName"], old_name.map(|_| name));
    set_option(&mut entry, &["newTag"], tag);
    set_option(&mut entry, &["digest"], digest);
    entry
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn images_are_edited_as_by_kustomize() {
        let written = [json!({"name": "web", "newName": "reg/web", "newTag": "5"})];
        let edit = |argument: &str| edit_images(&[argument.to_owned()], &written);
        assert_eq!(edit("web:9"), [json!({"name": "web", "newTag": "9"})]);
        assert_eq!(
            edit("web=*:7"),
            [json!({"name": "web", "newName": "reg/web", "newTag": "7"})]
        );
        assert_eq!(
            edit("web=other:*"),
            [json!({"name": "web", "newName": "other", "newTag": "5"})]
        );
        assert_eq!(
            edit("reg/web:8"),
            [json!({"name": "reg/web", "newTag": "8"}), written[0].clone()]
        );
    }

    #[test]
    fn an_image_argument_is_taken_apart() {
        assert_eq!(
            parse_image("host:5000/a:2"),
            json!({"name": "host:5000/a", "newTag": "2"})
        );
        assert_eq!(
            parse_image("a=host:5000/b"),
            json!({"name": "a", "newName": "host:5000/b"})
        );
        let all = json!({"name": "a", "newName": "b", "newTag": "1", "digest": "sha256:0"});
        assert_eq!(parse_image("a=b:1@sha256:0"), all);
    }
}
