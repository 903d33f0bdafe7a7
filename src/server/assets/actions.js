// This module builds the "Run action" dialog, which has a field for each input of the chosen action.

/** @import {Child, Props} from "./dom.js" */
/** @import {Action, Environment, Input} from "./types.js" */
import { sendCommand } from "./approvals.js";
import { openConfirmation, drawDialog, textField } from "./dialog.js";
import { h } from "./dom.js";
import { shortName } from "./format.js";
import { callout } from "./parts.js";

/**
 * Every environment has this action, unless it declares its own action with the same name.
 * @type {Action}
 */
const DEPLOY = { name: "deploy", type: "deploy" };

const ACTION_DESCRIPTIONS = {
  deploy: "Plans and applies again, with hooks, although Git has not changed. A plan that needs approval still waits.",
  workflows: "Runs the action's tasks once.",
  destroy: "It stays destroyed until a deploy, or a commit that changes it.",
};

/**
 * Builds a labelled drop-down list.
 * @param {Child} label
 * @param {Props} props
 * @param {{value: string, text: string}[]} options
 * @returns {Child}
 */
function selectField(label, props, options) {
  const optionElements = options.map(({ value, text }) => h("option", { value }, text));
  return h("label.field", { key: props.name }, h("span", {}, label), h("select", props, optionElements));
}

/**
 * Builds the form field for one input of an action.
 * @param {Input} input
 */
function inputField({ name, required, sensitive, choices = [] }) {
  const label = [h("code", {}, name), !required && h("span.muted", {}, " optional")];
  const props = { name: `input:${name}`, required };
  if (sensitive) return textField(label, { ...props, type: "password", autocomplete: "new-password" });
  if (choices.length === 0) return textField(label, { ...props, autocapitalize: "off", spellcheck: "false" });

  const placeholder = required ? "Choose…" : "Its default";
  const options = ["", ...choices].map((value) => ({ value, text: value || placeholder }));
  return selectField(label, props, options);
}

/**
 * Reads the action's inputs from the form. An empty input is left out, so that it keeps its default.
 * @param {Action} action
 * @param {FormData} form
 */
function inputValues({ inputs = [] }, form) {
  const entries = inputs.map(({ name }) => [name, form.get(`input:${name}`)]);
  return Object.fromEntries(entries.filter(([, value]) => value));
}

/**
 * Opens the dialog in which the user picks one of the environment's actions and runs it.
 * @param {Environment} env
 * @returns {void}
 */
export function askToRun(env) {
  const declared = env.actions ?? [];
  const hasOwnDeploy = declared.some(({ name }) => name === DEPLOY.name);
  const actions = hasOwnDeploy ? declared : [DEPLOY, ...declared];
  const actionOptions = actions.map(({ name, resource }, index) => ({
    value: String(index),
    text: resource ? `${name}, on ${resource}` : name,
  }));
  const resourceNames = env.resources.filter(({ provider }) => provider).map(({ name }) => name);
  const resourceOptions = ["", ...resourceNames].map((name) => ({ value: name, text: name || "All of them" }));

  let action = actions[0];
  /** @param {{target: HTMLSelectElement}} event */
  const onchange = ({ target }) => {
    action = actions[Number(target.value)];
    drawDialog();
  };

  openConfirmation(() => {
    const isDestroy = action.type === "destroy";
    const canChooseResource = action === DEPLOY && resourceNames.length > 1;
    const selected = String(actions.indexOf(action));
    const destroyWarning = [
      h("b", {}, `This destroys ${shortName(env)}, with all that is in: `),
      resourceNames.join(", "),
    ];
    return {
      title: `Run an action on ${shortName(env)}`,
      body: [
        selectField("Action", { name: "action", value: selected, onchange, autofocus: true }, actionOptions),
        isDestroy && callout("bad", "alert", destroyWarning),
        h("p.muted", {}, ACTION_DESCRIPTIONS[action.type]),
        canChooseResource && selectField("Resource", { name: "resource" }, resourceOptions),
        // The key gives each action new fields, so that text typed for one action is not sent with another.
        [h("div.fields", { key: selected }, action.inputs?.map(inputField))],
      ],
      confirmLabel: isDestroy ? "Destroy" : `Run ${action.name}`,
      isDangerous: isDestroy,
      nameToType: isDestroy ? env.name : undefined,
      send: (form) => {
        const resource = action.resource ?? (form.get("resource") || undefined);
        return sendCommand(env, "run", form, { action: action.name, resource, values: inputValues(action, form) });
      },
      successMessage: `Ordered \`${action.name}\` for ${shortName(env)}.`,
    };
  });
}
