// This module shows an environment's resources: their graph, and a card with each one's message, drift, objects and
// outputs.

/** @import {Child} from "./dom.js" */
/** @import {ObjectList} from "./objects.js" */
/** @import {Resource} from "./types.js" */
import { changeList, changeTotals } from "./changes.js";
import { BY_URGENCY, badges, resourceConditions } from "./conditions.js";
import { h } from "./dom.js";
import { pluralize, valueText } from "./format.js";
import { graph } from "./graph.js";
import { codeBlock, emptyState, collapsible, externalLink, paginated, panel, messageText } from "./parts.js";
import { screen, currentVisit } from "./screen.js";

const PAGE_SIZE = 30;

/**
 * Returns the resources with those that need attention first. The others all rank the same, so a resource keeps its
 * place while a run passes through it.
 * @param {Resource[]} resources
 */
function sortByUrgency(resources) {
  /** @param {Resource} resource */
  const rank = (resource) => {
    const urgency = BY_URGENCY.indexOf(resourceConditions(resource)[0]);
    return Math.min(urgency, BY_URGENCY.indexOf("suspended"));
  };
  return [...resources].sort((a, b) => rank(a) - rank(b));
}

/**
 * Shows the graph if there are several resources. Choosing a box moves the focus to that resource's card.
 * @param {Resource[]} resources
 * @returns {Child}
 */
export function graphPanel(resources) {
  /** @param {string} name */
  const reveal = (name) => {
    const index = sortByUrgency(resources).findIndex((resource) => resource.name === name);
    currentVisit().pages.set("resources", Math.floor(index / PAGE_SIZE));
    screen.redraw();
    document.getElementById(`resource-${name}`)?.focus();
  };
  return resources.length > 1 && h("div.panel", {}, graph(resources, reveal));
}

/**
 * Shows a card for each resource.
 * @param {Resource[]} resources
 * @param {ObjectList} objects
 * @returns {Child}
 */
export function resourcesPanel(resources, objects) {
  const card = (/** @type {Resource} */ resource) => resourceCard(resource, objects);
  return panel(
    { title: "Resources" },
    resources.length === 0 && emptyState("It has no resources."),
    paginated("resources", sortByUrgency(resources), PAGE_SIZE, (shown) => shown.map(card)),
  );
}

/**
 * @param {Resource} resource
 * @param {ObjectList} objects
 */
function resourceCard(resource, objects) {
  const { name, version, provider, stateful, message, healthMessage, changes, details, drifted } = resource;
  const outputs = Object.entries(resource.outputs ?? {});
  // A plan that waits for approval is shown in its own panel, so the card does not repeat it.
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
    message && !isShownAbove && h("p.message", {}, messageText(message)),
    healthMessage && !message.includes(healthMessage) && h("p.message", {}, messageText(healthMessage)),
    changes.length > 0 &&
      !isShownAbove && [
        h(
          "p.line.muted",
          {},
          drifted ? "Changed outside Git. A repair would make these changes:" : "Not applied yet:",
          changeTotals(changes),
        ),
        changeList(`changes ${name}`, changes),
      ],
    objects.draw(name),
    details &&
      collapsible(
        `details ${name}`,
        "What the last run saw: objects, events and logs",
        () => codeBlock(`Details of ${name}`, details),
        resource.state === "failed",
      ),
    outputs.length > 0 &&
      collapsible(
        `outputs ${name}`,
        pluralize(outputs.length, "output"),
        () => outputList(name, outputs),
        outputs.length <= 6,
      ),
  );
}

/**
 * Shows a resource's outputs. One that is a URL becomes a link.
 * @param {string} resource
 * @param {[string, unknown][]} outputs
 * @returns {Child}
 */
export function outputList(resource, outputs) {
  const pair = (/** @type {[string, unknown]} */ [name, value]) => {
    const text = valueText(value);
    return h("div", { key: name }, h("dt", {}, name), h("dd", {}, externalLink(text, text) ?? text));
  };
  return paginated(`outputs ${resource}`, outputs, 50, (shown) => h("dl.pairs.outputs", {}, shown.map(pair)));
}
