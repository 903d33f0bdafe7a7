// One run: how it ended, what it changed, and its log.

/** @import {EnvId, Run, View} from "./types.js" */
import { envHref } from "./address.js";
import { ApiError, envPath, get, unlessMissing } from "./api.js";
import { changeList, totals } from "./changes.js";
import { CONDITIONS, badge, runLook } from "./conditions.js";
import { h } from "./dom.js";
import { exactTime, shortName } from "./format.js";
import { RunLog } from "./log.js";
import { callout, commit, facts, heading, panel, prose, trail } from "./parts.js";
import { runName, timeTaken } from "./runs.js";

/** @param {EnvId} env @param {string | null} id With none, the one under way or else the last. @returns {View} */
export function runView(env, id) {
  const log = new RunLog(env, id);
  /** @type {Run | undefined} */
  let run;
  return {
    title: `Run of ${shortName(env)}`,
    isFollowing: () => !log.hasEnded && !log.isMissing,
    async load() {
      await log.fetch();
      if (log.run && (log.hasEnded || log.isMissing)) {
        run ??= (await get(`${envPath(env)}/runs/${encodeURIComponent(log.run)}`).catch(unlessMissing))?.runs?.[0];
      }
      if (log.isMissing && !run) {
        const message = `no such run of \`${shortName(env)}\` is kept`;
        throw new ApiError(404, [{ severity: "error", code: "unknown-run", message }]);
      }
      return () => [
        trail(["Environments", "#/"], [shortName(env), envHref(env)]),
        run ? ended(run) : unrecorded(env, log),
        log.draw(),
        run && changesPanel(run),
      ];
    },
  };
}

/** @param {Run} run */
function ended(run) {
  const look = runLook(run);
  return [
    heading([`${runName(run)} of ${shortName(run)}`, badge(look)]),
    facts({
      Run: h("span.commit", {}, run.id),
      Commit: commit(run.commit),
      Started: exactTime(run.started),
      Took: timeTaken(run),
      "Approved by": [...new Set(run.approvers)].join(", "),
    }),
    run.message && callout(look.tone, look.icon, h("p.message", {}, prose(run.message))),
  ];
}

/** @param {EnvId} env @param {RunLog} log */
function unrecorded(env, log) {
  const look = log.run ? { ...CONDITIONS.inprogress, label: "Under way" } : { ...CONDITIONS.pending, label: "Ordered" };
  return [
    heading([`Run of ${shortName(env)}`, !log.hasEnded && badge(look)]),
    facts({ Run: log.run && h("span.commit", {}, log.run) }),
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
      h("div.line", {}, h("h3", {}, name), totals(changes)),
      changeList(`applied ${name}`, changes, all.length <= 8),
    ),
  );
  return panel({ title: "What it applied" }, all.length > 0 ? cards : h("p.empty", {}, "It changed nothing."));
}
