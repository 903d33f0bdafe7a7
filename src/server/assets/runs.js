// This module is the view that lists the newest runs of all environments.

/** @import {Child} from "./dom.js" */
/** @import {Run, View} from "./types.js" */
import { runHref, searchMatcher } from "./address.js";
import { get } from "./api.js";
import { changeTotals } from "./changes.js";
import { commitSummary } from "./commits.js";
import { badge, runAppearance } from "./conditions.js";
import { h } from "./dom.js";
import { truncate, formatNumber, duration, fullName } from "./format.js";
import {
  timeAgo,
  commitLabel,
  emptyState,
  envLink,
  heading,
  paginated,
  messageText,
  searchBox,
  table,
} from "./parts.js";

const LIMIT = 500;

/**
 * Names a run after its kind: a sync, a drift repair, a rollback or an action.
 * @param {Run} run
 * @returns {string}
 */
export function runName({ action, repair }) {
  if (action === "rollback") return "Rollback";
  if (action) return `Action ${action}`;
  return repair ? "Drift repair" : "Sync";
}

/**
 * Formats how long a run took.
 * @param {Run} run
 * @returns {string}
 */
export function timeTaken({ started, ended }) {
  return duration(Date.parse(ended) - Date.parse(started));
}

/**
 * Creates the list of runs.
 * @returns {View}
 */
export function runsView() {
  return {
    title: "Runs",
    async load() {
      const { runs = [] } = await get("runs", { limit: LIMIT, brief: "true" });
      return () => [
        heading("Runs", runs.length > 0 && searchBox("Environment, result or commit")),
        h("section.panel", {}, runTable(runs)),
      ];
    },
  };
}

/** @param {Run[]} runs */
function runTable(runs) {
  if (runs.length === 0) {
    return emptyState(
      "Nothing has run yet.",
      "A run is listed once it has changed something, run a task or ended otherwise than the one before.",
    );
  }
  const matches = searchMatcher();
  const found = runs.filter((run) => {
    const { commit = run.commit, author, subject } = run.cause ?? {};
    return matches(fullName(run), runAppearance(run).label, runName(run), commit, author, subject, run.message);
  });
  const columns = ["Result", "Run", "Environment", "Changes", "Took", "Ended"];
  return [
    found.length === 0
      ? emptyState("No run matches.")
      : paginated("runs", found, 50, (shown) => table(columns, shown.map(runRow))),
    runs.length === LIMIT &&
      h("p.footnote", {}, `These are the newest ${formatNumber(LIMIT)}. Each environment has its own history.`),
  ];
}

/**
 * Shows the subject and the author of the commit that a sync applied. Other runs are not caused by a commit.
 * @param {Run} run
 * @returns {Child}
 */
export function runSubject(run) {
  const summary = !run.action && !run.repair && commitSummary(run.cause);
  return summary && h("span.why", {}, summary);
}

/** @param {Run} run */
function runRow(run) {
  const cells = [
    badge(runAppearance(run)),
    h(
      "a.line",
      { href: runHref(run, run.id), "data-row": true },
      runName(run),
      commitLabel(run.cause?.commit ?? run.commit),
    ),
    envLink(run),
    [
      runSubject(run),
      changeTotals(Object.values(run.changes).flat()),
      run.message && h("span.why", {}, messageText(truncate(run.message, 300))),
    ],
    timeTaken(run),
    timeAgo(run.ended),
  ];
  return { key: `${fullName(run)} ${run.id}`, cells };
}
