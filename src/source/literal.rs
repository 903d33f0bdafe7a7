//! Values that are written in HCL.

use hcl::edit::expr::{BinaryOp, BinaryOperator, Expression, ForExpr};
use hcl::edit::template::ForDirective;
use hcl::edit::visit::{self, Visit};
use hcl::eval::{Context, Evaluate};

use crate::base::{Diagnostic, Json, Result};

/// A bare word is text. The error quotes nothing, since the value may be a secret.
pub fn hcl_value(text: &str) -> Result<Json> {
    let value = match text.trim().parse::<Expression>() {
        Ok(Expression::Variable(word)) => Some(word.as_str().into()),
        Ok(literal) => {
            let mut is_safe = IsSafe(true);
            is_safe.visit_expr(&literal);
            is_safe.0.then(|| serde_json::to_value(evaluate(&literal)?).ok()).flatten()
        }
        Err(error) => too_deep(&error).map_or(Ok(None), Err)?,
    };
    value.ok_or_else(|| {
        Diagnostic::error("invalid-value", "the value is not an HCL literal")
            .help("quote text, write `$${` for a literal `${`, and use no functions or loops; or set `valueType: text`")
    })
}

/// The reader bounds its own recursion.
pub(super) fn too_deep(error: &hcl::edit::parser::Error) -> Option<Diagnostic> {
    let is_so = error.message().contains("expected at most");
    is_so.then(|| Diagnostic::error("limit-exceeded", "too many levels of HCL nesting").help("make it flatter"))
}

fn evaluate(expression: &Expression) -> Option<hcl::Value> {
    hcl::Expression::from(expression.clone()).evaluate(&Context::new()).ok()
}

/// The evaluator bounds no loop, and its arithmetic wraps or panics.
struct IsSafe(bool);

impl Visit for IsSafe {
    fn visit_for_expr(&mut self, _: &ForExpr) {
        self.0 = false;
    }

    fn visit_for_directive(&mut self, _: &ForDirective) {
        self.0 = false;
    }

    fn visit_binary_op(&mut self, operation: &BinaryOp) {
        visit::visit_binary_op(self, operation);
        let number = |side: &Expression| self.0.then(|| evaluate(side)?.as_f64()).flatten();
        let Some((left, right)) = number(&operation.lhs_expr).zip(number(&operation.rhs_expr)) else { return };
        let result = match *operation.operator {
            BinaryOperator::Plus | BinaryOperator::Minus => left.abs() + right.abs(),
            BinaryOperator::Mul => left * right,
            BinaryOperator::Div => left / right,
            BinaryOperator::Mod => left % right,
            _ => return,
        };
        self.0 = [left, right, result].iter().all(|number| number.abs() < 9e18);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn hcl_values_keep_their_types() {
        assert_eq!(hcl_value("{ a = [1, \"x\"], b = null }").unwrap(), json!({"a": [1, "x"], "b": null}));
        assert_eq!(hcl_value("small").unwrap(), json!("small"));
        assert_eq!(hcl_value("1 + 60 * 60 % 7").unwrap(), json!(3));
        assert!(hcl_value("file(\"/etc/passwd\")").is_err());
    }

    #[test]
    fn what_would_wrap_panic_or_never_end_is_refused() {
        let sums = ["18446744073709557*44071615", "0 - 18446744073709551615", "[1 + 1 % 0]", "1 / 0"];
        for text in sums.into_iter().chain(["[for a in [1]: a]", "\"%{ for a in [1] }x%{ endfor }\""]) {
            assert_eq!(hcl_value(text).unwrap_err().code, "invalid-value", "{text}");
        }
    }
}
