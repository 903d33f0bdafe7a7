//! Tests of which edits change a spec's digest.

use std::collections::BTreeSet;

use serde_json::json;

use super::*;
use crate::base::json::entries;
use crate::base::{BlobId, Limits, RepoPath};
use crate::model::spec::{Body, Metadata, SpecId};

/// A spec with this body. It skips the checks of the reader, so that one body can hold the settings of every provider.
fn spec(kind: Kind, body: Json) -> Spec {
    let document = "{apiVersion: trueup/v1, kind: Target, metadata: {name: a}}";
    let path = RepoPath::parse("a.yaml").unwrap();
    let file = crate::model::spec::read(&path, BlobId::default(), document.as_bytes(), false, &Limits::default());
    let body: Body = serde_json::from_value(json!({kind.name(): body})).unwrap();
    let origin = file.specs[0].origin.clone();
    Spec {
        id: SpecId::new(kind, "default", "a"),
        origin,
        metadata: Metadata::default(),
        body,
        combination: None,
    }
}

/// Puts `inner` at a path such as `hooks/onInit/0/outputs`, where `0` stands for a list of one item.
fn nested(path: &str, inner: Json) -> Json {
    path.rsplit('/').fold(inner, |inner, key| {
        if key == "0" {
            json!([inner])
        } else {
            json!({key: inner})
        }
    })
}

fn meaning_with(kind: Kind, path: &str, inner: Json) -> Digest {
    spec(kind, nested(path, inner)).content_digest()
}

#[test]
fn every_key_of_a_users_map_counts() {
    let container = "hooks/provider/opentofu/deploy/plan/before/0/options/container";
    for (kind, path) in [
        (
            Kind::ResourceTemplate,
            "providerOptions/custom/tasks/0/options/script/envVars",
        ),
        (
            Kind::ResourceTemplate,
            "providerOptions/driver/data/config/http/headers",
        ),
        (
            Kind::ResourceTemplate,
            "providerOptions/kubernetes/placeholders/fileEncodings",
        ),
        (
            Kind::ResourceTemplate,
            "variables/0/options/override/restrictedKeyValues",
        ),
        (Kind::ResourceTemplate, &format!("{container}/envVars")),
        (Kind::ResourceTemplate, &format!("{container}/files")),
        (Kind::ResourceTemplate, &format!("{container}/kubeOptions/labels")),
        (Kind::ResourceTemplate, &format!("{container}/kubeOptions/nodeSelector")),
        (Kind::EnvironmentTemplate, "resources/0/annotations"),
        (Kind::EnvironmentTemplate, "actions/0/workflows/tasks/0/outputs"),
        (Kind::Policy, "match/labels"),
    ] {
        for key in COSMETIC.iter().chain(&EDITABLE_WHEN_FROZEN) {
            let meaning = |text: &str| meaning_with(kind, path, json!({*key: text}));
            assert_ne!(meaning("one"), meaning("two"), "{path}/{key}");
        }
    }
}

#[test]
fn every_key_null_and_order_in_a_users_json_counts() {
    let mut edits = vec![(json!({"a": null}), json!({})), (json!([{"a": null}]), json!([{}]))];
    for key in COSMETIC {
        edits.push((json!({"a": {key: "one"}}), json!({"a": {key: "two"}})));
    }
    for key in UNORDERED.iter().chain(&["values"]) {
        edits.push((json!({*key: [1, 2]}), json!({*key: [2, 1]})));
    }
    for (kind, path) in [
        (Kind::ResourceTemplate, "providerOptions/custom/outputs/a"),
        (Kind::ResourceTemplate, "providerOptions/kubernetes/helm/values"),
        (Kind::ResourceTemplate, "hooks/onInit/0/outputs/a"),
        (
            Kind::EnvironmentTemplate,
            "hooks/onInit/0/workflowHandler/data/outputs/a",
        ),
        (Kind::Policy, "schema"),
    ] {
        for (before, after) in edits.clone() {
            let edit = format!("{path}: {before} to {after}");
            assert_ne!(
                meaning_with(kind, path, before),
                meaning_with(kind, path, after),
                "{edit}"
            );
        }
    }
}

#[test]
fn our_own_descriptions_and_unordered_lists_do_not_count_at_any_depth() {
    for path in [
        "hooks/provider/opentofu/deploy/plan/before/0/description",
        "contexts/0/data/envs/0/options/description",
        "variables/0/options/schema/jsonschema/description",
        "resources/0/repositoryOptions/directoryPath",
    ] {
        let meaning = |text: &str| meaning_with(Kind::EnvironmentTemplate, path, text.into());
        assert_eq!(meaning("one"), meaning("two"), "{path}");
    }
    let meaning = |names: [&str; 2]| {
        let list = names.map(|name| json!({"name": name}));
        meaning_with(
            Kind::EnvironmentTemplate,
            "hooks/provider/heat/deploy/apply/after/0/dependsOn",
            json!(list),
        )
    };
    assert_eq!(meaning(["a", "b"]), meaning(["b", "a"]));
}

/// The rules go by a field's name, so a new field with one of those names would fall under them unnoticed.
#[test]
fn only_the_intended_fields_are_dropped_or_sorted() {
    let mut found = BTreeSet::new();
    for kind in [Kind::ResourceTemplate, Kind::EnvironmentTemplate, Kind::Policy] {
        for (name, definition) in entries(&schema_of(kind)["$defs"]) {
            for (key, _) in entries(&definition["properties"]) {
                if COSMETIC.contains(&key.as_str()) || UNORDERED.contains(&key.as_str()) {
                    found.insert(format!("{name}.{key}"));
                }
            }
        }
    }
    let intended = [
        "Action.description",
        "ContextData.envs",
        "ContextData.variables",
        "EnvironmentTemplate.resources",
        "EnvironmentTemplate.variables",
        "KubeOptions.resources",
        "Metadata.description",
        "RepositoryOptions.directoryPath",
        "ResourceEntry.dependsOn",
        "ResourceEntry.variables",
        "ResourceTemplate.variables",
        "Substitution.variables",
        "Task.dependsOn",
        "Task.description",
        "TaskSchedule.description",
        "VariableOptions.description",
        "VariableOptions.selectors",
        "VariableOverride.restrictedValues",
        "VariableOverride.selectors",
    ];
    assert_eq!(Vec::from_iter(found), intended);
}

/// Between them, these hold a value of every type that a template or a policy can contain.
fn samples() -> [Spec; 3] {
    let form = json!({"description": "d", "title": null, "resources": [2, 1], "values": {"description": "kept"}});
    let options = json!({"description": "d", "selectors": ["b", "a"], "schema": form,
        "override": {"restrictedValues": ["2", "1"], "restrictedKeyValues": {"k": "v"}}});
    let variables = json!([{"name": "b", "value": "1", "options": options}, {"name": "a"}]);
    let context = json!({"data": {"variables": variables, "envs": [{"key": "B"}, {"key": "A"}], "files": [{}]}});
    let container = json!({"envVars": {"A": "1"}, "arguments": ["b", "a"], "imagePullCredentials": {}, "volumes": [{}],
        "kubeOptions": {"tolerations": [{}], "resources": {"limits": {"cpu": 1}}}});
    let task = json!({"name": "t", "description": "d", "dependsOn": [{"name": "b"}, {"name": "a"}],
        "outputs": {"list": [2, 1], "values": {"description": null}},
        "workflowHandler": {"data": {"inputs": [context], "sharing": {}}},
        "options": {"container": container, "http": {"pollingConfig": {}}, "script": {}, "approval": {}, "notification": {}}});
    let hooks = json!({"onInit": [task], "provider": {"opentofu": {"deploy": {"plan": {"before": [task]}}}}});
    let helm = json!({"values": {"description": "kept", "gone": null, "resources": [2, 1]}});
    let providers = json!({"kubernetes": {"helm": helm, "placeholders": {}}, "openTofu": {}, "hcpTerraform": {}, "heat": {},
        "rancher": {}, "custom": {"tasks": [task]}, "system": {"credential": {}, "cluster": {}}});
    let resource_template = json!({"version": "v1", "provider": "custom", "providerOptions": providers, "hooks": hooks,
        "repositoryOptions": {"directoryPath": "app"}, "variables": variables, "actions": [{"workflows": {}}]});
    let resources = json!([{"name": "b", "repositoryOptions": {"name": "other"}}, {"name": "a"}]);
    let environment_template = json!({"readme": "r", "resources": resources, "schedules": [{"description": "d"}]});
    let policy = json!({"schema": {"required": ["b", "a"]}, "match": {"labels": {"tier": "web"}}});
    [
        spec(Kind::ResourceTemplate, resource_template),
        spec(Kind::EnvironmentTemplate, environment_template),
        spec(Kind::Policy, policy),
    ]
}

/// State folders hold these digests. If one changes, every running soak starts again after an upgrade.
#[test]
fn digests_are_those_that_earlier_releases_stored() {
    let stored = [
        "c6a2cf7225de55ae6ccaa916f9c53cfbb5bbe41b570c9e6dbb0f5d740bb4c6c2",
        "5ea83d7dae6d26e44b3f1e937e684ddb10f22bdfb251b563b375be00b9cf8092",
        "b3799b9314cafbd91c84e38527f8a0661e610fe862fd13dc00579b14af2e5edb",
    ];
    assert_eq!(samples().map(|spec| spec.content_digest().to_string()), stored);
}
