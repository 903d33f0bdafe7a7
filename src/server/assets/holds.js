// Reads a suspension and a rollback apart from what lies beneath them.

/** @import {Environment, Suspension} from "./types.js" */
import { session } from "./session.js";

/** One that was ordered for this environment, and not for all. @param {Environment} env */
export function ownSuspension({ suspension }) {
  return suspension && suspension.at !== session.suspension?.at ? suspension : null;
}

/** @param {string} message @param {string} what @param {Suspension | undefined} deed */
function without(message, what, deed) {
  const lead = deed && `${what} by ${deed.by}${deed.reason ? ` (${deed.reason})` : ""}`;
  return lead && message.startsWith(lead) ? message.slice(lead.length).replace(/^; /, "") : message;
}

/**
 * The daemon's message begins with who suspended it or rolled it back, which the page shows by itself. A suspension also
 * takes the place of the state, and must not hide the failure that led to it.
 * @param {Environment} env
 */
export function beneathHolds({ state, message, suspension, rollback }) {
  const unsuspended = without(message, "suspended", suspension);
  const hidden = state === "suspended" ? /^(failed|held|waiting): /.exec(unsuspended) : null;
  const rest = unsuspended.slice(hidden?.[0].length);
  const isRolledBack = Boolean(rollback) && rest.startsWith("rolled back");
  return {
    state: /** @type {Environment["state"]} */ (hidden?.[1] ?? state),
    message: without(rest, `${isRolledBack ? "rolled" : "rolling"} back to run ${rollback?.run}`, rollback),
    isRolledBack,
  };
}
