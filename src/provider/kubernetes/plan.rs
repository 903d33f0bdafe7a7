//! What an apply would change. An object that nobody has touched since we last saw it costs no request of its own.

use std::collections::BTreeSet;

use serde_json::json;

use super::Cluster;
use super::api::{is_absent, parse, refusal, unknown_kind};
use super::live::{self, Meta};
use super::object::{CRD, Endpoint, IMPLICIT, INSTANCE, Key, Object, essence, project};
use crate::base::{Diagnostic, Digest, Json, UNKNOWN};
use crate::plan::{Action, Change, Inventory, MaskedDiff, Owned, Stop};
use crate::provider::Purpose;

const UNCHECKED: &str = "not checked by the server, which lacks something that this change needs";

enum Verdict {
    /// With the marks that spare the next check its requests, if they are new.
    Unchanged(Option<Owned>),
    /// With no change, only the fields that we manage differ.
    Apply(Option<Change>, Owned),
}

impl Cluster {
    pub(super) async fn plan_apply(&mut self, only_owned: bool, inventory: &Inventory) -> Result<Vec<Change>, Stop> {
        let owned = |object: &Object| inventory.get(&self.item(&object.key));
        let chosen: Vec<usize> =
            (0..self.objects.len()).filter(|index| !only_owned || owned(&self.objects[*index]).is_some()).collect();
        let served: Vec<(usize, (&Endpoint, &Key))> = chosen
            .iter()
            .map(|index| (*index, &self.objects[*index]))
            .filter_map(|(index, object)| {
                Some((index, (object.endpoint.as_ref().filter(|_| object.served)?, &object.key)))
            })
            .collect();
        let found = live::look(&self.api, &served.iter().map(|(_, place)| *place).collect::<Vec<_>>()).await?;
        let metas: std::collections::HashMap<usize, Meta> =
            found.into_iter().map(|(at, meta)| (served[at].0, meta)).collect();

        // A dry run would judge these by the schema that is about to be replaced.
        let redefined = self
            .objects
            .iter()
            .filter(|object| object.key.class() == CRD && owned(object).and_then(|o| o.sent) != Some(object.digest));
        let redefined: BTreeSet<(&str, &str)> = redefined
            .filter_map(|crd| Some((crd.json["spec"]["group"].as_str()?, crd.json["spec"]["names"]["kind"].as_str()?)))
            .collect();
        let verdicts = chosen.iter().map(|index| {
            let object = &self.objects[*index];
            self.judge(object, metas.get(index), owned(object), redefined.contains(&object.key.class()))
        });
        let verdicts = self.api.all(verdicts.collect()).await;
        let verdicts = super::apply::first_failure(verdicts)?;

        let mut changes = Vec::new();
        let creates_inside = chosen.iter().any(|index| {
            !metas.contains_key(index) && self.objects[*index].key.namespace.as_ref() == Some(&self.namespace)
        });
        if creates_inside && self.namespace_is_missing().await? {
            self.work.create_namespace = true;
            let (key, json) = (
                Key::namespace(&self.namespace),
                json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}}),
            );
            changes.push(Change::new(Action::Create, key.to_string(), self.diff(None, &json), Digest::of(&json)));
        }
        for (index, verdict) in chosen.into_iter().zip(verdicts) {
            match verdict {
                Verdict::Unchanged(Some(fresh)) => self.remember(index, fresh),
                Verdict::Unchanged(None) => {
                    self.owned.extend(
                        inventory.get(&self.item(&self.objects[index].key)).map(|owned| (index, owned.clone())),
                    );
                }
                Verdict::Apply(change, owned) => {
                    self.owned.insert(index, owned);
                    self.work.apply.push(index);
                    changes.extend(change);
                }
            }
        }
        Ok(changes)
    }

    async fn judge(
        &self,
        object: &Object,
        meta: Option<&Meta>,
        owned: Option<&Owned>,
        redefined: bool,
    ) -> Result<Verdict, Stop> {
        let same_wish = owned.filter(|owned| owned.sent == Some(object.digest));
        let (Some(meta), Some(endpoint)) = (meta, &object.endpoint) else {
            return self.judge_absent(object, same_wish, redefined).await;
        };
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
        let Some(live) = self.api.get::<Json>(&endpoint.path(&object.key), &object.key.to_string()).await? else {
            return self.judge_absent(object, same_wish, redefined).await;
        };
        let annotations = &live["metadata"]["annotations"];
        let (mark, ours) = (annotations[INSTANCE].as_str(), self.cx.tools.instance.as_deref());
        let is_foreign = mark.zip(ours).is_some_and(|(mark, ours)| mark != ours);
        let is_our_namespace = annotations[IMPLICIT].is_string() && mark == ours;
        // A claim with no UID was never carried out, unless the object has our mark. With no state, any mark must do.
        let is_owned =
            owned.map_or(ours.is_none() && mark.is_some(), |owned| owned.uid.is_some() || mark == ours) && !is_foreign;
        let adopted = if is_owned { owned.is_some_and(|owned| owned.adopted) } else { !is_our_namespace };
        let (marks, is_marked) = (super::apply::marks(&live, object, adopted), mark == ours);
        let before = essence(live);
        if same_object.is_some_and(|owned| owned.seen == marks.seen) && is_marked {
            return Ok(Verdict::Unchanged(Some(marks)));
        }

        let (before, after, checked) = match self.dry_run(object, redefined).await? {
            Some(after) => (before, essence(after), true),
            None => (project(&before, &object.json), object.json.clone(), false),
        };
        let differs = before != after;
        let action = if is_owned || is_our_namespace { differs.then_some(Action::Update) } else { Some(Action::Adopt) };
        let Some(action) = action else {
            return Ok(if same_object.is_some() {
                Verdict::Unchanged(Some(marks))
            } else {
                Verdict::Apply(None, marks)
            });
        };
        let diff = self.diff(Some(&before), &after);
        let diff = match (is_foreign, checked) {
            (true, _) => diff.noted("another trueup instance has marked it", &self.cx.redactor),
            (_, false) => diff.noted(UNCHECKED, &self.cx.redactor),
            _ => diff,
        };
        // Other fields may move between an approval and its use, as a controller's do, without changing what is done.
        let fingerprint = Digest::of(&(&marks.uid, differences(&before, &after)));
        let takes_over = action == Action::Adopt && (differs || is_foreign);
        Ok(Verdict::Apply(
            Some(Change { takes_over, ..Change::new(action, object.key.to_string(), diff, fingerprint) }),
            marks,
        ))
    }

    async fn judge_absent(&self, object: &Object, same_wish: Option<&Owned>, redefined: bool) -> Result<Verdict, Stop> {
        let expires =
            object.key.class() == ("batch", "Job") && object.json["spec"]["ttlSecondsAfterFinished"].is_number();
        if same_wish.is_some_and(|owned| owned.finished || (expires && owned.uid.is_some())) {
            return Ok(Verdict::Unchanged(None));
        }
        let mut diff = self.diff(None, &object.json);
        // In a sync the create itself is the check. In a preview an earlier resource may bring the kind.
        match self.cx.purpose {
            Purpose::Preview if !object.served || self.dry_run(object, redefined).await?.is_none() => {
                diff = diff.noted(UNCHECKED, &self.cx.redactor)
            }
            Purpose::Sync | Purpose::Drift if object.endpoint.is_none() => return Err(unknown_kind(object)),
            _ => {}
        }
        Ok(Verdict::Apply(
            Some(Change::new(Action::Create, object.key.to_string(), diff, object.digest)),
            Owned::default(),
        ))
    }

    /// The object as it would be stored. `None` if the server cannot tell yet.
    async fn dry_run(&self, object: &Object, redefined: bool) -> Result<Option<Json>, Stop> {
        let reply = self.api.apply(object, self.cx.tools.instance.as_deref(), true).await?;
        let action = format!("apply {}", object.key);
        let needs_more =
            || String::from_utf8_lossy(&reply.body).contains("not found") && self.cx.purpose == Purpose::Preview;
        match reply.status.is_success() {
            true => parse(&reply, &action).map(Some),
            false if redefined || is_absent(&reply) || needs_more() || object.json.to_string().contains(UNKNOWN) => {
                Ok(None)
            }
            false => Err(refusal(&reply, &action, Some(&object.json))),
        }
    }

    /// Only the namespace in the options is made for the user, and only if no manifest declares it.
    async fn namespace_is_missing(&self) -> Result<bool, Stop> {
        let key = Key::namespace(&self.namespace);
        if self.options.namespace.is_none() || self.objects.iter().any(|object| object.key == key) {
            return Ok(false);
        }
        let path = format!("/api/v1/namespaces/{}", super::object::encode(&self.namespace));
        Ok(is_absent(&self.api.send(http::Method::GET, &path, super::api::JSON, None).await?))
    }

    fn diff(&self, before: Option<&Json>, after: &Json) -> MaskedDiff {
        MaskedDiff::of_objects(before, Some(after), &self.cx.redactor)
    }
}

/// Each place where two objects differ, with both values.
fn differences(before: &Json, after: &Json) -> Json {
    match (before, after) {
        (Json::Object(old), Json::Object(new)) => {
            let keys = old.keys().chain(new.keys()).filter(|key| before[*key] != after[*key]);
            keys.map(|key| (key.clone(), differences(&before[key], &after[key]))).collect()
        }
        _ => json!([before, after]),
    }
}
