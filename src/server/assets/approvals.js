// This module builds the dialogs that approve a plan, reject a plan and pass a gate. Each dialog sends only the
// digests that it showed, so a user never approves something unseen.

/** @import {EnvId, Environment, Resource} from "./types.js" */
import { envPath, post } from "./api.js";
import { changeTotals, lossesOf, lossNotice } from "./changes.js";
import { openConfirmation } from "./dialog.js";
import { h } from "./dom.js";
import { pluralize, shortName } from "./format.js";
import { callout, messageText } from "./parts.js";

/** @typedef {() => Environment | null} GetLatest This function returns the environment as last fetched. */

/**
 * Posts a command for an environment, such as `approve`, with the reason from the dialog's form.
 * @param {EnvId} env
 * @param {string} verb
 * @param {FormData} form
 * @param {object} [fields]
 * @returns {ReturnType<typeof post>}
 */
export function sendCommand(env, verb, form, fields = {}) {
  return post(`api/v1/${envPath(env)}/${verb}`, { reason: readReason(form), ...fields });
}

/**
 * Returns the reason that the user typed for the audit log, if there is one.
 * @param {FormData} form
 * @returns {string | undefined}
 */
export function readReason(form) {
  return String(form.get("reason")).trim() || undefined;
}

/**
 * Tests whether any of these plans no longer waits for approval.
 * @param {string[]} plans
 * @param {GetLatest} getLatest
 */
function plansHaveChanged(plans, getLatest) {
  const waiting = getLatest()?.resources.flatMap((resource) => resource.plans) ?? [];
  return plans.some((plan) => !waiting.includes(plan));
}

/** @param {Resource[]} resources */
function planList(resources) {
  const items = resources.map(({ name, plans, changes, message }) =>
    h(
      "li",
      {},
      h("p.line", {}, h("b", {}, name), changeTotals(changes), h("span.commit", {}, `plan ${plans.join(", ")}`)),
      h("p.muted.message", {}, messageText(message)),
    ),
  );
  return h("ul.plans", {}, items);
}

/**
 * Opens the dialog that approves the resources' plans. If approving deletes or replaces anything, the user must type
 * the environment's name.
 * @param {Environment} env
 * @param {Resource[]} resources
 * @param {GetLatest} getLatest
 * @returns {void}
 */
export function askToApprove(env, resources, getLatest) {
  const plans = resources.flatMap((resource) => resource.plans);
  const losses = lossesOf(resources);
  const verbs = [...new Set(losses.map(({ change }) => change.action))].sort();
  const isDangerous = losses.length > 0 || env.removed;
  const body = [
    env.removed && callout("bad", "alert", "Git no longer declares this environment. Approving removes it."),
    lossNotice(losses),
    planList(resources),
    env.state === "suspended" &&
      callout("warn", "pause", "It is suspended, so nothing is applied until it is resumed."),
    h("p.muted", {}, "An approval fits this exact plan, once. If the plan differs when it is applied, it waits again."),
  ];
  openConfirmation(() => ({
    title: `Approve ${pluralize(plans.length, "plan")} for ${shortName(env)}?`,
    body,
    confirmLabel: losses.length > 0 ? `Approve and ${verbs.join(" or ")}` : "Approve",
    isDangerous,
    nameToType: isDangerous ? env.name : undefined,
    hasChanged: plansHaveChanged(plans, getLatest),
    send: (form) => sendCommand(env, "approve", form, { plans }),
    outcome: `Approved ${pluralize(plans.length, "plan")} for ${shortName(env)}.`,
  }));
}

/**
 * Opens the dialog that rejects the resources' plans.
 * @param {Environment} env
 * @param {Resource[]} resources
 * @param {GetLatest} getLatest
 * @returns {void}
 */
export function askToReject(env, resources, getLatest) {
  const plans = resources.flatMap((resource) => resource.plans);
  const effect =
    "Nothing of it is applied. A plan from Git is then held until it is approved or changes. " +
    "A destroy is cancelled, as is a replacement that somebody asked for, and any other action fails.";
  openConfirmation(() => ({
    title: `Reject ${pluralize(plans.length, "plan")} for ${shortName(env)}?`,
    body: [planList(resources), h("p.muted", {}, effect)],
    confirmLabel: "Reject",
    hasChanged: plansHaveChanged(plans, getLatest),
    send: (form) => sendCommand(env, "reject", form, { plans }),
    outcome: `Rejected ${pluralize(plans.length, "plan")} for ${shortName(env)}.`,
  }));
}

/**
 * Opens the dialog that lets a release skip the wait at its gate. The user must give a reason.
 * @param {Environment} env
 * @param {GetLatest} getLatest
 * @returns {void}
 */
export function askToPassGate(env, getLatest) {
  openConfirmation(() => ({
    title: `Pass the gate of ${shortName(env)}?`,
    body: [
      callout("busy", "clock", messageText(env.message)),
      h("p", {}, "This release goes ahead now, without that wait. A plan that needs approval still waits for it."),
    ],
    confirmLabel: "Pass the gate",
    isDangerous: true,
    needsReason: true,
    hasChanged: getLatest()?.gate !== env.gate,
    send: (form) => sendCommand(env, "approve", form, { now: true, plans: [env.gate] }),
    outcome: `Passed the gate of ${shortName(env)}.`,
  }));
}
