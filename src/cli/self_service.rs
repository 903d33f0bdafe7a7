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
use crate::model::self_service::{Form, Input, Launch, TemplateCatalog, written_values};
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
            None => {
                checkout::write_offered_files(&Checkout::containing(path, None)?.root, &proposal.files)?;
                let base = &proposal.base;
                text += &format!("the daemon has no forge, so this was written here: commit it to `{base}`\n");
            }
        }
    }
    context.output.print(report, || text);
    Ok(Exit::from_errors(report))
}

/// On a terminal, asks for the stage and the required inputs that the flags have left out. What is still missing
/// afterwards is reported by the launch itself.
async fn complete(context: &Context, launch: &mut Launch, catalog: &TemplateCatalog) {
    let own_name = launch.template.strip_prefix(&format!("{}/", catalog.project));
    let name = own_name.unwrap_or(&launch.template);
    let templates = || catalog.templates.iter();
    let shared = || templates().find(|template| template.name.rsplit('/').next() == Some(name));
    let template = templates().find(|template| template.name == name).or_else(shared);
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
    while launch.stage.is_none() && !catalog.stages.is_empty() {
        let question = format!("stage (one of: {}): ", list(&catalog.stages, 20));
        let Some(answer) = read_answer(context, &question).await else {
            return;
        };
        launch.stage = Some(answer).filter(|answer| catalog.stages.contains(answer));
    }
    for input in form.inputs.iter().filter(|input| input.required) {
        if launch.values.contains_key(&input.name) || launch.secrets.contains_key(&input.name) {
            continue;
        }
        let Some(answer) = ask_until_valid(context, form, input, &catalog.secrets).await else {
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
async fn ask_until_valid(context: &Context, form: &Form, input: &Input, secrets: &[String]) -> Option<String> {
    let mut question = input.summary().replace(char::is_control, " ");
    if input.sensitive && !secrets.is_empty() {
        question += &format!(" [{}]", list(secrets, 20));
    }
    loop {
        let answer = read_answer(context, &format!("{question}: ")).await?;
        let answers = [(input.name.clone(), answer.clone())].into();
        let checked = if input.sensitive {
            let known_secrets = Some(secrets).filter(|secrets| !secrets.is_empty());
            written_values(form, &Default::default(), &answers, known_secrets)
        } else {
            written_values(form, &answers, &Default::default(), None)
        };
        match checked {
            Ok(_) => return Some(answer),
            Err(error) => context.output.write_stderr(&format!("{}\n", error.message)),
        }
    }
}
