//! Expands an ApplicationSet into the Applications that it makes today.

use serde_json::json;

use super::generators::Generators;
use super::template::{Dialect, fill};
use super::{Argo, FINALIZER};
use crate::base::text::count;
use crate::base::{Json, Result, json};
use crate::model::import::fields::Fields;
use crate::model::import::{Draft, scan};

const HARMLESS: [&str; 4] = [
    "goTemplateOptions",
    "applyNestedSelectors",
    "preservedFields",
    "strategy.deletionOrder",
];

/// Fills in the set's own `draft`, which will have this `index`, and queues its Applications.
///
/// It fails only if a generator would read the new specs.
pub fn expand(argo: &mut Argo<'_>, object: &Json, index: usize, draft: &mut Draft) -> Result<()> {
    let mut fields = Fields::new(&object["spec"]);
    let mut generators = Generators {
        argo,
        dialect: if fields.flag("goTemplate") {
            Dialect::Go
        } else {
            Dialect::Flat
        },
        spec_exclusion: None,
    };
    let applications = applications(&mut generators, &mut fields, &object["metadata"]["namespace"]);
    if let Some(advice) = &generators.spec_exclusion {
        return Err(argo
            .import
            .would_read_specs(&format!("Argo CD's {}", draft.from), advice));
    }

    let policy = fields.text("syncPolicy.applicationsSync").unwrap_or("sync".into());
    draft.restraint.orphans |=
        fields.flag("syncPolicy.preserveResourcesOnDeletion") || !matches!(policy.as_str(), "sync" | "create-delete");
    draft.restraint.waits_for_approval |= matches!(policy.as_str(), "create-only" | "create-delete");
    if fields.peek("strategy.type") == "AllAtOnce" {
        fields.take("strategy");
    }
    draft.notes.finish(fields, &HARMLESS);
    // What has no equivalent here, such as a rolling sync, may have held the Applications back.
    draft.restraint.waits_for_approval |= !draft.notes.problems.is_empty();

    let applications = applications.or_else(|error| {
        let running = running_applications(argo, object);
        if running.is_empty() {
            return Err(error);
        }
        draft.notes.remark(format!(
            "its Applications were read from the cluster: {}",
            error.message
        ));
        Ok(running)
    });
    match applications {
        Ok(applications) => {
            draft.notes.remark(format!(
                "it makes {} today; to follow new folders or targets, use an EnvironmentSet",
                count(applications.len(), "Application")
            ));
            for application in &applications {
                argo.add_object(application, Some(index));
            }
        }
        Err(error) => draft.notes.error(&error),
    }
    Ok(())
}

/// Returns the Applications that a set has made in the cluster. Those for pull requests come and go, so there are none.
fn running_applications(argo: &Argo<'_>, set: &Json) -> Vec<Json> {
    let settings = json::scalars(&set["spec"]["generators"]);
    if settings.iter().any(|(pointer, _)| pointer.contains("/pullRequest/")) {
        return Vec::new();
    }
    let namespace = set["metadata"]["namespace"].as_str();
    let is_set = |owner: &Json| owner["kind"] == "ApplicationSet" && owner["name"] == set["metadata"]["name"];
    let is_made_by_set = |application: &&Json| {
        let metadata = &application["metadata"];
        namespace.is_none_or(|namespace| metadata["namespace"] == namespace)
            && json::items(&metadata["ownerReferences"]).iter().any(is_set)
    };
    argo.generated.iter().filter(is_made_by_set).cloned().collect()
}

fn applications(generators: &mut Generators<'_>, fields: &mut Fields, namespace: &Json) -> Result<Vec<Json>> {
    let template = fields.take("template");
    let patch = fields.take("templatePatch");
    let mut applications = Vec::new();
    for mut generator in fields.list("generators") {
        let mut template = template.clone();
        let kinds: Vec<String> = json::entries(&generator).map(|(kind, _)| kind.clone()).collect();
        for kind in kinds {
            if let Some(mut own_template) = json::remove(&mut generator, &[&kind, "template"]) {
                drop_empty(&mut own_template);
                json::merge(&mut template, own_template);
            }
        }
        for parameters in generators.run(&generator)? {
            let mut application = json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Application"});
            json::merge(&mut application, fill(&template, &parameters, generators.dialect)?);
            let patch_text = fill(&patch, &parameters, generators.dialect)?;
            let limits = generators.argo.import.workspace.limits();
            for patch in scan::documents(json::text(&patch_text).as_bytes(), limits)?
                .into_iter()
                .filter(Json::is_object)
            {
                json::merge(&mut application, patch);
            }
            json::set(&mut application, &["metadata", "namespace"], namespace.clone());
            // Argo CD adds the finalizer, unless the template has its own list.
            if json::is_empty(&application["metadata"]["finalizers"]) {
                json::set(&mut application, &["metadata", "finalizers"], json!([FINALIZER]));
            }
            applications.push(application);
        }
    }
    Ok(applications)
}

/// Removes the empty values that a generator's own template has only because the schema requires their keys.
fn drop_empty(json: &mut Json) {
    if let Json::Object(map) = json {
        map.values_mut().for_each(drop_empty);
        map.retain(|key, value| key == "automated" || !json::is_empty(value));
    }
}
