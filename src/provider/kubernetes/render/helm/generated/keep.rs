//! Puts the earlier generated text into a new rendering, and records what the next rendering will need.

use std::collections::{BTreeMap, BTreeSet};

use super::certificates::{self, Candidate};
use super::decide::{self, Decision, EarlierText, Form, ValueFacts};
use super::history::History;
use super::is_configuration;
use super::leaves::Location;
use super::probe::{self, CallSite, Probe};
use super::storage::{self, StoredTexts, location_key};
use super::variations::{Cause, Variations, VaryingText};
use crate::base::json::{entries, text};
use crate::base::{Code, Diagnostic, Digest, Json};
use crate::model::plan::Stop;
use crate::provider::kubernetes::fields;
use crate::provider::kubernetes::render::helm::program::Helm;

/// The key in `StoredTexts` for the digest of the chart's ConfigMaps and Secrets, before any Override.
const CONFIGURATION_KEY: &str = "#configuration";

/// The minimum length of generated text that is masked. Shorter text is a suffix or a counter, and masking it would
/// hide ordinary words.
const MIN_MASKED_LENGTH: usize = 8;
/// The minimum length of generated text that is masked in a Secret, where even short text can be a PIN.
const MIN_MASKED_LENGTH_IN_SECRET: usize = 4;

/// What became of a chart's generated values.
#[derive(Default)]
pub struct Outcome {
    /// The text to store for the next rendering.
    pub stored_texts: StoredTexts,
    /// The recipe of each stored text that has one.
    pub recipes: BTreeMap<String, Digest>,
    /// The generated texts that must be masked.
    pub secrets: Vec<String>,
    /// The names of all generated values, such as `Secret/db/password`.
    pub value_names: BTreeSet<String>,
    /// The names of the values that have their earlier text.
    pub kept_names: BTreeSet<String>,
    /// The indexes of the objects in which earlier text gives way to new text, for any reason.
    pub renewed_objects: BTreeSet<usize>,
    /// The indexes of the objects that lose text although nobody asked to renew it, and no expiry or change of a
    /// certificate's names explains it. Changing such an object waits for approval.
    pub replaced_objects: BTreeSet<usize>,
}

/// Writes the earlier text of each value that can be kept into `objects`, which must be the real rendering.
pub async fn keep_earlier_texts(
    helm: &Helm<'_>,
    variations: &Variations,
    objects: &mut [Json],
    history: &History<'_>,
) -> Result<Outcome, Stop> {
    let roles: Vec<Role> = variations
        .values
        .iter()
        .map(|value| Role::of(value, variations, objects))
        .collect();
    let mut choices = TextChoices {
        variations,
        history,
        earlier_texts: earlier_texts(variations, &roles, history),
        chosen_texts: variations.values.iter().map(|value| value.span.text.clone()).collect(),
        roles,
        replaced_objects: BTreeSet::new(),
    };
    choices.keep_random_text(helm, &pem_texts(objects, helm)).await?;
    choices.keep_password_hashes();

    // Pod annotations come last, because they must change if the ConfigMaps and Secrets do, and those can be compared
    // only once their kept text is in place.
    let mut objects_so_far = objects.to_vec();
    variations.write(&mut objects_so_far, &choices.chosen_texts);
    let configuration = vec![configuration_digest(&objects_so_far)];
    let is_same_configuration = match history.stored_texts.get(CONFIGURATION_KEY) {
        Some(earlier_configuration) => *earlier_configuration == configuration,
        None => has_same_configuration(&objects_so_far, &history.objects),
    };
    if is_same_configuration {
        choices.keep_pod_annotations();
    }

    variations.write(objects, &choices.chosen_texts);
    let mut outcome = choices.into_outcome();
    outcome.stored_texts.insert(CONFIGURATION_KEY.to_owned(), configuration);
    Ok(outcome)
}

/// What a varying text is for, which determines the rule by which it is kept.
#[derive(Clone, PartialEq)]
enum Role {
    /// The text is a draw, or is computed from draws.
    Random,
    /// The text is a bcrypt hash of this password, which the chart did not generate.
    PasswordHash(Vec<u8>),
    /// The text is a certificate or a key.
    Certificate,
    /// The text exists only to restart pods.
    PodAnnotation,
    /// The text is never kept. Examples are a timestamp and part of an object's name.
    AlwaysFresh,
}

impl Role {
    fn of(value: &VaryingText, variations: &Variations, objects: &[Json]) -> Self {
        if is_part_of_object_name(value, variations, objects) {
            return Self::AlwaysFresh;
        }
        let is_only_in_pod_annotations = || {
            let mut copies = variations
                .values
                .iter()
                .filter(|copy| copy.span.text == value.span.text);
            copies.all(VaryingText::is_pod_annotation)
        };
        match &value.cause {
            Cause::Pem { .. } => Self::Certificate,
            Cause::NotRandom if value.is_pod_annotation() && value.is_checksum() => Self::PodAnnotation,
            Cause::NotRandom => Self::AlwaysFresh,
            _ if value.is_pod_annotation() && is_only_in_pod_annotations() => Self::PodAnnotation,
            Cause::Random { first, second } => match probe::fixed_bcrypt_password(first, second) {
                Some(password) => Self::PasswordHash(password),
                None => Self::Random,
            },
            Cause::Unprobed => Self::Random,
        }
    }
}

/// Whether the text is part of some object's generated name or namespace, or is a reference to such a part.
fn is_part_of_object_name(value: &VaryingText, variations: &Variations, objects: &[Json]) -> bool {
    let lowercase_text = value.span.text.to_lowercase();
    variations
        .values
        .iter()
        .filter(|candidate| candidate.location.has_generated_name())
        .map(|candidate| &objects[candidate.span.object_index]["metadata"])
        .any(|metadata| {
            text(&metadata["name"]).to_lowercase().contains(&lowercase_text)
                || text(&metadata["namespace"]).contains(&lowercase_text)
        })
}

/// Returns the earlier text of each value, if it has one that could be kept.
///
/// The text in the earlier or live object comes first, and the stored text second. If the earlier object's text may
/// have come from Git, only the stored text counts.
fn earlier_texts(variations: &Variations, roles: &[Role], history: &History<'_>) -> Vec<Option<String>> {
    let keepable_indexes: Vec<usize> = (0..roles.len())
        .filter(|&index| roles[index] != Role::AlwaysFresh)
        .collect();
    let keepable_values: Vec<&VaryingText> = keepable_indexes
        .iter()
        .map(|&index| &variations.values[index])
        .collect();
    let locations_from_git = variations.locations_in(&history.objects_from_git);
    let texts_in_objects = variations.read(&history.objects);
    let stored_texts = storage::load(&keepable_values, history.stored_texts);

    let mut earlier_texts = vec![None; roles.len()];
    for (index, stored_text) in keepable_indexes.into_iter().zip(stored_texts) {
        let location = &variations.values[index].location;
        if location.has_generated_name() {
            continue;
        }
        earlier_texts[index] = if locations_from_git.contains(location) {
            stored_text
        } else {
            texts_in_objects[index].clone().or(stored_text)
        };
    }
    earlier_texts
}

/// The choice of text for each varying value, while it is being made. Each list runs parallel to `variations.values`.
struct TextChoices<'a> {
    variations: &'a Variations,
    history: &'a History<'a>,
    roles: Vec<Role>,
    earlier_texts: Vec<Option<String>>,
    /// The text that each value is to have. It starts as the fresh text.
    chosen_texts: Vec<String>,
    /// See `Outcome::replaced_objects`.
    replaced_objects: BTreeSet<usize>,
}

/// The decisions about the random values and certificates, once they agree with each other.
struct Settlement {
    decisions: Vec<Decision>,
    /// The text that each call site must return in order to compute the values that are `Decision::Recompute`.
    draws: BTreeMap<CallSite, String>,
    /// The indexes of the certificates and keys that were still valid, but are linked to text that cannot be kept.
    dropped_certificates: BTreeSet<usize>,
}

impl TextChoices<'_> {
    fn indexes_with_role(&self, role: &Role) -> Vec<usize> {
        (0..self.roles.len())
            .filter(|&index| self.roles[index] == *role)
            .collect()
    }

    /// Chooses the text of random values and certificates together, since either may be computed from the other.
    async fn keep_random_text(&mut self, helm: &Helm<'_>, pem_texts: &[String]) -> Result<(), Stop> {
        let mut indexes = self.indexes_with_role(&Role::Random);
        indexes.extend(self.indexes_with_role(&Role::Certificate));
        let settlement = self.settle(helm, &indexes, pem_texts).await?;

        let mut recomputed_texts = Vec::new();
        if settlement.decisions.contains(&Decision::Recompute) {
            recomputed_texts = self.variations.read(&helm.render_with_draws(settlement.draws).await?);
        }
        for (index, decision) in indexes.into_iter().zip(settlement.decisions) {
            let value = &self.variations.values[index];
            if decision == Decision::Replace || settlement.dropped_certificates.contains(&index) {
                self.replaced_objects.insert(value.span.object_index);
            }
            match decision {
                Decision::Keep(text) => self.chosen_texts[index] = text,
                Decision::Recompute => {
                    let text = recomputed_texts[index].take();
                    self.chosen_texts[index] = text.ok_or_else(|| cannot_recompute(&value.location))?;
                }
                Decision::New | Decision::Renew | Decision::Replace => {}
            }
        }
        Ok(())
    }

    /// Makes one decision for each of the values at `indexes`.
    ///
    /// A key that cannot be kept takes its certificates with it, and those may be linked to further values. The
    /// decisions are therefore made again until no more certificates or keys are dropped.
    async fn settle(&self, helm: &Helm<'_>, indexes: &[usize], pem_texts: &[String]) -> Result<Settlement, Stop> {
        let mut dropped_certificates = BTreeSet::new();
        // Finding the call sites takes many runs of Helm, so it is done at most once, and only if it is needed.
        let mut cached_sites = None;
        loop {
            let keepable_certificates = self.keepable_certificates(pem_texts, &dropped_certificates);
            let facts = self.facts(indexes, &keepable_certificates);
            let mut decisions = decide::decide(&facts);
            let mut draws = BTreeMap::new();
            if decide::may_be_linked(&facts, &decisions) {
                let sites = match &cached_sites {
                    Some(sites) => sites,
                    None => cached_sites.insert(find_call_sites(helm, self.variations, indexes).await?),
                };
                draws = decide::reconcile_linked(&facts, sites, &mut decisions);
            }

            let mut has_dropped_more = false;
            for (index, decision) in indexes.iter().zip(&decisions) {
                if keepable_certificates.contains_key(index) && !decision.is_keep() {
                    dropped_certificates.insert(*index);
                    has_dropped_more = true;
                }
            }
            if !has_dropped_more {
                return Ok(Settlement {
                    decisions,
                    draws,
                    dropped_certificates,
                });
            }
        }
    }

    /// Returns the text of each certificate or key that can be kept, by index. Those in `dropped` cannot be.
    fn keepable_certificates(&self, pem_texts: &[String], dropped: &BTreeSet<usize>) -> BTreeMap<usize, String> {
        let indexes = self.indexes_with_role(&Role::Certificate);
        let mut candidates = Vec::new();
        for &index in &indexes {
            let value = &self.variations.values[index];
            candidates.push(Candidate {
                fresh: &value.span.text,
                earlier: self.earlier_texts[index].as_deref(),
                must_renew: dropped.contains(&index) || self.history.asks_to_renew(value),
            });
        }
        let texts = certificates::texts_to_keep(&candidates, pem_texts, chrono::Utc::now());
        indexes
            .into_iter()
            .zip(texts)
            .filter_map(|(index, text)| Some((index, text?)))
            .collect()
    }

    /// Collects what `decide` needs to know about each of the values at `indexes`.
    fn facts<'f>(
        &'f self,
        indexes: &[usize],
        keepable_certificates: &'f BTreeMap<usize, String>,
    ) -> Vec<ValueFacts<'f>> {
        let history = self.history;
        let texts_from_git = self.variations.read(&history.objects_from_git);
        let mut facts = Vec::new();
        for &index in indexes {
            let value = &self.variations.values[index];
            let form = if self.roles[index] == Role::Certificate {
                Form::Pem
            } else if value.is_plain_draw() {
                Form::Plain
            } else {
                Form::Computed
            };
            let keepable_certificate = keepable_certificates.get(&index);
            let earlier_text = keepable_certificate.or(self.earlier_texts[index].as_ref());
            let displaces_text_from_git = texts_from_git[index]
                .as_ref()
                .is_some_and(|text| !self.was_generated(text));
            facts.push(ValueFacts {
                fresh: &value.span.text,
                form,
                recipe: value.recipe(),
                earlier: earlier_text.map(|text| EarlierText {
                    text,
                    recipe: history.recipes.get(text).copied(),
                }),
                displaces_text: displaces_text_from_git || self.has_unmatched_stored_text(&value.location),
                must_renew: history.asks_to_renew(value) || (form == Form::Pem && keepable_certificate.is_none()),
            });
        }
        facts
    }

    /// Whether the earlier rendering stored `text` as generated text.
    fn was_generated(&self, text: &str) -> bool {
        self.history
            .stored_texts
            .values()
            .flatten()
            .any(|stored| stored == text)
    }

    /// Whether some text that was stored for `location` has not been matched to any value, and so would be lost.
    fn has_unmatched_stored_text(&self, location: &Location) -> bool {
        let Some(stored_texts) = self.history.stored_texts.get(&location_key(location)) else {
            return false;
        };
        let is_matched = |stored: &String| self.earlier_texts.iter().flatten().any(|earlier| earlier == stored);
        !stored_texts.iter().all(is_matched)
    }

    /// Keeps each bcrypt hash that still matches the password that the chart is given.
    fn keep_password_hashes(&mut self) {
        for (index, role) in self.roles.iter().enumerate() {
            // The earlier hash may come from the cluster, and one with a high cost would take hours to verify.
            if let Role::PasswordHash(password) = role
                && let Some(earlier_hash) = &self.earlier_texts[index]
                && bcrypt_cost(earlier_hash) <= bcrypt_cost(&self.chosen_texts[index])
                && bcrypt::verify(password, earlier_hash).unwrap_or(false)
                && !self.history.asks_to_renew(&self.variations.values[index])
            {
                self.chosen_texts[index] = earlier_hash.clone();
            }
        }
    }

    /// Keeps each pod annotation whose recipe is unchanged, so that no pod restarts without a reason.
    ///
    /// This must be called only if the chart's ConfigMaps and Secrets are unchanged.
    fn keep_pod_annotations(&mut self) {
        for index in self.indexes_with_role(&Role::PodAnnotation) {
            let Some(earlier_text) = &self.earlier_texts[index] else {
                continue;
            };
            let value = &self.variations.values[index];
            let earlier_recipe = self.history.recipes.get(earlier_text).copied();
            let is_same_recipe = earlier_recipe.is_none() || earlier_recipe == value.recipe();
            if is_same_recipe && !self.history.asks_to_renew(value) {
                self.chosen_texts[index] = earlier_text.clone();
            }
        }
    }

    fn into_outcome(self) -> Outcome {
        let mut outcome = Outcome {
            replaced_objects: self.replaced_objects,
            ..Outcome::default()
        };
        let mut values_to_store = Vec::new();
        let mut texts_to_store = Vec::new();
        for (index, value) in self.variations.values.iter().enumerate() {
            let location = &value.location;
            if self.roles[index] == Role::AlwaysFresh {
                // If the earlier rendering kept text in this field of a Secret, somebody may rely on that text.
                if location.is_in_secret() && self.history.stored_texts.contains_key(&location_key(location)) {
                    outcome.replaced_objects.insert(value.span.object_index);
                }
                continue;
            }
            let text = &self.chosen_texts[index];
            values_to_store.push(value);
            texts_to_store.push(text);
            if let Some(recipe) = value.recipe() {
                outcome.recipes.insert(text.clone(), recipe);
            }
            outcome.value_names.insert(location.value_name());
            if let Some(earlier_text) = &self.earlier_texts[index] {
                if earlier_text == text {
                    outcome.kept_names.insert(location.value_name());
                } else {
                    outcome.renewed_objects.insert(value.span.object_index);
                }
            }
            if should_mask(text, location) {
                outcome.secrets.push(text.clone());
            }
        }
        outcome.stored_texts = storage::store(&values_to_store, &texts_to_store);
        outcome
    }
}

/// Whether generated text counts as a secret. Short text and the value of a label do not.
fn should_mask(text: &str, location: &Location) -> bool {
    let min_length = if location.is_in_secret() {
        MIN_MASKED_LENGTH_IN_SECRET
    } else {
        MIN_MASKED_LENGTH
    };
    text.len() >= min_length && !location.field.contains("metadata/labels/")
}

/// Returns the call sites on which each of the values at `indexes` depends. This renders one probe for each call site.
async fn find_call_sites(
    helm: &Helm<'_>,
    variations: &Variations,
    indexes: &[usize],
) -> Result<Vec<BTreeSet<CallSite>>, Stop> {
    if !variations.is_probed {
        // Nothing can show that any two values are independent, so all count as coming from one call site.
        return Ok(vec![BTreeSet::from([0]); indexes.len()]);
    }
    let mut sites_by_value = vec![BTreeSet::new(); indexes.len()];
    for site in 0..helm.count_call_sites() {
        // If this probe fails, it has no text for any value, so the values count as depending on the call site.
        let objects = helm.render_probe(&Probe::Vary(site)).await?.unwrap_or_default();
        let texts = variations.read(&objects);
        for (sites, &index) in sites_by_value.iter_mut().zip(indexes) {
            if texts[index].as_ref() != variations.values[index].probe_text() {
                sites.insert(site);
            }
        }
    }
    Ok(sites_by_value)
}

/// Returns each string with PEM in it, from the objects and from the chart's values.
///
/// The values are searched because they may contain a CA that signs a certificate but appears in no object.
fn pem_texts(objects: &[Json], helm: &Helm<'_>) -> Vec<String> {
    let values = helm.parsed_values();
    objects
        .iter()
        .chain(&values)
        .flat_map(fields::leaves)
        .map(|(_, leaf)| text(leaf))
        .filter(|text| certificates::contains_pem(text))
        .map(str::to_owned)
        .collect()
}

fn cannot_recompute(location: &Location) -> Diagnostic {
    let message = format!("{} cannot be computed from the kept values", location.value_name());
    Diagnostic::error(Code::Helm, message)
        .help("list the values that it is made from under `helm.renew`, or give them in `helm.values`")
}

/// Returns the two digits that give the cost of a bcrypt hash, such as `10` in `$2a$10$…`.
fn bcrypt_cost(hash: &str) -> Option<&str> {
    hash.get(4..6)
}

/// Returns the digest of the names and data of the ConfigMaps and Secrets among `objects`.
fn configuration_digest(objects: &[Json]) -> String {
    let contents: Vec<_> = objects
        .iter()
        .filter(|object| is_configuration(object))
        .map(|object| (&object["metadata"]["name"], &object["data"]))
        .collect();
    Digest::of(&contents).to_string()
}

/// Whether each ConfigMap and Secret in `objects` that existed before already had all the data that it has now.
fn has_same_configuration(objects: &[Json], earlier_objects: &[Json]) -> bool {
    for object in objects.iter().filter(|object| is_configuration(object)) {
        let earlier_object = earlier_objects.iter().find(|earlier| {
            earlier["kind"] == object["kind"] && earlier["metadata"]["name"] == object["metadata"]["name"]
        });
        if let Some(earlier_object) = earlier_object
            && entries(&object["data"]).any(|(key, value)| earlier_object["data"][key] != *value)
        {
            return false;
        }
    }
    true
}
