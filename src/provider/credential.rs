//! `system` credential: a generated secret that stays as it is.

use std::collections::BTreeSet;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::single::{Subject, session};
use super::{Cx, Provider, Session};
use crate::base::{Diagnostic, Digest, Json, Result, Value};
use crate::plan::{Action, Change, Goal, Inputs, MaskedDiff, Outputs, Owned, Piece, Rendered, Stop};
use crate::spec::ProviderOptions;
use crate::vault::random;

const NAME: &str = "credential";
const DEFAULT_LENGTH: u32 = 32;
const DEFAULT_CHARACTERS: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";

pub struct Credential;

#[async_trait]
impl Provider for Credential {
    async fn render(&self, inputs: &Inputs, _: Option<&Rendered>, _: &Cx) -> Result<Rendered, Stop> {
        let text = crate::yaml::emit(&Recipe::of(inputs.options_so_far()?).describe());
        Ok(Rendered::from_iter([Piece::text(NAME, text)]))
    }

    async fn open(&self, inputs: &Inputs, _: Rendered, cx: Cx) -> Result<Box<dyn Session>, Stop> {
        let kept = if cx.tools.instance.is_some() { cx.vault.load(NAME)? } else { None };
        Ok(session(Wanted { recipe: Recipe::of(inputs.options()?), kept }, cx))
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Recipe {
    length: u32,
    characters: BTreeSet<char>,
    rotation: Option<String>,
}

impl Recipe {
    fn of(options: ProviderOptions) -> Self {
        let own = options.system.and_then(|system| system.credential).unwrap_or_default();
        let characters = own.characters.as_deref().unwrap_or(DEFAULT_CHARACTERS).chars().collect();
        Self { length: own.length.unwrap_or(DEFAULT_LENGTH), characters, rotation: own.rotation }
    }

    fn describe(&self) -> Json {
        json!({"length": self.length, "characters": String::from_iter(&self.characters), "rotation": self.rotation})
    }

    fn generate(&self) -> Result<String> {
        let characters = Vec::from_iter(&self.characters);
        if characters.len() < 2 {
            return Err(Diagnostic::error("invalid-value", "`characters` leaves no choice")
                .help("list at least two different ones"));
        }
        // 64 bits make the remainder's bias too small to matter.
        (0..self.length)
            .map(|_| Ok(characters[(u64::from_le_bytes(random()?) % characters.len() as u64) as usize]))
            .collect()
    }
}

struct Wanted {
    recipe: Recipe,
    kept: Option<(Recipe, String)>,
}

impl Subject for Wanted {
    const REALM: &str = NAME;

    fn digest(&self) -> Digest {
        Digest::of(&self.recipe)
    }

    fn change(&mut self, goal: &Goal, owned: &Owned, cx: &Cx) -> Result<Option<Change>, Stop> {
        let (old, new) = (self.kept.as_ref().map(|(recipe, _)| recipe.describe()), self.recipe.describe());
        let (action, new) = match (goal, &old) {
            (Goal::Remove(_), _) => (Action::Delete, None),
            (_, Some(old)) if *old == new => return Ok(None),
            (_, None) if owned.sent.is_none() => (Action::Create, Some(new)),
            _ => (Action::Replace, Some(new)),
        };
        let doubt = (action == Action::Replace && old.is_none())
            .then(|| "the secret is no longer in the state folder; restore that, or approve a new secret".to_owned());
        let diff = MaskedDiff::of_objects(old.as_ref(), new.as_ref(), &cx.redactor);
        Ok(Some(Change { doubt, ..Change::new(action, NAME, diff, Digest::of(&(old, new))) }))
    }

    fn make(&mut self, cx: &Cx) -> Result<(), Stop> {
        let made = (self.recipe.clone(), self.recipe.generate()?);
        cx.vault.save(NAME, &made)?;
        self.kept = Some(made);
        Ok(())
    }

    fn outputs(&self) -> Outputs {
        let current = self.kept.as_ref().filter(|(recipe, _)| *recipe == self.recipe);
        Outputs::from([(
            "secret".into(),
            current.map_or(Value::Unknown, |(_, secret)| Value::from(&**secret).secret_if(true)),
        )])
    }
}
