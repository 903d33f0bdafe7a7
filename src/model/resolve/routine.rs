//! Defines a routine, which is an action or a schedule, and checks the values that a user supplies for its inputs.
//!
//! The serde form of these types is part of a blueprint's stored fingerprint.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::Node;
use super::precedence::parse_literal;
use crate::base::text::{list, suggest};
use crate::base::{Code, Diagnostic, Result, Value};
use crate::model::plan::{Choices, Outputs, ResolvedVariable};
use crate::model::spec::{Cadence, Labels, ValueType, WorkType};

/// The name of the built-in action that deploys an environment again. A declared action of this name replaces it.
pub const REDEPLOY: &str = "deploy";

/// The action that destroys an environment, unless the environment declares its own of that name.
pub const DESTROY: &str = "destroy";

/// An action, which `trueup run` starts, or a schedule, which a timetable starts.
#[derive(Clone, Debug, Serialize)]
pub struct Routine {
    pub name: String,
    #[serde(skip)]
    pub description: Option<String>,
    pub kind: WorkType,
    /// The node whose resource template declares the routine, or `None` for a routine of the whole environment.
    pub resource: Option<String>,
    pub inputs: Vec<RoutineInput>,
    /// The routine's tasks, with everything that they and the inputs' defaults read.
    pub node: Node,
    /// The names of the nodes that a deploy routine applies again.
    pub deploys: BTreeSet<String>,
    /// When a schedule runs. An action has no timetable.
    pub timetable: Option<Timetable>,
}

/// A variable in a routine's `context`, which `--set` can give a value.
#[derive(Clone, Debug, Serialize)]
pub struct RoutineInput {
    pub name: String,
    #[serde(skip)]
    pub description: Option<String>,
    pub default: Option<ResolvedVariable>,
    pub value_type: ValueType,
    pub required: bool,
    pub sensitive: bool,
    /// A supplied value must be allowed by every one of these lists.
    pub limits: Vec<Choices>,
    /// The input's `restrictedKeyValues`. A user may supply a key in place of its value.
    pub labels: Labels,
    pub selectors: Vec<String>,
    /// The variables that the input sets in a deploy routine, as pairs of node name and variable name.
    #[serde(rename = "aims")]
    pub node_variables: Vec<(String, String)>,
}

/// When a schedule runs, and whether the Environment has opted out of it.
#[derive(Clone, Debug, Serialize)]
pub struct Timetable {
    pub cadence: Cadence,
    /// This is `Some` if the Environment opts out. The inner value is the opt-out's duration, if it has one.
    pub opt_out: Option<Option<String>>,
    /// How many opt-outs the environment may take.
    #[serde(rename = "most_opt_outs")]
    pub max_opt_outs: Option<u32>,
}

impl Routine {
    /// Checks and parses the text that a user supplied for the inputs. Defaults are not filled in.
    ///
    /// The text is never evaluated as an expression. No message quotes it, because it may be a secret.
    pub fn parse_inputs(&self, supplied: &BTreeMap<String, String>) -> Result<Outputs> {
        let input_names = || self.inputs.iter().map(|input| input.name.as_str());
        for name in supplied.keys() {
            if !input_names().any(|input_name| input_name == name) {
                let error = Diagnostic::error(Code::UnknownVariable, format!("`{}` has no input `{name}`", self.name));
                return Err(error.help(suggest(name, input_names(), "declare it in the action's `context`")));
            }
        }

        let mut values = Outputs::new();
        for input in &self.inputs {
            if let Some(text) = supplied.get(&input.name) {
                values.insert(input.name.clone(), input.parse(text)?);
            } else if input.required && input.default.is_none() {
                let message = format!("`{}` needs a value for `{}`", self.name, input.name);
                let help = format!("add `--set {}=VALUE`", input.name);
                return Err(Diagnostic::error(Code::RequiredVariable, message).help(help));
            }
        }
        Ok(values)
    }
}

impl RoutineInput {
    fn parse(&self, supplied: &str) -> Result<Value> {
        let text = self.labels.get(supplied).map_or(supplied, String::as_str);
        if let Some(choices) = self.limits.iter().find(|choices| !choices.allows(text)) {
            return Err(self.value_not_allowed(choices));
        }
        let value = parse_literal(text, self.value_type).map_err(|error| error.context(format!("`{}`", self.name)))?;
        Ok(Value::from(value).secret_if(self.sensitive))
    }

    fn value_not_allowed(&self, choices: &Choices) -> Diagnostic {
        let name = &self.name;
        if choices.values.is_empty() {
            return Diagnostic::error(Code::OverrideNotAllowed, format!("`{name}` may not be overridden"))
                .help("leave it out");
        }
        let help = if self.sensitive {
            "use one of its listed values".to_owned()
        } else {
            format!("use one of: {}", list(&choices.values, 20))
        };
        Diagnostic::error(
            Code::OverrideRestricted,
            format!("this value for `{name}` is not allowed"),
        )
        .help(help)
    }
}
