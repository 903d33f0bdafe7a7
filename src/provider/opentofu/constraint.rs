//! Evaluates version constraints in the syntax of a module's `required_version`.

/// Returns whether `version` meets every comma-separated condition in `constraint`. A version or a condition that
/// cannot be parsed is allowed, which leaves the decision to the program.
pub fn allows(constraint: &str, version: &str) -> bool {
    let Some(version) = parse_version(version) else {
        return true;
    };
    constraint
        .split(',')
        .all(|condition| meets_condition(version, condition.trim()))
}

fn meets_condition(version: [u64; 3], condition: &str) -> bool {
    let operator_length = condition.find(|c| !"=!<>~".contains(c)).unwrap_or(0);
    let (operator, bound_text) = condition.split_at(operator_length);
    let Some(bound) = parse_version(bound_text) else {
        return true;
    };
    match operator {
        "" | "=" => version == bound,
        "!=" => version != bound,
        ">" => version > bound,
        ">=" => version >= bound,
        "<" => version < bound,
        "<=" => version <= bound,
        "~>" => {
            // Only the last number that is written may increase: `~> 1.6` allows 1.7, and `~> 1.6.0` does not.
            let fixed_parts = bound_text.matches('.').count().min(2);
            version >= bound && version[..fixed_parts] == bound[..fixed_parts]
        }
        _ => true,
    }
}

/// Returns the major, minor and patch numbers, with 0 for any that is missing. A pre-release counts as its release, as
/// it does in the program's own check.
fn parse_version(version: &str) -> Option<[u64; 3]> {
    let release = version.trim().trim_start_matches('v').split(['-', '+']).next()?;
    let mut numbers = [0; 3];
    for (number, part) in numbers.iter_mut().zip(release.split('.')) {
        *number = part.parse().ok()?;
    }
    Some(numbers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_operator_has_the_same_meaning_as_in_required_version() {
        let allowing = [
            "1.7.2",
            "= 1.7.2",
            ">= 1.6, < 2",
            "~> 1.6",
            "~>1.7.0",
            "~> 1",
            "!= 1.7",
            "<= v1.7.2",
            "soon",
        ];
        for constraint in allowing {
            assert!(allows(constraint, "1.7.2"), "{constraint}");
        }
        let refusing = [
            "1.7",
            "> 1.7.2",
            ">= 1.10",
            ">= 1.6, < 1.7",
            "~> 1.6.0",
            "~> 1.8",
            "~> 0.15",
            "!= 1.7.2",
        ];
        for constraint in refusing {
            assert!(!allows(constraint, "1.7.2"), "{constraint}");
        }
    }
}
