use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::keys::*;
use super::services::is_plain_address;
use crate::base::text::nearest;
use crate::base::{Diagnostic, Limits, Position, RepoPath, Result};
use crate::yaml::{self, Node};

/// Reads the operator's file. Relative paths in it start from its folder.
pub fn parse(bytes: &[u8], file: &Path) -> Result<Config> {
    let in_file = |mut error: Diagnostic| {
        error.file = Some(file.display().to_string());
        error
    };
    // Our reader goes first, for its duplicate check, merge keys and plainer messages.
    let text = yaml::decode(bytes).map_err(in_file)?;
    let documents = yaml::parse(&text, &Limits::default()).map_err(in_file)?;
    let mut documents = documents.iter().filter(|node| !node.is_null());
    let Some(root) = documents.next() else { return Ok(Config::default()) };
    if let Some(second) = documents.next() {
        return Err(in_file(invalid("the file has a second document").help("merge the two").position(second.at)));
    }
    let mut lines = Vec::new();
    let mut flat = String::new();
    flatten(root, &mut flat, &mut lines);
    let mut config: Config = serde_yaml::from_str(&flat).map_err(|error| in_file(explain(&error, &lines)))?;
    check(&config).map_err(|(pointer, error)| in_file(error.position(root.locate(&pointer))))?;
    anchor_paths(&mut config, file.parent().unwrap_or(Path::new("")));
    Ok(config)
}

/// Writes the tree with aliases and merges expanded, which serde_yaml does not do: one node a line, and for each
/// line where it came from.
fn flatten(node: &Node, out: &mut String, lines: &mut Vec<Position>) {
    let line = |text: &str, at: Position, out: &mut String, lines: &mut Vec<Position>| {
        out.extend([" ", text, "\n"]);
        lines.push(at);
    };
    match &node.content {
        yaml::Content::Scalar(scalar) => {
            let plain = scalar.style == yaml::Style::Plain && scalar.text.chars().all(char::is_alphanumeric);
            let text = if plain { scalar.text.clone() } else { yaml::inline(&scalar.text.as_str().into()) };
            line(&text, node.at, out, lines);
        }
        yaml::Content::List(items) => {
            line("[", node.at, out, lines);
            for item in items {
                flatten(item, out, lines);
                line(",", item.at, out, lines);
            }
            line("]", node.at, out, lines);
        }
        yaml::Content::Map(entries) => {
            line("{", node.at, out, lines);
            for (key, value) in entries.iter().filter(|(_, value)| !value.is_null()) {
                line(&(yaml::inline(&key.text().into()) + ":"), key.at, out, lines);
                flatten(value, out, lines);
                line(",", value.at, out, lines);
            }
            line("}", node.at, out, lines);
        }
    }
}

fn explain(error: &serde_yaml::Error, lines: &[Position]) -> Diagnostic {
    let full = error.to_string();
    let mut message = full.rsplit_once(" at line ").map_or(&*full, |(message, _)| message).to_owned();
    // serde quotes the offending text, which may be a pasted credential.
    if let Some((before, rest)) = message.split_once("string \"") {
        message = format!("{before}text{}", rest.rsplit_once('"').map_or("", |(_, after)| after));
    }
    let quoted: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
    let diagnostic = match quoted.split_first() {
        Some((key, known)) if message.contains("unknown field") => {
            let help = match nearest(key, known.iter().copied()) {
                Some(near) => format!("did you mean `{near}`?"),
                None => format!("the keys here are: {}", known.join(", ")),
            };
            Diagnostic::error("unknown-key", format!("unknown key `{key}`")).help(help)
        }
        _ => invalid(&message).help("see docs/configuration.md"),
    };
    match error.location().and_then(|at| lines.get(at.line().saturating_sub(1))) {
        Some(at) => diagnostic.position(*at),
        None => diagnostic,
    }
}

fn invalid(message: &str) -> Diagnostic {
    Diagnostic::error("invalid-config", message)
}

fn check(config: &Config) -> Result<(), (String, Diagnostic)> {
    let fail = |pointer: &str, message: &str, help: &str| Err((pointer.to_owned(), invalid(message).help(help)));
    RepoPath::parse(&config.source.path).map_err(|error| ("/source/path".to_owned(), error))?;
    let (mut names, mut branches) = (BTreeSet::new(), BTreeSet::new());
    for (index, stage) in config.stages.iter().enumerate() {
        if !names.insert(&stage.name) || !branches.insert(&stage.branch) {
            return fail(
                &format!("/stages/{index}"),
                "this stage repeats a name or a branch",
                "give each stage its own",
            );
        }
    }
    // With no `source.url` here, `--repo` may still supply what the forge leaves out.
    let forge = config.forge.as_ref().filter(|forge| config.source.url.is_some() || forge.repository.is_some());
    if let Some((message, help)) = forge.and_then(|forge| forge.conflict(config)) {
        return fail("/forge", message, help);
    }
    let named = config.secrets.iter().map(|(name, secret)| (format!("/secrets/{name}"), secret));
    let keys = config.sops.age_keys.iter().enumerate().map(|(index, key)| (format!("/sops/ageKeys/{index}"), key));
    let secrets = named.chain(keys);
    if let Some((pointer, _)) = secrets.clone().find(|(_, secret)| secret.place().is_none()) {
        return fail(&pointer, "a secret needs either `env` or `file`", "give exactly one");
    }
    for (name, connection) in &config.connections {
        if let Some((message, help)) = connection.kubernetes.as_ref().and_then(conflict) {
            return fail(&format!("/connections/{name}/kubernetes"), message, help);
        }
        if let Some((key, message, help)) = connection.service_conflict() {
            return fail(&format!("/connections/{name}/{key}"), message, help);
        }
    }
    if let Some((pointer, message, help)) = config.serving_conflict() {
        return fail(&pointer, message, help);
    }
    check_agents(config).map_err(|(pointer, message, help)| (pointer, invalid(message).help(help)))?;
    if let Some(index) = config.sops.age_keys.iter().position(|key| key.hosts.is_some()) {
        return fail(&format!("/sops/ageKeys/{index}/hosts"), "an age key is never sent anywhere", "remove `hosts`");
    }
    let agents = config.agents.iter().map(|(name, agent)| (format!("/agents/{name}"), &agent.stages));
    let secrets = secrets.map(|(pointer, secret)| (pointer, &secret.stages));
    let connections = config.connections.iter().map(|(name, c)| (format!("/connections/{name}"), &c.stages));
    let alerts = config.alerts.iter().enumerate().map(|(index, alert)| (format!("/alerts/{index}"), &alert.stages));
    for (pointer, stages) in secrets.chain(connections).chain(agents).chain(alerts).filter(|_| !names.is_empty()) {
        if let Some(stage) = stages.iter().flatten().find(|stage| !names.contains(stage)) {
            return fail(&(pointer + "/stages"), &format!("unknown stage `{stage}`"), "use a name from `stages`");
        }
    }
    if config.limits.yaml_depth.max(config.limits.expression_depth) > Limits::MAX_DEPTH {
        return fail("/limits", &format!("a depth cannot exceed {}", Limits::MAX_DEPTH), "lower it");
    }
    if ![config.concurrency.programs, config.concurrency.requests].iter().all(|count| (1..=4096).contains(count)) {
        return fail("/concurrency", "concurrency must be from 1 to 4096", "correct it");
    }
    Ok(())
}

fn check_agents(config: &Config) -> Result<(), (String, &'static str, &'static str)> {
    super::jobs::mistake(config).map_or(Ok(()), Err)?;
    let mut others = config.agents.iter().filter(|(_, agent)| agent.kubernetes.is_none());
    if let Some((name, _)) = others.find(|(_, agent)| !agent.local && agent.container.is_none()) {
        return Err((
            format!("/agents/{name}"),
            "this agent can run nothing",
            "set `local: true`, `container` or both, or else `kubernetes`",
        ));
    }
    for (name, members) in &config.agent_pools {
        let is_agent = |name: &String| config.agents.contains_key(name) || name == super::DEFAULT_AGENT;
        if is_agent(name) || members.is_empty() || !members.iter().all(is_agent) {
            return Err((
                format!("/agentPools/{name}"),
                "a pool is a list of agents",
                "list names from `agents`, and give the pool a name of its own",
            ));
        }
    }
    match &config.smtp {
        Some(smtp) if smtp.username.is_some() != smtp.password.is_some() => {
            Err(("/smtp".into(), "`username` and `password` go together", "give both"))
        }
        _ => Ok(()),
    }
}

/// The message and help, if the keys contradict each other.
fn conflict(cluster: &KubernetesConnection) -> Option<(&'static str, &'static str)> {
    let ways = [cluster.kubeconfig.is_some() || cluster.context.is_some(), cluster.in_cluster, cluster.url.is_some()];
    let has_credential = cluster.token.is_some() || cluster.client_key.is_some();
    let conflicts = [
        (
            ways.iter().filter(|way| **way).count() > 1,
            "these keys name several clusters",
            "keep one of `kubeconfig`, `inCluster` and `url`",
        ),
        (
            !cluster.url.iter().all(|url| is_plain_address(url)),
            "`url` must be an http(s) address with no user",
            "give the token under `token`",
        ),
        (
            cluster.client_certificate.is_some() != cluster.client_key.is_some(),
            "`clientCertificate` and `clientKey` go together",
            "give both",
        ),
        (
            has_credential && cluster.url.is_none(),
            "a token or certificate needs `url`",
            "add it; a kubeconfig has its own credentials",
        ),
        (
            cluster.insecure_skip_verify && cluster.ca_file.is_some(),
            "with `insecureSkipVerify` the CA would not be used",
            "remove one of the two",
        ),
        (
            cluster.impersonate.values().any(|identity| identity.user.trim().is_empty()),
            "a `user` to impersonate is empty",
            "name one",
        ),
    ];
    conflicts.into_iter().find(|(holds, ..)| *holds).map(|(_, message, help)| (message, help))
}

fn anchor_paths(config: &mut Config, base: &Path) {
    if let Some(url) = config.source.url.as_mut().filter(|url| !url.contains(':')) {
        *url = base.join(&url).display().to_string();
    }
    let (plain, secret) = paths(config);
    plain.into_iter().chain(secret).for_each(|path| *path = base.join(&path));
}

/// Every path in it: those of credentials come second.
pub(super) fn paths(config: &mut Config) -> (Vec<&mut PathBuf>, Vec<&mut PathBuf>) {
    let source = &mut config.source;
    let mut plain =
        vec![&mut config.state, &mut config.work, &mut config.files.root, &mut source.known_hosts, &mut source.ca_file];
    let mut secrets = vec![config.key.as_mut(), source.token.as_mut(), source.ssh_key.as_mut()];
    let named = config.secrets.values_mut().chain(&mut config.sops.age_keys);
    let mut files: Vec<&mut PathBuf> = named.filter_map(|secret| secret.file.as_mut()).collect();
    if let Some(forge) = &mut config.forge {
        plain.push(&mut forge.ca_file);
        secrets.extend([
            forge.token.as_mut(),
            forge.webhook_secret.as_mut(),
            forge.app.as_mut().map(|app| &mut app.private_key),
        ]);
    }
    files.extend(config.access.tokens.values_mut().filter_map(|token| token.file.as_mut()));
    let certificate = config.tls.as_mut().map(|tls| {
        secrets.push(Some(&mut tls.key));
        &mut tls.certificate
    });
    if let Some(oidc) = &mut config.access.oidc {
        plain.push(&mut oidc.ca_file);
        secrets.push(oidc.client_secret.as_mut());
    }
    for alert in &mut config.alerts {
        plain.push(&mut alert.ca_file);
        secrets.push(Some(&mut alert.url));
    }
    if let Some(smtp) = &mut config.smtp {
        plain.push(&mut smtp.ca_file);
        secrets.push(smtp.password.as_mut());
    }
    let mut gateways = Vec::new();
    if let Some(gateway) = &mut config.gateway {
        plain.push(&mut gateway.ca_file);
        if let Some(tls) = &mut gateway.tls {
            gateways.push(&mut tls.certificate);
            secrets.push(Some(&mut tls.key));
        }
    }
    for repository in config.repositories.values_mut() {
        plain.extend([&mut repository.known_hosts, &mut repository.ca_file]);
        secrets.extend([repository.token.as_mut(), repository.ssh_key.as_mut()]);
    }
    for connection in config.connections.values_mut() {
        let mut settings: Vec<&mut Setting> = connection.env.values_mut().collect();
        if let Some(cluster) = &mut connection.kubernetes {
            plain.push(&mut cluster.ca_file);
            files.extend(&mut cluster.kubeconfig);
            secrets.extend(
                [&mut cluster.token, &mut cluster.client_certificate, &mut cluster.client_key].map(Option::as_mut),
            );
            settings.extend(&mut cluster.proxy);
        }
        if let Some(cloud) = &mut connection.openstack {
            plain.push(&mut cloud.ca_file);
            let credential = cloud.application_credential.as_mut().map(|credential| &mut credential.secret);
            secrets.extend([cloud.password.as_mut(), cloud.api_key.as_mut(), credential]);
        }
        let rancher = connection.rancher.as_mut().map(|own| (&mut own.ca_file, &mut own.token));
        for (ca_file, token) in
            rancher.into_iter().chain(connection.hcp_terraform.as_mut().map(|own| (&mut own.ca_file, &mut own.token)))
        {
            plain.push(ca_file);
            secrets.push(Some(token));
        }
        secrets.extend(settings.into_iter().map(|setting| match setting {
            Setting::Secret(secret) => Some(secret),
            Setting::Plain(_) => None,
        }));
    }
    files.extend(secrets.into_iter().flatten().filter_map(|secret| match secret {
        SecretRef::File { file } => Some(file),
        SecretRef::Env { .. } => None,
    }));
    let Programs { tofu, terraform, kustomize, helm, .. } = &mut config.programs;
    let engines = config.agents.values_mut().filter_map(|agent| Some(&mut agent.container.as_mut()?.engine));
    let programs = tofu.iter_mut().chain(terraform).chain(kustomize).chain(helm).chain(engines);
    (
        plain
            .into_iter()
            .flatten()
            .chain(certificate)
            .chain(gateways)
            .chain(programs.filter(|path| path.components().count() > 1))
            .collect(),
        files,
    )
}

/// A repository's address as it may be shown or stored.
pub fn without_credentials(address: &str) -> String {
    let Some((scheme, rest)) = address.split_once("://") else { return address.to_owned() };
    match rest.rsplit_once('@') {
        // An SSH user name is part of the address; over HTTP it is often a token.
        Some((user, host)) if scheme.contains("ssh") => {
            format!("{scheme}://{}@{host}", user.split(':').next().unwrap_or(user))
        }
        Some((_, host)) if scheme != "file" => format!("{scheme}://{host}"),
        _ => address.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Config> {
        parse(text.as_bytes(), Path::new("/etc/trueup/trueup.yaml"))
    }

    #[test]
    fn reads_merges_and_anchors_paths_at_the_file() {
        let config = read(
            "\u{feff}source: {url: ../repo, token: {file: token}, interval: 2m}\nforge:\nstages: [{name: 1.10, branch: no}]\n\
             connections:\n  a: &a {kubernetes: {kubeconfig: kube}}\n  b: {<<: *a, projects: [shop]}\nlimits: {objects: 5}",
        )
        .unwrap();
        assert_eq!(config.source.url.as_deref(), Some("/etc/trueup/../repo"));
        assert_eq!((config.source.interval.as_secs(), config.limits.objects), (120, 5));
        assert_eq!((&*config.stages[0].name, &*config.stages[0].branch), ("1.10", "no"));
        assert_eq!(config.connections["b"].kubernetes.clone().unwrap().kubeconfig, Some("/etc/trueup/kube".into()));
    }

    #[test]
    fn mistakes_have_a_line_and_never_quote_a_credential() {
        for (text, code, line) in [
            ("state: x\nsource:\n  intervall: 5s", "unknown-key", 3),
            ("state: x\nconnections: {a: {openstack: {region: b}}}", "invalid-config", 2),
            (
                "connections:\n a: {openstack: {authUrl: 'https://k', username: u, password: {env: P}}}",
                "invalid-config",
                2,
            ),
            ("connections:\n a: {openstack: {username: u, apiKey: hunter2}}", "invalid-config", 2),
            ("connections:\n a: {rancher: {url: 'https://u:hunter2@r', token: {env: T}}}", "invalid-config", 2),
            ("connections:\n a: {hcpTerraform: {token: {env: T}}}", "invalid-config", 2),
            ("state: x\nagentPools: {a: [b]}", "invalid-config", 2),
            ("state: x\nagents: {a: {stages: [b]}}", "invalid-config", 2),
            ("source:\n  token: hunter2", "invalid-config", 2),
            ("access:\n  tokens: {ci: hunter2}", "invalid-config", 2),
            ("access:\n  tokens: {ci: {role: admin}}", "invalid-config", 2),
            ("access:\n  oidc: {issuer: 'https://id', clientId: a}", "invalid-config", 2),
            ("url: https://t\naccess: {oidc: {issuer: 'http://id', clientId: a}}", "invalid-config", 2),
            ("alerts:\n- {url: 'https://hooks/hunter2'}", "invalid-config", 2),
            ("state: x\nprojects: []", "invalid-config", 2),
            ("state: x\nretention: {runs: 0}", "invalid-config", 2),
            ("state: x\nsecrets:\n  db: hunter2", "invalid-config", 3),
            ("stages:\n- {name: a, branch: x}\n- {name: b, branch: x}", "invalid-config", 3),
        ] {
            let error = read(text).unwrap_err();
            assert_eq!((&*error.code, error.line), (code, Some(line)), "{error}");
            assert!(!error.to_string().contains("hunter2"));
        }
    }

    #[test]
    fn addresses_lose_their_credentials() {
        assert_eq!(without_credentials("https://u:p@ss@git.example.com/a.git"), "https://git.example.com/a.git");
        assert_eq!(without_credentials("ssh://git@example.com/a.git"), "ssh://git@example.com/a.git");
    }
}
