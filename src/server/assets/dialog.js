// The one dialog: it asks before an action, sends it, and says how that went.

/** @import {Child, Props} from "./dom.js" */
import { ApiError, hasStatus, messageOf } from "./api.js";
import { diagnostic } from "./diagnostics.js";
import { byId, h, patch } from "./dom.js";
import { sentence } from "./format.js";
import { icon } from "./icons.js";
import { callout, prose } from "./parts.js";
import { screen } from "./screen.js";
import { session } from "./session.js";

/**
 * @typedef {object} Question
 * @property {string} title
 * @property {Child} body
 * @property {string} confirm The button's label.
 * @property {(form: FormData) => Promise<unknown>} send
 * @property {string} done What is said afterwards.
 * @property {boolean} [isDangerous]
 * @property {string} [typed] What has to be typed to confirm.
 * @property {boolean} [needsReason]
 * @property {boolean} [hasChanged] What the question shows is no longer so.
 * @property {boolean} [isSafeWhenStale]
 */

const TOAST_MS = 6_000;
const element = /** @type {HTMLDialogElement} */ (byId("dialog"));

/** @type {(() => Child) | null} */
let content = null;
let toastTimer = 0;

// What was typed may be a secret, so it does not stay in the document.
element.addEventListener("close", () => element.open || closeDialog());

export function drawDialog() {
  patch(element, content?.());
}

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

/** @param {string} title @param {Child} body */
export function inform(title, body) {
  const close = h("button", { type: "button", onclick: closeDialog }, "Close");
  show(() => [h("h2", { id: "dialog-title" }, title), h("div.body", {}, body), h("footer", {}, close)]);
}

/** @param {() => Question} question Called for each drawing, so it can follow the form and the live data. */
export function ask(question) {
  /** @type {unknown} */
  let failure = null;
  let isSending = false;

  const obstacle = () => {
    const { hasChanged, isSafeWhenStale } = question();
    if (isSending) return null;
    if (hasChanged) return "This has changed since you opened it. Cancel, and look at what is there now.";
    return session.staleness && !isSafeWhenStale ? "The page is not live, so this may be out of date." : null;
  };

  /** @param {SubmitEvent & {target: HTMLFormElement}} event */
  const onsubmit = async (event) => {
    event.preventDefault();
    if (isSending || obstacle()) return;
    const { send, done } = question();
    [isSending, failure] = [true, null];
    drawDialog();
    try {
      await send(new FormData(event.target));
      if (content === draw) closeDialog();
      toast("good", done);
    } catch (error) {
      failure = error;
      if (content !== draw) toast("bad", sentence(messageOf(error)));
    }
    isSending = false;
    drawDialog();
    screen.refresh();
  };

  const draw = () => {
    const { title, body, confirm, isDangerous, typed, needsReason } = question();
    const stop = obstacle();
    const reasonLabel = [
      "Reason ",
      h("span.muted", {}, needsReason ? "for the audit log" : "for the audit log, optional"),
    ];
    const reason = { name: "reason", required: needsReason, pattern: needsReason && ".*\\S.*", autofocus: !typed };
    const submit = { class: isDangerous ? "danger" : "primary", "aria-disabled": isSending || Boolean(stop) };
    return h(
      "form",
      { onsubmit },
      h("h2", { id: "dialog-title" }, title),
      h("div.body", {}, body, field(reasonLabel, reason), typed && typedField(typed)),
      h("div.problems", { role: "alert" }, stop ? callout("warn", "alert", stop) : failureText(failure)),
      h(
        "footer",
        {},
        h("button", { type: "button", onclick: closeDialog }, "Cancel"),
        h("button", { type: "submit", ...submit }, isSending ? "Sending…" : confirm),
      ),
    );
  };
  show(draw);
}

/** @param {unknown} failure @returns {Child} */
function failureText(failure) {
  if (!failure) return null;
  if (failure instanceof ApiError && failure.diagnostics.length > 0) return failure.diagnostics.map(diagnostic);
  const doubt =
    hasStatus(failure, 0, 502, 504) && " It may have been carried out: see the audit log before you try again.";
  return callout("bad", "cross", [prose(sentence(messageOf(failure))), doubt]);
}

/** @param {Child} label @param {Props} props */
export function field(label, props) {
  const input = h("input", { type: "text", autocomplete: "off", ...props });
  return h("label.field", { key: props.name }, h("span", {}, label), input);
}

/** @param {string} name */
function typedField(name) {
  const oninput = (/** @type {{target: HTMLInputElement}} */ { target }) =>
    target.setCustomValidity(target.value.trim() === name ? "" : `Type ${name} to confirm.`);
  const props = { name: "typed", required: true, autocapitalize: "off", spellcheck: "false", oninput };
  return field(["Type ", h("code", {}, name), " to confirm"], props);
}

/** @param {"good" | "bad"} tone @param {string} text */
export function toast(tone, text) {
  patch(byId("toast"), h("p", { class: tone }, icon(tone === "good" ? "check" : "cross"), h("span", {}, prose(text))));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => patch(byId("toast"), null), TOAST_MS);
}

/**
 * A button that opens a question. It keeps its focus while the page is not live, which `disabled` would take.
 * @param {Child} label @param {() => void} open @param {{class?: string, isSafeWhenStale?: boolean}} [options]
 */
export function actButton(label, open, options = {}) {
  const isOff = Boolean(session.staleness) && !options.isSafeWhenStale;
  const props = { type: "button", class: options.class, "aria-disabled": isOff, "aria-haspopup": "dialog" };
  return h("button.act", { ...props, title: isOff && "The page is not live", onclick: () => isOff || open() }, label);
}
