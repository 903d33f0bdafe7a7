//! The commands `new` and `promote`, which edit the working tree, or with `--server` ask the daemon for a pull request.

use std::path::Path;

use super::approve::{can_prompt, read_answer};
use super::args::NewArgs;
use super::user::current_user;
use super::{Context, Exit};
use crate::app::checkout::{self, Checkout, NewEnvironment};
use crate::app::{EnvironmentChange, Request};
use crate::base::text::list;
use crate::base::{DEFAULT_PROJECT, EnvId, Result};
use crate::model::self_service::{Form, Launch, TemplateCatalog, written_values};
use crate::view::{self, Report};

pub async fn new(context: &Context, args: NewArgs) -> Result<Exit> {
    let id = EnvId::parse(&args.name, DEFAULT_PROJECT);
    let mut launch = Launch {
        name: id.name,
        project: Some(id.project.clone()),
        template: args.template,
        stage: args.stage,
        target: args.target,
        values: args.set.into_iter().collect(),
        secrets: args.secret.into_iter().collect(),
        ..Launch::default()
    };
    if context.server.url.is_some() {
        let project = Some(id.project);
        let catalog = context.request(Request::Catalog { project }).await?.catalog;
        complete(context, &mut launch, &catalog.unwrap_or_default()).await;
        let requester = current_user(None)?;
        let report = context.request(Request::Launch { launch, requester }).await?;
        return finish_proposal(context, &report, &args.path);
    }
    let setup = context.options.resolve_without_binding()?;
    let new_environment = NewEnvironment::load(&setup, Checkout::containing(&args.path, None)?, &id.project)?;
    complete(context, &mut launch, &new_environment.catalog()?).await;
    Ok(context.output.print_edits(&new_environment.write(&launch)?, ""))
}

pub async fn promote(context: &Context, path: &Path, env: String) -> Result<Exit> {
    if context.server.url.is_some() {
        let request = Request::ChangeEnvironment {
            env,
            change: EnvironmentChange::Promote,
            requester: current_user(None)?,
        };
        return finish_proposal(context, &context.request(request).await?, path);
    }
    let checkout = Checkout::containing(path, None)?;
    let report = context.request(Request::Promote { checkout, env }).await?;
    let no_edits = "nothing to write: no newer release has passed, going by its variables and pinned versions";
    Ok(context.output.print_edits(&report, no_edits))
}

/// Prints the pull request that the daemon has opened. If it has no forge, writes its files into the working tree.
fn finish_proposal(context: &Context, report: &Report, path: &Path) -> Result<Exit> {
    let mut text = view::edits_text(report.edited.as_deref().unwrap_or_default());
    if let Some(proposal) = &report.proposal {
        match &proposal.pull {
            Some(pull) => {
                text += &format!(
                    "pull request {}  {}\n",
                    pull.number,
                    pull.url.as_deref().unwrap_or_default()
                )
            }
            None => checkout::write_offered_files(&Checkout::containing(path, None)?.root, &proposal.files)?,
        }
    }
    context.output.print(report, || text);
    Ok(Exit::from_errors(report))
}

/// On a terminal, asks for the stage and the required inputs that the flags have left out. What is still missing
/// afterwards is reported by the launch itself.
async fn complete(context: &Context, launch: &mut Launch, catalog: &TemplateCatalog) {
    let is_named = |name: &str| name == launch.template || name.rsplit('/').next() == Some(&launch.template);
    let template = catalog.templates.iter().find(|template| is_named(&template.name));
    let Some(form) = template.and_then(|template| template.forms.first()) else {
        return;
    };
    // `--set` may name a secret too, where the config file shows that the text is a secret's name and not its value.
    for input in form.inputs.iter().filter(|input| input.sensitive) {
        if launch
            .values
            .get(&input.name)
            .is_some_and(|text| catalog.secrets.contains(text))
        {
            launch.secrets.extend(launch.values.remove_entry(&input.name));
        }
    }
    if !can_prompt(context) {
        return;
    }
    if launch.stage.is_none() && !catalog.stages.is_empty() {
        launch.stage = read_answer(context, &format!("stage (one of: {}): ", list(&catalog.stages, 20))).await;
    }
    for input in form.inputs.iter().filter(|input| input.required) {
        if launch.values.contains_key(&input.name) || launch.secrets.contains_key(&input.name) {
            continue;
        }
        let mut question = input.summary();
        if input.sensitive && !catalog.secrets.is_empty() {
            question += &format!(" [{}]", list(&catalog.secrets, 20));
        }
        let Some(answer) = ask_until_valid(context, form, &input.name, &question, input.sensitive).await else {
            return;
        };
        let answers = if input.sensitive {
            &mut launch.secrets
        } else {
            &mut launch.values
        };
        answers.insert(input.name.clone(), answer);
    }
}

/// Returns `None` if the input ends first.
async fn ask_until_valid(
    context: &Context,
    form: &Form,
    name: &str,
    question: &str,
    is_secret: bool,
) -> Option<String> {
    loop {
        let answer = read_answer(context, &format!("{}: ", question.replace(char::is_control, " "))).await?;
        let values = [(name.to_owned(), answer.clone())].into();
        match written_values(form, &values, &Default::default(), None) {
            Err(error) if !is_secret => context.output.write_stderr(&format!("{}\n", error.message)),
            _ => return Some(answer),
        }
    }
}
