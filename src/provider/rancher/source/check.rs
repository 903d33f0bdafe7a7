//! Finds what Rancher would reject in a cluster template, or would accept and then be unable to use.
//!
//! The documents and pointers here are in the schema's spelling.

use std::collections::BTreeSet;

use super::schema::find_setting;
use super::secrets::{is_kubelet_credential, secret_strings};
use super::spelling::TemplateReader;
use crate::base::json::{children, items, text};
use crate::base::text::{pointer_segment, suggest};
use crate::base::{Code, Diagnostic, Json};
use crate::model::source::document_schema::child_schema;
use crate::model::source::is_unresolved;

const QUESTION_TYPES: [&str; 6] = ["string", "int", "boolean", "password", "multiline", "enum"];

/// The API's path of the setting for the Kubernetes version.
const VERSION_SETTING: &str = "rancherKubernetesEngineConfig.kubernetesVersion";

impl TemplateReader<'_> {
    fn report_invalid(&mut self, pointer: &str, message: impl Into<String>, help: &str) {
        self.report(pointer, Diagnostic::error(Code::InvalidValue, message).help(help));
    }

    /// Checks a template's members and revisions.
    pub fn check_template(&mut self, template: &Json) {
        for (index, member) in items(&template["members"]).iter().enumerate() {
            if member["userPrincipalId"].is_string() == member["groupPrincipalId"].is_string() {
                let help = "give one of `userPrincipalId` and `groupPrincipalId`";
                self.report_invalid(&format!("/members/{index}"), "a member is one user or one group", help);
            }
        }
        let mut names = BTreeSet::new();
        let mut has_default = false;
        for (index, revision) in items(&template["templateRevisions"]).iter().enumerate() {
            let pointer = format!("/templateRevisions/{index}");
            if let Some(name) = revision["name"].as_str()
                && !names.insert(name)
            {
                let message = "an earlier revision has this name";
                self.report_invalid(&format!("{pointer}/name"), message, "give each its own");
            }
            if revision["default"] == true {
                let default_pointer = format!("{pointer}/default");
                if has_default {
                    self.report_invalid(
                        &default_pointer,
                        "an earlier revision is the default already",
                        "keep one",
                    );
                } else if revision["enabled"] == false {
                    let message = "no cluster can be made from a disabled default";
                    self.report_invalid(&default_pointer, message, "enable it, or choose another");
                }
                has_default = true;
            }
            self.check_revision(revision, &pointer);
        }
    }

    /// Checks a revision's questions, and that it has a question for the Kubernetes version if it needs one.
    pub fn check_revision(&mut self, revision: &Json, pointer: &str) {
        let mut asked_settings = BTreeSet::new();
        for (index, question) in items(&revision["questions"]).iter().enumerate() {
            let question_pointer = format!("{pointer}/questions/{index}");
            for (index, subquestion) in items(&question["subquestions"]).iter().enumerate() {
                let subquestion_pointer = format!("{question_pointer}/subquestions/{index}");
                self.check_question(subquestion, &subquestion_pointer, &mut asked_settings);
            }
            self.check_question(question, &question_pointer, &mut asked_settings);
        }
        let version = text(&revision["clusterConfig"]["rkeConfig"]["kubernetesVersion"]);
        if version.ends_with(".x") && !asked_settings.contains(VERSION_SETTING) {
            let version_pointer = format!("{pointer}/clusterConfig/rkeConfig/kubernetesVersion");
            let help = format!("add a question whose `variable` is `{VERSION_SETTING}`");
            self.report_invalid(&version_pointer, "a version that ends in `.x` needs a question", &help);
        }
    }

    /// Checks one question, and adds the API's path of its setting to `asked_settings`.
    fn check_question(&mut self, question: &Json, pointer: &str, asked_settings: &mut BTreeSet<String>) {
        let Some(variable) = question["variable"]
            .as_str()
            .filter(|variable| !is_unresolved(variable))
        else {
            return;
        };
        let question_type = question["type"].as_str().unwrap_or("string");
        if !QUESTION_TYPES.contains(&question_type) && !is_unresolved(question_type) {
            let message = format!("a question has no type `{question_type}`");
            let help = suggest(question_type, QUESTION_TYPES, "choose one");
            self.report_invalid(&format!("{pointer}/type"), message, &help);
        }
        let setting = match find_setting(variable) {
            Ok(setting) => setting,
            Err(help) => {
                let message = format!("`{variable}` is not a setting of a cluster");
                let error = Diagnostic::error(Code::UnknownReference, message).help(help);
                self.report(&format!("{pointer}/variable"), error);
                return;
            }
        };
        let setting_type = text(&setting.schema["type"]);
        if matches!(
            (question_type, setting_type),
            ("int", "boolean") | ("boolean", "integer" | "string")
        ) {
            let message = format!("`{variable}` is of type {setting_type}, and the question of type {question_type}");
            self.report_invalid(&format!("{pointer}/type"), message, "correct the question's `type`");
        } else if let Some(requirement) = unmet_requirement(text(&question["default"]), question_type, setting_type) {
            let message = format!("this default must be {requirement}");
            self.report_invalid(&format!("{pointer}/default"), message, "correct it");
        }
        if !asked_settings.insert(setting.api_path) {
            let message = "an earlier question names this setting";
            self.report_invalid(&format!("{pointer}/variable"), message, "keep one");
        }
    }

    /// Warns of each credential in a committed file that is neither an expression nor encrypted.
    pub fn warn_of_plaintext_credentials(&mut self, schema: &Json, value: &Json, pointer: &str) {
        let is_credential = schema["x-secret"] == true
            || (pointer.contains("/kubelet/extraEnvs/") && is_kubelet_credential(text(value)));
        if is_credential && secret_strings(value).iter().any(|secret| !is_unresolved(secret)) {
            let warning = Diagnostic::warning(Code::SecretExposed, "this credential is in Git in the clear");
            self.report(
                pointer,
                warning.help("write `$(secret.NAME)$`, or encrypt it with SOPS"),
            );
        } else if schema.is_object() {
            for (key, child) in children(value) {
                let child_pointer = format!("{pointer}/{}", pointer_segment(&key));
                self.warn_of_plaintext_credentials(child_schema(schema, &key), child, &child_pointer);
            }
        }
    }
}

/// Returns the words that complete "must be …" if a question's default does not fit its type or its setting's type.
fn unmet_requirement(default: &str, question_type: &str, setting_type: &str) -> Option<&'static str> {
    if default.is_empty() || is_unresolved(default) {
        return None;
    }
    match (question_type, setting_type) {
        ("int", _) | (_, "integer") => default.parse::<i64>().is_err().then_some("a whole number"),
        ("boolean", _) | (_, "boolean") => default.parse::<bool>().is_err().then_some("true or false"),
        _ => None,
    }
}
