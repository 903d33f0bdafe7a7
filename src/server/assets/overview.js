// This module is the home view. It lists the environments that need attention, and then all environments by stage.

/** @import {Condition} from "./conditions.js" */
/** @import {Environment, Report, Resource, Stage, View} from "./types.js" */
import { envHref, getFilter, searchMatcher, searchText, setFilter } from "./address.js";
import { get } from "./api.js";
import { changeTotals } from "./changes.js";
import { commitLink, commitSummary, findCommit } from "./commits.js";
import {
  BY_URGENCY,
  CONDITIONS,
  badges,
  conditionsOf,
  healthCondition,
  statusIcon,
  needsAttention,
} from "./conditions.js";
import { demoPanel } from "./demo.js";
import { diagnosticsPanel } from "./diagnostics.js";
import { actionButton } from "./dialog.js";
import { h } from "./dom.js";
import { truncate, compareNames, duration, pluralize, formatNumber, fullName, groupBy } from "./format.js";
import { underlyingStatus, ownSuspension } from "./holds.js";
import { icon } from "./icons.js";
import { askToSuspendAll } from "./incidents.js";
import {
  commitLabel,
  attribution,
  emptyState,
  envName,
  heading,
  paginated,
  panel,
  messageText,
  searchBox,
} from "./parts.js";
import { session } from "./session.js";

/**
 * `found` has the objects and images in which the daemon found the words of the search, if it found the environment.
 * @typedef {{env: Environment, id: string, conditions: Condition[], found?: string[]}} Row
 */

/**
 * Creates the home view.
 * @returns {View}
 */
export function overviewView() {
  return {
    title: "Environments",
    async load() {
      const q = searchText();
      const [report, search] = await Promise.all([
        get("environments", { brief: "true" }),
        q ? get("search", { q, brief: "true" }) : null,
      ]);
      const found = new Map(search?.environments.map((env) => [fullName(env), env.matches ?? []]));
      const rows = report.environments.map((env) => {
        const id = fullName(env);
        return { env, id, conditions: conditionsOf(env), found: found.get(id) };
      });
      rows.sort((a, b) => compareNames(a.id, b.id));
      return () => overview(report, rows);
    },
  };
}

/**
 * @param {Report} report
 * @param {Row[]} rows
 */
function overview(report, rows) {
  const matches = searchMatcher();
  const wanted = /** @type {Condition} */ (getFilter("state"));
  const found = rows.filter(({ env, id, found: objects }) => {
    const { commit, author, subject } = env.cause ?? {};
    return objects || matches(id, env.stage, env.version, env.commit, commit, author, subject);
  });
  const search = searchBox("Name, object or image", { isOnServer: true });
  const shown = found.filter(({ conditions }) => !wanted || conditions.includes(wanted));
  const present = rows.filter(({ conditions }) => !conditions.includes("removed"));
  const isAllFilteredOut = rows.length > 0 && shown.length === 0;
  const maySuspend = session.me?.admin && !session.suspension && !session.isObserving;
  const suspend =
    maySuspend && actionButton([icon("pause"), "Suspend all…"], askToSuspendAll, { isSafeWhenStale: true });
  return [
    heading(headline(report, present), suspend),
    demoPanel(),
    rows.length > 0 && h("div.filters", {}, filterChips(found, wanted), search),
    attentionPanel(shown),
    diagnosticsPanel(report.diagnostics, "in the repository"),
    rows.length === 0 && noEnvironments(),
    isAllFilteredOut && emptyState("No environment matches.", h("a", { href: "#/" }, "Clear the filters")),
    shown.length > 0 && stageColumns(report, shown),
  ];
}

function noEnvironments() {
  if (!session.me?.admin) {
    return emptyState("None of your projects has an environment.", "A Project's members in Git say who sees it.");
  }
  return emptyState(
    "The repository declares no environment yet.",
    messageText("`trueup init` writes specs for what it finds. Commit them, and they appear here."),
  );
}

/**
 * Sums up all environments in one sentence, for someone who has just been paged. The filters do not affect it.
 * @param {Report} report
 * @param {Row[]} rows
 */
function headline(report, rows) {
  const total = pluralize(rows.length, "environment");
  const urgent = rows.filter(({ env, conditions }) => needsAttention(env, conditions));
  if (urgent.length > 0) {
    const verb = urgent.length === 1 ? "needs" : "need";
    return [mostUrgentIcon(urgent), `${formatNumber(urgent.length)} of ${total} ${verb} attention`];
  }
  if (report.diagnostics.some(({ severity }) => severity === "error")) {
    return [statusIcon(CONDITIONS.failed), "The repository has errors"];
  }
  if (rows.length === 0) return "No environments";

  const synced = countInSync(rows);
  if (synced < rows.length) return [mostUrgentIcon(rows), `${formatNumber(synced)} of ${total} in sync`];
  const unready = rows.filter(({ conditions }) => conditions[0] !== "success").length;
  const allInSync = rows.length === 1 ? "The environment is in sync" : `All ${total} are in sync`;
  return [mostUrgentIcon(rows), unready > 0 ? `${allInSync}, ${formatNumber(unready)} not ready` : allInSync];
}

/** @param {Row[]} rows */
function countInSync(rows) {
  return rows.filter(({ conditions }) => conditions.includes("success")).length;
}

/** @param {Row[]} rows */
function mostUrgentIcon(rows) {
  const condition = BY_URGENCY.find((name) => rows.some(({ conditions }) => conditions[0] === name));
  return statusIcon(CONDITIONS[condition ?? "pending"]);
}

/**
 * Builds a filter button for each condition that occurs. The selected button stays even when its count is zero.
 * @param {Row[]} rows
 * @param {string} wanted
 */
function filterChips(rows, wanted) {
  /** @param {Condition | ""} name @param {number} number */
  const chip = (name, number) => {
    const appearance = name ? CONDITIONS[name] : null;
    const onclick = () => setFilter("state", name === wanted ? "" : name);
    const props = { key: name, type: "button", class: appearance?.tone, "aria-pressed": name === wanted, onclick };
    return h(
      "button.chip",
      props,
      appearance && icon(appearance.icon),
      appearance?.label ?? "All",
      " ",
      h("b", {}, formatNumber(number)),
    );
  };
  const each = BY_URGENCY.map((name) => {
    const number = rows.filter(({ conditions }) => conditions.includes(name)).length;
    return (number > 0 || name === wanted) && chip(name, number);
  });
  return h("div.chips", { role: "group", "aria-label": "Filter by state" }, chip("", rows.length), each);
}

/** @param {Row[]} rows */
function attentionPanel(rows) {
  const urgency = (/** @type {Row} */ row) => BY_URGENCY.indexOf(row.conditions[0]);
  const urgent = rows.filter(({ env, conditions }) => needsAttention(env, conditions));
  urgent.sort((a, b) => urgency(a) - urgency(b));
  const list = paginated("attention", urgent, 8, (shown) => h("ul", {}, shown.map(attentionRow)));
  return urgent.length > 0 && h("section.panel.attention", { "aria-label": "Needs attention" }, list);
}

/** @param {Row} row */
function attentionRow({ env, id, conditions }) {
  const link = h(
    "a.row",
    { href: envHref(env), "data-row": true },
    badges(conditions.filter((name) => name !== "success")),
    h("span.who", {}, envName(env), h("span.muted", {}, env.stage)),
    h("span", {}, h("span.why", {}, attentionReason(env, conditions[0])), failureSummary(env)),
    changeTotals(env.resources.flatMap((resource) => resource.changes)),
  );
  return h("li", { key: id }, link);
}

/**
 * Says since when an environment has been failing, and on which commit.
 * @param {Environment} env
 */
function failureSummary({ failingSince, cause }) {
  const commit = cause && [" on ", commitLabel(cause.commit), " ", commitSummary(cause)];
  return failingSince && h("span.since", {}, `Failing for ${duration(Date.now() - Date.parse(failingSince))}`, commit);
}

/**
 * Explains in one line why an environment has the given condition.
 * @param {Environment} env
 * @param {Condition} condition
 */
function attentionReason(env, condition) {
  const intervention = ownSuspension(env) ?? env.rollback;
  if (intervention && ["suspended", "rollingBack", "rolledBack"].includes(condition)) return attribution(intervention);
  if (condition === "drifted") {
    const names = env.resources.filter(({ drifted }) => drifted).map(({ name }) => `\`${name}\``);
    return messageText(`changed outside Git: ${names.join(", ")}`);
  }

  const unhealthy = env.resources.find((candidate) => healthCondition(candidate) === condition);
  if (unhealthy) return messageText(truncate(`${unhealthy.name}: ${unhealthy.healthMessage}`, 400));

  const resource = env.resources.find((candidate) => causesCondition(candidate, condition));
  const { state, message } = underlyingStatus(env);
  if (!resource || (message && state === condition)) return messageText(truncate(message, 400));
  return messageText(truncate(`${resource.name}: ${resource.message}`, 400));
}

/**
 * @param {Resource} resource
 * @param {Condition} condition
 */
function causesCondition(resource, condition) {
  if (condition === "approval") return resource.plans.length > 0;
  if (condition === "unchecked") return resource.unchecked;
  return resource.state === condition;
}

/**
 * @param {Report} report
 * @param {Row[]} rows
 */
function stageColumns(report, rows) {
  const { stages: declared = [] } = report;
  const byStage = groupBy(rows, ({ env }) => env.stage);
  // An environment whose file has never loaded without errors may have no stage, or a stage that the operator has
  // since removed.
  const others = [...byStage.keys()].filter((name) => !declared.some((stage) => stage.name === name));
  const all = [...declared, ...others.map((name) => ({ name }))];
  const size = all.length === 1 ? 60 : 20;
  return h(
    "div.stages",
    {},
    all.map((stage) => stageColumn(report, stage, byStage.get(stage.name) ?? [], size)),
  );
}

/**
 * @param {Report} report
 * @param {Stage} stage
 * @param {Row[]} rows
 * @param {number} size
 */
function stageColumn(report, { name, commit }, rows, size) {
  const synced = countInSync(rows);
  const head = findCommit(report, commit);
  const tools =
    rows.length > 0 && h("span.muted", {}, `${formatNumber(synced)} of ${formatNumber(rows.length)} in sync`);
  return panel(
    { key: name, class: "stage", title: [name || "No stage", commitLink(head), commitSummary(head)], tools },
    conditionBar(rows),
    paginated(`stage ${name}`, rows, size, (shown) => h("ul", {}, shown.map(stageRow))),
    rows.length === 0 && emptyState("No environment here."),
  );
}

/**
 * Draws a bar that shows the share of environments in each condition, counted over all pages.
 * @param {Row[]} rows
 */
function conditionBar(rows) {
  const byCondition = groupBy(rows, ({ conditions }) => conditions[0]);
  const segments = [];
  let x = 0;
  for (const name of BY_URGENCY) {
    const width = byCondition.get(name)?.length ?? 0;
    segments.push(width > 0 && h("rect", { class: CONDITIONS[name].tone, x, width, height: 1 }));
    x += width;
  }
  const props = { viewBox: `0 0 ${rows.length || 1} 1`, preserveAspectRatio: "none", "aria-hidden": true };
  return h("svg.shares", props, segments);
}

/** @param {Row} row */
function stageRow({ env, id, conditions, found = [] }) {
  const appearance = CONDITIONS[conditions[0]];
  const notable = conditions.filter((name, index) => name !== "success" || index === 0);
  const labels = notable.map((name) => CONDITIONS[name].label).join(", ");
  const link = h(
    "a.row",
    { href: envHref(env), "data-row": true, class: appearance.tone },
    icon(appearance.icon),
    envName(env),
    h("span.state", { class: conditions[0] === "success" && "unseen" }, labels),
    h("span.runs", {}, env.version && h("span.tag", {}, env.version), commitLabel(env.cause?.commit ?? env.commit)),
    found.length > 0 && h("span.why.details", {}, found.join(", ")),
    conditions[0] === "waiting" && h("span.why", {}, messageText(truncate(env.message, 200))),
  );
  return h("li", { key: id }, link);
}
