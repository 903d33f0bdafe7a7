// This module formats names, numbers and times as text. It does not touch the document.

/** @import {EnvId} from "./types.js" */

const collator = new Intl.Collator("en", { numeric: true });

/**
 * Compares names in natural order, so that `v9` sorts before `v10`.
 * @type {(a: string, b: string) => number}
 */
export const compareNames = collator.compare;

/**
 * Formats a number with thousands separators.
 * @param {number} number
 * @returns {string}
 */
export function formatNumber(number) {
  return number.toLocaleString("en");
}

/**
 * Formats a count with its noun, as in "1 plan" or "2 plans".
 * @param {number} number
 * @param {string} noun
 * @returns {string}
 */
export function pluralize(number, noun) {
  return `${formatNumber(number)} ${noun}${number === 1 ? "" : "s"}`;
}

/**
 * Gives a message a capital letter and a full stop. The first word keeps its case if it is "trueup" or is not a plain
 * word.
 * @param {string} text
 * @returns {string}
 */
export function toSentence(text) {
  const shouldCapitalize = /^[a-z]+ /.test(text) && !text.startsWith("trueup");
  const sentence = shouldCapitalize ? text[0].toUpperCase() + text.slice(1) : text;
  return /[.!?]$/.test(sentence) ? sentence : `${sentence}.`;
}

/**
 * Shortens a text to at most `length` characters, including the ellipsis.
 * @param {string} text
 * @param {number} length
 * @returns {string}
 */
export function truncate(text, length) {
  return text.length > length ? `${text.slice(0, length - 1)}…` : text;
}

/**
 * Shortens a name by leaving out its middle, because names that begin alike usually differ at their ends.
 * @param {string} name
 * @param {number} length
 * @returns {string}
 */
export function truncateMiddle(name, length) {
  if (name.length <= length) return name;
  const half = Math.floor((length - 1) / 2);
  return `${name.slice(0, half)}…${name.slice(-half)}`;
}

/**
 * Returns `project/name`.
 * @param {EnvId} env
 * @returns {string}
 */
export function fullName({ project, name }) {
  return `${project}/${name}`;
}

/**
 * Returns the name as commands take it, which leaves out the default project.
 * @param {EnvId} env
 * @returns {string}
 */
export function shortName(env) {
  return env.project === "default" ? env.name : fullName(env);
}

/**
 * Parses `project/name`. A name with no slash belongs to the default project.
 * @param {string} text
 * @returns {EnvId}
 */
export function parseName(text) {
  const slash = text.indexOf("/");
  return { project: slash < 0 ? "default" : text.slice(0, slash), name: text.slice(slash + 1) };
}

/**
 * Abbreviates a commit id.
 * @param {string} commit
 * @returns {string}
 */
export function shortCommit(commit) {
  return commit.slice(0, 8);
}

/**
 * Returns a string as it is, and any other value as JSON.
 * @param {unknown} value
 * @returns {string}
 */
export function valueText(value) {
  return typeof value === "string" ? value : JSON.stringify(value);
}

/**
 * Formats a time in UTC, which the logs also use.
 * @param {string | number} time
 * @returns {string}
 */
export function exactTime(time) {
  return `${new Date(time).toISOString().slice(0, 19).replace("T", " ")} UTC`;
}

/**
 * Formats a duration in a single unit, rounded down.
 * @param {number} milliseconds
 * @returns {string}
 */
export function duration(milliseconds) {
  const seconds = Math.max(0, milliseconds / 1000);
  if (seconds < 1) return "under 1 s";
  if (seconds < 120) return `${Math.floor(seconds)} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 172_800) return `${Math.floor(seconds / 3600)} h`;
  return `${Math.floor(seconds / 86_400)} days`;
}

/**
 * Formats a time relative to now, as in "3 min ago" or "in 2 h".
 * @param {string | number} time
 * @returns {string}
 */
export function relativeTime(time) {
  const past = Date.now() - new Date(time).getTime();
  if (Math.abs(past) < 10_000) return "just now";
  return past > 0 ? `${duration(past)} ago` : `in ${duration(-past)}`;
}

/**
 * Groups items by key, and keeps their order.
 * @template T
 * @param {T[]} items
 * @param {(item: T) => string} keyOf
 * @returns {Map<string, T[]>}
 */
export function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}
