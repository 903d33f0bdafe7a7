// One environment: how it stands, what waits for a person, its resources and its history.

/** @import {Latest} from "./approvals.js" */
/** @import {Look} from "./conditions.js" */
/** @import {AuditEntry, EnvId, Environment, Log, Report, Run, View} from "./types.js" */
/** @import {Waiting} from "./waiting.js" */
import { askToRun } from "./actions.js";
import { envHref, runHref } from "./address.js";
import { envPath, get } from "./api.js";
import { askToPassGate } from "./approvals.js";
import { auditDetails } from "./audit.js";
import { totals } from "./changes.js";
import { CONDITIONS, badges, conditionsOf, mark, runLook } from "./conditions.js";
import { diagnosticsPanel } from "./diagnostics.js";
import { actButton } from "./dialog.js";
import { h } from "./dom.js";
import { clip, fullName, parseName, sentence, shortName } from "./format.js";
import { beneathHolds, ownSuspension } from "./holds.js";
import { icon } from "./icons.js";
import { askToResume, askToRollBack, askToSuspend } from "./incidents.js";
import {
  ago,
  callout,
  commit,
  credit,
  empty,
  envLink,
  envName,
  facts,
  heading,
  joined,
  paged,
  panel,
  prose,
  trail,
} from "./parts.js";
import { graphPanel, resourcesPanel } from "./resources.js";
import { runName } from "./runs.js";
import { mayAct } from "./session.js";
import { waitingIn, waitingPanel } from "./waiting.js";

const RECENT_ENTRIES = 6;
const PAST_ANY_LINE = 1_000_000_000;

/** @param {EnvId} id @returns {View} */
export function environmentView(id) {
  /** @type {Environment | null} */
  let latest = null;
  /** @type {Waiting[]} */
  let waiting = [];
  let isBusy = false;
  return {
    title: shortName(id),
    isFollowing: () => isBusy,
    async load() {
      const [report, { runs = [] }, { audit = [] }, { log }] = await Promise.all([
        get(envPath(id)),
        get(`${envPath(id)}/runs`, { brief: "true" }),
        get("audit", { env: fullName(id), limit: RECENT_ENTRIES }),
        // An action leaves the state as it is, so only the log tells that one is under way.
        get(`${envPath(id)}/log`, { from: PAST_ANY_LINE, await: "true" }),
      ]);
      latest = report.environments[0];
      isBusy = log?.ended === false;
      const plans = (waiting = waitingIn(latest, waiting));
      return () => environment(report, { plans, runs, log, audit }, () => latest);
    },
  };
}

/** @param {Report} report @param {{plans: Waiting[], runs: Run[], log?: Log, audit: AuditEntry[]}} more @param {Latest} latest */
function environment({ environments: [env], diagnostics }, { plans, runs, log, audit }, latest) {
  const isHeldByGit = beneathHolds(env).state === "held" && env.resources.every(({ state }) => state !== "held");
  const isGone = conditionsOf(env).includes("removed");
  const needed = (env.dependsOn ?? []).map((name) => envLink(parseName(name)));
  return [
    trail(["Environments", "#/"]),
    heading([envName(env), badges(conditionsOf(env))], mayAct(env.project) && !isGone && tools(env, latest)),
    facts({
      Stage: env.stage,
      Version: env.version,
      Commit: commit(env.commit),
      "Last run": runs[0] && ago(runs[0].ended),
      "Depends on": needed.length > 0 && joined(needed),
    }),
    isGone
      ? callout("quiet", "info", "Git no longer declares this environment, and trueup no longer manages it.")
      : notices(env, runs[0], latest),
    graphPanel(env.resources),
    h(
      "div.columns",
      {},
      h(
        "div.stack",
        {},
        waitingPanel(env, plans, latest),
        isHeldByGit && diagnosticsPanel(diagnostics, "in the repository"),
        resourcesPanel(env.resources),
      ),
      h("div.stack", {}, historyPanel(env, runs, log), auditPanel(env, audit)),
    ),
  ];
}

/** @param {Environment} env @param {Latest} latest */
function tools(env, latest) {
  const { checkpoints = [] } = env;
  // A lone checkpoint that is not the default is what runs now.
  const hasPast = !env.removed && (checkpoints.length > 1 || checkpoints[0]?.isDefault);
  return [
    !env.removed && actButton([icon("play"), "Run action…"], () => askToRun(env)),
    hasPast && actButton([icon("undo"), "Roll back…"], () => askToRollBack(env, latest)),
    // A rollback goes on under an earlier suspension, and a new one stops it.
    (!env.suspension || conditionsOf(env).includes("rollingBack")) &&
      actButton([icon("pause"), "Suspend…"], () => askToSuspend(env), { isSafeWhenStale: true }),
  ];
}

/** @param {Environment} env @param {Run | undefined} lastRun @param {Latest} latest */
function notices(env, lastRun, latest) {
  const { rollback, gate } = env;
  const { state, message, isRolledBack } = beneathHolds(env);
  const suspension = ownSuspension(env);
  /** @param {string} label @param {typeof askToResume} open */
  const button = (label, open) => mayAct(env.project) && actButton(label, () => open(env, latest), { class: "small" });
  const link = (/** @type {string} */ label, /** @type {string} */ href) => h("a.button.small", { href }, label);
  /** @type {Pick<Look, "tone" | "icon">} */
  const look = state === "success" || state === "suspended" ? { tone: "quiet", icon: "info" } : CONDITIONS[state];
  const isSaidBelow = env.resources.some((one) => one.plans.length > 0 && one.message && message.endsWith(one.message));
  const hasNews = state === "inprogress" || gate || (message && !isSaidBelow);
  const next = [
    gate && button("Pass the gate…", askToPassGate),
    state === "inprogress" && link("Follow the log", `${envHref(env)}/log`),
    state === "failed" && lastRun && link("See the log", runHref(env, lastRun.id)),
  ];
  return [
    hasNews &&
      callout(look.tone, look.icon, h("p.message", {}, prose(sentence(message || "a run is under way"))), next),
    env.removed && callout("warn", "alert", "Git no longer declares this environment."),
    env.suspension &&
      !suspension &&
      !rollback &&
      callout("warn", "pause", "It is suspended with all the others.", button("Resume only this…", askToResume)),
    suspension &&
      callout("warn", "pause", [h("b", {}, "Suspended"), " ", credit(suspension)], button("Resume…", askToResume)),
    rollback &&
      callout(
        "warn",
        "undo",
        [
          h("b", {}, isRolledBack ? "Rolled back" : "Rolling back"),
          " to ",
          h("a", { href: runHref(env, rollback.run) }, commit(rollback.commit) || "a run"),
          " ",
          credit(rollback),
        ],
        !suspension && button("Resume…", askToResume),
      ),
  ];
}

/** @param {Environment} env @param {Run[]} runs @param {Log | undefined} log */
function historyPanel(env, runs, log) {
  const row = (/** @type {Run} */ run) =>
    h(
      "li",
      { key: run.id },
      h(
        "a.row",
        { href: runHref(env, run.id), "data-row": true },
        h("span.line", {}, mark(runLook(run)), h("b", {}, runName(run)), commit(run.commit), ago(run.ended)),
        totals(Object.values(run.changes).flat()),
        run.state !== "success" && h("span.why", {}, prose(clip(run.message, 200))),
      ),
    );
  return panel(
    {
      title: "History",
      class: "feed",
      tools: runs.length > 0 && h("a", { href: `${envHref(env)}/log` }, "Latest log"),
    },
    log?.ended === false && underWay(env, log),
    runs.length === 0 && log?.ended !== false && empty("It has not run yet."),
    paged("history", runs, 8, (shown) => h("ul", {}, shown.map(row))),
  );
}

/** @param {Environment} env @param {Log} log */
function underWay(env, { run }) {
  const [look, label] = run
    ? [CONDITIONS.inprogress, "A run is under way"]
    : [CONDITIONS.pending, "An action is ordered"];
  const href = run ? runHref(env, run) : `${envHref(env)}/log`;
  return h("a.row.under-way", { href, "data-row": true }, h("span.line", {}, mark(look), h("b", {}, label)));
}

/** @param {Environment} env @param {AuditEntry[]} entries */
function auditPanel(env, entries) {
  const row = (/** @type {AuditEntry} */ entry) =>
    h(
      "li.row",
      {},
      h("span.line", {}, h("b", {}, entry.event), h("span.who", {}, entry.by), ago(entry.at)),
      entry.reason ? h("q.why", {}, entry.reason) : h("span.why", {}, auditDetails(entry)),
    );
  const all = h("a", { href: `#/audit?env=${encodeURIComponent(fullName(env))}` }, "All entries");
  return (
    entries.length > 0 &&
    panel({ title: "Audit log", class: "feed", tools: all }, h("ul", {}, entries.map(row).reverse()))
  );
}
