// This module is the view of one run: its result, its log and the changes that it applied.

/** @import {Commit, EnvId, Run, View} from "./types.js" */
import { envHref } from "./address.js";
import { ApiError, envPath, get, nullIfNotFound } from "./api.js";
import { changeList, changeTotals } from "./changes.js";
import { commitLine, findCommit } from "./commits.js";
import { CONDITIONS, badge, runAppearance } from "./conditions.js";
import { h } from "./dom.js";
import { exactTime, shortName } from "./format.js";
import { RunLog } from "./log.js";
import { callout, factList, heading, panel, messageText, breadcrumbs } from "./parts.js";
import { runName, timeTaken } from "./runs.js";

/**
 * Creates the view of one run.
 * @param {EnvId} env
 * @param {string | null} id The id may be that of a queued action or of an approved plan. Null stands for the run in
 *   progress, or else the last run.
 * @returns {View}
 */
export function runView(env, id) {
  const log = new RunLog(env, id);
  /** @type {Run | undefined} */
  let run;
  /** @type {Commit | undefined} */
  let commit;
  return {
    title: `Run of ${shortName(env)}`,
    needsPolling: () => !log.hasEnded && !log.isMissing,
    async load() {
      await log.fetch();
      // The history only has an entry for a run once the run has ended.
      if (!run && log.run && (log.hasEnded || log.isMissing)) {
        const report = await get(`${envPath(env)}/runs/${encodeURIComponent(log.run)}`).catch(nullIfNotFound);
        run = report?.runs?.[0];
        commit = run?.cause ?? (report ? findCommit(report, run?.commit) : undefined);
      }
      if (log.isMissing && !run) {
        const message = `no such run of \`${shortName(env)}\` is kept, or it has not begun`;
        throw new ApiError(404, [{ severity: "error", code: "unknown-run", message }]);
      }
      return () => [
        breadcrumbs({ label: "Environments", href: "#/" }, { label: shortName(env), href: envHref(env) }),
        run ? runSummary(run, commit) : unrecordedRunSummary(env, log),
        log.draw(),
        run && changesPanel(run),
      ];
    },
  };
}

/**
 * @param {Run} run
 * @param {Commit | undefined} commit
 */
function runSummary(run, commit) {
  const appearance = runAppearance(run);
  return [
    heading([`${runName(run)} of ${shortName(run)}`, badge(appearance)]),
    factList({
      Run: h("span.commit", {}, run.id),
      Commit: commitLine(commit),
      Started: exactTime(run.started),
      Took: timeTaken(run),
      "Approved by": [...new Set(run.approvers)].join(", "),
    }),
    run.message && callout(appearance.tone, appearance.icon, h("p.message", {}, messageText(run.message))),
  ];
}

/**
 * Describes a run that is not in the history, because it has not ended or because it left no entry.
 * @param {EnvId} env
 * @param {RunLog} log
 */
function unrecordedRunSummary(env, log) {
  const appearance = log.hasBegun
    ? { ...CONDITIONS.inprogress, label: "Under way" }
    : { ...CONDITIONS.pending, label: "Ordered" };
  return [
    heading([`Run of ${shortName(env)}`, !log.hasEnded && badge(appearance)]),
    factList({ Run: log.hasBegun && h("span.commit", {}, log.run) }),
    log.hasEnded && callout("quiet", "info", "This run has ended, and the history has no entry for it."),
  ];
}

/** @param {Run} run */
function changesPanel(run) {
  const all = Object.values(run.changes).flat();
  const cards = Object.entries(run.changes).map(([name, changes]) =>
    h(
      "article.resource",
      { key: name },
      h("div.line", {}, h("h3", {}, name), changeTotals(changes)),
      changeList(`applied ${name}`, changes, all.length <= 8),
    ),
  );
  return panel({ title: "What it applied" }, all.length > 0 ? cards : h("p.empty", {}, "It changed nothing."));
}
