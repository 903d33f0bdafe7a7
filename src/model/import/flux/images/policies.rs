//! Works out whether Flux updates a marked value, and the `follow` settings that choose the same tags.

use serde_json::json;

use super::markers::{Marker, Part};
use crate::base::json::{self, text};
use crate::base::{Json, RepoPath};
use crate::model::import::draft::{Notes, set_option};
use crate::model::import::fields::Fields;
use crate::model::import::flux::cluster::Cluster;
use crate::model::import::flux::{FLUX_SYSTEM, ObjectId, sources};
use crate::model::import::follow;

pub const KINDS: [&str; 3] = ["ImagePolicy", "ImageRepository", "ImageUpdateAutomation"];

/// What Flux leaves out unless it is told otherwise. trueup leaves out signatures too.
const SIGNATURES: &str = r"^.*\.sig$";

/// Adds to an object's entry what can be said without looking at markers.
pub fn check(cluster: &Cluster<'_>, object: &Json, notes: &mut Notes) {
    let mut fields = Fields::new(&object["spec"]);
    if fields.flag("suspend") {
        return notes.remark("it is suspended, so nothing follows because of it");
    }
    match text(&object["kind"]) {
        "ImageRepository" if !fields.take_all(&sources::ACCESS_SETTINGS).is_empty() => {
            notes.remark("give its access settings under `repositories` in the config file");
        }
        "ImageUpdateAutomation" if !edits_this_branch(cluster, object) => {
            notes.problem("it edits another repository or branch; add `follow` to the specs that deploy that");
        }
        "ImageUpdateAutomation" => {
            notes.remark("trueup proposes updates in a pull request, unless the config file sets `updates.commit`");
        }
        _ => {}
    }
}

/// Returns the settings for a marker, or `None` if this cluster's Flux does not update it. The error says what has no
/// equivalent.
pub fn follow_for(cluster: &Cluster<'_>, marker: &Marker) -> Option<Result<Json, String>> {
    let policy = &cluster.known.get(&marker.policy)?.object;
    let is_automated = |object: &Json| updates_marker(cluster, object, policy, marker);
    if policy["spec"]["suspend"] == true || !cluster.known.values().any(|known| is_automated(&known.object)) {
        return None;
    }
    let reference = &policy["spec"]["imageRepositoryRef"];
    let id = ObjectId::from_reference(reference, "ImageRepository", &marker.policy.namespace);
    match cluster.known.get(&id) {
        None => Some(Err(format!("{id} was not found"))),
        Some(repository) if repository.object["spec"]["suspend"] == true => None,
        Some(repository) => Some(translate(&policy["spec"], &repository.object["spec"], marker)),
    }
}

/// Returns whether an object is an automation that writes a policy's tag at a marker.
fn updates_marker(cluster: &Cluster<'_>, object: &Json, policy: &Json, marker: &Marker) -> bool {
    let spec = &object["spec"];
    let folder = RepoPath::parse(text(&spec["update"]["path"]).trim_start_matches('/'));
    object["kind"] == "ImageUpdateAutomation"
        && ObjectId::of(object).namespace == marker.policy.namespace
        && spec["suspend"] != true
        && folder.is_ok_and(|folder| marker.file == folder || marker.file.below(&folder).is_some())
        && selects(&spec["policySelector"], &policy["metadata"]["labels"])
        && edits_this_branch(cluster, object)
}

fn selects(selector: &Json, labels: &Json) -> bool {
    let holds = |expression: &Json| {
        let label = &labels[text(&expression["key"])];
        let is_listed = json::items(&expression["values"]).contains(label);
        match text(&expression["operator"]) {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "Exists" => !label.is_null(),
            _ => label.is_null(),
        }
    };
    json::entries(&selector["matchLabels"]).all(|(key, value)| labels[key] == *value)
        && json::items(&selector["matchExpressions"]).iter().all(holds)
}

fn edits_this_branch(cluster: &Cluster<'_>, automation: &Json) -> bool {
    let (spec, origin) = (&automation["spec"], cluster.import.origin);
    let id = ObjectId::from_reference(&spec["sourceRef"], "GitRepository", &ObjectId::of(automation).namespace);
    let branch = spec["git"]["checkout"]["ref"]["branch"].as_str();
    match cluster.known.get(&id) {
        Some(source) => {
            let source = &source.object["spec"];
            let branch = branch.or(source["ref"]["branch"].as_str()).unwrap_or("master");
            origin.remote(text(&source["url"]), Some(branch)).is_none()
        }
        // Flux makes this source when it is installed, and it is often not in Git.
        None => id.name == FLUX_SYSTEM && branch.is_none_or(|branch| branch == origin.branch),
    }
}

/// Translates the specs of an ImagePolicy and its ImageRepository.
fn translate(policy: &Json, repository: &Json, marker: &Marker) -> Result<Json, String> {
    let image = text(&repository["image"]);
    match marker.split() {
        _ if marker.value.is_none() => return Err("it does not come straight after a value of its own".into()),
        _ if marker.part == Part::Digest => return Err("trueup keeps a digest only behind its tag".into()),
        None | Some((_, "")) => return Err("its value has no tag".into()),
        Some((name, _)) if marker.part == Part::Image && name.strip_suffix(':') != Some(image) => {
            return Err(format!("its value does not name the policy's image, `{image}`"));
        }
        Some(_) => {}
    }
    let exclusions = json::items(&repository["exclusionList"]);
    if exclusions.iter().any(|pattern| *pattern != SIGNATURES) {
        return Err("trueup has no equivalent of `exclusionList`".into());
    }

    let mut settings = read_order(&policy["policy"])?;
    settings["image"] = image.into();
    let filter = &policy["filterTags"];
    let (pattern, extract) = (text(&filter["pattern"]), text(&filter["extract"]));
    if extract.is_empty() {
        set_option(&mut settings, &["pattern"], follow::comparing_whole_tags(pattern));
    } else {
        settings["pattern"] = pattern.into();
        settings["extract"] = extract.into();
    }
    // With `IfNotPresent` a digest changes only with its tag, and trueup does that for every value that has one.
    let follows_digest = policy["digestReflectionPolicy"] == "Always" && marker.part == Part::Image;
    set_option(&mut settings, &["digest"], follows_digest);
    follow::policy_of(&settings).map(|_| settings)
}

fn read_order(choice: &Json) -> Result<Json, String> {
    if let Some(range) = Fields::new(choice).text("semver.range") {
        return Ok(follow::for_range(&range, None));
    }
    for (key, order) in [("alphabetical", "alphabetical"), ("numerical", "numeric")] {
        if text(&choice[key]["order"]).eq_ignore_ascii_case("desc") {
            return Err("trueup has no descending order".into());
        } else if choice[key].is_object() {
            return Ok(json!({"order": order}));
        }
    }
    Err("its policy has no order".into())
}
