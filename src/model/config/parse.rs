//! Parses the config file, and gives each error a line in it.

use std::path::Path;

use super::Config;
use super::check::check;
use super::paths::resolve_relative_paths;
use crate::base::text::nearest;
use crate::base::yaml::{self, Content, Node, Style};
use crate::base::{Code, Diagnostic, Limits, Position, Result};

/// Parses and checks the config file. Relative paths in it start from its folder.
pub fn parse(bytes: &[u8], file: &Path) -> Result<Config> {
    let mut config = parse_and_check(bytes).map_err(|mut error| {
        error.file = Some(file.display().to_string());
        error
    })?;
    resolve_relative_paths(&mut config, file.parent().unwrap_or(Path::new("")));
    Ok(config)
}

fn parse_and_check(bytes: &[u8]) -> Result<Config> {
    // trueup's own parser goes first, because it finds duplicate keys, expands merge keys and has plainer messages.
    let documents = yaml::parse(&yaml::decode(bytes)?, &Limits::default())?;
    let mut documents = documents.iter().filter(|node| !node.is_null());
    let Some(root) = documents.next() else {
        return Ok(Config::default());
    };
    if let Some(second) = documents.next() {
        let error = Diagnostic::error(Code::InvalidConfig, "the file has a second document");
        return Err(error.help("merge the two").position(second.at));
    }
    let mut flattened = Flattened::default();
    flattened.write(root);
    let config = serde_yaml::from_str(&flattened.text).map_err(|error| flattened.explain(&error))?;
    check(&config).map_err(|mistake| mistake.error.position(root.locate(&mistake.pointer)))?;
    Ok(config)
}

/// The config file written out again for serde_yaml, with aliases and merges expanded, which serde_yaml does not do.
///
/// Each node has a line of its own, so the line of an error tells which node it is about.
#[derive(Default)]
struct Flattened {
    text: String,
    /// For each line of `text`, the place in the config file that it came from.
    origins: Vec<Position>,
}

impl Flattened {
    fn write(&mut self, node: &Node) {
        match &node.content {
            Content::Scalar(scalar) => {
                if scalar.style == Style::Plain && scalar.text.chars().all(char::is_alphanumeric) {
                    self.write_line(&scalar.text, node.at);
                } else {
                    self.write_line(&yaml::inline(&scalar.text.as_str().into()), node.at);
                }
            }
            Content::List(items) => {
                self.write_line("[", node.at);
                for item in items {
                    self.write(item);
                    self.write_line(",", item.at);
                }
                self.write_line("]", node.at);
            }
            Content::Map(entries) => {
                self.write_line("{", node.at);
                for (key, value) in entries.iter().filter(|(_, value)| !value.is_null()) {
                    self.write_line(&format!("{}:", yaml::inline(&key.text().into())), key.at);
                    self.write(value);
                    self.write_line(",", value.at);
                }
                self.write_line("}", node.at);
            }
        }
    }

    fn write_line(&mut self, line: &str, origin: Position) {
        self.text.extend([" ", line, "\n"]);
        self.origins.push(origin);
    }

    /// Turns an error about the flattened text into a diagnostic about the config file.
    fn explain(&self, error: &serde_yaml::Error) -> Diagnostic {
        let diagnostic = diagnostic_for(&safe_message(error));
        match error
            .location()
            .and_then(|at| self.origins.get(at.line().saturating_sub(1)))
        {
            Some(origin) => diagnostic.position(*origin),
            None => diagnostic,
        }
    }
}

/// Returns serde's message without its line number, and without the string that it quotes, which may be a pasted
/// credential.
fn safe_message(error: &serde_yaml::Error) -> String {
    let full = error.to_string();
    let message = match full.rsplit_once(" at line ") {
        Some((message, _)) => message,
        None => &full,
    };
    let Some((before, rest)) = message.split_once("string \"") else {
        return message.to_owned();
    };
    let (_, after) = rest.rsplit_once('"').unwrap_or_default();
    format!("{before}text{after}")
}

fn diagnostic_for(message: &str) -> Diagnostic {
    // For an unknown field, serde puts that field in backticks first, and then each field that it expected.
    let in_backticks: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
    match in_backticks.split_first() {
        Some((key, known)) if message.contains("unknown field") => {
            let help = match nearest(key, known.iter().copied()) {
                Some(near) => format!("did you mean `{near}`?"),
                None => format!("the keys here are: {}", known.join(", ")),
            };
            Diagnostic::error(Code::UnknownKey, format!("unknown key `{key}`")).help(help)
        }
        _ => Diagnostic::error(Code::InvalidConfig, message).help("see docs/configuration.md"),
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
        assert_eq!(
            config.connections["b"].kubernetes.clone().unwrap().kubeconfig,
            Some("/etc/trueup/kube".into())
        );
    }

    #[test]
    fn mistakes_have_a_line_and_never_quote_a_credential() {
        for (text, code, line) in [
            ("state: x\nsource:\n  intervall: 5s", "unknown-key", 3),
            (
                "state: x\nconnections: {a: {openstack: {region: b}}}",
                "invalid-config",
                2,
            ),
            (
                "connections:\n a: {openstack: {authUrl: 'https://k', username: u, password: {env: P}}}",
                "invalid-config",
                2,
            ),
            (
                "connections:\n a: {openstack: {username: u, apiKey: hunter2}}",
                "invalid-config",
                2,
            ),
            (
                "connections:\n a: {rancher: {url: 'https://u:hunter2@r', token: {env: T}}}",
                "invalid-config",
                2,
            ),
            (
                "connections:\n a: {hcpTerraform: {token: {env: T}}}",
                "invalid-config",
                2,
            ),
            ("state: x\nagentPools: {a: [b]}", "invalid-config", 2),
            ("state: x\nagents: {a: {stages: [b]}}", "invalid-config", 2),
            ("source:\n  token: hunter2", "invalid-config", 2),
            ("access:\n  tokens: {ci: hunter2}", "invalid-config", 2),
            ("access:\n  tokens: {ci: {role: admin}}", "invalid-config", 2),
            (
                "access:\n  oidc: {issuer: 'https://id', clientId: a}",
                "invalid-config",
                2,
            ),
            (
                "url: https://t\naccess: {oidc: {issuer: 'http://id', clientId: a}}",
                "invalid-config",
                2,
            ),
            ("alerts:\n- {url: 'https://hooks/hunter2'}", "invalid-config", 2),
            ("state: x\nprojects: []", "invalid-config", 2),
            ("state: x\nretention: {runs: 0}", "invalid-config", 2),
            ("state: x\nsecrets:\n  db: hunter2", "invalid-config", 3),
            (
                "stages:\n- {name: a, branch: x}\n- {name: b, branch: x}",
                "invalid-config",
                3,
            ),
        ] {
            let error = read(text).unwrap_err();
            assert_eq!((&*error.code.to_string(), error.line), (code, Some(line)), "{error}");
            assert!(!error.to_string().contains("hunter2"));
        }
    }
}
