//! Runs a program that builds objects. None gets a connection.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use super::Sources;
use crate::base::{Diagnostic, Json};
use crate::exec::{Invocation, Program, Workspace, find_program};
use crate::plan::Stop;
use crate::provider::Cx;
use crate::source::objects;

const TIMEOUT: Duration = Duration::from_secs(300);

pub struct Builder<'a> {
    pub name: &'static str,
    pub program: PathBuf,
    pub workspace: Workspace,
    pub dir: PathBuf,
    pub env: BTreeMap<String, String>,
    pub cx: &'a Cx,
}

pub async fn kustomize(sources: &Sources<'_>) -> Result<Vec<Json>, Stop> {
    let (source, cx) = (&sources.inputs.source, sources.cx);
    let configured = cx.tools.config.programs.kustomize.as_deref();
    let own = find_program("kustomize", configured).map(|program| (program, "build"));
    let built_in =
        || find_program("kubectl", None).filter(|_| configured.is_none()).map(|program| (program, "kustomize"));
    let (program, verb) = own.or_else(built_in).ok_or_else(|| missing("kustomize"))?;
    let workspace = cx.tools.runner.workspace()?;
    for (path, file) in &source.files {
        workspace.write_source(path, &sources.read(source, path, file)?, false)?;
    }
    cx.note("building with kustomize");
    let builder = Builder {
        name: "kustomize",
        program,
        dir: workspace.source_path(&source.dir),
        workspace,
        env: BTreeMap::new(),
        cx,
    };
    let built = builder.run(&[verb.into(), ".".into()]).await?;
    Ok(objects(&built, &cx.tools.config.limits).map_err(|error| error.context("in kustomize's output"))?)
}

impl Builder<'_> {
    /// Returns what it printed.
    pub async fn run(&self, arguments: &[String]) -> Result<Vec<u8>, Stop> {
        let Self { name, program, workspace, dir, env, cx } = self;
        let program = Program::Local(program.clone());
        let invocation = Invocation {
            arguments: arguments.to_vec(),
            dir: dir.clone(),
            env: env.clone(),
            ..Invocation::new(&program, workspace, TIMEOUT, &cx.superseded)
        };
        let finished = cx.tools.runner.run(invocation).await?;
        if finished.interrupted {
            return Err(Stop::Superseded);
        }
        if finished.code == Some(0) && !finished.timed_out {
            cx.tools.config.limits.check_render(finished.stdout.len())?;
            return Ok(finished.stdout);
        }
        let is_news =
            |line: &&str| !line.starts_with("# Warning") && !line.starts_with("Use --debug") && !line.is_empty();
        // `helm repo update` gives its reason among its progress.
        let progress = String::from_utf8_lossy(if arguments[0] == "repo" { &finished.stdout } else { &[] });
        let reasons = progress.lines().filter_map(|line| line.strip_prefix('\t'));
        let said = finished.stderr.lines().chain(reasons).filter(is_news).collect::<Vec<_>>().join("\n");
        // It quotes the document that it fails on, and that may be a Secret.
        let quoted =
            ["stringData", "\"data\"", "\ndata:", "literal source"].iter().filter_map(|mark| said.find(mark)).min();
        let said = match quoted {
            Some(at) => format!("{}…", &said[..at]),
            None if finished.timed_out => format!("it did not finish in {} s", TIMEOUT.as_secs()),
            None => said,
        };
        let message = format!("{name} failed: {}", workspace.relative(said.trim_start_matches("Error: ")));
        Err(Diagnostic::error(name, message).help(format!("run {name} yourself to see it too")).into())
    }
}

pub fn missing(program: &str) -> Diagnostic {
    Diagnostic::error("missing-program", format!("there is no `{program}` to build the source with"))
        .help(format!("install it on PATH, or set `programs.{program}` in the operator's file"))
}
