//! Deletes objects in order, and waits until they have gone.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use http::StatusCode;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Deletion;
use crate::base::text::list;
use crate::base::{Code, Diagnostic};
use crate::model::plan::Stop;
use crate::provider::Session;
use crate::provider::kubernetes::apply::first_failure;
use crate::provider::kubernetes::backoff::Backoff;
use crate::provider::kubernetes::errors::request_failed;
use crate::provider::kubernetes::hooks::Phase;
use crate::provider::kubernetes::live;
use crate::provider::kubernetes::object::{Endpoint, Key};
use crate::provider::kubernetes::session::ClusterSession;
use crate::provider::kubernetes::settings::LAST_ORDER;

const FIRST_PAUSE: Duration = Duration::from_millis(50);

/// The wait for deleted objects is logged once, before the pause of this length. Most deletes finish sooner.
const ANNOUNCED_PAUSE: Duration = FIRST_PAUSE.saturating_mul(8);

impl Deletion {
    /// Returns whether the object is deleted after all others, as Namespaces and CRDs are by default.
    fn is_last(&self) -> bool {
        self.settings.destroy_order == LAST_ORDER
    }
}

impl ClusterSession {
    /// Carries out the saved plan for `Goal::Remove`.
    pub async fn apply_removal(&mut self) -> Result<(), Stop> {
        self.run_hooks(Phase::Before).await?;
        for group in self.deletion_groups() {
            self.delete_group(group).await?;
        }
        // The post-delete hooks must run while their namespace and their CRDs still exist.
        self.run_hooks(Phase::After).await?;
        let last_group = self
            .saved_plan
            .deletions
            .iter()
            .filter(|deletion| deletion.is_last())
            .collect();
        self.delete_group(last_group).await?;

        for item in &self.saved_plan.items_to_forget {
            self.cx.journal.record(item, None);
            self.cx.journal.done(&item.key);
        }
        Ok(())
    }

    /// Returns the deletions that come before the post-delete hooks, in groups that are deleted one after another. The
    /// groups are sorted by destroy order, and then by kind in the reverse of the order for an apply.
    fn deletion_groups(&self) -> Vec<Vec<&Deletion>> {
        let mut groups: BTreeMap<(i64, Reverse<u8>), Vec<&Deletion>> = BTreeMap::new();
        for deletion in &self.saved_plan.deletions {
            if !deletion.is_last() {
                let position = (deletion.settings.destroy_order, Reverse(deletion.key.kind_rank()));
                groups.entry(position).or_default().push(deletion);
            }
        }
        groups.into_values().collect()
    }

    /// Deletes a group of objects concurrently, and waits until they have gone. If some requests fail, it still waits
    /// for the other objects before it reports the failure.
    async fn delete_group(&self, group: Vec<&Deletion>) -> Result<(), Stop> {
        let uids: Vec<&str> = group.iter().map(|deletion| deletion.uid.as_str()).collect();
        Box::pin(self.recheck_collateral(&uids)).await?;

        let requests: Vec<_> = group.iter().map(|deletion| self.send_delete(deletion)).collect();
        let results = self.api.concurrently(requests).await;
        let mut accepted = Vec::new();
        for (deletion, result) in group.into_iter().zip(&results) {
            if result.is_ok() {
                self.cx.journal.done(&deletion.key.to_string());
                accepted.push(deletion);
            }
        }

        // The next group has to wait, because it may contain the controller that runs these objects' finalizers. Each
        // item stays in the inventory until its object has really gone.
        let remove_from_inventory = |deletion: &Deletion| self.cx.journal.record(&self.item(&deletion.key), None);
        self.wait_until_gone(accepted, &self.cx.superseded, &remove_from_inventory)
            .await?;
        first_failure(results)?;
        Ok(())
    }

    /// Deletes one object as part of an apply, and waits until it has gone. The inventory is not changed.
    ///
    /// A newer commit does not interrupt the wait, because the object or its successor is about to be created.
    pub async fn delete_and_wait(&self, deletion: &Deletion) -> Result<(), Stop> {
        Box::pin(self.recheck_collateral(&[&deletion.uid])).await?;
        self.send_delete(deletion).await?;
        self.wait_until_gone(vec![deletion], &self.cx.tools.shutdown, &|_| {})
            .await
    }

    async fn send_delete(&self, deletion: &Deletion) -> Result<(), Stop> {
        if self.cx.tools.shutdown.is_cancelled() {
            return Err(Stop::Superseded);
        }
        let path = deletion.endpoint.path(&deletion.key);
        let reply = self
            .api
            .delete(&path, &deletion.uid, deletion.settings.propagation)
            .await?;
        // A conflict means that the name belongs to an object with another UID, so ours has gone.
        let is_already_gone = matches!(reply.status, StatusCode::NOT_FOUND | StatusCode::CONFLICT);
        if reply.status.is_success() || is_already_gone {
            Ok(())
        } else {
            Err(request_failed(&reply, &format!("delete {}", deletion.key), None))
        }
    }

    /// Polls until all the objects have gone or the resource's timeout has passed. Calls `on_gone` for each object as
    /// soon as it has gone.
    async fn wait_until_gone(
        &self,
        mut remaining: Vec<&Deletion>,
        interrupt: &CancellationToken,
        on_gone: &(dyn Fn(&Deletion) + Sync),
    ) -> Result<(), Stop> {
        let deadline = Instant::now() + self.health_timeout();
        let mut backoff = Backoff::starting_at(FIRST_PAUSE);
        loop {
            let targets: Vec<(&Endpoint, &Key)> = remaining
                .iter()
                .map(|deletion| (&deletion.endpoint, &deletion.key))
                .collect();
            let live_metadata = live::fetch_metadata(&self.api, &targets).await?;
            let mut still_present = Vec::new();
            for (position, deletion) in remaining.into_iter().enumerate() {
                if live_metadata
                    .get(&position)
                    .is_some_and(|metadata| metadata.uid == deletion.uid)
                {
                    still_present.push(deletion);
                } else {
                    on_gone(deletion);
                }
            }
            remaining = still_present;
            if remaining.is_empty() {
                return Ok(());
            }

            let names = list(remaining.iter().map(|deletion| &deletion.key), 3);
            if Instant::now() >= deadline {
                let error = Diagnostic::error(Code::Timeout, format!("deleted, but not yet gone: {names}"));
                return Err(Stop::Retry(error.help("look at the finalizers; it is checked again")));
            }
            if backoff.next_pause() == ANNOUNCED_PAUSE {
                self.cx.note(&format!("waiting for {names} to go"));
            }
            backoff.pause(interrupt).await?;
        }
    }
}
