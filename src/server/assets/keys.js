// Keyboard shortcuts. They only move about: none of them acts on an environment.

import { inform } from "./dialog.js";
import { h } from "./dom.js";
import { SECTIONS } from "./routes.js";

export function listenForKeys() {
  let previous = "";
  addEventListener("keydown", (event) => {
    const isTyping = event.target instanceof Element && event.target.closest("input, textarea, select, dialog");
    if (event.key === "ArrowDown" && event.target === document.getElementById("search")) {
      event.preventDefault();
      return step(1);
    }
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
    const section = previous === "g" && SECTIONS.find(({ key }) => key === event.key);
    previous = event.key;
    if (section) location.hash = `#/${section.path}`;
    else if (event.key === "/") document.getElementById("search")?.focus();
    else if (event.key === "j") step(1);
    else if (event.key === "k") step(-1);
    else if (event.key === "?") showKeys();
    else return;
    event.preventDefault();
  });
}

/** Moves the focus to the next or the previous row. @param {1 | -1} direction */
function step(direction) {
  const rows = /** @type {HTMLElement[]} */ ([...document.querySelectorAll("main [data-row]")]);
  if (direction < 0) rows.reverse();
  const side = direction > 0 ? Node.DOCUMENT_POSITION_FOLLOWING : Node.DOCUMENT_POSITION_PRECEDING;
  rows.find((row) => (document.activeElement ?? document.body).compareDocumentPosition(row) & side)?.focus();
}

export function showKeys() {
  const all = [
    ["/", "Search this view"],
    ["j", "Next row"],
    ["k", "Previous row"],
    ...SECTIONS.map(({ key, name }) => [`g ${key}`, name]),
    ["?", "This list"],
  ];
  const rows = all.map(([keys, does]) => [
    h(
      "dt",
      {},
      keys.split(" ").map((key) => h("kbd", {}, key)),
    ),
    h("dd", {}, does),
  ]);
  inform("Keyboard shortcuts", h("dl.pairs.keys", {}, rows));
}
