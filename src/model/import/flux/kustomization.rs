//! Translates a Flux Kustomization.

use super::cluster::{Cluster, Pending, read_ignore_rules};
use super::folder::Listing;
use super::images::Build;
use super::{ObjectId, sources, value_sources};
use crate::base::{Json, RepoPath, Result, json};
use crate::model::import::draft::{Resource, set_option};
use crate::model::import::fields::Fields;
use crate::model::import::own_objects::{Tool, is_own_object, tool_of};
use crate::model::import::{Draft, Folder, RenderError, Rendering, scan};

const HARMLESS: [&str; 2] = ["interval", "retryInterval"];

/// The kinds that commonly stand beside a HelmRelease, and are ready as soon as they exist.
const READY_AT_ONCE: [&str; 11] = [
    "Namespace",
    "ConfigMap",
    "Secret",
    "ServiceAccount",
    "Role",
    "RoleBinding",
    "ClusterRole",
    "ClusterRoleBinding",
    "NetworkPolicy",
    "ResourceQuota",
    "LimitRange",
];

/// Fills in `draft`, which will have this `index`, and tells the cluster what the Kustomization deploys.
///
/// It fails only if the Kustomization would read the new specs.
pub fn translate(cluster: &mut Cluster<'_>, pending: &Pending, index: usize, draft: &mut Draft) -> Result<()> {
    let id = ObjectId::of(&pending.object);
    let mut fields = Fields::new(&pending.object["spec"]);
    let mut options = cluster.read_common_settings(&id, &mut fields, draft);
    read_behaviour(&mut fields, &mut options, draft);
    set_option(
        &mut options,
        &["kustomize", "namespace"],
        fields.text("targetNamespace"),
    );
    for key in ["namePrefix", "nameSuffix", "patches", "images"] {
        set_option(&mut options, &["kustomize", key], fields.take(key));
    }

    let source = ObjectId::from_reference(&fields.take("sourceRef"), "GitRepository", &id.namespace);
    let path = fields.text("path").unwrap_or_default();
    let located = if pending.is_assumed {
        RepoPath::parse(&path).map(|path| (Folder::local(path), None))
    } else {
        sources::resolve_folder(cluster, &source, &path, draft)
    };
    let (folder, ignore) = match located {
        Ok(located) => located,
        Err(error) => {
            draft.notes.error(&error);
            return Ok(());
        }
    };
    let import = cluster.import;
    let mut components = fields.texts("components");
    let may_lack_components = fields.flag("ignoreMissingComponents");
    let mut listing = None;
    // If the repository cannot be read, the rendering below reports that.
    if let Ok(tree) = import.workspace.tree(folder.remote.as_ref()) {
        let exists = |component: &String| {
            folder
                .path
                .join(component)
                .is_ok_and(|path| scan::exists(&*tree, &path))
        };
        components.retain(|component| !may_lack_components || exists(component));
        set_option(&mut options, &["kustomize", "components"], components);
        let listing = listing.insert(Listing::new(&*tree, &folder.path, ignore.as_deref())?);
        if folder.remote.is_none() && listing.would_read(&import.sample_spec_file()) {
            let advice = format!(
                "add the line `/{}/` to `.sourceignore` at the top of the repository",
                import.spec_dir
            );
            return Err(import.would_read_specs(&format!("Flux's {id}"), &advice));
        }
        if folder.remote.is_none() {
            listing.expect(import.sample_spec_file());
        }
        listing.set_options(&mut options, &mut draft.notes);
    } else {
        set_option(&mut options, &["kustomize", "components"], components);
    }

    let substitution = value_sources::read_substitution(cluster, &id, &folder, &mut fields, &mut draft.notes);
    draft.notes.finish(fields, &HARMLESS);
    let rendering = render(cluster, &folder, &mut options, substitution, index, draft);
    if let Some(rendering) = &rendering {
        if options["substitute"].is_object() {
            cluster.substituting_drafts.insert(index);
        }
        cluster.add_rendering(&folder, rendering, Some(index));
        let is_ready_at_once = |object: &Json| READY_AT_ONCE.contains(&json::text(&object["kind"]));
        let mut deployed = rendering.objects.iter().filter(|object| !is_own_object(object));
        draft.is_ready_alone |= deployed.all(is_ready_at_once);
        drop_patches_for_flux(&mut options, &rendering.objects);
        // The folder may need `generate` now that it has no other kustomize setting.
        if let Some(listing) = &listing {
            listing.set_options(&mut options, &mut draft.notes);
        }
    }
    draft.add_resource(
        Resource::kubernetes(Some(folder), options),
        rendering.as_ref(),
        Tool::Flux,
    );
    Ok(())
}

/// Removes the patches that change only Flux's own objects. Their effect is in the specs made from those objects.
fn drop_patches_for_flux(options: &mut Json, objects: &[Json]) {
    let is_for_flux = |patch: &Json| {
        let target = &patch["target"];
        let mut of_kind = objects
            .iter()
            .filter(|object| object["kind"] == target["kind"])
            .peekable();
        let has_flux_kind = of_kind.peek().is_some() && of_kind.all(|object| tool_of(object) == Some(Tool::Flux));
        let group = json::text(&target["group"]);
        has_flux_kind || (group.ends_with(".fluxcd.io") && !group.contains('|'))
    };
    let Some(Json::Array(mut patches)) = json::remove(options, &["kustomize", "patches"]) else {
        return;
    };
    patches.retain(|patch| !is_for_flux(patch));
    set_option(options, &["kustomize", "patches"], patches);
    if json::is_empty(&options["kustomize"]) {
        json::remove(options, &["kustomize"]);
    }
}

/// Reads the settings for pruning, waiting and drift.
fn read_behaviour(fields: &mut Fields, options: &mut Json, draft: &mut Draft) {
    let prunes = fields.flag("prune");
    if !prunes {
        options["prune"] = false.into();
    }
    // What a Kustomization does not prune, it also leaves when its child objects go.
    draft.restraint.orphans |= !prunes || fields.text("deletionPolicy").as_deref() == Some("Orphan");
    fields.take("deletionPolicy");

    let waits_for_all = fields.flag("wait");
    let checked = fields.list("healthChecks");
    draft.waits_for_children = waits_for_all || !checked.is_empty();
    // Flux's own objects become Environments, which are waited for in their place.
    let is_flux_object = |check: &Json| check["kind"] == "HelmRelease" || tool_of(check) == Some(Tool::Flux);
    if !waits_for_all && checked.iter().all(is_flux_object) {
        draft.is_ready_alone = true;
        options["wait"] = false.into();
    } else if !waits_for_all {
        draft
            .notes
            .remark("trueup waits for all of its objects, and not only for those in `healthChecks`");
    }
    set_option(options, &["allowReplace"], fields.flag("force"));
    read_ignore_rules(&fields.list("ignore"), draft);
    // A rendering shows whether any file is encrypted, and the keys belong in the config file.
    draft.notes.needs_sops_keys |= !fields.take("decryption").is_null();
}

/// Renders the folder to see what it deploys, and puts the substitution for the spec into `options`.
fn render(
    cluster: &mut Cluster<'_>,
    folder: &Folder,
    options: &mut Json,
    substitution: Option<value_sources::Substitution>,
    index: usize,
    draft: &mut Draft,
) -> Option<Rendering> {
    let workspace = cluster.import.workspace;
    let mut trial_options = options.clone();
    if let Some(substitution) = substitution {
        options["substitute"] = substitution.for_spec;
        trial_options["substitute"] = substitution.for_import;
    }
    let mut result = workspace.render(Some(folder), &trial_options);
    if result.is_err() && trial_options["substitute"].is_object() {
        json::set(&mut trial_options, &["substitute", "allowUnset"], true.into());
        result = workspace.render(Some(folder), &trial_options);
        if result.is_ok() {
            json::set(options, &["substitute", "allowUnset"], true.into());
            draft
                .notes
                .remark("a variable has no value, and becomes empty text as it does up to Flux 2.8");
        }
    }
    match result {
        Ok(rendering) => {
            let is_marked = |file: &RepoPath| cluster.found.marked_files.contains_key(file);
            if folder.remote.is_none() && rendering.files.iter().any(is_marked) {
                cluster.builds.push(Build {
                    index,
                    folder: folder.clone(),
                    options: trial_options,
                    files: rendering.files.clone(),
                });
            }
            Some(rendering)
        }
        Err(RenderError::Failed(error) | RenderError::ChartUnavailable(error)) => {
            draft.notes.error(&error);
            None
        }
    }
}
