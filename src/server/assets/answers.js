// This module keeps what the user has entered in a template's form, and works out what a request must send for it.

/** @import {CurrentInputs, Form, FormInput} from "./types.js" */

/** The answers are kept by the input's name, so they survive a live update and a change of the version. */
export class Answers {
  /** @type {Map<string, string>} */
  #entered = new Map();
  #values;
  #secrets;
  #isForNewEnvironment;

  /** @param {CurrentInputs} [current] These are the values of the environment, if it exists already. */
  constructor(current) {
    this.#values = new Map(Object.entries(current?.values ?? {}));
    this.#secrets = new Map(Object.entries(current?.secrets ?? {}));
    this.#isForNewEnvironment = !current;
  }

  /**
   * Returns what an input's field has before the user changes it. For a sensitive input, that is a secret's name.
   * @param {FormInput} input
   * @returns {string}
   */
  initial({ name, sensitive, default: defaultValue }) {
    if (sensitive) return this.#secrets.get(name) ?? "";
    return this.#values.get(name) ?? defaultValue ?? "";
  }

  /**
   * Returns what an input's field has now.
   * @param {FormInput} input
   * @returns {string}
   */
  get(input) {
    return this.#entered.get(keyOf(input)) ?? this.initial(input);
  }

  /**
   * @param {FormInput} input
   * @param {string} text
   */
  set(input, text) {
    this.#entered.set(keyOf(input), text);
  }

  /**
   * Tests whether the environment's own file gives the input a value.
   * @param {FormInput} input
   * @returns {boolean}
   */
  isInFile({ name }) {
    return this.#values.has(name) || this.#secrets.has(name);
  }

  /**
   * Returns why the form cannot change an input, or null if it can.
   * @param {FormInput} input
   * @returns {string | null}
   */
  lockOf(input) {
    const hints = input.uiSchema ?? {};
    const isReadOnly = hints["ui:disabled"] || hints["ui:readonly"] || input.schema?.readOnly;
    if (input.fixed || (isReadOnly && !input.required)) return "The template fixes this.";
    if (input.immutable && !this.#isForNewEnvironment) return "This cannot change after the launch.";
    if (!input.sensitive && this.#secrets.has(input.name)) return "Its file makes this a secret, so edit it there.";
    return null;
  }

  /**
   * Returns the answers that differ from what the form began with. An emptied field goes back to its default.
   * @param {Form} form
   * @returns {{values: Record<string, string>, secrets: Record<string, string>, unset: string[]}}
   */
  changes(form) {
    const changed = form.inputs.filter((input) => !this.lockOf(input) && this.get(input) !== this.initial(input));
    const filled = changed.filter((input) => this.get(input) !== "");
    const emptied = changed.filter((input) => this.get(input) === "" && this.isInFile(input));
    /** @param {FormInput[]} inputs */
    const byName = (inputs) => Object.fromEntries(inputs.map((input) => [input.name, this.get(input)]));
    return {
      values: byName(filled.filter(({ sensitive }) => !sensitive)),
      secrets: byName(filled.filter(({ sensitive }) => sensitive)),
      unset: emptied.map(({ name }) => name),
    };
  }

  /**
   * Returns the names of the environment's values that one version takes and another does not.
   * @param {Form} from
   * @param {Form} to
   * @returns {string[]}
   */
  lostBetween(from, to) {
    const isKept = (/** @type {string} */ name) => to.inputs.some((input) => input.name === name && !input.fixed);
    const lost = from.inputs.filter((input) => !input.fixed && this.isInFile(input) && !isKept(input.name));
    return lost.map(({ name }) => name);
  }
}

/**
 * An input may be sensitive in only one version, and a secret's name must not become the other version's value.
 * @param {FormInput} input
 */
function keyOf({ name, sensitive }) {
  return `${sensitive ? "secret" : "value"} ${name}`;
}
