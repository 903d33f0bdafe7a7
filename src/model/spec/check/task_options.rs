//! Checks the settings of each type of task.

use super::Checker;
use crate::base::expr::{Syntax, Template};
use crate::base::{Code, Diagnostic, Limits};
use crate::model::spec::{Container, Email, Http, PollingConfig, SEALED, Script, TaskOptions, Volume};

const SHELLS: [&str; 7] = ["sh", "bash", "ash", "dash", "ksh", "zsh", "fish"];

/// The advice for an expression in shell code, where its value could inject commands.
const USE_ENV_VARS: &str = "put the value in `envVars`, and read it as \"$NAME\"";

impl Checker<'_> {
    pub(super) fn check_task_options(&mut self, at: &str, options: &TaskOptions) {
        if let Some(container) = &options.container {
            self.check_container(&format!("{at}/container"), container);
        }
        if let Some(http) = &options.http {
            self.check_http(&format!("{at}/http"), http);
        }
        if options.script.as_ref().is_some_and(has_expression) {
            self.report_invalid(
                &format!("{at}/script/script"),
                "no value is put into a script's text",
                USE_ENV_VARS,
            );
        }
        if let Some(notification) = &options.notification {
            self.check_email(&format!("{at}/notification/email"), &notification.email);
        }
        if let Some(approval) = &options.approval
            && !approval.internal.emails.is_empty()
        {
            let message = "these addresses are told of the approval, but it is not limited to them";
            let warning =
                Diagnostic::warning(Code::IgnoredKey, message).help("whoever may run `trueup approve` can give it");
            self.report(&format!("{at}/approval/internal/emails"), warning);
        }
    }

    fn check_container(&mut self, at: &str, container: &Container) {
        self.check_limit(at, "cpuLimitMilli", container.cpu_limit_milli.as_deref());
        self.check_limit(at, "memoryLimitMb", container.memory_limit_mb.as_deref());
        if shell_code(container).is_some_and(|code| Template::may_be_in(code)) {
            self.report_invalid(at, "no value is put into a shell command", USE_ENV_VARS);
        }
        self.check_volumes(at, &container.volumes);
    }

    fn check_limit(&mut self, at: &str, key: &str, limit: Option<&str>) {
        let Some(text) = limit else { return };
        let is_positive_number = text.parse::<u32>().is_ok_and(|number| number > 0);
        if !is_positive_number && !Template::may_be_in(text) {
            self.report_invalid(
                &format!("{at}/{key}"),
                &format!("`{key}` is not a whole number above 0"),
                "write one, with no unit",
            );
        }
    }

    fn check_http(&mut self, at: &str, http: &Http) {
        self.check_polling(at, http.polling_config.as_ref());
        let endpoint = http.endpoint.to_lowercase();
        let is_literal = !Template::may_be_in(&endpoint) && !endpoint.starts_with(SEALED);
        if is_literal && !endpoint.starts_with("http://") && !endpoint.starts_with("https://") {
            self.report_invalid(
                &format!("{at}/endpoint"),
                "`endpoint` is not an http(s) address",
                "start it with https://",
            );
        }
        if http.insecure && http.ca_cert.is_some() {
            self.report_invalid(
                &format!("{at}/insecure"),
                "with `insecure` the CA would not be used",
                "remove one of the two",
            );
        }
    }

    fn check_email(&mut self, at: &str, email: &Email) {
        if email.receivers.is_empty() && email.ccs.is_empty() && email.bccs.is_empty() {
            self.report_invalid(at, "this mail has no recipient", "add `receivers`, `ccs` or `bccs`");
        }
        let mut addresses = email
            .receivers
            .iter()
            .chain(&email.ccs)
            .chain(&email.bccs)
            .chain(&email.sender);
        if let Some(invalid) = addresses.find(|text| !Template::may_be_in(text) && !text.contains('@')) {
            self.report_invalid(at, &format!("`{invalid}` is not an address"), "write name@host");
        }
    }

    /// Checks the `volumes` of the object at `at`.
    pub(super) fn check_volumes(&mut self, at: &str, volumes: &[Volume]) {
        let paths = volumes.iter().map(|volume| &volume.mount_path);
        self.check_unique(&format!("{at}/volumes"), "volume", paths);
    }

    /// Checks the `pollingConfig` of the object at `at`.
    pub(super) fn check_polling(&mut self, at: &str, polling: Option<&PollingConfig>) {
        if let Some(polling) = polling {
            self.check_positive_duration(&format!("{at}/pollingConfig/repeat"), Some(&polling.repeat));
            self.check_positive_duration(&format!("{at}/pollingConfig/until"), Some(&polling.until));
        }
    }
}

fn has_expression(script: &Script) -> bool {
    Template::parse(&script.script, Syntax::Source, &Limits::default())
        .is_ok_and(|template| !template.references().is_empty())
}

/// Returns the argument that a container passes to a shell as code, as in `sh -c CODE`.
fn shell_code(container: &Container) -> Option<&String> {
    let words: Vec<&String> = container.commands.iter().chain(&container.arguments).collect();
    let start = match words.iter().position(|word| is_shell(word)) {
        Some(position) => position,
        // With no command, the image's entry point may be a shell.
        None if container.commands.is_empty() => 0,
        None => return None,
    };
    let mut from_flag = words.into_iter().skip(start).skip_while(|word| !is_command_flag(word));
    from_flag.find(|word| !word.starts_with('-'))
}

fn is_shell(program: &str) -> bool {
    let file_name = program.rsplit('/').next().unwrap_or_default();
    SHELLS.contains(&file_name)
}

/// Returns whether a word is `-c`, alone or among other short flags, as in `-ec`.
fn is_command_flag(word: &str) -> bool {
    word.starts_with('-') && !word.starts_with("--") && word.contains('c')
}
