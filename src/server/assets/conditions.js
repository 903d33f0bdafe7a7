// What states are called and how they look, and which of them call for a person.

/** @import {IconName} from "./icons.js" */
/** @import {Environment, Resource, Run, State} from "./types.js" */
import { h } from "./dom.js";
import { beneathHolds, ownSuspension } from "./holds.js";
import { icon } from "./icons.js";

/**
 * @typedef {"bad" | "warn" | "drift" | "busy" | "good" | "quiet"} Tone
 * @typedef {{label: string, icon: IconName, tone: Tone}} Look
 */

/** From the most urgent. @satisfies {Record<string, Look>} */
export const CONDITIONS = {
  failed: { label: "Failed", icon: "cross", tone: "bad" },
  held: { label: "Held", icon: "lock", tone: "bad" },
  approval: { label: "Needs approval", icon: "person", tone: "warn" },
  drifted: { label: "Drifted", icon: "drift", tone: "drift" },
  unchecked: { label: "Drift unknown", icon: "question", tone: "drift" },
  suspended: { label: "Suspended", icon: "pause", tone: "warn" },
  rollingBack: { label: "Rolling back", icon: "undo", tone: "warn" },
  rolledBack: { label: "Rolled back", icon: "undo", tone: "warn" },
  waiting: { label: "Waiting", icon: "clock", tone: "busy" },
  inprogress: { label: "Syncing", icon: "spin", tone: "busy" },
  pending: { label: "Pending", icon: "dots", tone: "quiet" },
  destroyed: { label: "Destroyed", icon: "slash", tone: "quiet" },
  removed: { label: "Removed", icon: "slash", tone: "quiet" },
  success: { label: "In sync", icon: "check", tone: "good" },
};

/** @typedef {keyof typeof CONDITIONS} Condition */

export const BY_URGENCY = /** @type {Condition[]} */ (Object.keys(CONDITIONS));

/**
 * All that hold, from the most urgent. "In sync" only ever stands alone.
 * @param {State} state @param {Resource[]} resources @param {Partial<Record<Condition, unknown>>} more
 * @returns {Condition[]}
 */
function conditionsAmong(state, resources, more) {
  const approval = resources.some((one) => one.plans.length > 0 && one.state !== "held");
  // A run records a rejection in the resource a moment before it does in the environment.
  const isRejected = state === "waiting" && resources.some((one) => one.state === "held");
  /** @type {Partial<Record<Condition, unknown>>} */
  const holds = {
    [state]: true,
    ...more,
    approval,
    held: state === "held" || isRejected,
    waiting: state === "waiting" && !approval && !isRejected,
    drifted: resources.some((one) => one.drifted),
    unchecked: resources.some((one) => one.unchecked),
    destroyed: state === "success" && resources.length > 0 && resources.every((one) => one.message === "destroyed"),
  };
  const all = BY_URGENCY.filter((name) => holds[name] && name !== "success");
  return all.length > 0 ? all : [state === "success" ? "success" : "pending"];
}

/** @param {Environment} env */
export function conditionsOf(env) {
  const { state, isRolledBack } = beneathHolds(env);
  return conditionsAmong(state, env.resources, {
    suspended: env.suspension || (state === "suspended" && !env.rollback),
    removed: env.removed && state === "success",
    rolledBack: isRolledBack,
    rollingBack: env.rollback && !isRolledBack,
  });
}

/** @param {Resource} resource */
export function resourceConditions(resource) {
  return conditionsAmong(resource.state, [resource], {});
}

/** A soak or a queue passes by itself; these do not. @param {Environment} env @param {Condition[]} conditions */
export function needsAttention(env, conditions) {
  const isUrgent = BY_URGENCY.indexOf(conditions[0]) < BY_URGENCY.indexOf("suspended");
  return isUrgent || Boolean(ownSuspension(env) || env.rollback);
}

/** @param {Run} run @returns {Look} */
export function runLook({ state, action }) {
  if (state === "suspended" && action === "rollback") return CONDITIONS.rolledBack;
  return state === "success" ? { ...CONDITIONS.success, label: "Succeeded" } : CONDITIONS[state];
}

/** @param {Look} look */
export function badge(look) {
  return h("span.badge", { class: look.tone }, icon(look.icon), look.label);
}

/** @param {Condition[]} conditions */
export function badges(conditions) {
  return h(
    "span.badges",
    {},
    conditions.map((name) => badge(CONDITIONS[name])),
  );
}

/** The icon alone, with its name for those who cannot see it. @param {Look} look */
export function mark(look) {
  return h(
    "span.mark",
    { class: look.tone, role: "img", "aria-label": look.label, title: look.label },
    icon(look.icon),
  );
}
