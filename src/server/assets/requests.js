// This module builds the dialogs that ask for a change to an environment's file: new inputs, or its removal.

/** @import {Catalog, Environment} from "./types.js" */
import { Answers } from "./answers.js";
import { envPath, get } from "./api.js";
import { sendCommand } from "./approvals.js";
import { drawDialog, failureText, openConfirmation, openMessage, selectField } from "./dialog.js";
import { h } from "./dom.js";
import { shortName } from "./format.js";
import { inputFields } from "./inputs.js";
import { callout, joined } from "./parts.js";
import { proposalOutcome, showProposal } from "./proposal.js";

/**
 * Fetches an environment's form, and opens the dialog in which the user changes its inputs and its version.
 * @param {Environment} env
 * @returns {Promise<void>}
 */
export async function askToChangeInputs(env) {
  const title = `Change the inputs of ${declaredName(env)}`;
  const isStillWanted = openMessage(title, h("p.muted", {}, "Loading…"));
  try {
    const { catalog } = await get(`${envPath(env)}/inputs`);
    if (catalog && isStillWanted()) openInputs(env, title, catalog);
  } catch (error) {
    if (isStillWanted()) openMessage(title, failureText(error));
  }
}

/**
 * All copies of an environment come from one spec, which has the name without the `@` part.
 * @param {Environment} env
 */
function declaredName(env) {
  return shortName(env).split("@")[0];
}

/**
 * @param {Environment} env
 * @param {string} title
 * @param {Catalog} catalog
 */
function openInputs(env, title, { templates: [{ forms }], current, secrets, opensPullRequests }) {
  const answers = new Answers(current);
  const pinned = current?.version ?? "";
  /** @param {string} wanted */
  const formOf = (wanted) => forms.find((form) => form.version === wanted) ?? forms[0];
  const versions = forms.flatMap(({ version }, index) => {
    const remarks = [version === pinned && "now", index === 0 && "latest"].filter(Boolean).join(", ");
    return version ? [{ value: version, text: remarks ? `${version} (${remarks})` : version }] : [];
  });
  if (!pinned) versions.unshift({ value: "", text: "Follow the latest (now)" });

  let version = pinned;
  const onchange = (/** @type {{target: HTMLSelectElement}} */ { target }) => {
    version = target.value;
    drawDialog();
  };

  openConfirmation(() => {
    const form = formOf(version);
    const lost = answers.lostBetween(formOf(pinned), form);
    const lostNames = joined(lost.map((name) => h("code", {}, name)));
    return {
      title,
      body: [
        versions.length > 1 && selectField("Version", { name: "version", value: version, onchange }, versions),
        lost.length > 0 && callout("warn", "info", [`The file loses what ${version} does not take: `, lostNames]),
        form.inputs.length === 0 && h("p.muted", {}, "Its template has no inputs."),
        inputFields(form, answers, secrets, drawDialog),
      ],
      confirmLabel: opensPullRequests ? "Open a pull request" : "Write the file",
      startsAtTop: true,
      send: (data) => {
        const changes = answers.changes(form);
        const unset = [...changes.unset, ...lost];
        return sendCommand(env, "change", data, {
          ...changes,
          unset,
          version: version === pinned ? undefined : version,
        });
      },
      outcome: proposalOutcome,
      next: showProposal,
    };
  });
}

/**
 * Opens the dialog that asks to take an environment out of Git.
 * @param {Environment} env
 * @returns {void}
 */
export function askToRemove(env) {
  const name = declaredName(env);
  const copies = env.name.includes("@") ? ", with all its copies" : "";
  const resources = env.resources.map((resource) => resource.name).join(", ");
  openConfirmation(() => ({
    title: `Remove ${name}`,
    body: [
      callout("bad", "alert", [
        h("b", {}, `This takes ${name} out of Git${copies}. `),
        resources && `Its resources are: ${resources}`,
      ]),
      h("p.muted", {}, "Nothing is destroyed until the change is merged. A plan that needs approval still waits."),
    ],
    confirmLabel: "Propose the removal",
    isDangerous: true,
    nameToType: env.name.split("@")[0],
    send: (form) => sendCommand(env, "remove", form),
    outcome: proposalOutcome,
    next: (answer) => showProposal(answer, { isRemoval: true }),
  }));
}
