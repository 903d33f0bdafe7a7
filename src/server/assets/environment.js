// This module is the view of one environment: its status, the plans that wait for approval, its resources and its
// history.

/** @import {Child} from "./dom.js" */
/** @import {GetLatest} from "./approvals.js" */
/** @import {Appearance} from "./conditions.js" */
/** @import {AuditEntry, EnvId, Environment, Log, Report, Run, View} from "./types.js" */
/** @import {WaitingPlan} from "./waiting.js" */
import { askToRun } from "./actions.js";
import { envHref, runHref } from "./address.js";
import { envPath, get } from "./api.js";
import { askToPassGate } from "./approvals.js";
import { auditDetails } from "./audit.js";
import { changeTotals } from "./changes.js";
import { CONDITIONS, badges, conditionsOf, statusIcon, runAppearance } from "./conditions.js";
import { diagnosticsPanel } from "./diagnostics.js";
import { actionButton } from "./dialog.js";
import { h } from "./dom.js";
import { truncate, fullName, parseName, toSentence, shortName } from "./format.js";
import { underlyingStatus, ownSuspension } from "./holds.js";
import { icon } from "./icons.js";
import { askToResume, askToRollBack, askToSuspend } from "./incidents.js";
import {
  timeAgo,
  callout,
  commitLabel,
  attribution,
  emptyState,
  envLink,
  envName,
  factList,
  heading,
  joined,
  paginated,
  panel,
  messageText,
  breadcrumbs,
} from "./parts.js";
import { graphPanel, resourcesPanel } from "./resources.js";
import { runName } from "./runs.js";
import { mayAct } from "./session.js";
import { waitingPlans, waitingPanel } from "./waiting.js";

const RECENT_ENTRIES = 6;
/** Asking for the log from this line returns its status without any of its lines. */
const PAST_ANY_LINE = 1_000_000_000;

/**
 * Creates the view of one environment.
 * @param {EnvId} id
 * @returns {View}
 */
export function environmentView(id) {
  /** @type {Environment | null} */
  let latest = null;
  /** @type {WaitingPlan[]} */
  let waiting = [];
  let isBusy = false;
  return {
    title: shortName(id),
    needsPolling: () => isBusy,
    async load() {
      const [report, { runs = [] }, { audit = [] }, { log }] = await Promise.all([
        get(envPath(id)),
        get(`${envPath(id)}/runs`, { brief: "true" }),
        get("audit", { env: fullName(id), limit: RECENT_ENTRIES }),
        // An action does not change the environment's state, so only the log shows that one is running.
        get(`${envPath(id)}/log`, { from: PAST_ANY_LINE, await: "true" }),
      ]);
      latest = report.environments[0];
      isBusy = log?.ended === false;
      waiting = waitingPlans(latest, waiting);
      const activity = { plans: waiting, runs, log, audit };
      return () => environmentPage(report, activity, () => latest);
    },
  };
}

/**
 * Lays out the whole page.
 * @param {Report} report
 * @param {{plans: WaitingPlan[], runs: Run[], log?: Log, audit: AuditEntry[]}} activity
 * @param {GetLatest} getLatest
 */
function environmentPage(report, { plans, runs, log, audit }, getLatest) {
  const env = report.environments[0];
  const conditions = conditionsOf(env);
  const isRemoved = conditions.includes("removed");
  // If no resource is held, the cause is an error in the repository.
  const isHeldByGit = underlyingStatus(env).state === "held" && env.resources.every(({ state }) => state !== "held");
  const dependencies = (env.dependsOn ?? []).map((name) => envLink(parseName(name)));

  const mainColumn = h(
    "div.stack",
    {},
    waitingPanel(env, plans, getLatest),
    isHeldByGit && diagnosticsPanel(report.diagnostics, "in the repository"),
    resourcesPanel(env.resources),
  );
  const sideColumn = h("div.stack", {}, historyPanel(env, runs, log), auditPanel(env, audit));
  return [
    breadcrumbs({ label: "Environments", href: "#/" }),
    heading([envName(env), badges(conditions)], mayAct(env.project) && !isRemoved && actionButtons(env, getLatest)),
    factList({
      Stage: env.stage,
      Version: env.version,
      Commit: commitLabel(env.commit),
      "Last run": runs[0] && timeAgo(runs[0].ended),
      "Depends on": dependencies.length > 0 && joined(dependencies),
    }),
    isRemoved
      ? callout("quiet", "info", "Git no longer declares this environment, and trueup no longer manages it.")
      : notices(env, runs[0], getLatest),
    graphPanel(env.resources),
    h("div.columns", {}, mainColumn, sideColumn),
  ];
}

/**
 * Builds the buttons beside the heading.
 * @param {Environment} env
 * @param {GetLatest} getLatest
 */
function actionButtons(env, getLatest) {
  const { checkpoints = [] } = env;
  // If the only checkpoint is not the default one, it is what runs now, so there is nothing to go back to.
  const canRollBack = !env.removed && (checkpoints.length > 1 || checkpoints[0]?.isDefault);
  // A rollback continues despite an earlier suspension, and only a new suspension stops it.
  const canSuspend = !env.suspension || conditionsOf(env).includes("rollingBack");
  return [
    !env.removed && actionButton([icon("play"), "Run action…"], () => askToRun(env)),
    canRollBack && actionButton([icon("undo"), "Roll back…"], () => askToRollBack(env, getLatest)),
    canSuspend && actionButton([icon("pause"), "Suspend…"], () => askToSuspend(env), { isSafeWhenStale: true }),
  ];
}

/**
 * Builds the callouts that explain the environment's status, removal, suspension and rollback.
 * @param {Environment} env
 * @param {Run | undefined} lastRun
 * @param {GetLatest} getLatest
 */
function notices(env, lastRun, getLatest) {
  const suspension = ownSuspension(env);
  const isSuspendedWithAll = env.suspension && !suspension && !env.rollback;
  /** @param {string} label */
  const resumeButton = (label) => noticeButton(env, label, () => askToResume(env, getLatest));
  return [
    statusNotice(env, lastRun, getLatest),
    env.removed && callout("warn", "alert", "Git no longer declares this environment."),
    isSuspendedWithAll &&
      callout("warn", "pause", "It is suspended with all the others.", resumeButton("Resume only this…")),
    suspension &&
      callout("warn", "pause", [h("b", {}, "Suspended"), " ", attribution(suspension)], resumeButton("Resume…")),
    rollbackNotice(env, !suspension && resumeButton("Resume…")),
  ];
}

/**
 * Builds a callout's button, if the user may act on the environment.
 * @param {Environment} env
 * @param {string} label
 * @param {() => void} open
 */
function noticeButton(env, label, open) {
  return mayAct(env.project) && actionButton(label, open, { class: "small" });
}

/**
 * Shows the environment's message, with the next step that the user can take.
 * @param {Environment} env
 * @param {Run | undefined} lastRun
 * @param {GetLatest} getLatest
 */
function statusNotice(env, lastRun, getLatest) {
  const { state, message } = underlyingStatus(env);
  const isShownWithPlan = env.resources.some(
    (resource) => resource.plans.length > 0 && resource.message && message.endsWith(resource.message),
  );
  const isNeeded = state === "inprogress" || env.gate || (message && !isShownWithPlan);
  if (!isNeeded) return null;

  /** @type {Pick<Appearance, "tone" | "icon">} */
  const appearance = state === "success" || state === "suspended" ? { tone: "quiet", icon: "info" } : CONDITIONS[state];
  const text = h("p.message", {}, messageText(toSentence(message || "a run is under way")));
  const nextSteps = [
    env.gate && noticeButton(env, "Pass the gate…", () => askToPassGate(env, getLatest)),
    state === "inprogress" && h("a.button.small", { href: `${envHref(env)}/log` }, "Follow the log"),
    state === "failed" && lastRun && h("a.button.small", { href: runHref(env, lastRun.id) }, "See the log"),
  ];
  return callout(appearance.tone, appearance.icon, text, nextSteps);
}

/**
 * @param {Environment} env
 * @param {Child} resumeButton
 */
function rollbackNotice(env, resumeButton) {
  const { rollback } = env;
  if (!rollback) return null;
  const progress = underlyingStatus(env).isRolledBack ? "Rolled back" : "Rolling back";
  const target = h("a", { href: runHref(env, rollback.run) }, commitLabel(rollback.commit) || "a run");
  return callout("warn", "undo", [h("b", {}, progress), " to ", target, " ", attribution(rollback)], resumeButton);
}

/**
 * @param {Environment} env
 * @param {Run[]} runs
 * @param {Log | undefined} log
 */
function historyPanel(env, runs, log) {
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
          commitLabel(run.commit),
          timeAgo(run.ended),
        ),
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
    log?.ended === false && activeRunRow(env, log),
    runs.length === 0 && log?.ended !== false && emptyState("It has not run yet."),
    paginated("history", runs, 8, (shown) => h("ul", {}, shown.map(row))),
  );
}

/**
 * Links to the run that is in progress, or to the log of an action that has been requested but has not started.
 * @param {Environment} env
 * @param {Log} log
 */
function activeRunRow(env, { run }) {
  const appearance = run ? CONDITIONS.inprogress : CONDITIONS.pending;
  const label = run ? "A run is under way" : "An action is ordered";
  const href = run ? runHref(env, run) : `${envHref(env)}/log`;
  return h(
    "a.row.under-way",
    { href, "data-row": true },
    h("span.line", {}, statusIcon(appearance), h("b", {}, label)),
  );
}

/**
 * @param {Environment} env
 * @param {AuditEntry[]} entries
 */
function auditPanel(env, entries) {
  const row = (/** @type {AuditEntry} */ entry) =>
    h(
      "li.row",
      {},
      h("span.line", {}, h("b", {}, entry.event), h("span.who", {}, entry.by), timeAgo(entry.at)),
      entry.reason ? h("q.why", {}, entry.reason) : h("span.why", {}, auditDetails(entry)),
    );
  if (entries.length === 0) return null;
  const link = h("a", { href: `#/audit?env=${encodeURIComponent(fullName(env))}` }, "All entries");
  return panel({ title: "Audit log", class: "feed", tools: link }, h("ul", {}, entries.map(row).reverse()));
}
