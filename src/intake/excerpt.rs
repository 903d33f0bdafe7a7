//! Gives diagnostics their line and source line. A source line is output too, so secrets in it are masked.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use crate::base::text::{clip, nearest};
use crate::base::{BlobId, Blobs, Diagnostic, Limits, MASK};
use crate::source::rancher::is_kubelet_key;
use crate::yaml::{self, Node};

const EXCERPT_CHARS: usize = 200;

/// Keys whose values are always credentials.
const CREDENTIALS: [&str; 7] =
    ["credentials", "imagePullCredentials", "kubeConfig", "headers", "status", "stringData", "literals"];

const CREDENTIAL_ENDINGS: [&str; 6] = ["password", "pass", "secret", "token", "key", "cloudconfig"];

pub struct Locator {
    blobs: Arc<dyn Blobs>,
    /// Names of variables that some level marks sensitive.
    sensitive: BTreeSet<String>,
    limits: Limits,
    files: HashMap<BlobId, Option<File>>,
}

struct File {
    text: String,
    /// `None` if it does not parse.
    documents: Option<Vec<Node>>,
    secrets: Vec<Range<usize>>,
}

impl Locator {
    pub fn new(blobs: Arc<dyn Blobs>, sensitive: BTreeSet<String>, limits: Limits) -> Self {
        Self { blobs, sensitive, limits, files: HashMap::new() }
    }

    /// Also sorts them, and drops repeats.
    pub fn locate(&mut self, diagnostics: &mut Vec<Diagnostic>) {
        diagnostics.sort();
        diagnostics.dedup();
        diagnostics.iter_mut().for_each(|diagnostic| self.locate_one(diagnostic));
        diagnostics.sort();
        diagnostics.dedup();
    }

    fn locate_one(&mut self, diagnostic: &mut Diagnostic) {
        let Some(anchor) = diagnostic.anchor.take() else { return };
        let blob = anchor.origin.blob;
        if !self.files.contains_key(&blob) {
            self.files.insert(blob, self.read(blob));
        }
        let Some(file) = &self.files[&blob] else { return };
        let document = file.documents.as_ref().and_then(|all| all.get(anchor.origin.document));
        if let Some(at) =
            document.filter(|_| diagnostic.line.is_none()).map(|document| document.locate(&anchor.pointer))
        {
            (diagnostic.line, diagnostic.column) = (Some(at.line), Some(at.column));
        }
        diagnostic.excerpt = diagnostic.line.and_then(|line| self.line(file, line, usize::MAX));
        let before = diagnostic
            .line
            .zip(diagnostic.column)
            .and_then(|(line, column)| self.line(file, line, column.saturating_sub(1)));
        diagnostic.caret = before.map(|before| before.chars().count() + 1);
    }

    fn read(&self, blob: BlobId) -> Option<File> {
        self.blobs.size(blob).ok().filter(|size| *size <= self.limits.spec_file_bytes)?;
        let bytes = self.blobs.read(blob).ok()?;
        let text = yaml::decode(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes)).into_owned();
        let documents = yaml::parse(&text, &self.limits).ok();
        let mut secrets = Vec::new();
        for document in documents.iter().flatten() {
            self.find_secrets(document, false, &mut secrets);
            if document.get("apiVersion").is_none() {
                self.find_in_template(document, document.get("heat_template_version").is_none(), &mut secrets);
            }
        }
        secrets.sort_by_key(|range| range.start);
        Some(File { text, documents, secrets })
    }

    fn find_secrets(&self, node: &Node, is_secret: bool, found: &mut Vec<Range<usize>>) {
        if is_secret && node.text().is_some_and(|text| !text.starts_with("$(") && !text.starts_with("sealed://")) {
            found.push(node.bytes.clone());
        }
        node.items().iter().for_each(|item| self.find_secrets(item, is_secret, found));
        let is_marked =
            ["name", "key"].iter().filter_map(|key| node.text_at(key)).any(|name| self.sensitive.contains(name))
                || node.get("options").is_some_and(|options| self.selects_sensitive(options))
                || node.text_at("kind") == Some("Secret");
        for (key, value) in node.entries() {
            let key = key.text().unwrap_or_default();
            // A misspelt `value` is still the value, so only the keys that are known to be harmless are shown.
            let harmless =
                ["name", "key", "valueType", "options", "sensitive", "apiVersion", "kind", "metadata", "type"]
                    .contains(&key);
            let lists_choices = key.starts_with("restricted") && !self.sensitive.is_empty();
            self.find_secrets(
                value,
                is_secret || (is_marked && !harmless) || lists_choices || CREDENTIALS.contains(&key),
                found,
            );
        }
    }

    /// In Heat's and Rancher's files. An environment file does not say which of its `parameters` are hidden.
    fn find_in_template(&self, node: &Node, gives_parameters: bool, found: &mut Vec<Range<usize>>) {
        let is_named = |name: &str| {
            let name = name.to_lowercase().replace(['_', '-'], "");
            CREDENTIAL_ENDINGS.iter().any(|ending| name.ends_with(ending))
                || nearest(&name, ["password", "secretkey"]).is_some()
        };
        let is_hidden = node.get("hidden").is_some() || node.text_at("variable").is_some_and(is_named);
        found.extend(node.text().filter(|text| is_kubelet_key(text)).map(|_| node.bytes.clone()));
        node.items().iter().for_each(|item| self.find_in_template(item, false, found));
        for (key, value) in node.entries().iter().filter_map(|(key, value)| Some((key.text()?, value))) {
            let is_secret = (is_hidden && ["default", "constraints"].contains(&key))
                || (gives_parameters && key.starts_with("parameter"))
                || (value.text().is_some() && (is_named(key) || self.sensitive.contains(key)));
            if is_secret { self.find_secrets(value, true, found) } else { self.find_in_template(value, false, found) }
        }
    }

    fn selects_sensitive(&self, options: &Node) -> bool {
        let selectors =
            [Some(options), options.get("override")].into_iter().flatten().filter_map(|holder| holder.get("selectors"));
        selectors
            .flat_map(Node::items)
            .filter_map(|selector| selector.text()?.rsplit('.').next())
            .any(|name| self.sensitive.contains(name))
    }

    /// The first `length` characters of a line, masked.
    fn line(&self, file: &File, number: usize, length: usize) -> Option<String> {
        let start: usize = file.text.split_inclusive('\n').take(number.checked_sub(1)?).map(str::len).sum();
        let line = file.text.get(start..)?.lines().next()?;
        let line = line.char_indices().nth(length).map_or(line, |(end, _)| &line[..end]);
        let lower = file.text.to_lowercase();
        let may_hold_secrets =
            ["sensitive", "mask", "secret", "password", "token"].iter().any(|word| lower.contains(word))
                || self.sensitive.iter().any(|name| file.text.contains(name));
        if file.documents.is_none() && may_hold_secrets {
            // With no tree to go by, nothing after the first key is shown.
            let indent = line.len() - line.trim_start().len();
            let key = line
                .find(": ")
                .or(line.ends_with(':').then(|| line.len() - 1))
                .filter(|end| !line[..*end].contains(['"', '\'']));
            let kept = key.map_or(indent, |end| (end + 2).min(line.len()));
            return Some(clip(
                &format!("{}{}", &line[..kept], if kept < line.len() { "…" } else { "" }),
                EXCERPT_CHARS,
            ));
        }
        let (mut shown, mut done, end) = (String::new(), start, start + line.len());
        for secret in file.secrets.iter().filter(|secret| secret.start < end && secret.end > start) {
            if secret.end > done {
                shown.extend([file.text.get(done..secret.start.max(done))?, MASK]);
                done = secret.end.min(end);
            }
        }
        Some(clip(&(shown + file.text.get(done..end)?), EXCERPT_CHARS))
    }
}
