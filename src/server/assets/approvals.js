// The questions before approving, rejecting and passing a gate. Each sends only the digests that it showed.

/** @import {Environment, Resource} from "./types.js" */
import { envPath, post } from "./api.js";
import { isDestructive, lossList, totals } from "./changes.js";
import { ask } from "./dialog.js";
import { h } from "./dom.js";
import { count, shortName } from "./format.js";
import { callout, prose } from "./parts.js";

/** @typedef {() => Environment | null} Latest The environment as last fetched. */

/** @param {Environment} env @param {string} verb @param {FormData} form @param {object} [more] */
export function order(env, verb, form, more = {}) {
  return post(`api/v1/${envPath(env)}/${verb}`, { reason: reasonIn(form), ...more });
}

/** @param {FormData} form */
export function reasonIn(form) {
  return String(form.get("reason")).trim() || undefined;
}

/** @param {string[]} plans @param {Latest} latest */
function haveChanged(plans, latest) {
  const waiting = latest()?.resources.flatMap((resource) => resource.plans) ?? [];
  return !plans.every((plan) => waiting.includes(plan));
}

/** @param {Resource[]} resources */
function planList(resources) {
  const items = resources.map(({ name, plans, changes, message }) =>
    h(
      "li",
      {},
      h("p.line", {}, h("b", {}, name), totals(changes), h("span.commit", {}, `plan ${plans.join(", ")}`)),
      h("p.muted.message", {}, prose(message)),
    ),
  );
  return h("ul.plans", {}, items);
}

/** @param {Environment} env @param {Resource[]} resources @param {Latest} latest */
export function askToApprove(env, resources, latest) {
  const plans = resources.flatMap((resource) => resource.plans);
  const losses = resources.flatMap(({ name, changes }) =>
    changes.filter(isDestructive).map((change) => ({ change, where: name })),
  );
  const verbs = [...new Set(losses.map(({ change }) => change.action))].sort();
  const isDangerous = losses.length > 0 || env.removed;
  const warning = h("b", {}, `This will ${verbs.join(" or ")} ${count(losses.length, "item")}:`);
  const body = [
    env.removed && callout("bad", "alert", "Git no longer declares this environment. Approving removes it."),
    losses.length > 0 && callout("bad", "alert", [warning, lossList(losses)]),
    planList(resources),
    env.state === "suspended" &&
      callout("warn", "pause", "It is suspended, so nothing is applied until it is resumed."),
    h("p.muted", {}, "An approval fits this exact plan, once. If the plan differs when it is applied, it waits again."),
  ];
  ask(() => ({
    title: `Approve ${count(plans.length, "plan")} for ${shortName(env)}?`,
    body,
    confirm: losses.length > 0 ? `Approve and ${verbs.join(" or ")}` : "Approve",
    isDangerous,
    typed: isDangerous ? env.name : undefined,
    hasChanged: haveChanged(plans, latest),
    send: (form) => order(env, "approve", form, { plans }),
    done: `Approved ${count(plans.length, "plan")} for ${shortName(env)}.`,
  }));
}

/** @param {Environment} env @param {Resource[]} resources @param {Latest} latest */
export function askToReject(env, resources, latest) {
  const plans = resources.flatMap((resource) => resource.plans);
  const effect =
    "Nothing of it is applied. A rejected plan is held until it is approved or changes; a rejected action fails.";
  ask(() => ({
    title: `Reject ${count(plans.length, "plan")} for ${shortName(env)}?`,
    body: [planList(resources), h("p.muted", {}, effect)],
    confirm: "Reject",
    hasChanged: haveChanged(plans, latest),
    send: (form) => order(env, "reject", form, { plans }),
    done: `Rejected ${count(plans.length, "plan")} for ${shortName(env)}.`,
  }));
}

/** @param {Environment} env @param {Latest} latest */
export function askToPassGate(env, latest) {
  ask(() => ({
    title: `Pass the gate of ${shortName(env)}?`,
    body: [
      callout("busy", "clock", prose(env.message)),
      h("p", {}, "This release goes ahead now, without that wait. A plan that needs approval still waits for it."),
    ],
    confirm: "Pass the gate",
    isDangerous: true,
    needsReason: true,
    hasChanged: latest()?.gate !== env.gate,
    send: (form) => order(env, "approve", form, { now: true, plans: [env.gate] }),
    done: `Passed the gate of ${shortName(env)}.`,
  }));
}
