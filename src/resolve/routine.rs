//! An action or a schedule, and the values that one accepts.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::Node;
use super::variables::literal;
use crate::base::text::{list, suggest};
use crate::base::{Diagnostic, Result, Value};
use crate::plan::{Bound, Choices, Outputs};
use crate::spec::{Cadence, Labels, ValueType, WorkType};

/// The action that every environment has, unless it declares its own of this name.
pub const REDEPLOY: &str = "deploy";

#[derive(Clone, Debug, Serialize)]
pub struct Routine {
    pub name: String,
    pub kind: WorkType,
    /// The resource whose template declares it.
    pub resource: Option<String>,
    pub inputs: Vec<Input>,
    /// Its tasks, and what they and the inputs' defaults read.
    pub node: Node,
    /// The resources that a deploy runs again.
    pub deploys: BTreeSet<String>,
    pub timetable: Option<Timetable>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Input {
    pub name: String,
    pub default: Option<Bound>,
    pub value_type: ValueType,
    pub required: bool,
    pub sensitive: bool,
    /// A given value must be among each of these.
    pub limits: Vec<Choices>,
    /// Names for some values.
    pub labels: Labels,
    pub selectors: Vec<String>,
    /// For a deploy: each resource that it reaches, with the variable there.
    pub aims: Vec<(String, String)>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Timetable {
    pub cadence: Cadence,
    /// Its duration, if it has one.
    pub opt_out: Option<Option<String>>,
    pub most_opt_outs: Option<u32>,
}

impl Routine {
    /// Given text is never read as an expression. Messages quote none of it, since it may be a secret.
    pub fn accept(&self, given: &BTreeMap<String, String>) -> Result<Outputs> {
        let names = || self.inputs.iter().map(|input| input.name.as_str());
        if let Some(name) = given.keys().find(|name| !names().any(|known| known == *name)) {
            let error = Diagnostic::error("unknown-variable", format!("`{}` has no input `{name}`", self.name));
            return Err(error.help(suggest(name, names(), "declare it in the action's `context`")));
        }
        let mut values = Outputs::new();
        for input in &self.inputs {
            match given.get(&input.name) {
                Some(text) => drop(values.insert(input.name.clone(), input.accept(text)?)),
                None if input.required && input.default.is_none() => {
                    let error = Diagnostic::error(
                        "required-variable",
                        format!("`{}` needs a value for `{}`", self.name, input.name),
                    );
                    return Err(error.help(format!("add `--set {}=VALUE`", input.name)));
                }
                None => {}
            }
        }
        Ok(values)
    }
}

impl Input {
    fn accept(&self, text: &str) -> Result<Value> {
        let (name, text) = (&self.name, self.labels.get(text).map_or(text, String::as_str));
        match self.limits.iter().find(|choices| !choices.admit(text)) {
            Some(choices) if choices.values.is_empty() => {
                Err(Diagnostic::error("override-not-allowed", format!("`{name}` may not be overridden"))
                    .help("leave it out"))
            }
            Some(choices) => {
                Err(Diagnostic::error("override-restricted", format!("this value for `{name}` is not allowed")).help(
                    if self.sensitive {
                        "use one of its listed values".into()
                    } else {
                        format!("use one of: {}", list(&choices.values, 20))
                    },
                ))
            }
            None => {
                let value = literal(text, self.value_type).map_err(|error| error.context(format!("`{name}`")))?;
                Ok(Value::from(value).secret_if(self.sensitive))
            }
        }
    }
}
