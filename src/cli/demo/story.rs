//! What the page tells a visitor of the demo: what has happened, and what to try next. `demo.js` shows it.

use std::fs;
use std::path::Path;

use serde_json::json;

use super::{deployed_page, file_contains};
use crate::base::Json;

/// The environments that the demo itself declares. Any other has been launched by the visitor.
const OWN_ENVIRONMENTS: [&str; 4] = ["staging", "production", "wholesale", "pr-1"];

/// Returns the story. The deployed files in `files_root` show which of the things to try have been done.
pub fn story(files_root: &Path) -> Json {
    json!({
        "about": "The daemon and its Git repository are real. The forge and the registry are small stand-ins on this \
                  machine. The stand-in forge merges trueup's own pull requests a few seconds after their checks pass.",
        "happened": [
            {"text": "An edit to a frozen template was refused, and then rolled out as a new version.", "href": "#/versions"},
            {"text": "A file in `staging` was damaged by hand, and a drift check repaired it.", "href": "#/runs"},
            {"text": "Pull request 1 was opened, and got an environment of its own.", "href": "#/pulls/1"},
            {"text": "The tag `1.1.0` was pushed, and pull request 2 brought it to `staging`.", "href": "#/pulls/2"},
        ],
        "toTry": [
            {
                "title": "Approve a plan",
                "text": "`wholesale` is deployed only once a person has seen its plan.",
                "href": "#/environments/default/wholesale",
                "done": deployed_page(files_root, "wholesale").exists(),
            },
            {
                "title": "Promote a release",
                "text": "`1.1.0` has passed in `staging`, and can go to `production`.",
                "href": "#/releases",
                "done": file_contains(&deployed_page(files_root, "production"), "shop:1.1.0"),
            },
            {
                "title": "Launch a template",
                "text": "Fill in the form of Web shop, and get an environment of your own.",
                "href": "#/catalog",
                "done": has_launched(files_root),
            },
        ],
    })
}

fn has_launched(files_root: &Path) -> bool {
    let mut folders = fs::read_dir(files_root.join("default")).into_iter().flatten().flatten();
    folders.any(|folder| !OWN_ENVIRONMENTS.iter().any(|name| folder.file_name() == *name))
}
