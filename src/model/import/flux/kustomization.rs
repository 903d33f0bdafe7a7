//! Translates a Flux Kustomization.

use super::cluster::{Cluster, Pending, read_ignore_rules};
use super::folder::Listing;
use super::{ObjectId, sources, value_sources};
use crate::base::{Json, RepoPath, Result, json};
use crate::model::import::draft::{Resource, set_option};
use crate::model::import::fields::Fields;
use crate::model::import::own_objects::Tool;
use crate::model::import::{Draft, Folder, RenderError, Rendering, scan};

const HARMLESS: [&str; 2] = ["interval", "retryInterval"];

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
        let listing = Listing::new(&*tree, &folder.path, ignore.as_deref())?;
        if folder.remote.is_none() && listing.would_read(&import.sample_spec_file()) {
            let advice = format!(
                "add the line `/{}/` to `.sourceignore` at the top of the repository",
                import.spec_dir
            );
            return Err(import.would_read_specs(&format!("Flux's {id}"), &advice));
        }
        listing.set_options(&mut options, &mut draft.notes);
    } else {
        set_option(&mut options, &["kustomize", "components"], components);
    }

    let substitution = value_sources::read_substitution(cluster, &id, &folder, &mut fields, &mut draft.notes);
    draft.notes.finish(fields, &HARMLESS);
    let rendering = render(cluster, &folder, &mut options, substitution, draft);
    if let Some(rendering) = &rendering {
        cluster.add_rendering(&folder, rendering, Some(index));
    }
    draft.add_resource(
        Resource::kubernetes(Some(folder), options),
        rendering.as_ref(),
        Tool::Flux,
    );
    Ok(())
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
    let waits_for_some = !fields.list("healthChecks").is_empty();
    draft.waits_for_children = waits_for_all || waits_for_some;
    if !draft.waits_for_children {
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
    cluster: &Cluster<'_>,
    folder: &Folder,
    options: &mut Json,
    substitution: Option<value_sources::Substitution>,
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
        Ok(rendering) => Some(rendering),
        Err(RenderError::Failed(error) | RenderError::ChartUnavailable(error)) => {
            draft.notes.error(&error);
            None
        }
    }
}
