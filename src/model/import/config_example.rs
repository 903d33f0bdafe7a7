//! Writes the config file that an import leaves for the user to fill in.

use std::collections::{BTreeMap, BTreeSet};

use super::output::valid_name;
use super::{Draft, Origin};
use crate::base::yaml::{inline, quote};
use crate::model::config::without_credentials;

pub fn text(origin: &Origin, drafts: &[Draft], secrets: &BTreeSet<String>) -> String {
    let url = without_credentials(
        origin
            .url
            .as_deref()
            .unwrap_or("https://git.example.com/acme/config.git"),
    );
    let mut out = format!(
        "\
# Copy this file out of the repository, fill it in, and try it with `trueup check --config FILE`.
source:
  url: {}
  # token: {{env: GIT_TOKEN}}
",
        quote(&url)
    );
    out += &section("connections", &connections(drafts));
    out += &section("repositories", &repositories(drafts));
    let secrets: Vec<String> = secrets
        .iter()
        .map(|name| format!("{}: {{env: {}}}", quote(name), quote(name)))
        .collect();
    out += &section("secrets", &secrets);
    if drafts.iter().any(|draft| draft.notes.needs_sops_keys) {
        out += "# For KMS, Vault or PGP keys, use `sops.keys`.\nsops:\n  ageKeys: [{file: age.key}]\n";
    }
    out
}

fn section(key: &str, lines: &[String]) -> String {
    if lines.is_empty() {
        return String::new();
    }
    format!("{key}:\n  {}\n", lines.join("\n  "))
}

fn connections(drafts: &[Draft]) -> Vec<String> {
    let mut by_name = BTreeMap::new();
    for draft in drafts {
        let Some(target) = &draft.target else {
            by_name
                .entry("default".to_owned())
                .or_insert("{env: {}} # Put the cloud's credentials here.".to_owned());
            continue;
        };
        let name = valid_name(&target.connection);
        let impersonate = match &target.impersonate {
            Some(user) => format!(", impersonate: {{\"*\": {{user: {}}}}}", inline(&user.as_str().into())),
            None => String::new(),
        };
        let kubeconfig = format!("{}.kubeconfig", valid_name(&target.name));
        by_name.insert(
            name,
            format!("{{kubernetes: {{kubeconfig: {kubeconfig}{impersonate}}}}}"),
        );
    }
    by_name
        .iter()
        .map(|(name, settings)| format!("{}: {settings}", quote(name)))
        .collect()
}

fn repositories(drafts: &[Draft]) -> Vec<String> {
    let resources = drafts.iter().flat_map(|draft| &draft.resources);
    let remotes = resources.filter_map(|resource| resource.folder.as_ref()?.remote.as_ref());
    let urls: BTreeSet<&str> = remotes.map(|remote| remote.url.as_str()).collect();
    let line = |url: &str| {
        format!(
            "{}: {{}} # Add `token` or `sshKey`, if it needs one.",
            inline(&url.into())
        )
    };
    urls.into_iter().map(line).collect()
}
