//! Asks each target whether the connection may do what an environment's resources need, for `trueup check`.

use super::rendering::{self, Selection};
use crate::base::{Code, Diagnostic, Redactor, Value};
use crate::model::plan::{Inputs, Rendered, Stop};
use crate::model::resolve::Blueprint;
use crate::provider::{Purpose, ResourceContext, Tools};

pub async fn check_rights(tools: &Tools, blueprint: &Blueprint) -> Vec<Diagnostic> {
    let redactor = Redactor::default();
    let mut all = Vec::new();
    for resource in rendering::render_all(tools, blueprint, &redactor, Selection::Checkable).await {
        let Some(inputs) = &resource.inputs else {
            continue;
        };
        let cx = rendering::context(tools, blueprint, resource.node, &redactor);
        let problems = match missing_rights(inputs, resource.rendered, cx).await {
            Ok(problems) => problems,
            Err(Stop::Fail(error) | Stop::Retry(error)) => vec![error],
            Err(_) => vec![Diagnostic::notice(
                Code::NotChecked,
                "its objects' names are not known before an apply",
            )],
        };
        let subject = rendering::subject(blueprint, resource.node);
        all.extend(
            problems
                .into_iter()
                .map(|problem| problem.context(&subject).redacted(&redactor)),
        );
    }
    all
}

async fn missing_rights(
    inputs: &Inputs,
    rendered: Result<Rendered, Diagnostic>,
    cx: ResourceContext,
) -> Result<Vec<Diagnostic>, Stop> {
    if inputs.sources().any(|source| source.is_encrypted()) && !inputs.values().any(Value::has_unknown) {
        check_decryption(inputs, &cx).await?;
    }
    let session = cx.tools.provider(inputs.provider).open(inputs, rendered?, cx).await?;
    session.missing_rights().await
}

/// Renders again with the SOPS keys, and fails if a file cannot be decrypted.
async fn check_decryption(inputs: &Inputs, cx: &ResourceContext) -> Result<(), Stop> {
    let with_keys = ResourceContext {
        purpose: Purpose::Drift,
        ..cx.clone()
    };
    match cx
        .tools
        .provider(inputs.provider)
        .render(inputs, None, &with_keys)
        .await
    {
        Err(Stop::Fail(error)) if matches!(error.code, Code::SopsKey | Code::SopsDamaged | Code::SopsCiphertext) => {
            Err(error.into())
        }
        // Any other failure may come from the placeholders that stand for the config file's secrets.
        _ => Ok(()),
    }
}
