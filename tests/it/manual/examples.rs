//! Validates each YAML example in the manual, in the kind of file that its keys show it belongs to.

use std::sync::mpsc;

use serde_json::json;

use super::*;
use crate::mock_server::{Answer, serve};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    /// The example is a whole file, with specs, a manifest or a cluster template.
    File,
    EnvironmentKeys,
    Resources,
    Tasks,
    ConfigFile,
    ChartValues,
    Workflow,
    PreCommit,
}

fn first_document(text: &str) -> Value {
    serde_yaml::from_str(text.split("\n---\n").next().unwrap()).unwrap_or_default()
}

fn place_of(text: &str) -> Option<Place> {
    let example = first_document(text);
    if let Some(items) = example.as_array() {
        return Some(if items.first()?.get("provider").is_some() {
            Place::Resources
        } else {
            Place::Tasks
        });
    }
    let keys = example.as_object()?;
    let fits = |schema: &Value| keys.keys().all(|key| schema["properties"].get(key).is_some());
    let places = [
        (
            keys.contains_key("apiVersion") || keys.contains_key("templateRevisions"),
            Place::File,
        ),
        (text.starts_with("# values.yaml"), Place::ChartValues),
        (text.starts_with("# .github/workflows/"), Place::Workflow),
        (text.starts_with("# .pre-commit-config.yaml"), Place::PreCommit),
        (fits(&json_of("schemas/config.json")), Place::ConfigFile),
        (
            fits(&json_of("schemas/Environment.json")["$defs"]["Environment"]),
            Place::EnvironmentKeys,
        ),
    ];
    places.into_iter().find_map(|(is_it, place)| is_it.then_some(place))
}

#[track_caller]
fn examples(places: &[Place]) -> Vec<(Block, Place)> {
    let placed = blocks("yaml")
        .into_iter()
        .filter_map(|block| place_of(&block.text).map(|place| (block, place)));
    let all: Vec<_> = placed.filter(|(_, place)| places.contains(place)).collect();
    assert!(
        places.iter().all(|place| all.iter().any(|(_, own)| own == place)),
        "{places:?}"
    );
    all
}

fn indented(text: &str, depth: usize) -> String {
    text.lines().map(|line| format!("{:depth$}{line}\n", "")).collect()
}

fn as_file(text: &str, place: Place) -> String {
    let head = "apiVersion: trueup/v1\nkind: Environment\nmetadata: {name: example}\nspec:\n";
    match place {
        Place::Resources => format!("{head}  resources:\n{}", indented(text, 4)),
        Place::Tasks => format!(
            "{head}  template: shop\n  hooks:\n    onSuccess:\n{}",
            indented(text, 6)
        ),
        Place::EnvironmentKeys if first_document(text).get("resources").is_some() => {
            head.to_owned() + &indented(text, 2)
        }
        Place::EnvironmentKeys => format!("{head}  template: shop\n{}", indented(text, 2)),
        _ => text.to_owned(),
    }
}

/// Returns a sandbox with everything that the examples refer to but do not show.
fn surroundings() -> Sandbox {
    let sandbox = Sandbox::new();
    let module = "provider: opentofu, repositoryOptions: {directoryPath: modules/db}";
    let variables = "variables: [{name: replicas, valueType: json, value: '1'}, {name: user}, {name: host}, {name: login}, {name: spread}]";
    let evening =
        "{name: evening, type: deploy, cadence: {cronExpression: '@daily'}, optOutOptions: {allowOptOut: true}}";
    let specs = [
        spec("ResourceTemplate", "db", module),
        spec("ResourceTemplate", "web", &format!("{}, {variables}", files("site"))),
        spec(
            "EnvironmentTemplate",
            "shop",
            &format!("resources: [{{name: db}}, {{name: web}}], schedules: [{evening}]"),
        ),
        spec("Resource", "network", "variables: [{name: cidr, value: 10.0.0.0/8}]"),
        spec("Environment", "platform", "template: shop"),
    ];
    sandbox.write("surroundings.yaml", specs.concat());
    for module in ["modules/db", "modules/network", "modules/cluster", "network"] {
        sandbox
            .write(&format!("{module}/main.tf"), "")
            .write(&format!("{module}/prod.tfvars"), "");
    }
    let stack = "heat_template_version: 2016-10-14\nparameters: {domain: {type: string}}\nresources: {}\n";
    let template = examples(&[Place::File])
        .into_iter()
        .find(|(block, _)| block.text.starts_with("# clusters/"));
    for (file, text) in [
        ("network/backend.tf", "terraform {\n  backend \"s3\" {}\n}\n"),
        ("network/prod.backend.hcl", ""),
        ("site/index.html", ""),
        ("releases/web.yaml", "{staging: shop, prod: shop}"),
        ("policy/open.rego", ""),
        ("scripts/network", ""),
        ("stacks/edge/stack.yaml", stack),
        ("stacks/edge/env/web.yaml", "parameters: {domain: example.com}\n"),
        ("clusters/template.yaml", &template.unwrap().0.text),
        ("values/podinfo/common.yaml", "a: 1\n"),
        ("values/podinfo/example.yaml", "a: 2\n"),
        (
            "charts/cluster-template/Chart.yaml",
            "apiVersion: v2\nname: cluster\nversion: 1.0.0\n",
        ),
        ("charts/cluster-template/values-aws.yaml", "a: 1\n"),
        ("charts/db/Chart.yaml", "apiVersion: v2\nname: db\nversion: 1.0.0\n"),
    ] {
        sandbox.write(file, text);
    }
    sandbox
}

/// Adds the files that `example` needs. Not every example gets them, since rendering objects takes most of the time.
fn furnish(sandbox: &Sandbox, example: &str) {
    let image = if example.contains("$(var.image)$") {
        "$(var.image)$"
    } else {
        "shop"
    };
    let pod =
        json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"name": "web", "image": image}]}});
    let body = json!({"replicas": 2, "selector": {"matchLabels": {"app": "web"}}, "template": pod});
    let deployment = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": body});
    let staging = "target: lab, resources: [{name: app, provider: kubernetes, repositoryOptions: {directoryPath: apps/web}, \
                   variables: [{name: image, value: shop}]}]";
    let lab = "apiVersion: trueup/v1\nkind: Target\nmetadata: {name: lab, labels: {topology.example.com/region: eu}}\nspec: {tags: [lab]}\n";
    let is_needed = ["after: [staging]", "kind: Override"]
        .iter()
        .any(|sign| example.contains(sign));
    sandbox.write("apps/web/web.json", deployment.to_string());
    sandbox.write(
        "staging.yaml",
        if is_needed {
            lab.to_owned() + &spec("Environment", "staging", staging)
        } else {
            String::new()
        },
    );
}

/// Returns the errors and warnings. Notices are left out, because they only say what the operator must supply.
fn faults_in(out: &Out) -> Vec<String> {
    let all = out.report()["diagnostics"].as_array().unwrap().clone();
    // `cargo test` must pass on a machine with no helm.
    let is_fault = |found: &&Value| found["severity"] != "notice" && found["code"] != "missing-program";
    all.iter()
        .filter(is_fault)
        .map(|found| format!("{} in {}", found["message"], found["file"]))
        .collect()
}

fn faults_as_spec(sandbox: &Sandbox, text: &str, place: Place) -> Vec<String> {
    furnish(sandbox, text);
    sandbox.write("example.yaml", as_file(text, place));
    faults_in(&trueup(sandbox, &["validate", ".", "example.yaml", "--format", "json"]))
}

fn faults_as_config_file(sandbox: &Sandbox, text: &str) -> Vec<String> {
    fs::write(sandbox.path("trueup.yaml"), text).unwrap();
    let mut faults = faults_in(
        &sandbox
            .write("a.yaml", spec("Resource", "a", "variables: [{name: a}]"))
            .json("validate"),
    );
    faults.extend(faults_against(&json_of("schemas/config.json"), &first_document(text)));
    faults
}

fn faults_against(schema: &Value, example: &Value) -> Vec<String> {
    let validator = jsonschema::validator_for(schema).unwrap();
    validator
        .iter_errors(example)
        .map(|error| format!("{}: {error}", error.instance_path()))
        .collect()
}

fn at(block: &Block, faults: Vec<String>) -> Vec<String> {
    faults.into_iter().map(|fault| format!("{block}: {fault}")).collect()
}

#[test]
fn every_yaml_example_has_a_place() {
    assert_eq!(place_of("drift: {mode: off}\nsorce: {}"), None);
    let lost = blocks("yaml")
        .into_iter()
        .filter(|block| place_of(&block.text).is_none());
    assert_none(lost.map(|block| format!("{block}: this is no spec, config file, or part of one")));
}

#[test]
fn every_spec_is_valid_with_its_references_and_sources() {
    let sandbox = surroundings();
    assert_eq!(
        faults_as_spec(
            &sandbox,
            "- {name: t, options: {script: 'true'}, dependsOn: [u]}",
            Place::Tasks
        )
        .len(),
        1
    );
    let all = examples(&[Place::File, Place::EnvironmentKeys, Place::Resources, Place::Tasks]);
    assert_none(
        all.iter()
            .flat_map(|(block, place)| at(block, faults_as_spec(&sandbox, &block.text, *place))),
    );
}

#[test]
fn every_config_file_is_read_and_fits_the_schema() {
    let sandbox = Sandbox::new();
    assert_eq!(faults_as_config_file(&sandbox, "source: {uri: x}").len(), 2);
    let all = examples(&[Place::ConfigFile]);
    assert_none(
        all.iter()
            .flat_map(|(block, _)| at(block, faults_as_config_file(&sandbox, &block.text))),
    );
    assert_none(faults_as_config_file(&sandbox, &text_of("deploy/trueup.yaml")));
}

#[test]
fn the_charts_values_fit_its_schema_and_hold_a_config_file() {
    let sandbox = Sandbox::new();
    for (block, _) in examples(&[Place::ChartValues]) {
        let mut values = first_document(&block.text);
        assert_none(at(
            &block,
            faults_against(&json_of("deploy/chart/values.schema.json"), &values),
        ));
        // When `jobs` is set, the chart adds these keys to the config file.
        if values.get("jobs").is_some() {
            values["config"]["gateway"] = json!({"listen": "0.0.0.0:7071", "url": "http://gateway.invalid"});
            let agents = values["config"]["agents"].as_object_mut().unwrap().values_mut();
            agents.for_each(|agent| agent["kubernetes"]["image"] = "trueup".into());
        }
        assert_none(at(
            &block,
            faults_as_config_file(&sandbox, &values["config"].to_string()),
        ));
    }
}

#[test]
fn the_workflow_and_the_hook_name_this_release_and_what_it_has() {
    let (tag, sandbox) = (concat!("v", env!("CARGO_PKG_VERSION")), Sandbox::new());
    for (block, _) in examples(&[Place::Workflow]) {
        let workflow = first_document(&block.text);
        let ours = workflow["jobs"]["validate"]["steps"]
            .as_array()
            .unwrap()
            .last()
            .unwrap();
        assert_eq!(*ours, json!({"uses": format!("OWNER/trueup@{tag}")}), "{block}");
    }
    let declared = &first_document(&text_of(".pre-commit-hooks.yaml"))[0];
    sandbox.git(&format!("update-ref refs/remotes/origin/main {}", sandbox.commit()));
    for (block, _) in examples(&[Place::PreCommit]) {
        let repository = &first_document(&block.text)["repos"][0];
        let hook = &repository["hooks"][0];
        assert_eq!(
            (&repository["rev"], &hook["id"]),
            (&json!(tag), &declared["id"]),
            "{block}"
        );
        let arguments = hook["args"]
            .as_array()
            .unwrap()
            .iter()
            .map(|word| word.as_str().unwrap());
        let words: Vec<&str> = declared["entry"]
            .as_str()
            .unwrap()
            .split(' ')
            .skip(1)
            .chain(arguments)
            .collect();
        trueup(&sandbox, &words).exits(0);
    }
}

fn real_alerts() -> Value {
    let (sandbox, (told, heard)) = (Sandbox::new(), mpsc::channel());
    let address = serve(None, move |asked| {
        let _ = told.send(serde_json::from_slice::<Value>(&asked.body).unwrap());
        Answer::new(200, "")
    });
    sandbox.set_env("HOOK", &format!("http://{address}/"));
    sandbox.configure("url: https://trueup.example.com\nalerts: [{url: {env: HOOK}, projects: [default]}]");
    sandbox.write("a.yaml", files_env("a", "missing", "")).commit();
    let (_daemon, mut body) = (sandbox.serve(), None);
    eventually("an alert comes", || {
        body = heard.try_recv().ok();
        body.is_some()
    });
    body.unwrap()
}

#[test]
fn the_json_examples_have_the_shapes_that_trueup_gives() {
    let mut components = json_of("schemas/openapi.json")["components"].clone();
    // The published schema allows future keys, but an example may use only the keys that exist now.
    let objects = components["schemas"].as_object_mut().unwrap().values_mut();
    objects
        .filter(|one| one.get("properties").is_some())
        .for_each(|one| one["additionalProperties"] = false.into());
    let report = json!({"$ref": "#/components/schemas/Report", "components": components});
    let keys = |body: &Value| {
        body["alerts"][0]
            .as_object()
            .unwrap()
            .keys()
            .cloned()
            .collect::<Vec<_>>()
    };
    for block in blocks("json") {
        let example: Value = serde_json::from_str(&block.text).unwrap_or_else(|error| panic!("{block}: {error}"));
        match example.get("alerts") {
            Some(_) => assert_eq!(keys(&example), keys(&real_alerts()), "{block}"),
            None => assert_none(at(&block, faults_against(&report, &example))),
        }
    }
}

#[test]
fn the_hcl_examples_parse() {
    assert_none(
        blocks("hcl")
            .iter()
            .filter_map(|block| Some(format!("{block}: {}", hcl::parse(&block.text).err()?))),
    );
}
