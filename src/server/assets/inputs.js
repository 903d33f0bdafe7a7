// This module draws the fields for a template's inputs. An input's type, choices and schema decide on its control.

/** @import {Answers} from "./answers.js" */
/** @import {Child, Props} from "./dom.js" */
/** @import {Form, FormInput} from "./types.js" */
import { h } from "./dom.js";
import { groupBy, valueText } from "./format.js";
import { icon } from "./icons.js";

/** @typedef {{value: string, text: string}} Option */

/**
 * A field is an input together with its state in the form.
 * @typedef {object} Field
 * @property {FormInput} input
 * @property {string} name This is the name of its control.
 * @property {string} value
 * @property {string} initial
 * @property {(text: string) => void} set
 */

const VALUE_TYPES = { text: "", expression: "", json: "JSON", hcl: "HCL" };
const MAX_TEXT_ROWS = 10;

/**
 * Builds the fields of a form, in their sections.
 * @param {Form} form
 * @param {Answers} answers
 * @param {string[]} secrets These are the names of the secrets that the project may use.
 * @param {() => void} redraw
 * @returns {Child}
 */
export function inputFields(form, answers, secrets, redraw) {
  const shown = form.inputs.filter((input) => input.required || input.uiSchema?.["ui:widget"] !== "hidden");
  const sections = [...groupBy(shown, ({ section }) => section ?? "")];
  // The inputs with no section come first, since they would otherwise seem to belong to the section above them.
  sections.sort(([a], [b]) => Number(a !== "") - Number(b !== ""));
  return sections.map(([title, inputs]) => {
    const description = inputs.find((input) => input.sectionDescription)?.sectionDescription;
    return h(
      "div.inputs",
      { key: `${form.version} ${title}`, role: title ? "group" : null, "aria-label": title || null },
      title && h("header", {}, h("h3", {}, title), description && h("p.muted", {}, description)),
      inputs.map((input) => inputField(input, answers, secrets, redraw)),
    );
  });
}

/**
 * @param {FormInput} input
 * @param {Answers} answers
 * @param {string[]} secrets
 * @param {() => void} redraw
 */
function inputField(input, answers, secrets, redraw) {
  /** @type {Field} */
  const field = {
    input,
    name: `input:${input.name}`,
    value: answers.get(input),
    initial: answers.initial(input),
    set(text) {
      answers.set(input, text);
      redraw();
    },
  };
  const lock = answers.lockOf(input);
  if (lock) return lockedField(field, lock);
  if (input.sensitive) return secretField(field, secrets, answers.isInFile(input));

  const isBoolean = input.schema?.type === "boolean";
  if (isBoolean && input.choices.length === 0 && ["true", "false"].includes(field.initial)) return checkbox(field);
  const options = optionsOf(input);
  if (options.length === 0) return labelled(input, textControl(field));
  if (input.multiple) return checkboxes(field, options);
  if (input.uiSchema?.["ui:widget"] === "radio") return radios(field, options);
  return labelled(input, dropDown(field, options, emptyOptionText(input), input.required));
}

/** @param {FormInput} input */
function labelOf(input) {
  const { name, required, sensitive, valueType, choices, schema } = input;
  const title = hintOf(input, "ui:title") ?? input.title;
  const isFreeText = !sensitive && choices.length === 0 && !schema?.enum && schema?.type !== "boolean";
  const remarks = [sensitive && "a secret", isFreeText && VALUE_TYPES[valueType], required && "required"];
  return [
    title && title !== name ? [title, " ", h("code.muted", {}, name)] : name,
    h("span.muted", {}, ` ${remarks.filter(Boolean).join(", ")}`),
  ];
}

/**
 * Shows what the template says about an input. A tooltip is written out too, since a phone or a keyboard cannot hover.
 * @param {FormInput} input
 * @param {Child} [note]
 */
function helpOf(input, note) {
  const texts = new Set([
    hintOf(input, "ui:description") ?? input.description,
    input.tooltip,
    hintOf(input, "ui:help"),
  ]);
  const warning = input.immutable && !note && "This cannot change after the launch.";
  return [...texts, note, warning].map((text) => text && h("small.muted", {}, text));
}

/**
 * Returns a text from the input's `uiSchema`, if it has that one.
 * @param {FormInput} input
 * @param {string} key
 */
function hintOf({ uiSchema }, key) {
  return typeof uiSchema?.[key] === "string" ? uiSchema[key] : undefined;
}

/**
 * @param {FormInput} input
 * @param {Child} control
 * @param {Child} [note]
 */
function labelled(input, control, note) {
  return h("label.field", { key: input.name }, h("span", {}, labelOf(input)), control, helpOf(input, note));
}

/**
 * @param {Field} field
 * @param {string} why
 */
function lockedField({ input, initial }, why) {
  const value = h("p.locked", {}, icon("lock"), initial ? h("code", {}, initial) : h("span.muted", {}, "Not shown"));
  return h("div.field", { key: input.name }, h("span", {}, labelOf(input)), value, helpOf(input, why));
}

/**
 * Offers the names of secrets. There is no text field, so a secret's value cannot be typed into Git.
 * @param {Field} field
 * @param {string[]} secrets
 * @param {boolean} isInFile
 */
function secretField(field, secrets, isInFile) {
  const { input, initial } = field;
  const hasUnnamedValue = isInFile && initial === "";
  const ifEmpty = hasUnnamedValue ? "What its file has now" : emptyOptionText(input);
  const options = secrets.map((name) => ({ value: name, text: name }));
  const note =
    secrets.length === 0
      ? "The project may use no secret. An admin can add one to the config file."
      : "Only the secret's name is written to Git.";
  return labelled(input, dropDown(field, options, ifEmpty, input.required && !hasUnnamedValue), note);
}

/**
 * Returns the values that an input allows, or none if it takes any.
 * @param {FormInput} input
 * @returns {Option[]}
 */
function optionsOf({ choices, schema, uiSchema, valueType }) {
  if (choices.length > 0) return choices.map((value) => ({ value, text: value }));
  const allowed = schema?.type === "boolean" ? [true, false] : schema?.enum;
  if (!Array.isArray(allowed)) return [];
  const names = uiSchema?.["ui:enumNames"] ?? schema?.enumNames;
  return allowed.map((value, index) => ({
    value: VALUE_TYPES[valueType] ? JSON.stringify(value) : valueText(value),
    text: valueText(names?.[index] ?? value),
  }));
}

/** @param {FormInput} input */
function emptyOptionText({ required, sensitive, default: defaultValue }) {
  if (required) return "Choose…";
  if (defaultValue) return `Its default, ${defaultValue}`;
  return sensitive ? "Its default, if it has one" : "Not set";
}

/**
 * Adds the values that a field has although they are not offered, so that the form does not hide them.
 * @param {Option[]} options
 * @param {string[]} values
 */
function including(options, values) {
  const others = [...new Set(values)].filter((value) => value && options.every((option) => option.value !== value));
  return [...options, ...others.map((value) => ({ value, text: `${value} (not one of the choices)` }))];
}

/**
 * @param {Field} field
 * @param {Option[]} options
 * @param {string} ifEmpty
 * @param {boolean} required
 */
function dropDown({ input, name, value, initial, set }, options, ifEmpty, required) {
  const all = including(options, [initial, value]);
  // An empty choice would only repeat the default, unless it takes a value out of the environment's file.
  if (!initial || !value || initial !== input.default) all.unshift({ value: "", text: ifEmpty });
  const onchange = (/** @type {{target: HTMLSelectElement}} */ { target }) => set(target.value);
  const optionElements = all.map((option) => h("option", { key: option.value, value: option.value }, option.text));
  return h("select", { name, value, required, onchange }, optionElements);
}

/** @param {Field} field */
function checkbox({ input, name, value, set }) {
  const onchange = (/** @type {{target: HTMLInputElement}} */ { target }) => set(String(target.checked));
  const box = h("input", { type: "checkbox", name, checked: value === "true", onchange });
  return h("label.field", { key: input.name }, h("span.switch", {}, box, h("span", {}, labelOf(input))), helpOf(input));
}

/**
 * @param {FormInput} input
 * @param {Option[]} options
 * @param {(value: string) => Props} propsOf
 */
function choiceGroup(input, options, propsOf) {
  const choices = options.map(({ value, text }) =>
    h("label.switch", { key: value }, h("input", { value, ...propsOf(value) }), text),
  );
  const legend = h("legend", {}, labelOf(input));
  return h("fieldset.field", { key: input.name }, legend, h("div.switches", {}, choices), helpOf(input));
}

/**
 * @param {Field} field
 * @param {Option[]} options
 */
function radios({ input, name, value, initial, set }, options) {
  const all = including(options, [initial, value]);
  if (!input.required && !input.default) all.push({ value: "", text: "Not set" });
  return choiceGroup(input, all, (choice) => ({
    type: "radio",
    name,
    required: input.required,
    checked: choice === value,
    onchange: () => set(choice),
  }));
}

/**
 * Lets the user pick several choices. The value is a JSON list.
 * @param {Field} field
 * @param {Option[]} options
 */
function checkboxes({ input, name, value, initial, set }, options) {
  const chosen = listOf(value);
  const before = listOf(initial);
  const all = including(options, [...before, ...chosen]);
  /** @param {string} choice */
  const toggle = (choice) => {
    const next = chosen.includes(choice) ? chosen.filter((other) => other !== choice) : [...chosen, choice];
    const isAsBefore = next.length === before.length && next.every((item) => before.includes(item));
    const inOrder = all.map((option) => option.value).filter((item) => next.includes(item));
    set(isAsBefore ? initial : JSON.stringify(inOrder));
  };
  return choiceGroup(input, all, (choice) => ({
    type: "checkbox",
    name,
    required: input.required && chosen.length === 0,
    checked: chosen.includes(choice),
    onchange: () => toggle(choice),
  }));
}

/**
 * Reads a JSON list. Any other text is a single choice.
 * @param {string} text
 * @returns {string[]}
 */
function listOf(text) {
  if (!text) return [];
  try {
    const parsed = JSON.parse(text);
    return Array.isArray(parsed) ? parsed.map(valueText) : [text];
  } catch {
    return [text];
  }
}

/** @param {Field} field */
function textControl({ input, name, value, initial, set }) {
  const { schema, valueType, required } = input;
  /** @param {{target: HTMLInputElement}} event */
  const oninput = ({ target }) => {
    target.setCustomValidity(target.value === initial ? "" : patternProblem(input, target.value));
    set(target.value);
  };
  const placeholder = hintOf(input, "ui:placeholder") ?? input.default;
  const props = { name, value, required, placeholder, oninput, autocomplete: "off" };

  // A number field would hide a default that is an expression.
  if (["integer", "number"].includes(schema?.type) && !Number.isNaN(Number(initial))) {
    const step = schema?.type === "integer" ? 1 : "any";
    return h("input", { ...props, type: "number", step, min: schema?.minimum, max: schema?.maximum });
  }
  const textProps = { ...props, autocapitalize: "off", spellcheck: "false" };
  const isCode = Boolean(VALUE_TYPES[valueType]);
  if (isCode || initial.includes("\n") || input.uiSchema?.["ui:widget"] === "textarea") {
    const rows = Math.min(Math.max(2, value.split("\n").length), MAX_TEXT_ROWS);
    return h("textarea", { ...textProps, rows, class: isCode && "id" });
  }
  return h("input", { ...textProps, type: "text", minlength: schema?.minLength });
}

/**
 * Says that a text does not match its schema's pattern, or returns an empty string. The `pattern` attribute would not
 * do, because it must match the whole text and has a stricter syntax.
 * @param {FormInput} input
 * @param {string} text
 */
function patternProblem({ schema, valueType }, text) {
  if (!text || typeof schema?.pattern !== "string" || VALUE_TYPES[valueType]) return "";
  try {
    return new RegExp(schema.pattern, "u").test(text) ? "" : `This must match ${schema.pattern}`;
  } catch {
    // The daemon checks a pattern that the browser cannot read.
    return "";
  }
}
