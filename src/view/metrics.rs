//! Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::Display;

use super::EnvView;
use crate::base::Timestamp;
use crate::record::State;

const BUCKETS: [f64; 9] = [0.1, 0.5, 1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0];
const STATES: [State; 7] =
    [State::Success, State::Pending, State::InProgress, State::Waiting, State::Suspended, State::Held, State::Failed];

#[derive(Clone, Default)]
pub struct Counts {
    ended: BTreeMap<(&'static str, State), u64>,
    /// By kind: how many took at most each bucket's time, how many in all, and their seconds.
    durations: BTreeMap<&'static str, ([u64; BUCKETS.len()], u64, f64)>,
}

pub struct Readings {
    /// Each with the seconds for which it has been behind Git.
    pub environments: Vec<(EnvView, f64)>,
    pub counts: Counts,
    pub fetched: Option<Timestamp>,
    pub is_fetch_failing: bool,
    pub errors: usize,
    /// The requests that are left, and the limit.
    pub forge_quota: Option<(u64, u64)>,
    pub unposted: usize,
    pub is_config_valid: bool,
    pub is_store_writable: bool,
}

impl Counts {
    pub fn add_run(&mut self, kind: &'static str, state: State, seconds: f64) {
        *self.ended.entry((kind, state)).or_default() += 1;
        let (buckets, count, sum) = self.durations.entry(kind).or_default();
        buckets.iter_mut().zip(BUCKETS).for_each(|(within, bound)| *within += u64::from(seconds <= bound));
        (*count, *sum) = (*count + 1, *sum + seconds);
    }
}

#[derive(Default)]
struct Page {
    text: String,
    name: &'static str,
}

impl Page {
    fn family(&mut self, name: &'static str, kind: &str, help: &str) -> &mut Self {
        self.name = name;
        self.text += &format!("# HELP trueup_{name} {help}\n# TYPE trueup_{name} {kind}\n");
        self
    }

    fn sample(&mut self, suffix: &str, labels: &[(&str, &str)], value: impl Display) {
        let escaped = |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        let labels: Vec<String> = labels.iter().map(|(name, text)| format!("{name}=\"{}\"", escaped(text))).collect();
        let labels = if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
        self.text += &format!("trueup_{}{suffix}{labels} {value}\n", self.name);
    }

    fn gauge(&mut self, name: &'static str, help: &str, value: Option<impl Display>) {
        value.into_iter().for_each(|value| self.family(name, "gauge", help).sample("", &[], value));
    }
}

pub fn metrics_text(readings: &Readings) -> String {
    let mut page = Page::default();
    let version = [("version", env!("CARGO_PKG_VERSION"))];
    page.family("build_info", "gauge", "The release that is running.").sample("", &version, 1);
    environments(&mut page, &readings.environments);
    runs(&mut page, &readings.counts);
    let (flag, fetched) = (|holds: bool| Some(u8::from(holds)), readings.fetched.map(|at| at.timestamp()));
    page.gauge("last_fetch_timestamp_seconds", "When the repository was last fetched.", fetched);
    page.gauge("fetch_failing", "Whether the last fetch failed.", flag(readings.is_fetch_failing));
    page.gauge("repository_errors", "Errors in the stages' commits.", Some(readings.errors));
    let (remaining, limit) = readings.forge_quota.unzip();
    page.gauge("forge_quota_remaining", "Requests that the forge still allows, if it says.", remaining);
    page.gauge("forge_quota_limit", "Requests that the forge allows in each period, if it says.", limit);
    page.gauge("forge_unposted", "Statuses and comments that the forge does not have yet.", Some(readings.unposted));
    page.gauge(
        "config_valid",
        "Whether the operator's file, as it is now, could be read.",
        flag(readings.is_config_valid),
    );
    page.gauge(
        "store_writable",
        "Whether every write to the state folder has succeeded.",
        flag(readings.is_store_writable),
    );
    page.text
}

fn environments(page: &mut Page, all: &[(EnvView, f64)]) {
    fn names(env: &EnvView) -> [(&str, &str); 3] {
        [("project", &env.project), ("environment", &env.name), ("stage", &env.stage)]
    }
    page.family("environments", "gauge", "Environments in each state.");
    for state in STATES {
        page.sample("", &[("state", &state.to_string())], all.iter().filter(|(env, _)| env.state == state).count());
    }
    page.family("environment_state", "gauge", "1 for the state that an environment is in.");
    for (env, _) in all {
        page.sample("", &[&names(env)[..], &[("state", &env.state.to_string())]].concat(), 1);
    }
    page.family("environment_drifted", "gauge", "Whether the last check found drift.");
    all.iter().for_each(|(env, _)| page.sample("", &names(env), u8::from(env.drifted)));
    page.family("sync_lag_seconds", "gauge", "How long ago a change that it has not reached was read; else 0.");
    all.iter().for_each(|(env, lag)| page.sample("", &names(env), lag));
}

fn runs(page: &mut Page, counts: &Counts) {
    page.family("runs_total", "counter", "Syncs and drift checks, by the state that each left.");
    for ((kind, state), count) in &counts.ended {
        page.sample("", &[("kind", kind), ("state", &state.to_string())], count);
    }
    page.family("run_duration_seconds", "histogram", "How long syncs and drift checks took.");
    for (kind, (buckets, count, sum)) in &counts.durations {
        let bounds = BUCKETS.iter().map(f64::to_string).zip(buckets).chain([("+Inf".to_owned(), count)]);
        bounds.for_each(|(bound, within)| page.sample("_bucket", &[("kind", kind), ("le", &bound)], within));
        page.sample("_sum", &[("kind", kind)], sum);
        page.sample("_count", &[("kind", kind)], count);
    }
}
