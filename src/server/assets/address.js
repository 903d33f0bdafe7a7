// This module reads and writes the URL's fragment. In `#/runs?q=prod`, the path names the view and the query holds the
// view's filters.

/** @import {EnvId} from "./types.js" */
import { envPath } from "./api.js";
import { screen, currentVisit } from "./screen.js";

const MAX_SEARCH_WORDS = 10;

function parseFragment() {
  const [path, ...query] = location.hash.replace(/^#\/?/, "").split("?");
  return { path, query: new URLSearchParams(query.join("?")) };
}

/**
 * Returns the decoded segments of the fragment's path.
 * @returns {string[]}
 */
export function pathSegments() {
  return parseFragment().path.split("/").filter(Boolean).map(decode);
}

/**
 * Decodes a percent-encoded segment. A segment with invalid encoding is returned as it is.
 * @param {string} segment
 */
function decode(segment) {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment;
  }
}

/**
 * Returns the value of a filter, or an empty string if the filter is not set.
 * @param {string} name
 * @returns {string}
 */
export function getFilter(name) {
  return parseFragment().query.get(name) ?? "";
}

/**
 * Sets a filter, or removes it if the value is empty, and returns every list to its first page. The change adds no
 * entry to the browser's history.
 * @param {string} name
 * @param {string} value
 * @returns {void}
 */
export function setFilter(name, value) {
  const { path, query } = parseFragment();
  if (value) {
    query.set(name, value);
  } else {
    query.delete(name);
  }
  const search = query.toString();
  const fragment = search ? `#/${path}?${search}` : `#/${path}`;
  history.replaceState(history.state, "", fragment);
  currentVisit().pages.clear();
  screen.redraw();
}

/**
 * Returns the words in the search box, as many as the daemon accepts in a search.
 * @returns {string}
 */
export function searchText() {
  return getFilter("q").trim().split(/\s+/).slice(0, MAX_SEARCH_WORDS).join(" ");
}

/**
 * Returns a function that tests whether some texts, taken together, contain every word in the search box.
 * @returns {(...texts: (string | undefined)[]) => boolean}
 */
export function searchMatcher() {
  const words = getFilter("q").toLowerCase().split(/\s+/).filter(Boolean);
  return (...texts) => {
    if (words.length === 0) return true;
    const combined = texts.join(" ").toLowerCase();
    return words.every((word) => combined.includes(word));
  };
}

/**
 * Returns the link to an environment's page.
 * @param {EnvId} env
 * @returns {string}
 */
export function envHref(env) {
  return `#/${envPath(env)}`;
}

/**
 * Returns the link to a run's page.
 * @param {EnvId} env
 * @param {string} run
 * @returns {string}
 */
export function runHref(env, run) {
  return `${envHref(env)}/runs/${encodeURIComponent(run)}`;
}

/**
 * Returns the link to the page of one of an environment's objects.
 * @param {EnvId} env
 * @param {string} id
 * @returns {string}
 */
export function objectHref(env, id) {
  return `${envHref(env)}/objects/${encodeURIComponent(id)}`;
}
