//! Actions and schedules. A deploy or a destroy becomes part of the record, and workflows run after the convergence.

use serde_json::json;

use super::hooks::HOOKS;
use super::tasks::Tasks;
use super::{Run, locked};
use crate::base::{Diagnostic, Digest, Result, Timestamp};
use crate::gate::schedule;
use crate::plan::{OWN_TASKS, Outputs, Stop};
use crate::record::{AuditEntry, Course, HeldValue, Order, Parked, ResourceRecord, State};
use crate::resolve::{Blueprint, REDEPLOY, Routine, routine_values};
use crate::seams::Utc;
use crate::spec::WorkType;

/// Who a schedule's orders are from.
const SCHEDULE: &str = "schedule";

fn routine_of<'b>(blueprint: &'b Blueprint, order: &Order) -> Option<&'b Routine> {
    blueprint.routines.iter().find(|routine| routine.name == order.action && routine.resource == order.resource)
}

/// The name of its row while it waits, and of its journal.
pub fn row_of(order: &Order) -> String {
    format!("(action {})", order.resource.iter().chain([&order.action]).cloned().collect::<Vec<_>>().join("/"))
}

impl<'a> Run<'a> {
    /// The blueprint, unless a promotion gate holds it back: its actions and schedules are a part of its release.
    pub(super) fn admitted(&self) -> Option<&'a Blueprint> {
        let blueprint = self.generation.blueprint(self.id).filter(|_| self.course == Course::Follow)?;
        let has_reached = locked(&self.record).reached == Some(blueprint.fingerprint());
        (has_reached || super::admit_release(self.store(), self.generation, blueprint).is_ok()).then_some(&**blueprint)
    }

    /// Orders what has come due. Returns when the next will.
    pub(super) fn follow_schedules(&self, blueprint: &Blueprint) -> Result<Option<Timestamp>> {
        let (before, deployed_at) = {
            let record = locked(&self.record);
            (record.work.schedules.clone(), record.work.deployed_at)
        };
        let (now, mut records, mut due, mut next) =
            (Utc::now(), std::collections::BTreeMap::new(), Vec::new(), Vec::new());
        for (Routine { name, kind, .. }, timetable) in
            blueprint.routines.iter().filter_map(|routine| Some((routine, routine.timetable.as_ref()?)))
        {
            let mut record = before.get(name).cloned().unwrap_or_default();
            // Times from before it was written so were never missed.
            let written = Digest::of(&(
                kind,
                &timetable.cadence.cron_expression,
                &timetable.cadence.cron_timezone,
                &timetable.cadence.time_to_live,
            ));
            if record.written != written {
                (record.written, record.since, record.seen_until) = (written, now, now);
            }
            let timing = schedule::advance(self.id, timetable, &mut record, deployed_at, now)?;
            if timing.refuses_opt_out && before.get(name).is_none_or(|old| old.opt_outs != record.opt_outs) {
                tracing::warn!(env = %self.id, "its opt-out of `{name}` has no effect: it has had `maxAllowedTimes` already");
            }
            due.extend(timing.due.map(|at| (at, name)));
            next.extend(timing.next);
            records.insert(name.clone(), record);
        }
        due.sort();
        for (at, name) in due {
            let id = Digest::of(&(self.id, name, at)).short();
            self.store().audit(&AuditEntry::new(
                now,
                SCHEDULE,
                "run",
                self.id,
                json!({"action": name, "order": id}),
            ))?;
            self.store().update_orders(self.id, |orders| {
                let order = Order {
                    id,
                    action: name.clone(),
                    resource: None,
                    values: Outputs::new(),
                    by: SCHEDULE.into(),
                    keeps_values: false,
                };
                let is_waiting = orders.iter().any(|other| other.action == order.action && other.by == SCHEDULE);
                orders.extend((!is_waiting).then_some(order));
            })?;
        }
        if records != before {
            self.update(|record| record.work.schedules = records)?;
        }
        Ok(next.into_iter().min())
    }

    /// Those that deploy or destroy.
    pub(super) fn take_orders(&self, blueprint: &Blueprint) -> Result<()> {
        for order in self.store().orders(self.id)?.into_iter().take_while(|_| self.ensure_current().is_ok()) {
            let routine = routine_of(blueprint, &order);
            match routine.map(|routine| routine.kind) {
                Some(WorkType::Destroy) => self.update(|record| {
                    let (action, by) = (order.action.clone(), order.by.clone());
                    record.work.parked = Some(Parked { action, by, deployment: blueprint.deployment_digest() });
                })?,
                Some(WorkType::Deploy) => {
                    match routine.map(|routine| self.values_for(blueprint, routine, &order)).transpose() {
                        Ok(values) => self.redeploy(blueprint, &order, routine.zip(values))?,
                        Err(error) => {
                            self.end_order(&order, State::Failed, error.redacted(&self.redactor).to_string())?;
                            continue;
                        }
                    }
                }
                None if order.action == REDEPLOY => self.redeploy(blueprint, &order, None)?,
                Some(WorkType::Workflows) | None => continue,
            }
            self.say(&format!("`{}`, asked for by {}", order.action, order.by));
            locked(&self.tally).actions.push(order.action.clone());
            self.store().update_orders(self.id, |orders| orders.retain(|other| other.id != order.id))?;
        }
        Ok(())
    }

    fn values_for(&self, blueprint: &Blueprint, routine: &Routine, order: &Order) -> Result<Outputs> {
        order.values.values().for_each(|value| self.redactor.learn(value));
        let (_, known) = self.bind_tasks(blueprint, &routine.node, order.values.clone())?;
        routine_values(blueprint, routine, &known, &order.values)
    }

    /// With no routine it is the built-in one, which also goes back to Git's values.
    fn redeploy(&self, blueprint: &Blueprint, order: &Order, routine: Option<(&Routine, Outputs)>) -> Result<()> {
        let is_meant = |name: &String| match &routine {
            Some((routine, _)) => routine.deploys.contains(name),
            None => order.resource.as_ref().is_none_or(|only| only == name),
        };
        self.update(|record| {
            let work = &mut record.work;
            let meant = blueprint.managed().map(|(node, _)| node.name.clone()).filter(is_meant);
            work.forced.extend(
                meant.chain(blueprint.hooks.as_ref().map(|_| HOOKS.into())).map(|name| (name, order.by.clone())),
            );
            (work.parked, work.hooked, work.deployed_at) = Default::default();
            // What failed, or was not approved in time, begins again.
            let others: Vec<&String> =
                record.deployments.iter().filter(|(_, one)| !is_meant(&one.name)).map(|(id, _)| &id.0).collect();
            let own = work
                .journals
                .iter_mut()
                .filter(|(name, _)| *name == HOOKS || !(name.starts_with('(') || others.contains(name)));
            own.for_each(|(_, journal)| journal.attempt = None);
            let Some((routine, values)) = &routine else {
                return work.held.retain(|name, _| order.keeps_values || !is_meant(name));
            };
            for (input, value) in routine.inputs.iter().filter_map(|input| Some((input, values.get(&input.name)?))) {
                for (node, name) in input.aims.iter().filter_map(|(resource, name)| {
                    Some((blueprint.nodes.iter().find(|node| node.name == *resource)?, name))
                }) {
                    let held = HeldValue {
                        value: value.clone(),
                        over: HeldValue::written_in(node, name),
                        action: routine.name.clone(),
                    };
                    work.held.entry(node.name.clone()).or_default().insert(name.clone(), held);
                }
            }
        })
    }

    /// Each is tried once, unless it waits or is interrupted, and is a run of its own.
    pub(super) async fn run_workflows(&self, blueprint: &Blueprint) -> Result<()> {
        let (mut waiting, mut begun): (Vec<ResourceRecord>, Vec<String>) = Default::default();
        for order in self.store().orders(self.id)? {
            let routine = routine_of(blueprint, &order);
            let name = row_of(&order);
            // A later order for the same action waits its turn.
            if routine.map_or(order.action == REDEPLOY, |routine| routine.kind != WorkType::Workflows)
                || begun.contains(&name)
            {
                continue;
            }
            // The order may be for what a newer commit declares.
            if self.ensure_current().is_err() {
                return Ok(());
            }
            self.begin_recording()?;
            let (state, message) = match self.run_workflow(blueprint, routine, &order, &name).await {
                Ok(()) => (State::Success, String::new()),
                Err(Stop::Fail(error) | Stop::Retry(error)) => {
                    (State::Failed, error.redacted(&self.redactor).to_string())
                }
                Err(Stop::Held { why, .. }) => (State::Failed, why),
                Err(Stop::Approval { digest, why }) => {
                    let given = order.values.iter().map(|(name, value)| format!(", {name}={}", value.masked()));
                    let message =
                        format!("needs approval: {why}; asked for by {}{}", order.by, given.collect::<String>());
                    if std::mem::take(&mut locked(&self.tally).has_run_tasks) {
                        self.record_run(State::Waiting, message.clone(), Some(order.action.clone()), None)?;
                    }
                    waiting.push(ResourceRecord {
                        name: name.clone(),
                        state: State::Waiting,
                        message,
                        plans: vec![digest],
                        ..Default::default()
                    });
                    begun.push(name);
                    continue;
                }
                Err(_) => return Ok(()),
            };
            self.end_order(&order, state, message)?;
            self.close_attempt(&name)?;
        }
        if !(waiting.is_empty() && locked(&self.record).work.waiting.is_empty()) {
            self.update(|record| record.work.waiting = waiting)?;
        }
        Ok(())
    }

    async fn run_workflow(
        &self,
        blueprint: &Blueprint,
        routine: Option<&Routine>,
        order: &Order,
        name: &str,
    ) -> Result<(), Stop> {
        let routine = routine
            .ok_or_else(|| Diagnostic::error("unknown-action", "Git no longer declares it").help("run another"))?;
        let values = self.values_for(blueprint, routine, order)?;
        let Some(mut workflow) = self.bind_tasks(blueprint, &routine.node, values)?.0 else { return Ok(()) };
        let resource = blueprint.managed().find(|(node, _)| routine.resource.as_ref() == Some(&node.name));
        resource.iter().for_each(|(_, managed)| workflow.source = managed.source.clone());
        // What was approved is for these very tasks and values.
        let goal = Digest::of(&(&order.id, workflow.digest(), workflow.source.digest()));
        let tasks = self.tasks(workflow, (name, goal), &order.action, self.own_cx(name)?);
        self.say(&format!("`{}`, asked for by {}", order.action, order.by));
        self.run_hooks(
            tasks
                .map(|tasks| Tasks {
                    by: order.by.clone(),
                    resource: order.resource.clone().unwrap_or_default(),
                    ..tasks
                })
                .as_ref(),
            OWN_TASKS,
        )
        .await
    }

    fn end_order(&self, order: &Order, state: State, message: String) -> Result<()> {
        match state {
            State::Success => tracing::info!(env = %self.id, "`{}` succeeded", order.action),
            _ => tracing::error!(env = %self.id, "`{}` failed: {message}", order.action),
        }
        let details = json!({"action": order.action, "order": order.id, "state": state});
        self.store().audit(&AuditEntry::new(Utc::now(), &order.by, "ran", self.id, details))?;
        self.record_run(state, message, Some(order.action.clone()), None)?;
        self.store().update_orders(self.id, |orders| orders.retain(|other| other.id != order.id))
    }
}
