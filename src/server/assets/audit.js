// This module is the audit log view, which shows who did what, and why.

/** @import {AuditEntry, View} from "./types.js" */
import { getFilter, searchMatcher } from "./address.js";
import { get } from "./api.js";
import { h } from "./dom.js";
import { truncate, formatNumber, exactTime, parseName, relativeTime, shortName, valueText } from "./format.js";
import { emptyState, envLink, heading, paginated, searchBox, table, breadcrumbs } from "./parts.js";
import { screen } from "./screen.js";

const ENTRIES_PER_FETCH = 500;

/**
 * Creates the audit log view. The `env` filter limits it to one environment.
 * @returns {View}
 */
export function auditView() {
  const env = getFilter("env");
  let limit = ENTRIES_PER_FETCH;
  const fetchMore = () => {
    limit += ENTRIES_PER_FETCH;
    screen.refresh();
  };
  return {
    title: "Audit log",
    async load() {
      const { audit = [] } = await get("audit", env ? { limit, env } : { limit });
      // The API lists the oldest entry first.
      audit.reverse();
      const mayHaveOlder = audit.length >= limit;
      const title = env ? `Audit log of ${shortName(parseName(env))}` : "Audit log";
      const footnote = h("p.footnote", {}, [
        `These are the newest ${formatNumber(audit.length)}. `,
        h("button.small", { type: "button", onclick: fetchMore }, "Fetch older ones"),
      ]);
      return () => [
        env && breadcrumbs({ label: "Audit log", href: "#/audit" }),
        heading(title, audit.length > 0 && searchBox("Person, event or reason")),
        h("section.panel.audit", {}, auditTable(audit), mayHaveOlder && footnote),
      ];
    },
  };
}

/**
 * Formats an entry's details as one line, without the empty values.
 * @param {AuditEntry} entry
 * @returns {string}
 */
export function auditDetails({ details }) {
  const isEmpty = (/** @type {unknown} */ value) => value === null || ["", "{}", "[]"].includes(valueText(value));
  const known = Object.entries(details ?? {}).filter(([, value]) => !isEmpty(value));
  return known.map(([name, value]) => `${name} ${valueText(value)}`).join(" · ");
}

/** @param {AuditEntry[]} entries The newest entry comes first. */
function auditTable(entries) {
  if (entries.length === 0) {
    return emptyState(
      "Nobody has acted yet.",
      "Approvals, rejections, suspensions, rollbacks and actions are recorded here.",
    );
  }
  const matches = searchMatcher();
  const found = entries.filter((entry) =>
    matches(entry.by, entry.event, `${entry.project}/${entry.environment}`, entry.reason, auditDetails(entry)),
  );
  if (found.length === 0) return emptyState("No entry matches.");
  return paginated("audit", found, 50, (shown) =>
    table(["When", "Who", "Event", "Environment", "Reason", "Details"], shown.map(auditRow)),
  );
}

/** @param {AuditEntry} entry */
function auditRow(entry) {
  const { at, by, event, project, environment, reason } = entry;
  const details = auditDetails(entry);
  const cells = [
    h("time", { datetime: at, title: relativeTime(at) }, exactTime(at)),
    h("b", {}, by),
    h("span.tag", {}, event),
    environment
      ? envLink({ project, name: environment }, { "data-row": true })
      : h("span.muted", {}, "The whole daemon"),
    reason && h("q", {}, reason),
    details && h("span.details", {}, details),
  ];
  return { key: truncate(`${at} ${event} ${project}/${environment} ${details}`, 200), cells };
}
