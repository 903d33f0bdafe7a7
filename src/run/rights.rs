//! Asks each target whether the connection may do what an environment's resources need.

use super::offline::{draw, offline_cx};
use crate::base::{Diagnostic, Redactor};
use crate::plan::Stop;
use crate::provider::{self, Tools};
use crate::resolve::Blueprint;

pub async fn check_rights(tools: &Tools, blueprint: &Blueprint) -> Vec<Diagnostic> {
    let (redactor, mut found) = (Redactor::default(), Vec::new());
    for drawn in draw(tools, blueprint, &redactor, true).await {
        let Some(inputs) = &drawn.inputs else { continue };
        let asking = async {
            let cx = offline_cx(tools, blueprint, drawn.node, &redactor);
            provider::get(inputs.provider).open(inputs, drawn.rendered?, cx).await?.missing_rights().await
        };
        let own = asking.await.unwrap_or_else(|stop| match stop {
            Stop::Fail(error) | Stop::Retry(error) => error.into(),
            _ => Diagnostic::notice("not-checked", "its objects' names are not known before an apply").into(),
        });
        let about = format!("`{}`, resource `{}`", blueprint.id, drawn.node.name);
        found.extend(own.into_iter().map(|one| one.context(&about).redacted(&redactor)));
    }
    found
}
