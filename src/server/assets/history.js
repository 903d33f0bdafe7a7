// This module builds the panels beside an environment's resources: its runs, and its entries in the audit log.

/** @import {Appearance} from "./conditions.js" */
/** @import {Child} from "./dom.js" */
/** @import {AuditEntry, Environment, Log, QueuedAction, Run} from "./types.js" */
import { envHref, runHref } from "./address.js";
import { auditSummary } from "./audit.js";
import { changeTotals } from "./changes.js";
import { CONDITIONS, statusIcon, runAppearance } from "./conditions.js";
import { h } from "./dom.js";
import { truncate, fullName } from "./format.js";
import { timeAgo, commitLabel, emptyState, paginated, panel, messageText } from "./parts.js";
import { runName, runSubject } from "./runs.js";

/**
 * Lists the actions that are queued, the run under way, and the runs that have ended.
 * @param {Environment} env
 * @param {Run[]} runs
 * @param {Log | undefined} log
 * @returns {Child}
 */
export function historyPanel(env, runs, log) {
  const { queued = [] } = env;
  const runUnderWay = log?.ended === false && !queued.some(({ running }) => running) && log.run;
  const row = (/** @type {Run} */ run) =>
    h(
      "li",
      { key: run.id },
      h(
        "a.row",
        { href: runHref(env, run.id), "data-row": true },
        h(
          "span.line",
          {},
          statusIcon(runAppearance(run)),
          h("b", {}, runName(run)),
          commitLabel(run.cause?.commit ?? run.commit),
          timeAgo(run.ended),
        ),
        runSubject(run),
        changeTotals(Object.values(run.changes).flat()),
        run.state !== "success" && h("span.why", {}, messageText(truncate(run.message, 200))),
      ),
    );
  return panel(
    {
      title: "History",
      class: "feed",
      tools: runs.length > 0 && h("a", { href: `${envHref(env)}/log` }, "Latest log"),
    },
    [...queued].reverse().map((action) => queuedRow(env, action)),
    runUnderWay && activeRow(env, runUnderWay, CONDITIONS.inprogress, "A run is under way", ""),
    runs.length === 0 && queued.length === 0 && !runUnderWay && emptyState("It has not run yet."),
    paginated("history", runs, 8, (shown) => h("ul", {}, shown.map(row))),
  );
}

/**
 * @param {Environment} env
 * @param {QueuedAction} queued
 */
function queuedRow(env, { id, action, resource, by, running }) {
  const label = `Action ${action} is ${running ? "under way" : "queued"}`;
  const about = resource ? `On ${resource}, ordered by ${by}` : `Ordered by ${by}`;
  return activeRow(env, id, running ? CONDITIONS.inprogress : CONDITIONS.pending, label, about);
}

/**
 * Links to the log of something that has not ended.
 * @param {Environment} env
 * @param {string} id
 * @param {Appearance} appearance
 * @param {string} label
 * @param {string} about
 */
function activeRow(env, id, appearance, label, about) {
  return h(
    "a.row.under-way",
    { key: id, href: runHref(env, id), "data-row": true },
    h("span.line", {}, statusIcon(appearance), h("b", {}, label)),
    about && h("span.why", {}, about),
  );
}

/**
 * Shows the environment's latest entries in the audit log.
 * @param {Environment} env
 * @param {AuditEntry[]} entries
 * @returns {Child}
 */
export function auditPanel(env, entries) {
  const row = (/** @type {AuditEntry} */ entry) =>
    h(
      "li.row",
      {},
      h("span.line", {}, h("b", {}, entry.event), h("span.who", {}, entry.by), timeAgo(entry.at)),
      entry.summary && h("span.about", {}, auditSummary(entry)),
      entry.reason && h("q.why", {}, entry.reason),
    );
  if (entries.length === 0) return null;
  const link = h("a", { href: `#/audit?env=${encodeURIComponent(fullName(env))}` }, "All entries");
  return panel({ title: "Audit log", class: "feed", tools: link }, h("ul", {}, entries.map(row).reverse()));
}
