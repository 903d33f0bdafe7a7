//! What is generated from the arguments' own descriptions: shell completions and the man page.

use std::io;

use clap::{Command, CommandFactory};
use clap_mangen::Man;

use super::args::Cli;

pub fn completions(shell: clap_complete::Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "trueup", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

/// One page, with a section for each command.
pub fn man_page() -> io::Result<String> {
    let (whole, mut page) = (Cli::command().disable_help_subcommand(true), Vec::new());
    let man = Man::new(whole.clone());
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    man.render_options_section(&mut page)?;
    let mut text = String::from_utf8_lossy(&page).into_owned() + ".SH COMMANDS\n";
    describe_below(&whole, "trueup", &mut text)?;
    page.clear();
    man.render_extra_section(&mut page)?;
    Ok(text + &String::from_utf8_lossy(&page).replace(".SH EXTRA", ".SH \"EXIT STATUS\""))
}

fn describe_below(command: &Command, name: &str, text: &mut String) -> io::Result<()> {
    for own in command.get_subcommands() {
        let (name, mut page) = (format!("{name} {}", own.get_name()), Vec::new());
        let mut alone = own.clone().bin_name(&name).disable_help_flag(true);
        // The library's own synopsis shows every flag as if it took no value.
        let usage = alone.render_usage().to_string().replace("Usage: ", "").replace('-', "\\-");
        page.extend(format!(".PP\n\\fB{usage}\\fR\n").bytes());
        let man = Man::new(alone);
        man.render_description_section(&mut page)?;
        man.render_options_section(&mut page)?;
        let page = String::from_utf8_lossy(&page);
        let lines = page.lines().map(|line| if line.starts_with(".SH") { ".PP" } else { line });
        *text += &format!(".SS \"{name}\"\n{}\n", lines.collect::<Vec<_>>().join("\n"));
        describe_below(own, &name, text)?;
    }
    Ok(())
}
