//! Runs the manual's example of verifying a release, against a real Prometheus and a mock of the shop.

use std::sync::{Arc, Mutex};

use super::*;
use crate::manual::blocks_of;

/// How the shop answers: the status of its `/ready`, and the error ratio that it reports, if it reports one.
type Shop = Arc<Mutex<(u16, Option<f64>)>>;

fn start_shop(shop: Shop) -> String {
    let address = serve(None, move |asked| match (asked.path.as_str(), *shop.lock().unwrap()) {
        ("/ready", (status, _)) => Answer::new(status, ""),
        (_, (_, Some(ratio))) => Answer::new(200, format!("shop_error_ratio {ratio}\n")),
        (_, (_, None)) => Answer::new(200, ""),
    });
    address.to_string()
}

fn start_prometheus(sandbox: &Sandbox, target: &str) -> (Running, String) {
    let config = format!(
        "global: {{scrape_interval: 200ms}}\nscrape_configs: [{{job_name: shop, static_configs: [{{targets: ['{target}']}}]}}]"
    );
    std::fs::write(sandbox.path("prometheus.yaml"), config).unwrap();
    let address = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let prometheus = sandbox.start_program(
        Command::new("prometheus")
            .current_dir(sandbox.path(""))
            .arg("--config.file=prometheus.yaml")
            .arg(format!("--web.listen-address={address}")),
    );
    (prometheus, address.to_string())
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_release_that_fails_its_smoke_test_or_its_query_is_rolled_back() {
    let (sandbox, ns) = cluster();
    let shop = Shop::new(Mutex::new((200, Some(0.001))));
    let shop_address = start_shop(shop.clone());
    let (_prometheus, prometheus_address) = start_prometheus(&sandbox, &shop_address);
    let until_prometheus_has = |query: &str, is_found: bool| {
        eventually(query, || {
            let url = format!("http://{prometheus_address}/api/v1/query");
            let answer = crate::serving::curl(&url, &["--data-urlencode", &format!("query={query}")]);
            answer.status == 200 && answer.text().contains("\"value\"") == is_found
        });
    };

    let mut examples = blocks_of("docs/health.md", "yaml").into_iter();
    let example = examples.find(|block| block.text.contains("name: smoke")).unwrap();
    let resources = example
        .text
        .replace("https://shop.example.com", &format!("http://{shop_address}"))
        .replace(
            "https://prometheus.example.com",
            &format!("http://{prometheus_address}"),
        )
        .replace("rollbackOnFailure", &format!("namespace: {ns}, rollbackOnFailure"))
        .replace("repeat: 15s, until: 3m", "repeat: 1s, until: 3s")
        .replace("[1m]", "[3s]");
    let resources: Value = serde_yaml::from_str(&resources).unwrap();
    sandbox.write(
        "a.yaml",
        crate::tasks::document("Environment", "a", json!({"resources": resources})),
    );
    let release = |value: &str| sandbox.write("apps/web/c.yaml", config("c", value)).sync();
    let running = || live(&ns, "configmap/c")["data"]["k"].clone();

    until_prometheus_has("shop_error_ratio", true);
    release("good").exits(0);

    *shop.lock().unwrap() = (503, Some(0.001));
    release("not ready").exits(1).says("smoke").says("rolled back");
    assert_eq!(running(), "good");

    *shop.lock().unwrap() = (200, Some(0.2));
    until_prometheus_has("shop_error_ratio > 0.1", true);
    release("full of errors").exits(1).says("errors").says("rolled back");
    assert_eq!(running(), "good");

    *shop.lock().unwrap() = (200, None);
    until_prometheus_has("max_over_time(shop_error_ratio[3s])", false);
    release("silent").exits(1).says("rolled back");
    // The failed inputs are not tried again.
    *shop.lock().unwrap() = (200, Some(0.001));
    until_prometheus_has("shop_error_ratio", true);
    sandbox.json("sync").exits(1);
    assert_eq!(running(), "good");

    release("better").exits(0);
    assert_eq!(running(), "better");
}
