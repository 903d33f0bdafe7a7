//! Tests that every command line in the manual parses, and runs those that need no other service.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::*;
use crate::serving::{ADMIN, Served, listening};

/// Sample values for the placeholders that cannot stand for arbitrary text.
const VALUES: [(&str, &str); 8] = [
    ("COMMAND", "status"),
    ("KIND", "Environment"),
    ("SHELL", "bash"),
    ("ADDRESS", "127.0.0.1:0"),
    ("DURATION", "1m"),
    ("STATE", "failed"),
    ("URL", "http://127.0.0.1"),
    ("N", "1"),
];

const SELF_SERVICE: &str = "docs/self-service.md";

/// Splits a line of shell into words. Quotes group words, and a comment ends the line.
fn words(line: &str) -> Vec<String> {
    let word = regex::Regex::new(r#"(?:"[^"]*"|'[^']*'|\S)+"#).unwrap();
    let all = word
        .find_iter(line)
        .map(|found| found.as_str())
        .take_while(|word| !word.starts_with('#'));
    all.map(|word| word.replace(['"', '\''], "")).collect()
}

/// Returns the arguments of each call of trueup in a line of shell, even through sudo, kubectl, Compose or cargo.
fn arguments_in(line: &str) -> Vec<Vec<String>> {
    let all = words(line);
    let commands = all
        .split(|word| ["&&", "||", "|", ";"].contains(&word.as_str()))
        .filter_map(|command| {
            let is_program = |at: usize| match (command[at].as_str(), at.checked_sub(1).map(|at| command[at].as_str()))
            {
                ("trueup", None | Some("--" | "trueup")) => true,
                ("--", _) => command.starts_with(&["cargo".into(), "run".into()]),
                _ => false,
            };
            let start = (0..command.len()).find(|at| is_program(*at))? + 1;
            Some(
                command[start..]
                    .iter()
                    .take_while(|word| !word.starts_with(['<', '>']))
                    .cloned()
                    .collect(),
            )
        });
    commands.collect()
}

/// Expands a synopsis such as `bump TEMPLATE… | --changed` into its alternatives, each with all its optional parts.
fn choices_in(synopsis: &str) -> Vec<Vec<String>> {
    let plain = synopsis.replace(['[', ']', '…'], "");
    let mut choices = plain.split(" | ").map(words);
    let first = choices.next().unwrap();
    let others: Vec<_> = choices
        .map(|rest| [&first[..first.len() - 1], &rest[..]].concat())
        .collect();
    let value = |word: String| {
        VALUES
            .iter()
            .find(|(name, _)| *name == word)
            .map_or(word, |(_, value)| (*value).into())
    };
    [vec![first], others]
        .concat()
        .into_iter()
        .map(|words| words.into_iter().map(value).collect())
        .collect()
}

/// Returns clap's error for these arguments, if there is one. The command is never carried out, because the format is
/// refused after parsing, or else the config file is missing.
fn usage_error(sandbox: &Sandbox, arguments: &[String]) -> Option<String> {
    let mut command = sealed(sandbox, env!("CARGO_BIN_EXE_trueup"));
    command
        .env("TRUEUP_CONFIG", sandbox.path("missing"))
        .args(["--format", "markdown"])
        .args(arguments);
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr)
        .lines()
        .next()
        .unwrap_or_default()
        .to_owned();
    (output.status.code() == Some(2) && !said.contains("only `plan` has")).then_some(said)
}

/// Returns the lines under `heading` in what `-h` prints for a command.
fn help_lines(sandbox: &Sandbox, command: &[&str], heading: &str) -> Vec<String> {
    let help = trueup(sandbox, &[command, &["-h"]].concat()).exits(0).stdout;
    let lines = help
        .lines()
        .skip_while(|line| *line != heading)
        .skip(1)
        .take_while(|line| !line.is_empty());
    lines.map(str::to_owned).collect()
}

fn commands_below(sandbox: &Sandbox, command: &[&str]) -> Vec<String> {
    let lines = help_lines(sandbox, command, "Commands:");
    let names = lines
        .iter()
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    names
        .filter(|name| !["", "help"].contains(name))
        .map(str::to_owned)
        .collect()
}

/// Returns the synopses in the first cell of each row of the tables in `docs/commands.md`.
fn synopses() -> Vec<String> {
    let text = text_of("docs/commands.md").replace("\\|", "\0");
    let cells = text
        .lines()
        .filter_map(|line| line.strip_prefix("| `")?.split(" |").next());
    cells
        .flat_map(|cell| cell.split('`').step_by(2))
        .filter(|span| !span.is_empty())
        .map(|span| span.replace('\0', "|"))
        .collect()
}

#[test]
fn every_command_line_parses() {
    let sandbox = Sandbox::new();
    let lines = arguments_in("sudo -u trueup trueup sync --no 'a b' > out && helm install trueup chart # trueup x");
    assert_eq!(lines, [["sync", "--no", "a b"]]);
    assert!(usage_error(&sandbox, &lines[0]).unwrap().contains("--no"));

    // This maps each command line to where it appears. The flag says whether the line must be complete, since a command
    // within a sentence may leave out required arguments.
    let mut all: BTreeMap<(Vec<String>, bool), String> = BTreeMap::new();
    for block in blocks("sh") {
        all.extend(
            block
                .text
                .lines()
                .flat_map(arguments_in)
                .map(|line| ((line, true), block.to_string())),
        );
    }
    all.extend(
        synopses()
            .iter()
            .flat_map(|one| choices_in(one))
            .map(|line| ((line, true), "docs/commands.md".into())),
    );
    let commands = commands_below(&sandbox, &[]);
    for page in pages() {
        for span in &page.spans {
            let has_flag = span
                .split_once(' ')
                .is_some_and(|(first, _)| commands.iter().any(|one| one == first))
                && span.contains(" --");
            // `__supervise` and `__job` are internal commands, and not part of the public command line.
            let line = span
                .strip_prefix("trueup ")
                .filter(|line| !line.starts_with("__"))
                .or(has_flag.then_some(span));
            all.extend(
                line.into_iter()
                    .flat_map(choices_in)
                    .map(|line| ((line, false), page.path.clone())),
            );
        }
    }
    assert_none(all.iter().filter_map(|((line, is_whole), place)| {
        let said = usage_error(&sandbox, line)?;
        let is_short = ["required arguments", "a value is required", "requires a subcommand"]
            .iter()
            .any(|text| said.contains(text));
        (*is_whole || !is_short).then(|| format!("{place}: trueup {}: {said}", line.join(" ")))
    }));
}

#[test]
fn the_commands_page_has_every_command_and_flag() {
    let (sandbox, synopses) = (Sandbox::new(), synopses());
    let mut commands = commands_below(&sandbox, &[]);
    commands.retain(|name| name != "state");
    commands.extend(
        commands_below(&sandbox, &["state"])
            .iter()
            .map(|name| format!("state {name}")),
    );
    assert!(commands.contains(&"sync".into()) && commands.contains(&"state pull".into()));
    let flags = |lines: Vec<String>| -> Vec<String> {
        let starts = lines
            .iter()
            .filter_map(|line| line.get(6..).filter(|rest| rest.starts_with("--")));
        starts
            .map(|rest| rest.split(' ').next().unwrap().to_owned())
            .filter(|flag| flag != "--help")
            .collect()
    };
    let mut faults = Vec::new();
    for command in &commands {
        let own = synopses
            .iter()
            .filter(|synopsis| format!("{synopsis} ").starts_with(&format!("{command} ")));
        let shown: BTreeSet<String> = own.flat_map(|synopsis| choices_in(synopsis)).flatten().collect();
        let name: Vec<&str> = command.split(' ').collect();
        let wanted = flags(help_lines(&sandbox, &name, "Options:"))
            .into_iter()
            .chain([name[0].to_owned()]);
        faults.extend(
            wanted
                .filter(|word| !shown.contains(word))
                .map(|word| format!("{command}: {word} is not shown")),
        );
    }
    let (shared, page) = (
        flags(help_lines(&sandbox, &[], "Options for every command:")),
        Page::read("docs/commands.md"),
    );
    assert!(shared.contains(&"--config".into()));
    faults.extend(
        shared
            .into_iter()
            .filter(|flag| !page.text.contains(flag))
            .map(|flag| format!("{flag} is not shown")),
    );
    assert_none(faults);
}

#[test]
fn every_script_is_shell_and_the_files_that_it_names_exist() {
    for block in blocks("sh") {
        let parsed = Command::new("sh").args(["-nc", &block.text]).output().unwrap();
        assert!(
            parsed.status.success(),
            "{block}: {}",
            String::from_utf8_lossy(&parsed.stderr)
        );
        // To kubectl, `deploy/trueup` is a Deployment.
        let lines = block.text.lines().filter(|line| !line.starts_with("kubectl "));
        let is_ours = |word: &String| {
            ["deploy/", "tests/", "benches/", ".ci/"]
                .iter()
                .any(|dir| word.starts_with(dir))
        };
        let missing = lines
            .flat_map(words)
            .filter(is_ours)
            .filter(|path| !in_checkout(path).exists());
        assert_none(missing.map(|path| format!("{block}: there is no {path}")));
    }
}

/// Starts a daemon whose `shop/prod` has had two healthy releases, and has the actions and state that the manual names.
fn prod(sandbox: &Sandbox) -> Served {
    let resources = format!("resources: [{{name: web, {0}}}, {{name: db, {0}}}]", files("site"));
    let scale = "{name: scale, type: deploy, context: {data: {variables: [{name: replicas}]}}}";
    let flush = "{name: flush, workflows: {tasks: [{name: flush, options: {script: 'true'}}]}}";
    let keys = format!("{resources}, variables: [{{name: replicas, value: '1'}}], actions: [{scale}, {flush}]");
    sandbox
        .configure(&listening(sandbox, ""))
        .write("prod.yaml", spec("Environment", "shop/prod", &keys));
    sandbox.write("site/f", "one $(var.replicas)$").commit();
    let served = Served::start(sandbox);
    sandbox.run("sync").exits(0);
    sandbox.write("site/f", "two $(var.replicas)$").sync().exits(0);
    let state = json!({"version": 4, "serial": 1, "lineage": "one", "resources": []});
    fs::write(sandbox.path("infra.tfstate"), state.to_string()).unwrap();
    sandbox.run("state push prod network ../infra.tfstate").exits(0);
    served
}

/// Returns a shell that runs `script` and stops at the first failure. trueup's exit code 3 (waiting) is not a failure.
pub fn shell(sandbox: &Sandbox, script: &str) -> Command {
    let functions = "trueup() { \"$TRUEUP\" \"$@\" || [ $? = 3 ]; }\ncurl() { command curl -fsS \"$@\"; }";
    let mut shell = sealed(sandbox, "sh");
    shell
        .env("TRUEUP", env!("CARGO_BIN_EXE_trueup"))
        .args(["-exc", &format!("{functions}\n{script}")]);
    shell
}

/// The README's commands need a cluster, so `rig::readme` runs them. The tutorial has its own test.
#[test]
fn each_pages_commands_succeed_in_their_order_against_a_daemon() {
    let is_run = |block: &&Block| {
        let asks = |line: &str| line.starts_with("trueup ") || line.contains("$TRUEUP_SERVER/");
        let has_own_test = ["README.md", "docs/tutorial.md", SELF_SERVICE].contains(&block.page.as_str());
        block.language == "sh" && !has_own_test && block.text.lines().any(asks)
    };
    let script = |page: &Page| {
        page.blocks
            .iter()
            .filter(is_run)
            .map(|block| &*block.text)
            .collect::<String>()
    };
    let scripts: Vec<String> = pages().iter().map(script).filter(|script| !script.is_empty()).collect();
    assert!(scripts.iter().any(|script| script.contains("trueup rollback")));
    for script in scripts {
        let sandbox = Sandbox::new();
        let served = prod(&sandbox);
        let run = sandbox.json("runs prod").report()["runs"][0]["id"]
            .as_str()
            .unwrap()
            .to_owned();
        let script = script
            .replace("https://trueup.example.com", &served.url)
            .replace("TRUEUP_TOKEN=…", &format!("TRUEUP_TOKEN={ADMIN}"))
            .replace("--run ID", &format!("--run {run}"))
            .replace(" /new/", " new/");
        let is_outside = |word: &String| word.starts_with('/') || (word.contains("://") && !word.contains(&served.url));
        assert!(
            !script.lines().flat_map(words).any(|word| is_outside(&word)),
            "this would leave the sandbox:\n{script}"
        );
        let mut shell = shell(&sandbox, &script);
        sandbox
            .start_program(
                shell
                    .current_dir(sandbox.path(""))
                    .env("TRUEUP_STATE", sandbox.path("state")),
            )
            .wait()
            .exits(0);
    }
}

#[test]
fn the_self_service_pages_template_launches_by_its_command_and_by_its_request() {
    let on_page = |language| blocks(language).into_iter().filter(|block| block.page == SELF_SERVICE);
    let scripts: Vec<_> = on_page("sh").map(|block| block.text).collect();
    let manifest = "{apiVersion: v1, kind: ConfigMap, metadata: {name: web}, data: {image: $(var.image)$}}";
    let sandbox = Sandbox::new();
    let secrets = "secrets: {cart-db: {file: admin.token}}";
    sandbox
        .configure(&format!("{}{secrets}", listening(&sandbox, "")))
        .write("template.yaml", on_page("yaml").next().unwrap().text)
        .write("apps/web/web.yaml", manifest)
        .commit();
    let served = Served::start(&sandbox);
    sandbox.run("sync").exits(0);

    let mut request = shell(&sandbox, &scripts[1]);
    request.env("TRUEUP_SERVER", &served.url).env("TRUEUP_TOKEN", ADMIN);
    let answer = sandbox.start_program(&mut request).wait().exits(0);
    assert!(answer.stdout.contains("environments/search.yaml"), "{}", answer.stdout);

    let mut command = shell(&sandbox, &scripts[0]);
    command.env("TRUEUP_CONFIG", sandbox.path("trueup.yaml"));
    sandbox.git("config user.name dev");
    sandbox.git("config user.email dev@example.com");
    sandbox.start_program(&mut command).wait().exits(0);
    let written = sandbox.git("show HEAD:environments/cart.yaml");
    assert!(
        written.contains("cart:1.4") && written.contains("sealed://cart-db"),
        "{written}"
    );
}

#[test]
fn the_script_that_writes_outputs_gives_them() {
    let sandbox = Sandbox::new();
    let script = blocks("sh")
        .into_iter()
        .find(|block| block.text.contains("$TRUEUP_OUTPUTS"))
        .unwrap()
        .text;
    let tasks = json!({"custom": {"tasks": [{"name": "make", "options": {"script": script}}]}});
    let resources = format!("resources: [{{name: lab, provider: custom, providerOptions: {tasks}}}]");
    let out = sandbox
        .write("a.yaml", spec("Environment", "a", &resources))
        .sync()
        .exits(0);
    assert_eq!(out.outputs("lab")["make"], json!({"id": "n-1", "token": "(sensitive)"}));
}
