//! Translates an Argo CD Application: its destination, its sync policy and its ignore rules.

use std::collections::BTreeSet;

use serde_json::json;

use super::source::{Context, Translated};
use super::{Argo, FINALIZER, OWN_CLUSTER, OWN_SERVER, source};
use crate::base::json::{self, text};
use crate::base::text::pointer_segment;
use crate::base::{Json, Result};
use crate::model::import::draft::{Notes, Resource, Target, describe, set_option};
use crate::model::import::fields::Fields;
use crate::model::import::own_objects::Tool;
use crate::model::import::{Draft, RenderError, Rendering};

const HARMLESS: [&str; 4] = [
    "info",
    "revisionHistoryLimit",
    "syncPolicy.retry",
    "syncPolicy.automated.allowEmpty",
];

/// The sync options that change nothing in trueup, because it works that way or has no such step.
const HARMLESS_SYNC_OPTIONS: [&str; 8] = [
    "CreateNamespace",
    "ServerSideApply",
    "PruneLast",
    "ApplyOutOfSyncOnly",
    "Validate",
    "SkipDryRunOnMissingResource",
    "RespectIgnoreDifferences",
    "FailOnSharedResource",
];

/// Fills in `draft`, which will have this `index`, and queues the Applications that this one deploys.
///
/// It fails only if the Application would read the new specs.
pub fn translate(argo: &mut Argo<'_>, object: &Json, index: usize, draft: &mut Draft) -> Result<()> {
    let mut fields = Fields::new(&object["spec"]);
    if json::is_empty(&fields.peek("destination.server")) && json::is_empty(&fields.peek("destination.name")) {
        draft.notes.problem("it has no destination; choose its `target`");
    }
    draft.target = Some(read_target(argo, &mut fields));
    let namespace = fields.text("destination.namespace");
    let mut common_options = json!({});
    set_option(&mut common_options, &["namespace"], namespace.clone());
    read_sync_policy(&mut fields, &mut common_options, draft);
    for rule in fields.list("ignoreDifferences") {
        read_ignore_rule(&rule, draft);
    }
    if let Some(project) = fields
        .text("project")
        .filter(|project| argo.projects_with_windows.contains(project))
    {
        draft.notes.problem(format!(
            "the project `{project}` has sync windows; write them as `promotion.windows`"
        ));
    }
    read_metadata(&object["metadata"], draft);
    if let Some(live_spec) = argo.live_specs.get(&draft.from)
        && overrides_in(live_spec) != overrides_in(&object["spec"])
    {
        draft
            .notes
            .problem("in the cluster it has other Helm parameters or images than in Git; copy those that run");
    }
    let single_source = fields.list("source");
    let mut sources = fields.list("sources");
    if sources.is_empty() {
        sources = single_source;
    }
    draft.notes.finish(fields, &HARMLESS);

    let status = argo.statuses.get(&draft.from).cloned().unwrap_or_default();
    let context = Context {
        status: &status,
        import: argo.import,
        application: text(&object["metadata"]["name"]),
        namespace: namespace.as_deref().unwrap_or_default(),
        sources: &sources,
    };
    let mut object_ids = BTreeSet::new();
    for settings in &sources {
        let mut resource = match source::translate(&context, settings, &mut draft.notes)? {
            Translated::Resource(resource) => resource,
            Translated::Nothing => continue,
            Translated::Unsupported(reason) => {
                draft.skip(reason);
                return Ok(());
            }
        };
        json::merge(&mut resource.options, common_options.clone());
        let rendering = render(argo, &resource, &mut draft.notes);
        if let Some(rendering) = &rendering {
            argo.add_rendering(resource.folder.as_ref(), rendering, Some(index));
            let own_ids: BTreeSet<String> = rendering.objects.iter().map(object_id).collect();
            if let Some(id) = own_ids.intersection(&object_ids).next() {
                draft
                    .notes
                    .problem(format!("two of its sources have {id}; `skip` it in the earlier one"));
            }
            object_ids.extend(own_ids);
        }
        draft.add_resource(resource, rendering.as_ref(), Tool::Argo);
    }
    if sources.is_empty() {
        draft.notes.problem("it has no source");
    }
    Ok(())
}

fn read_metadata(metadata: &Json, draft: &mut Draft) {
    let annotations = &metadata["annotations"];
    if annotations["argocd.argoproj.io/skip-reconcile"] == "true" {
        draft.restraint.waits_for_approval = true;
        draft.restraint.leaves_drift = true;
    }
    if !annotations["argocd.argoproj.io/sync-wave"].is_null() {
        draft
            .notes
            .remark("its sync wave is not carried over; use `dependsOn` if the order matters");
    }
    if !annotations["argocd-image-updater.argoproj.io/image-list"].is_null() {
        draft
            .notes
            .problem("Image Updater sets its images; check the tags, and give them `follow`");
    }
    // Without the finalizer, deleting an Application leaves its objects.
    let finalizers = json::items(&metadata["finalizers"]);
    draft.restraint.orphans |= !finalizers.iter().any(|name| text(name).starts_with(FINALIZER));
}

/// Returns the settings that `argocd app set` and Image Updater change in the cluster, without a commit.
fn overrides_in(spec: &Json) -> BTreeSet<String> {
    let mut overrides = BTreeSet::new();
    for source in json::items(&spec["sources"]).iter().chain([&spec["source"]]) {
        for parameter in json::items(&source["helm"]["parameters"]) {
            overrides.insert(format!("{}={}", text(&parameter["name"]), text(&parameter["value"])));
        }
        for image in json::items(&source["kustomize"]["images"]) {
            overrides.insert(text(image).to_owned());
        }
    }
    overrides
}

fn object_id(object: &Json) -> String {
    let metadata = &object["metadata"];
    format!(
        "{} `{}/{}`",
        text(&object["kind"]),
        text(&metadata["namespace"]),
        text(&metadata["name"])
    )
}

fn render(argo: &Argo<'_>, resource: &Resource, notes: &mut Notes) -> Option<Rendering> {
    let is_remote_chart = resource.options["helm"]["chart"].is_string();
    if is_remote_chart && !notes.problems.is_empty() {
        return None;
    }
    match argo
        .import
        .workspace
        .render(resource.folder.as_ref(), &resource.options)
    {
        Ok(rendering) => return Some(rendering),
        Err(RenderError::Failed(error)) => notes.error(&error),
        Err(RenderError::ChartUnavailable(error)) => {
            let note = format!("the chart was not rendered here: {}", describe(&error));
            // This chart makes Applications, which would be missing from the report.
            if resource.options["helm"]["chart"] == "argocd-apps" {
                notes.problem(note);
            } else {
                notes.remark(note);
            }
        }
    }
    None
}

fn read_target(argo: &Argo<'_>, fields: &mut Fields) -> Target {
    let server = fields.text("destination.server");
    let name = fields.text("destination.name");
    let is_named = |cluster: &&Json| {
        cluster["server"].as_str() == server.as_deref() || cluster["name"].as_str() == name.as_deref()
    };
    let known = argo.clusters.iter().flatten().find(is_named);
    let server = server.as_deref().or(known.map(|cluster| text(&cluster["server"])));
    let name = name.as_deref().or(known.map(|cluster| text(&cluster["name"])));
    let server = server.map(|server| server.trim_end_matches('/').trim_end_matches(":443"));
    if server == Some(OWN_SERVER) || name == Some(OWN_CLUSTER) {
        return Target {
            name: OWN_CLUSTER.to_owned(),
            connection: argo.connection.clone(),
            impersonate: None,
        };
    }
    let address = server.and_then(|server| server.rsplit("://").next()?.rsplit('@').next());
    let name = name.or(address).unwrap_or("unknown-cluster");
    Target {
        name: name.to_owned(),
        connection: name.to_owned(),
        impersonate: None,
    }
}

fn read_sync_policy(fields: &mut Fields, options: &mut Json, draft: &mut Draft) {
    let mut automated = Fields::new(&fields.peek("syncPolicy.automated"));
    let is_automated = fields.peek("syncPolicy.automated").is_object() && automated.take("enabled") != false;
    let mut prunes = is_automated && automated.flag("prune");
    let heals = is_automated && automated.flag("selfHeal");
    fields.take_all(&[
        "syncPolicy.automated.enabled",
        "syncPolicy.automated.prune",
        "syncPolicy.automated.selfHeal",
    ]);

    for option in fields.texts("syncPolicy.syncOptions") {
        match option.split_once('=').unwrap_or((&option, "")) {
            ("Prune", "false") => prunes = false,
            ("Prune", "confirm") => draft.restraint.waits_for_approval = true,
            ("Delete", "false") => draft.restraint.orphans = true,
            ("Delete", "confirm") | ("Replace" | "Force", "false") => {}
            ("Replace", "true") => options["updateMethod"] = "replace".into(),
            ("Force", "true") => options["allowReplace"] = true.into(),
            ("PrunePropagationPolicy", "foreground") => options["propagationPolicy"] = "Foreground".into(),
            ("PrunePropagationPolicy", "orphan") => options["propagationPolicy"] = "Orphan".into(),
            ("PrunePropagationPolicy", "background") | ("CreateNamespace" | "ServerSideApply", "true") => {}
            (key, _) if HARMLESS_SYNC_OPTIONS.contains(&key) => {
                draft
                    .notes
                    .remark(format!("not carried over, with no effect on the objects: `{option}`"));
            }
            _ => draft
                .notes
                .problem(format!("trueup has no equivalent of the sync option `{option}`")),
        }
    }
    if !is_automated {
        draft
            .notes
            .remark("it is synced by hand, so each change waits for approval");
    }
    if !prunes {
        options["prune"] = false.into();
    }
    draft.restraint.waits_for_approval |= !is_automated;
    draft.restraint.leaves_drift |= !heals;
    draft.restraint.orphans |= !prunes;
}

fn read_ignore_rule(rule: &Json, draft: &mut Draft) {
    let mut fields = Fields::new(rule);
    let mut translated = json!({});
    for key in ["kind", "name", "namespace"] {
        set_option(
            &mut translated,
            &[key],
            fields.text(key).filter(|pattern| pattern != "*"),
        );
    }
    fields.take("group");
    let mut paths = fields.texts("jsonPointers");
    for expression in fields.texts("jqPathExpressions") {
        match pointer_for(&expression) {
            Some(pointer) => paths.push(pointer),
            None => draft
                .notes
                .problem(format!("write the jq path `{expression}` as a path in `drift.ignore`")),
        }
    }
    let managers = fields.texts("managedFieldsManagers");
    if !paths.is_empty() || !managers.is_empty() {
        set_option(&mut translated, &["paths"], paths);
        set_option(&mut translated, &["managers"], managers);
        draft.drift_ignore.push(translated);
    }
    draft.notes.finish(fields, &[]);
}

/// Turns a jq path that is only keys and indexes, such as `.webhooks[]?.clientConfig`, into a path for `drift.ignore`.
fn pointer_for(expression: &str) -> Option<String> {
    let is_key_char = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let mut pointer = String::new();
    let mut rest = expression.trim();
    while !rest.is_empty() {
        let (segment, after) = if let Some(quoted) = rest.strip_prefix(".\"") {
            quoted.split_once('"')?
        } else if let Some(bracketed) = rest.strip_prefix('.').unwrap_or(rest).strip_prefix('[') {
            match bracketed.split_once(']')? {
                ("", after) => ("*", after),
                (index, after) if index.chars().all(|c| c.is_ascii_digit()) => (index, after),
                (key, after) => (key.strip_prefix('"')?.strip_suffix('"')?, after),
            }
        } else {
            let key = rest.strip_prefix('.')?;
            key.split_at(key.find(|c| !is_key_char(c)).unwrap_or(key.len()))
        };
        if segment.is_empty() {
            return None;
        }
        pointer += &format!("/{}", pointer_segment(segment));
        rest = after.trim_start_matches('?');
    }
    Some(pointer).filter(|pointer| !pointer.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_jq_path_becomes_a_pointer() {
        let cases = [
            (
                ".webhooks[]?.clientConfig.caBundle",
                Some("/webhooks/*/clientConfig/caBundle"),
            ),
            (
                ".metadata.annotations.\"a.io/b\"",
                Some("/metadata/annotations/a.io~1b"),
            ),
            (".data[\"x\"]", Some("/data/x")),
            (".spec.ports[0]", Some("/spec/ports/0")),
            (".spec.containers[] | select(.name == \"a\")", None),
            (".", None),
        ];
        for (expression, pointer) in cases {
            assert_eq!(pointer_for(expression).as_deref(), pointer, "{expression}");
        }
    }
}
