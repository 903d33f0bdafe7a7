//! Tests of the pull request in which the daemon updates images.

use super::model::MockServer;
use super::*;
use crate::updates::Registry;

const BRANCH: &str = "trueup/update/default";

/// Starts a daemon whose environments `shop` and `api` follow the images of those names.
fn following(world: &World<MockServer>) -> (Registry, Running) {
    let registry = Registry::start();
    for name in ["shop", "api"] {
        let env = registry.env(name, &format!("{name}:1.0.0"), "range: 1.x");
        world.sandbox.write(&format!("{name}.yaml"), env);
        registry.push(name, "1.0.0");
    }
    world.sandbox.write("app/f", "$(var.image)$");
    let daemon = world.start(&(registry.config("") + "updates: {interval: 200ms}"));
    (registry, daemon)
}

/// Waits until the only open pull request proposes `image`, and returns its number.
#[track_caller]
fn until_proposed(world: &World<MockServer>, image: &str) -> u64 {
    eventually("a pull request is open", || !world.host.pulls().is_empty());
    let file = format!("{}.yaml", image.split(':').next().unwrap());
    eventually(image, || world.on(BRANCH).read(&file).contains(image));
    assert_eq!(world.host.pulls().len(), 1);
    world.host.pulls()[0]
}

/// Waits until a whole round of updates has begun and ended. Each round lists two images.
fn after_a_round(registry: &Registry) {
    let before = registry.state().listings;
    eventually("a round has passed", || registry.state().listings > before + 6);
}

#[test]
fn one_pull_request_is_kept_current_and_a_revert_is_not_undone() {
    let world = gitlab::world();
    let (registry, _daemon) = following(&world);
    registry.push("shop", "1.1.0");
    let pull = until_proposed(&world, "shop:1.1.0");
    registry.push("api", "1.1.0");
    assert_eq!(until_proposed(&world, "api:1.1.0"), pull);

    // A failed lookup takes nothing out of the pull request, and does not hold up a newer version of another image.
    let head = world.on(BRANCH).git("rev-parse HEAD");
    registry.state().broken_image = Some("api");
    after_a_round(&registry);
    assert_eq!(world.on(BRANCH).git("rev-parse HEAD"), head);
    registry.push("shop", "1.2.0");
    assert_eq!(until_proposed(&world, "shop:1.2.0"), pull);
    registry.state().broken_image = None;
    until_proposed(&world, "api:1.1.0");

    world.until_comment(pull, "api:1.1.0");
    world.host.act(Who::Writer, pull, Act::Squash);
    world.until_comment(pull, "Merged and rolled out");
    assert!(world.sandbox.applied("shop/app/f").unwrap().ends_with("shop:1.2.0"));
    world.on("main").edit("shop.yaml", "shop:1.2.0", "shop:1.0.0");
    world.until_status(&world.push("main"), "trueup/sync success");
    after_a_round(&registry);
    assert!(world.host.pulls().is_empty());
}

#[test]
fn a_closed_pull_request_stays_closed_until_there_is_something_new() {
    let world = github::world();
    let (registry, _daemon) = following(&world);
    registry.push("shop", "1.1.0").push("api", "1.1.0");
    until_proposed(&world, "shop:1.1.0");
    let pull = until_proposed(&world, "api:1.1.0");
    after_a_round(&registry);
    world.host.act(Who::Writer, pull, Act::Close);
    for broken_image in [None, Some("api"), None] {
        registry.state().broken_image = broken_image;
        after_a_round(&registry);
        assert!(world.host.pulls().is_empty(), "{broken_image:?}");
    }
    registry.push("shop", "1.2.0");
    assert_ne!(until_proposed(&world, "shop:1.2.0"), pull);

    world.on("main").edit("shop.yaml", "shop:1.0.0", "shop:1.2.0");
    world.sandbox.edit("api.yaml", "api:1.0.0", "api:1.1.0");
    world.push("main");
    eventually("it is withdrawn", || world.host.pulls().is_empty());
}

#[test]
fn somebody_elses_commit_is_left_alone() {
    let world = github::world();
    let (registry, _daemon) = following(&world);
    registry.push("shop", "1.1.0");
    let pull = until_proposed(&world, "shop:1.1.0");
    world.sandbox.write("app/migration", "");
    let theirs = world.push(BRANCH);
    registry.push("shop", "1.2.0");
    after_a_round(&registry);
    assert_eq!(world.on(BRANCH).git("rev-parse HEAD"), theirs);
    assert_eq!(world.host.pulls(), [pull]);
}
