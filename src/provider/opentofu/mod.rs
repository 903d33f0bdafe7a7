//! A module, through the `tofu` program. The saved plan is what is applied.

mod changes;
mod command;
mod setup;

use async_trait::async_trait;
use command::Tofu;

use super::{Cx, Provider, Purpose, Session};
use crate::base::{Diagnostic, Json, Value};
use crate::gate::Cleared;
use crate::plan::{Content, Goal, Inputs, Inventory, Item, Outputs, Owned, Piece, Plan, Rendered, Stop};
use crate::spec::TofuOptions;

const REALM: &str = "opentofu";

/// While a module moves between environments, both plan against its one state.
const DEFAULT_LOCK_TIMEOUT_SECONDS: u32 = 60;

pub struct OpenTofu;

#[async_trait]
impl Provider for OpenTofu {
    async fn render(&self, inputs: &Inputs, _: Option<&Rendered>, cx: &Cx) -> Result<Rendered, Stop> {
        let file =
            |id: String, bytes, executable| Piece { id, content: Content::File { bytes, executable }, template: None };
        let variables = crate::yaml::emit(&setup::variables(inputs));
        let mut pieces = vec![file("(variables)".into(), variables.into_bytes().into(), false)];
        for (path, about) in &inputs.source.files {
            pieces.push(file(path.to_string(), cx.tools.blobs.read(about.blob)?, about.executable));
        }
        Ok(Rendered::from_iter(pieces))
    }

    async fn open(&self, inputs: &Inputs, _: Rendered, cx: Cx) -> Result<Box<dyn Session>, Stop> {
        let options = *inputs.options()?.open_tofu.unwrap_or_default();
        let key = cx.state_dir.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let item = Item { realm: REALM.into(), key };
        Ok(Box::new(Module {
            inputs: inputs.clone(),
            options,
            item,
            tofu: None,
            state: Json::Null,
            has_work: false,
            cx,
        }))
    }
}

struct Module {
    inputs: Inputs,
    options: TofuOptions,
    /// The one item: the state.
    item: Item,
    tofu: Option<Tofu>,
    /// As last pulled. Null if there is none.
    state: Json,
    /// The saved plan changes something, if only an output.
    has_work: bool,
    cx: Cx,
}

impl Drop for Module {
    fn drop(&mut self) {
        // Only if it is empty, as after a first plan that was not applied.
        if self.cx.purpose != Purpose::Preview {
            let _ = std::fs::remove_dir(&self.cx.state_dir);
        }
    }
}

impl Module {
    /// The lineage is the state's UID: it shows when two resources are one state in a module's own backend.
    fn record_state(&self) {
        let uid = self.state["lineage"].as_str().filter(|lineage| !lineage.is_empty()).map(str::to_owned);
        if uid.is_some() {
            self.cx.journal.record(&self.item, Some(Owned { uid, ..Owned::default() }));
        }
    }

    fn plan_flags(&self, goal: &Goal) -> Vec<String> {
        let options = &self.options;
        let mut flags: Vec<String> = options.var_files.iter().map(|file| format!("-var-file={file}")).collect();
        match goal {
            Goal::Remove(_) => flags.push("-destroy".into()),
            Goal::Converge | Goal::Repair => {
                flags.extend(options.target_resources.iter().map(|address| format!("-target={address}")))
            }
        }
        flags.extend((options.refresh == Some(false) && *goal != Goal::Repair).then(|| "-refresh=false".into()));
        flags.extend(self.lock_flags());
        flags
    }

    fn lock_flags(&self) -> Vec<String> {
        let unlocked = self.options.lock == Some(false) || self.cx.purpose == Purpose::Preview;
        vec![
            format!("-lock={}", !unlocked),
            format!("-lock-timeout={}s", self.options.lock_timeout_seconds.unwrap_or(DEFAULT_LOCK_TIMEOUT_SECONDS)),
        ]
    }
}

#[async_trait]
impl Session for Module {
    fn realm(&self) -> &str {
        REALM
    }

    fn wants(&self) -> Vec<Item> {
        vec![self.item.clone()]
    }

    async fn plan(&mut self, goal: Goal, owned: &Inventory) -> Result<Plan, Stop> {
        if self.inputs.values().any(Value::has_unknown) {
            return Err(Stop::Unknown);
        }
        let flags = self.plan_flags(&goal);
        let tofu = self.tofu.insert(setup::prepare(&self.inputs, &self.options, &self.cx).await?);
        self.state = tofu.pull_state().await?;
        // OpenTofu would take this for a first run, and make everything a second time.
        if self.state["lineage"].as_str().is_none_or(str::is_empty)
            && owned.get(&self.item).is_some_and(|owned| owned.uid.is_some())
        {
            let kept = self.cx.state_dir.join(setup::STATE_FILE);
            return Err(Diagnostic::error("state-lost", "the module's state is empty, although it was applied before")
                .help(format!(
                    "restore {} from its .backup, or point the module at the backend that has the state",
                    kept.display()
                ))
                .into());
        }
        changes::outputs(&self.state["outputs"]).values().for_each(|output| self.cx.redactor.learn(output));
        self.cx.note("planning");
        let (has_work, plan) = tofu.plan(&flags).await?;
        self.has_work = has_work;
        let outputs = changes::outputs(&plan["planned_values"]["outputs"]);
        outputs.values().for_each(|output| self.cx.redactor.learn(output));
        let mut changes = changes::list(&plan, &self.cx.redactor);
        // Beside other changes they are only consequences. Alone, they are all that a gate has to see.
        if changes.is_empty() && goal == Goal::Converge {
            changes = changes::of_outputs(&plan, &self.cx.redactor);
        }
        Ok(Plan { goal, changes, outputs })
    }

    async fn apply(&mut self, cleared: &Cleared) -> Result<(), Stop> {
        let Some(tofu) = &self.tofu else { return Ok(()) };
        let applied = if self.has_work { tofu.apply(&self.lock_flags()).await } else { Ok(()) };
        // After a failure too, since part of the plan may now exist.
        let pulled = if self.has_work { tofu.pull_state().await.map(|state| self.state = state) } else { Ok(()) };
        self.record_state();
        applied?;
        cleared.plan().changes.iter().for_each(|change| self.cx.journal.done(&change.id));
        if matches!(cleared.plan().goal, Goal::Remove(_)) {
            self.cx.journal.record(&self.item, None);
            return Ok(());
        }
        pulled
    }

    async fn outputs(&mut self) -> Result<Outputs, Stop> {
        Ok(changes::outputs(&self.state["outputs"]))
    }
}
