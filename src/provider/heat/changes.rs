//! Our forecast and Heat's preview, as a plan's changes. A preview holds live attributes, so none of it is shown.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use crate::base::json::{entries, items, text};
use crate::base::text::{list as some_of, wildcard};
use crate::base::{Diagnostic, Digest, Json, UNKNOWN};
use crate::plan::{Action, Change, MaskedDiff};
use crate::provider::Cx;
use crate::source::heat::{Fate, Forecast, Forecasts, MEMBERS, Scope, Stack, forecast};

/// What Heat has said, beyond the stack's definition.
#[derive(Default)]
pub struct Evidence {
    /// The `resource_changes` of its preview.
    pub preview: Option<Json>,
    /// It covers nested stacks too.
    pub sees_nested: bool,
    /// The stack's own resources.
    pub resources: Vec<Json>,
    /// Why the stack needs an update even if nothing differs.
    pub notes: Vec<String>,
}

impl Evidence {
    /// Each with its status and reason.
    pub fn failed(&self) -> BTreeMap<String, String> {
        let failed = self.resources.iter().filter(|one| text(&one["resource_status"]).ends_with("_FAILED"));
        let state = |one: &Json| format!("{}: {}", text(&one["resource_status"]), text(&one["resource_status_reason"]));
        failed.map(|one| (text(&one["resource_name"]).to_owned(), state(one))).collect()
    }

    /// The worst that the preview has for each resource. It names a nested one by its parent alone.
    fn verdicts(&self) -> BTreeMap<String, Fate> {
        let mut all = BTreeMap::new();
        for (key, fate) in [
            ("updated", Fate::Updated),
            ("added", Fate::Added),
            ("deleted", Fate::Removed),
            ("replaced", Fate::Replaced),
        ] {
            for one in self.preview.iter().flat_map(|preview| items(&preview[key])) {
                // One with a stack of its own is always listed as updated.
                if fate == Fate::Updated && !one["nested_stack_id"].is_null() {
                    continue;
                }
                let path = [&one["parent_resource"], &one["resource_name"]].into_iter().filter_map(Json::as_str);
                all.insert(path.collect::<Vec<_>>().join("/"), fate);
            }
        }
        all
    }
}

/// `whole` is what happens to the stack itself, if it is more than an update.
pub fn list(
    name: &str,
    whole: Option<Action>,
    [before, after]: [&Stack; 2],
    evidence: &Evidence,
    cx: &Cx,
) -> Vec<Change> {
    before.secrets(after).iter().chain(&after.secrets(before)).for_each(|secret| cx.redactor.learn_json(secret));
    let (failed, verdicts) = (evidence.failed(), evidence.verdicts());
    let staying: BTreeSet<&str> = Scope::root(after).resources().map(|(name, _)| name.as_str()).collect();
    let failing = || failed.keys().filter(|name| staying.contains(name.as_str()));
    let replaced = verdicts.iter().filter(|(_, fate)| **fate == Fate::Replaced).map(|(name, _)| name);
    let mut forecasts = forecast(before, after, &failing().chain(replaced).cloned().collect());
    // After a failure Heat has the new template, and still the resources that the old one had.
    let leftovers =
        evidence.resources.iter().map(|one| text(&one["resource_name"])).filter(|name| !staying.contains(name));
    let certain = (failing().filter(|_| evidence.preview.is_none()).map(|name| (name.clone(), Fate::Replaced)))
        .chain(leftovers.map(|name| (name.to_owned(), Fate::Removed)));
    weigh(&mut forecasts, verdicts.clone().into_iter().chain(certain).collect(), evidence);
    let resources = forecasts.iter().map(|(path, forecast)| {
        let physical = evidence
            .resources
            .iter()
            .find(|one| one["resource_name"] == **path)
            .map(|one| &one["physical_resource_id"]);
        let change = of_resource(&format!("stack/{name}/{path}"), forecast, physical, cx);
        failed.get(path).into_iter().fold(change, |change, state| change.noted(&format!("it is {state}"), cx))
    });
    let resources: Vec<Change> = resources.collect();
    let [old, new] = [before, after].map(outline);
    let side = |json| Some(json).filter(|json: &&Json| entries(json).next().is_some());
    let diff = MaskedDiff::of_objects(side(&old), side(&new), &cx.redactor);
    let own = Change::new(whole.unwrap_or(Action::Update), format!("stack/{name}"), diff, Digest::of(&(&old, &new)));
    let mut own = evidence.notes.iter().fold(own, |own, note| own.noted(note, cx));
    own.refusal = immutable_fault(before, after);
    let is_reworded = resources.is_empty() && old == new && before.template != after.template;
    if is_reworded {
        own.diff = MaskedDiff::of_objects(Some(&before.template), Some(&after.template), &cx.redactor);
    }
    let edited: Vec<&String> =
        after.files.keys().filter(|key| before.files.get(*key) != after.files.get(*key)).collect();
    let has_edited_files = resources.is_empty() && !edited.is_empty();
    if has_edited_files {
        own = own.noted(&format!("these files change, and no resource with them: {}", some_of(edited, 5)), cx);
    }
    let is_own_changed = whole.is_some() || old != new || is_reworded || has_edited_files || !evidence.notes.is_empty();
    is_own_changed.then_some(own).into_iter().chain(resources).collect()
}

/// The preview settles what we could not tell, but does not overrule a replacement: it is blind to some.
fn weigh(forecasts: &mut Forecasts, verdicts: BTreeMap<String, Fate>, evidence: &Evidence) {
    forecasts.retain(|path, _| !(evidence.sees_nested && path.ends_with(MEMBERS)));
    let mut unplaced = verdicts.clone();
    for (path, forecast) in forecasts.iter_mut() {
        // A preview has today's ids, so it cannot see what follows from a replacement.
        let follows_replacement = forecast.after.as_ref().is_some_and(|after| after.to_string().contains(UNKNOWN));
        let is_group = forecast.after.as_ref().is_some_and(|after| text(&after["type"]).ends_with("Group"));
        let is_seen = evidence.sees_nested || (evidence.preview.is_some() && !path.contains('/') && !is_group);
        if forecast.fate == Fate::Uncertain && is_seen && !follows_replacement {
            forecast.fate = Fate::Updated;
        }
        let (short, own) = (path.rmatch_indices('/').nth(1).map_or(&**path, |(at, _)| &path[at + 1..]), forecast.fate);
        let is_about = |name: &str, verdict: Fate| {
            let is_alike =
                verdict == own || ![verdict, own].iter().any(|fate| [Fate::Added, Fate::Removed].contains(fate));
            is_alike && wildcard(short, name) && short.contains('/') == name.contains('/')
        };
        for (name, verdict) in verdicts.iter().filter(|(name, verdict)| is_about(name, **verdict)) {
            unplaced.remove(name);
            forecast.fate = forecast.fate.max(*verdict);
        }
    }
    for (path, fate) in unplaced {
        // What is inside a group's member comes and goes with it.
        let parent = path.split_once('/').map(|(parent, _)| format!("/{parent}"));
        if parent.is_none_or(|parent| !verdicts.iter().any(|(other, its)| other.ends_with(&parent) && *its == fate)) {
            let known =
                forecasts.entry(path).or_insert(Forecast { fate, causes: Vec::new(), before: None, after: None });
            known.fate = known.fate.max(fate);
        }
    }
}

fn of_resource(id: &str, forecast: &Forecast, physical: Option<&Json>, cx: &Cx) -> Change {
    let Forecast { fate, causes, before, after } = forecast;
    let because = if causes.is_empty() { String::new() } else { format!(" because of {}", some_of(causes, 5)) };
    let (action, note) = match fate {
        Fate::Added => (Action::Create, None),
        Fate::Updated => {
            (Action::Update, (before == after).then(|| "what it reads of other resources has changed".into()))
        }
        Fate::Uncertain => (Action::Update, Some(format!("it may be replaced{because}; only Heat can tell"))),
        Fate::Unseen => {
            (Action::Update, Some("what this deletes or replaces in the other stack cannot be seen".into()))
        }
        Fate::Replaced => (Action::Replace, Some(format!("replaced{because}"))),
        Fate::Removed => (Action::Delete, None),
    };
    let diff = MaskedDiff::of_objects(before.as_ref(), after.as_ref(), &cx.redactor);
    let change = Change::new(action, id, diff, Digest::of(&(before, after, physical)));
    Change { loses_data: *fate >= Fate::Uncertain, ..note.iter().fold(change, |change, note| change.noted(note, cx)) }
}

/// All but its resources.
fn outline(stack: &Stack) -> Json {
    let scope = Scope::root(stack);
    let rest = entries(&stack.environment).filter(|(key, _)| *key != "parameters");
    let mut environment: Json = rest.map(|(key, section)| (key.clone(), section.clone())).collect();
    crate::base::json::drop_unset(&mut environment, &["parameter_defaults"]);
    let outputs: Json =
        entries(&stack.template["outputs"]).map(|(name, output)| (name.clone(), scope.resolve(output))).collect();
    let all = json!({"parameters": scope.values, "outputs": outputs, "environment": environment});
    entries(&all)
        .filter(|(_, part)| entries(part).next().is_some())
        .map(|(key, part)| (key.clone(), part.clone()))
        .collect()
}

fn immutable_fault(before: &Stack, after: &Stack) -> Option<Diagnostic> {
    let (old, new) = (Scope::root(before).values, Scope::root(after).values);
    let fixed: BTreeSet<&str> = entries(&after.template["parameters"])
        .filter(|(_, declared)| declared["immutable"] == true)
        .map(|(name, _)| name.as_str())
        .collect();
    let is_known = |value: &&Json| !crate::source::stands_in(text(value));
    let name = fixed
        .into_iter()
        .find(|name| old.get(name).filter(is_known).zip(new.get(name).filter(is_known)).is_some_and(|(a, b)| a != b))?;
    let error = Diagnostic::error(
        "immutable-variable",
        format!("the parameter `{name}` is immutable, and its value has changed"),
    );
    Some(error.help("restore the value, or give the stack another `stackName`"))
}
