// This module is the audit log view, which shows who did what, and why.

/** @import {Child} from "./dom.js" */
/** @import {AuditEntry, View} from "./types.js" */
import { getFilter, runHref, searchText } from "./address.js";
import { get } from "./api.js";
import { h } from "./dom.js";
import { truncate, formatNumber, exactTime, fullName, parseName, relativeTime, shortName } from "./format.js";
import { emptyState, envLink, heading, messageText, paginated, searchBox, table, breadcrumbs } from "./parts.js";
import { progressHref } from "./progress.js";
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
      const q = searchText();
      const { audit = [] } = await get("audit", env ? { limit, q, env } : { limit, q });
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
        heading(title, (audit.length > 0 || q) && searchBox("Search every entry", { isOnServer: true })),
        h("section.panel.audit", {}, auditTable(audit, q), mayHaveOlder && footnote),
      ];
    },
  };
}

/**
 * Says what was done, with a link to the run or the pull request that it is about.
 * @param {AuditEntry} entry
 * @returns {Child}
 */
export function auditSummary({ summary, run, project, environment, event, details }) {
  if (event.startsWith("request-") && details?.pull) {
    const subject = environment && fullName({ project, name: environment });
    const href = progressHref(details.pull, subject, event === "request-removal");
    return [messageText(summary), " · ", h("a.whole", { href }, "See its progress")];
  }
  const link =
    run && environment && h("a.whole", { href: runHref({ project, name: environment }, run) }, "See the run");
  return summary && [messageText(summary), link && " · ", link];
}

/**
 * @param {AuditEntry[]} entries The newest entry comes first.
 * @param {string} search
 */
function auditTable(entries, search) {
  if (entries.length === 0 && search) return emptyState("No entry matches.");
  if (entries.length === 0) {
    return emptyState(
      "Nobody has acted yet.",
      "Approvals, suspensions, rollbacks, actions and requests for changes are recorded here.",
    );
  }
  return paginated("audit", entries, 50, (shown) =>
    table(["When", "Who", "Event", "Environment", "Reason", "Details"], shown.map(auditRow)),
  );
}

/** @param {AuditEntry} entry */
function auditRow(entry) {
  const { at, by, event, project, environment, reason, summary } = entry;
  const cells = [
    h("time", { datetime: at, title: relativeTime(at) }, exactTime(at)),
    h("b", {}, by),
    h("span.tag", {}, event),
    environment
      ? envLink({ project, name: environment }, { "data-row": true })
      : h("span.muted", {}, project ? `The project ${project}` : "The whole daemon"),
    reason && h("q", {}, reason),
    auditSummary(entry),
  ];
  return { key: truncate(`${at} ${event} ${project}/${environment} ${summary}`, 200), cells };
}
