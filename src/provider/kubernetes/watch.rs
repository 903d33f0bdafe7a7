//! Follows one kind's metadata: a list, and then a watch that resumes where it ended.

use std::collections::HashSet;
use std::time::Duration;

use http::StatusCode;

use super::api::{Api, parse};
use super::fields::Manager;
use super::object::{Endpoint, Key, encode};
use super::{discovery, live};
use crate::base::json::{items, text};
use crate::base::{Diagnostic, Digest, Json};
use crate::plan::Stop;
use crate::provider::{Lookout, Sighting, Watched};

/// The server ends a watch after this long, so a connection that has silently died is noticed.
const WATCH_SECONDS: u64 = 300;

/// Returns when it must start again from a list. A `Stop::Fail` is a refusal that no retry will mend.
pub async fn follow(api: &Api, watched: &Watched, lookout: &dyn Lookout) -> Result<(), Stop> {
    let Some(class) = Key::parse(&format!("{}/any", watched.class)) else { return Ok(()) };
    let Some(endpoint) = discovery::any_endpoint(api, &class.group, &class.kind).await? else {
        lookout.listed(&HashSet::new());
        return Ok(());
    };
    let collection = endpoint.collection(watched.scope.as_deref());
    let mut version = list(api, &endpoint, &collection, &class, lookout).await?;
    loop {
        let path = format!(
            "{collection}?watch=true&allowWatchBookmarks=true&timeoutSeconds={WATCH_SECONDS}&resourceVersion={}",
            encode(&version)
        );
        let (mut is_current, started) = (true, tokio::time::Instant::now());
        let on_line = |line: &[u8]| {
            let event: Json = serde_json::from_slice(line).unwrap_or_default();
            let metadata = &event["object"]["metadata"];
            match text(&event["type"]) {
                "ADDED" | "MODIFIED" => {
                    lookout.saw(&key_of(&class, metadata), Some(sighting(&class, &event["object"])))
                }
                "DELETED" => lookout.saw(&key_of(&class, metadata), None),
                "BOOKMARK" => {}
                _ => is_current = false,
            }
            text(&metadata["resourceVersion"]).clone_into(&mut version);
        };
        let status = api.stream(&path, live::ONE, Duration::from_secs(WATCH_SECONDS + 30), on_line).await?;
        refuse(status, &endpoint)?;
        if !is_current || !status.is_success() {
            return Ok(());
        }
        // A proxy that ends every watch at once must not make this a busy loop.
        tokio::time::sleep_until(started + Duration::from_secs(1)).await;
    }
}

/// Returns the version that the list is of.
async fn list(
    api: &Api,
    endpoint: &Endpoint,
    collection: &str,
    class: &Key,
    lookout: &dyn Lookout,
) -> Result<String, Stop> {
    let (mut keys, mut from) = (HashSet::new(), String::new());
    loop {
        let path = format!("{collection}?limit={}{from}", live::PAGE);
        let reply = api.send(http::Method::GET, &path, live::MANY, None).await?;
        refuse(reply.status, endpoint)?;
        let page: Json = parse(&reply, &format!("list {}", endpoint.plural))?;
        for object in items(&page["items"]) {
            let key = key_of(class, &object["metadata"]);
            lookout.saw(&key, Some(sighting(class, object)));
            keys.insert(key);
        }
        match text(&page["metadata"]["continue"]) {
            "" => {
                lookout.listed(&keys);
                return Ok(text(&page["metadata"]["resourceVersion"]).to_owned());
            }
            token => from = format!("&continue={}", encode(token)),
        }
    }
}

fn refuse(status: StatusCode, endpoint: &Endpoint) -> Result<(), Stop> {
    if !matches!(status, StatusCode::FORBIDDEN | StatusCode::METHOD_NOT_ALLOWED) {
        return Ok(());
    }
    let error = Diagnostic::error(
        "kubernetes",
        format!("cannot watch {}, so their drift is found on schedule only", endpoint.plural),
    );
    Err(Stop::Fail(error.help("grant the connection's account `list` and `watch`")))
}

fn key_of(class: &Key, metadata: &Json) -> String {
    let namespace = metadata["namespace"].as_str().map(str::to_owned);
    Key { namespace, name: text(&metadata["name"]).to_owned(), ..class.clone() }.to_string()
}

fn sighting(class: &Key, object: &Json) -> Sighting {
    let metadata = &object["metadata"];
    let revision = text(&metadata["resourceVersion"]).to_owned();
    let content = match class.kind.as_str() {
        // It has no generation, and its status changes every few seconds.
        "HorizontalPodAutoscaler" => {
            Manager::all(object).filter(|one| one.0["subresource"].is_null()).map(|one| one.0.clone()).collect()
        }
        // Their status holds an address, which is an output.
        "Ingress" | "Route" => revision.as_str().into(),
        _ => metadata.get("generation").cloned().unwrap_or(revision.as_str().into()),
    };
    let own = ["uid", "labels", "annotations", "finalizers", "deletionTimestamp"].map(|key| &metadata[key]);
    Sighting { content: Digest::of(&(content, own)), revision }
}
