// This module handles keyboard shortcuts. Shortcuts only navigate: none of them acts on an environment.

import { openMessage } from "./dialog.js";
import { h } from "./dom.js";
import { SECTIONS } from "./routes.js";

/**
 * Starts listening for the shortcuts.
 * @returns {void}
 */
export function listenForKeys() {
  let previousKey = "";
  addEventListener("keydown", (event) => {
    if (event.key === "ArrowDown" && event.target === document.getElementById("search")) {
      event.preventDefault();
      focusRow(1);
      return;
    }
    const isTyping = event.target instanceof Element && event.target.closest("input, textarea, select, dialog");
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;

    const wasHandled = runShortcut(event.key, previousKey);
    previousKey = event.key;
    if (wasHandled) event.preventDefault();
  });
}

/**
 * Runs the shortcut for a key, and returns whether there is one.
 * @param {string} key
 * @param {string} previousKey
 */
function runShortcut(key, previousKey) {
  const section = SECTIONS.find((candidate) => candidate.key === key);
  if (previousKey === "g" && section) {
    location.hash = `#/${section.path}`;
  } else if (key === "/") {
    document.getElementById("search")?.focus();
  } else if (key === "j") {
    focusRow(1);
  } else if (key === "k") {
    focusRow(-1);
  } else if (key === "?") {
    showKeys();
  } else {
    return false;
  }
  return true;
}

/** Moves the focus to the next or the previous row. @param {1 | -1} direction */
function focusRow(direction) {
  const rows = /** @type {HTMLElement[]} */ ([...document.querySelectorAll("main [data-row]")]);
  if (direction < 0) rows.reverse();
  const side = direction > 0 ? Node.DOCUMENT_POSITION_FOLLOWING : Node.DOCUMENT_POSITION_PRECEDING;
  rows.find((row) => (document.activeElement ?? document.body).compareDocumentPosition(row) & side)?.focus();
}

/**
 * Opens the dialog that lists the shortcuts.
 * @returns {void}
 */
export function showKeys() {
  const shortcuts = [
    ["/", "Search this view"],
    ["j", "Next row"],
    ["k", "Previous row"],
    ...SECTIONS.map(({ key, name }) => [`g ${key}`, name]),
    ["?", "This list"],
  ];
  const rows = shortcuts.map(([keys, description]) => {
    const keyCaps = keys.split(" ").map((key) => h("kbd", {}, key));
    return [h("dt", {}, keyCaps), h("dd", {}, description)];
  });
  openMessage("Keyboard shortcuts", h("dl.pairs.keys", {}, rows));
}
