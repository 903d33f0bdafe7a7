//! What Rancher would refuse in a cluster template, or take and then not be able to use.

use std::collections::BTreeSet;

use super::read::{Speller, api_name, property};
use crate::base::json::{children, entries, items, text};
use crate::base::text::{pointer_segment, suggest};
use crate::base::{Diagnostic, Json};
use crate::source::conform::inner;
use crate::source::stands_in;

const QUESTION_TYPES: [&str; 6] = ["string", "int", "boolean", "password", "multiline", "enum"];
const VERSION: &str = "rancherKubernetesEngineConfig.kubernetesVersion";

/// A question's path as the API spells it, and the schema of its field. The error is a hint.
pub fn field<'s>(config: &'s Json, variable: &str) -> Result<(String, &'s Json), String> {
    let (mut schema, mut path, mut steps) = (config, Vec::<String>::new(), variable.split('.'));
    while let Some(step) = steps.next() {
        if schema["x-keyed-by"].is_string() || (schema["type"] == "object" && !schema["properties"].is_object()) {
            // A key of the user's own may have dots in it.
            let rest: Vec<&str> = [step].into_iter().chain(steps).collect();
            let last = rest.last().and_then(|last| property(&schema["items"], last)).filter(|_| rest.len() > 1);
            let (key, own) =
                last.map_or((None, &schema["additionalProperties"]), |(name, own)| (Some(api_name(name, own)), own));
            path.extend(rest[..rest.len() - usize::from(key.is_some())].iter().copied().chain(key).map(str::to_owned));
            return Ok((path.join("."), own));
        }
        let (name, index) = step.split_once('[').map_or((step, None), |(name, index)| (name, Some(index)));
        let known: Vec<&str> = entries(&schema["properties"]).map(|(name, _)| name.as_str()).collect();
        let (name, own) = property(schema, name)
            .filter(|(_, own)| own["x-ignored"] != true)
            .ok_or_else(|| suggest(name, known.iter().copied(), "name a setting in `clusterConfig`"))?;
        let is_index = |index: &str| index.strip_suffix(']').is_some_and(|digits| digits.parse::<u32>().is_ok());
        match index {
            Some(index) if own["type"] != "array" || !is_index(index) => {
                return Err("only a list takes an index, as in `[0]`".into());
            }
            Some(index) => (schema, _) = (&own["items"], path.push(format!("{}[{index}", api_name(name, own)))),
            None => (schema, _) = (own, path.push(api_name(name, own).to_owned())),
        }
    }
    if schema["properties"].is_object() {
        Err("name one setting, and not a group of them".into())
    } else {
        Ok((path.join("."), schema))
    }
}

impl Speller<'_> {
    fn invalid(&mut self, at: &str, message: impl Into<String>, help: &str) {
        self.report(at, Diagnostic::error("invalid-value", message).help(help));
    }

    pub fn check_template(&mut self, template: &Json, config: &Json) {
        for (index, member) in items(&template["members"]).iter().enumerate() {
            if member["userPrincipalId"].is_string() == member["groupPrincipalId"].is_string() {
                let help = "give one of `userPrincipalId` and `groupPrincipalId`";
                self.invalid(&format!("/members/{index}"), "a member is one user or one group", help);
            }
        }
        let (mut names, mut has_default) = (BTreeSet::new(), false);
        for (index, revision) in items(&template["templateRevisions"]).iter().enumerate() {
            let at = format!("/templateRevisions/{index}");
            if revision["name"].as_str().is_some_and(|name| !names.insert(name)) {
                self.invalid(&format!("{at}/name"), "an earlier revision has this name", "give each its own");
            }
            if revision["default"] == true && std::mem::replace(&mut has_default, true) {
                self.invalid(&format!("{at}/default"), "an earlier revision is the default already", "keep one");
            } else if revision["default"] == true && revision["enabled"] == false {
                self.invalid(
                    &format!("{at}/default"),
                    "no cluster can be made from a disabled default",
                    "enable it, or choose another",
                );
            }
            self.check_revision(revision, config, &at);
        }
    }

    pub fn check_revision(&mut self, revision: &Json, config: &Json, at: &str) {
        let mut asked = BTreeSet::new();
        for (index, question) in items(&revision["questions"]).iter().enumerate() {
            let at = format!("{at}/questions/{index}");
            let inner = items(&question["subquestions"]).iter().enumerate();
            for (question, at) in
                inner.map(|(index, one)| (one, format!("{at}/subquestions/{index}"))).chain([(question, at.clone())])
            {
                if self.check_question(question, config, &at).is_some_and(|path| !asked.insert(path)) {
                    self.invalid(&format!("{at}/variable"), "an earlier question names this setting", "keep one");
                }
            }
        }
        let version = text(&revision["clusterConfig"]["rkeConfig"]["kubernetesVersion"]);
        if version.ends_with(".x") && !asked.contains(VERSION) {
            let help = format!("add a question whose `variable` is `{VERSION}`");
            self.invalid(
                &format!("{at}/clusterConfig/rkeConfig/kubernetesVersion"),
                "a version that ends in `.x` needs a question",
                &help,
            );
        }
    }

    /// Returns its path.
    fn check_question(&mut self, question: &Json, config: &Json, at: &str) -> Option<String> {
        let variable = question["variable"].as_str().filter(|variable| !stands_in(variable))?;
        let (kind, default) = (question["type"].as_str().unwrap_or("string"), text(&question["default"]));
        if !QUESTION_TYPES.contains(&kind) && !stands_in(kind) {
            self.invalid(
                &format!("{at}/type"),
                format!("a question has no type `{kind}`"),
                &suggest(kind, QUESTION_TYPES, "choose one"),
            );
        }
        let (path, schema) = field(config, variable)
            .map_err(|help| {
                let error = Diagnostic::error("unknown-reference", format!("`{variable}` is no setting of a cluster"));
                self.report(&format!("{at}/variable"), error.help(help));
            })
            .ok()?;
        let wanted = match (kind, text(&schema["type"])) {
            ("int", "boolean") | ("boolean", "integer" | "string") => {
                let message =
                    format!("`{variable}` is of type {}, and the question of type {kind}", text(&schema["type"]));
                self.invalid(&format!("{at}/type"), message, "correct the question's `type`");
                None
            }
            _ if default.is_empty() || stands_in(default) => None,
            ("int", _) | (_, "integer") => default.parse::<i64>().is_err().then_some("a whole number"),
            ("boolean", _) | (_, "boolean") => default.parse::<bool>().is_err().then_some("true or false"),
            _ => None,
        };
        wanted.into_iter().for_each(|wanted| {
            self.invalid(&format!("{at}/default"), format!("this default must be {wanted}"), "correct it")
        });
        Some(path)
    }

    /// For a file as it is committed.
    pub fn warn_of_credentials(&mut self, schema: &Json, json: &Json, at: &str) {
        let is_secret =
            schema["x-secret"] == true || (at.contains("/kubelet/extraEnvs/") && super::is_kubelet_key(text(json)));
        if is_secret && super::secret_texts(json).iter().any(|secret| !stands_in(secret)) {
            let warning = Diagnostic::warning("secret-exposed", "this credential is in Git in the clear");
            self.report(at, warning.help("write `$(secret.NAME)$`, or encrypt it with SOPS"));
        } else if schema.is_object() {
            for (key, item) in children(json) {
                self.warn_of_credentials(inner(schema, &key), item, &format!("{at}/{}", pointer_segment(&key)));
            }
        }
    }
}
