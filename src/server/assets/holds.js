// This module separates an environment's suspension and rollback from its underlying status. The daemon combines them
// into one state and one message, and the page shows them apart.

/** @import {Environment, Suspension} from "./types.js" */
import { session } from "./session.js";

/**
 * Returns the suspension of this environment alone. A suspension of all environments does not count.
 * @param {Environment} env
 * @returns {Suspension | null}
 */
export function ownSuspension({ suspension }) {
  if (!suspension) return null;
  const isGlobal = suspension.at === session.suspension?.at;
  return isGlobal ? null : suspension;
}

/**
 * Removes a prefix such as "suspended by NAME (REASON); " from a message.
 * @param {string} message
 * @param {string} verb
 * @param {Suspension | undefined} event
 */
function withoutAttribution(message, verb, event) {
  if (!event) return message;
  const reason = event.reason ? ` (${event.reason})` : "";
  const prefix = `${verb} by ${event.by}${reason}`;
  if (!message.startsWith(prefix)) return message;
  return message.slice(prefix.length).replace(/^; /, "");
}

/**
 * Returns an environment's state and message without its suspension and rollback. The daemon's message begins with who
 * suspended the environment or rolled it back, which the page shows separately. A suspension also replaces the state,
 * and must not hide the failure that led to it. The prefixes here must match those in `src/view/controls.rs`.
 * @param {Environment} env
 * @returns {{state: Environment["state"], message: string, isRolledBack: boolean}}
 */
export function underlyingStatus(env) {
  let state = env.state;
  let message = withoutAttribution(env.message, "suspended", env.suspension);

  const hiddenState = /^(failed|held|waiting): /.exec(message);
  if (state === "suspended" && hiddenState) {
    state = /** @type {Environment["state"]} */ (hiddenState[1]);
    message = message.slice(hiddenState[0].length);
  }

  if (!env.rollback) return { state, message, isRolledBack: false };
  const isRolledBack = message.startsWith("rolled back");
  const progress = isRolledBack ? "rolled back" : "rolling back";
  message = withoutAttribution(message, `${progress} to run ${env.rollback.run}`, env.rollback);
  return { state, message, isRolledBack };
}
