//! Works out, before a CEL expression runs, how large a value it could build.
//!
//! The evaluator limits iterations, but not sizes, and a few nested steps that each double a string would exhaust any
//! memory. The sizes here are upper bounds in bytes. They ignore the elements' overhead.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, operators};

/// No Kubernetes object is larger than this.
const OBJECT_BYTES: f64 = 3.0 * 1024.0 * 1024.0;

const MAX_VALUE_BYTES: f64 = 256.0 * 1024.0 * 1024.0;

/// The body of each macro is measured twice, so the time that this takes doubles with each level.
const MAX_NESTED_MACROS: usize = 5;

/// Returns whether the expression, and every part of it, stays small in an evaluation of at most `max_iterations`.
pub fn stays_small(expression: &IdedExpr, max_iterations: u64) -> bool {
    let mut sizes = Sizes {
        variables: Vec::new(),
        max_iterations: max_iterations as f64,
        depth: 0,
    };
    sizes.of(expression).is_some()
}

struct Sizes<'e> {
    /// The variables of the enclosing macros, with their sizes. The innermost comes last.
    variables: Vec<(&'e str, f64)>,
    max_iterations: f64,
    depth: usize,
}

impl<'e> Sizes<'e> {
    /// Returns the size of an expression's value, or `None` if that or the size of a part is over the limit.
    fn of(&mut self, expression: &'e IdedExpr) -> Option<f64> {
        let size = match &expression.expr {
            Expr::Literal(LiteralValue::String(text)) => text.len() as f64,
            Expr::Literal(LiteralValue::Bytes(bytes)) => bytes.len() as f64,
            Expr::Literal(_) | Expr::Unspecified => 0.0,
            Expr::Ident(name) => {
                let variable = self.variables.iter().rfind(|(known, _)| known == name);
                variable.map_or(OBJECT_BYTES, |(_, size)| *size)
            }
            Expr::Select(select) => self.of(&select.operand)?,
            Expr::List(list) => self.sum(&list.elements)? + list.elements.len() as f64,
            Expr::Map(map) => {
                let mut total = 0.0;
                for entry in &map.entries {
                    let EntryExpr::MapEntry(entry) = &entry.expr else {
                        return None;
                    };
                    total += 1.0 + self.of(&entry.key)? + self.of(&entry.value)?;
                }
                total
            }
            Expr::Call(call) => self.of_call(call)?,
            Expr::Comprehension(comprehension) => self.of_macro(comprehension)?,
            Expr::Struct(_) => return None,
        };
        (size <= MAX_VALUE_BYTES).then_some(size)
    }

    fn sum(&mut self, expressions: &'e [IdedExpr]) -> Option<f64> {
        expressions.iter().map(|expression| self.of(expression)).sum()
    }

    fn of_call(&mut self, call: &'e CallExpr) -> Option<f64> {
        let target = match call.target.as_deref() {
            // This names a library, as in `base64.encode(x)`, and is no value.
            Some(IdedExpr {
                expr: Expr::Ident(name),
                ..
            }) if self.is_library(name) => 0.0,
            Some(target) => self.of(target)?,
            None => 0.0,
        };
        let arguments: Vec<f64> = call
            .args
            .iter()
            .map(|argument| self.of(argument))
            .collect::<Option<_>>()?;
        let total = target + arguments.iter().sum::<f64>();
        Some(match call.func_name.as_str() {
            operators::ADD | operators::INDEX | operators::OPT_INDEX | operators::OPT_SELECT => total,
            operators::CONDITIONAL | "orValue" | "lowerAscii" | "upperAscii" | "trim" | "substring" => total,
            "replace" | "join" => (target + 1.0) * (total - target + 1.0),
            // The format string can ask for any number of digits.
            "format" => f64::INFINITY,
            // Every other operator gives a number or a boolean.
            name if name.starts_with(['_', '!', '-', '@']) => 0.0,
            "size" | "int" | "double" | "contains" | "startsWith" | "endsWith" | "matches" => 0.0,
            // No other function, such as one that quotes or encodes, makes its input more than eight times as long.
            _ => 8.0 * total + 32.0,
        })
    }

    fn is_library(&self, name: &str) -> bool {
        ["base64", "sets", "strings", "optional"].contains(&name)
            && self.variables.iter().all(|(known, _)| *known != name)
    }

    /// The elements of a list add up to the list, but whatever else a step adds is added once for each element.
    fn of_macro(&mut self, comprehension: &'e ComprehensionExpr) -> Option<f64> {
        if self.depth == MAX_NESTED_MACROS {
            return None;
        }
        let range = self.of(&comprehension.iter_range)?;
        let without_elements = self.of_step(comprehension, 0.0)?;
        let with_elements = self.of_step(comprehension, range)?;
        Some(with_elements + without_elements * self.max_iterations)
    }

    fn of_step(&mut self, comprehension: &'e ComprehensionExpr, element_size: f64) -> Option<f64> {
        let outer_count = self.variables.len();
        self.variables.push((&comprehension.accu_var, 0.0));
        for name in comprehension.iter_var2.iter().chain([&comprehension.iter_var]) {
            self.variables.push((name, element_size));
        }
        self.depth += 1;
        let size = self.of(&comprehension.loop_step);
        self.depth -= 1;
        self.variables.truncate(outer_count);
        size
    }
}
