// This module turns the API's states into conditions, which are what the badges show. An environment has one state but
// can have several conditions, such as failed and suspended. The module also decides which conditions need attention.

/** @import {Child} from "./dom.js" */
/** @import {IconName} from "./icons.js" */
/** @import {Environment, Health, Resource, Run, State} from "./types.js" */
import { h } from "./dom.js";
import { underlyingStatus, ownSuspension } from "./holds.js";
import { icon } from "./icons.js";

/**
 * @typedef {"bad" | "warn" | "drift" | "busy" | "good" | "quiet"} Tone
 * @typedef {{label: string, icon: IconName, tone: Tone}} Appearance
 */

/**
 * Each condition has a label, an icon and a tone. The keys are ordered from the most urgent to the least.
 * @satisfies {Record<string, Appearance>}
 */
export const CONDITIONS = {
  failed: { label: "Failed", icon: "cross", tone: "bad" },
  degraded: { label: "Degraded", icon: "alert", tone: "bad" },
  held: { label: "Held", icon: "lock", tone: "bad" },
  approval: { label: "Needs approval", icon: "person", tone: "warn" },
  healthUnknown: { label: "Health unknown", icon: "question", tone: "warn" },
  drifted: { label: "Drifted", icon: "drift", tone: "drift" },
  unchecked: { label: "Drift unknown", icon: "question", tone: "drift" },
  suspended: { label: "Suspended", icon: "pause", tone: "warn" },
  rollingBack: { label: "Rolling back", icon: "undo", tone: "warn" },
  rolledBack: { label: "Rolled back", icon: "undo", tone: "warn" },
  approved: { label: "Approved", icon: "tick", tone: "warn" },
  degradedIgnored: { label: "Degraded, not awaited", icon: "alert", tone: "warn" },
  waiting: { label: "Waiting", icon: "clock", tone: "busy" },
  inprogress: { label: "Syncing", icon: "spin", tone: "busy" },
  progressing: { label: "Progressing", icon: "half", tone: "busy" },
  planned: { label: "Would change", icon: "pencil", tone: "busy" },
  pending: { label: "Pending", icon: "dots", tone: "quiet" },
  destroyed: { label: "Destroyed", icon: "slash", tone: "quiet" },
  removed: { label: "Removed", icon: "slash", tone: "quiet" },
  success: { label: "In sync", icon: "check", tone: "good" },
};

/** @typedef {keyof typeof CONDITIONS} Condition */

export const BY_URGENCY = /** @type {Condition[]} */ (Object.keys(CONDITIONS));

/**
 * These conditions say how an environment runs, and not whether it matches Git.
 * @type {Condition[]}
 */
const HEALTH_CONDITIONS = ["degraded", "healthUnknown", "degradedIgnored", "progressing"];

/** @type {Record<Health, Appearance>} */
export const HEALTH = {
  degraded: CONDITIONS.degraded,
  unknown: { ...CONDITIONS.healthUnknown, tone: "quiet" },
  progressing: CONDITIONS.progressing,
  healthy: { label: "Healthy", icon: "check", tone: "good" },
};

/**
 * Tests whether a resource has plans, and each of them has been approved.
 * @param {Resource} resource
 * @returns {boolean}
 */
export function isApproved({ plans, approvals = [] }) {
  return plans.length > 0 && plans.every((plan) => approvals.some((approval) => approval.plan === plan));
}

/**
 * Returns the condition for a resource's health, or null if it is healthy or its health is not followed.
 * @param {Resource} resource
 * @returns {Condition | null}
 */
export function healthCondition({ health, healthMessage, healthIgnored }) {
  if (health === "degraded") return healthIgnored ? "degradedIgnored" : "degraded";
  if (health === "progressing") return "progressing";
  if (health === "unknown" && healthMessage && !healthIgnored) return "healthUnknown";
  return null;
}

/**
 * Returns every condition that applies, the most urgent first. "In sync" is only returned beside conditions of health.
 * @param {State} state
 * @param {Resource[]} resources
 * @param {Partial<Record<Condition, boolean>>} overrides
 * @returns {Condition[]}
 */
function collectConditions(state, resources, overrides) {
  const hasApprovedPlan = resources.some(isApproved);
  const needsApproval = resources.some(
    (resource) => resource.plans.length > 0 && resource.state !== "held" && !isApproved(resource),
  );
  // A run records a rejection in the resource a moment before it records it in the environment.
  const isRejected = state === "waiting" && resources.some((resource) => resource.state === "held");
  const hasChanges = resources.some((resource) => resource.changes.length > 0);
  const areAllDestroyed = resources.length > 0 && resources.every((resource) => resource.message === "destroyed");

  /** @type {Partial<Record<Condition, boolean>>} */
  const applies = {
    [state]: true,
    ...overrides,
    approval: needsApproval,
    held: state === "held" || isRejected,
    approved: hasApprovedPlan,
    waiting: state === "waiting" && !needsApproval && !hasApprovedPlan && !isRejected,
    // The API uses `pending` both for what has not been planned and for a planned change that has not been applied.
    planned: state === "pending" && hasChanges,
    pending: state === "pending" && !hasChanges,
    drifted: resources.some((resource) => resource.drifted),
    unchecked: resources.some((resource) => resource.unchecked),
    destroyed: state === "success" && areAllDestroyed,
  };
  const conditions = BY_URGENCY.filter((name) => applies[name] && name !== "success");
  if (conditions.length === 0) conditions.push(state === "success" ? "success" : "pending");
  const ofHealth = HEALTH_CONDITIONS.filter((name) => resources.some((resource) => healthCondition(resource) === name));
  return BY_URGENCY.filter((name) => conditions.includes(name) || ofHealth.includes(name));
}

/**
 * Returns an environment's conditions, the most urgent first. There is always at least one.
 * @param {Environment} env
 * @returns {Condition[]}
 */
export function conditionsOf(env) {
  const { state, isRolledBack } = underlyingStatus(env);
  return collectConditions(state, env.resources, {
    // The API also gives the state `suspended` to an environment that is only rolled back.
    suspended: Boolean(env.suspension) || (state === "suspended" && !env.rollback),
    removed: env.removed && state === "success",
    rolledBack: isRolledBack,
    rollingBack: Boolean(env.rollback) && !isRolledBack,
  });
}

/**
 * Returns a resource's conditions, the most urgent first. There is always at least one.
 * @param {Resource} resource
 * @returns {Condition[]}
 */
export function resourceConditions(resource) {
  return collectConditions(resource.state, [resource], {});
}

/**
 * Tests whether an environment needs a person to act. A soak or a queue does not count, because it ends by itself.
 * @param {Environment} env
 * @param {Condition[]} conditions
 * @returns {boolean}
 */
export function needsAttention(env, conditions) {
  const isUrgent = BY_URGENCY.indexOf(conditions[0]) < BY_URGENCY.indexOf("suspended");
  return isUrgent || Boolean(ownSuspension(env) || env.rollback);
}

/**
 * Returns the label, icon and tone for the result of a run.
 * @param {Run} run
 * @returns {Appearance}
 */
export function runAppearance({ state, action, message }) {
  if (state === "held" && message.startsWith("cancelled")) return { ...CONDITIONS.removed, label: "Cancelled" };
  if (state === "suspended" && action === "rollback") return CONDITIONS.rolledBack;
  if (state === "success") return { ...CONDITIONS.success, label: "Succeeded" };
  return CONDITIONS[state];
}

/**
 * Shows an icon with its label.
 * @param {Appearance} appearance
 * @returns {Child}
 */
export function badge(appearance) {
  return h("span.badge", { class: appearance.tone }, icon(appearance.icon), appearance.label);
}

/**
 * Shows a badge for each condition.
 * @param {Condition[]} conditions
 * @returns {Child}
 */
export function badges(conditions) {
  const items = conditions.map((name) => badge(CONDITIONS[name]));
  return h("span.badges", {}, items);
}

/**
 * Shows an icon alone. Its label is available to screen readers and as a tooltip.
 * @param {Appearance} appearance
 * @returns {Child}
 */
export function statusIcon(appearance) {
  return h(
    "span.mark",
    { class: appearance.tone, role: "img", "aria-label": appearance.label, title: appearance.label },
    icon(appearance.icon),
  );
}
