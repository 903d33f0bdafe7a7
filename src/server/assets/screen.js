// Lets any part ask for a new drawing or new data, and keeps what the reader has opened or paged to.

export const screen = {
  /** Draws again from the data at hand. */
  redraw() {},
  /** Fetches, and then draws. */
  refresh() {},
};

/** @typedef {{scroll: number, folds: Map<string, boolean>, pages: Map<string, number>}} Visit */

/** @type {Map<number, Visit>} */
const visits = new Map();
const REMEMBERED_VISITS = 50;

/** The present entry of the browser's history, so that Back finds a view as it was left. @returns {Visit} */
export function visit() {
  const known = visits.get(history.state?.visit);
  if (known) return known;
  const id = Math.random();
  const fresh = { scroll: 0, folds: new Map(), pages: new Map() };
  history.replaceState({ visit: id }, "");
  visits.set(id, fresh);
  for (const old of [...visits.keys()].slice(0, -REMEMBERED_VISITS)) visits.delete(old);
  return fresh;
}
