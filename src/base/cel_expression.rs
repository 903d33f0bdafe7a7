//! Parses and evaluates conditions in CEL, the Common Expression Language, with the extensions that Flux offers.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use cel::{Context, Env, ExecutionError, Program, RuntimeOptions, extensions};

use super::{Code, Diagnostic, Json, Result, cel_size};

/// The longest expression, in bytes. This limit also bounds how deeply the evaluation recurses.
const MAX_BYTES: usize = 2000;

/// How many list elements one evaluation may visit, over all of its macros such as `all` and `exists`.
const MAX_ITERATIONS: u64 = 10_000;

static ENVIRONMENT: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut environment = Env::stdlib();
    // Adding an extension fails only if it declares a name that is taken, and these do not.
    let _ = environment.add_extension(extensions::strings);
    let _ = environment.add_extension(extensions::sets);
    let _ = environment.add_extension(extensions::encoders);
    environment.set_options(RuntimeOptions::default().with_max_iterations(MAX_ITERATIONS));
    Arc::new(environment)
});

pub struct CelExpression {
    text: String,
    program: Program,
}

impl CelExpression {
    pub fn parse(text: &str) -> Result<Self> {
        if text.len() > MAX_BYTES {
            let message = format!("the expression is longer than {MAX_BYTES} bytes");
            return Err(Diagnostic::error(Code::LimitExceeded, message).help("shorten it"));
        }
        match ENVIRONMENT.compile(text) {
            Ok(program) if !cel_size::stays_small(program.expression(), MAX_ITERATIONS) => Err(Diagnostic::error(
                Code::LimitExceeded,
                "the expression could build a very large value",
            )
            .help("compare the object's values, instead of building strings or lists from them")),
            Ok(program) => Ok(Self {
                text: text.to_owned(),
                program,
            }),
            Err(failure) => {
                let mut message = "this is not a CEL expression".to_owned();
                if let Some(first) = failure.errors.first() {
                    let (line, column) = first.pos;
                    // The parser goes on to list every token that it would have accepted.
                    let cause = first.msg.split(" expecting ").next().unwrap_or_default();
                    message += &format!(
                        ": at {line}:{column} of it, {}",
                        cause.trim_start_matches("Syntax error: ")
                    );
                }
                Err(Diagnostic::error(Code::InvalidValue, message).help("write it as in status.phase == 'Running'"))
            }
        }
    }

    /// Evaluates the condition, with the top-level keys of `object` as its variables.
    ///
    /// The error completes the phrase "the expression …". It never quotes the object, which may contain a secret.
    pub fn is_true_for(&self, object: &Json) -> Result<bool, String> {
        let mut context = Context::with_env(ENVIRONMENT.clone());
        for name in self.program.references().variables() {
            if let Some(value) = object.get(name) {
                context.add_variable_from_value(name, to_cel(value));
            }
        }
        match self.program.execute(&context) {
            Ok(cel::Value::Bool(result)) => Ok(result),
            Ok(_) => Err("gives neither true nor false".to_owned()),
            Err(ExecutionError::NoSuchKey(name) | ExecutionError::UndeclaredReference(name))
                if self.text.contains(name.as_str()) =>
            {
                Err(format!("reads `{name}`, which does not exist"))
            }
            Err(ExecutionError::NoSuchOverload(error)) => Err(format!("fails: {error}")),
            Err(ExecutionError::IterationBudgetExceeded { limit }) => {
                Err(format!("visits more than {limit} list elements"))
            }
            Err(_) => Err("cannot be evaluated for this object".to_owned()),
        }
    }
}

/// Converts JSON to a CEL value. The crate's own conversion makes whole numbers unsigned, and then `replicas + 1` fails.
fn to_cel(json: &Json) -> cel::Value {
    match json {
        Json::Null => cel::Value::Null,
        Json::Bool(value) => cel::Value::Bool(*value),
        Json::Number(number) => match number.as_i64() {
            Some(integer) => cel::Value::Int(integer),
            None => cel::Value::Float(number.as_f64().unwrap_or_default()),
        },
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => Vec::from_iter(items.iter().map(to_cel)).into(),
        Json::Object(entries) => {
            let entries = entries.iter().map(|(key, value)| (key.as_str(), to_cel(value)));
            HashMap::<_, _>::from_iter(entries).into()
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn evaluate(text: &str) -> Result<bool, String> {
        let object = json!({
            "spec": {"replicas": 2, "token": "hunter2", "many": Vec::from_iter(0..200)},
            "status": {"ready": 3, "phase": "Up", "conditions": [{"type": "Ready", "status": "True"}]},
        });
        CelExpression::parse(text).unwrap().is_true_for(&object)
    }

    #[test]
    fn the_forms_that_flux_rules_use_work() {
        for text in [
            "status.conditions.filter(e, e.type == 'Ready').all(e, e.status == 'True')",
            "status.conditions.exists(e, e.type == 'Ready' && e.status == 'True')",
            "status.ready == spec.replicas + 1",
            "has(status.phase) && !has(status.gone)",
            "status.?gone.orValue('x') == 'x'",
            "status.phase.lowerAscii() in ['up']",
            "sets.contains([1, 2], [spec.replicas])",
            "base64.encode(b'a') == 'YQ=='",
            "status.conditions.filter(e, e.status == 'True').map(e, e.type + '!').join(',') == 'Ready!'",
            "status.phase.replace('U', 'u') == 'up' && string(spec.replicas) + 'x' == '2x'",
        ] {
            assert_eq!(evaluate(text), Ok(true), "{text}");
        }
    }

    #[test]
    fn an_error_says_why_and_never_quotes_the_object() {
        for (text, expected) in [
            ("status.gone == 1", "reads `gone`, which does not exist"),
            ("status.phase", "gives neither true nor false"),
            ("status[spec.token] == 1", "cannot be evaluated for this object"),
            (
                "spec.many.all(a, spec.many.all(b, a >= 0))",
                "visits more than 10000 list elements",
            ),
        ] {
            assert_eq!(evaluate(text), Err(expected.to_owned()), "{text}");
        }
    }

    #[test]
    fn an_expression_that_could_exhaust_the_memory_is_refused() {
        for text in [
            format!("size(['aa']{}) > 0", ".map(x, x + x)".repeat(40)),
            format!("size([[1]]{}) > 0", ".map(x, [x, x])".repeat(40)),
            format!("'aa'{} == ''", ".replace('a', 'aaaaaaaaaa')".repeat(12)),
            "spec.a.replace('', spec.a) == ''".to_owned(),
            "size(spec.many.map(x, spec.big + 'a')) > 0".to_owned(),
            "[spec.big].all(strings, strings.replace('a', strings) == '')".to_owned(),
        ] {
            let refusal = CelExpression::parse(&text).err().unwrap();
            assert_eq!(refusal.code, Code::LimitExceeded, "{text}");
        }
    }

    #[test]
    fn malformed_and_oversized_expressions_are_refused() {
        let nested = "(".repeat(900) + "1" + &")".repeat(900);
        for text in ["", "status.phase ==", "a b", "'open", &"1 + ".repeat(600), &nested] {
            let parse = || CelExpression::parse(text).is_err();
            let thread = std::thread::Builder::new().stack_size(crate::base::Limits::STACK_BYTES);
            let is_refused = std::thread::scope(|scope| thread.spawn_scoped(scope, parse).unwrap().join().unwrap());
            assert!(is_refused, "{text}");
        }
    }
}
