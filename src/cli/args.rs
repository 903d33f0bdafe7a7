//! The commands and flags. The doc comments on commands and fields are the text of `--help` and of the man page.
//!
//! The structs of arguments have ordinary comments, because clap would show a doc comment as the command's description.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};
use url::Url;

use crate::app::Options;
use crate::model::spec::Kind;

const EXIT_CODES: &str = "\
Exit codes:
  0  Success
  1  A spec is invalid, something failed, or an environment is held or degraded
  2  The command line is wrong
  3  Something is waiting, running, suspended or drifted, or `plan --exit-code` found changes";

const MAX_DURATION_SECONDS: u64 = 7 * 24 * 3600;

/// Keep environments in sync with Git: validate specs, preview and apply changes, promote releases and repair drift
#[derive(Parser)]
#[command(version, after_help = EXIT_CODES, max_term_width = 110)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: GlobalArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Options for every command")]
pub struct GlobalArgs {
    /// Read trueup's settings from this config file
    #[arg(long, global = true, value_name = "FILE", env = "TRUEUP_CONFIG")]
    config: Option<PathBuf>,
    /// Sync from this Git repository. The state folder remembers it for later commands
    #[arg(long, global = true, value_name = "URL|PATH")]
    repo: Option<String>,
    /// Keep trueup's data in this state folder [default: ~/.local/state/trueup/state]
    #[arg(long, global = true, value_name = "DIR", env = "TRUEUP_STATE")]
    state: Option<PathBuf>,
    #[command(flatten)]
    pub server: ServerArgs,
    /// Print the result in this format. github and sarif print only diagnostics, and markdown is only for `plan`
    #[arg(long, global = true, value_enum, default_value_t = Format::Text)]
    pub format: Format,
    /// Print long text results whole, instead of leaving out diffs and environments that are in sync
    #[arg(long, global = true)]
    pub full: bool,
    /// Do not print progress messages
    #[arg(long, short, global = true)]
    pub quiet: bool,
}

impl GlobalArgs {
    pub fn options(&self) -> Options {
        Options {
            config: self.config.clone(),
            repo: self.repo.clone(),
            state: self.state.clone(),
            ..Options::default()
        }
    }
}

// The flags for reaching a daemon through its API.
#[derive(Args)]
pub struct ServerArgs {
    /// Send the command to the daemon at this URL, using the API token in TRUEUP_TOKEN
    #[arg(
        id = "server",
        long,
        global = true,
        value_name = "URL",
        env = "TRUEUP_SERVER",
        hide_env_values = true,
        value_parser = parse_server_url
    )]
    pub url: Option<String>,
    /// Read the API token for --server from this file
    #[arg(long, global = true, value_name = "FILE", env = "TRUEUP_TOKEN_FILE")]
    pub token_file: Option<PathBuf>,
    /// Trust the certificate authority in this PEM file when connecting to --server
    #[arg(long, global = true, value_name = "FILE", env = "TRUEUP_SERVER_CA")]
    pub server_ca: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
    Github,
    Sarif,
    Markdown,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// The document that `trueup schema` prints.
#[derive(Clone, Copy)]
pub enum SchemaKind {
    Spec(Kind),
    Config,
    OpenApi,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a guided demo on a local example repository. It needs no cluster or account
    Demo {
        /// Exit after the demo, instead of leaving its daemon and web page running
        #[arg(long)]
        once: bool,
        /// Put the demo's files in this empty folder, and keep them [default: a temporary folder]
        #[arg(long)]
        dir: Option<PathBuf>,
    },
    /// Generate specs for the manifests, kustomizations, Helm charts and OpenTofu modules in a folder
    Init {
        /// The folder to search. The specs are written to DIR/trueup
        #[arg(default_value = ".")]
        dir: PathBuf,
    },
    /// Generate specs for what Flux, Argo CD or Atlantis deploys from a folder
    Import {
        /// The folder to search. The specs are written to DIR/trueup
        #[arg(default_value = ".")]
        dir: PathBuf,
        /// Read the cluster for what Git lacks, such as the chart versions that run
        #[arg(long)]
        live: bool,
    },
    /// Write the file of a new Environment from a template. With --server, open a pull request for it
    New(NewArgs),
    /// Check specs, their references and their source files for errors, without using the network
    Validate(ValidateArgs),
    /// Print what would be applied to an environment, with secrets masked
    Render {
        /// The Git working tree to read, including uncommitted changes
        #[arg(default_value = ".")]
        path: PathBuf,
        /// The environment to render. Can be repeated
        #[arg(long, required = true, value_name = "ENV")]
        env: Vec<String>,
        /// Show where the value of each variable comes from
        #[arg(long)]
        explain: bool,
    },
    /// Show what your working tree would change in each environment, without applying anything
    Plan(PlanArgs),
    /// Fetch the repository and apply its changes once, then exit
    Sync {
        #[command(flatten)]
        envs: EnvNames,
        /// Approve plans without asking, including deletes and replacements. This does not cover a held plan, or one
        /// that needs `approve --plan`
        #[arg(long, short)]
        yes: bool,
    },
    /// Run the daemon, which applies new commits and checks for drift continuously
    Serve(ServeArgs),
    /// Test from this machine that every connection, secret, program and permission works
    Check {
        /// The Git working tree whose requirements are tested, if no repository is configured
        #[arg(default_value = ".")]
        path: PathBuf,
    },
    /// Show the state and the health of each environment, and what it is waiting for
    Status(StatusArgs),
    /// List the objects that an environment runs, with their health, or show one of them
    Objects {
        /// The environment, as NAME, PROJECT/NAME or NAME@TARGET
        env: String,
        /// Show the live YAML and the events of the object with this id, from the list
        id: Option<String>,
        /// Show the logs of the object's containers instead of its YAML
        #[arg(long, requires = "id")]
        logs: bool,
    },
    /// List template versions, and the environments that run each one
    Versions,
    /// List recent runs, newest first
    Runs {
        /// List only the runs of this environment
        env: Option<String>,
    },
    /// Check for drift: differences between what is live and what trueup last applied
    Drift {
        #[command(flatten)]
        envs: EnvNames,
        /// Repair any drift that is found, even where the spec's drift mode would not
        #[arg(long)]
        repair: bool,
    },
    /// Approve an environment's waiting plans, so that the daemon or the next sync applies them
    Approve {
        #[command(flatten)]
        args: ApprovalArgs,
        /// Approve the waiting plans without showing them, even if they delete or replace something. This does not
        /// cover a plan that needs --plan
        #[arg(long, conflicts_with_all = ["now", "plan"])]
        yes: bool,
        /// Skip the promotion gate for the waiting release: earlier environments, soak time and deployment windows. Its
        /// plans may still need approval. Needs --reason
        #[arg(long, requires = "reason")]
        now: bool,
    },
    /// Reject an environment's waiting plans. They stay blocked until they change or someone approves them
    Reject(ApprovalArgs),
    /// Pause applies and drift repairs until you resume them, even if trueup restarts
    Suspend(SuspensionArgs),
    /// End a suspension or a rollback, so that the environment follows Git again
    Resume {
        #[command(flatten)]
        args: SuspensionArgs,
        /// Only show what would be applied, and who has approved it
        #[arg(long, conflicts_with = "all")]
        dry_run: bool,
    },
    /// Roll an environment back to its previous healthy run, until you resume it or a commit changes it
    Rollback(RollbackArgs),
    /// Stop managing an environment or resource that was removed from Git, without deleting it
    Forget(ForgetArgs),
    /// Queue one of an environment's actions or schedules, for the daemon or the next sync to run
    Run(RunArgs),
    /// Replace one resource of an OpenTofu or Terraform module, with no commit. The plan waits for approval as usual
    Replace {
        #[command(flatten)]
        module: OperationArgs,
        /// The resource's address in the module, as `trueup objects` lists it
        address: String,
    },
    /// Remove a lock that a dead process has left in a module's own backend
    Unlock {
        #[command(flatten)]
        module: OperationArgs,
        /// The lock's id, from the error that says that the state is locked
        lock_id: String,
    },
    /// Print the log of an environment's current run, or of its last run
    Logs {
        /// The environment, as NAME, PROJECT/NAME or NAME@TARGET
        env: String,
        /// Print the log of the run with this id, from `trueup runs`
        #[arg(long, value_name = "RUN")]
        run: Option<String>,
        /// Keep printing new lines until the run ends
        #[arg(long, short)]
        follow: bool,
    },
    /// Print an environment's outputs, with secrets masked
    Outputs(OutputsArgs),
    /// Print the audit log of approvals, suspensions, rollbacks, actions and reads of secrets, oldest first
    Audit {
        /// Print only the entries of this environment
        env: Option<String>,
        /// Print only the entries that contain each of these words
        #[arg(long, value_name = "WORDS")]
        search: Option<String>,
    },
    /// Export, import or list the OpenTofu or Terraform state that trueup stores for a resource
    #[command(subcommand)]
    State(StateCommand),
    /// Give templates new versions in your working tree, and update the specs that refer to them
    Bump(BumpArgs),
    /// Update an Environment's spec to the newest release that has passed the environments before it
    Promote {
        /// The environment to promote the release to, as NAME or PROJECT/NAME
        env: String,
        /// The Git working tree to edit
        #[arg(long, default_value = ".")]
        path: PathBuf,
    },
    /// Move the images and charts that have `follow` to their newest matching versions, in your working tree
    Update {
        /// Update only what these environments use [default: all]
        #[arg(value_name = "ENV")]
        envs: Vec<String>,
        /// The Git working tree to edit
        #[arg(long, default_value = ".")]
        path: PathBuf,
    },
    /// Back up the state folder to one encrypted file. The daemon can keep running
    Backup {
        /// The file to write, or - for standard output
        file: PathBuf,
    },
    /// Restore a backup into an empty state folder
    Restore {
        /// The backup to read, or - for standard input
        file: PathBuf,
        /// Decrypt the backup with the old state folder's .key file. Needed unless the config file names a key
        #[arg(long, value_name = "FILE")]
        key_file: Option<PathBuf>,
    },
    /// Print the JSON Schema of specs or of the config file, or the API's OpenAPI document
    Schema {
        /// A kind of spec such as Environment, or `config`, or `openapi` [default: one schema for all kinds of spec]
        #[arg(value_parser = parse_schema_kind)]
        kind: Option<SchemaKind>,
    },
    /// Print a script that adds tab completion to a shell
    Completions {
        /// The shell to print the script for
        shell: clap_complete::Shell,
    },
    /// Print the man page
    Man,
}

#[derive(Args)]
pub struct StatusArgs {
    #[command(flatten)]
    pub envs: EnvNames,
    /// List only the environments that are in this state or health, or that have drifted. Can be repeated
    #[arg(long, value_enum, value_name = "STATE", value_delimiter = ',')]
    pub only: Vec<Condition>,
    /// List only the environments that have an object with these words in its name or image
    #[arg(long, value_name = "WORDS", conflicts_with_all = ["wait", "only"])]
    pub search: Option<String>,
    /// Make the daemon fetch the repository, and wait until its runs have finished
    #[arg(long)]
    pub wait: bool,
    /// Stop waiting after this long, such as 10m, and exit with code 3
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, requires = "wait")]
    pub timeout: Option<Duration>,
}

/// What `status --only` can ask for.
#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "lower")]
pub enum Condition {
    Success,
    Pending,
    InProgress,
    Waiting,
    Suspended,
    Held,
    Failed,
    Healthy,
    Progressing,
    Unknown,
    Degraded,
    Drifted,
}

#[derive(Args)]
pub struct ValidateArgs {
    /// The folders or files to report on
    #[arg(default_value = ".", value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// Also check that no template version that is frozen at this Git revision, such as origin/main, has been edited
    #[arg(long, value_name = "REF", conflicts_with = "schema_only")]
    pub base: Option<String>,
    /// Check each file by itself against its schema, without following references
    #[arg(long)]
    pub schema_only: bool,
    /// Keep running, and check again whenever a file changes
    #[arg(long)]
    pub watch: bool,
}

#[derive(Args)]
pub struct PlanArgs {
    /// The Git working tree to read, including uncommitted changes
    #[arg(default_value = ".")]
    pub path: PathBuf,
    /// Treat the template versions at this Git revision as frozen. --offline also compares with this revision. With
    /// --server, this is the branch to merge into
    #[arg(long, value_name = "REF")]
    pub base: Option<String>,
    /// Plan only this environment. Can be repeated
    #[arg(long, value_name = "ENV")]
    pub env: Vec<String>,
    /// Compare with --base, or else HEAD, instead of with what is live. Charts and other repositories are still fetched
    #[arg(long)]
    pub offline: bool,
    /// With --server, plan this pushed branch instead of the one that is checked out
    #[arg(long, value_name = "NAME", conflicts_with = "offline")]
    pub branch: Option<String>,
    /// Exit with code 3 if anything would change
    #[arg(long)]
    pub exit_code: bool,
}

#[derive(Args)]
pub struct ServeArgs {
    /// Poll the repository this often [default: 15s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub interval: Option<Duration>,
    /// Serve the web page, API, health probes and webhook on this address, such as 127.0.0.1:7070
    #[arg(long, value_name = "ADDRESS")]
    pub listen: Option<SocketAddr>,
    /// Plan each commit but never apply it. `trueup status` shows what would change
    #[arg(long)]
    pub observe: bool,
    /// Write the log in this format
    #[arg(long, value_enum, default_value_t = LogFormat::Text, value_name = "FORMAT", env = "TRUEUP_LOG_FORMAT")]
    pub log_format: LogFormat,
}

// The arguments that `approve` and `reject` share.
#[derive(Args)]
pub struct ApprovalArgs {
    /// The environment, as NAME, PROJECT/NAME or NAME@TARGET
    pub env: String,
    /// Act only on the plan with this digest, from `trueup status`. Can be repeated
    #[arg(long, value_name = "DIGEST")]
    pub plan: Vec<String>,
    /// Record this reason in the audit log
    #[arg(long)]
    pub reason: Option<String>,
}

// The arguments that `suspend` and `resume` share. `env` is `None` exactly when `--all` is given.
#[derive(Args)]
pub struct SuspensionArgs {
    /// The environment, as NAME, PROJECT/NAME or NAME@TARGET
    #[arg(required_unless_present = "all", conflicts_with = "all")]
    pub env: Option<String>,
    /// Act on every environment, including those that are added later
    #[arg(long)]
    all: bool,
    /// Record this reason in the audit log
    #[arg(long)]
    pub reason: Option<String>,
}

#[derive(Args)]
pub struct RollbackArgs {
    /// The environment, as NAME, PROJECT/NAME or NAME@TARGET
    pub env: String,
    /// Roll back to the run with this id, from `trueup runs`
    #[arg(long, value_name = "RUN")]
    pub to: Option<String>,
    /// Stateful resources, such as OpenTofu modules, are skipped by default. Roll this one back too. Can be repeated
    #[arg(long, value_name = "NAME")]
    pub resource: Vec<String>,
    /// Only show what the rollback would change
    #[arg(long)]
    pub dry_run: bool,
    /// Record this reason in the audit log
    #[arg(long)]
    pub reason: Option<String>,
}

#[derive(Args)]
pub struct OperationArgs {
    /// The environment, as NAME, PROJECT/NAME or NAME@TARGET
    pub env: String,
    /// The resource that is the module
    pub resource: String,
    /// Record this reason in the audit log
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
    /// Sync the environment now, and exit with the result
    #[arg(long)]
    pub wait: bool,
}

#[derive(Args)]
pub struct ForgetArgs {
    /// The environment, as NAME, PROJECT/NAME or NAME@TARGET
    pub env: String,
    /// Forget only these resources, and keep managing the rest of the environment
    #[arg(value_name = "RESOURCE")]
    pub resources: Vec<String>,
    /// Record this reason in the audit log
    #[arg(long)]
    pub reason: Option<String>,
}

#[derive(Args)]
pub struct NewArgs {
    /// The new environment, as NAME or PROJECT/NAME
    pub name: String,
    /// The environment template, as NAME or PROJECT/NAME. Its latest version is pinned
    #[arg(long)]
    pub template: String,
    /// Set one of the template's inputs. Can be repeated. On a terminal, a missing input is asked for
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_assignment)]
    pub set: Vec<(String, String)>,
    /// Give a sensitive input one of the config file's secrets, by its name. Can be repeated
    #[arg(long, value_name = "NAME=SECRET", value_parser = parse_assignment)]
    pub secret: Vec<(String, String)>,
    /// The Target or connection to deploy to
    #[arg(long)]
    pub target: Option<String>,
    /// The stage, if the config file has several
    #[arg(long)]
    pub stage: Option<String>,
    /// The Git working tree to edit
    #[arg(long, default_value = ".")]
    pub path: PathBuf,
}

#[derive(Args)]
pub struct RunArgs {
    /// The environment, as NAME, PROJECT/NAME or NAME@TARGET
    pub env: String,
    /// The name of the action or schedule. The built-in `deploy` applies everything again with the values in Git
    pub action: String,
    /// The resource that the action belongs to
    #[arg(long)]
    pub resource: Option<String>,
    /// Set one of the action's inputs. Can be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_assignment)]
    pub set: Vec<(String, String)>,
    /// Set an input to the contents of a file, or of standard input if FILE is -. Use this for secrets
    #[arg(long, value_name = "NAME=FILE", value_parser = parse_assignment)]
    pub set_file: Vec<(String, String)>,
    /// Record this reason in the audit log
    #[arg(long)]
    pub reason: Option<String>,
    /// Sync the environment now, wait for the action to finish, and exit with the code of that sync
    #[arg(long)]
    pub wait: bool,
}

#[derive(Args)]
pub struct OutputsArgs {
    /// The environment, as NAME, PROJECT/NAME or NAME@TARGET
    pub env: String,
    /// Print only the outputs of this resource
    pub resource: Option<String>,
    /// Print only the value of this output, for use in a script
    pub output: Option<String>,
    /// Show secret values too. This is recorded in the audit log
    #[arg(long)]
    pub reveal: bool,
}

#[derive(Args)]
pub struct BumpArgs {
    /// The templates to give new versions, as NAME or PROJECT/NAME
    #[arg(
        required_unless_present = "changed",
        conflicts_with = "changed",
        value_name = "TEMPLATE"
    )]
    pub templates: Vec<String>,
    /// Bump every template that has been edited since its version was frozen
    #[arg(long)]
    changed: bool,
    /// Treat the template versions at this Git revision as frozen [default: origin/HEAD, main or master]
    #[arg(long, value_name = "REF")]
    pub base: Option<String>,
    /// The Git working tree to edit
    #[arg(long, default_value = ".")]
    pub path: PathBuf,
}

#[derive(Subcommand)]
pub enum StateCommand {
    /// Print a resource's state, including its secrets. This is recorded in the audit log
    Pull {
        #[command(flatten)]
        module: ModuleArgs,
        /// Print this version, from `trueup state versions`, instead of the newest
        #[arg(long, value_name = "NUMBER")]
        version: Option<u64>,
    },
    /// Import a file as a resource's state. This works before the resource is declared in Git
    Push {
        #[command(flatten)]
        module: ModuleArgs,
        /// The state file to read, or - for standard input
        #[arg(default_value = "-")]
        file: PathBuf,
        /// Accept a state that has a different lineage, or an older serial, than the stored one
        #[arg(long)]
        force: bool,
    },
    /// List the stored versions of a resource's state
    Versions {
        #[command(flatten)]
        module: ModuleArgs,
    },
}

// Names the module that a `state` command is about.
#[derive(Args)]
pub struct ModuleArgs {
    /// The environment, as NAME, PROJECT/NAME or NAME@TARGET
    pub env: String,
    /// The name of the OpenTofu or Terraform resource
    pub resource: String,
}

// Environments that are named as arguments, or with the hidden flag `--env`, which `plan` and `render` also have.
#[derive(Args)]
pub struct EnvNames {
    /// Limit the command to these environments, each as NAME, PROJECT/NAME or NAME@TARGET, with * for any text
    /// [default: all]
    #[arg(value_name = "ENV")]
    named: Vec<String>,
    #[arg(long, hide = true)]
    env: Vec<String>,
}

impl EnvNames {
    pub fn into_names(self) -> Vec<String> {
        [self.named, self.env].concat()
    }
}

/// Splits `NAME=VALUE` at its first equals sign.
fn parse_assignment(text: &str) -> Result<(String, String), String> {
    match text.split_once('=') {
        Some((name, value)) => Ok((name.to_owned(), value.to_owned())),
        None => Err("it has no `=`".to_owned()),
    }
}

fn parse_schema_kind(name: &str) -> Result<SchemaKind, String> {
    match name {
        "config" => Ok(SchemaKind::Config),
        "openapi" => Ok(SchemaKind::OpenApi),
        _ => Kind::find(name).map(SchemaKind::Spec).ok_or_else(|| {
            let kinds = Kind::ALL.map(|(_, kind_name)| kind_name).join(", ");
            format!("write `config`, `openapi`, or one of {kinds}")
        }),
    }
}

/// Accepts an HTTP or HTTPS URL that has no credentials, query or fragment.
fn parse_server_url(text: &str) -> Result<String, String> {
    if let Ok(url) = Url::parse(text)
        && matches!(url.scheme(), "http" | "https")
        && url.username().is_empty()
        && url.password().is_none()
        && url.query().is_none()
        && url.fragment().is_none()
    {
        return Ok(url.into());
    }
    Err("write an address such as https://trueup.example.com".to_owned())
}

fn parse_duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(duration) if !duration.is_zero() && duration.as_secs() <= MAX_DURATION_SECONDS => Ok(duration),
        _ => Err("write a duration of at most a week, such as 15s or 2m".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::Cli;

    #[test]
    fn the_commands_and_flags_are_consistent() {
        Cli::command().debug_assert();
    }
}
