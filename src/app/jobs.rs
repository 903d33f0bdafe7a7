//! Sets up what is needed to run programs in Kubernetes Jobs: it opens and checks the gateway, which is the endpoint that
//! their pods call, and reattaches to applies that are still running.

use super::check::Outcome;
use crate::base::Result;
use crate::infra::store::Store;
use crate::provider::{Tools, reattach};

/// Opens the gateway, and reattaches to the applies that the previous daemon left running in Jobs.
pub fn resume(tools: &Tools, store: &Store) -> Result<()> {
    if tools.config.gateway.is_none() {
        return Ok(());
    }
    let gateway = tools.gateway.listen()?;
    tracing::info!(
        "the gateway is on {}, for pods that call {}",
        gateway.listen,
        gateway.url_for_pods()
    );
    for vault in store.vaults() {
        reattach(&vault, tools);
    }
    Ok(())
}

/// Tests the gateway and each `kubernetes` agent, for `trueup check`.
pub async fn check(tools: &Tools) -> Vec<Outcome> {
    let mut outcomes = Vec::new();
    if let Some(gateway_config) = &tools.config.gateway {
        let result = tools.gateway.check(gateway_config);
        outcomes.push(("gateway".into(), result.map_err(Vec::from)));
    }
    for (name, agent) in &tools.config.agents {
        if let Some(agent_config) = agent.kubernetes.clone() {
            let result = tools.job_agent(agent_config).check().await;
            outcomes.push((format!("agent {name}"), result.map_err(Vec::from)));
        }
    }
    outcomes
}
