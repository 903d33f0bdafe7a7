// This module owns the page's only dialog and its toast. The dialog asks the user to confirm a command, sends the
// command, and reports the result.

/** @import {Child, Props} from "./dom.js" */
/** @import {Report} from "./types.js" */
import { ApiError, hasStatus, messageOf } from "./api.js";
import { diagnostic } from "./diagnostics.js";
import { byId, h, patch } from "./dom.js";
import { toSentence } from "./format.js";
import { icon } from "./icons.js";
import { callout, messageText } from "./parts.js";
import { screen } from "./screen.js";
import { session } from "./session.js";

/** @typedef {{tone: "good" | "bad", text: string}} Outcome */

/**
 * @typedef {object} Confirmation
 * @property {string} title
 * @property {Child} body
 * @property {string} confirmLabel This text labels the submit button.
 * @property {(form: FormData) => Promise<Report | null>} send
 * @property {string | ((answer: Report | null) => Outcome)} outcome The toast shows this once the command has been
 *   accepted. A command that can be accepted and still fail needs the function.
 * @property {(answer: Report | null) => void} [next] This function runs once the command has been accepted, unless the
 *   user has closed the dialog meanwhile.
 * @property {boolean} [isWide]
 * @property {boolean} [startsAtTop] The focus begins in the first field, and not in the reason.
 * @property {boolean} [isLoading] What the user must see before confirming has not arrived yet.
 * @property {boolean} [isDangerous]
 * @property {string} [nameToType] The user must type this name to confirm.
 * @property {boolean} [needsReason]
 * @property {boolean} [hasChanged] What the dialog shows is out of date, so it cannot be submitted.
 * @property {boolean} [isSafeWhenStale] The command may be sent even while the page is not live.
 */

const TOAST_MS = 6_000;
const element = /** @type {HTMLDialogElement} */ (byId("dialog"));

/** @type {(() => Child) | null} */
let content = null;
let toastTimer = 0;

// The user may have typed a secret, so the form is removed from the document however the dialog is closed.
element.addEventListener("close", () => {
  if (!element.open) closeDialog();
});

/**
 * Draws the dialog's content again.
 * @returns {void}
 */
export function drawDialog() {
  patch(element, content?.());
}

/**
 * Closes the dialog and removes its content.
 * @returns {void}
 */
export function closeDialog() {
  content = null;
  element.close();
  drawDialog();
}

/** @param {() => Child} draw */
function show(draw) {
  closeDialog();
  content = draw;
  drawDialog();
  element.showModal();
}

/**
 * Opens a dialog that only shows information.
 * @param {string} title
 * @param {Child} body
 * @returns {() => boolean} This function tests whether the message is still open.
 */
export function openMessage(title, body) {
  const close = h("button", { type: "button", onclick: closeDialog }, "Close");
  const draw = () => [h("h2", { id: "dialog-title" }, title), h("div.body", {}, body), h("footer", {}, close)];
  show(draw);
  return () => content === draw;
}

/**
 * Opens a dialog that confirms and sends a command. `describe` is called for each redraw, so that the dialog can
 * follow its own form and the live data.
 * @param {() => Confirmation} describe
 * @returns {void}
 */
export function openConfirmation(describe) {
  /** @type {unknown} */
  let failure = null;
  let isSending = false;

  /** Returns why the form cannot be submitted, or null if nothing blocks it. */
  const blockedReason = () => {
    const { hasChanged, isSafeWhenStale } = describe();
    if (isSending) return null;
    if (hasChanged) return "This has changed since you opened it. Cancel, and look at what is there now.";
    if (session.staleReason && !isSafeWhenStale) return "The page is not live, so this may be out of date.";
    return null;
  };

  // The user can close this dialog, or open another, while the request is in flight.
  const isStillOpen = () => content === draw;

  /** @param {SubmitEvent & {target: HTMLFormElement}} event */
  const onsubmit = async (event) => {
    event.preventDefault();
    const { send, outcome, next, isLoading } = describe();
    if (isSending || isLoading || blockedReason()) return;
    isSending = true;
    failure = null;
    drawDialog();
    try {
      const answer = await send(new FormData(event.target));
      if (isStillOpen()) {
        closeDialog();
        next?.(answer);
      }
      /** @type {Outcome} */
      const { tone, text } = typeof outcome === "string" ? { tone: "good", text: outcome } : outcome(answer);
      toast(tone, text);
    } catch (error) {
      failure = error;
      if (!isStillOpen()) toast("bad", toSentence(messageOf(error)));
    }
    isSending = false;
    drawDialog();
    screen.refresh();
  };

  const draw = () => {
    const confirmation = describe();
    const { title, body, confirmLabel, isDangerous, isLoading, isWide, nameToType } = confirmation;
    const blocked = blockedReason();
    const submitProps = {
      type: "submit",
      class: isDangerous ? "danger" : "primary",
      "aria-disabled": isSending || Boolean(isLoading || blocked),
    };
    return h(
      "form",
      { onsubmit, class: isWide && "wide" },
      h("h2", { id: "dialog-title" }, title),
      h("div.body", {}, body, reasonField(confirmation), nameToType && confirmNameField(nameToType)),
      h("div.problems", { role: "alert" }, blocked ? callout("warn", "alert", blocked) : failureText(failure)),
      h(
        "footer",
        {},
        h("button", { type: "button", onclick: closeDialog }, "Cancel"),
        h("button", submitProps, isSending ? "Sending…" : confirmLabel),
      ),
    );
  };
  show(draw);
}

/** @param {Confirmation} confirmation */
function reasonField({ needsReason, nameToType, startsAtTop }) {
  const hint = needsReason ? "for the audit log" : "for the audit log, optional";
  const autofocus = !nameToType && !startsAtTop;
  const props = { name: "reason", required: needsReason, pattern: needsReason && ".*\\S.*", autofocus };
  return textField(["Reason ", h("span.muted", {}, hint)], props);
}

/**
 * Shows why a request has failed.
 * @param {unknown} failure
 * @returns {Child}
 */
export function failureText(failure) {
  if (!failure) return null;
  if (failure instanceof ApiError && failure.diagnostics.length > 0) return failure.diagnostics.map(diagnostic);
  // With no answer, or with a proxy's error, the command may still have reached the daemon.
  const isOutcomeUnknown = hasStatus(failure, 0, 502, 504);
  return callout("bad", "cross", [
    messageText(toSentence(messageOf(failure))),
    isOutcomeUnknown && " It may have been carried out: see the audit log before you try again.",
  ]);
}

/**
 * Builds a labelled text input.
 * @param {Child} label
 * @param {Props} props
 * @returns {Child}
 */
export function textField(label, props) {
  const input = h("input", { type: "text", autocomplete: "off", ...props });
  return h("label.field", { key: props.name }, h("span", {}, label), input);
}

/**
 * Builds a labelled drop-down list.
 * @param {Child} label
 * @param {Props} props
 * @param {{value: string, text: string}[]} options
 * @returns {Child}
 */
export function selectField(label, props, options) {
  const optionElements = options.map(({ value, text }) => h("option", { key: value, value }, text));
  return h("label.field", { key: props.name }, h("span", {}, label), h("select", props, optionElements));
}

/**
 * Builds a field that is only valid once the user has typed the given name.
 * @param {string} name
 */
function confirmNameField(name) {
  const oninput = (/** @type {{target: HTMLInputElement}} */ { target }) =>
    target.setCustomValidity(target.value.trim() === name ? "" : `Type ${name} to confirm.`);
  const props = { name: "typed", required: true, autocapitalize: "off", spellcheck: "false", oninput };
  return textField(["Type ", h("code", {}, name), " to confirm"], props);
}

/**
 * Shows a short message for a few seconds.
 * @param {"good" | "bad"} tone
 * @param {string} text
 * @returns {void}
 */
export function toast(tone, text) {
  patch(
    byId("toast"),
    h("p", { class: tone }, icon(tone === "good" ? "check" : "cross"), h("span", {}, messageText(text))),
  );
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => patch(byId("toast"), null), TOAST_MS);
}

/**
 * Builds a button that opens a confirmation dialog. While the page is not live the button does nothing. It uses
 * `aria-disabled` for that, because `disabled` would take away its focus.
 * @param {Child} label
 * @param {() => void} open
 * @param {{class?: string, isSafeWhenStale?: boolean}} [options]
 * @returns {Child}
 */
export function actionButton(label, open, options = {}) {
  const isDisabled = Boolean(session.staleReason) && !options.isSafeWhenStale;
  const props = {
    type: "button",
    class: options.class,
    "aria-disabled": isDisabled,
    "aria-haspopup": "dialog",
    title: isDisabled && "The page is not live",
    onclick: () => {
      if (!isDisabled) open();
    },
  };
  return h("button.act", props, label);
}
