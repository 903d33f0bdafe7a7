// This module decides which view a URL shows.

/** @import {Child} from "./dom.js" */
/** @import {View} from "./types.js" */
import { auditView } from "./audit.js";
import { catalogView } from "./catalog.js";
import { h } from "./dom.js";
import { environmentView } from "./environment.js";
import { launchView } from "./launch.js";
import { objectView } from "./object.js";
import { overviewView } from "./overview.js";
import { emptyState, messageText } from "./parts.js";
import { progressView } from "./progress.js";
import { pullView } from "./pull.js";
import { pullsView } from "./pulls.js";
import { releasesView } from "./releases.js";
import { runView } from "./run.js";
import { runsView } from "./runs.js";
import { session } from "./session.js";
import { versionsView } from "./versions.js";

/** These sections make up the navigation bar. Pressing `g` and then a section's `key` opens that section. */
export const SECTIONS = [
  { path: "", name: "Environments", key: "e", view: overviewView },
  { path: "catalog", name: "Catalog", key: "c", view: catalogView, isForOwners: true },
  { path: "releases", name: "Releases", key: "r", view: releasesView },
  { path: "runs", name: "Runs", key: "u", view: runsView },
  { path: "pulls", name: "Pull requests", key: "p", view: pullsView },
  { path: "versions", name: "Versions", key: "v", view: versionsView },
  { path: "audit", name: "Audit log", key: "a", view: auditView },
];

/**
 * Returns the section that a path belongs to.
 * @param {string[]} segments
 * @returns {(typeof SECTIONS)[number] | undefined}
 */
export function sectionOf([first = ""]) {
  return SECTIONS.find(({ path }) => path === (first === "environments" ? "" : first));
}

/**
 * Creates the view for a path. An unknown path gets a "Not found" view.
 * @param {string[]} segments
 * @returns {View}
 */
export function viewOf(segments) {
  const [first, second, name, below, id] = segments;
  if (first === "environments" && name) {
    const env = { project: second, name };
    if (!below) return environmentView(env);
    if (below === "log") return runView(env, null);
    if (below === "runs" && id) return runView(env, id);
    if (below === "objects" && id) return objectView(env, id);
  }
  if (first === "catalog" && name) return launchView(second, name);
  if (first === "pulls" && /^\d+$/.test(second)) {
    return name === "progress" ? progressView(Number(second)) : pullView(second);
  }
  const section = sectionOf(segments);
  if (section && !second) return section.view();
  return { title: "Not found", load: async () => () => notFound("This address names no view.") };
}

/**
 * Shows the "Not found" page.
 * @param {string} why
 * @returns {Child}
 */
export function notFound(why) {
  return [h("h1", {}, "Not found"), emptyState(why, h("a", { href: "#/" }, "See all environments"))];
}

/**
 * Tells a user who has signed in, and is in no project, how to get access.
 * @returns {Child}
 */
export function noProject() {
  const name = session.me?.name ?? "";
  const advice = `Ask a project's owner to add \`${name}\`, or one of your groups, to the \`members\` of its Project in Git. If you should have access through a group, sign out and in again: groups are read when you sign in.`;
  return [h("h1", {}, "You are in no project"), emptyState(`You are signed in as \`${name}\`.`, messageText(advice))];
}
