//! What each kind of webhook is sent.

use serde_json::json;

use super::news::Alert;
use crate::base::text::clip;
use crate::base::{EnvId, Json};
use crate::config::{AlertEvent, AlertFormat};

const LINES_SHOWN: usize = 20;
const MESSAGE_CHARS: usize = 300;

pub fn body(format: AlertFormat, alerts: &[Alert]) -> Json {
    match format {
        AlertFormat::Json => json!({"alerts": alerts}),
        AlertFormat::Slack => {
            let more = alerts.len().checked_sub(LINES_SHOWN + 1).map(|more| format!("and {} more", more + 1));
            let lines: Vec<String> = alerts.iter().take(LINES_SHOWN).map(slack_line).chain(more).collect();
            json!({"text": lines.join("\n"), "unfurl_links": false})
        }
    }
}

fn slack_line(alert: &Alert) -> String {
    let id = alert.project.as_ref().zip(alert.environment.as_ref()).map(|(project, name)| EnvId::new(project, name));
    let what = match alert.event {
        AlertEvent::Failed => "has failed",
        AlertEvent::Waiting => "waits for approval",
        AlertEvent::Drifted => "has drifted",
        AlertEvent::Recovered => "has recovered",
    };
    let link = alert.url.as_ref().map(|url| format!(" <{}|Open>", escaped(url))).unwrap_or_default();
    let subject = id.map_or("The repository".into(), |id| code(&id.to_string()));
    format!("{subject} {what}: {}{link}", code(&clip(&alert.message, MESSAGE_CHARS)))
}

/// Nothing in it is markup, a link or a mention.
fn code(text: &str) -> String {
    format!("`{}`", escaped(&text.split_whitespace().collect::<Vec<_>>().join(" ")).replace('`', "'"))
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_mentions_nobody_and_a_flood_is_cut() {
        let alert = Alert {
            event: AlertEvent::Failed,
            project: Some("shop".into()),
            environment: Some("prod".into()),
            stage: None,
            message: "` <!channel>\n*x* &".into(),
            commit: None,
            url: None,
        };
        let text = body(AlertFormat::Slack, &vec![alert; 25])["text"].as_str().unwrap().to_owned();
        let lines: Vec<&str> = text.lines().collect();
        assert_eq!(lines[0], "`shop/prod` has failed: `' &lt;!channel&gt; *x* &amp;`");
        assert_eq!(lines[20..], ["and 5 more"]);
    }
}
