//! Evaluates expressions.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use super::ast::{Comparison, Expr, Reference};
use crate::base::text::suggest;
use crate::base::{Code, Diagnostic, Json, Result, Value};

/// Without this bound, a few values that each repeat the previous one would fill the memory.
const LONGEST_VALUE: usize = 64 << 20;

/// Maps the name of each root to its value.
pub type Scope = BTreeMap<String, Value>;

/// Evaluates an expression. A result that is computed from a secret is secret, and one that needs an unknown is
/// unknown.
pub fn evaluate(expr: &Expr, scope: &Scope) -> Result<Value> {
    match expr {
        Expr::Literal(value) => Ok(value.clone()),
        Expr::Path(reference) => reference.read(scope),
        Expr::Join(parts) => join(parts.iter(), scope),
        Expr::Not(inner) => {
            let value = evaluate(inner, scope)?;
            match as_bool(&value)? {
                Some(flag) => Ok(Value::Bool(!flag).secret_if(value.has_secret())),
                None => Ok(Value::Unknown),
            }
        }
        Expr::All(parts) => short_circuit(parts, false, scope),
        Expr::Any(parts) => short_circuit(parts, true, scope),
        Expr::Compare(comparison, sides) => {
            let left = evaluate(&sides[0], scope)?;
            let right = evaluate(&sides[1], scope)?;
            if left.has_unknown() || right.has_unknown() {
                return Ok(Value::Unknown);
            }
            let result = compare(*comparison, &left.expose(), &right.expose())?;
            Ok(Value::Bool(result).secret_if(left.has_secret() || right.has_secret()))
        }
    }
}

/// Evaluates the parts and concatenates them as text.
pub fn join<'e>(parts: impl Iterator<Item = &'e Expr>, scope: &Scope) -> Result<Value> {
    let mut text = String::new();
    let mut is_unknown = false;
    let mut is_secret = false;
    for part in parts {
        let value = evaluate(part, scope)?;
        is_unknown |= value.has_unknown();
        is_secret |= value.has_secret();
        text += &value.expose_text();
        check_value_size(text.len())?;
    }
    if is_unknown {
        return Ok(Value::Unknown);
    }
    Ok(Value::Text(text).secret_if(is_secret))
}

pub fn check_value_size(bytes: usize) -> Result<()> {
    if bytes <= LONGEST_VALUE {
        return Ok(());
    }
    let message = format!("more than {LONGEST_VALUE} bytes in the value of an expression");
    Err(Diagnostic::error(Code::LimitExceeded, message).help("make it smaller"))
}

/// Evaluates `&&` or `||`. It stops at the first operand that equals `decisive`, even if an earlier one is unknown.
fn short_circuit(operands: &[Expr], decisive: bool, scope: &Scope) -> Result<Value> {
    let mut is_unknown = false;
    let mut is_secret = false;
    for operand in operands {
        let value = evaluate(operand, scope)?;
        is_secret |= value.has_secret();
        match as_bool(&value)? {
            Some(flag) if flag == decisive => return Ok(Value::Bool(decisive).secret_if(is_secret)),
            Some(_) => {}
            None => is_unknown = true,
        }
    }
    if is_unknown {
        return Ok(Value::Unknown);
    }
    Ok(Value::Bool(!decisive).secret_if(is_secret))
}

/// Returns `None` for a value that is not yet known.
fn as_bool(value: &Value) -> Result<Option<bool>> {
    if value.has_unknown() {
        return Ok(None);
    }
    match value.expose() {
        Json::Bool(flag) => Ok(Some(flag)),
        _ => Err(wrong_type("`!`, `&&` and `||` need true or false")),
    }
}

fn compare(comparison: Comparison, left: &Json, right: &Json) -> Result<bool> {
    let order = match (left, right) {
        (Json::Number(a), Json::Number(b)) => match (a.as_i128(), b.as_i128()) {
            (Some(a), Some(b)) => Some(a.cmp(&b)),
            _ => a.as_f64().partial_cmp(&b.as_f64()),
        },
        (Json::String(a), Json::String(b)) => Some(a.cmp(b)),
        // If this were not an error, `var.replicas == 3` on a text variable would always be false, for no visible
        // reason.
        (Json::String(_), Json::Number(_) | Json::Bool(_)) | (Json::Number(_) | Json::Bool(_), Json::String(_)) => {
            return Err(wrong_type(
                "text cannot be compared with a number or with true or false",
            ));
        }
        _ => None,
    };
    let equal = match order {
        Some(order) => order == Ordering::Equal,
        None => left == right,
    };
    let order = order.ok_or_else(|| wrong_type("only two numbers or two texts have an order"));
    Ok(match comparison {
        Comparison::Equal => equal,
        Comparison::NotEqual => !equal,
        Comparison::Less => order?.is_lt(),
        Comparison::LessOrEqual => order?.is_le(),
        Comparison::Greater => order?.is_gt(),
        Comparison::GreaterOrEqual => order?.is_ge(),
    })
}

fn wrong_type(message: &str) -> Diagnostic {
    Diagnostic::error(Code::ExpressionType, message)
        .help("variables are text unless they have `valueType: json` or `hcl`")
}

impl Reference {
    /// Looks the reference up. Any part of a secret is secret, and any part of an unknown is unknown.
    pub fn read(&self, scope: &Scope) -> Result<Value> {
        let mut value = scope
            .get(self.root())
            .ok_or_else(|| self.missing_segment(0, Vec::new()))?;
        let mut is_secret = false;
        for (depth, segment) in self.0.iter().enumerate().skip(1) {
            while let Value::Secret(inner) = value {
                value = inner.expose();
                is_secret = true;
            }
            let child = match value {
                Value::Unknown => return Ok(Value::Unknown),
                Value::Map(entries) => entries.get(segment),
                Value::List(items) => segment.parse().ok().and_then(|index: usize| items.get(index)),
                _ => None,
            };
            let Some(child) = child else {
                // The keys of a secret map are secret too, so they are not suggested.
                let known = match value {
                    Value::Map(entries) if !is_secret => entries.keys().map(String::as_str).collect(),
                    _ => Vec::new(),
                };
                return Err(self.missing_segment(depth, known));
            };
            value = child;
        }
        Ok(value.clone().secret_if(is_secret))
    }

    fn missing_segment(&self, depth: usize, known: Vec<&str>) -> Diagnostic {
        let parent = Reference(self.0[..depth].to_vec());
        let name = &self.0[depth];
        let message = match depth {
            0 => format!("`{name}` is not available here"),
            _ => format!("cannot read `{self}`: `{parent}` has no `{name}`"),
        };
        Diagnostic::error(Code::UnknownReference, message).help(suggest(name, known, "correct the path"))
    }
}
