//! Keeps the current time out of a plan's fingerprints.
//!
//! A module that calls `plantimestamp()` makes a different plan every time, so no approval would ever match the next
//! plan. Such a module first gets a trial plan in which each call is replaced by a fixed time. The trial's values are
//! fingerprinted, while the real plan is shown and applied.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

use super::command::{Tofu, Trial};
use super::setup;
use crate::base::json::{items, text};
use crate::base::{Json, RepoPath};
use crate::infra::exec::read_regular_file;
use crate::model::plan::{Inputs, Stop};
use crate::model::source::is_module_code;

const FIXED_TIME: &str = "2001-02-03T04:05:06Z";

static PLANTIMESTAMP_CALL: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\b(core::)?plantimestamp\(\s*\)").expect("a fixed pattern"));

/// A file in the workspace that calls `plantimestamp()`.
struct CallingFile {
    path: RepoPath,
    content: String,
    mode: u32,
}

/// Returns the JSON of the plan that the module makes at a fixed time. Returns `None` if the module does not call
/// `plantimestamp()`, or if its plan fails at that time.
pub async fn plan_at_fixed_time(tofu: &Tofu, inputs: &Inputs, flags: &[String]) -> Result<Option<Json>, Stop> {
    let files = find_calling_files(tofu, inputs);
    if files.is_empty() {
        return Ok(None);
    }
    for file in &files {
        // In a JSON file the call is inside a string, where a quote must be escaped.
        let quote = if file.path.name().ends_with(".json") {
            "\\\""
        } else {
            "\""
        };
        let patched = PLANTIMESTAMP_CALL.replace_all(&file.content, format!("({quote}{FIXED_TIME}{quote})"));
        tofu.workspace
            .write_source_with_mode(&file.path, patched.as_bytes(), file.mode)?;
    }
    let trial = tofu.trial_plan(flags, &setup::declared_variables(inputs)).await;
    // The files are restored even if the trial has failed.
    for file in &files {
        tofu.workspace
            .write_source_with_mode(&file.path, file.content.as_bytes(), file.mode)?;
    }
    match trial? {
        Trial::Planned(plan) => Ok(Some(plan)),
        Trial::Failed(_) => Ok(None),
    }
}

/// Searches the module's known files, and the modules that `init` has downloaded, for calls of `plantimestamp()`.
fn find_calling_files(tofu: &Tofu, inputs: &Inputs) -> Vec<CallingFile> {
    let checkout_root = tofu.workspace.source_path(&RepoPath::root());
    let downloads_dir = tofu.workspace.source_path(&tofu.module_dir).join(".terraform/modules");
    let downloads = ignore::WalkBuilder::new(downloads_dir).standard_filters(false).build();
    let mut files: Vec<PathBuf> = downloads.flatten().map(ignore::DirEntry::into_path).collect();
    files.extend(inputs.source.files.keys().map(|path| tofu.workspace.source_path(path)));
    let max_bytes = tofu.cx.tools.config.limits.source_bytes as u64;
    files
        .iter()
        .filter_map(|file| read_if_calling(file, &checkout_root, max_bytes))
        .collect()
}

/// Reads `file` if it is code or a template that calls `plantimestamp()`.
fn read_if_calling(file: &Path, checkout_root: &Path, max_bytes: u64) -> Option<CallingFile> {
    let path = RepoPath::parse(file.strip_prefix(checkout_root).ok()?.to_str()?).ok()?;
    if !is_module_code(path.name()) && !path.name().ends_with("tpl") {
        return None;
    }
    let content = String::from_utf8(read_regular_file(file, max_bytes)?).ok()?;
    if !PLANTIMESTAMP_CALL.is_match(&content) {
        return None;
    }
    let mode = file.metadata().ok()?.permissions().mode() & 0o777;
    Some(CallingFile { path, content, mode })
}

/// Gives a plan's new values as they would be at `FIXED_TIME`.
pub struct TimelessValues<'a> {
    /// The time at which the real plan was made.
    timestamp: &'a str,
    /// The trial plan at the fixed time, or null if there is none.
    at_fixed_time: &'a Json,
}

impl<'a> TimelessValues<'a> {
    /// Prepares to read the values of `plan`. Without a trial plan in `at_fixed_time`, the time can be removed only
    /// from values that contain it verbatim.
    pub fn new(plan: &'a Json, at_fixed_time: Option<&'a Json>) -> Self {
        Self {
            timestamp: text(&plan["timestamp"]),
            at_fixed_time: at_fixed_time.unwrap_or(&Json::Null),
        }
    }

    /// Returns the new attributes of an entry of the plan's `resource_changes`.
    pub fn of_resource(&self, resource: &Json) -> Json {
        let in_trial = items(&self.at_fixed_time["resource_changes"])
            .iter()
            .find(|in_trial| in_trial["address"] == resource["address"] && in_trial["deposed"] == resource["deposed"]);
        match in_trial {
            Some(in_trial) => in_trial["change"]["after"].clone(),
            None => self.replace_timestamp(&resource["change"]["after"]),
        }
    }

    /// Returns the new value of an entry of the plan's `output_changes`.
    pub fn of_output(&self, name: &str, change: &Json) -> Json {
        match self.at_fixed_time["output_changes"].get(name) {
            Some(in_trial) => in_trial["after"].clone(),
            None => self.replace_timestamp(&change["after"]),
        }
    }

    fn replace_timestamp(&self, value: &Json) -> Json {
        match value {
            Json::String(text) if !self.timestamp.is_empty() => text.replace(self.timestamp, FIXED_TIME).into(),
            Json::Array(elements) => elements.iter().map(|element| self.replace_timestamp(element)).collect(),
            Json::Object(attributes) => attributes
                .iter()
                .map(|(key, attribute)| (key.clone(), self.replace_timestamp(attribute)))
                .collect(),
            _ => value.clone(),
        }
    }
}
