// This module builds the callouts at the top of an environment's page. Each says what is wrong, and offers the next
// step.

/** @import {GetLatest} from "./approvals.js" */
/** @import {Appearance} from "./conditions.js" */
/** @import {Child} from "./dom.js" */
/** @import {Environment, Run} from "./types.js" */
import { envHref, runHref } from "./address.js";
import { askToPassGate } from "./approvals.js";
import { CONDITIONS, healthCondition } from "./conditions.js";
import { actionButton } from "./dialog.js";
import { h } from "./dom.js";
import { askToRepair, repairableResources } from "./drift.js";
import { groupBy, toSentence, truncate } from "./format.js";
import { underlyingStatus, ownSuspension } from "./holds.js";
import { askToResume } from "./incidents.js";
import { attribution, callout, commitLabel, messageText, timeAgo } from "./parts.js";
import { mayAct } from "./session.js";

/** A failed action has a notice for this long, or until the action runs again. */
const FAILED_ACTION_MS = 24 * 3600 * 1000;

/**
 * Builds the callouts that explain the environment's status, health, drift, removal, suspension and rollback.
 * @param {Environment} env
 * @param {Run[]} runs The newest run comes first.
 * @param {GetLatest} getLatest
 * @returns {Child}
 */
export function notices(env, runs, getLatest) {
  const suspension = ownSuspension(env);
  const isSuspendedWithAll = env.suspension && !suspension && !env.rollback;
  /** @param {string} label */
  const resumeButton = (label) => noticeButton(env, label, () => askToResume(env, getLatest));
  return [
    statusNotice(env, runs, getLatest),
    lastErrorNotice(env),
    healthNotice(env),
    failedActionNotices(env, runs),
    driftNotice(env, getLatest),
    env.removed && callout("warn", "alert", "Git no longer declares this environment."),
    isSuspendedWithAll &&
      callout("warn", "pause", "It is suspended with all the others.", resumeButton("Resume only this…")),
    suspension &&
      callout("warn", "pause", [h("b", {}, "Suspended"), " ", attribution(suspension)], resumeButton("Resume…")),
    rollbackNotice(env, !suspension && resumeButton("Resume…")),
  ];
}

/**
 * Builds a callout's button, if the user may act on the environment.
 * @param {Environment} env
 * @param {string} label
 * @param {() => void} open
 */
function noticeButton(env, label, open) {
  return mayAct(env.project) && actionButton(label, open, { class: "small" });
}

/**
 * Shows the environment's message, with the next step that the user can take.
 * @param {Environment} env
 * @param {Run[]} runs
 * @param {GetLatest} getLatest
 */
function statusNotice(env, runs, getLatest) {
  const { state, message } = underlyingStatus(env);
  const isShownWithPlan = env.resources.some(
    (resource) => resource.plans.length > 0 && resource.message && message.endsWith(resource.message),
  );
  const isNeeded = state === "inprogress" || env.gate || (message && !isShownWithPlan);
  if (!isNeeded) return null;

  /** @type {Pick<Appearance, "tone" | "icon">} */
  const appearance = state === "success" || state === "suspended" ? { tone: "quiet", icon: "info" } : CONDITIONS[state];
  const text = h("p.message", {}, messageText(toSentence(message || "a run is under way")));
  const failedRun = env.failedRun ?? runs.find((run) => run.state === "failed")?.id;
  const nextSteps = [
    env.gate && noticeButton(env, "Pass the gate…", () => askToPassGate(env, getLatest)),
    state === "inprogress" && h("a.button.small", { href: `${envHref(env)}/log` }, "Follow the log"),
    state === "failed" && failedRun && logButton(env, failedRun),
  ];
  return callout(appearance.tone, appearance.icon, text, nextSteps);
}

/**
 * @param {Environment} env
 * @param {Child} resumeButton
 */
function rollbackNotice(env, resumeButton) {
  const { rollback } = env;
  if (!rollback) return null;
  const progress = underlyingStatus(env).isRolledBack ? "Rolled back" : "Rolling back";
  const commit = env.checkpoints?.find(({ run }) => run === rollback.run)?.cause?.commit ?? rollback.commit;
  const target = h("a", { href: runHref(env, rollback.run) }, commitLabel(commit) || "a run");
  return callout("warn", "undo", [h("b", {}, progress), " to ", target, " ", attribution(rollback)], resumeButton);
}

/**
 * Shows why the environment is degraded, or why its health is unknown. A run's own message covers a rollout.
 * @param {Environment} env
 */
function healthNotice(env) {
  for (const name of /** @type {const} */ (["degraded", "healthUnknown"])) {
    const resource = env.resources.find((candidate) => healthCondition(candidate) === name);
    if (!resource) continue;
    const { tone, icon, label } = CONDITIONS[name];
    const reason = messageText(`\`${resource.name}\`: ${resource.healthMessage}`);
    return callout(tone, icon, h("p.message", {}, h("b", {}, `${label}. `), reason));
  }
  return null;
}

/**
 * @param {Environment} env
 * @param {GetLatest} getLatest
 */
function driftNotice(env, getLatest) {
  const names = repairableResources(env).map(({ name }) => `\`${name}\``);
  if (names.length === 0) return null;
  const text = messageText(`Changed outside Git: ${names.join(", ")}.`);
  if (env.suspension) return callout("drift", "drift", [text, " It can be repaired after a resume."]);
  const repair = noticeButton(env, "Repair…", () => askToRepair(env, getLatest));
  return callout("drift", "drift", text, repair);
}

/**
 * Shows the actions whose last run failed. Such a failure does not change the environment's state.
 * @param {Environment} env
 * @param {Run[]} runs The newest run comes first.
 */
function failedActionNotices(env, runs) {
  const ofActions = runs.filter(({ action }) => action && action !== "rollback");
  const lastRuns = [...groupBy(ofActions, ({ action }) => String(action)).values()].map(([last]) => last);
  const failed = lastRuns.filter(
    ({ id, state, ended }) =>
      state === "failed" && id !== env.failedRun && Date.now() - Date.parse(ended) < FAILED_ACTION_MS,
  );
  return failed.map(({ id, action, ended, message }) => {
    const what = h("b", {}, "The action ", h("code", {}, action), " failed ");
    const text = h("p.message", {}, what, timeAgo(ended), ": ", messageText(truncate(message, 400)));
    return callout("bad", "cross", text, logButton(env, id));
  });
}

/**
 * @param {Environment} env
 * @param {string} run
 */
function logButton(env, run) {
  return h("a.button.small", { href: runHref(env, run) }, "See the log");
}

/**
 * Keeps an apply's error in view while its retry waits.
 * @param {Environment} env
 */
function lastErrorNotice(env) {
  if (!env.lastError) return null;
  const text = h("p.message", {}, h("b", {}, "The last attempt failed. "), messageText(env.lastError));
  return callout("bad", "cross", text, env.failedRun && logButton(env, env.failedRun));
}
