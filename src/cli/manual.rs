//! Generates reference material: JSON Schemas, shell completion scripts and the man page.

use std::io;
use std::path::Path;

use clap::{Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;

use super::args::{Cli, SchemaKind};
use crate::base::{Diagnostic, Result};
use crate::model::{config, spec};
use crate::server::api;

/// Returns a schema as indented JSON. Without a `kind`, it is one schema for every kind of spec.
pub fn schema(kind: Option<SchemaKind>) -> String {
    let schema = match kind {
        None => spec::schema_for_all(),
        Some(SchemaKind::Spec(kind)) => spec::schema(kind),
        Some(SchemaKind::Config) => config::schema(),
        Some(SchemaKind::OpenApi) => api::document(),
    };
    format!("{schema:#}\n")
}

pub fn completions(shell: Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "trueup", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

/// Returns a single man page in roff, with a subsection for each command.
pub fn man_page() -> Result<String> {
    render_man_page().map_err(|error| Diagnostic::io("write", Path::new("the man page"), error))
}

fn render_man_page() -> io::Result<String> {
    let root = Cli::command().disable_help_subcommand(true);
    let man = Man::new(root.clone());

    let mut header = Vec::new();
    man.render_title(&mut header)?;
    man.render_name_section(&mut header)?;
    man.render_synopsis_section(&mut header)?;
    man.render_options_section(&mut header)?;
    let mut page = String::from_utf8_lossy(&header).into_owned();

    page += ".SH COMMANDS\n";
    append_subcommands(&root, "trueup", &mut page)?;

    // clap_mangen puts the text that follows the help, which lists the exit codes, under the heading "EXTRA".
    let mut exit_codes = Vec::new();
    man.render_extra_section(&mut exit_codes)?;
    page += &String::from_utf8_lossy(&exit_codes).replace(".SH EXTRA", ".SH \"EXIT STATUS\"");
    Ok(page)
}

/// Appends a subsection for each command below `parent`, at any depth.
fn append_subcommands(parent: &Command, parent_name: &str, page: &mut String) -> io::Result<()> {
    for command in parent.get_subcommands() {
        let full_name = format!("{parent_name} {}", command.get_name());
        *page += &render_subsection(command, &full_name)?;
        append_subcommands(command, &full_name, page)?;
    }
    Ok(())
}

fn render_subsection(command: &Command, full_name: &str) -> io::Result<String> {
    let mut command = command.clone().bin_name(full_name).disable_help_flag(true);
    // Use clap's usage line, because clap_mangen's synopsis shows every flag as if it took no value.
    let usage = command
        .render_usage()
        .to_string()
        .replace("Usage: ", "")
        .replace('-', "\\-");
    let mut roff = format!(".PP\n\\fB{usage}\\fR\n").into_bytes();
    let man = Man::new(command);
    man.render_description_section(&mut roff)?;
    man.render_options_section(&mut roff)?;

    // clap_mangen starts a top-level section for each part. Inside a subsection, those become paragraphs.
    let roff = String::from_utf8_lossy(&roff);
    let lines: Vec<&str> = roff
        .lines()
        .map(|line| if line.starts_with(".SH") { ".PP" } else { line })
        .collect();
    Ok(format!(".SS \"{full_name}\"\n{}\n", lines.join("\n")))
}
