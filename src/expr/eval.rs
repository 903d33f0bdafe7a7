use std::cmp::Ordering;
use std::collections::BTreeMap;

use super::ast::{Comparison, Expr, Reference};
use crate::base::text::suggest;
use crate::base::{Diagnostic, Json, Result, Value};

/// Values that each repeat the one before would otherwise fill the memory in a few lines.
const LONGEST_VALUE: usize = 64 << 20;

/// The value of each root.
pub type Scope = BTreeMap<String, Value>;

/// Whatever is computed from a secret is secret, and whatever needs an unknown is unknown.
pub fn evaluate(expr: &Expr, scope: &Scope) -> Result<Value> {
    match expr {
        Expr::Literal(value) => Ok(value.clone()),
        Expr::Path(reference) => reference.read(scope),
        Expr::Join(parts) => join(parts.iter(), scope),
        Expr::Not(inner) => {
            let value = evaluate(inner, scope)?;
            Ok(truth(&value)?.map_or(Value::Unknown, |flag| Value::Bool(!flag)).secret_if(value.has_secret()))
        }
        Expr::All(parts) => decide(parts, false, scope),
        Expr::Any(parts) => decide(parts, true, scope),
        Expr::Compare(comparison, sides) => {
            let (left, right) = (evaluate(&sides[0], scope)?, evaluate(&sides[1], scope)?);
            if left.has_unknown() || right.has_unknown() {
                return Ok(Value::Unknown);
            }
            let holds = compare(*comparison, &left.expose(), &right.expose())?;
            Ok(Value::Bool(holds).secret_if(left.has_secret() || right.has_secret()))
        }
    }
}

pub fn join<'e>(parts: impl Iterator<Item = &'e Expr>, scope: &Scope) -> Result<Value> {
    let (mut text, mut unknown, mut secret) = (String::new(), false, false);
    for part in parts {
        let value = evaluate(part, scope)?;
        (unknown, secret) = (unknown || value.has_unknown(), secret || value.has_secret());
        text += &value.expose_text();
        check_value(text.len())?;
    }
    Ok(if unknown { Value::Unknown } else { Value::Text(text).secret_if(secret) })
}

pub fn check_value(bytes: usize) -> Result<()> {
    if bytes <= LONGEST_VALUE {
        return Ok(());
    }
    let message = format!("more than {LONGEST_VALUE} bytes in the value of an expression");
    Err(Diagnostic::error("limit-exceeded", message).help("make it smaller"))
}

/// Stops at the first part whose value is `decisive`.
fn decide(parts: &[Expr], decisive: bool, scope: &Scope) -> Result<Value> {
    let (mut unknown, mut secret) = (false, false);
    for part in parts {
        let value = evaluate(part, scope)?;
        secret |= value.has_secret();
        match truth(&value)? {
            Some(flag) if flag == decisive => return Ok(Value::Bool(decisive).secret_if(secret)),
            Some(_) => {}
            None => unknown = true,
        }
    }
    Ok(if unknown { Value::Unknown } else { Value::Bool(!decisive).secret_if(secret) })
}

fn truth(value: &Value) -> Result<Option<bool>> {
    match value.expose() {
        _ if value.has_unknown() => Ok(None),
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
        // `var.replicas == 3` on a text variable would be false for ever, and nobody would see why.
        (Json::String(_), Json::Number(_) | Json::Bool(_)) | (Json::Number(_) | Json::Bool(_), Json::String(_)) => {
            return Err(wrong_type("text cannot be compared with a number or with true or false"));
        }
        _ => None,
    };
    let equal = order.map_or(left == right, Ordering::is_eq);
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
    Diagnostic::error("expression-type", message).help("variables are text unless they have `valueType: json` or `hcl`")
}

impl Reference {
    pub fn read(&self, scope: &Scope) -> Result<Value> {
        let missing = |depth: usize, known: Vec<&str>| {
            let (parent, name) = (Reference(self.0[..depth].to_vec()), &self.0[depth]);
            let message = match depth {
                0 => format!("`{name}` is not available here"),
                _ => format!("cannot read `{self}`: `{parent}` has no `{name}`"),
            };
            Diagnostic::error("unknown-reference", message).help(suggest(name, known, "correct the path"))
        };
        let mut value = scope.get(self.root()).ok_or_else(|| missing(0, Vec::new()))?;
        let mut secret = false;
        for (depth, segment) in self.0.iter().enumerate().skip(1) {
            while let Value::Secret(inner) = value {
                (value, secret) = (inner.expose(), true);
            }
            value = match value {
                Value::Unknown => return Ok(Value::Unknown),
                Value::Map(entries) => entries
                    .get(segment)
                    .ok_or_else(|| missing(depth, entries.keys().filter(|_| !secret).map(String::as_str).collect()))?,
                Value::List(items) => segment
                    .parse()
                    .ok()
                    .and_then(|at: usize| items.get(at))
                    .ok_or_else(|| missing(depth, Vec::new()))?,
                _ => return Err(missing(depth, Vec::new())),
            };
        }
        Ok(value.clone().secret_if(secret))
    }
}
