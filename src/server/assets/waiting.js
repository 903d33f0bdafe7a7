// The plans that wait for approval, with their diffs and buttons.

/** @import {Latest} from "./approvals.js" */
/** @import {Environment, Resource, State} from "./types.js" */
import { askToApprove, askToReject } from "./approvals.js";
import { changeList, totals } from "./changes.js";
import { actButton } from "./dialog.js";
import { h } from "./dom.js";
import { icon } from "./icons.js";
import { panel, prose } from "./parts.js";
import { mayAct } from "./session.js";

/** @typedef {Resource & {isOutdated?: boolean}} Waiting */

/**
 * A run withdraws a plan before it makes the next. The old one stays in view until then, without its buttons, so that
 * its reader keeps their place.
 * @param {Environment} env @param {Waiting[]} before @returns {Waiting[]}
 */
export function waitingIn(env, before) {
  const isBusy = (/** @type {{state: State}} */ { state }) => state === "inprogress" || state === "pending";
  return env.resources.flatMap((resource) => {
    if (resource.plans.length > 0) return [resource];
    const last = isBusy(env) && isBusy(resource) && before.find(({ name }) => name === resource.name);
    return last ? [{ ...last, isOutdated: true }] : [];
  });
}

/** @param {Waiting} resource */
function isOpen({ state, isOutdated }) {
  return state !== "held" && !isOutdated;
}

/** @param {Environment} env @param {Waiting[]} waiting @param {Latest} latest */
export function waitingPanel(env, waiting, latest) {
  /** @param {Waiting[]} resources @param {string} suffix */
  const buttons = (resources, suffix) =>
    mayAct(env.project) && [
      resources.every(isOpen) &&
        actButton(`Reject${suffix}…`, () => askToReject(env, resources, latest), { class: "small" }),
      actButton(`Approve${suffix}…`, () => askToApprove(env, resources, latest), { class: "small primary" }),
    ];
  const card = (/** @type {Waiting} */ one) =>
    h(
      "article.resource",
      { key: one.name, class: one.isOutdated && "outdated" },
      h(
        "div.line",
        {},
        h("h3", {}, one.name),
        totals(one.changes),
        h("span.commit", {}, `plan ${one.plans.join(", ")}`),
        h("div.tools", {}, !one.isOutdated && buttons([one], "")),
      ),
      h("p.message", {}, prose(one.isOutdated ? "A run is under way. This plan is from before it." : one.message)),
      changeList(`plan ${one.name}`, one.changes),
    );
  const isOver = waiting.every(({ isOutdated }) => isOutdated);
  const title = isOver ? "The last plan" : waiting.some(isOpen) ? "Waits for approval" : "Held until it is approved";
  // A held plan was rejected or is in doubt, so it is never approved along with others.
  const tools = waiting.length > 1 && waiting.every(isOpen) && buttons(waiting, " all");
  const head = {
    title: [icon(isOver ? "clock" : "person"), title],
    tools,
    class: isOver ? "waits quiet" : "waits warn",
  };
  return waiting.length > 0 && panel(head, waiting.map(card));
}
