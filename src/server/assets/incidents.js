// This module builds the dialogs that are used during an incident: suspend, resume and roll back.

/** @import {GetLatest} from "./approvals.js" */
/** @import {Checkpoint, Environment} from "./types.js" */
import { post } from "./api.js";
import { sendCommand, readReason } from "./approvals.js";
import { openConfirmation } from "./dialog.js";
import { h } from "./dom.js";
import { exactTime, shortName } from "./format.js";
import { timeAgo, callout, commitLabel, attribution } from "./parts.js";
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
    successMessage: `Suspended ${shortName(env)}.`,
  }));
}

/**
 * Opens the dialog that ends one environment's suspension and rollback.
 * @param {Environment} env
 * @param {GetLatest} getLatest
 * @returns {void}
 */
export function askToResume(env, getLatest) {
  openConfirmation(() => ({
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
      session.suspension && h("p.muted", {}, "The other environments stay suspended."),
    ],
    confirmLabel: "Resume",
    hasChanged: !hasSameControls(env, getLatest()),
    send: (form) => sendCommand(env, "resume", form),
    successMessage: `Resumed ${shortName(env)}.`,
  }));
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
    successMessage: "Suspended every environment.",
  }));
}

/**
 * Opens the dialog that ends the suspension of all environments.
 * @returns {void}
 */
export function askToResumeAll() {
  const shown = session.suspension;
  openConfirmation(() => ({
    title: "Resume every environment?",
    body: [
      shown && callout("warn", "pause", ["Suspended ", attribution(shown)]),
      h(
        "p",
        {},
        "What Git declares now is applied. An environment that was suspended or rolled back by itself stays so.",
      ),
    ],
    confirmLabel: "Resume all",
    hasChanged: session.suspension?.at !== shown?.at,
    send: (form) => post("api/v1/resume", { reason: readReason(form) }),
    successMessage: "Resumed.",
  }));
}

/**
 * Tests whether the suspension and the rollback that a dialog shows are still the current ones.
 * @param {Environment} shown
 * @param {Environment | null} latest
 */
function hasSameControls(shown, latest) {
  return shown.suspension?.at === latest?.suspension?.at && shown.rollback?.at === latest?.rollback?.at;
}

/** @param {Checkpoint} checkpoint */
function checkpointChoice({ run, version, commit: id, at, isDefault }) {
  return h(
    "label.choice",
    { title: exactTime(at) },
    h("input", { type: "radio", name: "to", value: run, checked: isDefault, required: true }),
    version && h("b", {}, version),
    commitLabel(id),
    h("span.muted", {}, timeAgo(at)),
    isDefault && h("span.tag", {}, "last healthy before this"),
  );
}

/**
 * Opens the dialog in which the user picks a checkpoint to roll back to, and the stateful resources to include.
 * @param {Environment} env
 * @param {GetLatest} getLatest
 * @returns {void}
 */
export function askToRollBack(env, getLatest) {
  const checkpoints = env.checkpoints ?? [];
  const stateful = env.resources.filter((resource) => resource.stateful);
  const others = env.resources.filter((resource) => resource.provider && !resource.stateful).map(({ name }) => name);
  const choices = stateful.map(({ name, provider }) =>
    h(
      "label.choice",
      {},
      h("input", { type: "checkbox", name: "resources", value: name }),
      h("b", {}, name),
      h("span.muted", {}, provider),
    ),
  );
  const body = [
    h("fieldset", {}, h("legend", {}, "Go back to"), h("div.choices", {}, checkpoints.map(checkpointChoice))),
    others.length > 0 &&
      h(
        "p",
        {},
        "This applies the inputs of that run to ",
        h("b", {}, others.join(", ")),
        ", and prunes what has been added to them since.",
      ),
    stateful.length > 0 &&
      h(
        "fieldset",
        {},
        h("legend", {}, "Stateful resources stay as they are, unless you include them"),
        h("div.choices", {}, choices),
      ),
    h(
      "p.muted",
      {},
      "Soak and windows are skipped; a plan that needs approval still waits. The rollback holds until you resume, or a commit changes this environment.",
    ),
  ];
  openConfirmation(() => ({
    title: `Roll back ${shortName(env)}?`,
    body,
    confirmLabel: "Roll back",
    isDangerous: true,
    hasChanged: getLatest()?.checkpoints?.[0]?.run !== checkpoints[0]?.run,
    send: (form) => sendCommand(env, "rollback", form, { to: form.get("to"), resources: form.getAll("resources") }),
    successMessage: `Ordered a rollback of ${shortName(env)}.`,
  }));
}
