//! Runs random histories of changes against the real binary. Set `SEEDS=N` to run more of them.

use std::collections::BTreeMap;

use crate::sandbox::*;
use crate::versions::{template, user};

const ENVS: [&str; 3] = ["a", "b", "c"];
const STEPS: usize = 22;

struct History {
    sandbox: Sandbox,
    rng: fastrand::Rng,
    names: usize,
    /// The content of `app/f` in each version, from when the version was first seen frozen.
    frozen: BTreeMap<String, String>,
    steps: Vec<String>,
}

impl History {
    fn version(&self) -> Option<String> {
        let text = std::fs::read_to_string(self.sandbox.path("repo/app.yaml")).ok()?;
        Some(text.split_once("version: ")?.1.split(',').next()?.to_owned())
    }

    fn any_version(&mut self) -> String {
        format!("v{}", self.rng.usize(1..=self.names))
    }

    fn edit(&mut self) {
        self.sandbox.write("app/f", format!("content {}", self.rng.u32(..)));
    }

    fn bump(&mut self) {
        self.names += 1;
        self.sandbox
            .write("app.yaml", template(&format!("v{}", self.names), ""));
        self.edit();
    }

    fn step(&mut self) {
        let (current, other) = (self.version().unwrap_or_else(|| "v1".into()), self.any_version());
        let name = [
            "edit",
            "bump",
            "bump",
            "merge",
            "squash",
            "revert",
            "force-push",
            "disable",
            "delete",
            "remove",
            "reuse",
            "pin",
            "pin",
        ][self.rng.usize(..13)];
        self.steps.push(format!("{name} ({current}, {other})"));
        let has_parent = self.sandbox.git("rev-list --count --first-parent HEAD") != "1";
        match name {
            "edit" => self.edit(),
            "bump" => self.bump(),
            "merge" | "squash" => {
                self.sandbox.git("checkout -qB change");
                self.bump();
                self.sandbox.commit();
                self.edit();
                self.sandbox.commit();
                self.sandbox.git("checkout -q main");
                self.sandbox.git(if name == "merge" {
                    "merge -q --no-ff -m merge change"
                } else {
                    "merge -q --squash change"
                });
            }
            "revert" if has_parent => _ = self.sandbox.git("read-tree -u --reset HEAD~1"),
            "force-push" if has_parent => _ = self.sandbox.git("reset -q --hard HEAD~1"),
            "disable" => {
                _ = self
                    .sandbox
                    .write("app.yaml", template(&current, &format!("disabledVersions: [{other}]")))
            }
            "delete" => {
                _ = self
                    .sandbox
                    .write("app.yaml", template(&current, &format!("deletedVersions: [{other}]")))
            }
            "remove" if self.version().is_some() => _ = self.sandbox.remove("app.yaml"),
            "reuse" => _ = self.sandbox.write("app.yaml", template(&other, "")),
            _ => {
                let (env, version) = (
                    ENVS[self.rng.usize(..ENVS.len())],
                    if self.rng.u8(..4) == 0 { "latest" } else { &other },
                );
                self.sandbox.write(&format!("{env}.yaml"), user(env, version, ""));
            }
        }
    }

    /// Syncs and checks the result. Every sync is a new process, and so a restart. Returns how many environments run a
    /// version that `app.yaml` no longer has.
    fn check(&mut self) -> usize {
        // Removing the applied files makes each run rebuild them from what the state folder kept.
        let _ = std::fs::remove_dir_all(self.sandbox.path("files"));
        let out = self.sandbox.sync();
        let (versions, context) = (out.versions(), format!("after {:?}\n{}", self.steps, out.stdout));
        if let Some(current) = self
            .version()
            .filter(|current| versions.contains(&format!("app {current} active")))
        {
            self.frozen.entry(current).or_insert_with(|| self.sandbox.read("app/f"));
        }
        for version in self.frozen.keys() {
            assert!(
                versions
                    .iter()
                    .any(|listed| listed.starts_with(&format!("app {version} ")) && !listed.ends_with("draft")),
                "{version} was lost {context}"
            );
        }
        let mut old = 0;
        for env in ENVS {
            let version = out.env(env)["resources"][0]["version"].as_str().unwrap().to_owned();
            let content = self
                .sandbox
                .applied(&format!("{env}/app/f"))
                .unwrap_or_else(|| panic!("{env} could not be rebuilt {context}"));
            assert_eq!(
                self.frozen.entry(version.clone()).or_insert(content.clone()),
                &content,
                "{version} changed in {env} {context}"
            );
            assert!(
                !versions.contains(&format!("app {version} deleted")),
                "{version} was deleted under {env} {context}"
            );
            old += usize::from(self.version() != Some(version));
        }
        old
    }
}

#[test]
fn an_active_version_never_changes_and_none_in_use_is_lost() {
    let mut old_versions_run = 0;
    for seed in 0..std::env::var("SEEDS").map_or(5, |seeds| seeds.parse().unwrap()) {
        let steps = vec![format!("seed {seed}")];
        let mut history = History {
            sandbox: Sandbox::new(),
            rng: fastrand::Rng::with_seed(seed),
            names: 0,
            frozen: BTreeMap::new(),
            steps,
        };
        history.bump();
        ENVS.iter()
            .for_each(|env| _ = history.sandbox.write(&format!("{env}.yaml"), user(env, "latest", "")));
        for _ in 0..STEPS {
            old_versions_run += history.check();
            history.step();
        }
    }
    assert!(old_versions_run > 20, "the histories hardly ever left a version behind");
}
