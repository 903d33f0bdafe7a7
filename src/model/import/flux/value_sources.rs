//! Translates the references to ConfigMaps and Secrets in `postBuild.substituteFrom` and `valuesFrom`.
//!
//! A spec reads such an object from its file if Git has it as it is deployed, and otherwise from the cluster.

use serde_json::json;

use super::ObjectId;
use super::cluster::Cluster;
use super::secret_markers::marker_for;
use crate::base::json::{self, entries};
use crate::base::text::plain;
use crate::base::{Json, RepoPath};
use crate::model::import::draft::{Notes, set_option};
use crate::model::import::fields::Fields;
use crate::model::import::{Folder, scan};

/// The `substitute` option in two forms.
pub struct Substitution {
    pub for_spec: Json,
    /// This form has the values that are known now, and a marker in place of each secret.
    pub for_import: Json,
}

pub fn read_substitution(
    cluster: &Cluster<'_>,
    owner: &ObjectId,
    folder: &Folder,
    fields: &mut Fields,
    notes: &mut Notes,
) -> Option<Substitution> {
    let mut for_spec = json!({});
    let mut variables = json!({});
    let mut from = Vec::new();
    let mut unread = Vec::new();
    for reference in fields.list("postBuild.substituteFrom") {
        let id = ObjectId::from_reference(&reference, "ConfigMap", &owner.namespace);
        let file = manifest_file(cluster, &id).filter(|(home, _)| home.remote == folder.remote);
        let entry = value_source(&id, &reference, file.map(|(_, file)| file.seen_from(&folder.path)));
        let object = cluster.known.get(&id).map(|known| known.object.clone());
        match object.or_else(|| cluster.read_live(&id, notes)) {
            Some(object) => json::merge(&mut variables, variables_of(&object)),
            None if cluster.import.workspace.is_live() && reference["optional"] == true => {}
            None => {
                // What it has may override any earlier variable, and may lack any that the objects use.
                variables = json!({});
                unread.push(entry.clone());
                for_spec["allowUnset"] = true.into();
                notes.remark(format!(
                    "it reads variables from {id} in the cluster, which must outlive Flux; \
                     a variable that it lacks becomes empty text"
                ));
            }
        }
        from.push(entry);
    }
    let own_variables = fields.take("postBuild.substitute");
    for (name, value) in entries(&own_variables) {
        json::set(&mut for_spec, &["variables", name], plain(value).into());
        variables[name] = plain(value).into();
    }
    let always = fields.text("postBuild.substituteStrategy").as_deref() == Some("Always");
    set_option(&mut for_spec, &["always"], always);
    set_option(&mut for_spec, &["from"], from);
    if json::is_empty(&for_spec) {
        return None;
    }
    Some(Substitution {
        for_spec,
        for_import: json!({"variables": variables, "from": unread, "always": always}),
    })
}

fn variables_of(object: &Json) -> Json {
    let data = entries(&object["data"]).chain(entries(&object["stringData"]));
    let is_secret = object["kind"] == "Secret";
    let variable =
        |(name, value): (&String, &Json)| (name.clone(), if is_secret { marker_for(name) } else { plain(value) });
    data.map(variable).collect()
}

/// Returns an entry of `substitute.from` or `valuesFrom`. Without a `file`, the object is read from the cluster.
pub fn value_source(id: &ObjectId, reference: &Json, file: Option<String>) -> Json {
    let mut entry = json!({"kind": id.kind, "name": id.name});
    match file {
        Some(file) => entry["file"] = file.into(),
        None => entry["namespace"] = id.namespace.as_str().into(),
    }
    set_option(&mut entry, &["key"], reference["valuesKey"].clone());
    for key in ["optional", "targetPath", "literal"] {
        set_option(&mut entry, &[key], reference[key].clone());
    }
    entry
}

/// Returns the file that has an object's manifest with the data that is deployed, and a folder of its repository.
pub fn manifest_file(cluster: &Cluster<'_>, id: &ObjectId) -> Option<(Folder, RepoPath)> {
    let known = cluster.known.get(id)?;
    let object = &known.object;
    let limits = cluster.import.workspace.limits();
    let is_manifest = |written: &Json| {
        let has_same_data = ["data", "stringData"].iter().all(|key| written[key] == object[key]);
        // The values of an encrypted file cannot be compared, and may have variables in them.
        let is_as_deployed = if written["sops"].is_object() {
            !known.is_substituted
        } else {
            has_same_data
        };
        written["kind"] == id.kind && written["metadata"]["name"] == id.name && is_as_deployed
    };
    find_file(cluster, id, |bytes| {
        scan::documents(bytes, limits).is_ok_and(|documents| documents.iter().any(is_manifest))
    })
}

/// Returns the file that kustomize has generated one key of a ConfigMap from, and a folder of its repository.
pub fn generator_file(cluster: &Cluster<'_>, id: &ObjectId, key: &str) -> Option<(Folder, RepoPath)> {
    let content = cluster.known.get(id)?.object["data"][key].as_str()?;
    find_file(cluster, id, |bytes| bytes == content.as_bytes())
}

/// Returns the first file whose content passes `test`, among those that an object was rendered from.
fn find_file(cluster: &Cluster<'_>, id: &ObjectId, test: impl Fn(&[u8]) -> bool) -> Option<(Folder, RepoPath)> {
    let (folder, files) = &**cluster.known.get(id)?.made_from.as_ref()?;
    let tree = cluster.import.workspace.tree(folder.remote.as_ref()).ok()?;
    let file = files
        .iter()
        .find(|file| scan::read(&*tree, file).is_ok_and(|bytes| test(&bytes)))?;
    Some((folder.clone(), file.clone()))
}
