// This module builds the dialogs that suspend and resume environments.

/** @import {GetLatest} from "./approvals.js" */
/** @import {Environment} from "./types.js" */
import { get, messageOf, post } from "./api.js";
import { sendCommand, readReason } from "./approvals.js";
import { changeTotals, lossesOf, lossNotice } from "./changes.js";
import { isApproved } from "./conditions.js";
import { drawDialog, openConfirmation } from "./dialog.js";
import { h } from "./dom.js";
import { shortName, toSentence } from "./format.js";
import { ownSuspension } from "./holds.js";
import { callout, attribution, envName } from "./parts.js";
import { Preview, approvedBy } from "./preview.js";
import { session } from "./session.js";

/**
 * Opens the dialog that suspends one environment.
 * @param {Environment} env
 * @returns {void}
 */
export function askToSuspend(env) {
  openConfirmation(() => ({
    title: `Suspend ${shortName(env)}?`,
    body: h(
      "p",
      {},
      "Nothing more is applied or repaired here until it is resumed, also after a restart. What is deployed keeps running.",
    ),
    confirmLabel: "Suspend",
    isSafeWhenStale: true,
    send: (form) => sendCommand(env, "suspend", form),
    outcome: `Suspended ${shortName(env)}.`,
  }));
}

/**
 * Opens the dialog that ends one environment's suspension and rollback.
 * @param {Environment} env
 * @param {GetLatest} getLatest
 * @returns {void}
 */
export function askToResume(env, getLatest) {
  const preview = new Preview();
  preview.load(env, "resume", {});
  let previewedHead = env.head;
  const approved = env.resources.filter(isApproved);
  openConfirmation(() => {
    // A commit that lands while the dialog is open would be applied too.
    const head = getLatest()?.head;
    if (head !== previewedHead) {
      previewedHead = head;
      preview.load(env, "resume", {});
    }
    // If the preview has failed, the approved plans are still known.
    const losses = preview.hasResult() ? preview.losses() : lossesOf(approved);
    const isDangerous = losses.length > 0 || preview.destroys();
    return {
      title: `Resume ${shortName(env)}?`,
      body: [
        env.suspension && callout("warn", "pause", ["Suspended ", attribution(env.suspension)]),
        env.rollback && callout("warn", "undo", ["Rolled back ", attribution(env.rollback)]),
        h(
          "p",
          {},
          env.rollback && h("b", {}, "This ends the rollback. "),
          "What Git declares now is applied, and drift is repaired again.",
        ),
        lossNotice(losses),
        !preview.hasResult() && approvedPlanList([env]),
        preview.draw(),
        session.suspension && h("p.muted", {}, "The other environments stay suspended."),
      ],
      confirmLabel: "Resume",
      isWide: true,
      isLoading: preview.isLoading,
      isDangerous,
      nameToType: isDangerous ? env.name : undefined,
      hasChanged: !hasSameControls(env, getLatest()),
      send: (form) => sendCommand(env, "resume", form),
      outcome: `Resumed ${shortName(env)}.`,
    };
  });
}

/**
 * Lists the plans that have been approved, with who approved them.
 * @param {Environment[]} environments
 */
function approvedPlanList(environments) {
  const items = environments.flatMap((env) =>
    env.resources
      .filter(isApproved)
      .map(({ name, changes, approvals = [] }) =>
        h("li", {}, h("p.line", {}, envName(env), name, changeTotals(changes)), h("p", {}, approvedBy(approvals))),
      ),
  );
  return items.length > 0 && h("ul.plans", {}, items);
}

/**
 * Opens the dialog that suspends every environment.
 * @returns {void}
 */
export function askToSuspendAll() {
  openConfirmation(() => ({
    title: "Suspend every environment?",
    body: h(
      "p",
      {},
      "Nothing more is applied or repaired in any project until an admin resumes, also after a restart. What is deployed keeps running.",
    ),
    confirmLabel: "Suspend all",
    isDangerous: true,
    isSafeWhenStale: true,
    send: (form) => post("api/v1/suspend", { reason: readReason(form) }),
    outcome: "Suspended every environment.",
  }));
}

/**
 * Opens the dialog that ends the suspension of all environments.
 * @returns {void}
 */
export function askToResumeAll() {
  const shown = session.suspension;
  /** @type {Environment[] | null} */
  let resumed = null;
  let failure = "";
  get("environments", { brief: "true" })
    .then((report) => {
      resumed = report.environments.filter((env) => env.suspension && !ownSuspension(env));
    })
    .catch((error) => {
      failure = messageOf(error);
    })
    .finally(drawDialog);

  openConfirmation(() => {
    const losses = (resumed ?? []).flatMap(approvedLosses);
    const changing = (resumed ?? []).filter(({ message }) => message.endsWith("changes wait"));
    return {
      title: "Resume every environment?",
      body: [
        shown && callout("warn", "pause", ["Suspended ", attribution(shown)]),
        h(
          "p",
          {},
          "What Git declares now is applied, and schedules that have come due run. An environment that was suspended or rolled back by itself stays so.",
        ),
        failure && callout("warn", "question", `The approved plans are not known. ${toSentence(failure)}`),
        lossNotice(losses),
        approvedPlanList(resumed ?? []),
        changing.length > 0 && h("p", {}, "Git has changed for ", h("b", {}, changing.map(shortName).join(", ")), "."),
      ],
      confirmLabel: "Resume all",
      isLoading: !resumed && !failure,
      isDangerous: losses.length > 0,
      nameToType: losses.length > 0 ? "all" : undefined,
      hasChanged: session.suspension?.at !== shown?.at,
      send: (form) => post("api/v1/resume", { reason: readReason(form) }),
      outcome: "Resumed.",
    };
  });
}

/** @param {Environment} env */
function approvedLosses(env) {
  const losses = lossesOf(env.resources.filter(isApproved));
  return losses.map(({ change, where }) => ({ change, where: `${where} of ${shortName(env)}` }));
}

/**
 * Tests whether the suspension, the rollback and the approvals that a dialog shows are still current.
 * @param {Environment} shown
 * @param {Environment | null} latest
 */
function hasSameControls(shown, latest) {
  const controls = (/** @type {Environment} */ { suspension, rollback, resources }) =>
    JSON.stringify([suspension?.at, rollback?.at, resources.flatMap(({ approvals = [] }) => approvals)]);
  return latest !== null && controls(shown) === controls(latest);
}
