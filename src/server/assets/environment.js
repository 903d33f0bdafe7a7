// This module is the view of one environment: its status, the plans that wait for approval, its resources and its
// history.

/** @import {GetLatest} from "./approvals.js" */
/** @import {AuditEntry, EnvId, Environment, Log, Report, Run, View} from "./types.js" */
/** @import {WaitingPlan} from "./waiting.js" */
import { askToRun } from "./actions.js";
import { envPath, get } from "./api.js";
import { commitLine, findCommit } from "./commits.js";
import { HEALTH, badge, badges, conditionsOf } from "./conditions.js";
import { diagnosticsPanel } from "./diagnostics.js";
import { actionButton } from "./dialog.js";
import { h } from "./dom.js";
import { checkDrift } from "./drift.js";
import { exactTime, fullName, parseName, shortName } from "./format.js";
import { auditPanel, historyPanel } from "./history.js";
import { underlyingStatus } from "./holds.js";
import { icon } from "./icons.js";
import { askToSuspend } from "./incidents.js";
import { notices } from "./notices.js";
import { ObjectList } from "./objects.js";
import { timeAgo, callout, envLink, envName, factList, heading, joined, breadcrumbs } from "./parts.js";
import { askToChangeInputs, askToRemove } from "./requests.js";
import { graphPanel, resourcesPanel } from "./resources.js";
import { askToRollBack } from "./rollback.js";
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
  const objects = new ObjectList(id);
  return {
    title: shortName(id),
    // No event announces a change in a pod, so an environment that is not healthy is polled.
    needsPolling: () => isBusy || Boolean(latest?.healthMessage),
    async load() {
      const [report, { runs = [] }, { audit = [] }, { log }] = await Promise.all([
        get(envPath(id)),
        get(`${envPath(id)}/runs`, { brief: "true" }),
        get("audit", { env: fullName(id), limit: RECENT_ENTRIES }),
        // An action does not change the environment's state, so only the log shows that one is running.
        get(`${envPath(id)}/log`, { from: PAST_ANY_LINE, await: "true" }),
      ]);
      const [env] = report.environments;
      latest = Object.assign(env, { head: report.stages?.find(({ name }) => name === env.stage)?.commit });
      isBusy = log?.ended === false;
      waiting = waitingPlans(latest, waiting);
      objects.refreshIfDue(latest, runs[0]?.id);
      objects.addReasons(latest);
      const activity = { plans: waiting, runs, log, audit, objects };
      return () => environmentPage(report, activity, () => latest);
    },
  };
}

/**
 * Lays out the whole page.
 * @param {Report} report
 * @param {{plans: WaitingPlan[], runs: Run[], log?: Log, audit: AuditEntry[], objects: ObjectList}} activity
 * @param {GetLatest} getLatest
 */
function environmentPage(report, { plans, runs, log, audit, objects }, getLatest) {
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
    objects.problems(),
    resourcesPanel(env.resources, objects),
  );
  const sideColumn = h("div.stack", {}, historyPanel(env, runs, log), auditPanel(env, audit));
  return [
    breadcrumbs({ label: "Environments", href: "#/" }),
    heading(
      [envName(env), badges(conditions), env.health === "healthy" && badge(HEALTH.healthy)],
      mayAct(env.project) && !isRemoved && actionButtons(env, getLatest),
    ),
    factList({
      Stage: env.stage,
      Version: env.version,
      Commit: commitLine(env.cause ?? findCommit(report, env.commit)),
      "Failing since": env.failingSince && [exactTime(env.failingSince), ", ", timeAgo(env.failingSince)],
      "Last healthy": commitLine(env.lastHealthy),
      "Last run": runs[0] && timeAgo(runs[0].ended),
      "Depends on": dependencies.length > 0 && joined(dependencies),
    }),
    env.pull && !env.removed && pullNotice(env.pull),
    isRemoved
      ? callout("quiet", "info", "Git no longer declares this environment, and trueup no longer manages it.")
      : notices(env, runs, getLatest),
    graphPanel(env.resources),
    h("div.columns", {}, mainColumn, sideColumn),
  ];
}

/** @param {number} number */
function pullNotice(number) {
  return callout("busy", "info", [
    "This environment belongs to ",
    h("a", { href: `#/pulls/${number}` }, `pull request #${number}`),
    ". It runs unmerged code, and is destroyed when the pull request is merged or closed.",
  ]);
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
  const canCheck = !env.removed && !env.suspension;
  const canEdit = !env.removed && !env.pull && !env.isFromSet;
  return [
    canCheck && h("button.act", { type: "button", onclick: () => checkDrift(env) }, icon("drift"), "Check now"),
    !env.removed && !env.actionsRefused && actionButton([icon("play"), "Run action…"], () => askToRun(env)),
    canRollBack && actionButton([icon("undo"), "Roll back…"], () => askToRollBack(env, getLatest)),
    canSuspend && actionButton([icon("pause"), "Suspend…"], () => askToSuspend(env), { isSafeWhenStale: true }),
    canEdit && !env.isInline && actionButton([icon("pencil"), "Change inputs…"], () => askToChangeInputs(env)),
    canEdit && actionButton([icon("slash"), "Remove…"], () => askToRemove(env)),
  ];
}
