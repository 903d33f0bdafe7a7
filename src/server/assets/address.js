// The fragment: a path that names the view, and a query with its filters.

/** @import {EnvId} from "./types.js" */
import { envPath } from "./api.js";
import { screen, visit } from "./screen.js";

function split() {
  const [path, ...query] = location.hash.replace(/^#\/?/, "").split("?");
  return { path, query: new URLSearchParams(query.join("?")) };
}

export function segments() {
  return split().path.split("/").filter(Boolean).map(decode);
}

/** @param {string} segment */
function decode(segment) {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment;
  }
}

/** @param {string} name */
export function filter(name) {
  return split().query.get(name) ?? "";
}

/** Adds no entry to the history. @param {string} name @param {string} value */
export function setFilter(name, value) {
  const { path, query } = split();
  if (value) query.set(name, value);
  else query.delete(name);
  const search = query.toString();
  history.replaceState(history.state, "", `#/${path}${search && "?"}${search}`);
  visit().pages.clear();
  screen.redraw();
}

/** A test of whether texts hold every word of the search box. */
export function searched() {
  const words = filter("q").toLowerCase().split(/\s+/).filter(Boolean);
  return (/** @type {(string | undefined)[]} */ ...texts) => {
    const all = words.length > 0 ? texts.join(" ").toLowerCase() : "";
    return words.every((word) => all.includes(word));
  };
}

/** @param {EnvId} env */
export function envHref(env) {
  return `#/${envPath(env)}`;
}

/** @param {EnvId} env @param {string} run */
export function runHref(env, run) {
  return `${envHref(env)}/runs/${encodeURIComponent(run)}`;
}
