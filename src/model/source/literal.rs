//! Parses a variable's value that is written in HCL, such as `{ a = [1, "x"] }`.

use hcl::edit::expr::{BinaryOp, BinaryOperator, Expression, ForExpr};
use hcl::edit::parser::Error as ParseError;
use hcl::edit::template::ForDirective;
use hcl::edit::visit::{self, Visit};
use hcl::eval::{Context, Evaluate};

use crate::base::{Code, Diagnostic, Json, Result};

/// Arithmetic is allowed only on numbers below this magnitude, which is a little less than `i64::MAX`.
const MAX_MAGNITUDE: f64 = 9e18;

/// Converts an HCL literal to JSON. A bare word is read as a string.
///
/// The error does not quote the text, because the value may be a secret.
pub fn hcl_value(text: &str) -> Result<Json> {
    let value = match text.trim().parse::<Expression>() {
        Ok(Expression::Variable(word)) => Some(word.as_str().into()),
        Ok(expression) => evaluate_if_safe(&expression),
        Err(error) if is_nesting_error(&error) => {
            return Err(
                Diagnostic::error(Code::LimitExceeded, "too many levels of HCL nesting").help("make it flatter")
            );
        }
        Err(_) => None,
    };
    value.ok_or_else(|| {
        Diagnostic::error(Code::InvalidValue, "the value is not an HCL literal")
            .help("quote text, write `$${` for a literal `${`, and use no functions or loops; or set `valueType: text`")
    })
}

/// Returns whether the parser stopped at its own recursion limit. Only the message shows that.
pub(super) fn is_nesting_error(error: &ParseError) -> bool {
    error.message().contains("expected at most")
}

fn evaluate_if_safe(expression: &Expression) -> Option<Json> {
    let mut check = SafetyCheck { is_safe: true };
    check.visit_expr(expression);
    if !check.is_safe {
        return None;
    }
    serde_json::to_value(evaluate(expression)?).ok()
}

fn evaluate(expression: &Expression) -> Option<hcl::Value> {
    hcl::Expression::from(expression.clone()).evaluate(&Context::new()).ok()
}

fn evaluate_number(expression: &Expression) -> Option<f64> {
    evaluate(expression)?.as_f64()
}

/// Finds what the `hcl` crate cannot evaluate safely. It puts no limit on loops, and its arithmetic wraps or panics on
/// overflow and on division by zero.
struct SafetyCheck {
    is_safe: bool,
}

impl Visit for SafetyCheck {
    fn visit_for_expr(&mut self, _: &ForExpr) {
        self.is_safe = false;
    }

    fn visit_for_directive(&mut self, _: &ForDirective) {
        self.is_safe = false;
    }

    fn visit_binary_op(&mut self, operation: &BinaryOp) {
        // Check the operands first, because they are evaluated below.
        visit::visit_binary_op(self, operation);
        if !self.is_safe {
            return;
        }
        let Some(left) = evaluate_number(&operation.lhs_expr) else {
            return;
        };
        let Some(right) = evaluate_number(&operation.rhs_expr) else {
            return;
        };
        let largest_result = match *operation.operator {
            BinaryOperator::Plus | BinaryOperator::Minus => left.abs() + right.abs(),
            BinaryOperator::Mul => left * right,
            BinaryOperator::Div => left / right,
            BinaryOperator::Mod => left % right,
            _ => return,
        };
        // Division by zero gives infinity or NaN here, and both fail the comparison.
        self.is_safe = [left, right, largest_result]
            .iter()
            .all(|number| number.abs() < MAX_MAGNITUDE);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn hcl_values_keep_their_types() {
        assert_eq!(
            hcl_value("{ a = [1, \"x\"], b = null }").unwrap(),
            json!({"a": [1, "x"], "b": null})
        );
        assert_eq!(hcl_value("small").unwrap(), json!("small"));
        assert_eq!(hcl_value("1 + 60 * 60 % 7").unwrap(), json!(3));
        assert!(hcl_value("file(\"/etc/passwd\")").is_err());
    }

    #[test]
    fn overflow_division_by_zero_and_loops_are_rejected() {
        let texts = [
            "18446744073709557*44071615",
            "0 - 18446744073709551615",
            "[1 + 1 % 0]",
            "1 / 0",
            "[for a in [1]: a]",
            "\"%{ for a in [1] }x%{ endfor }\"",
        ];
        for text in texts {
            assert_eq!(hcl_value(text).unwrap_err().code, Code::InvalidValue, "{text}");
        }
    }
}
