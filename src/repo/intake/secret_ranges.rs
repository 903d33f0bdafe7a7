//! Finds the parts of a YAML file that may be secret, so that an excerpt of the file can mask them.
//!
//! The file has an error, or nothing would be quoted from it. The search therefore does not rely on a valid structure,
//! and prefers masking too much to masking too little.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::base::text::nearest;
use crate::base::yaml::Node;
use crate::provider::is_credential;

/// The keys whose values are always credentials.
const CREDENTIAL_KEYS: [&str; 7] = [
    "credentials",
    "imagePullCredentials",
    "kubeConfig",
    "headers",
    "status",
    "stringData",
    "literals",
];

/// The endings that mark a name in a Heat or Rancher file as the name of a credential.
const CREDENTIAL_SUFFIXES: [&str; 6] = ["password", "pass", "secret", "token", "key", "cloudconfig"];

/// The keys of a sensitive mapping whose values may be shown. All others are masked, because a misspelt `value` key
/// still has the secret as its value.
const HARMLESS_KEYS: [&str; 9] = [
    "name",
    "key",
    "valueType",
    "options",
    "sensitive",
    "apiVersion",
    "kind",
    "metadata",
    "type",
];

/// Returns the byte ranges that may be secret, ordered by their start.
pub fn find_secret_ranges(documents: &[Node], sensitive_names: &BTreeSet<String>) -> Vec<Range<usize>> {
    let mut finder = SecretFinder {
        sensitive_names,
        ranges: Vec::new(),
    };
    for document in documents {
        finder.search(document);
        // A document without `apiVersion` is neither a spec nor a manifest, so it may be a Heat or Rancher file.
        if document.get("apiVersion").is_none() {
            let may_be_environment_file = document.get("heat_template_version").is_none();
            finder.search_template(document, may_be_environment_file);
        }
    }
    finder.ranges.sort_by_key(|range| range.start);
    finder.ranges
}

struct SecretFinder<'a> {
    sensitive_names: &'a BTreeSet<String>,
    ranges: Vec<Range<usize>>,
}

impl SecretFinder<'_> {
    /// Adds every value in `node`, except expressions and `sealed://` references, which only point to a secret.
    fn add_all_values(&mut self, node: &Node) {
        if let Some(text) = node.text()
            && !text.starts_with("$(")
            && !text.starts_with("sealed://")
        {
            self.ranges.push(node.bytes.clone());
        }
        for item in node.items() {
            self.add_all_values(item);
        }
        for (_, value) in node.entries() {
            self.add_all_values(value);
        }
    }

    /// Searches by the rules for specs and Kubernetes manifests.
    fn search(&mut self, node: &Node) {
        for item in node.items() {
            self.search(item);
        }
        let is_sensitive = self.is_sensitive_mapping(node);
        for (key, value) in node.entries() {
            let key = key.text().unwrap_or_default();
            // The allowed values of a sensitive variable include its actual value.
            let may_list_secret = key.starts_with("restricted") && !self.sensitive_names.is_empty();
            if (is_sensitive && !HARMLESS_KEYS.contains(&key)) || may_list_secret || CREDENTIAL_KEYS.contains(&key) {
                self.add_all_values(value);
            } else {
                self.search(value);
            }
        }
    }

    /// Returns whether a mapping is a sensitive variable, a variable that sets one, or a Kubernetes Secret.
    fn is_sensitive_mapping(&self, node: &Node) -> bool {
        let has_sensitive_name = ["name", "key"]
            .iter()
            .filter_map(|key| node.text_at(key))
            .any(|name| self.sensitive_names.contains(name));
        has_sensitive_name
            || node
                .get("options")
                .is_some_and(|options| self.selects_sensitive_variable(options))
            || node.text_at("kind") == Some("Secret")
    }

    /// Returns whether a variable's `options` have a selector that ends in the name of a sensitive variable.
    fn selects_sensitive_variable(&self, options: &Node) -> bool {
        [Some(options), options.get("override")]
            .into_iter()
            .flatten()
            .filter_map(|mapping| mapping.get("selectors"))
            .flat_map(Node::items)
            .filter_map(|selector| selector.text()?.rsplit('.').next())
            .any(|name| self.sensitive_names.contains(name))
    }

    /// Searches by the rules for Heat and Rancher files.
    ///
    /// A Heat environment file does not say which of its parameters are hidden, so all of them are masked if `node` may
    /// be the top of such a file.
    fn search_template(&mut self, node: &Node, may_be_environment_file: bool) {
        if node.text().is_some_and(is_credential) {
            self.ranges.push(node.bytes.clone());
        }
        for item in node.items() {
            self.search_template(item, false);
        }
        let is_hidden_parameter =
            node.get("hidden").is_some() || node.text_at("variable").is_some_and(is_credential_name);
        for (key, value) in node.entries() {
            let Some(key) = key.text() else { continue };
            let is_secret = (is_hidden_parameter && ["default", "constraints"].contains(&key))
                || (may_be_environment_file && key.starts_with("parameter"))
                || (value.text().is_some() && (is_credential_name(key) || self.sensitive_names.contains(key)));
            if is_secret {
                self.add_all_values(value);
            } else {
                self.search_template(value, false);
            }
        }
    }
}

/// Returns whether a name looks like the name of a credential, allowing for a misspelling of the commonest names.
fn is_credential_name(name: &str) -> bool {
    let name = name.to_lowercase().replace(['_', '-'], "");
    CREDENTIAL_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
        || nearest(&name, ["password", "secretkey"]).is_some()
}
