//! Finds where each marked tag ends up, and makes the spec read it from a variable there.
//!
//! Overlays may rename an image or override its tag. So a Kustomization is rendered again with a stand-in for each
//! marked tag, and the objects show which stand-ins are left.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::Automated;
use crate::base::json::{self, text};
use crate::base::{Json, RepoPath, yaml};
use crate::model::import::flux::ObjectId;
use crate::model::import::flux::cluster::Cluster;
use crate::model::import::follow::{FollowedTag, follow_chart};
use crate::model::import::own_objects::{is_own_object, tool_of};
use crate::model::import::{Draft, Folder};

/// The parts of Flux's objects that are copied into a resource's options: the kind, the part, and its new place.
const COPIED: [(&str, &str, &str); 3] = [
    ("HelmRelease", "/spec/values/", "/helm/values/"),
    (
        "HelmRelease",
        "/spec/postRenderers/0/kustomize/images/",
        "/kustomize/images/",
    ),
    ("Kustomization", "/spec/images/", "/kustomize/images/"),
];

/// A rendering of a Kustomization that has read a file with markers.
pub struct Build {
    /// The index of the Kustomization's draft.
    pub index: usize,
    pub folder: Folder,
    pub options: Json,
    pub files: BTreeSet<RepoPath>,
}

/// A text in a rendered object that has a marker's stand-in.
struct Sighting<'a> {
    automated: &'a Automated<'a>,
    object: &'a Json,
    pointer: String,
    text: &'a str,
}

pub(super) fn trace(cluster: &Cluster<'_>, build: &Build, all: &[Automated<'_>], drafts: &mut [Draft]) {
    let own: Vec<&Automated<'_>> = all
        .iter()
        .filter(|automated| build.files.contains(&automated.marker.file))
        .collect();
    if own.is_empty() {
        return;
    }
    let (workspace, edits) = (cluster.import.workspace, with_stand_ins(cluster, &own));
    let Ok(rendering) = workspace.render_edited(&build.folder, &build.options, &edits) else {
        for automated in own {
            automated.give_up("another tag does not render", Some(build.index), drafts);
        }
        return;
    };

    let mut in_containers = Vec::new();
    for sighting in sightings(&rendering.objects, &own) {
        let id = ObjectId::of(sighting.object);
        let is_flux_object = tool_of(sighting.object).is_some();
        let index = match cluster.indexes.get(&id) {
            Some(index) if is_flux_object => *index,
            _ => build.index,
        };
        if drafts[index].is_skipped || (!is_flux_object && is_own_object(sighting.object)) {
            continue;
        }
        let outcome = if let Err(reason) = &sighting.automated.follow {
            Err(reason.clone())
        } else if drafts[index].restraint.waits_for_approval {
            let note = format!("{} is not followed while this is suspended", sighting.automated.marker);
            drafts[index].notes.remark(note);
            Ok(())
        } else if is_flux_object {
            follow_in_flux_object(cluster, &sighting, index, drafts)
        } else if sighting.image_name().is_some() {
            in_containers.push(sighting);
            continue;
        } else {
            Err(sighting.out_of_reach())
        };
        if let Err(reason) = outcome {
            sighting.automated.give_up(&reason, Some(index), drafts);
        }
    }
    follow_in_containers(cluster, build, &in_containers, drafts);
}

/// Returns the marked files, with a stand-in in place of each tag.
fn with_stand_ins(cluster: &Cluster<'_>, own: &[&Automated<'_>]) -> BTreeMap<RepoPath, String> {
    let mut files = BTreeMap::new();
    // Going backwards keeps the positions of the earlier markers right.
    for Automated { marker, stand_in, .. } in own.iter().rev() {
        if let (Some((name, _tag)), Some((_, bytes))) = (marker.split(), &marker.value) {
            let original = || cluster.found.marked_files[&marker.file].clone();
            let text: &mut String = files.entry(marker.file.clone()).or_insert_with(original);
            text.replace_range(bytes.clone(), &yaml::inline(&format!("{name}{stand_in}").into()));
        }
    }
    files
}

fn sightings<'a>(objects: &'a [Json], own: &[&'a Automated<'a>]) -> Vec<Sighting<'a>> {
    let mut found = Vec::new();
    for object in objects {
        for (pointer, value) in json::scalars(object) {
            for automated in own.iter().filter(|automated| text(value).contains(&automated.stand_in)) {
                found.push(Sighting {
                    automated,
                    object,
                    pointer: pointer.clone(),
                    text: text(value),
                });
            }
        }
    }
    found
}

impl Sighting<'_> {
    fn tag(&self) -> &str {
        self.automated.marker.split().map_or("", |(_name, tag)| tag)
    }

    /// Returns the text as it is deployed today.
    fn original(&self) -> String {
        self.text.replace(&self.automated.stand_in, self.tag())
    }

    /// Returns the image's name, if the text is a container's image and ends with the stand-in as its tag.
    fn image_name(&self) -> Option<&str> {
        let name = self.text.strip_suffix(&self.automated.stand_in)?.strip_suffix(':')?;
        is_container_image(&self.pointer).then_some(name)
    }

    fn followed_tag(&self) -> FollowedTag {
        FollowedTag {
            stand_in: self.automated.stand_in.clone(),
            name: self.automated.marker.policy.name.clone(),
            value: self.tag().to_owned(),
            follow: self.automated.follow.clone().unwrap_or_default(),
        }
    }

    fn out_of_reach(&self) -> String {
        let (kind, name) = (text(&self.object["kind"]), text(&self.object["metadata"]["name"]));
        format!(
            "it ends up at `{}` of {kind} `{name}`, which no setting reaches; read a variable with `follow` there",
            self.pointer
        )
    }
}

/// Returns whether a JSON pointer leads to a field that kustomize's `images` setting changes.
fn is_container_image(pointer: &str) -> bool {
    let steps: Vec<&str> = pointer.split('/').collect();
    matches!(steps[..], [.., "containers" | "initContainers", _, "image"])
}

/// Follows a tag in an object whose settings are now in the draft `index`.
fn follow_in_flux_object(
    cluster: &Cluster<'_>,
    sighting: &Sighting<'_>,
    index: usize,
    drafts: &mut [Draft],
) -> Result<(), String> {
    let id = ObjectId::of(sighting.object);
    match (id.kind.as_str(), sighting.pointer.as_str()) {
        ("HelmRelease", "/spec/chart/spec/version") => return follow_chart_version(sighting, &mut drafts[index]),
        ("OCIRepository", "/spec/ref/tag") => return follow_chart_source(cluster, sighting, drafts),
        _ => {}
    }
    let draft = &mut drafts[index];
    let new_place = COPIED.iter().find_map(|(kind, part, place)| {
        let rest = sighting.pointer.strip_prefix(part).filter(|_| id.kind == *kind)?;
        Some(format!("{place}{rest}"))
    });
    let copy = new_place.and_then(|place| draft.resources.first_mut()?.options.pointer_mut(&place));
    match copy {
        Some(copy) if *copy == sighting.original() => *copy = sighting.text.into(),
        Some(copy) if copy.is_number() => return Err("its value is a number; quote it, and import again".into()),
        _ => return Err(sighting.out_of_reach()),
    }
    draft.followed_tags.push(sighting.followed_tag());
    Ok(())
}

/// Makes the releases follow whose chart comes from the OCIRepository with the marked tag.
fn follow_chart_source(cluster: &Cluster<'_>, sighting: &Sighting<'_>, drafts: &mut [Draft]) -> Result<(), String> {
    let source = ObjectId::of(sighting.object);
    let mut outcome = Err(sighting.out_of_reach());
    for (id, index) in &cluster.indexes {
        let Some(known) = cluster.known.get(id) else { continue };
        let uses_source = |key: &str| ObjectId::from_reference(&known.object["spec"][key], "", &id.namespace) == source;
        if uses_source("sourceRef") {
            return Err(format!(
                "{id} deploys that artifact, and trueup follows only images and charts"
            ));
        } else if uses_source("chartRef") {
            follow_chart_version(sighting, &mut drafts[*index])?;
            outcome = Ok(());
        }
    }
    outcome
}

fn follow_chart_version(sighting: &Sighting<'_>, draft: &mut Draft) -> Result<(), String> {
    let is_suspended = draft.restraint.waits_for_approval;
    let Some(resource) = draft.resources.first_mut().filter(|_| !is_suspended) else {
        return Ok(());
    };
    let helm = &mut resource.options["helm"];
    let mut follow = sighting.followed_tag().follow;
    let image = json::remove(&mut follow, &["image"]).unwrap_or_default();
    let chart = format!("{}/{}", text(&helm["repository"]), text(&helm["chart"]));
    if chart.strip_prefix("oci://") != image.as_str() {
        return Err("a chart can follow only its own versions".into());
    }
    follow_chart(helm, follow, &mut draft.notes);
    Ok(())
}

/// Adds an entry to `kustomize.images` for each image, if a rendering shows that it changes just the marked containers.
fn follow_in_containers(cluster: &Cluster<'_>, build: &Build, sightings: &[Sighting<'_>], drafts: &mut [Draft]) {
    let mut by_image: BTreeMap<&str, Vec<&Sighting<'_>>> = BTreeMap::new();
    for sighting in sightings {
        let name = sighting.image_name().unwrap_or_default();
        by_image.entry(name).or_default().push(sighting);
    }
    for (name, group) in by_image {
        let tag = group[0].followed_tag();
        let entry = json!({"name": name, "newTag": tag.stand_in});
        let is_alike = |other: &&Sighting<'_>| other.tag() == tag.value && other.followed_tag().follow == tag.follow;
        let is_exact = group.iter().all(is_alike) && changes_only(cluster, build, &entry, &group);
        let draft = &mut drafts[build.index];
        if let Some(resource) = draft.resources.first_mut().filter(|_| is_exact) {
            add_image(&mut resource.options, entry);
            draft.followed_tags.push(tag);
            continue;
        }
        let reason = format!("`kustomize.images` cannot set `{name}` for just the containers with this marker");
        for sighting in group {
            sighting.automated.give_up(&reason, Some(build.index), drafts);
        }
    }
}

/// Returns whether an entry of `kustomize.images` gives these texts, and no others, the name and tag that it has.
fn changes_only(cluster: &Cluster<'_>, build: &Build, entry: &Json, sightings: &[&Sighting<'_>]) -> bool {
    let mut options = build.options.clone();
    add_image(&mut options, entry.clone());
    let Ok(rendering) = cluster.import.workspace.render(Some(&build.folder), &options) else {
        return false;
    };
    let stand_in = text(&entry["newTag"]);
    let mut changed = BTreeSet::new();
    for object in &rendering.objects {
        for (pointer, value) in json::scalars(object) {
            if text(value).contains(stand_in) {
                changed.insert((ObjectId::of(object), pointer, text(value).to_owned()));
            }
        }
    }
    let image = format!("{}:{stand_in}", text(&entry["name"]));
    let expected = |sighting: &&Sighting<'_>| (ObjectId::of(sighting.object), sighting.pointer.clone(), image.clone());
    changed == sightings.iter().map(expected).collect()
}

fn add_image(options: &mut Json, entry: Json) {
    let images = json::items(&options["kustomize"]["images"]).iter().cloned();
    let images = images.chain([entry]).collect();
    json::set(options, &["kustomize", "images"], images);
}
