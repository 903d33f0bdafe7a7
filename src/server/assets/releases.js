// Each release's way through the environments that it is promoted along.

/** @import {Look} from "./conditions.js" */
/** @import {Pipeline, Release, Station, Step, StepState, View} from "./types.js" */
import { envHref, searched } from "./address.js";
import { get } from "./api.js";
import { h } from "./dom.js";
import { clip, count, digits, duration, exactTime, fullName, grouped, parseName, shortName } from "./format.js";
import { icon } from "./icons.js";
import { empty, envName, heading, paged, panel, prose, searchBox } from "./parts.js";

/** From the most urgent. @type {Record<StepState, Look>} */
const STEPS = {
  failed: { label: "Failed", icon: "cross", tone: "bad" },
  waiting: { label: "Waiting", icon: "clock", tone: "busy" },
  pending: { label: "Pending", icon: "dots", tone: "busy" },
  running: { label: "Running", icon: "check", tone: "good" },
  past: { label: "Ran", icon: "tick", tone: "quiet" },
};
const ORDER = Object.keys(STEPS);
const STEPS_IN_A_CELL = 3;

/** @returns {View} */
export function releasesView() {
  return {
    title: "Releases",
    async load() {
      const { pipelines = [] } = await get("releases");
      return () => [heading("Releases", pipelines.length > 0 && searchBox("Pipeline or environment")), list(pipelines)];
    },
  };
}

/** @param {Pipeline[]} pipelines */
function list(pipelines) {
  if (pipelines.length === 0) {
    return empty(
      "No two environments share a release.",
      prose("Those that share a template, or follow each other by `promotion.after`, appear here."),
    );
  }
  const matches = searched();
  const found = pipelines.filter(({ name, environments }) => matches(name, ...environments.map(fullName)));
  return found.length === 0
    ? empty("No pipeline matches.")
    : paged("pipelines", found, 6, (shown) => shown.map(pipelinePanel));
}

/** Environments that a release reaches side by side share a column. @param {Station[]} stations In promotion order. */
function wavesOf(stations) {
  /** @type {Map<string, number>} */
  const depths = new Map();
  for (const station of stations) {
    const before = (station.after ?? []).map((name) => depths.get(fullName(parseName(name))) ?? -1);
    depths.set(fullName(station), Math.max(-1, ...before) + 1);
  }
  return [...grouped(stations, (station) => `${depths.get(fullName(station))} ${station.stage}`).values()];
}

/** @param {Station[]} wave */
function waveName(wave) {
  const names = [...new Set(wave.map(({ name }) => name.split("@")[0]))];
  return names.length > 2 ? `${names[0]} and ${digits(names.length - 1)} more` : names.join(", ");
}

/** @param {Pipeline} pipeline */
function pipelinePanel({ name, environments, releases = [] }) {
  const waves = wavesOf(environments);
  const key = fullName(environments[0]);
  const hasStages = environments.some(({ stage }) => stage !== environments[0].stage);
  const heads = waves.map((wave) => h("th", { scope: "col" }, h("b", {}, hasStages ? wave[0].stage : waveName(wave))));
  const picture = (/** @type {Release[]} */ shown) =>
    h(
      "div.sideways",
      {},
      h(
        "table.pipeline",
        {},
        h("thead", {}, h("tr", {}, h("th", { scope: "col" }, "Release"), heads)),
        h(
          "tbody",
          {},
          shown.map((release) => releaseRow(release, waves)),
        ),
      ),
    );
  return panel(
    { key, title: shortName(parseName(name)), tools: h("span.muted", {}, count(environments.length, "environment")) },
    releases.length === 0 ? empty("No release has run yet.") : paged(`releases ${key}`, releases, 5, picture),
  );
}

/** @param {Release} release @param {Station[][]} waves */
function releaseRow({ id, label, steps }, waves) {
  const byEnv = new Map(steps.map((step) => [fullName(step), step]));
  const reached = waves.map((wave) => wave.flatMap((station) => byEnv.get(fullName(station)) ?? []));
  const cells = reached.map((found, index) => {
    found.sort((a, b) => ORDER.indexOf(a.state) - ORDER.indexOf(b.state));
    const rest = [...grouped(found.slice(STEPS_IN_A_CELL), ({ state }) => STEPS[state].label.toLowerCase())];
    const goesOn = found.length > 0 && reached[index + 1]?.length > 0;
    return h(
      "td",
      { class: goesOn && "goes-on" },
      found.length === 0 && h("span.step.unreached", {}, h("span.unseen", {}, "Not reached")),
      found.slice(0, STEPS_IN_A_CELL).map(stepCard),
      rest.length > 0 &&
        h("p.muted", {}, `and ${rest.map(([state, all]) => `${digits(all.length)} ${state}`).join(", ")}`),
    );
  });
  return h(
    "tr",
    { key: id },
    h(
      "th",
      { scope: "row" },
      label.split(", ").map((part) => h("b", {}, part)),
    ),
    cells,
  );
}

/** @param {Step} step */
function stepCard(step) {
  const { state, since, until, message } = step;
  const look = STEPS[state];
  const end = state === "running" ? Date.now() : Date.parse(until ?? "");
  const lasted = since && end && ` ${state === "failed" ? "after" : "for"} ${duration(end - Date.parse(since))}`;
  return h(
    "a.step",
    { key: fullName(step), href: envHref(step), class: look.tone, "data-row": true },
    h("span.line", {}, icon(look.icon), envName(step)),
    h("span.when", { title: since && `From ${exactTime(since)}` }, h("b", {}, look.label), lasted || null),
    message && h("span.why", { title: message }, prose(clip(message, 200))),
  );
}
