//! Turns log events into lines of text, for this process's terminal and for commands that wait on the socket.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use tokio::sync::broadcast;
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id};
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::registry::{LookupSpan, SpanRef};

/// A subscriber that falls further behind than this misses lines.
const BUFFERED_LINES: usize = 256;

static LOG_LINES: LazyLock<broadcast::Sender<LogLine>> = LazyLock::new(|| broadcast::Sender::new(BUFFERED_LINES));

/// One log event.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LogLine {
    /// The level in lower case, such as `info`.
    pub level: String,
    /// The event as one line, such as `prod web: applied`.
    pub text: String,
    /// The event's fields for a JSON log: `message`, and `env` and `resource` if it has them.
    #[serde(default)]
    pub fields: BTreeMap<String, String>,
}

/// Returns a receiver of every line that is logged from now on.
pub fn subscribe() -> broadcast::Receiver<LogLine> {
    LOG_LINES.subscribe()
}

/// Installs the process's logger, which passes trueup's own events up to `max_level` to `show`.
///
/// The events of libraries are dropped, because nothing has masked the secrets in them.
pub fn install(max_level: Level, show: impl Fn(&LogLine) + Send + Sync + 'static) {
    let subscriber = tracing_subscriber::registry().with(LogLayer { max_level, show });
    let _ = tracing::subscriber::set_global_default(subscriber);
}

struct LogLayer<F> {
    max_level: Level,
    show: F,
}

impl<S: Subscriber + for<'a> LookupSpan<'a>, F: Fn(&LogLine) + 'static> Layer<S> for LogLayer<F> {
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        metadata.target().starts_with(env!("CARGO_CRATE_NAME")) && *metadata.level() <= self.max_level
    }

    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let Some(span) = context.span(id) else {
            return;
        };
        let mut fields = Fields::inherited_from(span.parent());
        attributes.record(&mut fields);
        span.extensions_mut().insert(fields);
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let mut fields = Fields::inherited_from(context.event_span(event));
        event.record(&mut fields);
        let line = LogLine {
            level: event.metadata().level().as_str().to_lowercase(),
            text: fields.to_line(),
            fields: fields
                .0
                .into_iter()
                .map(|(name, value)| (name.to_owned(), value))
                .collect(),
        };
        (self.show)(&line);
        let _ = LOG_LINES.send(line);
    }
}

/// The names and values of a span's or an event's fields, after those of the spans around it. A run's span has `env`,
/// and a resource's has `resource`.
#[derive(Clone, Default)]
struct Fields(Vec<(&'static str, String)>);

impl Fields {
    fn inherited_from<'a, S: LookupSpan<'a>>(span: Option<SpanRef<'a, S>>) -> Self {
        span.and_then(|span| span.extensions().get::<Self>().cloned())
            .unwrap_or_default()
    }

    fn to_line(&self) -> String {
        let mut prefix = Vec::new();
        let mut message = "";
        for (name, value) in &self.0 {
            if *name == "message" {
                message = value;
            } else {
                prefix.push(value.as_str());
            }
        }
        let text = if prefix.is_empty() {
            message.to_owned()
        } else {
            format!("{}: {message}", prefix.join(" "))
        };
        // Control characters become spaces, so that a user's text cannot forge a second log line.
        let parts: Vec<&str> = text.split(char::is_control).filter(|part| !part.is_empty()).collect();
        parts.join(" ")
    }
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        match self.0.iter_mut().find(|(name, _)| *name == field.name()) {
            Some((_, inherited)) => *inherited = value.to_owned(),
            None => self.0.push((field.name(), value.to_owned())),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}
