//! All that Heat is sent for a stack, put together from a template and the files that it names.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use regex::Regex;
use serde::Serialize;

use super::read;
use crate::base::json::{entries, text};
use crate::base::text::pointer_segment;
use crate::base::{Anchor, BlobId, Diagnostic, Json, Limits, Origin, RepoPath, Result};

pub const VERSION_KEY: &str = "heat_template_version";

/// Heat's own bound is 5 unless it is raised.
pub const MAX_NESTING: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Stack {
    pub template: Json,
    /// By their paths from the source folder, which is how the templates now name them.
    pub files: BTreeMap<String, String>,
    /// The environment files, merged. The variables are in its `parameters`.
    pub environment: Json,
}

impl Stack {
    pub fn nested(&self, key: &str) -> Option<Json> {
        let template = read::document(self.files.get(key)?.as_bytes(), &Limits::default()).ok();
        template.filter(|template| template.get(VERSION_KEY).is_some())
    }

    /// What the type of a resource in `template` comes to in the `resource_registry`.
    pub fn type_of(&self, template: &Json, name: &str, resource: &Json) -> String {
        let (registry, mut current) = (&self.environment["resource_registry"], text(&resource["type"]).to_owned());
        for _ in 0..MAX_NESTING {
            let by_pattern = || {
                entries(registry).filter(|(_, to)| **to != current).find_map(|(pattern, to)| {
                    let (rest, to) = (current.strip_prefix(pattern.strip_suffix('*')?)?, to.as_str()?);
                    Some(to.strip_suffix('*').map_or_else(|| to.to_owned(), |lead| format!("{lead}{rest}")))
                })
            };
            let exact = registry["resources"][name][&current].as_str().or(registry[&current].as_str());
            // Inside the template that stands in for a type, that type is the real one.
            match exact
                .map(str::to_owned)
                .or_else(by_pattern)
                .filter(|next| *next != current && self.nested(next).as_ref() != Some(template))
            {
                Some(next) => current = next,
                None => break,
            }
        }
        current
    }
}

/// Gives a file's content, or `None` if there is no such file.
pub type Load<'a> = &'a mut dyn FnMut(&RepoPath) -> Result<Option<(BlobId, Arc<[u8]>)>>;

/// A stack, with where its parts were written.
#[derive(Default)]
pub struct Assembly {
    pub stack: Stack,
    /// The root first.
    pub templates: Vec<(Origin, Json)>,
    pub environments: Vec<(Origin, Json)>,
    pub errors: Vec<Diagnostic>,
}

pub struct Assembler<'a> {
    dir: &'a RepoPath,
    load: Load<'a>,
    limits: &'a Limits,
    /// The templates that are being read, outermost first.
    open: Vec<RepoPath>,
    done: Assembly,
}

impl<'a> Assembler<'a> {
    pub fn new(dir: &'a RepoPath, load: Load<'a>, limits: &'a Limits) -> Self {
        Self { dir, load, limits, open: Vec::new(), done: Assembly::default() }
    }

    pub fn assemble(mut self, template: &RepoPath, environments: &[RepoPath]) -> Result<Assembly> {
        let (origin, bytes) = self.read(template)?;
        self.done.stack.template = self.template(origin, &bytes)?;
        self.done.templates.rotate_right(1);
        self.done.stack.environment = Json::Object(Default::default());
        for path in environments {
            let (origin, bytes) = self.read(path)?;
            let mut environment = self.parse(&origin, &bytes)?;
            if let Some(registry) = environment.get_mut("resource_registry") {
                self.link_registry(registry, &origin.at("/resource_registry"));
            }
            merge(&mut self.done.stack.environment, &environment, 0);
            self.done.environments.push((origin, environment));
        }
        Ok(self.done)
    }

    fn read(&mut self, path: &RepoPath) -> Result<(Origin, Arc<[u8]>)> {
        let (blob, bytes) = (self.load)(path)?.ok_or_else(|| {
            Diagnostic::error("missing-file", format!("there is no file `{path}`"))
                .help("correct the path, or commit it; in a template, a path starts from that file's folder")
        })?;
        Ok((Origin { file: path.clone(), blob, document: 0 }, bytes))
    }

    fn parse(&self, origin: &Origin, bytes: &[u8]) -> Result<Json> {
        read::document(bytes, self.limits).map_err(|error| error.at(origin.at("")))
    }

    fn template(&mut self, origin: Origin, bytes: &[u8]) -> Result<Json> {
        if self.open.contains(&origin.file) || self.open.len() > MAX_NESTING {
            let error =
                Diagnostic::error("cycle", format!("`{}` includes itself, or is nested too deeply", origin.file));
            return Err(error.help("remove the reference"));
        }
        let mut template = self.parse(&origin, bytes)?;
        self.open.push(origin.file.clone());
        for section in ["resources", "outputs"] {
            template.get_mut(section).into_iter().for_each(|json| self.link(json, &origin.at(format!("/{section}"))));
        }
        self.open.pop();
        self.done.templates.push((origin, template.clone()));
        Ok(template)
    }

    /// Any `type` counts, since a group names its members' type inside its properties.
    fn link(&mut self, json: &mut Json, at: &Anchor) {
        match json {
            Json::Array(items) => {
                items.iter_mut().enumerate().for_each(|(index, item)| self.link(item, &at.child(index)))
            }
            Json::Object(map) => {
                let is_call = map.len() == 1;
                for (key, value) in map {
                    let at = at.child(pointer_segment(key));
                    match (key.as_str(), value) {
                        ("get_file", Json::String(name)) if is_call => self.include(name, false, &at),
                        ("type", Json::String(name)) if names_template(name) => self.include(name, true, &at),
                        (_, inner) => self.link(inner, &at),
                    }
                }
            }
            _ => {}
        }
    }

    fn link_registry(&mut self, json: &mut Json, at: &Anchor) {
        match json {
            Json::String(name) if names_template(name) => self.include(name, true, at),
            Json::Object(map) => {
                map.iter_mut().for_each(|(key, value)| self.link_registry(value, &at.child(pointer_segment(key))))
            }
            _ => {}
        }
    }

    fn include(&mut self, name: &mut String, is_type: bool, at: &Anchor) {
        // The check refuses it.
        if is_address(name) {
            return;
        }
        match at.origin.file.parent().join(name).and_then(|path| self.add(&path, is_type)) {
            Ok(key) => *name = key,
            Err(error) => self.done.errors.push(error.or_at(at)),
        }
    }

    fn add(&mut self, path: &RepoPath, is_type: bool) -> Result<String> {
        let key = path.seen_from(self.dir);
        if self.done.stack.files.contains_key(&key) {
            return Ok(key);
        }
        let (origin, bytes) = self.read(path)?;
        let content = match is_type
            || is_template(&bytes) && self.parse(&origin, &bytes).is_ok_and(|json| json.get(VERSION_KEY).is_some())
        {
            true => self.template(origin, &bytes)?.to_string(),
            false => String::from_utf8(bytes.to_vec()).map_err(|_| {
                Diagnostic::error("invalid-value", format!("`{path}` is not UTF-8 text, which is all that Heat takes"))
                    .help("commit it in base64")
            })?,
        };
        self.done.stack.files.insert(key.clone(), content);
        Ok(key)
    }
}

/// By its text, so that one with a mistake is still known for what it is.
pub fn is_template(bytes: &[u8]) -> bool {
    static KEY: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = format!(r#"(?m)(^|^---\s+|\A\s*\{{[\s\S]*)["']?{VERSION_KEY}["']?\s*:"#);
        Regex::new(&pattern).expect("a test uses it")
    });
    crate::yaml::decode(bytes).is_ok_and(|text| KEY.is_match(&text))
}

pub fn names_template(name: &str) -> bool {
    name.ends_with(".yaml") || name.ends_with(".template")
}

pub fn is_address(name: &str) -> bool {
    name.contains("://")
}

/// A later file wins, a whole parameter at a time.
fn merge(into: &mut Json, from: &Json, depth: usize) {
    for (key, value) in entries(from).filter(|(_, value)| depth > 0 || !value.is_null()) {
        match into.get_mut(key).filter(|present| present.is_object() && value.is_object()) {
            Some(present) if depth == 0 && key != "resource_registry" => {
                entries(value).for_each(|(name, one)| present[name] = one.clone())
            }
            Some(present) => merge(present, value, depth + 1),
            None => into[key] = value.clone(),
        }
    }
}
