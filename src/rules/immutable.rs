//! Decides whether new inputs must be refused because they change an immutable variable.

use crate::base::{Code, Diagnostic, Result};
use crate::model::plan::Inputs;

/// Fails if a variable that is immutable in either set of inputs would lose the value that was applied.
///
/// A variable may be removed if the new inputs no longer mark it immutable. A value that is not known yet is accepted.
pub fn check_immutable(applied: &Inputs, new: &Inputs) -> Result<()> {
    for (name, old_value) in applied.variables() {
        let is_violated = match new.variables().find(|(new_name, _)| *new_name == name) {
            Some((_, new_value)) => {
                let is_immutable = new.immutable.contains(name) || applied.immutable.contains(name);
                is_immutable && !new_value.has_unknown() && new_value.expose() != old_value.expose()
            }
            None => new.immutable.contains(name),
        };
        if is_violated {
            let message = format!("`{name}` is immutable, and its value has changed");
            return Err(Diagnostic::error(Code::ImmutableVariable, message)
                .help("restore the value; to change it, first apply a version that drops `immutable`"));
        }
    }
    Ok(())
}
