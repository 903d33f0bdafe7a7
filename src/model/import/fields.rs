//! Reads another tool's settings in a way that cannot overlook one.

use crate::base::text::plain;
use crate::base::{Json, json};

/// The settings that have not been read yet. Reading a setting removes it, so whatever is left has no equivalent.
pub struct Fields {
    unread: Json,
}

impl Fields {
    pub fn new(settings: &Json) -> Self {
        Self {
            unread: settings.clone(),
        }
    }

    /// Reads the value at a path such as `install.crds`. A value that is not set is null.
    pub fn take(&mut self, path: &str) -> Json {
        let keys: Vec<&str> = path.split('.').collect();
        json::remove(&mut self.unread, &keys).unwrap_or_default()
    }

    /// Returns the value at a path, and leaves it unread.
    pub fn peek(&self, path: &str) -> Json {
        path.split('.').fold(&self.unread, |value, key| &value[key]).clone()
    }

    /// Reads a scalar as text. Empty text counts as not set.
    pub fn text(&mut self, path: &str) -> Option<String> {
        let value = self.take(path);
        (!json::is_empty(&value)).then(|| plain(&value))
    }

    pub fn flag(&mut self, path: &str) -> bool {
        self.take(path) == true
    }

    pub fn list(&mut self, path: &str) -> Vec<Json> {
        match self.take(path) {
            Json::Array(items) => items,
            Json::Null => Vec::new(),
            other => vec![other],
        }
    }

    /// Reads a list of scalars.
    pub fn texts(&mut self, path: &str) -> Vec<String> {
        self.list(path).iter().map(plain).collect()
    }

    /// Reads each of `paths`, and returns those that were set.
    pub fn take_all(&mut self, paths: &[&str]) -> Vec<String> {
        let set_paths = paths.iter().filter(|path| !json::is_empty(&self.take(path)));
        set_paths.map(|path| (*path).to_owned()).collect()
    }

    /// Returns the path of each setting that was not read.
    pub fn unread(&self) -> Vec<String> {
        let mut paths = Vec::new();
        add_paths(&self.unread, "", 0, &mut paths);
        paths
    }
}

/// A setting that is nested deeper than this is named by its first keys.
const MAX_KEYS_IN_PATH: usize = 3;

fn add_paths(value: &Json, path: &str, depth: usize, paths: &mut Vec<String>) {
    if value.is_object() && depth < MAX_KEYS_IN_PATH {
        for (key, item) in json::entries(value) {
            let separator = if depth == 0 { "" } else { "." };
            add_paths(item, &format!("{path}{separator}{key}"), depth + 1, paths);
        }
    } else if !json::is_empty(value) {
        paths.push(path.to_owned());
    }
}
