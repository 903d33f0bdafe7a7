// This module shows the plans that wait for approval, with their diffs and their Approve and Reject buttons.

/** @import {Child} from "./dom.js" */
/** @import {GetLatest} from "./approvals.js" */
/** @import {Environment, Resource, State} from "./types.js" */
import { askToApprove, askToReject } from "./approvals.js";
import { changeList, changeTotals } from "./changes.js";
import { isApproved } from "./conditions.js";
import { actionButton } from "./dialog.js";
import { h } from "./dom.js";
import { icon } from "./icons.js";
import { panel, messageText } from "./parts.js";
import { approvedBy } from "./preview.js";
import { mayAct } from "./session.js";

/** @typedef {Resource & {isOutdated?: boolean}} WaitingPlan */

/**
 * Returns the resources whose plans should be shown. A run withdraws a plan before it makes the next one. Until then
 * the previous plan stays on the page, marked as outdated and without buttons, so that the user does not lose their
 * place.
 * @param {Environment} env
 * @param {WaitingPlan[]} previous
 * @returns {WaitingPlan[]}
 */
export function waitingPlans(env, previous) {
  const plans = [];
  for (const resource of env.resources) {
    if (resource.plans.length > 0) {
      plans.push(resource);
    } else if (isBusy(env.state) && isBusy(resource.state)) {
      const last = previous.find(({ name }) => name === resource.name);
      if (last) plans.push({ ...last, isOutdated: true });
    }
  }
  return plans;
}

/** @param {State} state */
function isBusy(state) {
  return state === "inprogress" || state === "pending";
}

/** @param {WaitingPlan} resource */
function awaitsDecision(resource) {
  return resource.state !== "held" && !resource.isOutdated && !isApproved(resource);
}

/**
 * Shows the panel of plans, or nothing if there are none.
 * @param {Environment} env
 * @param {WaitingPlan[]} waiting
 * @param {GetLatest} getLatest
 * @returns {Child}
 */
export function waitingPanel(env, waiting, getLatest) {
  if (waiting.length === 0) return null;

  /** @param {WaitingPlan[]} plans @param {string} suffix */
  const buttons = (plans, suffix) => {
    if (!mayAct(env.project)) return null;
    const reject = actionButton(`Reject${suffix}…`, () => askToReject(env, plans, getLatest), { class: "small" });
    const approve = actionButton(`Approve${suffix}…`, () => askToApprove(env, plans, getLatest), {
      class: "small primary",
    });
    // Rejecting an approved plan withdraws its approval.
    if (plans.every(isApproved)) return reject;
    return [plans.every(awaitsDecision) && reject, approve];
  };
  const cards = waiting.map((plan) => planCard(plan, buttons([plan], "")));

  if (waiting.every(({ isOutdated }) => isOutdated)) {
    return panel({ title: [icon("clock"), "The last plan"], class: "waits quiet" }, cards);
  }
  // A held plan was rejected or is in doubt, so it is never approved together with others.
  const canDecideAll = waiting.length > 1 && waiting.every(awaitsDecision);
  const tools = canDecideAll && buttons(waiting, " all");
  return panel({ title: [icon("person"), panelTitle(env, waiting)], tools, class: "waits warn" }, cards);
}

/**
 * @param {Environment} env
 * @param {WaitingPlan[]} waiting
 */
function panelTitle(env, waiting) {
  if (waiting.some(awaitsDecision)) return "Waits for approval";
  if (!waiting.every(isApproved)) return "Held until it is approved";
  return env.suspension ? "Approved, and applied as soon as it is resumed" : "Approved, and about to be applied";
}

/**
 * @param {WaitingPlan} plan
 * @param {Child} buttons
 */
function planCard(plan, buttons) {
  const { name, plans, changes, message, isOutdated, approvals = [] } = plan;
  const explanation = isOutdated ? "A run is under way. This plan is from before it." : message;
  return h(
    "article.resource",
    { key: name, class: isOutdated && "outdated" },
    h(
      "div.line",
      {},
      h("h3", {}, name),
      changeTotals(changes),
      h("span.commit", {}, `plan ${plans.join(", ")}`),
      h("div.tools", {}, !isOutdated && buttons),
    ),
    !isApproved(plan) && h("p.message", {}, messageText(explanation)),
    approvals.length > 0 && h("p", {}, approvedBy(approvals)),
    changeList(`plan ${name}`, changes),
  );
}
