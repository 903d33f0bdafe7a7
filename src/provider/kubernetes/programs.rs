//! The programs that build objects from a source folder. Neither gets a connection.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use crate::base::{Diagnostic, Json};
use crate::exec::{Invocation, Workspace, find_program};
use crate::plan::{Inputs, Stop};
use crate::provider::Cx;
use crate::source::objects;

const TIMEOUT: Duration = Duration::from_secs(300);
const HOOK: &str = "helm.sh/hook";

struct Builder<'a> {
    name: &'static str,
    program: PathBuf,
    arguments: Vec<&'a str>,
    env: BTreeMap<String, String>,
}

pub async fn kustomize(inputs: &Inputs, cx: &Cx) -> Result<Vec<Json>, Stop> {
    let configured = cx.tools.config.programs.kustomize.as_deref();
    let own = find_program("kustomize", configured).map(|program| (program, "build"));
    let built_in =
        || find_program("kubectl", None).filter(|_| configured.is_none()).map(|program| (program, "kustomize"));
    let (program, verb) = own.or_else(built_in).ok_or_else(|| missing("kustomize", inputs))?;
    Builder { name: "kustomize", program, arguments: vec![verb, "."], env: BTreeMap::new() }.build(inputs, cx).await
}

/// Only a chart that means the same here as under `helm install`: one with no hooks and no generated values.
pub async fn helm(inputs: &Inputs, namespace: Option<&str>, cx: &Cx) -> Result<Vec<Json>, Stop> {
    let program =
        find_program("helm", cx.tools.config.programs.helm.as_deref()).ok_or_else(|| missing("helm", inputs))?;
    let release = cx.resource.to_lowercase().replace(['@', '_'], "-");
    let env = namespace.map(|name| ("HELM_NAMESPACE".to_owned(), name.to_owned())).into_iter().collect();
    let builder = Builder {
        name: "helm",
        program,
        arguments: vec!["template", &release, ".", "--include-crds", "--skip-tests"],
        env,
    };
    let (objects, again) = (builder.build(inputs, cx).await?, builder.build(inputs, cx).await?);
    let refuse = |object: &Json, why: &str, help: &str| {
        let text = |json: &Json| json.as_str().unwrap_or_default().to_owned();
        let message = format!("the chart's {} `{}` {why}", text(&object["kind"]), text(&object["metadata"]["name"]));
        Err(Diagnostic::error("unsupported", message).help(help).into())
    };
    if let Some(hook) = objects.iter().find(|object| object["metadata"]["annotations"][HOOK].is_string()) {
        return refuse(hook, "is a hook, and hooks are not run", "turn it off in values.yaml");
    }
    // A generated password would be replaced by every later change.
    match objects.iter().zip(&again).find(|(first, second)| first != second) {
        Some((object, _)) => refuse(
            object,
            "differs from one render to the next",
            "set the generated value in values.yaml, as $(secret.NAME)$",
        ),
        None => Ok(objects),
    }
}

impl Builder<'_> {
    async fn build(&self, inputs: &Inputs, cx: &Cx) -> Result<Vec<Json>, Stop> {
        let (name, limits, workspace) = (self.name, &cx.tools.config.limits, Workspace::new()?);
        for (path, file) in &inputs.source.files {
            workspace.write_source(path, &cx.read(inputs, path, file)?, false)?;
        }
        cx.note(&format!("building with {name}"));
        let invocation = Invocation {
            program: &self.program,
            arguments: self.arguments.iter().map(Into::into).collect(),
            dir: workspace.source_path(&inputs.source.dir),
            workspace: &workspace,
            env: &self.env,
            timeout: TIMEOUT,
            interrupt: &cx.superseded,
            on_line: None,
        };
        let finished = cx.tools.runner.run(invocation).await?;
        if finished.interrupted {
            return Err(Stop::Superseded);
        }
        if finished.code == Some(0) && !finished.timed_out {
            super::render::check_size(finished.stdout.len(), limits)?;
            return Ok(objects(&finished.stdout, limits).map_err(|error| error.context(format!("in {name}'s output")))?);
        }
        let said = finished.stderr.lines().filter(|line| !line.starts_with("# Warning")).collect::<Vec<_>>().join("\n");
        // It quotes the document that it fails on, and that may be a Secret.
        let said = match ["stringData", "\"data\"", "\ndata:", "literal source"]
            .iter()
            .filter_map(|mark| said.find(mark))
            .min()
        {
            Some(at) => format!("{}…", &said[..at]),
            None if finished.timed_out => format!("it did not finish in {} s", TIMEOUT.as_secs()),
            None => said,
        };
        Err(Diagnostic::error(
            name,
            format!("{name} failed: {}", workspace.relative(said.trim_start_matches("Error: "))),
        )
        .help(format!("run {name} on `{}` to see it too", inputs.source.dir))
        .into())
    }
}

fn missing(program: &str, inputs: &Inputs) -> Diagnostic {
    Diagnostic::error("missing-program", format!("there is no `{program}` to build `{}` with", inputs.source.dir))
        .help(format!("install it on PATH, or set `programs.{program}` in the operator's file"))
}
