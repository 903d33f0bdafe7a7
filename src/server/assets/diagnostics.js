// Errors, warnings and notices, with their place and next step.

/** @import {Look} from "./conditions.js" */
/** @import {Diagnostic} from "./types.js" */
import { mark } from "./conditions.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { block, fold, paged, prose } from "./parts.js";

/** @type {Record<Diagnostic["severity"], Look>} */
const SEVERITIES = {
  error: { label: "Error", icon: "cross", tone: "bad" },
  warning: { label: "Warning", icon: "alert", tone: "warn" },
  notice: { label: "Notice", icon: "info", tone: "quiet" },
};

/** @param {Diagnostic} found */
export function diagnostic({ severity, code, message, file, line, excerpt, help }) {
  const place = file && (line ? `${file}:${line}` : file);
  return h(
    "div.diagnostic",
    {},
    mark(SEVERITIES[severity]),
    h(
      "div",
      {},
      h("p.message", {}, prose(message)),
      h("p.place", {}, [place, code].filter(Boolean).join(" · ")),
      excerpt && block("The line", excerpt),
      help && h("p.muted", {}, prose(help)),
    ),
  );
}

/** Folded unless one is an error. @param {Diagnostic[]} all @param {string} where */
export function diagnosticsPanel(all, where) {
  const groups = Object.entries(SEVERITIES)
    .map(([name, look]) => ({ name, look, found: all.filter(({ severity }) => severity === name) }))
    .filter(({ found }) => found.length > 0);
  if (groups.length === 0) return null;
  const [worst] = groups;
  const summary = [
    mark(worst.look),
    h("b", {}, `${groups.map(({ name, found }) => count(found.length, name)).join(", ")} ${where}`),
  ];
  const body = () =>
    paged(
      "diagnostics",
      groups.flatMap(({ found }) => found),
      5,
      (shown) => shown.map(diagnostic),
    );
  return h("section.panel.diagnostics", {}, fold(`diagnostics ${worst.name}`, summary, body, worst.name === "error"));
}
