// This module builds the dialog that rolls an environment back, with the diff of the chosen checkpoint.

/** @import {GetLatest} from "./approvals.js" */
/** @import {Checkpoint, Environment, Resource} from "./types.js" */
import { sendCommand } from "./approvals.js";
import { commitSummary } from "./commits.js";
import { drawDialog, openConfirmation } from "./dialog.js";
import { h } from "./dom.js";
import { exactTime, pluralize, shortName } from "./format.js";
import { timeAgo, commitLabel } from "./parts.js";
import { Preview } from "./preview.js";

const MAX_IMAGES = 3;

/**
 * Opens the dialog in which the user picks a checkpoint to roll back to, and the stateful resources to include.
 * @param {Environment} env
 * @param {GetLatest} getLatest
 * @returns {void}
 */
export function askToRollBack(env, getLatest) {
  const checkpoints = env.checkpoints ?? [];
  const stateful = env.resources.filter((resource) => resource.stateful);
  const preview = new Preview();
  preview.load(env, "rollback", { to: checkpoints.find(({ isDefault }) => isDefault)?.run });

  /** @param {{target: HTMLInputElement}} event */
  const onchange = ({ target }) => {
    preview.load(env, "rollback", readChoice(new FormData(target.form ?? undefined)));
    drawDialog();
  };
  const checkpointChoices = checkpoints.map((checkpoint) => checkpointChoice(checkpoint, checkpoints));
  openConfirmation(() => ({
    title: `Roll back ${shortName(env)}?`,
    body: [
      h("fieldset", { onchange }, h("legend", {}, "Go back to"), h("div.choices", {}, checkpointChoices)),
      stateful.length > 0 &&
        h(
          "fieldset",
          { onchange },
          h("legend", {}, "Stateful resources stay as they are, unless you include them"),
          h("div.choices", {}, stateful.map(resourceChoice)),
        ),
      h("fieldset", {}, h("legend", {}, "What would change"), preview.draw()),
      h(
        "p.muted",
        {},
        "Soak and windows are skipped; a plan that needs approval still waits. The rollback holds until you resume, or a commit changes this environment.",
      ),
    ],
    confirmLabel: "Roll back",
    isWide: true,
    isDangerous: true,
    hasChanged: getLatest()?.checkpoints?.[0]?.run !== checkpoints[0]?.run,
    send: (form) => sendCommand(env, "rollback", form, readChoice(form)),
    outcome: `Ordered a rollback of ${shortName(env)}.`,
  }));
}

/** @param {FormData} form */
function readChoice(form) {
  return { to: form.get("to"), resources: form.getAll("resources") };
}

/**
 * @param {Checkpoint} checkpoint
 * @param {Checkpoint[]} all
 */
function checkpointChoice({ run, version, commit, cause, images = [], at, isDefault, isRunning }, all) {
  // The images that tell this checkpoint from the others come first.
  const isInAll = (/** @type {string} */ image) => all.every((other) => other.images?.includes(image));
  const sorted = [...images].sort((a, b) => Number(isInAll(a)) - Number(isInAll(b)));
  const shown = sorted.slice(0, MAX_IMAGES);
  if (sorted.length > MAX_IMAGES) shown.push(pluralize(sorted.length - MAX_IMAGES, "more image"));
  return h(
    "label.choice",
    { title: exactTime(at) },
    h("input", { type: "radio", name: "to", value: run, checked: isDefault, required: true }),
    version && h("b", {}, version),
    commitLabel(cause?.commit ?? commit),
    h("span.muted", {}, timeAgo(at)),
    isRunning && h("span.tag", {}, "running now"),
    isDefault && h("span.tag", {}, "last healthy before this"),
    cause?.subject && h("span.about", {}, commitSummary(cause)),
    shown.length > 0 && h("span.about.details", {}, shown.join(", ")),
  );
}

/** @param {Resource} resource */
function resourceChoice({ name, provider }) {
  return h(
    "label.choice",
    {},
    h("input", { type: "checkbox", name: "resources", value: name }),
    h("b", {}, name),
    h("span.muted", {}, provider),
  );
}
