// The question before running an action, with a field for each of its inputs.

/** @import {Child, Props} from "./dom.js" */
/** @import {Action, Environment, Input} from "./types.js" */
import { order } from "./approvals.js";
import { ask, drawDialog, field } from "./dialog.js";
import { h } from "./dom.js";
import { shortName } from "./format.js";
import { callout } from "./parts.js";

/** Every environment has it, unless it declares its own of that name. @type {Action} */
const DEPLOY = { name: "deploy", type: "deploy" };

const EFFECTS = {
  deploy: "Plans and applies again, with hooks, although Git has not changed. A plan that needs approval still waits.",
  workflows: "Runs the action's tasks once.",
  destroy: "It stays destroyed until a deploy, or a commit that changes it.",
};

/** @param {Child} label @param {Props} props @param {[string, string][]} options Each a value and its label. */
function select(label, props, options) {
  const all = options.map(([value, text]) => h("option", { value }, text));
  return h("label.field", { key: props.name }, h("span", {}, label), h("select", props, all));
}

/** @param {Input} input */
function inputField({ name, required, sensitive, choices = [] }) {
  const label = [h("code", {}, name), !required && h("span.muted", {}, " optional")];
  const props = { name: `input:${name}`, required };
  if (sensitive) return field(label, { ...props, type: "password", autocomplete: "new-password" });
  if (choices.length === 0) return field(label, { ...props, autocapitalize: "off", spellcheck: "false" });
  return select(
    label,
    props,
    ["", ...choices].map((value) => [value, value || (required ? "Choose…" : "Its default")]),
  );
}

/** An input that is left empty keeps its default. @param {Action} action @param {FormData} form */
function valuesIn({ inputs = [] }, form) {
  return Object.fromEntries(inputs.map(({ name }) => [name, form.get(`input:${name}`)]).filter(([, value]) => value));
}

/** @param {Environment} env */
export function askToRun(env) {
  const declared = env.actions ?? [];
  const hasOwnDeploy = declared.some(({ name }) => name === DEPLOY.name);
  const actions = hasOwnDeploy ? declared : [DEPLOY, ...declared];
  const names = env.resources.filter(({ provider }) => provider).map(({ name }) => name);
  let action = actions[0];
  const onchange = (/** @type {{target: HTMLSelectElement}} */ { target }) => {
    action = actions[Number(target.value)];
    drawDialog();
  };

  ask(() => {
    const isDestroy = action.type === "destroy";
    const takesResource = action === DEPLOY && names.length > 1;
    const chosen = String(actions.indexOf(action));
    const loss = [h("b", {}, `This destroys ${shortName(env)}, with all that is in: `), names.join(", ")];
    return {
      title: `Run an action on ${shortName(env)}`,
      body: [
        select(
          "Action",
          { name: "action", value: chosen, onchange, autofocus: true },
          actions.map(({ name, resource }, index) => [String(index), resource ? `${name}, on ${resource}` : name]),
        ),
        isDestroy && callout("bad", "alert", loss),
        h("p.muted", {}, EFFECTS[action.type]),
        takesResource &&
          select(
            "Resource",
            { name: "resource" },
            ["", ...names].map((name) => [name, name || "All of them"]),
          ),
        // The key keeps what was typed for one action from going to another.
        [h("div.fields", { key: chosen }, action.inputs?.map(inputField))],
      ],
      confirm: isDestroy ? "Destroy" : `Run ${action.name}`,
      isDangerous: isDestroy,
      typed: isDestroy ? env.name : undefined,
      send: (form) => {
        const resource = action.resource ?? (form.get("resource") || undefined);
        return order(env, "run", form, { action: action.name, resource, values: valuesIn(action, form) });
      },
      done: `Ordered \`${action.name}\` for ${shortName(env)}.`,
    };
  });
}
