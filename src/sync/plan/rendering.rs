//! Renders a resource, or finds its stored rendering, and checks the result against the policies.
//!
//! Inputs whose rendering takes a program, a key or random values are rendered only once, and the result is stored.

use crate::base::text::list;
use crate::base::{Code, Diagnostic, Digest, Redactor, Severity};
use crate::model::plan::{Inputs, Rendered, Stop};
use crate::model::record::{Deployment, DeploymentId, Owner};
use crate::model::resolve::{Blueprint, Generation};
use crate::model::spec::PolicySubject;
use crate::provider::ResourceContext;
use crate::rules::policy::Policies;
use crate::sync::context::Run;

/// How many of a chart's generated values are named in the notice that says they are kept.
const KEPT_VALUES_LISTED: usize = 100;

pub struct Rendering {
    pub rendered: Rendered,
    /// If a stored rendering was outdated, this is the id under which `rendered` should replace it.
    pub replaces: Option<DeploymentId>,
}

/// Returns the rendering of `inputs`. `last` is the deployment that they are to replace, if they are new.
pub async fn render(
    run: &Run<'_>,
    owner: &Owner,
    inputs: &Inputs,
    last: Option<&Deployment>,
    cx: &ResourceContext,
) -> Result<Rendering, Stop> {
    let provider = run.tools().provider(inputs.provider);
    let mut earlier = None;
    if provider.stores_rendering(inputs) {
        if let Some(stored) = stored_rendering(run, owner, inputs, last, cx).await? {
            return Ok(stored);
        }
        earlier = last.and_then(|last| earlier_rendering(run, owner, last));
    }
    let rendered = provider.render(inputs, earlier.as_ref(), cx).await?;
    Ok(Rendering {
        rendered,
        replaces: None,
    })
}

/// Returns the rendering of these inputs that was last applied or that waits for approval, refreshed if it is outdated.
async fn stored_rendering(
    run: &Run<'_>,
    owner: &Owner,
    inputs: &Inputs,
    last: Option<&Deployment>,
    cx: &ResourceContext,
) -> Result<Option<Rendering>, Stop> {
    let digest = inputs.digest();
    let mut places = Vec::new();
    // Going back to earlier inputs makes a new revision, although their old rendering may still be stored.
    if last.is_none_or(|last| last.inputs.digest() == digest) {
        places.push(owner.deployment.clone());
    }
    places.push(waiting_rendering_id(owner));
    let found = places
        .into_iter()
        .find_map(|place| Some((run.store().rendering(&place, digest)?, place)));
    let Some((stored, place)) = found else {
        return Ok(None);
    };
    for secret in &stored.secrets {
        run.redactor.learn_text(secret);
    }
    // Another environment's rendering is only asked which objects it has, so it need not be fresh.
    if owner.env == *run.id
        && let Some(refreshed) = run
            .tools()
            .provider(inputs.provider)
            .refresh(inputs, &stored, cx)
            .await?
    {
        return Ok(Some(Rendering {
            rendered: refreshed,
            replaces: Some(place),
        }));
    }
    Ok(Some(Rendering {
        rendered: stored,
        replaces: None,
    }))
}

/// Returns the rendering that a new one follows, and from which it takes generated values and its revision number.
fn earlier_rendering(run: &Run<'_>, owner: &Owner, last: &Deployment) -> Option<Rendered> {
    let stored = |inputs: Digest| run.store().rendering(&owner.deployment, inputs);
    let mut earlier = stored(last.inputs.digest())?;
    earlier.never_completed = !last.complete && !last.was_healthy && last.fallback.is_none();
    // A revision that was rolled back has been used, and may have left objects that are named after it.
    if let Some((rolled_back_inputs, _)) = &last.rolled_back_inputs
        && let Some(rolled_back) = stored(*rolled_back_inputs).and_then(|rendered| rendered.release)
        && let Some(release) = &mut earlier.release
    {
        release.revision = release.revision.max(rolled_back.revision);
    }
    Some(earlier)
}

/// Returns the id under which a rendering is stored while its plan waits. A new resource has no deployment until then.
pub fn waiting_rendering_id(owner: &Owner) -> DeploymentId {
    DeploymentId(format!(
        "waiting-{}",
        Digest::of(&(&owner.env, &owner.resource)).short()
    ))
}

/// Puts a rendering's warnings, and the list of its kept values, into the log and the plan.
pub fn report_warnings(run: &Run<'_>, rendered: &Rendered, cx: &ResourceContext) {
    let mut warnings = rendered.warnings.clone();
    if let Some(release) = &rendered.release
        && !release.kept_values.is_empty()
    {
        let message = format!(
            "these generated values are kept: {}",
            list(&release.kept_values, KEPT_VALUES_LISTED)
        );
        warnings.push(Diagnostic::notice(Code::GeneratedKept, message).help("`helm.renew` makes one again"));
    }
    report(run, warnings, cx);
}

/// Logs a resource's warnings, and keeps them for the run's report.
pub fn report(run: &Run<'_>, warnings: Vec<Diagnostic>, cx: &ResourceContext) {
    for warning in warnings {
        match warning.severity {
            Severity::Notice => cx.note(&warning.message),
            Severity::Warning | Severity::Error => cx.warn(&warning.to_string()),
        }
        let warning = warning.context(format!("`{}`, resource `{}`", run.id, cx.resource));
        run.summary().warnings.push(warning.redacted(&run.redactor));
    }
}

/// Returns the rendered objects' violations of the policies, masked.
pub fn policy_violations(
    generation: &Generation,
    blueprint: &Blueprint,
    rendered: &Rendered,
    redactor: &Redactor,
) -> Vec<Diagnostic> {
    let policies = Policies::compile(PolicySubject::Objects, &generation.policies);
    let mut violations = Vec::new();
    for (id, object) in rendered.objects() {
        for (violation, _) in policies.check(object, &blueprint.id.project, &blueprint.stage) {
            violations.push(violation.context(id).redacted(redactor));
        }
    }
    violations
}

/// Fails with the first violation that is an error. Less severe violations become warnings.
pub fn enforce_policies(
    run: &Run<'_>,
    blueprint: &Blueprint,
    rendered: &Rendered,
    cx: &ResourceContext,
) -> Result<(), Stop> {
    let mut violations = policy_violations(run.generation, blueprint, rendered, &run.redactor);
    // Sorting puts errors first.
    violations.sort();
    let errors = violations.iter().filter(|violation| violation.is_error()).count();
    if errors > 0 {
        let mut first = violations.remove(0);
        if errors > 1 {
            first.message += &format!(" (and {} more; `trueup validate` lists them)", errors - 1);
        }
        return Err(first.into());
    }
    for violation in &violations {
        cx.note(&format!("warning: {violation}"));
    }
    run.summary().warnings.extend(violations);
    Ok(())
}
