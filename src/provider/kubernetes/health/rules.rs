//! Reads a resource's settings about health, and applies the rules in its `healthChecks`.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};

use serde::Deserialize;

use super::conditions::Requirements;
use crate::base::{CelExpression, Digest, Json, Result, Value, locked};
use crate::model::plan::Inputs;
use crate::model::plan::Readiness::{Failed, Pending, Unknown};
use crate::model::spec::{HealthCheck, ProviderId};
use crate::provider::kubernetes::object::Key;

/// How many parsed expressions are kept. Parsing one takes far longer than evaluating it.
const MAX_PARSED: usize = 1000;

static PARSED: LazyLock<Mutex<HashMap<String, Arc<CelExpression>>>> = LazyLock::new(Mutex::default);

/// The settings by which a resource's objects are judged.
#[derive(Default)]
pub struct HealthRules {
    pub waits: bool,
    pub waits_for_load_balancers: bool,
    pub checks: Vec<HealthCheck>,
}

impl HealthRules {
    /// Reads only these settings from the inputs. This is done for each event of a watch, and the other settings may
    /// include a chart's values.
    pub fn of(inputs: &Inputs) -> Self {
        let provider = if inputs.provider == ProviderId::OpenShift {
            "openshift"
        } else {
            "kubernetes"
        };
        let setting = |key: &str| {
            let value = entry(&inputs.options, provider).and_then(|options| entry(options, key));
            value.map(Value::expose).unwrap_or_default()
        };
        Self {
            waits: setting("wait") != false,
            waits_for_load_balancers: setting("waitForLoadBalancers") != false,
            checks: Vec::deserialize(setting("healthChecks")).unwrap_or_default(),
        }
    }

    pub fn digest(&self) -> Digest {
        Digest::of(&(self.waits_for_load_balancers, &self.checks))
    }

    /// Returns the resource's own rule for an object. A rule for its kind wins over a rule for its whole group.
    pub fn check_for(&self, key: &Key) -> Option<&HealthCheck> {
        let in_group = self.checks.iter().filter(|check| check.group() == key.group);
        in_group
            .filter(|check| check.kind.as_ref().is_none_or(|kind| *kind == key.kind))
            .max_by_key(|check| check.kind.is_some())
    }

    /// Fails if an expression does not parse. `validate` cannot check one that is made from a variable.
    pub fn validate(&self) -> Result<()> {
        for check in &self.checks {
            for text in check.in_progress.iter().chain(&check.failed).chain([&check.current]) {
                parse(text).map_err(|error| error.context("`healthChecks`"))?;
            }
        }
        Ok(())
    }
}

fn entry<'v>(map: &'v Value, key: &str) -> Option<&'v Value> {
    match map {
        Value::Map(entries) => entries.get(key),
        _ => None,
    }
}

fn parse(text: &str) -> Result<Arc<CelExpression>> {
    if let Some(known) = locked(&PARSED).get(text) {
        return Ok(known.clone());
    }
    let expression = Arc::new(CelExpression::parse(text)?);
    let mut parsed = locked(&PARSED);
    if parsed.len() >= MAX_PARSED {
        parsed.clear();
    }
    parsed.insert(text.to_owned(), expression.clone());
    Ok(expression)
}

/// Judges an object by a rule. As in Flux, the first true expression decides.
pub fn apply(check: &HealthCheck, live: &Json) -> Requirements {
    let is_true = |key: &str, text: Option<&String>| {
        let Some(text) = text else { return Ok(false) };
        let expression = parse(text).map_err(|error| Unknown(error.message.clone()))?;
        expression.is_true_for(live).map_err(|cause| {
            let reason = format!("its health check `{key}` {cause}");
            // Most rules read the status, which a new object does not have yet.
            if live["status"].is_null() {
                Pending(reason)
            } else {
                Unknown(reason)
            }
        })
    };
    if is_true("inProgress", check.in_progress.as_ref())? {
        return Err(Pending("its health check `inProgress` is true".into()));
    }
    if is_true("failed", check.failed.as_ref())? {
        return Err(Failed("its health check `failed` is true".into()));
    }
    if is_true("current", Some(&check.current))? {
        return Ok(());
    }
    Err(Pending("its health check `current` is false".into()))
}
