//! An OpenTofu module and the local paths that it refers to.

use std::collections::BTreeMap;

use super::gather::{Role, Walk};
use super::literal::too_deep;
use crate::base::tree;
use crate::base::{Diagnostic, Json, Position, RepoPath, Result};

#[derive(Default)]
pub(super) struct ModuleFacts {
    variables: BTreeMap<String, bool>,
    outputs: Vec<String>,
    own_backend: bool,
    reads_beyond_plan: bool,
    /// Local modules, which must exist.
    modules: Vec<String>,
    /// Text that looks like a path out of the folder, as given to `file()`.
    paths: Vec<String>,
}

pub(super) fn gather(walk: &mut Walk<'_>, root: &RepoPath, is_root: bool) -> Result<()> {
    let is_code = |name: &str| [".tf", ".tofu", ".tf.json", ".tofu.json"].iter().any(|end| name.ends_with(end));
    let role = |below: &str| match below.rsplit('/').next() {
        Some(".terraform") => None,
        _ if !below.contains('/') && !below.starts_with('.') && is_code(below) => Some(Role::Module),
        _ => Some(Role::Carried),
    };
    let mut ahead = vec![(root.clone(), is_root)];
    while let Some((dir, is_root)) = ahead.pop() {
        if !walk.followed.insert(dir.clone()) {
            continue;
        }
        let files = walk.add_folder(&dir, &|name| name != ".terraform", &role)?;
        if is_root && !files.iter().any(|(path, _)| path.below(&dir).and_then(role) == Some(Role::Module)) {
            return Err(Diagnostic::error("empty-module", format!("`{dir}` has no .tf files"))
                .help("point `directoryPath` at the module; to destroy what it made, remove the resource"));
        }
        for (path, scan) in files {
            let facts = &scan.module;
            walk.source.reads_beyond_plan |= facts.reads_beyond_plan;
            if is_root {
                walk.source.own_backend |= facts.own_backend;
                walk.source.outputs.extend(facts.outputs.iter().cloned());
                facts
                    .variables
                    .iter()
                    .for_each(|(name, secret)| *walk.source.declares.entry(name.clone()).or_default() |= secret);
            }
            for (text, must_exist) in
                facts.modules.iter().map(|m| (m, true)).chain(facts.paths.iter().map(|p| (p, false)))
            {
                match dir
                    .join(text)
                    .and_then(|target| Ok(tree::find(walk.tree(), &target)?.map(|found| (target, found))))
                {
                    Ok(Some((target, found))) if found.is_dir() && must_exist => ahead.push((target, false)),
                    // `${path.module}/../${name}` says nothing of which files; a parent could be the whole repository.
                    Ok(Some((target, _))) if dir.below(&target).is_some() => {}
                    Ok(Some((target, found))) if found.is_dir() => {
                        walk.add_folder(&target, &|name| name != ".terraform", &|_| Some(Role::Carried))?;
                    }
                    Ok(Some((target, found))) => drop(walk.add_file(&target, &found, Role::Carried)?),
                    Ok(None) if must_exist => walk.errors.push(
                        Diagnostic::error(
                            "missing-folder",
                            format!("`{path}` uses the module `{text}`, which does not exist"),
                        )
                        .help("correct its `source`, or commit the folder"),
                    ),
                    Err(error) if must_exist => walk.errors.push(error.context(&path)),
                    _ => {}
                }
            }
        }
    }
    Ok(())
}

/// A file or folder outside the module that its settings name.
pub(super) fn gather_named(walk: &mut Walk<'_>, path: &RepoPath) -> Result<()> {
    match tree::find(walk.tree(), path)? {
        Some(found) if found.is_dir() => walk.add_folder(path, &|_| true, &|_| Some(Role::Carried)).map(drop),
        Some(found) => walk.add_file(path, &found, Role::Carried).map(drop),
        None => {
            Err(Diagnostic::error("missing-file", format!("`providerOptions` names `{path}`, which does not exist"))
                .help("correct the path, which starts from the module, or commit it"))
        }
    }
}

pub(super) fn facts(bytes: &[u8], is_json: bool) -> Result<ModuleFacts> {
    let text = String::from_utf8_lossy(bytes);
    let text = text.trim_start_matches('\u{feff}');
    let mut facts = ModuleFacts::default();
    let once_joined = |_| hcl_blocks(&super::for_lines::joined(text));
    let blocks = if is_json { json_blocks(text)? } else { hcl_blocks(text).or_else(once_joined)? };
    for (kind, label, body) in blocks {
        facts.reads_beyond_plan |= match kind.as_str() {
            "variable" => body["ephemeral"] == true,
            "module" => body["source"].as_str().is_none_or(|source| source.contains("${")),
            "terraform" => body.as_str().is_some_and(|code| code.contains("var.") || code.contains("local.")),
            _ => false,
        };
        match kind.as_str() {
            "variable" => drop(facts.variables.insert(label, body["sensitive"] == true)),
            "output" => facts.outputs.push(label),
            "module" => {
                facts.modules.extend(body["source"].as_str().filter(|path| path.starts_with('.')).map(str::to_owned))
            }
            // A local backend with a relative path would leave the state in a workspace that is thrown away.
            "backend" if label == "local" => {
                facts.own_backend |= body["path"].as_str().is_some_and(|path| path.starts_with('/'))
            }
            "backend" | "cloud" => facts.own_backend = true,
            _ => {}
        }
    }
    for quoted in text.split('"') {
        let path =
            ["${path.module}/", "${path.root}/"].iter().find_map(|lead| quoted.strip_prefix(lead)).unwrap_or(quoted);
        if path.starts_with("../") {
            let fixed =
                path.split_once("${").map_or(path, |(fixed, _)| fixed.rsplit_once('/').map_or("", |(dir, _)| dir));
            facts.paths.push(fixed.to_owned());
        }
    }
    Ok(facts)
}

/// Each block's type, first label and literal attributes. Those inside `terraform` are listed beside it, and it
/// is listed once more as its text.
type Blocks = Vec<(String, String, Json)>;

fn hcl_blocks(text: &str) -> Result<Blocks> {
    let body = hcl::edit::parser::parse_body(text).map_err(|error| {
        let at = Position { line: error.location().line(), column: error.location().column() };
        let invalid = || {
            Diagnostic::error("hcl-syntax", format!("invalid HCL: {}", error.message()))
                .help("`tofu validate` says more")
        };
        too_deep(&error).unwrap_or_else(invalid).position(at)
    })?;
    let inner = body.get_blocks("terraform").flat_map(|block| block.body.blocks());
    let blocks = body.blocks().chain(inner).map(|block| {
        let literals = block.body.attributes().filter_map(|attribute| {
            let value =
                attribute.value.as_str().map(Json::from).or_else(|| attribute.value.as_bool().map(Json::from))?;
            Some((attribute.key.as_str().to_owned(), value))
        });
        let label = block.labels.first().map(|label| label.as_str().to_owned()).unwrap_or_default();
        (block.ident.as_str().to_owned(), label, literals.collect())
    });
    let settings =
        body.get_blocks("terraform").map(|block| ("terraform".into(), String::new(), block.body.to_string().into()));
    Ok(blocks.chain(settings).collect())
}

fn json_blocks(text: &str) -> Result<Blocks> {
    // Wherever the syntax takes an object, it also takes a list of them.
    fn entries(json: &Json) -> Vec<(&String, &Json)> {
        match json {
            Json::Array(items) => items.iter().flat_map(entries).collect(),
            other => other.as_object().into_iter().flatten().collect(),
        }
    }
    let root: Json = serde_json::from_str(text).map_err(|error| {
        let at = Position { line: error.line().max(1), column: error.column().max(1) };
        Diagnostic::error("hcl-syntax", "invalid JSON").help("`tofu validate` says more").position(at)
    })?;
    let mut all = entries(&root);
    all.extend(
        entries(&root).into_iter().filter(|(kind, _)| *kind == "terraform").flat_map(|(_, inner)| entries(inner)),
    );
    let mut blocks = Blocks::new();
    for (kind, labelled) in all {
        blocks.extend((kind == "cloud").then(|| (kind.clone(), String::new(), Json::Null)));
        blocks.extend((kind == "terraform").then(|| (kind.clone(), String::new(), labelled.to_string().into())));
        for (label, body) in entries(labelled) {
            let attributes = entries(body).into_iter().map(|(key, value)| (key.clone(), value.clone()));
            blocks.push((kind.clone(), label.clone(), attributes.collect()));
        }
    }
    Ok(blocks)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_variables_modules_and_backends_in_both_syntaxes() {
        let hcl = "variable \"pw\" { sensitive = true }\nmodule \"m\" { source = \"../m\" }\nterraform {\n backend \"s3\" {}\n}";
        let json = r#"{"variable": {"pw": {"sensitive": true}}, "module": [{"m": {"source": "../m"}}], "terraform": {"backend": {"s3": {}}}}"#;
        for (text, is_json) in [(hcl, false), (json, true)] {
            let facts = facts(text.as_bytes(), is_json).unwrap();
            assert!(facts.variables["pw"] && facts.own_backend && facts.modules == ["../m"]);
        }
        assert!(!facts(b"terraform {\n backend \"local\" { path = \"x.tfstate\" }\n}", false).unwrap().own_backend);
    }

    #[test]
    fn a_module_that_reads_variables_outside_a_plan_is_known() {
        let reads = |text: &str| facts(text.as_bytes(), text.starts_with('{')).unwrap().reads_beyond_plan;
        assert!(reads("variable \"a\" { ephemeral = true }") && reads("module \"m\" { source = var.a }"));
        assert!(reads("terraform {\n backend \"s3\" { key = var.a }\n}"));
        assert!(reads(r#"{"terraform": {"backend": {"s3": {"key": "${local.a}"}}}}"#));
        assert!(!reads("terraform {\n backend \"s3\" {}\n}\nmodule \"m\" {\n source = \"./m\"\n a = var.a\n}"));
    }

    #[test]
    fn only_code_counts_as_nesting() {
        assert!(facts(format!("a = <<E\n{}\n{}\nE\n", "-".repeat(300), "(".repeat(70)).as_bytes(), false).is_ok());
        for deep in [r#"[")","#.repeat(20_000), "1+".repeat(20_000), "!".repeat(20_000), "a?b:".repeat(20_000)] {
            let read = move || facts(format!("a = {deep}1").as_bytes(), false).err().unwrap().code.clone();
            let thread = std::thread::Builder::new().stack_size(crate::base::Limits::STACK_BYTES).spawn(read);
            assert_eq!(thread.unwrap().join().unwrap(), "limit-exceeded");
        }
    }
}
