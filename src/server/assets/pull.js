// One pull request's preview: what merging it would destroy, activate and change.

/** @import {Look} from "./conditions.js" */
/** @import {Environment, Pull, Report, State, View} from "./types.js" */
import { get } from "./api.js";
import { changeList, isDestructive, lossList, totals } from "./changes.js";
import { CONDITIONS, badge } from "./conditions.js";
import { diagnosticsPanel } from "./diagnostics.js";
import { h } from "./dom.js";
import { count, fullName, sentence, shortName } from "./format.js";
import {
  callout,
  commit,
  empty,
  envName,
  facts,
  fold,
  heading,
  joined,
  outsideLink,
  paged,
  panel,
  prose,
  trail,
} from "./parts.js";
import { checks } from "./pulls.js";

/** @type {Partial<Record<State, Look>>} */
const FORECASTS = {
  pending: { label: "Would change", icon: "pencil", tone: "busy" },
  waiting: { label: "Would wait", icon: "clock", tone: "warn" },
  failed: { ...CONDITIONS.failed, label: "Cannot be planned" },
  held: { ...CONDITIONS.held, label: "Would be held" },
};

/** @param {string} number @returns {View} */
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

/** @param {Pull} pull @param {Report} report */
function preview(pull, { environments, versions, diagnostics }) {
  const affected = environments.filter((env) => env.state !== "success" || changesOf(env).length > 0);
  const losses = affected.flatMap((env) =>
    changesOf(env)
      .filter(isDestructive)
      .map((change) => ({ change, where: shortName(env) })),
  );
  const activated = versions
    .filter(({ activates }) => activates)
    .map((one) => [envName(one), " ", h("span.tag", {}, one.version)]);
  const isPlanned = pull.statuses?.some(({ context, verdict }) => context.endsWith("/plan") && verdict === "success");
  const absence = diagnostics.find(({ code }) => code === "not-planned");
  const nothing = absence
    ? empty(sentence(absence.message), absence.help && sentence(absence.help))
    : empty(isPlanned ? "It changes no environment that you can see." : "There is no plan. The checks say why.");
  return [
    trail(["Pull requests", "#/pulls"]),
    heading(
      [h("span.muted", {}, `#${pull.number}`), pull.title, pull.merged && h("span.tag", {}, "merged")],
      outsideLink(pull.url, "Open on the forge"),
    ),
    facts({ Into: h("code", {}, pull.base), Head: commit(pull.head) }),
    losses.length > 0 &&
      callout("bad", "alert", [
        h("b", {}, `Merging deletes or replaces ${count(losses.length, "item")}:`),
        paged("losses", losses, 20, lossList),
      ]),
    activated.length > 0 && callout("busy", "lock", [h("b", {}, "Merging to the trunk freezes "), joined(activated)]),
    panel({ title: "Checks" }, h("div.padded", {}, checks(pull))),
    diagnosticsPanel(
      diagnostics.filter((found) => found !== absence),
      "in this pull request",
    ),
    panel(
      {
        title: pull.merged ? "The plan before the merge" : "Plan",
        tools: totals(affected.flatMap(changesOf)),
        class: "preview",
      },
      affected.length === 0 && nothing,
      paged("affected", affected, 20, (shown) => shown.map((env) => forecast(env, affected.length <= 3))),
    ),
  ];
}

/** @param {Environment} env @param {boolean} startsOpen */
function forecast(env, startsOpen) {
  const look = FORECASTS[env.state] ?? CONDITIONS[env.state];
  const summary = [
    envName(env),
    h("span.muted", {}, env.stage),
    badge(look),
    env.removed && h("span.tag", {}, "removed"),
    totals(changesOf(env)),
  ];
  const touched = env.resources.filter(({ state, changes }) => state !== "success" || changes.length > 0);
  const body = () => [
    env.message &&
      !touched.some(({ message }) => message && env.message.endsWith(message)) &&
      h("p.message.padded", {}, prose(env.message)),
    touched.map(({ name, version, message, changes }) =>
      h(
        "article.resource",
        { key: name },
        h("div.line", {}, h("h3", {}, name), version && h("span.tag", {}, version)),
        message && h("p.message", {}, prose(message)),
        changeList(`${fullName(env)} ${name}`, changes),
      ),
    ),
  ];
  return fold(fullName(env), summary, body, startsOpen);
}
