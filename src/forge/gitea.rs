use std::time::Duration;

use async_trait::async_trait;
use reqwest::StatusCode;
use reqwest::header::RETRY_AFTER;
use serde_json::json;

use super::{Forge, Refusal};
use crate::base::text::causes;
use crate::base::{CommitId, Diagnostic};
use crate::config::{ForgeConfig, SecretRef};
use crate::connect::read_secret;
use crate::record::CommitStatus;

pub struct Gitea {
    client: reqwest::Client,
    repository: String,
    token: SecretRef,
}

impl Gitea {
    pub fn new(client: reqwest::Client, config: &ForgeConfig, token: SecretRef) -> Self {
        let site = config.url.trim_end_matches('/').trim_end_matches("/api/v1");
        Self { client, repository: format!("{site}/api/v1/repos/{}", config.repository), token }
    }
}

#[async_trait]
impl Forge for Gitea {
    async fn post_status(&self, commit: &CommitId, context: &str, status: &CommitStatus) -> Result<(), Refusal> {
        let refused = |cause: String, help: &str| {
            Diagnostic::warning("forge", format!("cannot post a commit status: {cause}")).help(help)
        };
        let token = read_secret(&self.token).map_err(|error| Refusal::ForNow(error, None))?;
        let body = json!({"state": status.verdict, "context": context, "description": status.description});
        let request =
            self.client.post(format!("{}/statuses/{commit}", self.repository)).bearer_auth(token.expose()).json(&body);
        let response = request.send().await.map_err(|error| {
            Refusal::ForNow(
                refused(causes(&error), "check `forge.url`; the status is posted when the forge answers"),
                None,
            )
        })?;
        let code = response.status();
        if code == StatusCode::CREATED {
            return Ok(());
        }
        let pause = response
            .headers()
            .get(RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.parse().ok())
            .map(Duration::from_secs);
        if response.text().await.is_ok_and(|text| text.contains("object does not exist")) {
            return Err(Refusal::NoSuchCommit);
        }
        let help = match code.as_u16() {
            401 | 403 | 404 => "check `forge.repository`, and that the token may write to it",
            _ if code.is_redirection() => "set `forge.url` and `forge.repository` to where it redirects",
            _ => "it is tried again",
        };
        Err(Refusal::ForNow(refused(format!("{} answered {code}", self.repository), help), pause))
    }

    async fn check(&self) -> Result<String, Diagnostic> {
        let failed = |cause: String| {
            Diagnostic::error("forge", format!("cannot use {}: {cause}", self.repository))
                .help("check `forge.url` and `forge.repository`, and that the token may write to it")
        };
        let request = self.client.get(&self.repository).bearer_auth(read_secret(&self.token)?.expose());
        let response = request
            .send()
            .await
            .and_then(reqwest::Response::error_for_status)
            .map_err(|error| failed(causes(&error)))?;
        let about: serde_json::Value = response.json().await.map_err(|error| failed(causes(&error)))?;
        if about["permissions"]["push"] == true {
            Ok("the token may write".into())
        } else {
            Err(failed("the token may not write".into()))
        }
    }
}
