// This module shows the changes of a plan or a run, with their diffs. Destructive changes come first.

/** @import {Child} from "./dom.js" */
/** @import {Tone} from "./conditions.js" */
/** @import {Change, Resource} from "./types.js" */
import { h } from "./dom.js";
import { pluralize, formatNumber, groupBy } from "./format.js";
import { callout, codeBlock, collapsible, paginated } from "./parts.js";

/**
 * Each action has a sign and a tone. The keys are ordered from the most dangerous action to the least.
 * @type {Record<Change["action"], {sign: string, tone: Tone}>}
 */
const ACTIONS = {
  delete: { sign: "−", tone: "bad" },
  replace: { sign: "±", tone: "bad" },
  adopt: { sign: "»", tone: "drift" },
  update: { sign: "~", tone: "warn" },
  create: { sign: "+", tone: "good" },
};
const ORDER = /** @type {Change["action"][]} */ (Object.keys(ACTIONS));
const LINE_KINDS = new Map([
  ["+", "added"],
  ["-", "removed"],
  ["@", "hunk"],
]);
/** In a list with more changes than this, every diff starts collapsed. */
const MAX_EXPANDED_DIFFS = 4;

/**
 * Tests whether a change deletes or replaces something.
 * @param {Change} change
 * @returns {boolean}
 */
export function isDestructive({ action }) {
  return action === "delete" || action === "replace";
}

/** @param {Change} change */
function actionTag({ action, kind }) {
  const { sign, tone } = ACTIONS[action];
  return h("span.action", { class: tone }, h("span", { "aria-hidden": true }, sign), kind ?? action);
}

/**
 * Shows how many changes there are of each action.
 * @param {Change[]} changes
 * @returns {Child}
 */
export function changeTotals(changes) {
  if (changes.length === 0) return null;
  const sorted = [...changes].sort((a, b) => ORDER.indexOf(a.action) - ORDER.indexOf(b.action));
  const tags = [...groupBy(sorted, ({ action, kind }) => kind ?? action)].map(([verb, group]) =>
    h("span.action", { class: ACTIONS[group[0].action].tone }, `${formatNumber(group.length)} ${verb}`),
  );
  return h("span.totals", {}, tags);
}

/**
 * Lists changes with their diffs. The key identifies the list, so that its page and its open diffs are remembered.
 * @param {string} key
 * @param {Change[]} changes
 * @param {boolean} [mayExpand]
 * @returns {Child}
 */
export function changeList(key, changes, mayExpand = true) {
  if (changes.length === 0) return null;
  const sorted = [...changes].sort((a, b) => ORDER.indexOf(a.action) - ORDER.indexOf(b.action));
  const startsOpen = mayExpand && changes.length <= MAX_EXPANDED_DIFFS;
  const rows = paginated(key, sorted, 25, (shown) => shown.map((change) => changeRow(key, change, startsOpen)));
  return h("div.changes", {}, rows);
}

/**
 * @param {string} list
 * @param {Change} change
 * @param {boolean} startsOpen
 */
function changeRow(list, change, startsOpen) {
  const { action, id, diff, edits = [], goesWith, needsDigest } = change;
  const key = `${list} ${action} ${id}`;
  const edited = edits.slice(0, 3).map(({ field, by }) => (by ? `${field}, by ${by}` : field));
  if (edits.length > 3) edited.push(pluralize(edits.length - 3, "more field"));
  const remarks = [...edited, goesWith && `goes with ${goesWith}`, needsDigest].filter(Boolean);
  const summary = [actionTag(change), h("span.id", {}, id), h("span.muted", {}, remarks.join("; "))];
  if (!diff) return h("div.bare", { key }, summary);
  return collapsible(key, summary, () => diffBlock(id, diff), startsOpen);
}

/**
 * Shows a diff. Consecutive lines of one kind share an element, so that a long diff needs few elements.
 * @param {string} id
 * @param {string} diff
 */
function diffBlock(id, diff) {
  /** @type {{kind: string, lines: string[]}[]} */
  const groups = [];
  for (const line of diff.replace(/\n$/, "").split("\n")) {
    const kind = LINE_KINDS.get(line[0]) ?? "same";
    const last = groups.at(-1);
    if (last?.kind === kind) {
      last.lines.push(line);
    } else {
      groups.push({ kind, lines: [line] });
    }
  }
  const parts = groups.map(({ kind, lines }) => h("span", { class: kind }, `${lines.join("\n")}\n`));
  return codeBlock(`Diff of ${id}`, h("span.diff", {}, parts));
}

/** @typedef {{change: Change, where: string}} Loss A loss is a delete or a replacement, and the name of its place. */

/**
 * Returns the deletes and replacements among the resources' changes.
 * @param {Resource[]} resources
 * @returns {Loss[]}
 */
export function lossesOf(resources) {
  return resources.flatMap(({ name, changes }) =>
    changes.filter(isDestructive).map((change) => ({ change, where: name })),
  );
}

/**
 * Warns of what a command deletes or replaces, if there is anything.
 * @param {Loss[]} losses
 * @returns {Child}
 */
export function lossNotice(losses) {
  if (losses.length === 0) return null;
  const verbs = [...new Set(losses.map(({ change }) => change.action))].sort();
  const warning = h("b", {}, `This will ${verbs.join(" or ")} ${pluralize(losses.length, "item")}:`);
  return callout("bad", "alert", [warning, destructiveChangeList(losses)]);
}

/**
 * Lists by name everything that is deleted or replaced. This function never shortens the list.
 * @param {Loss[]} losses
 * @returns {Child}
 */
export function destructiveChangeList(losses) {
  const items = losses.map(({ change, where }) =>
    h("li", {}, actionTag(change), h("span.id", {}, change.id), h("span.muted", {}, `in ${where}`)),
  );
  return h("ul.losses", { tabindex: 0, "aria-label": "What is deleted or replaced" }, items);
}
