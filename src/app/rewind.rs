//! Detects, before anything is applied, that the state folder has gone back in time.
//!
//! A state folder that comes from a volume snapshot is consistent, so nothing inside it shows that it is old. The only
//! evidence is what trueup did after the snapshot was taken: stamps on objects in a target, and statuses on the forge.
//! If there is such evidence, the folder is treated as if it had been restored from a backup.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use serde_json::json;
use tokio::time::timeout;

use super::{App, run_blocking};
use crate::base::{EnvId, Result};
use crate::model::plan::{Inputs, Item};
use crate::model::record::AuditEntry;
use crate::provider::capabilities;

/// How long to look for evidence. A target or forge that is down must not delay the other targets for long.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(5);

/// Groups the items that one search for stamps can cover.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SearchKey<'a> {
    realm: String,
    connection: &'a str,
    project: &'a str,
}

/// One search of a target for stamps.
struct StampSearch<'a> {
    /// The inputs of any one deployment in the group, which say how to reach the target.
    inputs: &'a Inputs,
    items: Vec<Item>,
}

impl App {
    /// Checks whether the state folder has gone back in time, and if so voids its approvals and queued actions. The
    /// check runs once for each process, and later calls wait for it.
    pub async fn check_for_rewind(&self) -> Result<()> {
        self.rewind_checked.get_or_try_init(|| self.detect_rewind()).await?;
        Ok(())
    }

    async fn detect_rewind(&self) -> Result<()> {
        let observe_only = self.services().observed.is_some();
        if observe_only {
            return Ok(());
        }
        let (_, forge_is_ahead) = tokio::join!(
            timeout(SEARCH_TIMEOUT, self.search_targets_for_stamps()),
            timeout(SEARCH_TIMEOUT, self.is_forge_ahead())
        );
        let shown_by = if self.store.timeline.is_rewound() {
            "a target"
        } else if forge_is_ahead == Ok(true) {
            "the forge"
        } else {
            return Ok(());
        };
        // This is logged as info because a command does not print the log's warnings.
        tracing::info!(
            "warning: {shown_by} shows that the state folder has gone back in time, so it is treated as restored"
        );
        let no_env = EnvId::new("", "");
        let details = json!({"shownBy": shown_by});
        let entry = AuditEntry::new(self.store.now(), "trueup", "restore", &no_env, details);
        self.store.audit(&entry)?;
        self.store.reset_after_restore()?;
        self.store.saved().await
    }

    /// Has the providers read the stamps on the objects in the inventories. They report each stamp to the store's
    /// timeline, which notices one that it did not issue.
    async fn search_targets_for_stamps(&self) {
        let tools = self.services().tools;
        let records = self.store.records();
        let mut searches: BTreeMap<SearchKey, StampSearch> = BTreeMap::new();
        for record in &records {
            for (deployment_id, deployment) in &record.deployments {
                let inputs = &deployment.inputs;
                if !capabilities(inputs.provider).applies_objects {
                    continue;
                }
                for item in self.store.inventory(deployment_id).into_keys() {
                    let key = SearchKey {
                        realm: item.realm.clone(),
                        connection: &inputs.connection,
                        project: &record.id.project,
                    };
                    let search = searches.entry(key).or_insert(StampSearch {
                        inputs,
                        items: Vec::new(),
                    });
                    search.items.push(item);
                }
            }
        }

        // Errors are ignored. If a target is unreachable, the first run that reaches it sees its stamps.
        let mut pending = Vec::new();
        for (key, search) in &searches {
            let provider = tools.provider(search.inputs.provider);
            pending.push(provider.find_stamps(search.inputs, key.project, &search.items, &tools));
        }
        join_all(pending).await;
    }

    /// Whether the forge has a status from trueup that this store has no record of posting.
    async fn is_forge_ahead(&self) -> bool {
        let Some(reporter) = self.background().reporter.clone() else {
            return false;
        };
        if self.store.records().is_empty() {
            return false;
        }
        let tracker = self.tracker.clone();
        let unread_commits = run_blocking(&self.shutdown, move || tracker.unread_commits())
            .await
            .flatten()
            .unwrap_or_default();
        reporter
            .forge_has_unknown_status(&unread_commits)
            .await
            .unwrap_or(false)
    }
}
