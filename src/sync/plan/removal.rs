//! Plans prunes and destroys: finds what is no longer wanted, and checks that nobody else wants it.
//!
//! A removal is planned with the inputs of the last apply, so it needs nothing from Git.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::resource::is_replacement;
use super::{approval, rendering, secrets, survey};
use crate::base::text::list;
use crate::base::{Code, Diagnostic, Digest, graph};
use crate::model::plan::{Action, Change, Goal, Inventory, Item, ItemState, MaskedDiff, Outputs, Plan, Rendered, Stop};
use crate::model::record::{Deployment, DeploymentId, LEFT_RUNNING, Owner, RunMode};
use crate::model::resolve::Wanted;
use crate::model::spec::DeletionPolicy;
use crate::provider::{self, ResourceContext};
use crate::rules::prune::{self, OwnershipSurvey, PruneDecision};
use crate::rules::removal::{self, RemovalFacts};
use crate::rules::{RemovalCause, Situation};
use crate::sync::context::Run;
use crate::sync::progress::Halt;
use crate::sync::read_only::PlanningSession;

/// How many items a notice names.
const MAX_ITEMS_NAMED: usize = 20;

/// A deployment with items that it no longer wants.
pub struct Unwanted {
    pub owner: Owner,
    pub deployment: Arc<Deployment>,
    pub items: Inventory,
    /// Whether the whole deployment is to be removed, and not only some of its items.
    pub is_whole: bool,
    pub kind: RemovalCause,
}

/// What becomes of one deployment's unwanted items, now that the other environments have been asked.
pub struct RemovalStep {
    pub unwanted: Unwanted,
    /// Which items are deleted, which are handed over, and which must stay.
    pub sorted: PruneDecision,
    /// Names an environment or file that might want the items that are to be deleted, but that cannot be checked.
    undecided: Option<String>,
}

/// All of an environment's removals, in the order in which they are made.
pub struct Removals {
    pub steps: Vec<RemovalStep>,
    /// Every unwanted item of the environment, whichever resource has it.
    pub leaving: Inventory,
}

/// A removal's plan, with the session that can carry it out.
pub struct PlannedRemoval {
    pub session: PlanningSession,
    pub cx: ResourceContext,
    pub plan: Plan,
}

/// Returns the deployments that have something to remove, in the reverse of the order in which they were deployed.
pub fn find_unwanted(run: &Run<'_>) -> Vec<Unwanted> {
    let is_destroyed_by_action = run.blueprint().is_none() && run.mode == RunMode::FollowGit;
    let record = run.record();
    let summary = run.summary();
    let mut found = Vec::new();
    for (id, deployment) in &record.deployments {
        let is_whole = !summary.deployments_in_use.contains(id);
        let wanted = summary.wanted_items.get(id);
        if !is_whole && wanted.is_none() {
            // The resource was skipped as unchanged, so it wants all that it has.
            continue;
        }
        let mut items = run.store().inventory(id);
        if let Some(wanted) = wanted {
            items.retain(|item, _| wanted.binary_search(item).is_err());
        }
        if is_whole || !items.is_empty() {
            let facts = RemovalFacts {
                wanted: &run.want.wanted,
                is_destroyed_by_action,
                renders_nothing: wanted.is_some_and(Vec::is_empty),
            };
            found.push(Unwanted {
                owner: run.owner(&deployment.name, id),
                deployment: deployment.clone(),
                items,
                is_whole,
                kind: removal::kind(&facts),
            });
        }
    }

    let needs = record
        .deployments
        .values()
        .map(|deployment| (&deployment.name, deployment.needs.iter().collect()));
    let deploy_order = graph::order(&needs.collect()).unwrap_or_default();
    // A resource whose Namespace contains another resource's objects is removed after that other resource.
    let containers: BTreeSet<DeploymentId> = found
        .iter()
        .filter(|outer| found.iter().any(|inner| contains_items_of(run, outer, inner)))
        .map(|outer| outer.owner.deployment.clone())
        .collect();
    found.sort_by_key(|unwanted| {
        let position = deploy_order.iter().position(|name| **name == unwanted.deployment.name);
        (containers.contains(&unwanted.owner.deployment), Reverse(position))
    });
    found
}

fn contains_items_of(run: &Run<'_>, outer: &Unwanted, inner: &Unwanted) -> bool {
    let provider = run.tools().provider(outer.deployment.inputs.provider);
    let contains_any = |(container, state): (&Item, &ItemState)| {
        inner
            .items
            .keys()
            .any(|item| item.realm == container.realm && provider.delete_cascades_to(container, state, item))
    };
    outer.owner != inner.owner && outer.items.iter().any(contains_any)
}

/// Returns whether the environment was removed from Git, and its `deletionPolicy` says to leave everything running.
pub fn is_orphaning(run: &Run<'_>) -> bool {
    matches!(run.want.wanted, Wanted::Removed(_)) && run.record().safety_settings().deletion == DeletionPolicy::Orphan
}

/// Checks that a deployment may be left running and forgotten. That needs approval if the removal looks like a
/// mistake, since whatever came back later would be created a second time.
pub fn approve_orphaning(run: &Run<'_>, unwanted: &Unwanted, approve_all: bool) -> Result<(), Halt> {
    if !unwanted.is_risky() {
        return Ok(());
    }
    let name = &unwanted.owner.resource;
    let diff = MaskedDiff::default().with_note(LEFT_RUNNING, &run.redactor);
    let plan = Plan {
        goal: Goal::Remove(Vec::new()),
        changes: vec![Change::new(Action::Update, name, diff, Digest::default())],
        outputs: Outputs::new(),
    };
    let mut situation = approval::situation(run, name, &unwanted.deployment.inputs);
    situation.removal = Some(unwanted.kind);
    approval::approve(run, plan, &situation, approve_all)?;
    Ok(())
}

/// Asks the other environments what they want, and sorts each deployment's unwanted items accordingly.
pub async fn sort_items(run: &Run<'_>, all: Vec<Unwanted>) -> Removals {
    let mut realms = BTreeSet::new();
    for unwanted in all.iter().filter(|unwanted| unwanted.shares_items()) {
        realms.extend(unwanted.items.keys().map(|item| item.realm.clone()));
    }
    let leaving: Inventory = all.iter().flat_map(|unwanted| unwanted.items.clone()).collect();
    let is_leaving_or_inside = |item: &Item| leaving.contains_key(item) || is_inside_any(run, &all, item);
    let survey = if realms.is_empty() {
        OwnershipSurvey::default()
    } else {
        survey::survey(run, &Vec::from_iter(realms), &is_leaving_or_inside).await
    };

    // Look for a successor before reading the claims. A successor that finishes its apply in between is then found by
    // the search or in the claims.
    let successor = if all.iter().any(Unwanted::has_own_backend) {
        survey::possible_successor(run)
    } else {
        None
    };
    let leaving_uids: BTreeSet<&String> = leaving.values().filter_map(|state| state.uid.as_ref()).collect();
    let can_keep_an_item = |item: &Item, state: &ItemState| {
        let is_same_object = state.uid.as_ref().is_some_and(|uid| leaving_uids.contains(uid));
        (is_same_object || is_inside_any(run, &all, item)) && !leaving.contains_key(item)
    };
    let staying = if all.is_empty() {
        Vec::new()
    } else {
        run.store().claims_where(&can_keep_an_item)
    };

    let mut steps = Vec::new();
    for unwanted in all {
        let provider = run.tools().provider(unwanted.deployment.inputs.provider);
        let contains =
            |container: &Item, state: &ItemState, item: &Item| provider.delete_cascades_to(container, state, item);
        let is_prune = matches!(unwanted.kind, RemovalCause::Pruned | RemovalCause::EmptyRender);
        let may_delete = !is_prune || provider.prunes(&unwanted.deployment.inputs);
        let sorted = prune::decide(&unwanted.items, &staying, &survey, &contains, may_delete);
        if !may_delete && !sorted.release.is_empty() {
            let keys = list(sorted.release.iter().map(|item| &item.key), MAX_ITEMS_NAMED);
            let notice = Diagnostic::notice(Code::NotPruned, format!("left running, since `prune` is false: {keys}"));
            rendering::report(run, notice.into(), &run.resource_context(&unwanted.owner, run.purpose));
        }
        let undecided = if unwanted.has_own_backend() && !sorted.delete.is_empty() {
            successor.clone()
        } else if unwanted.shares_items() {
            survey.possible_new_owner(&sorted.delete)
        } else {
            None
        };
        if undecided.is_some() {
            run.summary().outcome.waits_for_others = true;
        }
        steps.push(RemovalStep {
            unwanted,
            sorted,
            undecided,
        });
    }
    Removals { steps, leaving }
}

/// Returns whether deleting any of the unwanted items would delete `item` too.
fn is_inside_any(run: &Run<'_>, all: &[Unwanted], item: &Item) -> bool {
    all.iter().any(|unwanted| {
        let provider = run.tools().provider(unwanted.deployment.inputs.provider);
        unwanted.items.iter().any(|(container, state)| {
            provider.delete_cascades_to(container, state, item) && container.realm == item.realm
        })
    })
}

/// Opens the provider's session in which a deployment's items are deleted.
pub async fn open(
    run: &Run<'_>,
    unwanted: &Unwanted,
    leaving: &Inventory,
) -> Result<(PlanningSession, ResourceContext), Stop> {
    let inputs = &unwanted.deployment.inputs;
    let id = &unwanted.owner.deployment;
    let cx = run.resource_context(&unwanted.owner, run.purpose);
    secrets::allow_item_names(run, id, &unwanted.deployment);

    // Only a destroy of Kubernetes objects needs the rendering, which has the hooks that run at a delete.
    let provider = run.tools().provider(inputs.provider);
    let needs_rendering = unwanted.is_whole && provider::capabilities(inputs.provider).applies_objects;
    let rendered = if !needs_rendering {
        Rendered::default()
    } else if provider.stores_rendering(inputs) {
        // A stored rendering that has been lost is no reason to keep the objects.
        run.store().rendering(id, inputs.digest()).unwrap_or_default()
    } else {
        provider.render(inputs, None, &cx).await?
    };
    let mut session = PlanningSession::open(inputs, rendered, &cx).await?;
    session.note_leaving(leaving);
    Ok((session, cx))
}

/// Counts the prunes of all plans together, since `maxDeletes` is a limit for the whole environment.
pub fn count_prunes(plans: &[Result<Option<PlannedRemoval>, Halt>]) -> usize {
    let mut count = 0;
    for plan in plans {
        if let Ok(Some(planned)) = plan {
            count += planned.plan.changes.iter().filter(|change| change.is_prune()).count();
        }
    }
    count
}

impl Unwanted {
    /// Returns whether the environment's removal looks like a mistake.
    pub fn is_risky(&self) -> bool {
        matches!(self.kind, RemovalCause::Environment(Some(_)))
    }

    /// Takes out, and returns, the items that a rollback keeps. A rollback deletes only what the later inputs made, and
    /// an item that was adopted, or that moved in from another resource, existed before them.
    pub fn spare_preexisting(&mut self) -> BTreeSet<Item> {
        let received = &self.deployment.received_items;
        let spared = self
            .items
            .extract_if(.., |item, state| state.adopted || received.contains(item));
        spared.map(|(item, _)| item).collect()
    }

    fn shares_items(&self) -> bool {
        provider::capabilities(self.deployment.inputs.provider).shares_items
    }

    fn has_own_backend(&self) -> bool {
        self.deployment.inputs.source.own_backend
    }

    /// Adds help that suggests `trueup forget` to a failure. A destroy can fail for good, as when its cluster is gone.
    pub fn suggest_forget(&self, mut halt: Halt) -> Halt {
        if self.is_whole
            && let Stop::Fail(error) | Stop::Retry(error) = &mut halt.stop
        {
            let Owner { env, resource, .. } = &self.owner;
            let way_out = format!("`trueup forget {env} --resource {resource}` leaves it as it is");
            error.help = Some(match error.help.take() {
                Some(help) => format!("{help}; or {way_out}"),
                None => way_out,
            });
        }
        halt
    }
}

impl RemovalStep {
    pub fn deletes_something(&self) -> bool {
        !self.sorted.delete.is_empty()
    }

    pub fn goal(&self) -> Goal {
        Goal::Remove(self.sorted.delete.clone())
    }

    /// Returns what the approval rule must know about this removal. `prunes` comes from `count_prunes`.
    pub fn situation<'s>(&'s self, run: &Run<'s>, prunes: usize) -> Situation<'s> {
        let name = &self.unwanted.owner.resource;
        let inputs = &self.unwanted.deployment.inputs;
        let mut situation = approval::situation(run, name, inputs);
        situation.removal = Some(self.unwanted.kind);
        situation.prune_count = prunes;
        situation.possible_new_owner = self.undecided.clone();
        situation.replaces_deployment = self.unwanted.is_whole && is_replacement(&run.record(), name, inputs);
        situation
    }
}
