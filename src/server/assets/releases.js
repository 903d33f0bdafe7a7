// This module is the releases view. It shows a table for each promotion pipeline, with a row for each release and a
// column for each wave of environments.

/** @import {Appearance} from "./conditions.js" */
/** @import {Child} from "./dom.js" */
/** @import {Pipeline, Release, PipelineEnvironment, Step, StepState, View} from "./types.js" */
import { envHref, searchMatcher } from "./address.js";
import { get } from "./api.js";
import { sendCommand } from "./approvals.js";
import { actionButton, openConfirmation } from "./dialog.js";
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
import { emptyState, envLink, envName, heading, paginated, panel, messageText, searchBox } from "./parts.js";
import { progressHref } from "./progress.js";
import { proposalOutcome, showProposal } from "./proposal.js";
import { mayAct } from "./session.js";

/**
 * Each state of a step has an appearance. The keys are ordered from the most urgent to the least.
 * @type {Record<StepState, Appearance>}
 */
const STEPS = {
  failed: { label: "Failed", icon: "cross", tone: "bad" },
  partial: { label: "Partly replaced", icon: "half", tone: "warn" },
  ready: { label: "Ready to promote", icon: "forward", tone: "busy" },
  suspended: { label: "Suspended", icon: "pause", tone: "warn" },
  soaking: { label: "Soaking", icon: "clock", tone: "busy" },
  waiting: { label: "Waiting", icon: "clock", tone: "busy" },
  pending: { label: "Pending", icon: "dots", tone: "busy" },
  running: { label: "Running", icon: "check", tone: "good" },
  past: { label: "Ran", icon: "tick", tone: "quiet" },
};
const ORDER = Object.keys(STEPS);
const MAX_STEPS_PER_CELL = 3;
/** No event announces the end of a soak, so the view is polled from this long before it. */
const COUNTDOWN_MS = 30_000;

/** @typedef {(step: Step, release: Release) => void} Promote */

/**
 * Creates the releases view.
 * @returns {View}
 */
export function releasesView() {
  /** @type {Pipeline[]} */
  let latest = [];
  /** @type {Promote} */
  const promote = (step, release) => askToPromote(step, release, () => latest);
  return {
    title: "Releases",
    pollsFrom: () => endOfFirstSoak(latest) - COUNTDOWN_MS,
    async load() {
      const { pipelines = [] } = await get("releases");
      latest = pipelines;
      return () => [
        heading("Releases", pipelines.length > 0 && searchBox("Pipeline or environment")),
        pipelineList(pipelines, promote),
      ];
    },
  };
}

/** @param {Pipeline[]} pipelines */
function releasesOf(pipelines) {
  return pipelines.flatMap(({ releases = [] }) => releases);
}

/** Returns when the next soak ends, or `Infinity` if there is none. @param {Pipeline[]} pipelines */
function endOfFirstSoak(pipelines) {
  const soaking = releasesOf(pipelines).flatMap(({ steps }) => steps.filter(({ state }) => state === "soaking"));
  return Math.min(...soaking.map(({ until }) => Date.parse(until ?? "")));
}

/**
 * Opens the dialog that promotes a release. The daemon promotes the newest release that has passed, so the dialog is
 * blocked once that is another one.
 * @param {Step} step
 * @param {Release} release
 * @param {() => Pipeline[]} getLatest
 */
function askToPromote(step, release, getLatest) {
  const isOffer = (/** @type {Step} */ other) => other.state === "ready" && fullName(other) === fullName(step);
  const name = shortName(step).split("@")[0];
  openConfirmation(() => ({
    title: `Promote to ${name}`,
    body: [
      h("p", {}, "The release ", h("b", {}, release.label), " has passed in the environments before it."),
      h("p.muted", {}, `This proposes the change to Git. Nothing happens to ${name} until it is merged.`),
    ],
    confirmLabel: "Promote",
    hasChanged: !releasesOf(getLatest()).some(({ id, steps }) => id === release.id && steps.some(isOffer)),
    send: (form) => sendCommand(step, "promote", form),
    outcome: proposalOutcome,
    next: showProposal,
  }));
}

/**
 * @param {Pipeline[]} pipelines
 * @param {Promote} promote
 */
function pipelineList(pipelines, promote) {
  if (pipelines.length === 0) {
    return emptyState(
      "No two environments share a release.",
      messageText("Those that share a template, or follow each other by `promotion.after`, appear here."),
    );
  }
  const matches = searchMatcher();
  const found = pipelines.filter(({ name, environments }) => matches(name, ...environments.map(fullName)));
  if (found.length === 0) return emptyState("No pipeline matches.");
  return paginated("pipelines", found, 6, (shown) => shown.map((pipeline) => pipelinePanel(pipeline, promote)));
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

/**
 * @param {Pipeline} pipeline
 * @param {Promote} promote
 */
function pipelinePanel({ name, environments, releases = [] }, promote) {
  const waves = wavesOf(environments);
  const key = fullName(environments[0]);
  const hasStages = environments.some(({ stage }) => stage !== environments[0].stage);
  const heads = waves.map((wave) => h("th", { scope: "col" }, h("b", {}, hasStages ? wave[0].stage : waveName(wave))));
  /** @param {Release[]} shown */
  const releaseTable = (shown) => {
    const head = h("thead", {}, h("tr", {}, h("th", { scope: "col" }, "Release"), heads));
    const rows = shown.map((release) => releaseRow(release, waves, promote));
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
 * @param {Promote} promote
 */
function releaseRow(release, waves, promote) {
  const { id, label, steps } = release;
  const card = (/** @type {Step} */ step) =>
    step.state === "ready" ? offerCard(step, () => promote(step, release)) : stepCard(step);
  const byEnv = new Map(steps.map((step) => [fullName(step), step]));
  const stepsByWave = waves.map((wave) => wave.flatMap((env) => byEnv.get(fullName(env)) ?? []));
  const cells = stepsByWave.map((waveSteps, index) => waveCell(waveSteps, stepsByWave[index + 1] ?? [], card));
  const labels = label.split(", ").map((part) => h("b", {}, breakable(part)));
  return h("tr", { key: id }, h("th", { scope: "row" }, labels), cells);
}

/** Lets a line break between the parts of an image's name, and so not inside its tag. @param {string} text */
function breakable(text) {
  return text.split(/(?<=[=/])/).map((part) => [part, h("wbr")]);
}

/**
 * Shows the most urgent steps of a wave, and counts the others.
 * @param {Step[]} steps
 * @param {Step[]} nextWaveSteps
 * @param {(step: Step) => Child} card
 */
function waveCell(steps, nextWaveSteps, card) {
  const sorted = [...steps].sort((a, b) => ORDER.indexOf(a.state) - ORDER.indexOf(b.state));
  const hidden = groupBy(sorted.slice(MAX_STEPS_PER_CELL), ({ state }) => STEPS[state].label.toLowerCase());
  const hiddenTotals = [...hidden].map(([state, group]) => `${formatNumber(group.length)} ${state}`);
  const reachesNextWave = steps.length > 0 && nextWaveSteps.length > 0;
  return h(
    "td",
    { class: reachesNextWave && "goes-on" },
    steps.length === 0 && h("span.step.unreached", {}, h("span.unseen", {}, "Not reached")),
    sorted.slice(0, MAX_STEPS_PER_CELL).map(card),
    hiddenTotals.length > 0 && h("p.muted", {}, `and ${hiddenTotals.join(", ")}`),
  );
}

/** Returns how long a step has lasted, as in " for 3 min", or null if that is unknown. @param {Step} step */
function stepDuration({ state, since, until }) {
  if (state === "soaking") {
    const left = Date.parse(until ?? "") - Date.now();
    return left >= 1000 ? `, ${duration(left)} left` : ", about to end";
  }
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
    state === "soaking" && soakBar(step),
    message && h("span.why", { title: message }, messageText(truncate(message, 200))),
  );
}

/** @param {Step} step */
function soakBar({ since = "", until = "" }) {
  const max = Math.max(1, Date.parse(until) - Date.parse(since));
  const value = Math.min(Math.max(0, Date.now() - Date.parse(since)), max);
  return h("progress", { max, value, "aria-label": "Soak", title: `Until ${exactTime(until)}` });
}

/**
 * Shows a release that can be promoted, with the pull request that does so or the button that opens one.
 * @param {Step} step
 * @param {() => void} promote
 */
function offerCard(step, promote) {
  const { pull } = step;
  const { tone, label, icon: iconName } = STEPS.ready;
  const action = pull
    ? h("a", { href: progressHref(pull.number, fullName(step)) }, `Pull request #${pull.number}`)
    : mayAct(step.project) && actionButton("Promote…", promote, { class: "small primary" });
  return h(
    "div.step",
    { key: fullName(step), class: tone },
    h("span.line", {}, icon(iconName), envLink(step, { "data-row": true })),
    h("span.when", {}, h("b", {}, pull ? "Waiting for the merge" : label)),
    action && h("span.offer", {}, action),
  );
}
