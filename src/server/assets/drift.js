// This module checks an environment for drift, and builds the dialog that repairs it.

/** @import {GetLatest} from "./approvals.js" */
/** @import {Outcome} from "./dialog.js" */
/** @import {Environment, Report, Resource} from "./types.js" */
import { messageOf, post } from "./api.js";
import { readReason } from "./approvals.js";
import { changeList } from "./changes.js";
import { openConfirmation, toast } from "./dialog.js";
import { h } from "./dom.js";
import { fullName, shortName, toSentence } from "./format.js";
import { screen } from "./screen.js";

/**
 * Returns the resources whose drift a repair would undo. A resource that has a plan waits for approval instead.
 * @param {Environment} env
 * @returns {Resource[]}
 */
export function repairableResources(env) {
  return env.resources.filter(({ drifted, plans }) => drifted && plans.length === 0);
}

/**
 * Compares the environment with what was last applied, and reports the result in a toast. It changes nothing.
 * @param {Environment} env
 * @returns {Promise<void>}
 */
export async function checkDrift(env) {
  toast("good", `Checking ${shortName(env)}…`);
  try {
    const answer = await post("api/v1/drift", { environments: [fullName(env)] });
    const { tone, text } = driftOutcome(answer, "has drifted", "has no drift");
    toast(tone, text);
  } catch (error) {
    toast("bad", toSentence(messageOf(error)));
  }
  screen.refresh();
}

/**
 * Opens the dialog that repairs the environment's drift.
 * @param {Environment} env
 * @param {GetLatest} getLatest
 * @returns {void}
 */
export function askToRepair(env, getLatest) {
  const drift = (/** @type {Environment | null} */ which) =>
    JSON.stringify(which && repairableResources(which).map(({ changes }) => changes));
  openConfirmation(() => ({
    title: `Repair ${shortName(env)}?`,
    body: [
      h("p", {}, "This puts back what was last applied. Values that an action has set stay, and no hook runs."),
      repairableResources(env).map(({ name, changes }) =>
        h("div.fields", { key: name }, h("b", {}, name), changeList(`repair ${name}`, changes)),
      ),
    ],
    confirmLabel: "Repair",
    isWide: true,
    hasChanged: drift(env) !== drift(getLatest()),
    send: (form) => post("api/v1/drift", { environments: [fullName(env)], repair: true, reason: readReason(form) }),
    outcome: (answer) => driftOutcome(answer, "is not repaired yet", "is repaired"),
  }));
}

/**
 * Describes the answer to a check or a repair.
 * @param {Report | null} answer
 * @param {string} ifDrifted
 * @param {string} otherwise
 * @returns {Outcome}
 */
function driftOutcome(answer, ifDrifted, otherwise) {
  const env = answer?.environments[0];
  const problem = answer?.diagnostics.find(({ severity }) => severity !== "notice");
  if (!env || problem) return { tone: "bad", text: toSentence(problem?.message ?? "there was no result") };
  const name = `\`${shortName(env)}\``;
  if (env.resources.some(({ unchecked }) => unchecked)) return { tone: "bad", text: `${name} could not be checked.` };
  return env.drifted ? { tone: "bad", text: `${name} ${ifDrifted}.` } : { tone: "good", text: `${name} ${otherwise}.` };
}
