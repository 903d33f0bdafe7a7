//! Builds the request body for each format of webhook.

use serde_json::json;

use super::problems::Alert;
use crate::base::text::clip;
use crate::base::{EnvId, Json};
use crate::model::config::{AlertEvent, AlertFormat};

const MAX_SLACK_ALERTS: usize = 20;
const MAX_SLACK_MESSAGE_CHARS: usize = 300;

pub fn request_body(format: AlertFormat, alerts: &[Alert]) -> Json {
    match format {
        AlertFormat::Json => json!({"alerts": alerts}),
        AlertFormat::Slack => json!({"text": slack_text(alerts), "unfurl_links": false}),
    }
}

fn slack_text(alerts: &[Alert]) -> String {
    let mut lines: Vec<String> = alerts.iter().take(MAX_SLACK_ALERTS).map(slack_line).collect();
    if alerts.len() > MAX_SLACK_ALERTS {
        lines.push(format!("and {} more", alerts.len() - MAX_SLACK_ALERTS));
    }
    lines.join("\n")
}

fn slack_line(alert: &Alert) -> String {
    let subject = match (&alert.project, &alert.environment) {
        (Some(project), Some(name)) => code_span(&EnvId::new(project, name).to_string()),
        _ => "The repository".to_owned(),
    };
    let event = match alert.event {
        AlertEvent::Failed => "has failed",
        AlertEvent::Waiting => "waits for approval",
        AlertEvent::Drifted => "has drifted",
        AlertEvent::Degraded => "is degraded",
        AlertEvent::Recovered => "has recovered",
    };
    let message = code_span(&clip(&alert.message, MAX_SLACK_MESSAGE_CHARS));
    let link = match &alert.url {
        Some(url) => format!(" <{}|Open>", escape(url)),
        None => String::new(),
    };
    format!("{subject} {event}: {message}{link}")
}

/// Formats text as one line of inline code, so that Slack treats none of it as markup, a link or a mention.
fn code_span(text: &str) -> String {
    let one_line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    format!("`{}`", escape(&one_line).replace('`', "'"))
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slack_message_escapes_mentions_and_lists_at_most_twenty_alerts() {
        let alert = Alert {
            ends_outage: false,
            event: AlertEvent::Failed,
            project: Some("shop".into()),
            environment: Some("prod".into()),
            stage: None,
            message: "` <!channel>\n*x* &".into(),
            commit: None,
            url: None,
        };
        let body = request_body(AlertFormat::Slack, &vec![alert; 25]);
        let lines: Vec<&str> = body["text"].as_str().unwrap().lines().collect();
        assert_eq!(lines[0], "`shop/prod` has failed: `' &lt;!channel&gt; *x* &amp;`");
        assert_eq!(lines[20..], ["and 5 more"]);
    }
}
