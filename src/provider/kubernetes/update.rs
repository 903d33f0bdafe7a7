//! Sends the requests that create or update one object, either for real or as a dry run.

use http::StatusCode;

use super::api::{WriteMode, parse};
use super::fields::{self, Manager};
use super::object::Object;
use super::request::{APPLY_PATCH, Request, Update, UpdateKind};
use super::session::ClusterSession;
use super::{fallback, project};
use crate::base::Json;
use crate::infra::connect::Reply;
use crate::model::plan::Stop;
use crate::model::spec::UpdateMethod;

/// How many times an update may be sent again because somebody else changed the object after it was read.
const MAX_CONFLICT_RETRIES: usize = 5;

impl ClusterSession {
    /// Sends the object's manifest without reading the live object, and returns the response whatever its status. With
    /// the apply method, this also updates an object that exists.
    pub async fn create(&self, object: &Object, mode: WriteMode) -> Result<Reply, Stop> {
        if object.settings.update_method == UpdateMethod::Apply && !object.key.is_project() {
            let apply = Request::patch(APPLY_PATCH, self.manifest_to_send(object));
            let reply = self.api.write(object, apply, mode).await?;
            if !fallback::reports_duplicate_keys(&reply) {
                return Ok(reply);
            }
        }
        self.api
            .write(object, Request::create(self.manifest_to_send(object)), mode)
            .await
    }

    /// Updates a live object, and returns the response whatever its status. Afterwards, `live` is the version of the
    /// object that the last request was built from.
    pub async fn update(
        &self,
        object: &Object,
        live: &mut Json,
        kind: UpdateKind,
        mode: WriteMode,
    ) -> Result<Reply, Stop> {
        let mut retries = 0;
        loop {
            let reply = self.update_once(object, live, kind, mode).await?;
            if reply.status != StatusCode::CONFLICT || retries == MAX_CONFLICT_RETRIES {
                return Ok(reply);
            }
            retries += 1;
            match self.read_live(object).await? {
                Some(current) if current["metadata"]["uid"] == live["metadata"]["uid"] => *live = current,
                // The object has been deleted or created again, so the update no longer applies to it.
                _ => return Ok(reply),
            }
        }
    }

    async fn update_once(
        &self,
        object: &Object,
        live: &mut Json,
        kind: UpdateKind,
        mode: WriteMode,
    ) -> Result<Reply, Stop> {
        if object.key.is_project() {
            return self
                .api
                .write(object, project::update_request(object, live), mode)
                .await;
        }

        // A server-side apply removes only its own fields, so it first has to inherit those of its predecessors.
        let mut must_simulate_inheritance = false;
        if object.settings.update_method == UpdateMethod::Apply
            && let Some(request) = (Update { object, live, kind }).inheritance_request()
        {
            match mode {
                WriteMode::DryRun => must_simulate_inheritance = true,
                WriteMode::Persist => {
                    let reply = self.api.write(object, request, mode).await?;
                    if !reply.status.is_success() {
                        return Ok(reply);
                    }
                    *live = parse(&reply, &format!("adopt {}", object.key))?;
                }
            }
        }

        let update = Update { object, live, kind };
        let request = update.request(self.manifest_to_send(object));
        let sent_body = request.body.clone();
        let reply = self.api.write(object, request, mode).await?;
        if !reply.status.is_success() {
            self.retry_like_kubectl(update, reply, mode).await
        } else if must_simulate_inheritance {
            self.simulate_inheritance(update, &sent_body, &reply).await
        } else {
            Ok(reply)
        }
    }

    /// Corrects the result of a dry run for the fields that a real apply would have inherited and then removed.
    ///
    /// A dry run stores nothing, so it cannot inherit. The fields are removed from its result here instead, and a
    /// second dry run lets the server fill in its defaults again.
    async fn simulate_inheritance(&self, update: Update<'_>, sent_body: &Json, dry_run: &Reply) -> Result<Reply, Stop> {
        let Update { object, live, .. } = update;
        let mut result: Json = parse(dry_run, &format!("adopt {}", object.key))?;
        let is_inherited = |manager: Manager<'_>| !manager.is_our_apply() && update.inherits_from(manager);
        let released = fields::field_set_of(&result, is_inherited);
        let retained = fields::field_set_of(&result, |manager| !is_inherited(manager));
        fields::remove_released(&mut result, &released, &retained, sent_body);
        result["metadata"]["managedFields"] = live["metadata"]["managedFields"].clone();
        result["metadata"]["generation"] = live["metadata"]["generation"].clone();
        self.api
            .write(object, Request::json_patch(live, &result), WriteMode::DryRun)
            .await
    }

    /// Sends a refused update again as a patch, if it is an edit that `kubectl apply` would get accepted. Otherwise
    /// returns the `refusal` as it is.
    async fn retry_like_kubectl(&self, update: Update<'_>, refusal: Reply, mode: WriteMode) -> Result<Reply, Stop> {
        let manifest = self.manifest_to_send(update.object);
        let mut reply = refusal;
        if fallback::reports_duplicate_keys(&reply) {
            let request = update.request_with_whole_lists(manifest.clone());
            reply = self.api.write(update.object, request, mode).await?;
        }
        let stale_paths = fallback::find_stale_defaults(&reply, &manifest, update.live);
        if stale_paths.is_empty() {
            return Ok(reply);
        }
        let request = update.request_removing(&stale_paths, manifest);
        self.api.write(update.object, request, mode).await
    }
}
