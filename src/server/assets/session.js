// This module keeps the state that all views share: who is signed in, the daemon's own status, and whether the data on
// the page is up to date.

/** @import {Diagnostic, Me, Suspension} from "./types.js" */

export const session = {
  /** @type {Me | null} */
  me: null,
  /** @type {Suspension | null} */
  suspension: null,
  isObserving: false,
  /**
   * These problems affect the whole daemon, as when it cannot reach Git or the forge.
   * @type {Diagnostic[]}
   */
  problems: [],
  /** The view's data was fetched at this time, in milliseconds. It is 0 until the view has data. */
  fetchedAt: 0,
  /**
   * This text says why the data may be out of date. It is null while the page is live.
   * @type {string | null}
   */
  staleReason: null,
};

/**
 * Tests whether the user may send commands for a project. The server enforces this; the page only uses it to hide
 * buttons that the server would refuse.
 * @param {string} project
 * @returns {boolean}
 */
export function mayAct(project) {
  return !session.isObserving && isOwner(project);
}

/**
 * Tests whether the user has at least the owner role in a project.
 * @param {string} project
 * @returns {boolean}
 */
export function isOwner(project) {
  return Boolean(session.me?.admin || session.me?.projects?.[project] === "owner");
}
