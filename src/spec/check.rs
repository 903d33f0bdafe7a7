//! What can be wrong with one document although its schema passes.

use std::collections::{BTreeMap, BTreeSet};

use super::kinds::*;
use super::{Schedule, parse_duration};
use crate::base::text::pointer_segment;
use crate::base::{Anchor, Diagnostic, Digest, Json, Limits, Result, Severity};
use crate::expr::{Syntax, Template, check_condition};

/// Keys whose text is prose, or another language's.
const UNREAD: [&str; 5] = ["description", "readme", "schema", "function", "displayMetadata"];

/// Checks the syntax of every expression and condition below `at`.
pub fn texts(json: &Json, at: &Anchor, limits: &Limits, found: &mut Vec<Diagnostic>) {
    let mut path = Vec::new();
    visit(json, &mut path, &mut |path, text| {
        let checked = match path.last() {
            _ if is_in_values(path) => Template::parse(text, Syntax::Source, limits).map(drop),
            Some(Step::Key("script")) => Ok(()),
            Some(Step::Key("successCondition" | "condition")) => check_condition(text, limits),
            _ if ["$(", "#{", "{{{"].iter().any(|mark| text.contains(mark)) => {
                Template::parse(text, Syntax::Spec, limits).map(drop)
            }
            _ => Ok(()),
        };
        if let Err(mut error) = checked {
            (error.line, error.column) = (None, None);
            let anchor = path.iter().fold(at.clone(), |anchor, step| match step {
                Step::Key(key) => anchor.child(pointer_segment(key)),
                Step::Index(index) => anchor.child(index),
            });
            found.push(error.at(anchor));
        }
    });
}

enum Step<'a> {
    Key(&'a str),
    Index(usize),
}

/// Helm values and patches are read as a source file is.
fn is_in_values(path: &[Step<'_>]) -> bool {
    path.iter().any(|step| matches!(step, Step::Key("values")))
}

fn visit<'a>(json: &'a Json, path: &mut Vec<Step<'a>>, on_text: &mut impl FnMut(&[Step<'a>], &str)) {
    let reads_all = is_in_values(path);
    let mut descend = |step: Step<'a>, child: &'a Json| {
        path.push(step);
        visit(child, path, on_text);
        path.pop();
    };
    match json {
        Json::Array(items) => items.iter().enumerate().for_each(|(index, item)| descend(Step::Index(index), item)),
        Json::Object(map) => {
            let read = map.iter().filter(|(key, _)| reads_all || !UNREAD.contains(&key.as_str()));
            read.for_each(|(key, item)| descend(Step::Key(key), item));
        }
        Json::String(text) => on_text(path, text),
        _ => {}
    }
}

/// The names under which sensitive values travel. It reads JSON, so that a spec with errors counts too.
pub fn sensitive_names(json: &Json, names: &mut Vec<String>) {
    match json {
        Json::Array(items) => items.iter().for_each(|item| sensitive_names(item, names)),
        Json::Object(map) => {
            let options = &json["options"];
            if [&json["sensitive"], &options["sensitive"], &options["mask"]]
                .iter()
                .any(|flag| !flag.is_null() && **flag != false)
            {
                names.extend([&json["name"], &json["key"]].iter().filter_map(|name| name.as_str()).map(str::to_owned));
            }
            map.values().for_each(|item| sensitive_names(item, names));
        }
        _ => {}
    }
}

pub fn spec(spec: &Spec, found: &mut Vec<Diagnostic>) {
    let mut checker = Checker { spec, found };
    if let Some(versioning) = spec.versioning() {
        checker.versioning(&versioning);
    }
    checker.resources(spec.resources());
    checker.hooks("/spec", spec.hooks(), matches!(spec.body, Body::ResourceTemplate(_)));
    match &spec.body {
        Body::ResourceTemplate(template) => {
            checker.provider("/spec", template.provider, &template.provider_options, &template.repository_options);
            checker.values("/spec", &template.variables, &template.contexts);
            checker.actions(&template.actions, true);
        }
        Body::EnvironmentTemplate(template) => {
            checker.values("/spec", &template.variables, &template.contexts);
            checker.schedules(&template.schedules);
            checker.actions(&template.actions, false);
        }
        Body::Environment(environment) => checker.environment(environment),
        Body::ConfigContext(context) => checker.values("/spec", &context.variables, &[]),
        Body::Resource(resource) => checker.values("/spec", &resource.variables, &[]),
        Body::Policy(policy) => {
            let compiled = jsonschema::validator_for(&policy.schema).map_err(|error| {
                Diagnostic::error("invalid-policy", format!("this is not a usable JSON Schema: {error}"))
                    .help("correct it; `$ref` may point only inside the schema")
            });
            checker.require("/spec/schema", compiled);
        }
        Body::Override(body) => checker.overrides(body),
        Body::Handler(handler) => checker.handler("/spec", handler),
        Body::Agent(_) | Body::Repository(_) | Body::Target(_) | Body::Project(_) => {}
    }
}

pub(super) struct Checker<'a> {
    spec: &'a Spec,
    found: &'a mut Vec<Diagnostic>,
}

impl Checker<'_> {
    fn versioning(&mut self, versioning: &Versioning<'_>) {
        match versioning.version {
            Some(LATEST) => self.invalid("/spec/version", "`latest` is not a version's name", "use a name such as v1"),
            Some(version) if versioning.deleted.iter().any(|deleted| deleted == version) => self.invalid(
                "/spec/deletedVersions",
                &format!("`{version}` is both this file's version and deleted"),
                "move the file to another version, or delete the file",
            ),
            None if versioning.state != VersionState::Active => {
                self.invalid("/spec/versionState", "`versionState` needs a `version`", "add one, or remove this key");
            }
            _ => {}
        }
    }

    fn resources(&mut self, entries: &[ResourceEntry]) {
        self.unique("/spec/resources", "resource", entries.iter().map(|entry| &entry.name));
        for (index, entry) in entries.iter().enumerate() {
            let at = format!("/spec/resources/{index}");
            self.values(&at, &entry.variables, &entry.contexts);
            self.hooks(&at, entry.hooks.as_deref(), true);
            let others = entries[..index].iter().flat_map(|earlier| &earlier.previous_names);
            self.previous_names(&at, &entry.previous_names, entries.iter().map(|entry| &entry.name).chain(others));
            let is_read = entry.kind() != EntryKind::ResourceTemplate;
            let (inline, managed) = (entry.provider.is_some(), !is_read);
            let conflicts = [
                ("template", inline && entry.template.is_some(), "with `provider`"),
                (
                    "resourceOptions/version",
                    (inline || is_read) && entry.pinned_version().is_some(),
                    "without a template",
                ),
                ("providerOptions", !inline && entry.provider_options.is_some(), "without `provider`"),
                ("repositoryOptions", !inline && entry.repository_options.is_some(), "without `provider`"),
                ("provider", inline && is_read, "on a static resource"),
                ("variables", is_read && !entry.variables.is_empty(), "on a static resource"),
                ("hooks", is_read && entry.hooks.is_some(), "on a static resource"),
                ("cluster", is_read && entry.cluster.is_some(), "on a static resource"),
                ("contexts", is_read && !entry.contexts.is_empty(), "on a static resource"),
                ("resourceOptions/dedicated", is_read && entry.resource_options.dedicated, "on a static resource"),
                ("type", entry.r#type.is_some_and(|t| (t == EntryType::Static) == managed), "with this `kind`"),
            ];
            for (key, _, when) in conflicts.into_iter().filter(|(_, conflict, _)| *conflict) {
                let message = format!("`{}` means nothing {when}", key.replace('/', "."));
                self.invalid(&format!("{at}/{key}"), &message, "remove one of the two");
            }
            if let Some(provider) = entry.provider {
                let options = entry.provider_options.clone().unwrap_or_default();
                self.provider(&at, provider, &options, &entry.repository_options.clone().unwrap_or_default());
            }
        }
    }

    fn previous_names<'n>(&mut self, at: &str, names: &[String], taken: impl Iterator<Item = &'n String> + Clone) {
        for (index, name) in names.iter().enumerate() {
            let at = format!("{at}/previousNames/{index}");
            if taken.clone().any(|other| other == name) {
                self.invalid(&at, &format!("the name `{name}` is still in use"), "remove it here, or rename its user");
            } else if name.contains(['/', '@']) {
                self.invalid(&at, "a previous name is a plain name", "leave the project and the target out");
            }
        }
    }

    fn values(&mut self, at: &str, variables: &[Variable], contexts: &[ContextRef]) {
        let mut seen = BTreeMap::new();
        for (index, variable) in variables.iter().enumerate() {
            let (rule, name) = (&variable.options.r#override, &variable.name);
            let here = || format!("{at}/variables/{index}");
            if let Some(first) = seen.insert((name, variable.options.all_selectors().collect::<Vec<_>>()), variable) {
                // Exports repeat a variable word for word, which leaves nothing in doubt.
                let severity =
                    if Digest::of(first) == Digest::of(variable) { Severity::Warning } else { Severity::Error };
                let found =
                    Diagnostic::new(severity, "duplicate-name", format!("the variable `{name}` is listed twice"));
                self.report(&here(), found.help("keep one"));
            }
            if rule.multi_select && matches!(rule.r#type, OverrideType::Allowed | OverrideType::NotAllowed) {
                self.idle(&(here() + "/options/override"), "multiSelect", "unless the variable is restricted");
            }
            let missing = match rule.r#type {
                OverrideType::Restricted if rule.restricted_values.is_empty() => "restrictedValues",
                OverrideType::RestrictedKeyValues if rule.restricted_key_values.is_empty() => "restrictedKeyValues",
                OverrideType::Allowed
                    if !rule.restricted_values.is_empty() || !rule.restricted_key_values.is_empty() =>
                {
                    let warning =
                        Diagnostic::warning("ignored-key", format!("the choices for `{name}` are not enforced"));
                    self.report(
                        &(here() + "/options/override"),
                        warning.help("set `type: restricted` or `restricted_key_values`"),
                    );
                    continue;
                }
                _ => continue,
            };
            let message = format!("`{name}` is restricted, but has no choices");
            self.invalid(&(here() + "/options/override"), &message, &format!("list them under `{missing}`"));
        }
        self.contexts(&format!("{at}/contexts"), contexts);
    }

    pub(super) fn contexts(&mut self, at: &str, contexts: &[ContextRef]) {
        contexts.iter().enumerate().for_each(|(index, context)| self.context(&format!("{at}/{index}"), context));
    }

    pub(super) fn context(&mut self, at: &str, context: &ContextRef) {
        match &context.data {
            Some(data) => self.values(&format!("{at}/data"), &data.variables, &[]),
            None if context.name.is_none() => self.invalid(at, "this context is empty", "give it `name` or `data`"),
            None => {}
        }
    }

    fn environment(&mut self, environment: &Environment) {
        if environment.template.is_none() && environment.resources.is_empty() {
            let error = Diagnostic::error("missing-key", "an Environment needs `template` or `resources`");
            self.report("/spec", error.help("add one of them, or check their indentation"));
        }
        self.values("/spec", &environment.variables, &environment.contexts);
        self.unique("/spec/workloads", "workload", environment.workloads.iter().map(|workload| &workload.name));
        self.schedules(&environment.schedules);
        self.opt_outs(&environment.schedule_optouts);
        self.actions(&environment.actions, false);
        self.placement(environment);
        self.previous_names("/spec", &environment.previous_names, [&self.spec.id.name].into_iter());
        self.schedule(
            "/spec/drift",
            ["schedule", "timezone"],
            environment.drift.schedule.as_deref(),
            &environment.drift.timezone,
        );
        let Some(promotion) = &environment.promotion else { return };
        self.require("/spec/promotion/soak", promotion.soak.as_deref().map(parse_duration).transpose());
        if promotion.after.is_empty() && (promotion.soak.is_some() || !promotion.variables.is_empty()) {
            self.invalid(
                "/spec/promotion",
                "`soak` and `variables` need `after`",
                "name the environments that go first",
            );
        }
        if promotion.after.is_empty() && promotion.propose {
            self.idle("/spec/promotion", "propose", "without `after`");
        }
        for (index, window) in promotion.windows.iter().enumerate() {
            let at = format!("/spec/promotion/windows/{index}");
            self.schedule(&at, ["schedule", "timezone"], Some(&window.schedule), &window.timezone);
            match parse_duration(&window.duration) {
                Ok(duration) if duration.is_zero() => {
                    self.invalid(&at, "this window is never open", "give it a duration")
                }
                parsed => self.require(&format!("{at}/duration"), parsed),
            }
        }
    }

    pub(super) fn schedule(&mut self, at: &str, keys: [&str; 2], schedule: Option<&str>, zone: &Option<String>) {
        if let Some(schedule) = schedule {
            self.require(&format!("{at}/{}", keys[0]), Schedule::parse(schedule, None));
        }
        if zone.is_some() {
            self.require(&format!("{at}/{}", keys[1]), Schedule::parse("@every 1h", zone.as_deref()));
        }
    }

    pub(super) fn unique<'a>(&mut self, at: &str, what: &str, names: impl Iterator<Item = &'a String>) {
        let mut seen = BTreeSet::new();
        for (index, name) in names.enumerate().filter(|(_, name)| !seen.insert(*name)) {
            let error = Diagnostic::error("duplicate-name", format!("the {what} `{name}` is listed twice"));
            self.report(&format!("{at}/{index}"), error.help("rename one of them"));
        }
    }

    pub(super) fn require<T>(&mut self, at: &str, result: Result<T>) {
        if let Err(error) = result {
            self.report(at, error);
        }
    }

    pub(super) fn invalid(&mut self, at: &str, message: &str, help: &str) {
        self.report(at, Diagnostic::error("invalid-value", message).help(help));
    }

    /// For a key that works, but not beside these others.
    pub(super) fn idle(&mut self, at: &str, key: &str, when: &str) {
        let warning = Diagnostic::warning("ignored-key", format!("`{key}` has no effect {when}"));
        self.report(&format!("{at}/{key}"), warning.help("remove it, or correct the keys beside it"));
    }

    pub(super) fn report(&mut self, at: &str, diagnostic: Diagnostic) {
        self.found.push(diagnostic.at(self.spec.origin.at(at)));
    }
}
