// This module lets any other module request a redraw or a fetch without importing app.js. It also remembers the user's
// scroll position, open sections and list pages.

/** app.js replaces these functions when the page starts. */
export const screen = {
  /** Draws the page again from the data that has already been fetched. */
  redraw() {},
  /** Fetches the view's data, and then draws the page. */
  refresh() {},
};

/** @typedef {{scroll: number, folds: Map<string, boolean>, pages: Map<string, number>}} Visit */

/** @type {Map<number, Visit>} */
const visits = new Map();
const REMEMBERED_VISITS = 50;

/**
 * Returns what is remembered for the current entry of the browser's history, so that Back restores a view as it was
 * left.
 * @returns {Visit}
 */
export function currentVisit() {
  const known = visits.get(history.state?.visit);
  if (known) return known;
  const id = Math.random();
  const fresh = { scroll: 0, folds: new Map(), pages: new Map() };
  history.replaceState({ visit: id }, "");
  visits.set(id, fresh);
  for (const old of [...visits.keys()].slice(0, -REMEMBERED_VISITS)) visits.delete(old);
  return fresh;
}
