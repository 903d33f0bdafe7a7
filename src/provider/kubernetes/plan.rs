//! What an apply would change. An object that nobody has touched since we last saw it costs no request of its own.

use std::collections::{BTreeSet, HashMap};

use serde_json::json;

use super::api::{is_absent, unknown_kind};
use super::compare::{differences, edits, is_only_bookkeeping, project};
use super::fields::Manager;
use super::live::{self, Meta};
use super::object::{CRD, DROPS_CLAIMS, Endpoint, IMPLICIT, INSTANCE, Key, Object, essence};
use super::settings::is_kept;
use super::update::Foreseen;
use super::{Cluster, Step};
use crate::base::text::list;
use crate::base::{Diagnostic, Digest, Json};
use crate::plan::{Action, Change, Inventory, MaskedDiff, Owned, Stop};
use crate::provider::Purpose;
use crate::spec::UpdateMethod;

const UNCHECKED: &str = "not checked by the server, which lacks something that this change needs";

enum Verdict {
    /// With the marks that spare the next check its requests, if they are new.
    Unchanged(Option<Owned>),
    /// With no change, only the fields that we manage differ.
    Apply(Step, Option<Change>, Owned),
}

impl Cluster {
    pub(super) async fn plan_apply(&mut self, is_repair: bool, inventory: &Inventory) -> Result<Vec<Change>, Stop> {
        let owned: Vec<Option<&Owned>> =
            self.objects.iter().map(|object| inventory.get(&self.item(&object.key))).collect();
        let is_chosen = |index: &usize| {
            (!is_repair || owned[*index].is_some())
                && self.only.as_ref().is_none_or(|only| only.contains(&self.objects[*index].key.to_string()))
        };
        let chosen: Vec<usize> = (0..self.objects.len()).filter(is_chosen).collect();
        let metas = self.look(&chosen).await?;
        // A dry run would judge these by the schema that is about to be replaced.
        let redefined = self.objects.iter().zip(&owned).filter(|(object, owned)| {
            object.key.class() == CRD && owned.and_then(|owned| owned.sent) != Some(object.digest)
        });
        let redefined: BTreeSet<(&str, &str)> = redefined
            .filter_map(|(crd, _)| {
                Some((crd.json["spec"]["group"].as_str()?, crd.json["spec"]["names"]["kind"].as_str()?))
            })
            .collect();
        let verdicts = chosen.iter().map(|index| {
            let object = &self.objects[*index];
            self.judge(object, metas.get(index), owned[*index], redefined.contains(&object.key.class()))
        });
        let verdicts = super::apply::first_failure(self.api.all(verdicts.collect()).await)?;

        let (mut changes, mut needs_namespace) = (Vec::new(), false);
        self.owned = owned.iter().enumerate().filter_map(|(index, owned)| Some((index, (*owned)?.clone()))).collect();
        for (index, verdict) in chosen.into_iter().zip(verdicts) {
            match verdict {
                Verdict::Unchanged(fresh) => fresh.into_iter().for_each(|fresh| self.remember(index, fresh)),
                Verdict::Apply(step, change, owned) => {
                    needs_namespace |= matches!(step, Step::Create)
                        && self.objects[index].key.namespace.as_ref() == Some(&self.namespace);
                    self.owned.insert(index, owned);
                    self.work.steps.insert(index, step);
                    changes.extend(change);
                }
            }
        }
        if !is_repair {
            needs_namespace |= Box::pin(self.plan_hooks(inventory, &mut changes)).await?;
        }
        if needs_namespace && self.namespace_is_missing().await? {
            self.work.create_namespace = true;
            let json = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}});
            let id = Key::namespace(&self.namespace).to_string();
            changes.insert(0, Change::new(Action::Create, id, self.diff(None, &json), Digest::of(&json)));
        }
        Ok(changes)
    }

    /// The metadata of those that exist, by index.
    async fn look(&self, chosen: &[usize]) -> Result<HashMap<usize, Meta>, Stop> {
        let served = chosen.iter().filter_map(|index| {
            let object = &self.objects[*index];
            Some((*index, (object.endpoint.as_ref().filter(|_| object.served)?, &object.key)))
        });
        let (indexes, places): (Vec<usize>, Vec<(&Endpoint, &Key)>) = served.unzip();
        Ok(live::look(&self.api, &places).await?.into_iter().map(|(at, meta)| (indexes[at], meta)).collect())
    }

    async fn judge(
        &self,
        object: &Object,
        meta: Option<&Meta>,
        owned: Option<&Owned>,
        redefined: bool,
    ) -> Result<Verdict, Stop> {
        let same_wish = owned.filter(|owned| owned.sent == Some(object.digest));
        let Some(meta) = meta else { return self.judge_absent(object, same_wish, redefined).await };
        if meta.deletion_timestamp.is_some() {
            let error = Diagnostic::error("kubernetes", format!("{} is being deleted", object.key));
            return Err(Stop::Retry(
                error.help("it is made again once it has gone; if it stays, look at its finalizers"),
            ));
        }
        let same_object = same_wish.filter(|owned| owned.uid.as_ref() == Some(&meta.uid));
        if same_object.is_some_and(|owned| owned.revision.as_ref() == Some(&meta.resource_version)) {
            return Ok(Verdict::Unchanged(None));
        }
        match self.read(object).await? {
            Some(live) => Box::pin(self.judge_present(object, live, owned, same_object, redefined)).await,
            None => self.judge_absent(object, same_wish, redefined).await,
        }
    }

    /// `same_object` is `owned`, if this very object was last sent what Git asks for now.
    async fn judge_present(
        &self,
        object: &Object,
        mut live: Json,
        owned: Option<&Owned>,
        same_object: Option<&Owned>,
        redefined: bool,
    ) -> Result<Verdict, Stop> {
        let annotations = &live["metadata"]["annotations"];
        let (mark, ours) = (annotations[INSTANCE].as_str(), self.cx.tools.instance.as_deref());
        let is_foreign = mark.zip(ours).is_some_and(|(mark, ours)| mark != ours);
        let release =
            annotations["meta.helm.sh/release-name"].as_str().filter(|name| self.is_chart && *name != self.release);
        let other_release =
            release.map(|name| format!("it is of the Helm release `{name}`; to continue that, set `helm.releaseName`"));
        let is_our_namespace = annotations[IMPLICIT].is_string() && mark == ours;
        // A claim with no UID was never carried out, unless the object has our mark. With no state, any mark must do.
        let is_owned =
            owned.map_or(ours.is_none() && mark.is_some(), |owned| owned.uid.is_some() || mark == ours) && !is_foreign;
        let (adopting, is_marked) = (!is_owned && !is_our_namespace, mark == ours || object.key.is_project());
        // One that somebody made again is repaired, but what it holds is no longer ours to delete.
        let is_remade = |owned: &Owned| mark.is_none() && owned.uid.as_deref() != live["metadata"]["uid"].as_str();
        let adopted = adopting || (is_owned && owned.is_some_and(|owned| owned.adopted || is_remade(owned)));
        if same_object.is_some_and(|owned| owned.seen == Some(Digest::of(&essence(live.clone())))) && is_marked {
            return Ok(Verdict::Unchanged(Some(self.marks(&live, object, adopted))));
        }
        let reply = self.update(object, &mut live, adopting, true).await?;
        let (marks, before) = (self.marks(&live, object, adopted), essence(live.clone()));
        let (before, after, fixed, note) = match self.foresee(object, reply, redefined).await? {
            Foreseen::Stored(after) => (before, essence(after), Vec::new(), None),
            Foreseen::Unchecked => {
                (project(&before, &object.json), object.json.clone(), Vec::new(), Some(UNCHECKED.to_owned()))
            }
            Foreseen::Immutable(fixed) => {
                let note = format!("it must be deleted and created again, since {} cannot change", list(&fixed, 5));
                (project(&before, &object.json), object.json.clone(), fixed, Some(note))
            }
        };
        let is_plain =
            object.settings.method == UpdateMethod::Apply && object.ignored.is_empty() && !object.key.is_project();
        let step = match is_plain && !adopting && Manager::all(&live).all(|one| !one.is_ours() || one.is_our_apply()) {
            _ if !fixed.is_empty() => Step::Replace(marks.uid.clone().unwrap_or_default()),
            true => Step::Apply,
            false => Step::Update { adopting },
        };
        let action = match step {
            Step::Replace(_) => Action::Replace,
            _ if adopting => Action::Adopt,
            _ if before != after => Action::Update,
            _ if same_object.is_some() => return Ok(Verdict::Unchanged(Some(marks))),
            _ => return Ok(Verdict::Apply(step, None, marks)),
        };
        let edits = if same_object.is_some() { edits(&live, &before, &after, &self.cx.redactor) } else { Vec::new() };
        let notes = edits.iter().rev().map(ToString::to_string).chain(note);
        let notes = notes.chain(is_foreign.then(|| "another trueup instance has marked it".to_owned()));
        let drops_claims = object.key.drops_claims(&live, Some(&after).filter(|_| action != Action::Replace));
        let notes = notes.chain(drops_claims.then(|| DROPS_CLAIMS.to_owned()));
        let notes = notes.chain(other_release.clone().filter(|_| adopting));
        let diff = notes.fold(self.diff(Some(&before), &after), |diff, note| diff.noted(&note, &self.cx.redactor));
        // Other fields may move between an approval and its use, as a controller's do, without changing what is done.
        let fingerprint = Digest::of(&(&marks.uid, differences(&before, &after)));
        let loses_data = drops_claims || (action == Action::Replace && object.key.loses_data());
        let change = Change {
            loses_data,
            takes_over: (loses_data && adopted)
                || (adopting
                    && (is_foreign
                        || other_release.is_some()
                        || action == Action::Replace
                        || !is_only_bookkeeping(&before, &after))),
            refusal: refuse_replacement(object, &live, &fixed),
            edits,
            ..Change::new(action, object.key.to_string(), diff, fingerprint)
        };
        Ok(Verdict::Apply(step, Some(change), marks))
    }

    async fn judge_absent(&self, object: &Object, same_wish: Option<&Owned>, redefined: bool) -> Result<Verdict, Stop> {
        if same_wish.is_some_and(|owned| owned.finished || (super::health::expires(object) && owned.uid.is_some())) {
            return Ok(Verdict::Unchanged(None));
        }
        let mut diff = self.diff(None, &object.json);
        // In a sync the create itself is the check. In a preview an earlier resource may bring the kind.
        if self.cx.purpose == Purpose::Preview {
            let is_checked = object.served
                && !object.key.is_project()
                && matches!(
                    Box::pin(self.foresee(object, self.create(object, true).await?, redefined)).await?,
                    Foreseen::Stored(_)
                );
            diff = if is_checked { diff } else { diff.noted(UNCHECKED, &self.cx.redactor) };
        } else if object.endpoint.is_none() {
            return Err(unknown_kind(object));
        }
        if same_wish.is_some_and(|owned| owned.uid.is_some()) {
            diff = diff.noted("it was deleted outside Git", &self.cx.redactor);
        }
        let change = Change::new(Action::Create, object.key.to_string(), diff, object.digest);
        Ok(Verdict::Apply(Step::Create, Some(change), Owned::default()))
    }

    /// Only the namespace in the options is made for the user, and only if no manifest declares it.
    pub(super) async fn namespace_is_missing(&self) -> Result<bool, Stop> {
        let declares_it = |object: &Object| object.key.is_namespace() && object.key.name == self.namespace;
        if self.options.namespace.is_none() || self.objects.iter().any(declares_it) {
            return Ok(false);
        }
        let path = format!("/api/v1/namespaces/{}", super::object::encode(&self.namespace));
        let reply = self.api.send(http::Method::GET, &path, super::api::JSON, None).await?;
        // OpenShift tells an ordinary user nothing of a project that is not theirs, even that it does not exist.
        Ok(is_absent(&reply) || (reply.status == http::StatusCode::FORBIDDEN && self.requests_projects().await?))
    }

    pub(super) fn diff(&self, before: Option<&Json>, after: &Json) -> MaskedDiff {
        MaskedDiff::of_objects(before, Some(after), &self.cx.redactor)
    }
}

fn refuse_replacement(object: &Object, live: &Json, fixed: &[String]) -> Option<Diagnostic> {
    let help = match (fixed.is_empty(), object.settings.may_replace) {
        (true, _) => return None,
        _ if object.key.wave() == 0 => "it would take all that it holds with it, so delete it yourself",
        _ if is_kept(live) => "it is marked to be kept, so remove that mark first, or give it a new name",
        (_, true) => return None,
        (_, false) => {
            "to have it deleted and created again, annotate it with `trueup/replace: \"true\"`; or give it a new name"
        }
    };
    let message = format!("{} must be replaced, since {} is immutable", object.key, list(fixed, 5));
    Some(Diagnostic::error("immutable-field", message).help(help))
}
