//! Expands an EnvironmentSet into combinations, each of which gives one Environment.
//!
//! The caller finds each generator's items, since that takes the repository. A combination's Environment is made by
//! filling its items into the set's YAML, and is then read like any other spec.

mod fill;
mod item;
mod place;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

pub use fill::keys_read_by;
pub use item::{Item, PullSource};
use serde_json::json;

use self::fill::Filler;
use super::schema::API_VERSION;
use super::{EnvironmentSet, Labels, Spec, SpecId};
use crate::base::text::wildcard;
use crate::base::yaml::{Content, Node};
use crate::base::{Code, Diagnostic, Digest, Limits, Origin, Result};

/// One item of each generator, by the generator's name.
type Items = BTreeMap<String, Arc<Item>>;

/// What one Environment of a set is made from.
#[derive(Debug)]
pub struct Combination {
    pub set: SpecId,
    set_origin: Origin,
    /// The set's document.
    written: Arc<Node>,
    items: Items,
    tier: Option<Tier>,
}

/// An Environment's place in the order of `promoteAlong`.
#[derive(Clone, Debug, serde::Serialize)]
enum Tier {
    First,
    /// The Environment is promoted after the one with this name.
    After(String),
}

/// Returns the combinations of a set's items that it does not exclude. Fails if there would be too many, or none.
pub fn combinations(
    spec: &Spec,
    set: &EnvironmentSet,
    items: &BTreeMap<String, Vec<Arc<Item>>>,
    limits: &Limits,
) -> Result<Vec<Combination>> {
    let at_generators = |error: Diagnostic| error.context(&spec.id).at(spec.origin.at("/spec/each"));
    let count = items.values().map(Vec::len).fold(1, usize::saturating_mul);
    Limits::check(count, limits.set_environments, "combinations", "setEnvironments").map_err(at_generators)?;

    let mut product = vec![Items::new()];
    for (generator, generator_items) in items {
        let mut longer = Vec::new();
        for partial in &product {
            for item in generator_items {
                let mut items = partial.clone();
                items.insert(generator.clone(), item.clone());
                longer.push(items);
            }
        }
        product = longer;
    }
    product.retain(|items| !set.exclude.iter().any(|exclusion| is_excluded(items, exclusion)));
    if product.is_empty() && set.pull_requests().is_none() {
        let error = Diagnostic::error(Code::EmptyGenerator, "`exclude` leaves no combination");
        return Err(at_generators(
            error.help("correct it; to remove its environments, remove the set"),
        ));
    }

    let written = set.written.clone().unwrap_or_else(|| Arc::new(Node::from_text("")));
    let mut combinations = Vec::with_capacity(product.len());
    let mut total_size = 0;
    for items in product {
        let combination = Combination {
            set: spec.id.clone(),
            set_origin: spec.origin.clone(),
            written: written.clone(),
            items,
            tier: None,
        };
        total_size += combination
            .pattern()
            .map_or(0, |pattern| combination.filler().filled_size(pattern));
        Limits::check(
            total_size,
            limits.manifest_bytes,
            "bytes in its environments",
            "manifestBytes",
        )
        .map_err(at_generators)?;
        combinations.push(combination);
    }
    if let Some(generator) = &set.promote_along {
        link_tiers(&mut combinations, generator);
    }
    Ok(combinations)
}

fn is_excluded(items: &Items, exclusion: &Labels) -> bool {
    exclusion.iter().all(|(key, pattern)| {
        let (generator, key) = key.split_once('.').unwrap_or((key, "name"));
        let value = items.get(generator).and_then(|item| item.text_at_dotted(key));
        value.is_some_and(|value| wildcard(pattern, value))
    })
}

/// Returns whether the exclusions leave out every combination that has this item of `generator`.
pub fn is_item_excluded(generator: &str, item: Item, exclusions: &[Labels]) -> bool {
    let items = Items::from([(generator.to_owned(), Arc::new(item))]);
    exclusions.iter().any(|exclusion| is_excluded(&items, exclusion))
}

/// Makes each combination follow the last one before it that differs only in its item of `generator`.
fn link_tiers(combinations: &mut [Combination], generator: &str) {
    let mut last_names: HashMap<Vec<Digest>, String> = HashMap::new();
    for combination in combinations {
        let other_items = combination.items.iter().filter(|(name, _)| *name != generator);
        let chain = other_items.map(|(_, item)| item.digest).collect();
        let previous = last_names.insert(chain, combination.environment_path());
        combination.tier = Some(previous.map_or(Tier::First, Tier::After));
    }
}

impl Combination {
    /// Returns a digest that is equal for two combinations of one set if they make the same Environment.
    pub fn digest(&self) -> Digest {
        let item_digests: Vec<Digest> = self.items.values().map(|item| item.digest).collect();
        Digest::of(&(item_digests, &self.tier))
    }

    /// Returns the origin of the Environment, with which a diagnostic points at the set and names the combination.
    pub fn origin(&self) -> Origin {
        let items = self
            .items
            .iter()
            .map(|(generator, item)| format!("{generator}={}", item.label));
        let description = format!("{} ({})", self.set, items.collect::<Vec<_>>().join(", "));
        Origin {
            combination: Some(description.into()),
            ..self.set_origin.clone()
        }
    }

    /// Returns the pull request that the Environment is made for, if there is one.
    pub fn pull(&self) -> Option<&PullSource> {
        self.items.values().find_map(|item| item.pull.as_ref())
    }

    /// Returns the documents that the items are written in.
    pub fn item_origins(&self) -> impl Iterator<Item = &Origin> {
        self.items
            .values()
            .filter_map(|item| Some(&item.place.as_ref()?.origin))
    }

    /// Returns the Environment's document, and an error for each value that could not be filled in.
    pub(super) fn document(&self) -> (Node, Vec<Diagnostic>) {
        let mut mistakes = Vec::new();
        let mut document = match self.pattern() {
            Some(pattern) => self.filler().fill(pattern, "", &mut mistakes),
            None => Node::new(Content::Map(Vec::new())),
        };
        document.insert("apiVersion", Node::from_text(API_VERSION));
        document.insert("kind", Node::from_text("Environment"));
        if let Some(mut metadata) = document.remove("metadata") {
            if metadata.text_at("project").is_none() {
                metadata.insert("project", Node::from_text(&self.set.project));
            }
            document.insert("metadata", metadata);
        }
        if let Some(tier) = &self.tier
            && let Some(mut spec) = document.remove("spec")
        {
            add_tier(&mut spec, tier);
            document.insert("spec", spec);
        }
        if self.pull().is_some()
            && let Some(mut spec) = document.remove("spec")
        {
            // A pull request's environment is disposable, unless the set says otherwise.
            for (key, value) in [("deletionPolicy", "destroy"), ("approval", "never")] {
                if spec.text_at(key).is_none() {
                    spec.insert(key, Node::from_text(value));
                }
            }
            document.insert("spec", spec);
        }
        let origin = self.origin();
        let located = mistakes
            .into_iter()
            .map(|(pointer, error)| error.at(origin.at(pointer)));
        (document, located.collect())
    }

    fn pattern(&self) -> Option<&Node> {
        self.written.get("spec")?.get("environment")
    }

    fn filler(&self) -> Filler<'_> {
        Filler { items: &self.items }
    }

    /// Returns the Environment's `project/name`. A mistake in it is reported when the whole document is made.
    fn environment_path(&self) -> String {
        let metadata = self.pattern().and_then(|pattern| pattern.get("metadata"));
        let metadata = metadata.map(|metadata| self.filler().fill(metadata, "", &mut Vec::new()));
        let text_at = |key: &str| metadata.as_ref()?.text_at(key);
        let project = text_at("project").unwrap_or(&self.set.project);
        let name = text_at("name").unwrap_or_default();
        // With one project for all, the Environment is the same as one that was written out by hand.
        if text_at("project").is_none() {
            name.to_owned()
        } else {
            format!("{project}/{name}")
        }
    }
}

/// Adds the previous tier to `promotion.after`. The first tier follows nothing, so it loses the keys that need `after`.
fn add_tier(spec: &mut Node, tier: &Tier) {
    let written = spec.remove("promotion").filter(|promotion| !promotion.is_null());
    let mut promotion = written.unwrap_or_else(|| Node::from_json(&json!({})));
    let mut after = promotion.get("after").map(Node::items).unwrap_or_default().to_vec();
    match tier {
        Tier::After(name) => {
            after.push(Node::from_text(name));
            promotion.insert("after", Node::new(Content::List(after)));
        }
        Tier::First if after.is_empty() => {
            for key in ["after", "soak", "variables", "propose"] {
                promotion.remove(key);
            }
        }
        Tier::First => {}
    }
    spec.insert("promotion", promotion);
}
