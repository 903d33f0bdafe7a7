//! Tests `trueup import` on Flux's image automation.

use super::import_flux::{
    add, assert_needs_work, checkout, entry, flux_object, kustomization, merged, release, rendered, this_repository,
    values_of,
};
use super::*;
use crate::updates::Registry;

/// Returns a checkout with an automation of the folder `apps`, and the ImageRepository `shop`.
fn automated() -> (Sandbox, Registry) {
    let (sandbox, registry) = (checkout(), Registry::start());
    registry.push("shop", "1.0.0 1.5.0 2.0.0 main-a-9 main-b-10 dev-c-11");
    sandbox.configure(&registry.config(""));
    add_automation(&sandbox, json!({}));
    let image = json!({"image": format!("{}/shop", registry.host)});
    add(&sandbox, &flux_object("ImageRepository", "shop", image));
    add_policy(&sandbox, "shop", json!({}));
    (sandbox, registry)
}

fn add_automation(sandbox: &Sandbox, more: Value) {
    let spec = json!({"sourceRef": this_repository(), "update": {"path": "./apps"}});
    add(
        sandbox,
        &flux_object("ImageUpdateAutomation", "all", merged(spec, more)),
    );
}

fn add_policy(sandbox: &Sandbox, name: &str, more: Value) {
    let spec = json!({"imageRepositoryRef": {"name": "shop"}, "policy": {"semver": {"range": "1.x"}}});
    add(sandbox, &flux_object("ImagePolicy", name, merged(spec, more)));
}

fn marker(policy: &str) -> String {
    format!(r#"# {{"$imagepolicy": "flux-system:{policy}"}}"#)
}

/// Returns a Pod with one container. `rest` is what follows the container's `image:`.
fn pod(name: &str, rest: &str) -> String {
    format!(
        "---\napiVersion: v1\nkind: Pod\nmetadata: {{name: {name}}}\nspec:\n  containers:\n  - name: c\n    image: {rest}\n"
    )
}

/// Adds a Kustomization whose folder has these manifests.
fn add_app(sandbox: &Sandbox, name: &str, manifests: &str) {
    add(sandbox, &kustomization(name, json!({})));
    sandbox.write(&format!("apps/{name}/all.yaml"), manifests);
}

/// Returns a HelmRelease in block style, so that its `values` can have comments.
fn release_with(name: &str, values: &str) -> String {
    let release = release(name, json!({}));
    let (metadata, chart) = (&release["metadata"], &release["spec"]["chart"]);
    let head = "---\napiVersion: helm.toolkit.fluxcd.io/v2\nkind: HelmRelease";
    format!("{head}\nmetadata: {metadata}\nspec:\n  chart: {chart}\n  values:\n    {values}\n")
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_marked_tag_is_the_same_today_and_moves_with_an_update() {
    let (sandbox, registry) = automated();
    let image = format!("{}/shop", registry.host);
    let marked = format!("{image}:1.0.0 {}", marker("shop"));
    add_app(&sandbox, "plain", &(pod("a", &marked) + &pod("b", &marked)));

    // One overlay of a marked base renames the image, and the other overrides its tag with the same one.
    sandbox
        .write("apps/base/kustomization.yaml", "resources: [pod.yaml]")
        .write("apps/base/pod.yaml", pod("a", &marked));
    for (name, change) in [
        ("mirrored", format!("newName: {image}-mirror")),
        ("pinned", "newTag: 1.0.0".into()),
    ] {
        add(&sandbox, &kustomization(name, json!({})));
        let text = format!("resources: [../base]\nimages:\n- name: {image}\n  {change}\n");
        sandbox.write(&format!("apps/{name}/kustomization.yaml"), text);
    }

    let filter = json!({"pattern": "^main-(a|b)-(?P<n>.*)", "extract": "$n"});
    add_policy(
        &sandbox,
        "builds",
        json!({"filterTags": filter, "policy": {"numerical": {}}}),
    );
    add_app(&sandbox, "built", &pod("a", &format!("{image}-stand-in")));
    let (name_marker, tag_marker) = (marker("builds:name"), marker("builds:tag"));
    let entry = format!("- name: {image}-stand-in\n  newName: {image} {name_marker}\n  newTag: main-a-9 {tag_marker}");
    sandbox.write(
        "apps/built/kustomization.yaml",
        format!("resources: [all.yaml]\nimages:\n{entry}\n"),
    );

    add_policy(&sandbox, "exact", json!({"digestReflectionPolicy": "Always"}));
    let values = format!(
        "a: 1.0.0 {}\n    b: {image}:1.0.0 {}",
        marker("shop:tag"),
        marker("exact")
    );
    add_app(&sandbox, "charts", &release_with("web", &(values + "\n    c: 1.0.0")));

    let deployed = || {
        let images = ["plain", "mirrored", "pinned", "built"]
            .into_iter()
            .flat_map(|env| rendered(&sandbox, env))
            .map(|pod| pod["spec"]["containers"][0]["image"].clone());
        let values = values_of(&sandbox, "web");
        let all = images.chain(["a", "b", "c"].map(|key| values[key].clone()));
        let texts: Vec<String> = all.map(|text| text.as_str().unwrap().replace(&image, "")).collect();
        texts.join(" ")
    };
    sandbox.run("import").exits(0);
    sandbox.run("import").exits(0);
    assert_eq!(
        deployed(),
        ":1.0.0 :1.0.0 -mirror:1.0.0 :1.0.0 :main-a-9 1.0.0 :1.0.0 1.0.0"
    );
    sandbox.run("update").exits(0);
    let digest = "0".repeat(64);
    assert_eq!(
        deployed(),
        format!(":1.5.0 :1.5.0 -mirror:1.5.0 :1.0.0 :main-b-10 1.5.0 :1.5.0@sha256:{digest} 1.0.0")
    );
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_marker_in_the_settings_of_a_flux_object_is_followed() {
    let (sandbox, registry) = automated();
    let (host, tag) = (&registry.host, format!("1.0.0 {}", marker("shop:tag")));
    add_automation(&sandbox, json!({"update": {"path": "./"}}));
    // The last of the spec's keys is in block style, so that it can end with the marker.
    let write = |object: Value, last_key: &str| {
        let mut text = format!("apiVersion: {}\nkind: {}\n", object["apiVersion"], object["kind"]);
        text += &format!("metadata: {}\nspec:\n", object["metadata"]);
        for (key, value) in object["spec"].as_object().unwrap() {
            text += &format!("  {key}: {value}\n");
        }
        let name = object["metadata"]["name"].as_str().unwrap();
        sandbox.write(
            &format!("clusters/prod/{name}.yaml"),
            format!("{text}  {last_key} {tag}\n"),
        );
    };
    let images = format!("images:\n      - name: {host}/shop\n        newTag:");
    let manifest = pod("a", &format!("{host}/shop"));
    sandbox
        .write("apps/built/pod.yaml", &manifest)
        .write("chart/templates/c.yaml", &manifest);
    write(kustomization("built", json!({})), &images);
    write(
        release("rendered", json!({})),
        &format!("postRenderers:\n  - kustomize:\n      {images}"),
    );

    let (url, charts) = (
        format!("oci://{host}"),
        json!({"kind": "HelmRepository", "name": "charts"}),
    );
    add(
        &sandbox,
        &flux_object("HelmRepository", "charts", json!({"type": "oci", "url": url})),
    );
    write(
        flux_object("HelmRelease", "named", json!({})),
        &format!("chart:\n    spec:\n      chart: shop\n      sourceRef: {charts}\n      version:"),
    );
    write(
        flux_object("OCIRepository", "source", json!({"url": format!("{url}/shop")})),
        "ref:\n    tag:",
    );
    let reference = json!({"chartRef": {"kind": "OCIRepository", "name": "source"}});
    add(&sandbox, &flux_object("HelmRelease", "referred", reference));

    sandbox.run("import").exits(0);
    sandbox.run("update").exits(0);
    for env in ["built", "rendered"] {
        let image = &rendered(&sandbox, env)[0]["spec"]["containers"][0]["image"];
        assert_eq!(*image, format!("{host}/shop:1.5.0"));
    }
    for env in ["named", "referred"] {
        assert!(sandbox.read(&format!("trueup/{env}.yaml")).contains("version: 1.5.0"));
    }
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn nothing_follows_that_flux_does_not_update() {
    let (sandbox, registry) = automated();
    let marked = pod("a", &format!("{}/shop:1.0.0 {}", registry.host, marker("shop")));
    add_app(&sandbox, "web", &marked);
    let follows = || {
        sandbox.run("import").exits(0);
        let text = sandbox.read("trueup/web.yaml");
        sandbox.remove("trueup");
        text.contains("follow:")
    };
    for settings in [
        json!({"suspend": true}),
        json!({"update": {"path": "./clusters"}}),
        json!({"policySelector": {"matchLabels": {"team": "a"}}}),
    ] {
        add_automation(&sandbox, settings.clone());
        assert!(!follows(), "{settings}");
    }
    sandbox.remove("clusters/prod/ImageUpdateAutomation-all.yaml");
    assert!(!follows());
    add_automation(&sandbox, json!({}));
    assert!(follows());
    add_policy(&sandbox, "shop", json!({"suspend": true}));
    assert!(!follows());
    add_policy(&sandbox, "shop", json!({}));
    add(&sandbox, &kustomization("web", json!({"suspend": true})));
    assert!(!follows());
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_marker_with_no_equivalent_needs_work() {
    let (sandbox, registry) = automated();
    let image = format!("{}/shop:1.0.0", registry.host);
    let marked = |policy: &str| format!("{image} {}", marker(policy));
    add_policy(
        &sandbox,
        "oldest",
        json!({"policy": {"alphabetical": {"order": "desc"}}}),
    );
    add_app(&sandbox, "descending", &pod("a", &marked("oldest")));
    add_app(&sandbox, "shared", &(pod("a", &marked("shop")) + &pod("b", &image)));
    let variable = format!("{image}\n    env:\n    - name: IMAGE\n      value: {}", marked("shop"));
    add_app(&sandbox, "elsewhere", &pod("a", &variable));
    add_app(&sandbox, "unknown", &pod("a", &marked("absent")));
    let split = format!(
        "a: 1.0.0 {}\n    b: sha256:0 {}",
        marker("shop:tag"),
        marker("shop:digest")
    );
    add_app(&sandbox, "digests", &release_with("split", &split));
    add_app(
        &sandbox,
        "numbers",
        &release_with("number", &format!("a: 1.0 {}", marker("shop:tag"))),
    );
    sandbox.write("apps/unused.yaml", pod("a", &marked("shop")));

    let imported = sandbox
        .json("import")
        .exits(3)
        .says("ImagePolicy flux-system/absent was not found");
    assert_needs_work(&imported, "ImagePolicy", "oldest", "descending");
    assert_needs_work(&imported, "ImagePolicy", "shop", "apps/unused.yaml:8");
    assert_needs_work(&imported, "Kustomization", "descending", "descending");
    assert_needs_work(&imported, "Kustomization", "shared", "just the containers");
    assert_needs_work(&imported, "Kustomization", "elsewhere", "/env/0/value");
    assert_needs_work(&imported, "HelmRelease", "split", "digest");
    assert_needs_work(&imported, "HelmRelease", "number", "quote it");
    assert_eq!(entry(&imported, "ImageRepository", "shop")["status"], "exact");
    sandbox.run("update").exits(0).says("nothing was updated");
}
