// This module shows a template's readme. It knows Markdown's headings, paragraphs, lists, code, bold text and links, and
// builds them as elements. Anything else, including HTML, stays text.

/** @import {Child} from "./dom.js" */
import { h } from "./dom.js";
import { codeBlock, externalLink } from "./parts.js";

const FENCE = /^\s*```/;
const HEADING = /^#{1,6}\s+/;
const LIST_ITEM = /^\s*(?:[-*+]|\d+\.)\s+/;
const INLINE = /(`[^`]+`|\*\*[^*]+\*\*|\[[^[\]]+\]\([^()\s]+\))/;

/** @typedef {{kind: "code" | "heading" | "paragraph" | "ul" | "ol", lines: string[]}} Block */

/**
 * Shows a readme.
 * @param {string} text
 * @returns {Child}
 */
export function readme(text) {
  return h("div.readme", {}, blocksOf(text).map(blockElement));
}

/** @param {string} text */
function blocksOf(text) {
  /** @type {Block[]} */
  const blocks = [];
  let isOpen = false;
  /** @param {Block["kind"]} kind @param {string[]} lines */
  const begin = (kind, lines) => {
    blocks.push({ kind, lines });
    isOpen = kind !== "heading";
  };
  for (const line of text.split(/\r?\n/)) {
    const open = isOpen ? blocks.at(-1) : undefined;
    if (open?.kind === "code") {
      isOpen = !FENCE.test(line);
      if (isOpen) open.lines.push(line);
    } else if (FENCE.test(line)) {
      begin("code", []);
    } else if (line.trim() === "") {
      isOpen = false;
    } else if (HEADING.test(line)) {
      begin("heading", [line.replace(HEADING, "")]);
    } else if (LIST_ITEM.test(line)) {
      const kind = /^\s*\d/.test(line) ? "ol" : "ul";
      if (open?.kind !== kind) begin(kind, []);
      blocks.at(-1)?.lines.push(line.replace(LIST_ITEM, ""));
    } else if (open) {
      open.lines[open.lines.length - 1] += ` ${line.trim()}`;
    } else {
      begin("paragraph", [line]);
    }
  }
  return blocks;
}

/** @param {Block} block */
function blockElement({ kind, lines }) {
  if (kind === "code") return codeBlock("Code", lines.join("\n"));
  if (kind === "heading") return h("h3", {}, inline(lines[0]));
  if (kind === "paragraph") return h("p", {}, inline(lines[0]));
  const items = lines.map((line) => h("li", {}, inline(line)));
  return h(kind, {}, items);
}

/** @param {string} text */
function inline(text) {
  // Splitting on a capture group puts the marked-up parts at the odd indexes.
  return text.split(INLINE).map((part, index) => {
    if (index % 2 === 0) return part;
    if (part.startsWith("`")) return h("code", {}, part.slice(1, -1));
    if (part.startsWith("**")) return h("b", {}, part.slice(2, -2));
    const [label, url] = part.slice(1, -1).split("](");
    return externalLink(url, label) ?? label;
  });
}
