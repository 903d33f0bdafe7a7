use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::object::Key;
use crate::base::{Diagnostic, Json, Limits, UNKNOWN};
use crate::exec::{Invocation, Workspace, find_program};
use crate::plan::{Content, Inputs, Piece, Rendered, Stop};
use crate::provider::Cx;
use crate::source::objects;

const KUSTOMIZE_TIMEOUT: Duration = Duration::from_secs(300);

pub async fn render(inputs: &Inputs, kustomized: bool, cx: &Cx) -> Result<Rendered, Stop> {
    let limits = &cx.tools.config.limits;
    let (mut manifests, mut size) = (Vec::new(), 0);
    let mut add = |bytes: &[u8]| {
        size += bytes.len();
        Limits::check(size, limits.manifest_bytes, "bytes in a render", "manifestBytes")?;
        manifests.extend(objects(bytes, limits)?);
        Limits::check(manifests.len(), limits.objects, "objects in a resource", "objects")
    };
    if kustomized {
        add(&kustomize(inputs, cx).await?).map_err(|error| error.context("in kustomize's output"))?;
    } else {
        for (path, file) in &inputs.source.files {
            add(&cx.read(inputs, path, file)?).map_err(|error| error.in_file(path, file.blob))?;
        }
    }
    let namespace = inputs.options.expose().pointer("/kubernetes/namespace").and_then(Json::as_str).map(str::to_owned);
    let mut ids = BTreeSet::new();
    let pieces = manifests.into_iter().map(|mut json| {
        let key = Key::of(&json, None, namespace.as_deref());
        let id = key.to_string();
        if !key.is_addressable() {
            return Err(Diagnostic::error("invalid-manifest", format!("{id} has a `/` in its name or namespace"))
                .help("remove it")
                .into());
        }
        if !ids.insert(id.clone()) && !id.contains(UNKNOWN) {
            return Err(super::duplicate(&id).into());
        }
        prepare(&mut json, &key)?;
        Ok(Piece { id, content: Content::Object(json) })
    });
    pieces.collect()
}

fn prepare(json: &mut Json, key: &Key) -> Result<(), Stop> {
    // An export holds what the server wrote, and the server refuses that in an apply.
    *json = super::object::essence(json.take());
    if let Some(namespace) = &key.namespace {
        json["metadata"]["namespace"] = namespace.as_str().into();
    }
    // The server moves `stringData` to `data` without recording an owner, so a removed key would stay for ever.
    if key.class() == ("", "Secret")
        && let Some(plain) =
            json.as_object_mut().and_then(|object| object.remove("stringData")).filter(|plain| !plain.is_null())
    {
        let invalid = |what: &str| {
            Diagnostic::error("invalid-manifest", format!("{key}: {what} has the wrong type"))
                .help("`data` and `stringData` are maps of text; quote numbers, and write $(\"\\(var.x)\")$ for one from a variable")
        };
        if !json["data"].is_null() && !json["data"].is_object() {
            return Err(invalid("`data`").into());
        }
        for (name, value) in plain.as_object().ok_or_else(|| invalid("`stringData`"))? {
            let text = if value.is_null() {
                ""
            } else {
                value.as_str().ok_or_else(|| invalid(&format!("`stringData.{name}`")))?
            };
            json["data"][name] = STANDARD.encode(text).into();
        }
    }
    Ok(())
}

async fn kustomize(inputs: &Inputs, cx: &Cx) -> Result<Vec<u8>, Stop> {
    let configured = cx.tools.config.programs.kustomize.as_deref();
    let own = find_program("kustomize", configured).map(|program| (program, "build"));
    let found = own.or_else(|| {
        find_program("kubectl", None).filter(|_| configured.is_none()).map(|program| (program, "kustomize"))
    });
    let (program, verb) = found.ok_or_else(|| {
        Diagnostic::error(
            "missing-program",
            format!("`{}` is a kustomization, and there is no `kustomize` to build it", inputs.source.dir),
        )
        .help("install kustomize or kubectl on PATH, or set `programs.kustomize` in the operator's file")
    })?;
    let workspace = Workspace::new()?;
    for (path, file) in &inputs.source.files {
        workspace.write_source(path, &cx.read(inputs, path, file)?, false)?;
    }
    cx.note("building with kustomize");
    let invocation = Invocation {
        program: &program,
        arguments: vec![verb.into(), ".".into()],
        dir: workspace.source_path(&inputs.source.dir),
        workspace: &workspace,
        env: &BTreeMap::new(),
        timeout: KUSTOMIZE_TIMEOUT,
        interrupt: &cx.superseded,
        on_line: None,
    };
    let finished = cx.tools.runner.run(invocation).await?;
    if finished.interrupted {
        return Err(Stop::Superseded);
    }
    if finished.code == Some(0) && !finished.timed_out {
        return Ok(finished.stdout);
    }
    let said = finished.stderr.lines().filter(|line| !line.starts_with("# Warning")).collect::<Vec<_>>().join("\n");
    // It quotes the document that it fails on, and that may be a Secret.
    let said =
        match ["stringData", "\"data\"", "\ndata:", "literal source"].iter().filter_map(|mark| said.find(mark)).min() {
            Some(at) => format!("{}…", &said[..at]),
            None if finished.timed_out => format!("it did not finish in {} s", KUSTOMIZE_TIMEOUT.as_secs()),
            None => said,
        };
    Err(Diagnostic::error(
        "kustomize",
        format!("kustomize failed: {}", workspace.relative(said.trim_start_matches("Error: "))),
    )
    .help(format!("`kustomize build {}` shows it too", inputs.source.dir))
    .into())
}
