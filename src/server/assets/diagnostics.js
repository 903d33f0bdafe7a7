// This module shows errors, warnings and notices, each with its location and its suggested fix.

/** @import {Child} from "./dom.js" */
/** @import {Appearance} from "./conditions.js" */
/** @import {Diagnostic} from "./types.js" */
import { statusIcon } from "./conditions.js";
import { h } from "./dom.js";
import { pluralize } from "./format.js";
import { codeBlock, collapsible, paginated, messageText } from "./parts.js";

/** @type {Record<Diagnostic["severity"], Appearance>} */
const SEVERITIES = {
  error: { label: "Error", icon: "cross", tone: "bad" },
  warning: { label: "Warning", icon: "alert", tone: "warn" },
  notice: { label: "Notice", icon: "info", tone: "quiet" },
};

/**
 * Shows one diagnostic.
 * @param {Diagnostic} diagnostic
 * @returns {Child}
 */
export function diagnostic({ severity, code, message, file, line, excerpt, help }) {
  const place = file && (line ? `${file}:${line}` : file);
  return h(
    "div.diagnostic",
    {},
    statusIcon(SEVERITIES[severity]),
    h(
      "div",
      {},
      h("p.message", {}, messageText(message)),
      h("p.place", {}, [place, code].filter(Boolean).join(" · ")),
      excerpt && codeBlock("The line", excerpt),
      help && h("p.muted", {}, messageText(help)),
    ),
  );
}

/**
 * Shows diagnostics in a panel, the most severe first. The panel starts collapsed unless it has an error.
 * @param {Diagnostic[]} diagnostics
 * @param {string} where
 * @returns {Child}
 */
export function diagnosticsPanel(diagnostics, where) {
  const groups = [];
  for (const [severity, appearance] of Object.entries(SEVERITIES)) {
    const items = diagnostics.filter((item) => item.severity === severity);
    if (items.length > 0) groups.push({ severity, appearance, items });
  }
  if (groups.length === 0) return null;

  const worst = groups[0];
  const totals = groups.map(({ severity, items }) => pluralize(items.length, severity));
  const summary = [statusIcon(worst.appearance), h("b", {}, `${totals.join(", ")} ${where}`)];
  const sorted = groups.flatMap(({ items }) => items);
  const body = () => paginated("diagnostics", sorted, 5, (shown) => shown.map(diagnostic));
  const startsOpen = worst.severity === "error";
  return h("section.panel.diagnostics", {}, collapsible(`diagnostics ${worst.severity}`, summary, body, startsOpen));
}
