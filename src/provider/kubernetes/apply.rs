use std::collections::BTreeMap;
use std::time::Duration;

use http::{Method, StatusCode};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::Cluster;
use super::api::{JSON, is_absent, parse, refusal};
use super::health::has_finished;
use super::object::{IMPLICIT, INSTANCE, Key, Object, essence};
use crate::base::text::count;
use crate::base::{Digest, Json};
use crate::plan::{Owned, Stop};

/// How long the kind of a CRD that was just applied may take to be served.
const CRD_PATIENCE: Duration = Duration::from_secs(30);

impl Cluster {
    pub(super) async fn apply_in_waves(&mut self) -> Result<(), Stop> {
        if self.work.create_namespace {
            self.create_namespace().await?;
        }
        let mut waves: BTreeMap<u8, Vec<usize>> = BTreeMap::new();
        self.work.apply.iter().for_each(|index| waves.entry(self.objects[*index].key.wave()).or_default().push(*index));
        let defines_kinds = self.work.apply.iter().any(|index| self.objects[*index].key.class() == super::object::CRD);
        for wave in waves.into_values() {
            let settle_by = defines_kinds.then(|| Instant::now() + CRD_PATIENCE);
            let results = self.api.all(wave.iter().map(|index| self.apply_one(*index, settle_by)).collect()).await;
            let results = wave.into_iter().zip(results).map(|(index, result)| {
                self.remember(index, result?);
                self.cx.journal.done(&self.objects[index].key.to_string());
                Ok(())
            });
            first_failure(results.collect())?;
        }
        Ok(())
    }

    async fn apply_one(&self, index: usize, settle_by: Option<Instant>) -> Result<Owned, Stop> {
        let object = &self.objects[index];
        let action = format!("apply {}", object.key);
        loop {
            if self.cx.tools.shutdown.is_cancelled() {
                return Err(Stop::Superseded);
            }
            let reply = self.api.apply(object, self.cx.tools.instance.as_deref(), false).await?;
            if reply.status.is_success() {
                let adopted = self.owned.get(&index).is_some_and(|owned| owned.adopted);
                return Ok(marks(&parse(&reply, &action)?, object, adopted));
            }
            // Accepted is not ready: a new CRD, or its new schema, takes a moment to be served.
            let said = String::from_utf8_lossy(&reply.body);
            let too_early = (is_absent(&reply) && !object.served && !said.contains("namespaces"))
                || (said.contains("not declared in schema")
                    && settle_by.is_some_and(|by| Instant::now() + CRD_PATIENCE * 9 / 10 < by));
            if !too_early || settle_by.is_none_or(|by| Instant::now() > by) {
                return Err(refusal(&reply, &action, Some(&object.json)));
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// It is never claimed, and so never pruned: others may have come to use it.
    async fn create_namespace(&self) -> Result<(), Stop> {
        let annotations = json!({IMPLICIT: "true", INSTANCE: self.cx.tools.instance});
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace, "annotations": annotations}});
        let body = Some((JSON, namespace.to_string().into_bytes()));
        let reply = self.api.send(Method::POST, "/api/v1/namespaces?fieldManager=trueup", JSON, body).await?;
        let id = Key::namespace(&self.namespace).to_string();
        match reply.status {
            StatusCode::CONFLICT => {}
            status if status.is_success() => self.cx.journal.done(&id),
            _ => return Err(refusal(&reply, &format!("create {id}"), None)),
        }
        Ok(())
    }
}

/// What to remember of a live object that is as `object` asks.
pub fn marks(live: &Json, object: &Object, adopted: bool) -> Owned {
    let text = |key: &str| live["metadata"][key].as_str().map(str::to_owned);
    let seen = Some(Digest::of(&essence(live.clone())));
    Owned {
        uid: text("uid"),
        sent: Some(object.digest),
        revision: text("resourceVersion"),
        seen,
        adopted,
        finished: has_finished(live),
        defines: live["spec"]["names"]["kind"].as_str().map(str::to_owned),
    }
}

/// All the values, or else the first failure with a count of the others.
pub fn first_failure<T>(results: Vec<Result<T, Stop>>) -> Result<Vec<T>, Stop> {
    let others = results.iter().filter(|result| result.is_err()).count().saturating_sub(1);
    results.into_iter().collect::<Result<_, _>>().map_err(|mut stop| {
        if let (Stop::Fail(error) | Stop::Retry(error), 1..) = (&mut stop, others) {
            error.message += &format!(" (and {} failed)", count(others, "more object"));
        }
        stop
    })
}
