// This module is the view of one Kubernetes object: its health, its events, its containers' logs and its live YAML.

/** @import {ContainerLog, EnvId, ObjectDetails, ObjectEvent, View} from "./types.js" */
import { envHref } from "./address.js";
import { ApiError, envPath, get, hasStatus } from "./api.js";
import { HEALTH, badge } from "./conditions.js";
import { diagnostic } from "./diagnostics.js";
import { h } from "./dom.js";
import { shortName, toSentence } from "./format.js";
import { withoutColours } from "./log.js";
import {
  breadcrumbs,
  callout,
  codeBlock,
  collapsible,
  emptyState,
  factList,
  heading,
  messageText,
  panel,
  table,
  timeAgo,
} from "./parts.js";
import { screen } from "./screen.js";
import { isOwner } from "./session.js";

/** A change in any environment refreshes the view, but the cluster is asked at most this often. */
const REFETCH_MS = 10_000;

/**
 * Creates the view of one object.
 * @param {EnvId} env
 * @param {string} id
 * @returns {View}
 */
export function objectView(env, id) {
  /** @type {ObjectDetails | ApiError | undefined} */
  let answer;
  let readAt = 0;
  let wantsLogs = false;
  const readAgain = () => {
    readAt = 0;
    screen.refresh();
  };
  const showLogs = () => {
    wantsLogs = true;
    readAgain();
  };
  return {
    title: id.split("/").at(-1) ?? id,
    async load() {
      if (Date.now() - readAt > REFETCH_MS) {
        readAt = Date.now();
        answer = await read(env, id, wantsLogs).catch((error) => {
          readAt = 0;
          throw error;
        });
      }
      const shown = answer;
      const refresh = h("button", { type: "button", onclick: readAgain }, "Read again");
      return () => [
        breadcrumbs({ label: "Environments", href: "#/" }, { label: shortName(env), href: envHref(env) }),
        heading([id, shown && !(shown instanceof ApiError) && badge(HEALTH[shown.health])], refresh),
        factList({ Read: readAt > 0 && timeAgo(readAt) }),
        shown instanceof ApiError && h("section.panel", {}, shown.diagnostics.map(diagnostic)),
        shown && !(shown instanceof ApiError) && objectPanels(env, shown, showLogs),
      ];
    },
  };
}

/**
 * Reads the object. If it has gone, or its cluster does not answer, the result is that error.
 * @param {EnvId} env
 * @param {string} id
 * @param {boolean} withLogs
 */
async function read(env, id, withLogs) {
  try {
    const report = await get(`${envPath(env)}/${withLogs ? "object/logs" : "object"}`, { id });
    return report.object;
  } catch (error) {
    if (error instanceof ApiError && error.diagnostics.length > 0 && !hasStatus(error, 401, 403)) return error;
    throw error;
  }
}

/**
 * @param {EnvId} env
 * @param {ObjectDetails} object
 * @param {() => void} showLogs
 */
function objectPanels(env, { health, message, notes, events, hasPods, logs, yaml }, showLogs) {
  const { tone, icon } = HEALTH[health];
  return [
    message && callout(tone, icon, h("p.message", {}, messageText(toSentence(message)))),
    notes.map((note) => callout("quiet", "info", messageText(toSentence(note)))),
    panel({ title: "Events", class: "events" }, eventTable(events)),
    hasPods && panel({ title: "Container logs", class: "containers" }, logs ? logList(logs) : logOffer(env, showLogs)),
    panel(
      { title: "Live YAML", class: "yaml", tools: h("span.muted", {}, "Secrets are masked") },
      codeBlock("Live YAML", yaml),
    ),
  ];
}

/** @param {ObjectEvent[]} events */
function eventTable(events) {
  if (events.length === 0) return emptyState("The cluster has no recent event for it.");
  const rows = events.map(({ at, object, type, reason, message }, index) => ({
    key: String(index),
    cells: [
      !Number.isNaN(Date.parse(at)) && timeAgo(at),
      type === "Warning" ? badge({ label: reason, icon: "alert", tone: "warn" }) : h("span.tag", {}, reason),
      h("span.id", {}, object),
      message,
    ],
  }));
  return table(["When", "Event", "Object", "Message"], rows.reverse());
}

/**
 * @param {EnvId} env
 * @param {() => void} showLogs
 */
function logOffer(env, showLogs) {
  if (!isOwner(env.project)) return emptyState("Only the project's owners can read logs.");
  return h("div.empty", {}, h("button", { type: "button", onclick: showLogs }, "Show the logs"));
}

/** @param {ContainerLog[]} logs */
function logList(logs) {
  if (logs.length === 0) return emptyState("No container has a log.");
  return logs.map(({ pod, container, previous, text }, index) => {
    const name = `${pod}, container ${container}`;
    const summary = [h("span.id", {}, name), previous && h("span.tag", {}, "before its last restart")];
    const body = () => codeBlock(`Log of ${name}`, withoutColours(text) || "It has logged nothing.");
    return collapsible(`log ${name} ${previous}`, summary, body, index < 2);
  });
}
