// The audit log: who did what, and why.

/** @import {AuditEntry, View} from "./types.js" */
import { filter, searched } from "./address.js";
import { get } from "./api.js";
import { h } from "./dom.js";
import { clip, digits, exactTime, parseName, relativeTime, shortName, valueText } from "./format.js";
import { empty, envLink, heading, paged, searchBox, table, trail } from "./parts.js";
import { screen } from "./screen.js";

const STEP = 500;

/** @returns {View} */
export function auditView() {
  const env = filter("env");
  let limit = STEP;
  const fetchMore = () => {
    limit += STEP;
    screen.refresh();
  };
  return {
    title: "Audit log",
    async load() {
      const { audit = [] } = await get("audit", { limit, ...(env && { env }) });
      const more = audit.length >= limit && [
        `These are the newest ${digits(audit.length)}. `,
        h("button.small", { type: "button", onclick: fetchMore }, "Fetch older ones"),
      ];
      audit.reverse();
      return () => [
        env && trail(["Audit log", "#/audit"]),
        heading(
          env ? `Audit log of ${shortName(parseName(env))}` : "Audit log",
          audit.length > 0 && searchBox("Person, event or reason"),
        ),
        h("section.panel.audit", {}, list(audit), more && h("p.footnote", {}, more)),
      ];
    },
  };
}

/** @param {AuditEntry} entry */
export function auditDetails({ details }) {
  const isEmpty = (/** @type {unknown} */ value) => value === null || ["", "{}", "[]"].includes(valueText(value));
  const known = Object.entries(details ?? {}).filter(([, value]) => !isEmpty(value));
  return known.map(([name, value]) => `${name} ${valueText(value)}`).join(" · ");
}

/** @param {AuditEntry[]} entries Newest first. */
function list(entries) {
  if (entries.length === 0)
    return empty(
      "Nobody has acted yet.",
      "Approvals, rejections, suspensions, rollbacks and actions are recorded here.",
    );
  const matches = searched();
  const found = entries.filter((one) =>
    matches(one.by, one.event, `${one.project}/${one.environment}`, one.reason, auditDetails(one)),
  );
  if (found.length === 0) return empty("No entry matches.");
  return paged("audit", found, 50, (shown) =>
    table(["When", "Who", "Event", "Environment", "Reason", "Details"], shown.map(row)),
  );
}

/** @param {AuditEntry} entry */
function row(entry) {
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
  return { key: clip(`${at} ${event} ${project}/${environment} ${details}`, 200), cells };
}
