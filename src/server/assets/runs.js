// The newest runs of every environment.

/** @import {Run, View} from "./types.js" */
import { runHref, searched } from "./address.js";
import { get } from "./api.js";
import { totals } from "./changes.js";
import { badge, runLook } from "./conditions.js";
import { h } from "./dom.js";
import { clip, digits, duration, fullName } from "./format.js";
import { ago, commit, empty, envLink, heading, paged, prose, searchBox, table } from "./parts.js";

const LIMIT = 500;

/** @param {Run} run */
export function runName({ action }) {
  if (action === "rollback") return "Rollback";
  return action ? `Action ${action}` : "Sync";
}

/** @param {Run} run */
export function timeTaken({ started, ended }) {
  return duration(Date.parse(ended) - Date.parse(started));
}

/** @returns {View} */
export function runsView() {
  return {
    title: "Runs",
    async load() {
      const { runs = [] } = await get("runs", { limit: LIMIT, brief: "true" });
      return () => [
        heading("Runs", runs.length > 0 && searchBox("Environment, result or commit")),
        h("section.panel", {}, list(runs)),
      ];
    },
  };
}

/** @param {Run[]} runs */
function list(runs) {
  if (runs.length === 0)
    return empty(
      "Nothing has run yet.",
      "A run is listed once it has changed something, run a task or ended otherwise than the one before.",
    );
  const matches = searched();
  const found = runs.filter((run) => matches(fullName(run), runLook(run).label, runName(run), run.commit, run.message));
  const columns = ["Result", "Run", "Environment", "Changes", "Took", "Ended"];
  return [
    found.length === 0 ? empty("No run matches.") : paged("runs", found, 50, (shown) => table(columns, shown.map(row))),
    runs.length === LIMIT &&
      h("p.footnote", {}, `These are the newest ${digits(LIMIT)}. Each environment has its own history.`),
  ];
}

/** @param {Run} run */
function row(run) {
  const cells = [
    badge(runLook(run)),
    h("a.line", { href: runHref(run, run.id), "data-row": true }, runName(run), commit(run.commit)),
    envLink(run),
    [totals(Object.values(run.changes).flat()), run.message && h("span.why", {}, prose(clip(run.message, 300)))],
    timeTaken(run),
    ago(run.ended),
  ];
  return { key: `${fullName(run)} ${run.id}`, cells };
}
