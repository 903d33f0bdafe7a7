//! Tests of the type schemas, the checks, the forecast and the tracing of secrets.

use std::cell::Cell;
use std::collections::BTreeSet;

use proptest::collection::vec;
use proptest::sample::select;
use proptest::strategy::{BoxedStrategy, Strategy};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use proptest::{array, option, prop_oneof};
use serde_json::json;

use super::types::{TYPE_SCHEMAS, check_properties};
use super::*;
use crate::base::has_errors;
use crate::base::json::{items, text};

/// Returns the dotted path and the schema of each property below `schema`. The items of a list have the name `*`.
fn property_paths<'s>(schema: &'s Json, prefix: &str) -> Vec<(String, &'s Json)> {
    let properties = entries(&schema["properties"]).map(|(name, property)| (name.as_str(), property));
    let list_items = schema.get("items").map(|item| ("*", item));
    let mut paths = Vec::new();
    for (name, child) in properties.chain(list_items) {
        paths.push((format!("{prefix}{name}"), child));
        paths.extend(property_paths(child, &format!("{prefix}{name}.")));
    }
    paths
}

#[test]
fn the_schemas_have_every_documented_type_property_and_attribute() {
    let mut lines = BTreeSet::new();
    for (type_name, schema) in TYPE_SCHEMAS.iter() {
        for (path, property) in property_paths(&schema.json, "") {
            let value_type = text(&property["type"]);
            let update_policy = text(&property["x-update"]);
            lines.insert(format!("{type_name} {path} {value_type} {update_policy}"));
        }
        for (attribute, _) in entries(&schema.json["x-attributes"]) {
            lines.insert(format!("{type_name} @{attribute}"));
        }
    }
    let documented = include_str!("../../../../tests/lists/rackspace-types.txt");
    assert_eq!(lines, documented.lines().map(str::to_owned).collect());
    assert_eq!(TYPE_SCHEMAS.len(), 23);
}

/// Returns the smallest valid properties for a schema, with a function call as the value of each required key.
fn minimal_properties(schema: &Json) -> Json {
    let first_alternatives = items(&schema["x-needs-one"]).iter().map(|group| &group[0]);
    items(&schema["required"])
        .iter()
        .chain(first_alternatives)
        .map(|name| (text(name).to_owned(), json!({"get_param": "x"})))
        .collect()
}

/// Returns values that each break one keyword of the schema at some depth, with the pointer of the mistake.
fn invalid_values(schema: &Json) -> Vec<(Json, String)> {
    let mut invalid_here = Vec::new();
    if schema["type"] == "array" || schema["type"] == "object" {
        invalid_here.push(json!("text"));
    } else {
        invalid_here.push(json!(["list"]));
    }
    if schema.get("enum").is_some() {
        invalid_here.push(json!("no such choice"));
    }
    if let Some(maximum) = schema["maximum"].as_i64() {
        invalid_here.push(json!((maximum + 1).to_string()));
    }
    if let Some(minimum) = schema["minimum"].as_i64() {
        invalid_here.push(json!(minimum - 1));
    }
    if let Some(max_length) = schema["maxLength"].as_u64() {
        invalid_here.push(json!("a".repeat(max_length as usize + 1)));
    }
    let mut cases: Vec<(Json, String)> = invalid_here.into_iter().map(|value| (value, String::new())).collect();
    if let Some(item_schema) = schema.get("items") {
        for (item, pointer) in invalid_values(item_schema) {
            cases.push((json!([item]), format!("/0{pointer}")));
        }
    }
    for (name, property_schema) in entries(&schema["properties"]) {
        for (value, pointer) in invalid_values(property_schema) {
            let mut properties = minimal_properties(schema);
            properties[name] = value;
            cases.push((properties, format!("/{name}{pointer}")));
        }
    }
    cases
}

#[test]
fn every_type_accepts_functions_and_rejects_each_invalid_value() {
    for (type_name, schema) in TYPE_SCHEMAS.iter() {
        assert_eq!(
            check_properties(schema, &minimal_properties(&schema.json)),
            [],
            "{type_name}"
        );
        let cases = invalid_values(&schema.json);
        assert!(cases.len() > 1, "{type_name}");
        for (properties, expected_pointer) in cases {
            let faults = check_properties(schema, &properties);
            let is_reported = faults
                .iter()
                .any(|(diagnostic, pointer)| diagnostic.is_error() && *pointer == expected_pointer);
            assert!(is_reported, "{type_name} {expected_pointer}: {faults:?}");
        }
    }
}

/// Checks a resource of the type `Rackspace::TYPE_NAME`. Each case has some properties, to which the other required
/// ones are added, and the code and pointer of the one expected mistake, or "" for none.
#[track_caller]
fn assert_faults(type_name: &str, cases: &[(Json, &str)]) {
    let schema = &TYPE_SCHEMAS[&format!("Rackspace::{type_name}")];
    for (overrides, expected) in cases {
        let mut properties = minimal_properties(&schema.json);
        for (key, value) in entries(overrides) {
            properties[key] = value.clone();
        }
        let faults: Vec<String> = check_properties(schema, &properties)
            .into_iter()
            .map(|(diagnostic, pointer)| format!("{} {pointer}", diagnostic.code))
            .collect();
        assert_eq!(faults.join(", "), *expected, "{type_name} {overrides}");
    }
}

#[test]
fn values_are_converted_as_in_heat_before_they_are_checked() {
    assert_faults(
        "Cloud::LoadBalancer",
        &[
            (
                json!({"port": " 80", "name": 7, "halfClosed": "TRUE", "protocol": null, "timeout": "30"}),
                "",
            ),
            (json!({"name": 1.5}), "wrong-type /name"),
            (json!({"halfClosed": "yes"}), "wrong-type /halfClosed"),
            (
                json!({"virtualIps": [{"id": 1, "type": "PUBLIC"}]}),
                "invalid-value /virtualIps/0/type",
            ),
        ],
    );
}

#[test]
fn properties_that_exclude_each_other_are_rejected() {
    let unknown = json!({"get_param": "x"});
    assert_faults(
        "AutoScale::ScalingPolicy",
        &[
            (
                json!({"change": 1, "changePercent": 10}),
                "invalid-value /changePercent",
            ),
            (
                json!({"change": 1, "desiredCapacity": 0}),
                "invalid-value /desiredCapacity",
            ),
            (
                json!({"changePercent": 10, "desiredCapacity": 2}),
                "invalid-value /desiredCapacity",
            ),
            (
                json!({"change": 1, "changePercent": null, "desiredCapacity": unknown}),
                "",
            ),
        ],
    );
    assert_faults(
        "Cloud::BackupConfig",
        &[
            (
                json!({"host_ip_address": "192.0.2.1", "server": "id"}),
                "invalid-value /server",
            ),
            (json!({"host_ip_address": "", "server": "id"}), ""),
        ],
    );
    let port = json!({"port": {"get_resource": "port"}});
    assert_faults(
        "Cloud::WinServer",
        &[
            (
                json!({"security_groups": ["web"], "networks": [port]}),
                "invalid-value /security_groups",
            ),
            (json!({"security_groups": [], "networks": [port]}), ""),
            (
                json!({"security_groups": ["web"], "networks": [{"subnet": "a"}, {"port": unknown}]}),
                "",
            ),
            (
                json!({"networks": [{"fixed_ip": "192.0.2.1"}]}),
                "missing-key /networks/0",
            ),
            (
                json!({"networks": [{"port": "a", "port_extra_properties": {"admin_state_up": true}}]}),
                "ignored-key /networks/0/port_extra_properties",
            ),
        ],
    );
}

#[test]
fn rules_that_relate_one_property_to_another_are_enforced() {
    let unknown = json!({"get_param": "x"});
    assert_faults(
        "Cloud::BackupConfig",
        &[
            (
                json!({"Frequency": "Weekly", "DayOfWeekId": 0, "HourInterval": null, "StartTimeMinute": "05"}),
                "",
            ),
            (
                json!({"Frequency": "Weekly", "DayOfWeekId": null}),
                "missing-key /DayOfWeekId",
            ),
            (
                json!({"Frequency": "Weekly", "DayOfWeekId": 7}),
                "invalid-value /DayOfWeekId",
            ),
            (
                json!({"Frequency": "Hourly", "HourInterval": "", "StartTimeHour": ""}),
                "missing-key /HourInterval",
            ),
            (json!({"StartTimeAmPm": ""}), "missing-key /StartTimeAmPm"),
            (json!({"Frequency": unknown, "StartTimeAmPm": ""}), ""),
        ],
    );
    let record = |record_type: Json, priority: Json| json!({"records": [{"name": "a.example", "data": "b", "type": record_type, "priority": priority}]});
    assert_faults(
        "Cloud::DNS",
        &[
            (record(json!("MX"), json!(0)), ""),
            (record(json!("SRV"), Json::Null), "missing-key /records/0"),
            (record(json!("A"), json!(10)), "invalid-value /records/0/priority"),
            (record(json!("A"), unknown.clone()), ""),
            (record(unknown.clone(), json!(10)), ""),
        ],
    );
    let with_rules = json!({"rules": [{"name": "images"}]});
    assert_faults(
        "Cloud::CDN",
        &[
            (
                json!({"origins": [{"hostheadertype": "custom"}]}),
                "missing-key /origins/0",
            ),
            (json!({"origins": [{}], "caching": [{"ttl": 1}, with_rules]}), ""),
            (
                json!({"origins": [with_rules, {"rules": []}]}),
                "missing-key /origins/1",
            ),
            (json!({"caching": [{}, with_rules, {}]}), "missing-key /caching/2"),
            (
                json!({"domains": [{"certificate": "san"}]}),
                "ignored-key /domains/0/certificate",
            ),
            (json!({"domains": [{"certificate": "san", "protocol": "https"}]}), ""),
        ],
    );
    let with_ssl_termination = |secure_only: &str, port: Json| {
        let termination = json!({
            "certificate": "c", "privatekey": "k", "secureTrafficOnly": secure_only, "securePort": port,
        });
        json!({"httpsRedirect": true, "protocol": "HTTP", "port": 80, "sslTermination": termination})
    };
    assert_faults(
        "Cloud::LoadBalancer",
        &[
            (json!({"httpsRedirect": true, "protocol": "HTTPS", "port": "443"}), ""),
            (json!({"httpsRedirect": true}), ""),
            (
                json!({"httpsRedirect": "true", "protocol": "HTTPS", "port": 8443}),
                "invalid-value /httpsRedirect",
            ),
            (
                json!({"httpsRedirect": true, "protocol": "HTTP"}),
                "invalid-value /httpsRedirect",
            ),
            (with_ssl_termination("true", Json::Null), ""),
            (
                with_ssl_termination("true", json!(8443)),
                "invalid-value /httpsRedirect",
            ),
            (
                with_ssl_termination("false", json!(443)),
                "invalid-value /httpsRedirect",
            ),
            (
                json!({"nodes": [{"addresses": [], "port": 80}]}),
                "invalid-value /nodes/0/addresses",
            ),
        ],
    );
    assert_faults(
        "CloudMonitoring::Check",
        &[
            (json!({"type": "remote.http"}), "missing-key /type"),
            (json!({"type": "remote.http", "monitoring_zones_poll": unknown}), ""),
            (json!({"type": "agent.cpu", "period": 30, "timeout": 29}), ""),
            (json!({"period": 30}), "invalid-value /timeout"),
            (json!({"timeout": "60"}), "invalid-value /timeout"),
            (json!({"timeout": 60, "period": unknown}), ""),
        ],
    );
}

/// Returns a stack with these resources, a value for the parameter `size`, and some conditions that depend on it.
fn stack(resources: Json, size: &str) -> Stack {
    let template = json!({
        "heat_template_version": "pike",
        "parameters": {"size": {"type": "string"}},
        "conditions": {
            "big": {"equals": [{"get_param": "size"}, "big"]},
            "small": {"not": "big"},
            "loop": {"not": "loop"},
            "hard": {"yaql": {"expression": "$.data", "data": {"get_param": "size"}}},
        },
        "resources": resources,
    });
    Stack {
        template,
        environment: json!({"parameters": {"size": size}}),
        ..Stack::default()
    }
}

/// Returns a stack with these resources, and `nested_template` as the file `t.yaml`.
fn stack_with_nested(resources: Json, nested_template: Json) -> Stack {
    let mut stack = stack(resources, "big");
    stack.files.insert("t.yaml".into(), nested_template.to_string());
    stack
}

/// Returns a resource that is replaced whenever its name changes.
fn dns_zone(name: Json) -> Json {
    json!({"type": "Rackspace::Cloud::DNS", "properties": {"name": name}})
}

fn impacts(forecasts: &Forecasts) -> Vec<(&str, Impact)> {
    forecasts
        .iter()
        .map(|(path, forecast)| (path.as_str(), forecast.impact))
        .collect()
}

#[test]
fn a_forecast_follows_conditions_and_does_not_guess() {
    let resources = json!({
        "extra": {"type": "A", "condition": "big"},
        "spare": {"type": "A", "condition": "small"},
        "odd": {"type": "A", "condition": "hard"},
        "endless": {"type": "A", "condition": "loop"},
        "zone": dns_zone(json!({"if": ["big", "a", "b"]})),
        "same": dns_zone(json!({"if": ["big", "a", "a"]})),
        "reader": {"type": "A", "properties": {"id": {"get_resource": "zone"}}},
    });
    let before = stack(resources.clone(), "big");
    let after = stack(resources, "tiny");
    let expected = [
        ("extra", Impact::Removed),
        ("odd", Impact::MayBeReplaced),
        ("reader", Impact::MayBeReplaced),
        ("spare", Impact::Added),
        ("zone", Impact::Replaced),
    ];
    assert_eq!(impacts(&forecast(&before, &after, &BTreeSet::new())), expected);
}

const TEMPLATE_WORDS: &str = "heat_template_version parameters resources outputs conditions type properties get_param \
    get_attr get_resource get_file if not and equals condition depends_on constraints default hidden range \
    allowed_values a b pike string json resource_def OS::Heat::ResourceGroup Rackspace::Cloud::DNS \
    resource_registry * t.yaml value";

/// Returns a strategy for JSON whose keys and strings are taken from `TEMPLATE_WORDS`.
fn any_json(depth: usize) -> BoxedStrategy<Json> {
    let word = select(Vec::from_iter(TEMPLATE_WORDS.split_whitespace()));
    let constant = select(vec![Json::Null, json!(1), json!(true)]);
    let scalar = prop_oneof![1 => constant, 2 => word.clone().prop_map(Json::from)];
    if depth == 0 {
        return scalar.boxed();
    }
    let inner = any_json(depth - 1);
    let list = vec(inner.clone(), 0..4).prop_map(Json::Array);
    let map = vec((word, inner), 1..4).prop_map(Json::from_iter);
    prop_oneof![3 => scalar, 1 => list, 5 => map].boxed()
}

/// Builds a stack, a nested template and an environment file in which each of `parts` is one section.
fn assembly_of(parts: [Json; 8]) -> Assembly {
    let [
        properties,
        member,
        output,
        condition,
        parameters,
        nested_resources,
        registry,
        environment,
    ] = parts;
    let resources = json!({
        "a": {"type": "t.yaml", "properties": properties},
        "b": {"type": "OS::Heat::ResourceGroup", "properties": {"resource_def": member}},
    });
    let mut stack = stack(resources, "big");
    stack.template["outputs"] = json!({"o": {"value": output}});
    stack.template["conditions"]["a"] = condition;
    let nested = json!({"heat_template_version": "pike", "parameters": parameters, "resources": nested_resources});
    stack.files.insert("t.yaml".into(), nested.to_string());
    stack.environment["resource_registry"] = registry;
    Assembly {
        templates: vec![(Origin::default(), stack.template.clone())],
        environments: vec![(Origin::default(), environment)],
        stack,
        errors: Vec::new(),
    }
}

#[test]
fn no_shape_of_template_causes_a_panic() {
    let parts = array::uniform8(any_json(3));
    let previous_parts = option::weighted(0.99, array::uniform8(any_json(3)));
    let rejected_count = Cell::new(0);
    let mut runner = TestRunner::new(Config {
        cases: 1500,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    });
    let result = runner.run(&(previous_parts, parts), |(previous_parts, parts)| {
        let previous = match previous_parts {
            Some(parts) => assembly_of(parts).stack,
            None => Stack::default(),
        };
        let assembly = assembly_of(parts);
        if has_errors(&check(&assembly, Variables::Set)) {
            rejected_count.set(rejected_count.get() + 1);
        }
        forecast(&previous, &assembly.stack, &BTreeSet::new());
        assembly.stack.secrets(&previous);
        assembly.stack.secret_outputs();
        Ok(())
    });
    if let Err(failure) = result {
        panic!("{failure}");
    }
    assert!(rejected_count.get() > 1000);
}

/// Checks a stack and its nested template `t.yaml`, and returns the codes of the errors.
fn error_codes(stack: &Stack) -> Vec<String> {
    let mut templates = vec![(Origin::default(), stack.template.clone())];
    if let Some(nested) = stack.nested_template("t.yaml") {
        templates.push((Origin::default(), nested));
    }
    let assembly = Assembly {
        templates,
        stack: stack.clone(),
        ..Assembly::default()
    };
    check(&assembly, Variables::Set)
        .into_iter()
        .filter(Diagnostic::is_error)
        .map(|error| error.code.to_string())
        .collect()
}

#[test]
fn a_type_may_be_mapped_to_a_template_that_uses_the_real_type() {
    let server = json!({"type": "OS::Nova::Server", "properties": {"flavor": "f"}});
    let nested = json!({"heat_template_version": "pike", "resources": {"a": server, "b": server}});
    let mut stack = stack_with_nested(json!({"s": {"type": "OS::Nova::Server"}}), nested);
    stack.environment["resource_registry"] = json!({"OS::Nova::Server": "t.yaml", "*OS::Nova::Server*": "X"});
    assert_eq!(error_codes(&stack), Vec::<String>::new());
}

#[test]
fn a_condition_that_expands_without_end_is_an_error() {
    let mut stack = stack(json!({"a": {"type": "A", "condition": "loop"}}), "big");
    stack.template["conditions"]["loop"] = json!({"and": vec!["loop"; 20]});
    assert_eq!(error_codes(&stack), ["limit-exceeded"]);
}

#[test]
fn a_replacement_affects_only_the_resources_that_read_what_it_changes() {
    let version = |name: &str| {
        let resources = json!({
            "net": {"type": "t.yaml"},
            "reader": dns_zone(json!({"get_attr": ["net", "id"]})),
            "other": dns_zone(json!({"get_attr": ["net", "fixed"]})),
            "remote": {"type": "OS::Heat::Stack", "properties": {"template": name}},
        });
        let nested = json!({
            "heat_template_version": "pike",
            "resources": {"zone": dns_zone(name.into())},
            "outputs": {"id": {"value": {"get_resource": "zone"}}, "fixed": {"value": 1}},
        });
        stack_with_nested(resources, nested)
    };
    let expected = [
        ("net/zone", Impact::Replaced),
        ("reader", Impact::Replaced),
        ("remote", Impact::RemoteStackUpdated),
    ];
    assert_eq!(
        impacts(&forecast(&version("a"), &version("b"), &BTreeSet::new())),
        expected
    );
}

#[test]
fn an_output_is_secret_if_a_secret_can_reach_it() {
    let nested = json!({
        "heat_template_version": "pike",
        "parameters": {"p": {"type": "string"}},
        "resources": {"rand": {"type": "OS::Heat::RandomString"}},
        "outputs": {"url": {"value": {"get_param": "p"}}, "ip": {"value": "10.0.0.1"}},
    });
    let resources = json!({
        "pw": {"type": "OS::Heat::RandomString"},
        "pair": {"type": "OS::Nova::KeyPair"},
        "db": {"type": "t.yaml", "properties": {"p": {"get_resource": "pw"}}},
    });
    let mut stack = stack_with_nested(resources, nested);
    stack.template["outputs"] = json!({
        "url": {"value": {"get_attr": ["db", "url"]}},
        "ip": {"value": {"get_attr": ["db", "ip"]}},
        "inner": {"value": {"get_attr": ["db", "resource.rand.value"]}},
        "all": {"value": {"get_attr": ["pair"]}},
    });
    assert_eq!(stack.secret_outputs(), BTreeSet::from(["all", "inner", "url"]));
}

#[test]
fn attributes_in_which_heat_returns_credentials_are_secret() {
    let mut stack = stack(json!({"r": {"type": "OS::Heat::None"}}), "big");
    let secret_attributes = [
        "decrypted_payload",
        "psk",
        "alarm_url",
        "AlarmUrl",
        "curl_cli",
        "signal",
    ];
    stack.template["outputs"] = secret_attributes
        .into_iter()
        .chain(["status"])
        .map(|name| (name, json!({"value": {"get_attr": ["r", name]}})))
        .collect();
    assert_eq!(stack.secret_outputs(), BTreeSet::from(secret_attributes));
}

#[test]
fn a_resource_that_reads_an_attribute_of_an_updated_resource_may_be_replaced() {
    let version = |script: &str| {
        let resources = json!({
            "script": {"type": "OS::Heat::Value", "properties": {"value": script}},
            "server": {"type": "OS::Nova::Server", "properties": {"user_data": {"get_attr": ["script", "value"]}}},
        });
        stack(resources, "big")
    };
    let forecasts = forecast(&version("one"), &version("two"), &BTreeSet::new());
    assert_eq!(forecasts["server"].impact, Impact::MayBeReplaced);
    assert_eq!(forecasts["server"].causes, ["user_data"]);
    assert!(forecast(&version("one"), &version("one"), &BTreeSet::new()).is_empty());
}
