// This module fetches what a command would do, and shows that in the command's dialog.

/** @import {Loss} from "./changes.js" */
/** @import {Child} from "./dom.js" */
/** @import {Approval, Environment, QueuedAction, Report, Resource} from "./types.js" */
import { ApiError, envPath, messageOf, post } from "./api.js";
import { changeList, changeTotals, lossesOf } from "./changes.js";
import { diagnostic } from "./diagnostics.js";
import { drawDialog } from "./dialog.js";
import { h } from "./dom.js";
import { toSentence } from "./format.js";
import { callout, joined, messageText, timeAgo } from "./parts.js";

/** This class keeps the answer to the latest request for a preview. */
export class Preview {
  /** @type {Report | null} */
  #report = null;
  /** @type {unknown} */
  #failure = null;
  #requestCount = 0;
  isLoading = false;

  /**
   * Asks what the command would do, and redraws the dialog with the answer.
   * @param {Environment} env
   * @param {"rollback" | "resume"} command
   * @param {object} body
   */
  async load(env, command, body) {
    this.#requestCount += 1;
    const request = this.#requestCount;
    this.isLoading = true;
    this.#report = null;
    this.#failure = null;
    const [result] = await Promise.allSettled([post(`api/v1/${envPath(env)}/${command}/preview`, body)]);
    // The user has made another choice in the meantime.
    if (request !== this.#requestCount) return;
    this.isLoading = false;
    if (result.status === "fulfilled") {
      this.#report = result.value;
    } else {
      this.#failure = result.reason;
    }
    drawDialog();
  }

  /**
   * Tests whether every resource could be planned.
   * @returns {boolean}
   */
  hasResult() {
    const env = this.#report?.environments[0];
    return env !== undefined && env.state !== "failed" && env.state !== "held";
  }

  /**
   * Returns the deletes and replacements that the command would apply without asking again.
   * @returns {Loss[]}
   */
  losses() {
    const resources = this.#report?.environments[0]?.resources ?? [];
    return lossesOf(resources.filter(({ state }) => state === "pending"));
  }

  /**
   * Tests whether an action that destroys the environment would run.
   * @returns {boolean}
   */
  destroys() {
    return Boolean(this.#report?.environments[0]?.queued?.some(({ destroys }) => destroys));
  }

  /** @returns {Child} */
  draw() {
    return h("div.foreseen", { "aria-busy": this.isLoading }, this.#content());
  }

  #content() {
    if (this.isLoading) return h("p.muted", {}, "Working out what this would change…");
    if (this.#failure instanceof ApiError && this.#failure.diagnostics.length > 0) {
      return this.#failure.diagnostics.map(diagnostic);
    }
    const env = this.#report?.environments[0];
    if (!env) return unknownNotice(this.#failure ? messageOf(this.#failure) : "there is nothing to plan");

    const notable = env.resources.filter(({ state, changes }) => changes.length > 0 || state !== "success");
    const { queued = [] } = env;
    if (notable.length > 0 || queued.length > 0) return [notable.map(resourcePreview), queued.map(actionPreview)];
    return env.state === "success" ? h("p", {}, "Nothing would change.") : unknownNotice(env.message || env.state);
  }
}

/**
 * Shows who gave each approval, and when.
 * @param {Approval[]} approvals
 * @returns {Child}
 */
export function approvedBy(approvals) {
  return ["Approved by ", joined(approvals.map(({ by, at }) => [h("b", {}, by), " ", timeAgo(at)])), "."];
}

/** @param {string} reason */
function unknownNotice(reason) {
  return callout("warn", "question", ["What this would change is not known. ", messageText(toSentence(reason))]);
}

/** @param {Resource} resource */
function resourcePreview({ name, state, message, changes, approvals = [] }) {
  const isFailing = state === "failed" || state === "held";
  return h(
    "div.fields",
    { key: `${name} ${state}` },
    h("p.line", {}, h("b", {}, name), changeTotals(changes), state === "waiting" && h("span.tag", {}, "would wait")),
    approvals.length > 0 && h("p", {}, approvedBy(approvals)),
    isFailing && callout("bad", "cross", messageText(message)),
    !isFailing && message && h("p.muted.message", {}, messageText(message)),
    changeList(`preview ${name} ${state}`, changes),
  );
}

/** @param {QueuedAction} queued */
function actionPreview({ action, by, destroys }) {
  const text = ["The action ", h("code", {}, action), ` runs, for ${by}.`];
  if (destroys) return callout("bad", "alert", [text, h("b", {}, " It destroys the environment.")]);
  return callout("busy", "play", text);
}
