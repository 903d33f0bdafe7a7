//! What can be wrong with hooks, handlers, actions and schedules.

use std::collections::{BTreeMap, BTreeSet};

use super::check::Checker;
use super::kinds::*;
use super::parse_duration;
use crate::base::text::suggest;
use crate::base::{Diagnostic, Limits, graph};
use crate::expr::{Syntax, Template};

const SHELLS: [&str; 7] = ["sh", "bash", "ash", "dash", "ksh", "zsh", "fish"];
const USE_ENV: &str = "put the value in `envVars`, and read it as \"$NAME\"";

impl Checker<'_> {
    pub(super) fn hooks(&mut self, at: &str, hooks: Option<&Hooks>, is_resource: bool) {
        for point in hooks.iter().flat_map(|hooks| hooks.points()) {
            let at = format!("{at}/hooks/{}", point.pointer);
            if point.provider.is_some() && !is_resource {
                self.invalid(&at, "an environment has no provider's steps", "move the hook to a resource");
            } else if ["deploy.destroy.", "destroy.apply.", "destroy.output."]
                .iter()
                .any(|no| point.name.starts_with(no))
            {
                let help = "a deploy has init, plan, apply and output; a destroy has init, plan and destroy";
                self.invalid(&at, &format!("there is no point `{}`", point.name), help);
            }
            let is_approval = |task: &Task| {
                task.r#type == Some(TaskType::Approval)
                    || task.options.as_ref().is_some_and(|options| options.approval.is_some())
            };
            if let Some(index) = point
                .tasks
                .iter()
                .position(is_approval)
                .filter(|_| ["onFailure", "onCompletion"].contains(&&*point.name))
            {
                self.invalid(
                    &format!("{at}/{index}"),
                    "after a failure there is nothing left to approve",
                    "move it to an earlier point",
                );
            }
            self.tasks(&at, point.tasks);
        }
    }

    pub(super) fn tasks(&mut self, at: &str, tasks: &[Task]) {
        self.unique(at, "task", tasks.iter().map(|task| &task.name));
        let names = || tasks.iter().map(|task| task.name.as_str());
        let mut needs: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
        for (index, task) in tasks.iter().enumerate() {
            let at = format!("{at}/{index}");
            needs.entry(&task.name).or_default();
            for (index, other) in task.depends_on.iter().map(|named| named.name.as_str()).enumerate() {
                if names().any(|name| name == other) {
                    needs.entry(&task.name).or_default().insert(other);
                } else {
                    let error =
                        Diagnostic::error("unknown-reference", format!("there is no task `{other}` in this list"));
                    self.report(&format!("{at}/dependsOn/{index}"), error.help(suggest(other, names(), "add it")));
                }
            }
            self.task(&at, task);
        }
        if let Err(cycle) = graph::order(&needs) {
            let error = Diagnostic::error("cycle", format!("tasks need each other: {}", graph::show_cycle(&cycle)));
            self.report(at, error.help("remove a `dependsOn`"));
        }
    }

    fn task(&mut self, at: &str, task: &Task) {
        let options = task.options.clone().unwrap_or_default();
        let handlers = [(TaskType::Driver, &task.driver), (TaskType::WorkflowHandler, &task.workflow_handler)];
        let mut given = options.given();
        for (kind, handler) in handlers.iter().filter_map(|(kind, handler)| Some((*kind, handler.as_ref()?))) {
            given.push(kind);
            self.handler_ref(&format!("{at}/{}", kind.key()), handler);
        }
        given.extend((given.is_empty() && task.r#type == Some(TaskType::Approval)).then_some(TaskType::Approval));
        self.one_type(at, task.r#type, &given);
        self.options(&format!("{at}/options"), &options);
    }

    fn one_type(&mut self, at: &str, declared: Option<TaskType>, given: &[TaskType]) {
        match (declared, given) {
            (Some(TaskType::Function), _) | (_, [TaskType::Function]) => {
                let error = Diagnostic::error("unsupported", "a `function` is not run");
                self.report(at, error.help("use a `script`, or build it into a `container`"));
            }
            (None, [_]) => {}
            (Some(declared), [only]) if declared == *only || (declared.is_handler() && only.is_handler()) => {}
            (Some(declared), _) => {
                let message = format!("`type: {0}` needs the settings `{0}`, and no others", declared.key());
                self.invalid(at, &message, "correct the type, or the settings");
            }
            (None, _) => self.invalid(at, "this needs the settings of exactly one type", "see docs/hooks.md"),
        }
    }

    pub(super) fn handler_ref(&mut self, at: &str, handler: &HandlerRef) {
        match &handler.data {
            Some(data) => self.handler(&format!("{at}/data"), data),
            None if handler.name.is_none() => self.invalid(at, "this handler is empty", "give it `name` or `data`"),
            None => {}
        }
    }

    pub(super) fn handler(&mut self, at: &str, handler: &Handler) {
        let (config, at_config) = (&handler.config, format!("{at}/config"));
        let mut given = config.options().given();
        given.extend(config.function.as_ref().map(|_| TaskType::Function));
        self.one_type(&at_config, config.r#type, &given);
        self.options(&at_config, &config.options());
        self.polling(&at_config, config.polling_config.as_ref());
        self.contexts(&format!("{at}/inputs"), &handler.inputs);
    }

    fn options(&mut self, at: &str, options: &TaskOptions) {
        if let Some(container) = &options.container {
            self.container(&format!("{at}/container"), container);
        }
        if let Some(http) = &options.http {
            self.polling(&format!("{at}/http"), http.polling_config.as_ref());
            let (endpoint, is_literal) = (http.endpoint.to_lowercase(), |text: &str| {
                !Template::may_be_in(text) && !text.starts_with("sealed://")
            });
            if is_literal(&endpoint) && !endpoint.starts_with("http://") && !endpoint.starts_with("https://") {
                self.invalid(
                    &format!("{at}/http/endpoint"),
                    "`endpoint` is not an http(s) address",
                    "start it with https://",
                );
            }
            if http.insecure && http.ca_cert.is_some() {
                self.invalid(
                    &format!("{at}/http/insecure"),
                    "with `insecure` the CA would not be used",
                    "remove one of the two",
                );
            }
        }
        let has_expression = |script: &&Script| {
            Template::parse(&script.script, Syntax::Source, &Limits::default())
                .is_ok_and(|text| !text.references().is_empty())
        };
        if options.script.as_ref().filter(has_expression).is_some() {
            self.invalid(&format!("{at}/script/script"), "no value is put into a script's text", USE_ENV);
        }
        let email = options.notification.as_ref().map(|notification| &notification.email);
        if email.is_some_and(|email| email.receivers.is_empty() && email.ccs.is_empty() && email.bccs.is_empty()) {
            self.invalid(
                &format!("{at}/notification/email"),
                "this mail has no recipient",
                "add `receivers`, `ccs` or `bccs`",
            );
        }
        let addresses = email
            .iter()
            .flat_map(|email| email.receivers.iter().chain(&email.ccs).chain(&email.bccs).chain(&email.sender));
        if let Some(wrong) = addresses.filter(|text| !Template::may_be_in(text)).find(|text| !text.contains('@')) {
            self.invalid(
                &format!("{at}/notification/email"),
                &format!("`{wrong}` is not an address"),
                "write name@host",
            );
        }
        if options.approval.as_ref().is_some_and(|approval| !approval.internal.emails.is_empty()) {
            let warning = Diagnostic::warning(
                "ignored-key",
                "these addresses are told of the approval, but it is not limited to them",
            );
            self.report(
                &format!("{at}/approval/internal/emails"),
                warning.help("whoever may run `trueup approve` can give it"),
            );
        }
    }

    fn container(&mut self, at: &str, container: &Container) {
        for (key, limit) in
            [("cpuLimitMilli", &container.cpu_limit_milli), ("memoryLimitMb", &container.memory_limit_mb)]
        {
            if limit
                .as_ref()
                .is_some_and(|text| !Template::may_be_in(text) && !text.parse::<u32>().is_ok_and(|limit| limit > 0))
            {
                self.invalid(
                    &format!("{at}/{key}"),
                    &format!("`{key}` is not a whole number above 0"),
                    "write one, with no unit",
                );
            }
        }
        let words: Vec<&String> = container.commands.iter().chain(&container.arguments).collect();
        let is_shell = |word: &&String| SHELLS.contains(&word.rsplit('/').next().unwrap_or_default());
        // With no command, the image's entry point may be a shell.
        let from = words.iter().position(is_shell).or(container.commands.is_empty().then_some(0));
        let after = words.iter().skip(from.unwrap_or(words.len()));
        let mut after =
            after.skip_while(|word| !(word.starts_with('-') && !word.starts_with("--") && word.contains('c')));
        if after.find(|word| !word.starts_with('-')).is_some_and(|code| Template::may_be_in(code)) {
            self.invalid(at, "no value is put into a shell command", USE_ENV);
        }
        self.volumes(at, &container.volumes);
    }

    pub(super) fn volumes(&mut self, at: &str, volumes: &[Volume]) {
        self.unique(&format!("{at}/volumes"), "volume", volumes.iter().map(|volume| &volume.mount_path));
    }

    fn polling(&mut self, at: &str, polling: Option<&PollingConfig>) {
        for (key, text) in polling.iter().flat_map(|polling| [("repeat", &polling.repeat), ("until", &polling.until)]) {
            self.duration(&format!("{at}/pollingConfig/{key}"), Some(text));
        }
    }

    fn duration(&mut self, at: &str, text: Option<&String>) {
        match text.map(|text| parse_duration(text)) {
            Some(Ok(duration)) if duration.is_zero() => self.invalid(at, "this duration is zero", "make it longer"),
            parsed => self.require(at, parsed.transpose()),
        }
    }

    pub(super) fn actions(&mut self, actions: &[Action], is_resource: bool) {
        self.unique("/spec/actions", "action", actions.iter().map(|action| &action.name));
        for (index, action) in actions.iter().enumerate() {
            let at = format!("/spec/actions/{index}");
            let kind = self.routine(&at, action.r#type, &action.workflows, &action.context);
            if kind == WorkType::Destroy && is_resource {
                self.invalid(
                    &at,
                    "a resource is not destroyed on its own",
                    "move the action to the environment's template",
                );
            }
            if !action.reconcile_resources.is_empty() && (kind != WorkType::Deploy || is_resource) {
                self.invalid(
                    &format!("{at}/reconcileResources"),
                    "only an environment's deploy can be limited to resources",
                    "remove it",
                );
            }
        }
    }

    fn routine(
        &mut self,
        at: &str,
        kind: Option<WorkType>,
        workflows: &Option<Workflows>,
        context: &Option<ContextRef>,
    ) -> WorkType {
        let tasks = workflows.as_ref().map_or(&[][..], |workflows| &workflows.tasks);
        let kind = kind.unwrap_or(WorkType::Workflows);
        if tasks.is_empty() == (kind == WorkType::Workflows) {
            self.invalid(
                at,
                "`type: workflows` has `workflows.tasks`, and no other type does",
                "set `type`, or the tasks",
            );
        }
        if kind == WorkType::Destroy && context.is_some() {
            self.invalid(&format!("{at}/context"), "a destroy uses the values of the last apply", "remove `context`");
        }
        self.tasks(&format!("{at}/workflows/tasks"), tasks);
        context.iter().for_each(|context| self.context(&format!("{at}/context"), context));
        kind
    }

    pub(super) fn schedules(&mut self, schedules: &[TaskSchedule]) {
        self.unique("/spec/schedules", "schedule", schedules.iter().map(|schedule| &schedule.name));
        for (index, schedule) in schedules.iter().enumerate() {
            let (at, cadence) = (format!("/spec/schedules/{index}"), &schedule.cadence);
            self.routine(&at, schedule.r#type, &schedule.workflows, &schedule.context);
            let limit = schedule.opt_out_options.max_allowed_duration.as_ref();
            self.duration(&format!("{at}/optOutOptions/maxAllowedDuration"), limit);
            let (at, keys) = (at + "/cadence", ["cronExpression", "cronTimezone"]);
            self.schedule(&at, keys, cadence.cron_expression.as_deref(), &cadence.cron_timezone);
            self.duration(&format!("{at}/timeToLive"), cadence.time_to_live.as_ref());
            self.duration(&format!("{at}/staggered/maxInterval"), cadence.staggered.max_interval.as_ref());
            if cadence.cron_expression.is_some() == cadence.time_to_live.is_some() {
                self.invalid(&at, "a schedule has either `cronExpression` or `timeToLive`", "give exactly one");
            }
            if cadence.cron_timezone.is_some() && cadence.time_to_live.is_some() {
                self.idle(&at, "cronTimezone", "on a time to live");
            }
            if cadence.staggered.enabled && cadence.staggered.max_interval.is_none() {
                self.invalid(
                    &format!("{at}/staggered"),
                    "`staggered` needs `maxInterval`",
                    "add a duration, such as 10m",
                );
            }
        }
    }

    pub(super) fn opt_outs(&mut self, opt_outs: &[OptOut]) {
        self.unique("/spec/scheduleOptouts", "opt-out", opt_outs.iter().map(|opt_out| &opt_out.name));
        for (index, opt_out) in opt_outs.iter().enumerate() {
            self.duration(&format!("/spec/scheduleOptouts/{index}/duration"), opt_out.duration.as_ref());
        }
    }
}
