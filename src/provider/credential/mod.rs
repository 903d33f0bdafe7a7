//! The `system` provider's credential, a random secret that is generated once and kept in the state folder.

use std::collections::BTreeSet;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::single::{self, SingleItem};
use super::{Provider, ResourceContext, Session};
use crate::base::{Code, Diagnostic, Digest, Json, Result, Value};
use crate::infra::vault::random;
use crate::model::plan::{Action, Change, Goal, Inputs, ItemState, MaskedDiff, Outputs, Rendered, RenderedItem, Stop};
use crate::model::source::{Capabilities, gather};
use crate::model::spec::{DriftMode, ProviderOptions};
use crate::provider::{NoTooling, Registration};

const NAME: &str = "credential";
const DEFAULT_LENGTH: u32 = 32;
const DEFAULT_CHARACTERS: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";

pub static REGISTRATION: Registration = Registration {
    provider: &Credential,
    tooling: &NoTooling,
    capabilities: Capabilities {
        is_stateful: true,
        shares_items: false,
        applies_objects: false,
        runs_module: false,
        keeps_state_file: false,
        provides_cluster: false,
        uses_connection: false,
        needs_source: false,
        source_settings: gather::SourceSettings::none,
        gather: gather::nothing,
        accepts_include: |_| false,
        is_validated_with_values: false,
        default_drift_mode: DriftMode::Report,
    },
};

pub struct Credential;

#[async_trait]
impl Provider for Credential {
    async fn render(&self, inputs: &Inputs, _: Option<&Rendered>, _: &ResourceContext) -> Result<Rendered, Stop> {
        let text = crate::base::yaml::emit(&Recipe::of(inputs.options_with_placeholders()?).describe());
        Ok(Rendered::from_iter([RenderedItem::text_file(NAME, text)]))
    }

    async fn open(&self, inputs: &Inputs, _: Rendered, cx: ResourceContext) -> Result<Box<dyn Session>, Stop> {
        let has_state_folder = cx.tools.instance.is_some();
        let stored = if has_state_folder { cx.vault.load(NAME)? } else { None };
        Ok(single::session(
            GeneratedSecret {
                recipe: Recipe::of(inputs.options()?),
                stored,
            },
            cx,
        ))
    }
}

/// The settings from which a secret is generated. A change to any of them replaces the secret.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Recipe {
    length: u32,
    characters: BTreeSet<char>,
    rotation: Option<String>,
}

impl Recipe {
    fn of(options: ProviderOptions) -> Self {
        let own = options.system.and_then(|system| system.credential).unwrap_or_default();
        let characters = own
            .characters
            .as_deref()
            .unwrap_or(DEFAULT_CHARACTERS)
            .chars()
            .collect();
        Self {
            length: own.length.unwrap_or(DEFAULT_LENGTH),
            characters,
            rotation: own.rotation,
        }
    }

    fn describe(&self) -> Json {
        json!({"length": self.length, "characters": String::from_iter(&self.characters), "rotation": self.rotation})
    }

    fn generate(&self) -> Result<String> {
        let characters = Vec::from_iter(&self.characters);
        if characters.len() < 2 {
            return Err(Diagnostic::error(Code::InvalidValue, "`characters` leaves no choice")
                .help("list at least two different ones"));
        }
        let mut secret = String::new();
        for _ in 0..self.length {
            // With 64 random bits, the bias of the remainder is too small to matter.
            let index = u64::from_le_bytes(random()?) % characters.len() as u64;
            secret.push(*characters[index as usize]);
        }
        Ok(secret)
    }
}

struct GeneratedSecret {
    recipe: Recipe,
    /// The secret in the state folder, with the recipe that it was generated from.
    stored: Option<(Recipe, String)>,
}

impl SingleItem for GeneratedSecret {
    const REALM: &str = NAME;

    fn digest(&self) -> Digest {
        Digest::of(&self.recipe)
    }

    fn change(&mut self, goal: &Goal, owned: &ItemState, cx: &ResourceContext) -> Result<Option<Change>, Stop> {
        let old = self.stored.as_ref().map(|(recipe, _)| recipe.describe());
        let new = if matches!(goal, Goal::Remove(_)) {
            None
        } else {
            Some(self.recipe.describe())
        };
        let action = if new.is_none() {
            Action::Delete
        } else if new == old {
            return Ok(None);
        } else if old.is_none() && owned.applied_digest.is_none() {
            Action::Create
        } else {
            Action::Replace
        };
        let diff = MaskedDiff::of_objects(old.as_ref(), new.as_ref(), &cx.redactor);
        let mut change = Change::new(action, NAME, diff, Digest::of(&(&old, &new)));
        if action == Action::Replace && old.is_none() {
            change.duplicate_risk =
                Some("the secret is no longer in the state folder; restore that, or approve a new secret".into());
        }
        Ok(Some(change))
    }

    fn create(&mut self, cx: &ResourceContext) -> Result<(), Stop> {
        let generated = (self.recipe.clone(), self.recipe.generate()?);
        cx.vault.save(NAME, &generated)?;
        self.stored = Some(generated);
        Ok(())
    }

    fn outputs(&self) -> Outputs {
        let secret = match &self.stored {
            Some((recipe, secret)) if *recipe == self.recipe => Value::from(secret.as_str()).secret_if(true),
            _ => Value::Unknown,
        };
        Outputs::from([("secret".into(), secret)])
    }
}
