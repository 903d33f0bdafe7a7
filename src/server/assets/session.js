// Who is signed in, what holds for the whole daemon, and how far what is shown can be trusted.

/** @import {Me, Suspension} from "./types.js" */

export const session = {
  /** @type {Me | null} */
  me: null,
  /** @type {Suspension | null} */
  suspension: null,
  isObserving: false,
  /** When the view's data was fetched, in milliseconds; 0 before it has any. */
  fetchedAt: 0,
  /** Why that data may be out of date. @type {string | null} */
  staleness: null,
};

/** The server decides; this only leaves out buttons that it would refuse. @param {string} project */
export function mayAct(project) {
  return !session.isObserving && Boolean(session.me?.admin || session.me?.projects?.[project] === "owner");
}
