//! Tests modules that call modules in other Git repositories.

use super::*;

/// Commits the module `m`, whose output `name` is `value`, to `library`. Returns the commit.
fn publish(library: &Sandbox, value: &str) -> String {
    library
        .write("m/main.tf", format!("output \"name\" {{ value = \"{value}\" }}"))
        .commit()
}

fn calling(source: &str) -> String {
    format!("module \"m\" {{ source = \"{source}\" }}\noutput \"name\" {{ value = module.m.name }}")
}

fn url(library: &Sandbox) -> String {
    format!("file://{}", library.path("repo").display())
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn a_branch_is_followed_until_a_version_pins_it() {
    let (sandbox, outer, inner) = (started(), Sandbox::new(), Sandbox::new());
    publish(&inner, "one");
    outer
        .write("main.tf", calling(&format!("git::{}//m?ref=main", url(&inner))))
        .commit();
    sandbox.configure(&format!(
        "repositories: {{'{}': {{}}, '{}': {{}}}}",
        url(&outer),
        url(&inner)
    ));
    sandbox
        .write("a.yaml", env("a", ""))
        .write("module/main.tf", calling(&format!("git::{}", url(&outer))));
    assert_eq!(sandbox.sync().exits(0).outputs("infra")["name"], "one");
    publish(&inner, "two");
    assert_eq!(sandbox.json("sync").exits(0).outputs("infra")["name"], "two");

    let template = "version: v1, provider: opentofu, repositoryOptions: {directoryPath: module}";
    sandbox
        .write("t.yaml", spec("ResourceTemplate", "infra", template))
        .sync()
        .exits(0);
    publish(&inner, "three");
    let out = sandbox
        .write("b.yaml", spec("Environment", "b", "resources: [{name: infra}]"))
        .sync()
        .exits(0);
    assert_eq!(
        ["a", "b"].map(|name| out.env(name)["resources"][0]["outputs"]["name"].clone()),
        ["three", "two"]
    );
    sandbox.json("drift").exits(0);
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn a_ref_may_be_a_tag_or_a_commit() {
    let (sandbox, library) = (started(), Sandbox::new());
    let first = publish(&library, "one");
    publish(&library, "two");
    library.git("tag -a v2 -m v2");
    publish(&library, "three");
    sandbox
        .configure(&format!("repositories: {{'{}': {{}}}}", url(&library)))
        .write("a.yaml", env("a", ""));
    for (query, name) in [
        (&first[..], "one"),
        ("v2&depth=1", "two"),
        (&first[..9], "one"),
        ("main&depth=1", "three"),
    ] {
        sandbox.write(
            "module/main.tf",
            calling(&format!("git::{}//m?ref={query}", url(&library))),
        );
        assert_eq!(sandbox.sync().exits(0).outputs("infra")["name"], name, "{query}");
    }
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn the_copy_of_a_repository_answers_for_no_other_address_or_ref() {
    let (sandbox, library) = (started(), Sandbox::new());
    publish(&library, "one");
    library.git("tag v1");
    publish(&library, "two");
    library.git("clone --quiet . ../repo-extras");
    sandbox
        .configure(&format!("repositories: {{'{}': {{}}}}", url(&library)))
        .write("a.yaml", env("a", ""));
    let pinned = format!(
        "module \"old\" {{ source = \"git::{}//m?ref=v1\" }}\nlocals {{ dir = \"m\" }}\n",
        url(&library)
    );
    for source in [
        format!("git::{}-extras//m", url(&library)),
        format!("git::{}//${{local.dir}}", url(&library)),
    ] {
        sandbox.write("module/main.tf", pinned.clone() + &calling(&source));
        assert_eq!(sandbox.sync().exits(0).outputs("infra")["name"], "two", "{source}");
    }
}
