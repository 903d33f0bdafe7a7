//! Describes what one commit declares, and writes the files that say so.

use std::collections::BTreeMap;

use serde_json::json;

/// The names of the stages, which are also the names of their branches. The last stage's branch is the trunk.
pub const STAGES: [&str; 2] = ["staging", "main"];
pub const CLUSTERS: [&str; 2] = ["east", "west"];

/// A folder with no specs, which an operator may give as `source.path` by mistake.
pub const WRONG_PATH: &str = "docs";

pub type Declared = BTreeMap<String, Env>;

#[derive(Clone, PartialEq)]
pub struct Env {
    pub stage: usize,
    pub previous: Option<String>,
    pub cluster: usize,
    pub needs: Option<String>,
    pub rules: Rules,
    pub resources: BTreeMap<String, Resource>,
    pub flaw: Option<Flaw>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rules {
    pub approval: &'static str,
    pub deletion: &'static str,
    pub max_deletes: usize,
}

#[derive(Clone, PartialEq)]
pub struct Resource {
    pub previous: Option<String>,
    /// Whether the resource is a module, which keeps its items in a state of its own. The items of any other resource
    /// are objects, which all of a cluster's resources compete for.
    pub is_module: bool,
    /// The name of a hook that runs before each apply and each destroy.
    pub hook: Option<String>,
    /// The version of each item, by name.
    pub items: BTreeMap<String, u32>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    /// The file does not parse, so nobody can tell what it declares.
    Syntax,
    UnknownKey,
    MissingFolder,
    BadManifest,
}

pub fn is_volume(item: &str) -> bool {
    item.starts_with("volume")
}

/// Returns whether the item is a disk, which a module cannot change in place.
pub fn is_disk(item: &str) -> bool {
    item.starts_with("disk")
}

/// Returns whether deleting `outer` deletes `inner` too, as a Namespace takes its contents and an owner its dependants.
pub fn takes(outer: &str, inner: &str) -> bool {
    (outer == "space" && inner.starts_with("inner")) || (outer == "owner" && inner == "dependant")
}

impl Resource {
    fn provider(&self) -> &'static str {
        if self.is_module { "opentofu" } else { "kubernetes" }
    }

    /// Returns the YAML for the `hooks` key followed by a comma, or an empty string if there is no hook.
    fn hooks(&self) -> String {
        let Some(name) = &self.hook else { return String::new() };
        let before = json!({"before": [{"name": name, "options": {"http": {"endpoint": "http://127.0.0.1:1"}}}]});
        let points = json!({"deploy": {"apply": before}, "destroy": {"destroy": before}});
        format!("hooks: {}, ", json!({"provider": {self.provider(): points}}))
    }

    pub fn content(&self, item: &str) -> String {
        let version = self.items[item];
        let kind = if is_volume(item) {
            "PersistentVolumeClaim"
        } else {
            "ConfigMap"
        };
        match self.is_module {
            true => format!("# the name {item}\n# the type of {item}\n# {item} {version}\n"),
            false => {
                format!("{{apiVersion: v1, kind: {kind}, metadata: {{name: {item}, labels: {{v: v{version}}}}}}}\n")
            }
        }
    }
}

impl Env {
    pub fn has(&self, item: &str) -> bool {
        self.resources
            .values()
            .any(|resource| resource.items.contains_key(item))
    }

    fn spec(&self, name: &str) -> String {
        let list = |one: &Option<String>| format!("[{}]", one.as_deref().unwrap_or_default());
        let Rules {
            approval,
            deletion,
            max_deletes,
        } = self.rules;
        let mut text = format!(
            "apiVersion: trueup/v1\nkind: Environment\nmetadata: {{name: {name}}}\nspec:\n  stage: {}\n  target: {}\n  \
             previousNames: {}\n  dependsOn: {}\n  approval: {approval}\n  deletionPolicy: {deletion}\n  \
             maxDeletes: {max_deletes}\n  drift: {{mode: repair}}\n  resources:\n",
            STAGES[self.stage],
            CLUSTERS[self.cluster],
            list(&self.previous),
            list(&self.needs),
        );
        for (own, resource) in &self.resources {
            text += &format!(
                "    - {{name: {own}, provider: {}, previousNames: {}, {}repositoryOptions: {{directoryPath: {name}-{own}}}}}\n",
                resource.provider(),
                list(&resource.previous),
                resource.hooks(),
            );
        }
        match self.flaw {
            Some(Flaw::Syntax) => text + "<<<<<<< [HEAD\n",
            Some(Flaw::UnknownKey) => text + "  resourcez: [x]\n",
            _ => text,
        }
    }
}

/// Returns each folder's files by name. The top folder's name is empty.
pub fn files(declared: &Declared) -> BTreeMap<String, BTreeMap<String, String>> {
    let specs = declared
        .iter()
        .map(|(name, env)| (format!("{name}.yaml"), env.spec(name)));
    let mut folders = BTreeMap::from([(String::new(), specs.collect::<BTreeMap<_, _>>())]);
    folders.insert(WRONG_PATH.into(), [("README.md".into(), String::new())].into());
    for (name, env) in declared {
        for (own, resource) in env
            .resources
            .iter()
            .skip(usize::from(env.flaw == Some(Flaw::MissingFolder)))
        {
            let ending = if resource.is_module { "tf" } else { "yaml" };
            let folder = folders.entry(format!("{name}-{own}")).or_default();
            folder.extend(
                resource
                    .items
                    .keys()
                    .map(|item| (format!("{item}.{ending}"), resource.content(item))),
            );
            // Git keeps no empty folder, so the folder always gets a filler file.
            let filler = if env.flaw == Some(Flaw::BadManifest) {
                "{[ bad\n"
            } else {
                ""
            };
            folder.insert(format!("main.{ending}"), filler.into());
        }
    }
    folders
}
