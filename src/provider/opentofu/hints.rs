//! Suggests what to do about an error that the program reports. Most errors come from a cloud's API, and get no hint.

use crate::base::Json;

/// The beginnings of the summaries of errors that the program finds in a module's code or variables.
const MODULE_ERROR_PREFIXES: [&str; 18] = [
    "Argument or block definition required",
    "Call to unknown function",
    "Cycle",
    "Duplicate ",
    "Error in function call",
    "Incorrect attribute value type",
    "Invalid count argument",
    "Invalid expression",
    "Invalid for_each argument",
    "Invalid function argument",
    "Invalid index",
    "Invalid reference",
    "Invalid value for input variable",
    "Invalid value for variable",
    "Missing required argument",
    "No value for required variable",
    "Reference to undeclared",
    "Unsupported ",
];

/// Returns whether an error says that another process has the state's lock. A lock file that the program may not open
/// gives a similar message, but waiting would not help there.
pub fn is_state_locked(message: &str) -> bool {
    message.contains("acquiring the state lock") && !message.contains("permission denied")
}

/// Returns a hint for the error with the text `message`. `diagnostic` is the program's JSON for that error, or null.
pub fn for_error(message: &str, diagnostic: &Json) -> Option<&'static str> {
    let mentions = |words: &str| message.contains(words);
    let summary = diagnostic["summary"].as_str().unwrap_or(message);
    let is_about_file = ["open /", "mkdir /", "stat /", "create /"].into_iter().any(mentions);
    let hint = if is_state_locked(message) {
        "another run holds the lock, and it is never broken for you"
    } else if mentions("permission denied") && is_about_file {
        "a program cannot open trueup's own files, or add any to a folder above them; see SECURITY.md"
    } else if mentions("too many levels of symbolic links") || mentions("failed to stat") {
        "it may be a Git LFS pointer, a submodule, or a symlink that leaves the repository; commit the file itself"
    } else if mentions("Unsupported OpenTofu Core version") || mentions("Unsupported Terraform Core version") {
        "change `required_version`, or ask the operator to list a program that fits under `programs`"
    } else if mentions("could not read Username") || mentions("Permission denied (publickey") {
        "ask the operator to list the module's repository under `repositories`, with its credentials"
    } else if MODULE_ERROR_PREFIXES.iter().any(|prefix| summary.starts_with(prefix)) {
        "correct the module or its variables"
    } else {
        return None;
    };
    Some(hint)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recognised_error_gets_its_hint() {
        let cases = [
            ("Reference to undeclared input variable: …", "correct the module"),
            ("Error acquiring the state lock: …", "another run"),
            (
                "Create local file error: open /var/lib/trueup/x: permission denied",
                "a program cannot",
            ),
            ("Unsupported OpenTofu Core version", "change `required_version`"),
        ];
        for (message, hint_prefix) in cases {
            let hint = for_error(message, &Json::Null);
            assert!(hint.is_some_and(|hint| hint.starts_with(hint_prefix)), "{message}");
        }
    }

    #[test]
    fn an_error_from_a_service_or_a_provisioner_gets_no_hint() {
        let messages = [
            "creating EC2 Instance: VcpuLimitExceeded",
            "No valid credential sources found",
            "error reading from Vault: Code: 403. permission denied",
            "local-exec provisioner error: bind: address already in use",
        ];
        for message in messages {
            assert_eq!(for_error(message, &Json::Null), None, "{message}");
        }
    }
}
