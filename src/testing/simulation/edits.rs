//! Makes the random changes that people make to a branch's files in one commit.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::declared::{CLUSTERS, Declared, Env, Flaw, Resource, Rules, STAGES, takes};

/// The names that objects can have. There are few, so that several environments come to want the same object.
const OBJECTS: [&str; 8] = [
    "map-a", "map-b", "map-c", "map-d", "map-e", "volume-a", "volume-b", "volume-c",
];
const WITH_CONTAINERS: [&str; 8] = [
    "inner-a", "inner-b", "map-a", "map-b", "map-c", "owner", "space", "volume-a",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Edit {
    AddEnv,
    RemoveEnv,
    RenameEnv,
    AddResource,
    RemoveResource,
    RenameResource,
    AddItem,
    ChangeItem,
    RemoveItem,
    EmptyResource,
    MoveObject,
    MoveResource,
    ChangeRules,
    ChangeCluster,
    Depend,
    ChangeHook,
    /// Gives this object to a resource.
    Add(&'static str),
    /// Takes this object from every resource that has it.
    Drop(&'static str),
    /// Renames a resource, and leaves out `previousNames`.
    RenameCarelessly,
    Break,
    Mend,
}

pub struct Editor {
    pub rng: Rng,
    /// Whether the story has containers, hooks and `deletionPolicy: orphan`.
    pub has_incidents: bool,
    names: u32,
}

impl Editor {
    pub fn new(seed: u64) -> Self {
        Self {
            rng: Rng::with_seed(seed),
            has_incidents: seed.is_multiple_of(2),
            names: 0,
        }
    }

    pub fn objects(&self) -> [&'static str; 8] {
        if self.has_incidents { WITH_CONTAINERS } else { OBJECTS }
    }

    /// Makes an edit and describes it, or returns `None` if there was nothing to edit.
    /// Most edits are to environments of `stage`.
    pub fn edit(&mut self, edit: Edit, all: &mut Declared, stage: usize) -> Option<String> {
        if edit == Edit::AddEnv {
            return Some(self.add_env(all, stage));
        }
        let name = self.some_env(all, stage)?;
        let other = self.some_env(all, stage)?;
        let own = self.rng.choice(all[&name].resources.keys())?.clone();
        let item = self.rng.choice(all[&name].resources[&own].items.keys()).cloned();
        let (is_module, mut env) = (all[&name].resources[&own].is_module, all[&name].clone());
        let said = match edit {
            Edit::AddEnv | Edit::RemoveEnv => {
                all.remove(&name);
                return Some(format!("remove {name}"));
            }
            Edit::RenameEnv => return Some(self.rename_env(all, &name)),
            Edit::MoveObject | Edit::MoveResource if is_module => return None,
            Edit::MoveObject => return self.move_object(all, [&name, &own, &item?], &other),
            Edit::MoveResource => return move_resource(all, [&name, &own], &other),
            Edit::AddResource => {
                let is_module = self.rng.bool();
                format!("add {}", self.add_resource(all, &mut env, is_module))
            }
            Edit::RemoveResource if env.resources.len() == 1 => return None,
            Edit::RemoveResource => env.resources.remove(&own).map(|_| format!("remove {own}"))?,
            Edit::RenameResource => {
                let (new, resource) = (self.name("r"), env.resources.remove(&own)?);
                env.resources.insert(
                    new.clone(),
                    Resource {
                        previous: Some(own.clone()),
                        ..resource
                    },
                );
                format!("rename {own} to {new}")
            }
            Edit::RenameCarelessly => {
                let (new, resource) = (self.name("r"), env.resources.remove(&own)?);
                env.resources.insert(
                    new.clone(),
                    Resource {
                        previous: None,
                        ..resource
                    },
                );
                format!("rename {own} to {new}, with no previous name")
            }
            Edit::Add(object) if is_module || env.has(object) => return None,
            Edit::Add(object) => {
                env.resources.get_mut(&own)?.items.insert(object.to_owned(), 1);
                format!("add {object} to {own}")
            }
            Edit::Drop(object) => {
                let resources = all.values_mut().flat_map(|env| env.resources.values_mut());
                let dropped = resources.filter_map(|resource| resource.items.remove(object)).count();
                return (dropped > 0).then(|| format!("drop {object}"));
            }
            Edit::ChangeHook => {
                let hook = self.name("check-");
                env.resources.get_mut(&own)?.hook = Some(hook.clone());
                format!("give {own} the hook {hook}")
            }
            Edit::AddItem => {
                let item = if is_module {
                    self.module_item()
                } else {
                    self.rng.choice(self.objects())?.to_owned()
                };
                (!env.has(&item)).then_some(())?;
                env.resources.get_mut(&own)?.items.insert(item.clone(), 1);
                format!("add {item} to {own}")
            }
            Edit::ChangeItem => {
                *env.resources.get_mut(&own)?.items.get_mut(item.as_ref()?)? += 1;
                format!("change {}", item?)
            }
            Edit::RemoveItem => {
                env.resources.get_mut(&own)?.items.remove(item.as_ref()?);
                format!("remove {}", item?)
            }
            Edit::EmptyResource => {
                env.resources.get_mut(&own)?.items.clear();
                format!("empty {own}")
            }
            Edit::ChangeRules => {
                env.rules = self.rules();
                format!("{:?}", env.rules)
            }
            Edit::ChangeCluster => {
                env.cluster = 1 - env.cluster;
                format!("go to {}", CLUSTERS[env.cluster])
            }
            Edit::Depend => {
                env.needs = Some(other).filter(|other| *other != name && all[other].stage == env.stage);
                format!("depend on {:?}", env.needs)
            }
            Edit::Break => {
                env.flaw = self
                    .rng
                    .choice([Flaw::Syntax, Flaw::UnknownKey, Flaw::MissingFolder, Flaw::BadManifest]);
                // An error in a module would be found only by OpenTofu itself, so only manifests can be made invalid.
                let has_manifests = env.resources.values().any(|resource| !resource.is_module);
                format!(
                    "break with {:?}",
                    env.flaw.filter(|flaw| *flaw != Flaw::BadManifest || has_manifests)?
                )
            }
            Edit::Mend => {
                let (name, env) = all.iter_mut().find(|(_, env)| env.flaw.is_some())?;
                return env.flaw.take().map(|_| format!("mend {name}"));
            }
        };
        let is_changed = all.get(&name) != Some(&env) && all[&name].flaw.is_none();
        is_changed
            .then(|| all.insert(name.clone(), env))
            .map(|_| format!("in {name}, {said}"))
    }

    fn name(&mut self, prefix: &str) -> String {
        self.names += 1;
        format!("{prefix}{}", self.names)
    }

    fn module_item(&mut self) -> String {
        let kind = if self.rng.bool() { "disk-" } else { "route-" };
        self.name(kind)
    }

    fn some_env(&mut self, all: &Declared, stage: usize) -> Option<String> {
        let takes_any = self.rng.u8(..4) == 0;
        let names: Vec<&String> = all
            .keys()
            .filter(|name| takes_any || all[*name].stage == stage)
            .collect();
        self.rng.choice(names).cloned()
    }

    fn rules(&mut self) -> Rules {
        let mut rules = Rules {
            approval: ["destructive", "destructive", "never", "never", "always"][self.rng.usize(..5)],
            deletion: if self.rng.bool() { "approve" } else { "destroy" },
            max_deletes: if self.rng.u8(..4) == 0 { 1 } else { 20 },
        };
        if self.has_incidents && self.rng.u8(..8) == 0 {
            rules.deletion = "orphan";
        }
        rules
    }

    fn add_env(&mut self, all: &mut Declared, stage: usize) -> String {
        let (name, rules) = (self.name(&STAGES[stage][..1]), self.rules());
        let (previous, needs, flaw, resources) = Default::default();
        let mut env = Env {
            stage,
            previous,
            cluster: 0,
            needs,
            rules,
            resources,
            flaw,
        };
        let mut said = self.add_resource(all, &mut env, false);
        if self.rng.u8(..4) < if self.has_incidents { 3 } else { 1 } {
            said = format!("{said} and {}", self.add_resource(all, &mut env, true));
        }
        all.insert(name.clone(), env);
        format!("add {name} with {said}, {rules:?}")
    }

    fn add_resource(&mut self, all: &Declared, env: &mut Env, is_module: bool) -> String {
        let mut items = BTreeSet::new();
        for _ in 0..2 {
            let is_free = |item: &&str| !env.has(item) && all.values().all(|other| !other.has(item));
            let free: Vec<&str> = self.objects().into_iter().filter(is_free).collect();
            items.extend(if is_module {
                Some(self.module_item())
            } else {
                self.rng.choice(free).map(str::to_owned)
            });
        }
        let name = self.name("r");
        let said = format!("{name} {items:?}");
        let items = items.into_iter().map(|item| (item, 1)).collect();
        let hook = (self.has_incidents && self.rng.u8(..3) == 0).then(|| self.name("check-"));
        env.resources.insert(
            name,
            Resource {
                previous: None,
                is_module,
                hook,
                items,
            },
        );
        said
    }

    fn rename_env(&mut self, all: &mut Declared, old: &str) -> String {
        let (new, env) = (self.name(&old[..1]), all.remove(old).unwrap());
        all.insert(
            new.clone(),
            Env {
                previous: Some(old.to_owned()),
                ..env
            },
        );
        all.values_mut()
            .filter_map(|env| env.needs.as_mut())
            .filter(|need| *need == old)
            .for_each(|need| {
                need.clone_from(&new);
            });
        format!("rename {old} to {new}")
    }

    fn move_object(&mut self, all: &mut Declared, [from, own, item]: [&String; 3], to: &String) -> Option<String> {
        let heirs = all[to]
            .resources
            .iter()
            .filter(|(name, one)| !one.is_module && (to, *name) != (from, own));
        let heir = self
            .rng
            .choice(heirs.map(|(name, _)| name.clone()).collect::<Vec<_>>())?;
        (to == from || !all[to].has(item)).then_some(())?;
        let version = all.get_mut(from)?.resources.get_mut(own)?.items.remove(item)?;
        all.get_mut(to)?
            .resources
            .get_mut(&heir)?
            .items
            .insert(item.clone(), version);
        Some(format!("move {item} from {from} to {to}/{heir}"))
    }
}

/// Moves the resource `own` from one environment to another. An environment that is left without resources is removed.
fn move_resource(all: &mut Declared, [from, own]: [&String; 2], to: &String) -> Option<String> {
    let clashes = all[from].resources[own].items.keys().any(|item| all[to].has(item));
    (!clashes && !all[to].resources.contains_key(own) && all[from].flaw.is_none()).then_some(())?;
    let resource = all.get_mut(from)?.resources.remove(own)?;
    all.get_mut(to)?.resources.insert(
        own.clone(),
        Resource {
            previous: None,
            ..resource
        },
    );
    all.retain(|_, env| !env.resources.is_empty());
    Some(format!("move {own} from {from} to {to}"))
}

/// Removes every flaw, cycle, dangling name and object that is wanted twice, so that the rest can all be applied.
pub fn put_right(mut all: Declared) -> Declared {
    let (before, mut taken) = (all.clone(), BTreeSet::new());
    for env in all.values_mut() {
        env.flaw = None;
        env.needs
            .take_if(|need| before.get(need).is_none_or(|needed| needed.needs.is_some()));
        env.previous.take_if(|old| before.contains_key(old));
        for resource in env.resources.values_mut().filter(|resource| !resource.is_module) {
            resource
                .items
                .retain(|item, _| taken.insert((env.cluster, item.clone())));
        }
    }
    // A container is not deleted while something in it is wanted.
    for env in all.values_mut() {
        for resource in env.resources.values_mut() {
            if resource.items.keys().any(|item| takes("space", item)) && taken.insert((env.cluster, "space".into())) {
                resource.items.insert("space".into(), 1);
            }
        }
    }
    all
}
