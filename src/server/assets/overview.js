// Every environment: first those that call for a person, then all of them by stage.

/** @import {Condition} from "./conditions.js" */
/** @import {Environment, Report, Stage, View} from "./types.js" */
import { envHref, filter, searched, setFilter } from "./address.js";
import { get } from "./api.js";
import { totals } from "./changes.js";
import { BY_URGENCY, CONDITIONS, badges, conditionsOf, mark, needsAttention } from "./conditions.js";
import { diagnosticsPanel } from "./diagnostics.js";
import { actButton } from "./dialog.js";
import { h } from "./dom.js";
import { clip, compareNames, count, digits, fullName, grouped } from "./format.js";
import { beneathHolds, ownSuspension } from "./holds.js";
import { icon } from "./icons.js";
import { askToSuspendAll } from "./incidents.js";
import { commit, credit, empty, envName, heading, paged, panel, prose, searchBox } from "./parts.js";
import { session } from "./session.js";

/** @typedef {{env: Environment, id: string, conditions: Condition[]}} Row */

/** @returns {View} */
export function overviewView() {
  return {
    title: "Environments",
    async load() {
      const report = await get("environments", { brief: "true" });
      const rows = report.environments.map((env) => ({ env, id: fullName(env), conditions: conditionsOf(env) }));
      rows.sort((a, b) => compareNames(a.id, b.id));
      return () => overview(report, rows);
    },
  };
}

/** @param {Report} report @param {Row[]} rows */
function overview(report, rows) {
  const matches = searched();
  const wanted = /** @type {Condition} */ (filter("state"));
  const found = rows.filter(({ env, id }) => matches(id, env.stage, env.version, env.commit));
  const shown = found.filter(({ conditions }) => !wanted || conditions.includes(wanted));
  const present = rows.filter(({ conditions }) => !conditions.includes("removed"));
  const maySuspend = session.me?.admin && !session.suspension && !session.isObserving;
  const suspend = maySuspend && actButton([icon("pause"), "Suspend all…"], askToSuspendAll, { isSafeWhenStale: true });
  return [
    heading(verdict(report, present), suspend),
    rows.length > 0 && h("div.filters", {}, chips(found, wanted), searchBox("Name, version or commit")),
    attention(shown),
    diagnosticsPanel(report.diagnostics, "in the repository"),
    rows.length === 0 && nothingDeclared(),
    rows.length > 0 &&
      shown.length === 0 &&
      empty("No environment matches.", h("a", { href: "#/" }, "Clear the filters")),
    shown.length > 0 && stages(report.stages ?? [], shown),
  ];
}

function nothingDeclared() {
  if (!session.me?.admin)
    return empty("None of your projects has an environment.", "A Project's members in Git say who sees it.");
  return empty(
    "The repository declares no environment yet.",
    prose("`trueup init` writes specs for what it finds. Commit them, and they appear here."),
  );
}

/** The one sentence for someone who has just been paged. No filter changes it. @param {Report} report @param {Row[]} rows */
function verdict(report, rows) {
  const all = count(rows.length, "environment");
  const urgent = rows.filter(({ env, conditions }) => needsAttention(env, conditions));
  const worst = (/** @type {Row[]} */ some) =>
    CONDITIONS[BY_URGENCY.find((name) => some.some(({ conditions }) => conditions[0] === name)) ?? "pending"];
  if (urgent.length > 0) {
    return [
      mark(worst(urgent)),
      `${digits(urgent.length)} of ${all} ${urgent.length === 1 ? "needs" : "need"} attention`,
    ];
  }
  if (report.diagnostics.some(({ severity }) => severity === "error"))
    return [mark(CONDITIONS.failed), "The repository has errors"];
  if (rows.length === 0) return "No environments";
  const synced = rows.filter(({ conditions }) => conditions[0] === "success").length;
  if (synced < rows.length) return [mark(worst(rows)), `${digits(synced)} of ${all} in sync`];
  return [mark(CONDITIONS.success), rows.length === 1 ? "The environment is in sync" : `All ${all} are in sync`];
}

/** @param {Row[]} rows @param {string} wanted */
function chips(rows, wanted) {
  /** @param {Condition | ""} name @param {number} number */
  const chip = (name, number) => {
    const look = name ? CONDITIONS[name] : null;
    const onclick = () => setFilter("state", name === wanted ? "" : name);
    const props = { key: name, type: "button", class: look?.tone, "aria-pressed": name === wanted, onclick };
    return h("button.chip", props, look && icon(look.icon), look?.label ?? "All", " ", h("b", {}, digits(number)));
  };
  const each = BY_URGENCY.map((name) => {
    const number = rows.filter(({ conditions }) => conditions.includes(name)).length;
    return (number > 0 || name === wanted) && chip(name, number);
  });
  return h("div.chips", { role: "group", "aria-label": "Filter by state" }, chip("", rows.length), each);
}

/** @param {Row[]} rows */
function attention(rows) {
  const urgency = (/** @type {Row} */ row) => BY_URGENCY.indexOf(row.conditions[0]);
  const urgent = rows.filter(({ env, conditions }) => needsAttention(env, conditions));
  urgent.sort((a, b) => urgency(a) - urgency(b));
  const list = paged("attention", urgent, 8, (shown) => h("ul", {}, shown.map(attentionRow)));
  return urgent.length > 0 && h("section.panel.attention", { "aria-label": "Needs attention" }, list);
}

/** @param {Row} row */
function attentionRow({ env, id, conditions }) {
  const link = h(
    "a.row",
    { href: envHref(env), "data-row": true },
    badges(conditions),
    h("span.who", {}, envName(env), h("span.muted", {}, env.stage)),
    h("span.why", {}, cause(env, conditions[0])),
    totals(env.resources.flatMap((resource) => resource.changes)),
  );
  return h("li", { key: id }, link);
}

/** @param {Environment} env @param {Condition} condition */
function cause(env, condition) {
  const deed = ownSuspension(env) ?? env.rollback;
  if (deed && ["suspended", "rollingBack", "rolledBack"].includes(condition)) return credit(deed);
  const drifted = env.resources.filter((one) => one.drifted);
  if (condition === "drifted")
    return prose(`changed outside Git: ${drifted.map(({ name }) => `\`${name}\``).join(", ")}`);
  const culprit = env.resources.find((one) =>
    condition === "approval"
      ? one.plans.length > 0
      : condition === "unchecked"
        ? one.unchecked
        : one.state === condition,
  );
  const { state, message } = beneathHolds(env);
  const isOwn = !culprit || (message && state === condition);
  return prose(clip(isOwn ? message : `${culprit.name}: ${culprit.message}`, 400));
}

/** @param {Stage[]} declared @param {Row[]} rows */
function stages(declared, rows) {
  const byStage = grouped(rows, ({ env }) => env.stage);
  // One whose file has never been read whole may have no stage, or one that the operator has since dropped.
  const others = [...byStage.keys()].filter((name) => !declared.some((stage) => stage.name === name));
  const all = [...declared, ...others.map((name) => ({ name }))];
  const size = all.length === 1 ? 60 : 20;
  return h(
    "div.stages",
    {},
    all.map((stage) => stageColumn(stage, byStage.get(stage.name) ?? [], size)),
  );
}

/** @param {Stage} stage @param {Row[]} rows @param {number} size */
function stageColumn({ name, commit: head }, rows, size) {
  const synced = rows.filter(({ conditions }) => conditions[0] === "success").length;
  const tools = rows.length > 0 && h("span.muted", {}, `${digits(synced)} of ${digits(rows.length)} in sync`);
  return panel(
    { key: name, class: "stage", title: [name || "No stage", commit(head)], tools },
    shares(rows),
    paged(`stage ${name}`, rows, size, (shown) => h("ul", {}, shown.map(stageRow))),
    rows.length === 0 && empty("No environment here."),
  );
}

/** A bar of how many are in each state, over all pages. @param {Row[]} rows */
function shares(rows) {
  const byCondition = grouped(rows, ({ conditions }) => conditions[0]);
  let start = 0;
  const parts = BY_URGENCY.map((name) => {
    const width = byCondition.get(name)?.length ?? 0;
    start += width;
    return width > 0 && h("rect", { class: CONDITIONS[name].tone, x: start - width, width, height: 1 });
  });
  return h(
    "svg.shares",
    { viewBox: `0 0 ${rows.length || 1} 1`, preserveAspectRatio: "none", "aria-hidden": true },
    parts,
  );
}

/** @param {Row} row */
function stageRow({ env, id, conditions }) {
  const look = CONDITIONS[conditions[0]];
  const labels = conditions.map((name) => CONDITIONS[name].label).join(", ");
  const link = h(
    "a.row",
    { href: envHref(env), "data-row": true, class: look.tone },
    icon(look.icon),
    envName(env),
    h("span.state", { class: conditions[0] === "success" && "unseen" }, labels),
    h("span.runs", {}, env.version && h("span.tag", {}, env.version), commit(env.commit)),
    conditions[0] === "waiting" && h("span.why", {}, prose(clip(env.message, 200))),
  );
  return h("li", { key: id }, link);
}
