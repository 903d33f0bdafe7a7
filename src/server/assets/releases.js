// This module is the releases view. It shows a table for each promotion pipeline, with a row for each release and a
// column for each wave of environments.

/** @import {Appearance} from "./conditions.js" */
/** @import {Pipeline, Release, PipelineEnvironment, Step, StepState, View} from "./types.js" */
import { envHref, searchMatcher } from "./address.js";
import { get } from "./api.js";
import { h } from "./dom.js";
import {
  truncate,
  pluralize,
  formatNumber,
  duration,
  exactTime,
  fullName,
  groupBy,
  parseName,
  shortName,
} from "./format.js";
import { icon } from "./icons.js";
import { emptyState, envName, heading, paginated, panel, messageText, searchBox } from "./parts.js";

/**
 * Each state of a step has an appearance. The keys are ordered from the most urgent to the least.
 * @type {Record<StepState, Appearance>}
 */
const STEPS = {
  failed: { label: "Failed", icon: "cross", tone: "bad" },
  waiting: { label: "Waiting", icon: "clock", tone: "busy" },
  pending: { label: "Pending", icon: "dots", tone: "busy" },
  running: { label: "Running", icon: "check", tone: "good" },
  past: { label: "Ran", icon: "tick", tone: "quiet" },
};
const ORDER = Object.keys(STEPS);
const MAX_STEPS_PER_CELL = 3;

/**
 * Creates the releases view.
 * @returns {View}
 */
export function releasesView() {
  return {
    title: "Releases",
    async load() {
      const { pipelines = [] } = await get("releases");
      return () => [
        heading("Releases", pipelines.length > 0 && searchBox("Pipeline or environment")),
        pipelineList(pipelines),
      ];
    },
  };
}

/** @param {Pipeline[]} pipelines */
function pipelineList(pipelines) {
  if (pipelines.length === 0) {
    return emptyState(
      "No two environments share a release.",
      messageText("Those that share a template, or follow each other by `promotion.after`, appear here."),
    );
  }
  const matches = searchMatcher();
  const found = pipelines.filter(({ name, environments }) => matches(name, ...environments.map(fullName)));
  if (found.length === 0) return emptyState("No pipeline matches.");
  return paginated("pipelines", found, 6, (shown) => shown.map(pipelinePanel));
}

/**
 * Groups environments into waves. The environments of a wave share a stage, and a release reaches them side by side.
 * @param {PipelineEnvironment[]} environments The environments must be in promotion order.
 */
function wavesOf(environments) {
  /** @type {Map<string, number>} */
  const depths = new Map();
  for (const env of environments) {
    const earlierDepths = (env.after ?? []).map((name) => depths.get(fullName(parseName(name))) ?? -1);
    depths.set(fullName(env), Math.max(-1, ...earlierDepths) + 1);
  }
  const waves = groupBy(environments, (env) => `${depths.get(fullName(env))} ${env.stage}`);
  return [...waves.values()];
}

/** @param {PipelineEnvironment[]} wave */
function waveName(wave) {
  const names = [...new Set(wave.map(({ name }) => name.split("@")[0]))];
  return names.length > 2 ? `${names[0]} and ${formatNumber(names.length - 1)} more` : names.join(", ");
}

/** @param {Pipeline} pipeline */
function pipelinePanel({ name, environments, releases = [] }) {
  const waves = wavesOf(environments);
  const key = fullName(environments[0]);
  const hasStages = environments.some(({ stage }) => stage !== environments[0].stage);
  const heads = waves.map((wave) => h("th", { scope: "col" }, h("b", {}, hasStages ? wave[0].stage : waveName(wave))));
  /** @param {Release[]} shown */
  const releaseTable = (shown) => {
    const head = h("thead", {}, h("tr", {}, h("th", { scope: "col" }, "Release"), heads));
    const rows = shown.map((release) => releaseRow(release, waves));
    return h("div.sideways", {}, h("table.pipeline", {}, head, h("tbody", {}, rows)));
  };
  return panel(
    {
      key,
      title: shortName(parseName(name)),
      tools: h("span.muted", {}, pluralize(environments.length, "environment")),
    },
    releases.length === 0
      ? emptyState("No release has run yet.")
      : paginated(`releases ${key}`, releases, 5, releaseTable),
  );
}

/**
 * Shows how far one release has come in each wave.
 * @param {Release} release
 * @param {PipelineEnvironment[][]} waves
 */
function releaseRow({ id, label, steps }, waves) {
  const byEnv = new Map(steps.map((step) => [fullName(step), step]));
  const stepsByWave = waves.map((wave) => wave.flatMap((env) => byEnv.get(fullName(env)) ?? []));
  const cells = stepsByWave.map((waveSteps, index) => waveCell(waveSteps, stepsByWave[index + 1] ?? []));
  const labels = label.split(", ").map((part) => h("b", {}, part));
  return h("tr", { key: id }, h("th", { scope: "row" }, labels), cells);
}

/**
 * Shows the most urgent steps of a wave, and counts the others.
 * @param {Step[]} steps
 * @param {Step[]} nextWaveSteps
 */
function waveCell(steps, nextWaveSteps) {
  const sorted = [...steps].sort((a, b) => ORDER.indexOf(a.state) - ORDER.indexOf(b.state));
  const hidden = groupBy(sorted.slice(MAX_STEPS_PER_CELL), ({ state }) => STEPS[state].label.toLowerCase());
  const hiddenTotals = [...hidden].map(([state, group]) => `${formatNumber(group.length)} ${state}`);
  const reachesNextWave = steps.length > 0 && nextWaveSteps.length > 0;
  return h(
    "td",
    { class: reachesNextWave && "goes-on" },
    steps.length === 0 && h("span.step.unreached", {}, h("span.unseen", {}, "Not reached")),
    sorted.slice(0, MAX_STEPS_PER_CELL).map(stepCard),
    hiddenTotals.length > 0 && h("p.muted", {}, `and ${hiddenTotals.join(", ")}`),
  );
}

/** Returns how long a step has lasted, as in " for 3 min", or null if that is unknown. @param {Step} step */
function stepDuration({ state, since, until }) {
  const end = state === "running" ? Date.now() : Date.parse(until ?? "");
  if (!since || !end) return null;
  const preposition = state === "failed" ? "after" : "for";
  return ` ${preposition} ${duration(end - Date.parse(since))}`;
}

/** @param {Step} step */
function stepCard(step) {
  const { state, since, message } = step;
  const appearance = STEPS[state];
  return h(
    "a.step",
    { key: fullName(step), href: envHref(step), class: appearance.tone, "data-row": true },
    h("span.line", {}, icon(appearance.icon), envName(step)),
    h("span.when", { title: since && `From ${exactTime(since)}` }, h("b", {}, appearance.label), stepDuration(step)),
    message && h("span.why", { title: message }, messageText(truncate(message, 200))),
  );
}
