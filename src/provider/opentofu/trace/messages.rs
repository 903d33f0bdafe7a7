//! Masks the text that a module itself puts into a condition's error message or a provisioner's command.
//!
//! No plan shows that text, so a trial cannot trace it, and OpenTofu hides it only if it comes from a variable that is
//! declared `sensitive`. Every part of it that is not made of public words is therefore masked.

use crate::base::{PublicWords, Redactor};

/// A mask for messages and commands. The default value masks nothing.
#[derive(Default)]
pub struct MessageMask {
    /// The words that may be shown, or `None` if nothing is masked.
    public: Option<PublicWords>,
    /// The text to mask. This is separate from the run's redactor, because the text is only suspected of being secret,
    /// and must not cause an output to be treated as secret.
    suspected: Redactor,
}

impl MessageMask {
    pub fn new(public: PublicWords) -> Self {
        Self {
            public: Some(public),
            suspected: Redactor::default(),
        }
    }

    /// Masks a line of a provisioner's output. The first line quotes the command, and whatever is masked there is
    /// masked in later lines too.
    pub fn mask_provisioner_line(&self, line: &str) -> String {
        // The line looks like `Executing: ["/bin/sh" "-c" "COMMAND"]`, with the command as the last quoted word.
        if let Some(arguments) = line.strip_prefix("Executing: [") {
            let command = arguments
                .trim_end_matches(']')
                .split("\" \"")
                .last()
                .unwrap_or_default();
            self.suspect(&command.replace("\\n", "\n"));
        }
        self.suspected.redact(line)
    }

    /// Masks the detail of a diagnostic, which may quote a condition's error message or a provisioner's command.
    pub fn mask_detail(&self, summary: &str, detail: &str) -> String {
        if summary.ends_with("condition failed")
            || summary.ends_with("assertion failed")
            || summary == "Invalid value for variable"
        {
            let module_message = detail.split("\n\nThis was checked by").next().unwrap_or_default();
            self.suspect(module_message);
        } else if let Some(rest) = detail.strip_prefix("Error running command '")
            && let Some((command, _)) = rest.split_once("': ")
        {
            self.suspect(command);
        }
        self.suspected.redact(detail)
    }

    /// Adds the non-public parts of `text` to the text that is masked.
    fn suspect(&self, text: &str) {
        let Some(public) = &self.public else { return };
        for non_public in public.other_text(text) {
            self.suspected.learn_text(&non_public);
        }
    }
}
