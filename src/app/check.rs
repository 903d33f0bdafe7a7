//! The `check` command, which tests every secret, program, connection and permission, and changes nothing.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use http::Method;
use tokio_util::sync::CancellationToken;

use super::access::read_token;
use super::checkout::{Checkout, Scratch, load_without_state};
use super::{Setup, git_token_source, jobs, run_blocking, tools_without_state};
use crate::base::json::text;
use crate::base::text::count;
use crate::base::{Code, Diagnostic, Json, Result, has_errors};
use crate::infra::connect::{Call, Cluster, Connections, Oidc, ServiceKind, read_secret};
use crate::infra::exec::{Invocation, Program, find_program};
use crate::infra::forge;
use crate::model::config::{Config, OidcConfig, Programs, SecretRef, without_credentials};
use crate::model::resolve::{Blueprint, Generation};
use crate::provider::task::check_smtp;
use crate::provider::{self, Tools, check_service};
use crate::repo::Tracker;
use crate::sync::check_rights;
use crate::view::{CheckView, Report};

/// How long a program may take to print its version.
const VERSION_TIMEOUT: Duration = Duration::from_secs(30);

/// The name of one check, and its result: a description of what works, or the diagnostics about what does not.
pub(super) type Outcome = (String, Result<String, Vec<Diagnostic>>);

fn outcome(name: impl Into<String>, result: Result<String>) -> Outcome {
    (name.into(), result.map_err(Vec::from))
}

/// Runs every check.
///
/// The specs decide which programs, connections and permissions are needed. They come from the repository in the config
/// file, or from `working_tree` if the config file names no repository.
pub async fn check(setup: &Setup, working_tree: Checkout, shutdown: &CancellationToken) -> Result<Report> {
    let config = &setup.config;
    let scratch = Scratch::new(setup)?;
    let mut outcomes = Vec::new();
    let (generation, tools) = match &config.source.url {
        Some(url) => {
            let (generation, tools) = fetch_repository(setup, &scratch, shutdown).await?;
            outcomes.push(check_repository(url, &generation));
            (generation, tools)
        }
        None => {
            let (reading, tools) =
                load_without_state(setup, working_tree, Some(scratch.mirror.clone()), shutdown).await?;
            (Arc::new(reading.intake.generation), tools)
        }
    };
    let blueprints: Vec<&Blueprint> = generation
        .envs
        .keys()
        .filter_map(|id| generation.blueprint(id))
        .map(|blueprint| &**blueprint)
        .collect();

    outcomes.extend(check_secrets(&tools));
    outcomes.extend(check_forge(config).await);
    outcomes.extend(check_programs(&tools, &blueprints).await);
    outcomes.extend(check_container_agents(config).await);
    outcomes.extend(jobs::check(&tools).await);
    if let Some(oidc) = &config.access.oidc {
        outcomes.push(outcome("sign-in", check_sign_in(oidc).await));
    }
    if let Some(smtp) = &config.smtp {
        outcomes.push(outcome("mail", check_smtp(smtp).await.map(|()| smtp.host.clone())));
    }
    outcomes.extend(check_services(&tools, &blueprints).await);
    outcomes.extend(check_clusters_and_permissions(&tools, &blueprints).await);
    Ok(build_report(outcomes))
}

fn build_report(outcomes: Vec<Outcome>) -> Report {
    let mut report = Report::default();
    let mut checks = Vec::new();
    for (name, result) in outcomes {
        let (message, diagnostics) = match result {
            Ok(description) => (description, Vec::new()),
            Err(diagnostics) => {
                // Errors sort before warnings and notices.
                let most_severe = diagnostics.iter().min_by_key(|diagnostic| diagnostic.severity);
                let message = most_severe.map(|diagnostic| diagnostic.message.clone());
                (message.unwrap_or_default(), diagnostics)
            }
        };
        checks.push(CheckView {
            name,
            ok: !has_errors(&diagnostics),
            message,
        });
        report.add_diagnostics(diagnostics);
    }
    report.checks = Some(checks);
    report
}

/// Fetches the configured repository into the scratch folder, and loads its specs.
async fn fetch_repository(
    setup: &Setup,
    scratch: &Scratch,
    shutdown: &CancellationToken,
) -> Result<(Arc<Generation>, Tools)> {
    let config = &setup.config;
    let store = scratch.store()?;
    // A forge that cannot be opened is reported by `check_forge`.
    let token_source = git_token_source(config, forge::open(config).ok().flatten());
    let tracker = Arc::new(Tracker::new(config.clone(), store, token_source)?);
    let tools = tools_without_state(setup, Arc::new(tracker.mirror.clone()), shutdown.clone());
    let generation = run_blocking(shutdown, move || tracker.refresh()).await?;
    Ok((generation, tools))
}

fn check_repository(url: &str, generation: &Generation) -> Outcome {
    let errors: Vec<Diagnostic> = generation
        .heads
        .iter()
        .flat_map(|head| &head.diagnostics)
        .filter(|diagnostic| diagnostic.is_error())
        .cloned()
        .collect();
    let result = if errors.is_empty() {
        Ok(count(generation.envs.len(), "environment"))
    } else {
        Err(errors)
    };
    (format!("repository {}", without_credentials(url)), result)
}

/// Checks that every secret which the config file refers to can be read.
fn check_secrets(tools: &Tools) -> Vec<Outcome> {
    let config = &tools.config;
    let mut outcomes = Vec::new();
    for (name, secret) in &config.secrets {
        if let Some(location) = secret.place() {
            outcomes.push(readable(format!("secret {name}"), read_secret(&location)));
        }
    }
    for (index, key) in config.sops.age_keys.iter().enumerate() {
        if let Some(location) = key.place() {
            let name = format!("age key {}", index + 1);
            let result = check_age_key(&name, &location);
            outcomes.push(readable(name, result));
        }
    }
    for (index, key) in config.sops.keys.iter().enumerate() {
        let private_key = key.pgp.as_ref().map(read_secret).transpose();
        let result = private_key.and_then(|_| Connections::read_settings(&key.env));
        outcomes.push(readable(format!("SOPS key {}", index + 1), result));
    }
    for (url, access) in &config.repositories {
        for location in [&access.token, &access.ssh_key].into_iter().flatten() {
            let name = format!("credential for {}", without_credentials(url));
            outcomes.push(readable(name, read_secret(location)));
        }
    }
    for (index, alert) in config.alerts.iter().enumerate() {
        outcomes.push(readable(format!("alert {}", index + 1), read_secret(&alert.url)));
    }
    if let Some(tls) = &config.tls {
        outcomes.push(readable("TLS key", read_secret(&tls.key)));
    }
    if let Some(location) = &config.key {
        outcomes.push(readable("state key", read_secret(location)));
    }
    for (name, token) in &config.access.tokens {
        outcomes.push(readable(format!("token {name}"), read_token(name, token)));
    }
    for (name, connection) in &config.connections {
        if !connection.env.is_empty() {
            outcomes.push(readable(format!("variables of {name}"), tools.connections.env(name)));
        }
    }
    outcomes
}

/// Returns the outcome of reading a secret, and discards the secret.
fn readable<T>(name: impl Into<String>, secret: Result<T>) -> Outcome {
    outcome(name, secret.map(|_| "readable".to_owned()))
}

fn check_age_key(name: &str, location: &SecretRef) -> Result<()> {
    let secret = read_secret(location)?;
    let content = secret.expose();
    if content.contains("AGE-SECRET-KEY-") || content.contains("PRIVATE KEY-----") {
        return Ok(());
    }
    let message = format!("{name} contains no age identity or SSH private key");
    Err(Diagnostic::error(Code::SopsKey, message).help("`age-keygen` makes one"))
}

/// Returns `None` if no forge is configured.
async fn check_forge(config: &Config) -> Option<Outcome> {
    let result = match forge::open(config) {
        Ok(None) => return None,
        Ok(Some(forge)) => forge.check().await.map_err(Diagnostic::from),
        Err(error) => Err(error),
    };
    Some(outcome("forge", result))
}

async fn check_container_agents(config: &Config) -> Vec<Outcome> {
    let mut outcomes = Vec::new();
    for (name, agent) in &config.agents {
        let Some(container) = &agent.container else { continue };
        let version = match provider::find_container_engine(container) {
            Ok(engine) => engine.version().await,
            Err(error) => Err(error),
        };
        outcomes.push(outcome(format!("agent {name}"), version));
    }
    outcomes
}

/// Checks that the client secret can be read and that the issuer answers. Returns the issuer.
async fn check_sign_in(oidc: &OidcConfig) -> Result<String> {
    if let Some(location) = &oidc.client_secret {
        read_secret(location)?;
    }
    Oidc::discover(oidc, String::new()).await?;
    Ok(oidc.issuer.clone())
}

/// Checks the programs that the config file lists, and those that a resource needs.
async fn check_programs(tools: &Tools, blueprints: &[&Blueprint]) -> Vec<Outcome> {
    let config = &tools.config;
    // Each entry is a program's name and its configured path. A program with no path is looked up on PATH.
    let mut programs: BTreeSet<(&str, Option<&Path>)> = BTreeSet::new();
    for (node, managed) in blueprints.iter().flat_map(|blueprint| blueprint.managed()) {
        if let Some(name) = provider::tooling(managed.provider).required_program(node, managed, config)
            && config.programs.named(name).is_empty()
        {
            programs.insert((name, None));
        }
    }
    if !config.sops.keys.is_empty() && config.programs.sops.is_none() {
        programs.insert(("sops", None));
    }
    for name in Programs::NAMES {
        for path in config.programs.named(name) {
            programs.insert((name, Some(path)));
        }
    }
    let checks = programs
        .into_iter()
        .map(async |(name, path)| outcome(format!("program {name}"), program_version(tools, name, path).await));
    join_all(checks).await
}

/// Runs a program to ask for its version. Returns the version and the program's path.
async fn program_version(tools: &Tools, name: &str, configured_path: Option<&Path>) -> Result<String> {
    let (path, arguments) = version_command(name, configured_path)?;
    let workspace = tools.runner.workspace()?;
    let program = Program::Local(path.clone());
    let invocation = Invocation {
        arguments,
        // Without this, Terraform asks HashiCorp whether there is a newer version.
        env: [("CHECKPOINT_DISABLE".into(), "1".into())].into(),
        ..Invocation::new(&program, &workspace, VERSION_TIMEOUT, &tools.shutdown)
    };
    let finished = tools.runner.run(invocation).await?;
    let output = String::from_utf8_lossy(&finished.stdout);
    let version = output
        .split([' ', '"', '\n'])
        .find(|word| word.trim_start_matches('v').starts_with(char::is_numeric));
    match version {
        Some(version) if finished.code == Some(0) => Ok(format!("{version} at {}", path.display())),
        _ => {
            let message = format!("{} does not run, or gives no version", path.display());
            Err(Diagnostic::error(Code::MissingProgram, message).help("install it again"))
        }
    }
}

/// Returns the executable and the arguments that print a program's version.
fn version_command(name: &str, configured_path: Option<&Path>) -> Result<(PathBuf, Vec<String>)> {
    if let Some(path) = find_program(name, configured_path) {
        let arguments: &[&str] = match name {
            "sops" => &["--version", "--disable-version-check"],
            _ => &["version"],
        };
        return Ok((path, arguments.iter().map(|argument| (*argument).to_owned()).collect()));
    }
    // kubectl has kustomize built in.
    if name == "kustomize"
        && configured_path.is_none()
        && let Some(kubectl) = find_program("kubectl", None)
    {
        return Ok((kubectl, vec!["version".into(), "--client".into()]));
    }
    let help = format!("install it on PATH, or set `programs.{name}` in the config file");
    Err(Diagnostic::error(Code::MissingProgram, format!("there is no `{name}`")).help(help))
}

/// Checks the services that the config file lists, and those that a resource needs.
async fn check_services(tools: &Tools, blueprints: &[&Blueprint]) -> Vec<Outcome> {
    let mut services: BTreeSet<(&str, ServiceKind)> = BTreeSet::new();
    for (name, connection) in &tools.config.connections {
        for kind in ServiceKind::ALL {
            if kind.is_configured_in(connection) {
                services.insert((name, kind));
            }
        }
    }
    for blueprint in blueprints {
        for (_, managed) in blueprint.managed() {
            if let Some(kind) = provider::tooling(managed.provider).service() {
                services.insert((&blueprint.connection, kind));
            }
        }
    }
    let checks = services.into_iter().map(async |(connection, kind)| {
        let name = format!("connection {connection} to {}", kind.name());
        outcome(name, check_service(kind, connection, tools).await)
    });
    join_all(checks).await
}

/// Checks the clusters that the config file lists or an environment needs. Then checks the permissions of each
/// environment whose cluster has answered.
async fn check_clusters_and_permissions(tools: &Tools, blueprints: &[&Blueprint]) -> Vec<Outcome> {
    let mut cluster_users: Vec<&Blueprint> = blueprints.to_vec();
    cluster_users.retain(|blueprint| applies_objects_through_connection(blueprint));

    let mut connections: BTreeSet<&str> = BTreeSet::new();
    for (name, connection) in &tools.config.connections {
        if connection.kubernetes.is_some() {
            connections.insert(name);
        }
    }
    connections.extend(cluster_users.iter().map(|blueprint| blueprint.connection.as_str()));

    let mut outcomes = Vec::new();
    let results = join_all(connections.iter().map(|connection| describe_cluster(tools, connection))).await;
    for (connection, result) in connections.into_iter().zip(results) {
        if result.is_err() {
            cluster_users.retain(|blueprint| blueprint.connection != connection);
        }
        outcomes.push(outcome(format!("connection {connection}"), result));
    }
    let permission_checks = cluster_users
        .iter()
        .map(|blueprint| check_permissions(tools, blueprint));
    outcomes.extend(join_all(permission_checks).await);
    outcomes
}

/// Returns whether an environment applies objects to its connection's cluster, and not only to clusters that its own
/// resources provide.
fn applies_objects_through_connection(blueprint: &Blueprint) -> bool {
    blueprint
        .managed()
        .any(|(_, managed)| managed.capabilities.applies_objects && managed.cluster.is_none())
}

async fn check_permissions(tools: &Tools, blueprint: &Blueprint) -> Outcome {
    let diagnostics = check_rights(tools, blueprint).await;
    let result = if diagnostics.is_empty() {
        Ok("all granted".into())
    } else {
        Err(diagnostics)
    };
    (format!("permissions for {}", blueprint.id), result)
}

/// Connects to a cluster, and returns its version, its address and the user that trueup acts as.
async fn describe_cluster(tools: &Tools, connection: &str) -> Result<String> {
    const REVIEW_PATH: &str = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
    const REVIEW_BODY: &str = r#"{"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}"#;

    let cluster = tools.connections.cluster(connection).await?;
    let version_info = request_json(&cluster, Method::GET, "/version", None).await?;
    let review = request_json(&cluster, Method::POST, REVIEW_PATH, Some(REVIEW_BODY)).await?;
    let version = text(&version_info["gitVersion"]);
    let server = &cluster.server;
    if version.is_empty() || review["code"] == 403 {
        let message = format!("{server} is not a Kubernetes API server, or does not know the account");
        let help = format!("check the address and the credentials of the connection `{connection}`");
        return Err(Diagnostic::error(Code::Connection, message).help(help));
    }
    let mut description = format!("Kubernetes {version} at {server}");
    if let Some(user) = review["status"]["userInfo"]["username"].as_str() {
        description += &format!(", as {user}");
    }
    if cluster.is_unverified {
        description += "; its certificate is not checked";
    }
    Ok(description)
}

/// Sends a request to a cluster. Returns the response's JSON whatever its status, or null if it has none.
async fn request_json(cluster: &Cluster, method: Method, path: &str, body: Option<&str>) -> Result<Json> {
    let call = Call {
        method,
        path,
        accept: "application/json",
        identity: None,
    };
    let body = body.map(|body| ("application/json", body.into()));
    let reply = cluster.send(&call, body).await?;
    Ok(serde_json::from_slice(&reply.body).unwrap_or_default())
}
