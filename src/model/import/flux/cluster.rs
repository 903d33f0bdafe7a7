//! Keeps what is known of one Flux cluster while its objects are translated, and reads the settings that
//! Kustomizations and HelmReleases share.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::json;

use super::images::Build;
use super::secret_markers::has_marker;
use super::{FLUX_SYSTEM, ObjectId};
use crate::base::json::{self, text};
use crate::base::{Json, Placeholder, RepoPath};
use crate::model::import::draft::{Notes, Restraint, Target, describe, set_option};
use crate::model::import::fields::Fields;
use crate::model::import::own_objects::{Tool, has_own_entry, tool_of};
use crate::model::import::scan::Found;
use crate::model::import::{Draft, Folder, Import, Rendering};

pub struct Cluster<'a> {
    pub import: &'a Import<'a>,
    pub found: &'a Found,
    name: String,
    connection: String,
    is_only_cluster: bool,
    /// The service account that Flux's controllers use for an object that names none.
    default_service_account: Option<String>,
    /// Flux's objects, and the ConfigMaps and Secrets, that have been found so far.
    pub known: BTreeMap<ObjectId, Known>,
    pub pending: Vec<Pending>,
    /// The index of the draft of each object that has been translated.
    pub indexes: BTreeMap<ObjectId, usize>,
    /// The renderings that have read a file with markers for image automation.
    pub builds: Vec<Build>,
    /// The OCIRepositories with a version range that each HelmRelease pins for itself.
    pub ranges_of_charts: BTreeSet<ObjectId>,
    /// The indexes of the drafts that substitute variables in their objects.
    pub substituting_drafts: BTreeSet<usize>,
    /// The files of the working tree that the cluster uses.
    pub reached_files: BTreeSet<RepoPath>,
}

pub struct Known {
    pub object: Json,
    /// The folder that the object was rendered from, and the files of that rendering.
    pub made_from: Option<Arc<(Folder, BTreeSet<RepoPath>)>>,
    /// Whether the object passes through variable substitution on its way from Git.
    pub is_substituted: bool,
}

/// An object that has yet to be translated.
pub struct Pending {
    pub object: Json,
    /// The index of the draft that deploys it.
    pub parent: Option<usize>,
    /// Whether the object is not in Git, and stands for the Kustomization that deploys a cluster's folder.
    pub is_assumed: bool,
}

impl<'a> Cluster<'a> {
    pub fn new(import: &'a Import<'a>, found: &'a Found, name: &str, is_only_cluster: bool) -> Self {
        Self {
            import,
            found,
            name: name.to_owned(),
            connection: import.connection_for(name, is_only_cluster),
            is_only_cluster,
            default_service_account: None,
            known: BTreeMap::new(),
            pending: Vec::new(),
            indexes: BTreeMap::new(),
            builds: Vec::new(),
            ranges_of_charts: BTreeSet::new(),
            substituting_drafts: BTreeSet::new(),
            reached_files: BTreeSet::new(),
        }
    }

    /// Learns the objects that the draft with the index `parent` deploys.
    pub fn add_rendering(&mut self, folder: &Folder, rendering: &Rendering, parent: Option<usize>) {
        if folder.remote.is_none() {
            self.reached_files.extend(rendering.files.iter().cloned());
        }
        let made_from = Arc::new((folder.clone(), rendering.files.clone()));
        for object in &rendering.objects {
            if let Some(known) = self.add_object(object, parent) {
                known.made_from = Some(made_from.clone());
            }
        }
    }

    /// Learns an object. Returns it if it is new and matters to the import.
    pub fn add_object(&mut self, object: &Json, parent: Option<usize>) -> Option<&mut Known> {
        let id = ObjectId::of(object);
        if id.kind == "Deployment" && id.name == "kustomize-controller" {
            let arguments = json::items(&object["spec"]["template"]["spec"]["containers"][0]["args"]);
            let account = arguments
                .iter()
                .find_map(|word| text(word).strip_prefix("--default-service-account="));
            self.default_service_account = account.map(str::to_owned);
        }
        let is_flux_object = tool_of(object) == Some(Tool::Flux);
        let has_values = object["apiVersion"] == "v1" && matches!(id.kind.as_str(), "ConfigMap" | "Secret");
        if self.known.contains_key(&id) || !(is_flux_object || has_values) {
            return None;
        }
        if is_flux_object && has_own_entry(object) {
            self.pending.push(Pending {
                object: object.clone(),
                parent,
                is_assumed: false,
            });
        }
        Some(self.known.entry(id).or_insert(Known {
            object: object.clone(),
            made_from: None,
            is_substituted: parent.is_some_and(|parent| self.substituting_drafts.contains(&parent)),
        }))
    }

    /// Returns the object to translate next. Kustomizations come first, because they deploy what the others refer to.
    pub fn next_pending(&mut self) -> Option<Pending> {
        let rank = |pending: &Pending| match text(&pending.object["kind"]) {
            "Kustomization" if self.knows_references_of(&pending.object) => 0,
            "Kustomization" => 1,
            "HelmRelease" => 2,
            _ => 3,
        };
        let index = (0..self.pending.len()).min_by_key(|index| rank(&self.pending[*index]))?;
        Some(self.pending.remove(index))
    }

    fn knows_references_of(&self, kustomization: &Json) -> bool {
        let namespace = ObjectId::of(kustomization).namespace;
        let spec = &kustomization["spec"];
        let mut references = json::items(&spec["postBuild"]["substituteFrom"])
            .iter()
            .chain([&spec["sourceRef"]]);
        references.all(|reference| {
            let id = ObjectId::from_reference(reference, "", &namespace);
            id.name == FLUX_SYSTEM || self.known.contains_key(&id)
        })
    }

    /// Reads an object from the cluster. Returns `None` if it is not there, or if the cluster is not to be read.
    pub fn read_live(&self, id: &ObjectId, notes: &mut Notes) -> Option<Json> {
        if !self.import.workspace.is_live() {
            return None;
        }
        let (group, versions): (&str, &[&str]) = match id.kind.as_str() {
            "ConfigMap" | "Secret" => ("api", &["v1"]),
            "HelmRelease" => ("apis/helm.toolkit.fluxcd.io", &["v2", "v2beta2"]),
            _ => ("apis/source.toolkit.fluxcd.io", &["v1", "v1beta2"]),
        };
        let plural = format!("{}s", id.kind.to_lowercase()).replace("ys", "ies");
        for version in versions {
            let path = format!("/{group}/{version}/namespaces/{}/{plural}/{}", id.namespace, id.name);
            match self.import.workspace.read_cluster(&self.connection, &path) {
                Ok(None) => {}
                Ok(object) => return object,
                Err(error) => {
                    notes.problem(format!("{id} could not be read: {}", describe(&error)));
                    return None;
                }
            }
        }
        None
    }

    /// Starts the draft for an object. `parent` is the draft that deploys it, with that draft's index.
    pub fn new_draft(&self, id: &ObjectId, parent: Option<(usize, &Draft)>) -> Draft {
        let mut draft = Draft::new(format!("{id} in {}", self.name), &id.name);
        if id.kind == "HelmRelease" {
            draft.other_names.push(format!("{}-chart", id.name));
        }
        draft.other_names.push(format!("{}-{}", id.namespace, id.name));
        draft.group = (!self.is_only_cluster).then(|| self.name.clone());
        if let Some((index, parent)) = parent {
            draft.parent = Some(index);
            draft.restraint = Restraint {
                leaves_drift: false,
                ..parent.restraint
            };
        }
        draft
    }

    /// Reads the settings that a Kustomization and a HelmRelease have in common, and returns their options.
    pub fn read_common_settings(&self, id: &ObjectId, fields: &mut Fields, draft: &mut Draft) -> Json {
        draft.target = Some(self.read_target(id, fields, &mut draft.notes));
        if fields.flag("suspend") {
            hold_as_suspended("it", draft);
        }
        if fields
            .list("dependsOn")
            .iter()
            .any(|dependency| dependency["readyExpr"].is_string())
        {
            draft.notes.problem("trueup has no equivalent of `dependsOn.readyExpr`");
        }
        let mut options = json!({});
        set_option(&mut options, &["commonMetadata"], fields.take("commonMetadata"));
        set_option(&mut options, &["healthChecks"], fields.take("healthCheckExprs"));
        if let Some(timeout) = fields.text("timeout") {
            match humantime::parse_duration(&timeout) {
                Ok(timeout) => options["timeoutSeconds"] = timeout.as_secs().max(1).into(),
                Err(_) => draft
                    .notes
                    .remark(format!("the `timeout` of {timeout} is not carried over")),
            }
        }
        options
    }

    fn read_target(&self, id: &ObjectId, fields: &mut Fields, notes: &mut Notes) -> Target {
        let mut target = Target {
            name: self.name.clone(),
            connection: self.connection.clone(),
            impersonate: None,
        };
        let kube_config = fields.take("kubeConfig");
        let other_cluster = [&kube_config["secretRef"], &kube_config["configMapRef"]]
            .into_iter()
            .find_map(|reference| reference["name"].as_str());
        if let Some(name) = other_cluster {
            target.name = format!("{}-{}-{name}", self.name, id.namespace);
            target.connection = target.name.clone();
            notes.remark("it deploys to another cluster; give that cluster's connection in the config file");
        }
        let account = fields
            .text("serviceAccountName")
            .or(self.default_service_account.clone());
        // The accounts of Flux's own controllers go away with Flux, and limit nothing.
        let is_controller = |account: &String| id.namespace == FLUX_SYSTEM && account.ends_with("-controller");
        if let Some(account) = account.filter(|account| !is_controller(account)) {
            target.name = format!("{}-{}-{account}", target.name, id.namespace);
            target.connection = target.name.clone();
            target.impersonate = Some(format!("system:serviceaccount:{}:{account}", id.namespace));
            notes.remark(format!(
                "its connection in the config file must act as the service account `{account}`"
            ));
        }
        target
    }
}

pub fn hold_as_suspended(subject: &str, draft: &mut Draft) {
    draft.restraint.waits_for_approval = true;
    draft.restraint.leaves_drift = true;
    draft
        .notes
        .remark(format!("{subject} is suspended, so each change waits for approval"));
}

/// Reads the labels and annotations that tell the Kustomization above an object how to treat it.
pub fn read_marks(object: &Json, draft: &mut Draft) {
    let has_mark = |name: &str, value: &str| {
        let key = format!("kustomize.toolkit.fluxcd.io/{name}");
        ["annotations", "labels"]
            .iter()
            .any(|section| text(&object["metadata"][section][&key]).eq_ignore_ascii_case(value))
    };
    draft.restraint.orphans |= has_mark("prune", "disabled");
    if has_mark("reconcile", "disabled") || has_mark("ssa", "Ignore") || has_mark("ssa", "IfNotPresent") {
        draft
            .notes
            .problem("Flux does not keep it as Git has it; compare it with the one in the cluster");
    }
}

/// Adds a problem for each setting that comes from a variable whose value an import does not see.
///
/// Values, patches and variables are copied into the spec, and are checked there.
pub fn check_hidden_settings(object: &Json, draft: &mut Draft) {
    const COPIED: [&str; 3] = ["/values/", "/patches/", "/postBuild/substitute/"];
    for (pointer, value) in json::scalars(&object["spec"]) {
        let is_hidden = Placeholder::any_in(text(value)) || has_marker(text(value));
        if is_hidden && !COPIED.iter().any(|start| pointer.starts_with(start)) {
            draft.notes.problem(format!(
                "`/spec{pointer}` comes from a secret or from the cluster; check the spec against its value"
            ));
        }
    }
}

/// Reads rules of the form `{paths, target}`, for fields that are not compared.
pub fn read_ignore_rules(rules: &[Json], draft: &mut Draft) {
    for rule in rules {
        let mut target = Fields::new(&rule["target"]);
        let mut translated = json!({"paths": rule["paths"]});
        for key in ["kind", "name", "namespace"] {
            let pattern = target
                .text(key)
                .map(|regex| regex.replace(".*", "*").replace("\\.", "."));
            if pattern
                .as_ref()
                .is_some_and(|pattern| pattern.contains(['(', '[', '|', '+', '?', '^', '$']))
            {
                draft.notes.problem(format!(
                    "an ignore rule's `{key}` is a regular expression; write a rule for each name"
                ));
            }
            set_option(&mut translated, &[key], pattern.filter(|pattern| pattern != "*"));
        }
        if translated["kind"].is_string() {
            target.take_all(&["group", "version"]);
        }
        draft.notes.finish(target, &[]);
        draft.drift_ignore.push(translated);
    }
}
