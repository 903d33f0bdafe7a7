// This module is the view of one pull request. It previews what merging would destroy, which versions it would
// activate, and what it would change.

/** @import {Appearance} from "./conditions.js" */
/** @import {Diagnostic, Environment, Pull, Report, Resource, State, View} from "./types.js" */
import { get } from "./api.js";
import { changeList, isDestructive, destructiveChangeList, changeTotals } from "./changes.js";
import { CONDITIONS, badge } from "./conditions.js";
import { diagnosticsPanel } from "./diagnostics.js";
import { h } from "./dom.js";
import { pluralize, fullName, toSentence, shortName } from "./format.js";
import {
  callout,
  codeBlock,
  envLink,
  table,
  commitLabel,
  emptyState,
  envName,
  factList,
  collapsible,
  heading,
  joined,
  externalLink,
  paginated,
  panel,
  messageText,
  breadcrumbs,
} from "./parts.js";
import { checkList } from "./pulls.js";

/**
 * In a preview, a state describes what would happen after the merge, so it has a different label.
 * @type {Partial<Record<State, Appearance>>}
 */
const PREVIEW_STATES = {
  pending: { label: "Would change", icon: "pencil", tone: "busy" },
  waiting: { label: "Would wait", icon: "clock", tone: "warn" },
  failed: { ...CONDITIONS.failed, label: "Cannot be planned" },
  held: { ...CONDITIONS.held, label: "Would be held" },
};

/**
 * Creates the view of one pull request.
 * @param {string} number
 * @returns {View}
 */
export function pullView(number) {
  return {
    title: `Pull request #${number}`,
    async load() {
      const report = await get(`pulls/${number}`);
      return () => report.pulls?.map((pull) => preview(pull, report));
    },
  };
}

/** @param {Environment} env */
function changesOf(env) {
  return env.resources.flatMap(({ changes }) => changes);
}

/**
 * @param {Pull} pull
 * @param {Report} report
 */
function preview(pull, { environments, versions, diagnostics }) {
  const affected = environments.filter(
    (env) => env.state !== "success" || changesOf(env).length > 0 || env.resources.some(({ hooks }) => hooks),
  );
  const losses = affected.flatMap((env) =>
    changesOf(env)
      .filter(isDestructive)
      .map((change) => ({ change, where: shortName(env) })),
  );
  const activated = versions
    .filter(({ activates }) => activates)
    .map((version) => [envName(version), " ", h("span.tag", {}, version.version)]);
  const notPlanned = diagnostics.find(({ code }) => code === "not-planned");
  const otherDiagnostics = diagnostics.filter((diagnostic) => diagnostic !== notPlanned);
  return [
    breadcrumbs({ label: "Pull requests", href: "#/pulls" }),
    heading(
      [h("span.muted", {}, `#${pull.number}`), pull.title, pull.merged && h("span.tag", {}, "merged")],
      externalLink(pull.url, "Open on the forge"),
    ),
    factList({ Into: h("code", {}, pull.base), Head: commitLabel(pull.head) }),
    resultsPanel(pull),
    losses.length > 0 &&
      !pull.merged &&
      callout("bad", "alert", [
        h("b", {}, `Merging deletes or replaces ${pluralize(losses.length, "item")}:`),
        paginated("losses", losses, 20, destructiveChangeList),
      ]),
    activated.length > 0 &&
      !pull.merged &&
      callout("busy", "lock", [h("b", {}, "Merging to the trunk freezes "), joined(activated)]),
    panel({ title: "Checks" }, h("div.padded", {}, checkList(pull))),
    diagnosticsPanel(otherDiagnostics, "in this pull request"),
    panel(
      {
        title: pull.merged ? "The plan before the merge" : "Plan",
        tools: changeTotals(affected.flatMap(changesOf)),
        class: "preview",
      },
      affected.length === 0 && emptyPlan(pull, notPlanned),
      paginated("affected", affected, 20, (shown) => shown.map((env) => environmentPreview(env, affected.length <= 3))),
    ),
  ];
}

/**
 * Explains why the preview lists no environment.
 * @param {Pull} pull
 * @param {Diagnostic | undefined} notPlanned
 */
function emptyPlan(pull, notPlanned) {
  if (notPlanned) return emptyState(toSentence(notPlanned.message), notPlanned.help && toSentence(notPlanned.help));
  const isPlanned = pull.statuses?.some(({ context, verdict }) => context.endsWith("/plan") && verdict === "success");
  return emptyState(
    isPlanned ? "It changes no environment that you can see." : "There is no plan. The checks say why.",
  );
}

/**
 * @param {Environment} env
 * @param {boolean} startsOpen
 */
function environmentPreview(env, startsOpen) {
  const appearance = PREVIEW_STATES[env.state] ?? CONDITIONS[env.state];
  const summary = [
    envName(env),
    h("span.muted", {}, env.stage),
    badge(appearance),
    env.removed && h("span.tag", {}, "removed"),
    changeTotals(changesOf(env)),
  ];
  const touched = env.resources.filter(
    ({ state, changes, hooks }) => state !== "success" || changes.length > 0 || hooks,
  );
  const isMessageRepeated = touched.some(({ message }) => message && env.message.endsWith(message));
  const body = () => [
    env.message && !isMessageRepeated && h("p.message.padded", {}, messageText(env.message)),
    touched.map(({ name, version, message, changes, hooks = [] }) =>
      h(
        "article.resource",
        { key: name },
        h("div.line", {}, h("h3", {}, name), version && h("span.tag", {}, version)),
        message && h("p.message", {}, messageText(message)),
        hooks.map(hookResult),
        changeList(`${fullName(env)} ${name}`, changes),
      ),
    ),
  ];
  return collapsible(fullName(env), summary, body, startsOpen);
}

/** @param {NonNullable<Resource["hooks"]>[number]} hook */
function hookResult({ name, failure, blocks, output }) {
  const verdict = messageText(`The hook \`${name}\` ${failure ? `failed: ${failure}` : "passed."}`);
  const failureTone = blocks ? "bad" : "warn";
  return [
    callout(failure ? failureTone : "good", failure ? "cross" : "check", verdict),
    output && codeBlock(`Output of ${name}`, output),
  ];
}

/**
 * Shows what the merge has done in each environment.
 * @param {Pull} pull
 */
function resultsPanel({ results = [] }) {
  if (results.length === 0) return null;
  const superseded = { ...CONDITIONS.removed, label: "Superseded" };
  const rows = results.map((result) => {
    const appearance =
      result.state === "success"
        ? { ...CONDITIONS.success, label: "Rolled out" }
        : result.state && CONDITIONS[result.state];
    const details = [h("p.id", {}, result.applied), h("p.message", {}, messageText(result.message))];
    return { key: fullName(result), cells: [envLink(result), badge(appearance ?? superseded), details] };
  });
  const list = paginated("results", rows, 20, (shown) => table(["Environment", "Result", "Changes"], shown));
  return panel({ title: "After the merge", class: "results" }, list);
}
