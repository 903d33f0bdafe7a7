//! Tests that what a user types into a form reaches the cluster as that very text.

use super::*;
use crate::self_service::{TRICKY_TEXTS, new_with};

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn typed_text_stays_one_value_in_a_manifest_and_in_a_chart() {
    let (sandbox, ns) = cluster();
    let names = Vec::from_iter((0..TRICKY_TEXTS.len()).map(|index| format!("v{index}")));
    let variables = Vec::from_iter(names.iter().map(|name| json!({"name": name})));
    let data: String = names
        .iter()
        .map(|name| format!("  {name}: \"$(var.{name})$\"\n"))
        .collect();
    let resource = |dir: &str| {
        let options = format!("providerOptions: {{kubernetes: {{namespace: {ns}}}}}");
        format!("{{name: {dir}, provider: kubernetes, {options}, repositoryOptions: {{directoryPath: {dir}}}}}")
    };
    let config_map = |name: &str| format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\ndata:");
    let keys = format!(
        "variables: {}, resources: [{}, {}]",
        json!(variables),
        resource("plain"),
        resource("chart")
    );
    sandbox
        .write("t.yaml", spec("EnvironmentTemplate", "stack", &keys))
        .write("plain/map.yaml", format!("{}\n{data}", config_map("plain")))
        .write("chart/Chart.yaml", "{apiVersion: v2, name: c, version: 1.0.0}")
        .write("chart/values.yaml", format!("data:\n{data}"))
        .write(
            "chart/templates/map.yaml",
            config_map("chart") + " {{ toJson .Values.data }}",
        );
    let values = names
        .iter()
        .zip(TRICKY_TEXTS)
        .map(|(name, text)| format!("{name}={text}"));
    new_with(&sandbox, "mine", &Vec::from_iter(values)).exits(0);
    sandbox.sync().exits(0);
    let expected: Value = names.iter().zip(TRICKY_TEXTS).collect();
    for name in ["plain", "chart"] {
        assert_eq!(live(&ns, &format!("configmap/{name}"))["data"], expected, "{name}");
    }
}
