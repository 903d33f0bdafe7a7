// This module shows the plans that wait for approval, with their diffs and their Approve and Reject buttons.

/** @import {Child} from "./dom.js" */
/** @import {GetLatest} from "./approvals.js" */
/** @import {Environment, Resource, State} from "./types.js" */
import { askToApprove, askToReject } from "./approvals.js";
import { changeList, changeTotals } from "./changes.js";
import { actionButton } from "./dialog.js";
import { h } from "./dom.js";
import { icon } from "./icons.js";
import { panel, messageText } from "./parts.js";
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
function awaitsDecision({ state, isOutdated }) {
  return state !== "held" && !isOutdated;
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
    return [plans.every(awaitsDecision) && reject, approve];
  };
  const cards = waiting.map((plan) => planCard(plan, buttons([plan], "")));

  if (waiting.every(({ isOutdated }) => isOutdated)) {
    return panel({ title: [icon("clock"), "The last plan"], class: "waits quiet" }, cards);
  }
  const title = waiting.some(awaitsDecision) ? "Waits for approval" : "Held until it is approved";
  // A held plan was rejected or is in doubt, so it is never approved together with others.
  const canDecideAll = waiting.length > 1 && waiting.every(awaitsDecision);
  const tools = canDecideAll && buttons(waiting, " all");
  return panel({ title: [icon("person"), title], tools, class: "waits warn" }, cards);
}

/**
 * @param {WaitingPlan} plan
 * @param {Child} buttons
 */
function planCard({ name, plans, changes, message, isOutdated }, buttons) {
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
    h("p.message", {}, messageText(isOutdated ? "A run is under way. This plan is from before it." : message)),
    changeList(`plan ${name}`, changes),
  );
}
