//! What a live stack was made from, as far as its Heat will say.

use http::Method;

use super::api::{Api, Live};
use crate::base::json::{entries, items, set, text};
use crate::base::{Json, MASK};
use crate::plan::Stop;
use crate::source::heat::{Scope, Stack, as_text, is_hidden};

/// What Heat shows for a hidden parameter.
const WITHHELD: &str = "******";

impl Api {
    /// No Heat gives back a hidden parameter, and Rackspace's no files or environment. `sent` stands in, if it is known.
    pub async fn definition(&self, live: &Live, sent: Option<&Stack>) -> Result<Stack, Stop> {
        let part = async |name: &str| {
            self.try_to(&format!("read the stack's {name}"), Method::GET, &format!("{}/{name}", live.path()), None)
                .await
        };
        let (template, files, environment) = futures::try_join!(part("template"), part("files"), part("environment"))?;
        let mut stack = sent.cloned().unwrap_or_default();
        stack.template = template.ok_or_else(|| self.remote.garbled("read the stack's template"))?;
        if let Some(files) = files {
            stack.files = entries(&files).map(|(key, content)| (key.clone(), text(content).to_owned())).collect();
        }
        match environment {
            Some(mut environment) => {
                let sealed =
                    crate::base::json::remove(&mut environment, &["encrypted_param_names"]).unwrap_or_default();
                for section in ["parameters", "parameter_defaults"] {
                    for (name, value) in
                        environment.get_mut(section).and_then(Json::as_object_mut).into_iter().flatten()
                    {
                        if *value == WITHHELD || items(&sealed).iter().any(|one| one == name) {
                            *value = stack.environment[section].get(name).cloned().unwrap_or(MASK.into());
                        }
                    }
                }
                // Heat adds each nested template as a type of its own, and the operator's aliases that were used.
                let registry = environment.get_mut("resource_registry").and_then(Json::as_object_mut);
                let was_sent =
                    |key: &str| sent.is_none_or(|sent| sent.environment["resource_registry"].get(key).is_some());
                registry.into_iter().for_each(|registry| registry.retain(|key, to| to != key && was_sent(key)));
                stack.environment = environment;
            }
            None => take_shown_parameters(&mut stack, live, sent.is_some()),
        }
        Ok(stack)
    }
}

/// The stack itself shows each as text, and a hidden one not at all.
fn take_shown_parameters(stack: &mut Stack, live: &Live, knows_hidden: bool) {
    let scope = Scope::root(stack);
    let differing = entries(&stack.template["parameters"]).filter_map(|(name, declared)| {
        let (shown, known) = (live.0["parameters"].get(name)?, scope.values.get(name.as_str()));
        let is_same = known.is_some_and(|known| match (text(&declared["type"]), known) {
            ("json", _) => {
                serde_json::from_str::<Json>(text(shown)).is_ok_and(|shown| shown == *known) || shown == known
            }
            (_, Json::Array(all)) => all.iter().map(text).collect::<Vec<_>>().join(",") == text(shown),
            _ => as_text(known) == text(shown),
        });
        match is_hidden(declared) {
            true => (!knows_hidden).then(|| (name.clone(), MASK.into())),
            false => (!is_same).then(|| (name.clone(), shown.clone())),
        }
    });
    for (name, value) in differing.collect::<Vec<(String, Json)>>() {
        set(&mut stack.environment, &["parameters", &name], value);
    }
}
