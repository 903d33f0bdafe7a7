// This module shows commits as people know them: with their subject, their author and a link to the forge.

/** @import {Child} from "./dom.js" */
/** @import {Commit, Report} from "./types.js" */
import { h } from "./dom.js";
import { commitLabel, externalLink } from "./parts.js";

/**
 * Returns what a report says about a commit.
 * @param {Report} report
 * @param {string | undefined} id
 * @returns {Commit | undefined}
 */
export function findCommit({ commits = [] }, id) {
  if (!id) return undefined;
  return commits.find(({ commit }) => commit === id) ?? { commit: id };
}

/**
 * Shows a commit's id as a link to the forge, if there is one.
 * @param {Commit | undefined} commit
 * @returns {Child}
 */
export function commitLink(commit) {
  return commit && (externalLink(commit.url, commitLabel(commit.commit)) ?? commitLabel(commit.commit));
}

/**
 * Shows a commit's subject and author, or nothing if they are not known.
 * @param {Commit | undefined} commit
 * @returns {Child}
 */
export function commitSummary(commit) {
  if (!commit?.subject) return null;
  return h("span.subject", {}, commit.subject, commit.author && h("span.muted", {}, ` by ${commit.author}`));
}

/**
 * Shows a commit's linked id, its subject and its author.
 * @param {Commit | undefined} commit
 * @returns {Child}
 */
export function commitLine(commit) {
  return commit && [commitLink(commit), " ", commitSummary(commit)];
}
