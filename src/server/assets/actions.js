// This module builds the "Run action" dialog, which has a field for each input of the chosen action.

/** @import {Action, ActionValue, Environment, Input} from "./types.js" */
import { sendCommand } from "./approvals.js";
import { openConfirmation, drawDialog, selectField, textField } from "./dialog.js";
import { h } from "./dom.js";
import { shortName, valueText } from "./format.js";
import { callout } from "./parts.js";

/**
 * Every environment has these two actions, unless it declares its own with the same names.
 * @type {Action}
 */
const DEPLOY = { name: "deploy", type: "deploy" };
/** @type {Action} */
const DESTROY = { name: "destroy", type: "destroy" };

const ACTION_DESCRIPTIONS = {
  deploy: "Plans and applies again, with hooks, although Git has not changed. A plan that needs approval still waits.",
  workflows: "Runs the action's tasks once.",
  destroy: "It stays destroyed until a deploy, or a commit that changes it.",
};

const VALUE_TYPES = { text: "", json: "JSON", hcl: "HCL", expression: "an expression" };

/**
 * Builds the form field for one input of an action. An input that cannot be set is only shown.
 * @param {Input} input
 */
function inputField(input) {
  const { name, required, sensitive, choices = [] } = input;
  if (input.fixed) {
    return h(
      "p.muted",
      { key: name },
      h("code", {}, name),
      input.default ? ` is always ${input.default}` : " is fixed",
    );
  }
  const label = inputLabel(input);
  const props = { name: `input:${name}`, required };
  if (sensitive) return textField(label, { ...props, type: "password", autocomplete: "new-password" });
  if (choices.length === 0) {
    return textField(label, { ...props, placeholder: input.default, autocapitalize: "off", spellcheck: "false" });
  }

  const ifEmpty = input.default ? `Its default, ${input.default}` : "Its default";
  const options = ["", ...choices].map((value) => ({ value, text: value || (required ? "Choose…" : ifEmpty) }));
  return selectField(label, props, options);
}

/** @param {Input} input */
function inputLabel({ name, description, required, valueType = "text", default: defaultValue }) {
  const remarks = [VALUE_TYPES[valueType], !required && (defaultValue ? `default: ${defaultValue}` : "optional")];
  return [
    h("code", {}, name),
    h("span.muted", {}, ` ${remarks.filter(Boolean).join(", ")}`),
    description && h("span.muted.hint", {}, description),
  ];
}

/**
 * Asks whether a deploy keeps the values that actions have set. It keeps them unless the user says otherwise.
 * @param {ActionValue[]} values
 */
function actionValuesField(values) {
  const items = values.map(({ resource, variable, value, action }) =>
    h("li", {}, h("code", {}, `${variable} = ${valueText(value)}`), ` in ${resource}, by the action ${action}`),
  );
  const choice = (/** @type {string} */ value, /** @type {string} */ label) =>
    h("label.choice", {}, h("input", { type: "radio", name: "values", value, checked: value === "keep" }), label);
  return h(
    "fieldset.fields",
    {},
    h("legend", {}, "Actions have set values in place of Git's"),
    h("ul", {}, items),
    h("div.choices", {}, choice("keep", "Keep these values"), choice("reset", "Go back to the values in Git")),
  );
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
  const { actions: declared = [], actionValues = [] } = env;
  const unlessDeclared = (/** @type {Action} */ builtIn) =>
    declared.some(({ name }) => name === builtIn.name) ? [] : [builtIn];
  const actions = [...unlessDeclared(DEPLOY), ...declared, ...unlessDeclared(DESTROY)];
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
        action.description && h("p", {}, action.description),
        h("p.muted", {}, ACTION_DESCRIPTIONS[action.type]),
        canChooseResource && selectField("Resource", { name: "resource" }, resourceOptions),
        action === DEPLOY && actionValues.length > 0 && actionValuesField(actionValues),
        // The key gives each action new fields, so that text typed for one action is not sent with another.
        [h("div.fields", { key: selected }, action.inputs?.map(inputField))],
      ],
      confirmLabel: isDestroy ? "Destroy" : `Run ${action.name}`,
      isDangerous: isDestroy,
      nameToType: isDestroy ? env.name : undefined,
      send: (form) => {
        const resource = action.resource ?? (form.get("resource") || undefined);
        const values = inputValues(action, form);
        // A value that was set after the dialog opened is kept too, since the user has not chosen to lose it.
        const keepValues = action === DEPLOY && form.get("values") !== "reset";
        return sendCommand(env, "run", form, { action: action.name, resource, values, keepValues });
      },
      outcome: `Ordered \`${action.name}\` for ${shortName(env)}.`,
    };
  });
}
