// This module is the view that follows a requested change from its pull request to the running environment.

/** @import {Appearance} from "./conditions.js" */
/** @import {Child} from "./dom.js" */
/** @import {Environment, Pull, PullLink, Report, View} from "./types.js" */
import { envHref, getFilter } from "./address.js";
import { envPath, get, nullIfNotFound } from "./api.js";
import { CONDITIONS, badges, conditionsOf, statusIcon } from "./conditions.js";
import { h } from "./dom.js";
import { fullName, parseName } from "./format.js";
import { breadcrumbs, callout, envLink, envName, externalLink, heading, messageText, panel } from "./parts.js";
import { checkList } from "./pulls.js";
import { outputList } from "./resources.js";

/** The daemon can take this long to find a pull request that it has just opened. */
const DISCOVERY_MS = 120_000;
const STORAGE_KEY = "trueup-opened-pull";
const MAX_LISTED = 10;

/** @satisfies {Record<string, Appearance>} */
const MARKS = {
  done: { label: "Done", icon: "check", tone: "good" },
  busy: { label: "Under way", icon: "spin", tone: "busy" },
  waiting: { label: "Waiting", icon: "person", tone: "warn" },
  failed: CONDITIONS.failed,
  later: { label: "Not reached", icon: "dots", tone: "quiet" },
};

/** @typedef {{mark: keyof typeof MARKS, title: string, body?: Child}} Milestone */

/**
 * Returns the link to the progress of a pull request.
 * @param {number} number
 * @param {string} [environment] This is the environment that the pull request is about.
 * @param {boolean} [isRemoval]
 * @returns {string}
 */
export function progressHref(number, environment, isRemoval = false) {
  const path = `#/pulls/${number}/progress`;
  return environment ? `${path}?${isRemoval ? "removes" : "env"}=${encodeURIComponent(environment)}` : path;
}

/**
 * Remembers across a reload that a pull request has just been opened. The daemon answers with a 404 both before it has
 * found a pull request and after that was closed, and this tells the two apart.
 * @param {PullLink | null} pull With null, the last pull request is forgotten.
 * @returns {void}
 */
export function rememberOpened(pull) {
  try {
    sessionStorage.setItem(STORAGE_KEY, JSON.stringify({ ...pull, at: Date.now() }));
  } catch {
    // Without storage, the view says that it does not know the pull request, until the daemon has found it.
  }
}

/**
 * @param {number} number
 * @returns {PullLink | null}
 */
function justOpened(number) {
  try {
    const stored = JSON.parse(sessionStorage.getItem(STORAGE_KEY) ?? "{}");
    return stored.number === number && Date.now() - stored.at < DISCOVERY_MS ? stored : null;
  } catch {
    return null;
  }
}

/**
 * Creates the view of a pull request's progress. The filter `env` or `removes` names its environment.
 * @param {number} number
 * @returns {View}
 */
export function progressView(number) {
  const isRemoval = Boolean(getFilter("removes"));
  const subject = getFilter("removes") || getFilter("env");
  /** @type {PullLink | null} */
  let awaited = null;
  return {
    title: `Pull request #${number}`,
    needsPolling: () => awaited !== null,
    async load() {
      const report = await get(`pulls/${number}`).catch(nullIfNotFound);
      const pull = report?.pulls?.[0];
      if (pull && justOpened(number)) rememberOpened(null);
      const opened = justOpened(number);
      awaited = opened;
      const status = pull?.merged && subject ? await get(envPath(parseName(subject))).catch(nullIfNotFound) : null;
      const environments = status?.environments ?? [];
      const deployment = subject ? deploymentStep(report, environments, isRemoval) : null;
      return () => [
        breadcrumbs({ label: "Pull requests", href: "#/pulls" }),
        heading(
          [h("span.muted", {}, `#${number}`), pull?.title],
          externalLink((pull ?? opened)?.url, "Open on the forge"),
        ),
        h(
          "div.stack.progress",
          {},
          pull || opened ? milestoneList([...reviewSteps(pull), deployment]) : closedNotice(),
          environments.slice(0, MAX_LISTED).map((env) => environmentPanel(env, deployment?.mark === "done")),
        ),
      ];
    },
  };
}

function closedNotice() {
  return callout("warn", "slash", [
    h("b", {}, "This pull request is not open. "),
    "It was closed without a merge, or trueup does not follow it. If it is opened again, this page carries on.",
  ]);
}

/** @param {(Milestone | null)[]} steps */
function milestoneList(steps) {
  const item = (/** @type {Milestone} */ { mark, title, body }) =>
    h("li", { class: mark }, statusIcon(MARKS[mark]), h("div", {}, h("h2", {}, title), body));
  const items = steps.map((step) => step && item(step));
  return h("ol.panel.milestones", { "aria-live": "polite" }, items);
}

/**
 * Returns the steps up to the merge.
 * @param {Pull | undefined} pull The pull request is missing until the daemon has found it.
 * @returns {Milestone[]}
 */
function reviewSteps(pull) {
  /** @type {Milestone} */
  const opened = { mark: "done", title: "Pull request opened" };
  if (!pull) return [opened, { mark: "busy", title: "Checking" }, { mark: "later", title: "Merge" }];
  const checks = checksStep(pull);
  const base = h("code", {}, pull.base);
  if (pull.merged) return [opened, checks, { mark: "done", title: "Merged", body: h("p.muted", {}, "Into ", base) }];
  if (checks.mark !== "done") return [opened, checks, { mark: "later", title: "Merge" }];
  const body = h("p.muted", {}, "Nothing changes until somebody merges it into ", base, " on the forge.");
  return [opened, checks, { mark: "waiting", title: "Waiting for the merge", body }];
}

/**
 * @param {Pull} pull
 * @returns {Milestone}
 */
function checksStep(pull) {
  const verdicts = (pull.statuses ?? []).map(({ verdict }) => verdict);
  const body = [checkList(pull), h("a", { href: `#/pulls/${pull.number}`, "data-row": true }, "See the plan")];
  if (verdicts.includes("failure") || verdicts.includes("error"))
    return { mark: "failed", title: "Checks failed", body };
  if (verdicts.length > 0 && !verdicts.includes("pending")) return { mark: "done", title: "Checks passed", body };
  if (pull.merged) return { mark: "later", title: "Merged before the checks ended" };
  return { mark: "busy", title: "Checking", body };
}

/**
 * Returns the step that follows the merge.
 * @param {Report | null} report This report has the pull request and its plan.
 * @param {Environment[]} environments These are the environment, or its copies, as they are now.
 * @param {boolean} isRemoval
 * @returns {Milestone}
 */
function deploymentStep(report, environments, isRemoval) {
  const pull = report?.pulls?.[0];
  if (!report || !pull?.merged) return { mark: "later", title: isRemoval ? "Remove" : "Deploy" };
  const results = pull.results ?? [];
  const lines = results.slice(0, MAX_LISTED).map((result) => {
    // The environment's own panel shows its message, so the step does not repeat it.
    const isShownBelow = environments.some(
      (env) => fullName(env) === fullName(result) && env.message === result.message,
    );
    const text = (!isShownBelow && result.message) || result.applied;
    return text && h("p.muted", { key: fullName(result) }, envName(result), ": ", messageText(text));
  });

  // A merge gets results only if its plan had changes. Without them, the environment's own state has to do.
  const expectsResults = report.environments.some(({ state }) => state !== "success");
  let states = results.map(({ state }) => state ?? "success");
  if (results.length === 0 && expectsResults) {
    states = ["pending"];
  } else if (results.length === 0) {
    states = environments.map(({ state, removed }) => (isRemoval && !removed ? "pending" : state));
    if (environments.length === 0 && !isRemoval) states = ["pending"];
  }

  if (states.includes("failed") || states.includes("held")) return { mark: "failed", title: "Failed", body: lines };
  if (states.includes("waiting") || states.includes("suspended")) {
    return { mark: "waiting", title: isRemoval ? "The removal is waiting" : "The deployment is waiting", body: lines };
  }
  if (states.every((state) => state === "success")) {
    return { mark: "done", title: isRemoval ? "Removed" : "Deployed", body: lines };
  }
  return { mark: "busy", title: isRemoval ? "Removing" : "Deploying", body: lines };
}

/**
 * Shows an environment as it is now.
 * @param {Environment} env
 * @param {boolean} isDeployed The outputs are left out until the change is deployed, since they could be the old ones.
 */
function environmentPanel(env, isDeployed) {
  const conditions = conditionsOf(env);
  const label = conditions.includes("approval") ? "Review the plan" : "Open the environment";
  const outputs = env.resources.map(({ name, outputs }) => {
    const entries = Object.entries(outputs ?? {});
    const title = h("h3", {}, `Outputs of ${name}`);
    return entries.length > 0 && h("article.resource", { key: name }, title, outputList(name, entries));
  });
  return panel(
    {
      key: fullName(env),
      title: [envLink(env), badges(conditions)],
      tools: h("a.button.small", { href: envHref(env), "data-row": true }, label),
    },
    env.message && h("p.message.padded", {}, messageText(env.message)),
    isDeployed && outputs,
  );
}
