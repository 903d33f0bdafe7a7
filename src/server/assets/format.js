// Names, numbers and times as text.

/** @import {EnvId} from "./types.js" */

const collator = new Intl.Collator("en", { numeric: true });

/** Puts `v9` before `v10`. */
export const compareNames = collator.compare;

/** @param {number} number */
export function digits(number) {
  return number.toLocaleString("en");
}

/** @param {number} number @param {string} noun */
export function count(number, noun) {
  return `${digits(number)} ${noun}${number === 1 ? "" : "s"}`;
}

/** @param {string} text */
export function sentence(text) {
  const start = /^[a-z]+ /.test(text) && !text.startsWith("trueup") ? text[0].toUpperCase() + text.slice(1) : text;
  return /[.!?]$/.test(start) ? start : `${start}.`;
}

/** @param {string} text @param {number} length */
export function clip(text, length) {
  return text.length > length ? `${text.slice(0, length - 1)}…` : text;
}

/** @param {EnvId} env */
export function fullName({ project, name }) {
  return `${project}/${name}`;
}

/** As commands take it. @param {EnvId} env */
export function shortName(env) {
  return env.project === "default" ? env.name : fullName(env);
}

/** @param {string} text `project/name`, or a name in the default project. @returns {EnvId} */
export function parseName(text) {
  const slash = text.indexOf("/");
  return { project: slash < 0 ? "default" : text.slice(0, slash), name: text.slice(slash + 1) };
}

/** @param {string} commit */
export function shortCommit(commit) {
  return commit.slice(0, 8);
}

/** @param {unknown} value */
export function valueText(value) {
  return typeof value === "string" ? value : JSON.stringify(value);
}

/** In UTC, as the logs are. @param {string | number} time */
export function exactTime(time) {
  return `${new Date(time).toISOString().slice(0, 19).replace("T", " ")} UTC`;
}

/** @param {number} milliseconds */
export function duration(milliseconds) {
  const seconds = Math.max(0, milliseconds / 1000);
  if (seconds < 1) return "under 1 s";
  if (seconds < 120) return `${Math.floor(seconds)} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 172_800) return `${Math.floor(seconds / 3600)} h`;
  return `${Math.floor(seconds / 86_400)} days`;
}

/** @param {string | number} time */
export function relativeTime(time) {
  const past = Date.now() - new Date(time).getTime();
  if (Math.abs(past) < 10_000) return "just now";
  return past > 0 ? `${duration(past)} ago` : `in ${duration(-past)}`;
}

/** @template T @param {T[]} items @param {(item: T) => string} keyOf @returns {Map<string, T[]>} */
export function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (groups.has(key)) groups.get(key).push(item);
    else groups.set(key, [item]);
  }
  return groups;
}
