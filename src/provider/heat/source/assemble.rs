//! Builds a [`Stack`] from a template, its environment files and the files that they refer to.

use std::sync::Arc;

use serde_json::json;

use super::stack::{MAX_NESTING, Stack, VERSION_KEY, is_template, is_template_path, is_url};
use super::yaml::parse_document;
use crate::base::json::entries;
use crate::base::text::pointer_segment;
use crate::base::{Anchor, BlobId, Code, Diagnostic, Json, Limits, Origin, RepoPath, Result};

/// A function that returns a file's blob and content, or `None` if there is no such file.
pub type LoadFile<'a> = &'a mut dyn FnMut(&RepoPath) -> Result<Option<(BlobId, Arc<[u8]>)>>;

/// A stack, and the documents that it was built from, so that a diagnostic can point at the right file.
#[derive(Default)]
pub struct Assembly {
    pub stack: Stack,
    /// The main template, followed by the nested ones.
    pub templates: Vec<(Origin, Json)>,
    pub environments: Vec<(Origin, Json)>,
    /// An error for each reference to a file that could not be followed.
    pub errors: Vec<Diagnostic>,
}

/// How a document refers to a file.
#[derive(Clone, Copy, PartialEq, Eq)]
enum FileUse {
    /// As the type of a resource, so the file must be a template.
    ResourceType,
    /// Through `get_file`, so the file can be any text.
    GetFile,
}

/// Follows the references between a stack's files, and rewrites each to the file's key in `Stack::files`.
pub struct Assembler<'a> {
    source_dir: &'a RepoPath,
    load: LoadFile<'a>,
    limits: &'a Limits,
    /// The templates that are being read, outermost first. They reveal a cycle.
    in_progress: Vec<RepoPath>,
    assembly: Assembly,
}

impl<'a> Assembler<'a> {
    pub fn new(source_dir: &'a RepoPath, load: LoadFile<'a>, limits: &'a Limits) -> Self {
        Self {
            source_dir,
            load,
            limits,
            in_progress: Vec::new(),
            assembly: Assembly::default(),
        }
    }

    /// Builds the stack. Fails if the main template or an environment file cannot be read or parsed.
    pub fn assemble(mut self, main_template: &RepoPath, environment_files: &[RepoPath]) -> Result<Assembly> {
        let (origin, bytes) = self.read(main_template)?;
        self.assembly.stack.template = self.add_template(origin, &bytes)?;
        // A template is added after those that it includes, so the main one is last.
        self.assembly.templates.rotate_right(1);

        self.assembly.stack.environment = json!({});
        for path in environment_files {
            let (origin, bytes) = self.read(path)?;
            let mut environment = self.parse(&origin, &bytes)?;
            if let Some(registry) = environment.get_mut("resource_registry") {
                self.follow_registry(registry, &origin.at("/resource_registry"));
            }
            merge_environment(&mut self.assembly.stack.environment, &environment);
            self.assembly.environments.push((origin, environment));
        }
        Ok(self.assembly)
    }

    fn read(&mut self, path: &RepoPath) -> Result<(Origin, Arc<[u8]>)> {
        let Some((blob, bytes)) = (self.load)(path)? else {
            let help = "correct the path, or commit it; in a template, a path starts from that file's folder";
            return Err(Diagnostic::error(Code::MissingFile, format!("there is no file `{path}`")).help(help));
        };
        let origin = Origin::new(path, blob, 0);
        Ok((origin, bytes))
    }

    fn parse(&self, origin: &Origin, bytes: &[u8]) -> Result<Json> {
        parse_document(bytes, self.limits).map_err(|error| error.at(origin.at("")))
    }

    /// Adds a template and the files that it refers to. Returns the template with its references rewritten.
    fn add_template(&mut self, origin: Origin, bytes: &[u8]) -> Result<Json> {
        if self.in_progress.contains(&origin.file) || self.in_progress.len() > MAX_NESTING {
            let message = format!("`{}` includes itself, or is nested too deeply", origin.file);
            return Err(Diagnostic::error(Code::Cycle, message).help("remove the reference"));
        }
        let mut template = self.parse(&origin, bytes)?;
        self.in_progress.push(origin.file.clone());
        for section in ["resources", "outputs"] {
            if let Some(content) = template.get_mut(section) {
                self.follow_references(content, &origin.at(format!("/{section}")));
            }
        }
        self.in_progress.pop();
        self.assembly.templates.push((origin, template.clone()));
        Ok(template)
    }

    /// Follows each `get_file`, and each `type` that names a template. A `type` counts at any depth, because a group
    /// names the type of its members inside its properties.
    fn follow_references(&mut self, json: &mut Json, anchor: &Anchor) {
        match json {
            Json::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.follow_references(item, &anchor.child(index));
                }
            }
            Json::Object(map) => {
                let may_be_call = map.len() == 1;
                for (key, value) in map {
                    let anchor = anchor.child(pointer_segment(key));
                    match (key.as_str(), value) {
                        ("get_file", Json::String(path)) if may_be_call => self.follow(path, FileUse::GetFile, &anchor),
                        ("type", Json::String(path)) if is_template_path(path) => {
                            self.follow(path, FileUse::ResourceType, &anchor)
                        }
                        (_, value) => self.follow_references(value, &anchor),
                    }
                }
            }
            _ => {}
        }
    }

    /// Follows each mapping to a template in a `resource_registry`.
    fn follow_registry(&mut self, json: &mut Json, anchor: &Anchor) {
        match json {
            Json::String(path) if is_template_path(path) => self.follow(path, FileUse::ResourceType, anchor),
            Json::Object(map) => {
                for (key, value) in map {
                    self.follow_registry(value, &anchor.child(pointer_segment(key)));
                }
            }
            _ => {}
        }
    }

    /// Adds the file that `reference` names, and replaces `reference` by the file's key.
    fn follow(&mut self, reference: &mut String, file_use: FileUse, anchor: &Anchor) {
        // `check` reports a URL as an error.
        if is_url(reference) {
            return;
        }
        let path = anchor.origin.file.parent().join(reference);
        match path.and_then(|path| self.add_file(&path, file_use)) {
            Ok(key) => *reference = key,
            Err(error) => self.assembly.errors.push(error.or_at(anchor)),
        }
    }

    /// Adds a file to `Stack::files` unless it is there already, and returns its key.
    fn add_file(&mut self, path: &RepoPath, file_use: FileUse) -> Result<String> {
        let key = path.seen_from(self.source_dir);
        if self.assembly.stack.files.contains_key(&key) {
            return Ok(key);
        }
        let (origin, bytes) = self.read(path)?;
        // A template that is loaded with `get_file` has references to follow too.
        let content = if file_use == FileUse::ResourceType || self.parses_as_template(&origin, &bytes) {
            self.add_template(origin, &bytes)?.to_string()
        } else {
            String::from_utf8(bytes.to_vec()).map_err(|_| {
                let message = format!("`{path}` is not UTF-8 text, which is all that Heat takes");
                Diagnostic::error(Code::InvalidValue, message).help("commit it in base64")
            })?
        };
        self.assembly.stack.files.insert(key.clone(), content);
        Ok(key)
    }

    fn parses_as_template(&self, origin: &Origin, bytes: &[u8]) -> bool {
        is_template(bytes)
            && self
                .parse(origin, bytes)
                .is_ok_and(|document| document.get(VERSION_KEY).is_some())
    }
}

/// Merges a later environment file into the earlier ones, and the later file wins.
///
/// The `resource_registry` is merged at every depth. In other sections, an entry such as a parameter is replaced whole.
fn merge_environment(merged: &mut Json, later: &Json) {
    for (name, section) in entries(later).filter(|(_, section)| !section.is_null()) {
        let earlier = &mut merged[name];
        if !earlier.is_object() || !section.is_object() {
            *earlier = section.clone();
        } else if name == "resource_registry" {
            merge_recursively(earlier, section);
        } else {
            for (key, value) in entries(section) {
                earlier[key] = value.clone();
            }
        }
    }
}

/// Merges the map `later` into the map `merged`.
fn merge_recursively(merged: &mut Json, later: &Json) {
    for (key, value) in entries(later) {
        let earlier = &mut merged[key];
        if earlier.is_object() && value.is_object() {
            merge_recursively(earlier, value);
        } else {
            *earlier = value.clone();
        }
    }
}
