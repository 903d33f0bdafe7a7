//! Reads the user's requests in `helm.renew`, and checks that a renewal of generated values can take effect.

use std::collections::BTreeSet;

use crate::base::text::{list, wildcard};
use crate::base::{Code, Diagnostic, Json, Result};
use crate::model::spec::{KubernetesOptions, Labels};
use crate::provider::kubernetes::hooks;
use crate::provider::kubernetes::render::object_id;

/// Returns the patterns of `helm.renew` that are new in `current`, or whose text differs from that in `earlier`.
pub fn requested_patterns<'a>(current: &'a Labels, earlier: &Labels) -> Vec<&'a String> {
    current
        .keys()
        .filter(|pattern| earlier.get(*pattern) != current.get(*pattern))
        .collect()
}

/// Refuses an upgrade in which generated values change both in an install hook and in an object that is applied.
///
/// An upgrade does not apply an install hook again, so the hook's copy of a value would no longer match the others.
pub fn refuse_renewal_in_install_hook(
    objects: &[Json],
    renewed_indexes: &BTreeSet<usize>,
    options: &KubernetesOptions,
) -> Result<()> {
    let (install_hooks, applied_objects): (Vec<&Json>, Vec<&Json>) = renewed_indexes
        .iter()
        .map(|&index| &objects[index])
        .partition(|object| runs_only_at_install(object));
    let (Some(hook), Some(applied)) = (install_hooks.first(), applied_objects.first()) else {
        return Ok(());
    };
    let hook = object_id(hook, options);
    let applied = object_id(applied, options);
    let message = format!("a generated value would change in {applied} but not in {hook}, which is an install hook");
    Err(Diagnostic::error(Code::Helm, message).help("give the value in `helm.values`, or run the hook at upgrades too"))
}

fn runs_only_at_install(object: &Json) -> bool {
    hooks::events(object).is_some_and(|events| events.iter().all(|event| event.ends_with("-install")))
}

/// Returns a warning for each pattern that matches the name of no generated value.
pub fn unused_pattern_warnings(patterns: &[&String], value_names: &BTreeSet<String>) -> Vec<Diagnostic> {
    let mut warnings = Vec::new();
    for pattern in patterns {
        if value_names.iter().any(|name| wildcard(pattern, name)) {
            continue;
        }
        let message = format!("`helm.renew` names `{pattern}`, which is no generated value");
        let help = if value_names.is_empty() {
            "the chart generates nothing now; a value that it reads back with `lookup` is renewed in the cluster"
                .to_owned()
        } else {
            format!("the generated values are {}", list(value_names, 20))
        };
        warnings.push(Diagnostic::warning(Code::UnusedRenewal, message).help(help));
    }
    warnings
}
