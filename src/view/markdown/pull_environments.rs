//! Writes the part of a comment that tells where a pull request runs.

use std::collections::BTreeSet;

use url::Url;

use super::escape::code;
use super::{FRAME_BYTES, section};
use crate::base::json::{entries, text};
use crate::model::record::State;
use crate::view::EnvView;

/// What takes the place of that part once the pull request is closed.
pub const ENVIRONMENTS_ENDED: &str =
    "**This pull request is closed, so trueup removes any environment that it had.**\n\n";

const MAX_ADDRESSES: usize = 5;

pub struct PullEnvironment<'a> {
    pub view: EnvView,
    /// The address that the Environment's annotation gives.
    pub declared_url: Option<&'a str>,
    /// The environment's view on trueup's page.
    pub page_url: Option<String>,
}

/// Lists a pull request's environments with their addresses, and why its newest commit is not deployed.
pub fn pull_environments_text(environments: &[PullEnvironment<'_>], waits: &BTreeSet<&str>) -> String {
    let waits = waits
        .iter()
        .map(|reason| format!("- The newest commit is not deployed: {reason}.\n"));
    section(
        "**Environment of this pull request**\n\n",
        environments.iter().map(row).chain(waits),
        FRAME_BYTES / 3,
    )
}

fn row(environment: &PullEnvironment<'_>) -> String {
    let view = &environment.view;
    let mut name = code(&view.id().to_string());
    if let Some(page) = &environment.page_url {
        name = format!("[{name}]({page})");
    }
    let state = match view.state {
        State::Success if view.removed => "has been removed".to_owned(),
        _ if view.removed && !view.state.is_blocked() => "is being removed".to_owned(),
        State::Success if view.is_degraded() => format!("is degraded: {}", code(&view.health_message)),
        State::Success => match addresses(environment).join(", ") {
            links if links.is_empty() => "is running".to_owned(),
            links => format!("is running at {links}"),
        },
        State::Pending | State::InProgress => "is being deployed".to_owned(),
        State::Failed => format!("has failed: {}", code(&view.message)),
        state => format!("is {state}: {}", code(&view.message)),
    };
    format!("- {name} {state}\n")
}

/// Returns links to the declared address, or else to those of the environment's Ingresses, Routes and `url` outputs.
fn addresses(environment: &PullEnvironment<'_>) -> Vec<String> {
    let mut found: Vec<String> = Vec::from_iter(environment.declared_url.map(str::to_owned));
    for resource in environment
        .view
        .resources
        .iter()
        .filter(|_| environment.declared_url.is_none())
    {
        for (name, output) in &resource.outputs {
            match name.as_str() {
                "url" => found.push(text(output).to_owned()),
                "routes" => found.extend(entries(output).map(|(_, url)| text(url).to_owned())),
                "ingresses" => found.extend(entries(output).map(|(_, host)| format!("http://{}", text(host)))),
                _ => {}
            }
        }
    }
    // The pull request's author chooses these texts. Parsing one encodes whatever could end the link.
    let urls = found.iter().filter_map(|address| Url::parse(address).ok());
    let links: BTreeSet<String> = urls
        .filter(|url| matches!(url.scheme(), "http" | "https") && url.username().is_empty() && url.password().is_none())
        .map(|url| format!("<{url}>"))
        .collect();
    links.into_iter().take(MAX_ADDRESSES).collect()
}
