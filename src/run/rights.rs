//! Asks each target whether the connection may do what an environment's resources need.

use super::offline::{draw, offline_cx};
use crate::base::{Diagnostic, Redactor, Value};
use crate::plan::Stop;
use crate::provider::{self, Cx, Purpose, Tools};
use crate::resolve::Blueprint;

pub async fn check_rights(tools: &Tools, blueprint: &Blueprint) -> Vec<Diagnostic> {
    let (redactor, mut found) = (Redactor::default(), Vec::new());
    for drawn in draw(tools, blueprint, &redactor, true).await {
        let Some(inputs) = &drawn.inputs else { continue };
        let asking = async {
            let cx = offline_cx(tools, blueprint, drawn.node, &redactor);
            if inputs.sources().any(|source| source.is_encrypted()) && !inputs.values().any(Value::has_unknown) {
                let with_keys = Cx { purpose: Purpose::Drift, ..cx.clone() };
                let rendered = provider::get(inputs.provider).render(inputs, None, &with_keys).await;
                // Any other failure may come from the stand-ins for the operator's secrets.
                if let Err(Stop::Fail(error)) = rendered
                    && error.code.starts_with("sops")
                {
                    return Err(error.into());
                }
            }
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
