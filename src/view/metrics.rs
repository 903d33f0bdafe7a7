//! Writes the daemon's metrics in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::Display;

use super::EnvView;
use crate::base::Timestamp;
use crate::model::record::State;

/// The upper bounds of the buckets for the duration of a run, in seconds.
const BUCKET_BOUNDS: [f64; 9] = [0.1, 0.5, 1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0];

const ALL_STATES: [State; 7] = [
    State::Success,
    State::Pending,
    State::InProgress,
    State::Waiting,
    State::Suspended,
    State::Held,
    State::Failed,
];

/// The results and durations of the runs that have finished since the daemon started.
#[derive(Clone, Default)]
pub struct RunCounts {
    /// The number of runs, by the kind of run and the state in which it ended.
    results: BTreeMap<(&'static str, State), u64>,
    /// The durations, by the kind of run.
    durations: BTreeMap<&'static str, Histogram>,
}

impl RunCounts {
    pub fn add_run(&mut self, kind: &'static str, state: State, seconds: f64) {
        *self.results.entry((kind, state)).or_default() += 1;
        self.durations.entry(kind).or_default().observe(seconds);
    }
}

#[derive(Clone, Default)]
struct Histogram {
    /// For each of `BUCKET_BOUNDS`, the number of runs that took at most that long.
    buckets: [u64; BUCKET_BOUNDS.len()],
    count: u64,
    total_seconds: f64,
}

impl Histogram {
    fn observe(&mut self, seconds: f64) {
        for (bucket, bound) in self.buckets.iter_mut().zip(BUCKET_BOUNDS) {
            if seconds <= bound {
                *bucket += 1;
            }
        }
        self.count += 1;
        self.total_seconds += seconds;
    }
}

/// The values of all metrics at one moment.
pub struct MetricsSnapshot {
    /// Each environment, with the number of seconds for which it has been behind Git.
    pub environments: Vec<(EnvView, f64)>,
    pub counts: RunCounts,
    /// When the repository was last fetched.
    pub fetched: Option<Timestamp>,
    pub is_fetch_failing: bool,
    /// The number of errors in the stages' commits.
    pub errors: usize,
    /// The number of requests that the forge still allows, and its limit.
    pub forge_quota: Option<(u64, u64)>,
    /// The number of statuses and comments that have not been posted to the forge yet.
    pub unposted: usize,
    pub is_forge_failing: bool,
    pub is_config_valid: bool,
    pub is_store_writable: bool,
}

/// Returns the body of the `/metrics` response.
pub fn metrics_text(snapshot: &MetricsSnapshot) -> String {
    let mut writer = MetricsWriter::default();
    writer.begin_family("build_info", "gauge", "The release that is running.");
    writer.sample(&[("version", env!("CARGO_PKG_VERSION"))], 1);
    write_environments(&mut writer, &snapshot.environments);
    write_runs(&mut writer, &snapshot.counts);
    write_daemon_health(&mut writer, snapshot);
    writer.text
}

fn write_environments(writer: &mut MetricsWriter, environments: &[(EnvView, f64)]) {
    writer.begin_family("environments", "gauge", "Environments in each state.");
    for state in ALL_STATES {
        let number = environments.iter().filter(|(env, _)| env.state == state).count();
        writer.sample(&[("state", &state.to_string())], number);
    }

    writer.begin_family(
        "environment_state",
        "gauge",
        "1 for the state that an environment is in.",
    );
    for (env, _) in environments {
        let [project, name, stage] = labels_of(env);
        writer.sample(&[project, name, stage, ("state", &env.state.to_string())], 1);
    }

    writer.begin_family(
        "environment_health",
        "gauge",
        "1 for the health that an environment is in.",
    );
    for (env, _) in environments {
        let [project, name, stage] = labels_of(env);
        let health = env.health.unwrap_or_default().to_string();
        writer.sample(&[project, name, stage, ("health", &health)], 1);
    }

    writer.begin_family(
        "environment_degraded",
        "gauge",
        "Whether a resource is degraded, apart from those with `wait: false`.",
    );
    for (env, _) in environments {
        writer.sample(&labels_of(env), u8::from(env.is_degraded()));
    }

    writer.begin_family("environment_drifted", "gauge", "Whether the last check found drift.");
    for (env, _) in environments {
        writer.sample(&labels_of(env), u8::from(env.drifted));
    }

    writer.begin_family(
        "sync_lag_seconds",
        "gauge",
        "How long the environment has been behind Git, or 0 if it is not.",
    );
    for (env, lag_seconds) in environments {
        writer.sample(&labels_of(env), lag_seconds);
    }
}

fn labels_of(env: &EnvView) -> [(&str, &str); 3] {
    [
        ("project", &env.project),
        ("environment", &env.name),
        ("stage", &env.stage),
    ]
}

fn write_runs(writer: &mut MetricsWriter, counts: &RunCounts) {
    writer.begin_family(
        "runs_total",
        "counter",
        "Syncs and drift checks, by the state that each left.",
    );
    for ((kind, state), number) in &counts.results {
        writer.sample(&[("kind", kind), ("state", &state.to_string())], number);
    }

    writer.begin_family(
        "run_duration_seconds",
        "histogram",
        "How long syncs and drift checks took.",
    );
    for (kind, histogram) in &counts.durations {
        for (bound, number) in BUCKET_BOUNDS.iter().zip(histogram.buckets) {
            writer.suffixed_sample("_bucket", &[("kind", kind), ("le", &bound.to_string())], number);
        }
        writer.suffixed_sample("_bucket", &[("kind", kind), ("le", "+Inf")], histogram.count);
        writer.suffixed_sample("_sum", &[("kind", kind)], histogram.total_seconds);
        writer.suffixed_sample("_count", &[("kind", kind)], histogram.count);
    }
}

fn write_daemon_health(writer: &mut MetricsWriter, snapshot: &MetricsSnapshot) {
    if let Some(fetched) = snapshot.fetched {
        writer.gauge(
            "last_fetch_timestamp_seconds",
            "When the repository was last fetched.",
            fetched.timestamp(),
        );
    }
    writer.gauge(
        "fetch_failing",
        "Whether the last fetch failed.",
        u8::from(snapshot.is_fetch_failing),
    );
    writer.gauge("repository_errors", "Errors in the stages' commits.", snapshot.errors);
    if let Some((remaining, limit)) = snapshot.forge_quota {
        writer.gauge(
            "forge_quota_remaining",
            "Requests that the forge still allows, if it says.",
            remaining,
        );
        writer.gauge(
            "forge_quota_limit",
            "Requests that the forge allows in each period, if it says.",
            limit,
        );
    }
    writer.gauge(
        "forge_failing",
        "Whether the forge refuses trueup's requests, or does not answer.",
        u8::from(snapshot.is_forge_failing),
    );
    writer.gauge(
        "forge_unposted",
        "Statuses and comments that the forge does not have yet.",
        snapshot.unposted,
    );
    writer.gauge(
        "config_valid",
        "Whether the config file, as it is now, could be read.",
        u8::from(snapshot.is_config_valid),
    );
    writer.gauge(
        "store_writable",
        "Whether every write to the state folder has succeeded.",
        u8::from(snapshot.is_store_writable),
    );
}

/// Builds the text, one metric family after another.
#[derive(Default)]
struct MetricsWriter {
    text: String,
    /// The name of the family that samples are added to.
    family: &'static str,
}

impl MetricsWriter {
    fn begin_family(&mut self, name: &'static str, metric_type: &str, help: &str) {
        self.family = name;
        self.text += &format!("# HELP trueup_{name} {help}\n# TYPE trueup_{name} {metric_type}\n");
    }

    fn sample(&mut self, labels: &[(&str, &str)], value: impl Display) {
        self.suffixed_sample("", labels, value);
    }

    fn suffixed_sample(&mut self, suffix: &str, labels: &[(&str, &str)], value: impl Display) {
        self.text += &format!("trueup_{}{suffix}{} {value}\n", self.family, format_labels(labels));
    }

    /// Writes a whole family that has a single sample and no labels.
    fn gauge(&mut self, name: &'static str, help: &str, value: impl Display) {
        self.begin_family(name, "gauge", help);
        self.sample(&[], value);
    }
}

fn format_labels(labels: &[(&str, &str)]) -> String {
    if labels.is_empty() {
        return String::new();
    }
    let escape = |value: &str| value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    let pairs: Vec<String> = labels
        .iter()
        .map(|(name, value)| format!("{name}=\"{}\"", escape(value)))
        .collect();
    format!("{{{}}}", pairs.join(","))
}
