// An environment's resources: the graph, and each one's message, drift and outputs.

/** @import {Resource} from "./types.js" */
import { changeList, totals } from "./changes.js";
import { BY_URGENCY, badges, resourceConditions } from "./conditions.js";
import { h } from "./dom.js";
import { count, valueText } from "./format.js";
import { graph } from "./graph.js";
import { block, empty, fold, outsideLink, paged, panel, prose } from "./parts.js";
import { screen, visit } from "./screen.js";

const PAGE = 30;

/** The most urgent first. @param {Resource[]} resources */
function inOrder(resources) {
  const urgency = (/** @type {Resource} */ one) => BY_URGENCY.indexOf(resourceConditions(one)[0]);
  // One that is only passing through a run keeps its place.
  const rank = (/** @type {Resource} */ one) => Math.min(urgency(one), BY_URGENCY.indexOf("suspended"));
  return [...resources].sort((a, b) => rank(a) - rank(b));
}

/** @param {Resource[]} resources */
export function graphPanel(resources) {
  /** @param {string} name */
  const reveal = (name) => {
    visit().pages.set("resources", Math.floor(inOrder(resources).findIndex((one) => one.name === name) / PAGE));
    screen.redraw();
    document.getElementById(`resource-${name}`)?.focus();
  };
  return resources.length > 1 && h("div.panel", {}, graph(resources, reveal));
}

/** @param {Resource[]} resources */
export function resourcesPanel(resources) {
  return panel(
    { title: "Resources" },
    resources.length === 0 && empty("It has no resources."),
    paged("resources", inOrder(resources), PAGE, (shown) => shown.map(resourceCard)),
  );
}

/** @param {Resource} resource */
function resourceCard(resource) {
  const { name, version, provider, stateful, message, changes, details, drifted } = resource;
  const outputs = Object.entries(resource.outputs ?? {});
  // What waits for approval has a panel of its own.
  const isShownAbove = resource.plans.length > 0;
  const about = [provider, stateful && "stateful"].filter(Boolean).join(" · ");
  return h(
    "article.resource",
    { key: name, id: `resource-${name}`, tabindex: -1 },
    h(
      "div.line",
      {},
      h("h3", {}, name),
      version && h("span.tag", {}, version),
      h("span.muted", {}, about),
      badges(resourceConditions(resource)),
    ),
    message && !isShownAbove && h("p.message", {}, prose(message)),
    changes.length > 0 &&
      !isShownAbove && [
        h(
          "p.line.muted",
          {},
          drifted ? "Changed outside Git. A repair would make these changes:" : "Not applied yet:",
          totals(changes),
        ),
        changeList(`changes ${name}`, changes),
      ],
    details &&
      fold(
        `details ${name}`,
        "Objects, events and logs",
        () => block(`Details of ${name}`, details),
        resource.state === "failed",
      ),
    outputs.length > 0 &&
      fold(`outputs ${name}`, count(outputs.length, "output"), () => outputList(name, outputs), outputs.length <= 6),
  );
}

/** @param {string} resource @param {[string, unknown][]} outputs */
function outputList(resource, outputs) {
  const pair = (/** @type {[string, unknown]} */ [name, value]) => {
    const text = valueText(value);
    return h("div", { key: name }, h("dt", {}, name), h("dd", {}, outsideLink(text, text) ?? text));
  };
  return paged(`outputs ${resource}`, outputs, 50, (shown) => h("dl.pairs.outputs", {}, shown.map(pair)));
}
