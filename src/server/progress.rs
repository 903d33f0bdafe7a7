//! Log events as lines, for this process's terminal and for commands that wait on the socket.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use tokio::sync::broadcast;
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::{Context, SubscriberExt};

static LINES: LazyLock<broadcast::Sender<Line>> = LazyLock::new(|| broadcast::Sender::new(256));

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Line {
    pub level: String,
    pub text: String,
    /// The same, in parts: `message`, and `env` and `resource` where it has them.
    #[serde(default)]
    pub fields: BTreeMap<String, String>,
}

pub fn subscribe() -> broadcast::Receiver<Line> {
    LINES.subscribe()
}

/// Sends our own events to `show`. Libraries' events are dropped, since nothing has masked them.
pub fn install(level: Level, show: impl Fn(&Line) + Send + Sync + 'static) {
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(Lines { level, show }));
}

struct Lines<F> {
    level: Level,
    show: F,
}

impl<S: Subscriber, F: Fn(&Line) + 'static> Layer<S> for Lines<F> {
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        metadata.target().starts_with(env!("CARGO_CRATE_NAME")) && *metadata.level() <= self.level
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        let message = fields.named.get("message").cloned().unwrap_or_default();
        let text = if fields.subject.is_empty() { message } else { format!("{}: {message}", fields.subject.join(" ")) };
        // One event is one line, whatever a user's text holds.
        let text = text.split(char::is_control).filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ");
        let line = Line { level: event.metadata().level().as_str().to_lowercase(), text, fields: fields.named };
        (self.show)(&line);
        let _ = LINES.send(line);
    }
}

#[derive(Default)]
struct Fields {
    subject: Vec<String>,
    named: BTreeMap<String, String>,
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.subject.extend((field.name() != "message").then(|| value.to_owned()));
        self.named.insert(field.name().to_owned(), value.to_owned());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}
