// This module fetches what runs in an environment, and shows each resource's objects as a tree.

/** @import {Child} from "./dom.js" */
/** @import {EnvId, Environment, Health, LiveObject, Report} from "./types.js" */
import { objectHref } from "./address.js";
import { envPath, get, messageOf } from "./api.js";
import { CONDITIONS, HEALTH, badge, statusIcon } from "./conditions.js";
import { h } from "./dom.js";
import { formatNumber, pluralize, toSentence } from "./format.js";
import { callout, collapsible, messageText, paginated } from "./parts.js";
import { screen } from "./screen.js";

/** Each fetch makes the daemon ask the environment's targets, so an unchanged environment is fetched only this often. */
const REFETCH_MS = { unhealthy: 3_000, healthy: 30_000 };
const PAGE_SIZE = 40;
/** @type {Health[]} */
const WORST_FIRST = ["degraded", "unknown", "progressing", "healthy"];

/** This class keeps an environment's objects. They are fetched in the background, because a target can be slow. */
export class ObjectList {
  /** @type {Report | null} */
  #report = null;
  #failure = "";
  #fetchedFor = "";
  #fetchedAt = 0;
  #isFetching = false;
  #env;

  /** @param {EnvId} env */
  constructor(env) {
    this.#env = env;
  }

  /**
   * Starts a fetch if the environment has changed since the last one, or if the last one is old.
   * @param {Environment} env
   * @param {string | undefined} lastRun
   */
  async refreshIfDue(env, lastRun) {
    const statuses = env.resources.map(({ name, healthMessage, drifted }) => [name, healthMessage, drifted]);
    const signature = JSON.stringify([lastRun, env.health, statuses]);
    const maxAge = env.healthMessage ? REFETCH_MS.unhealthy : REFETCH_MS.healthy;
    if (this.#isFetching || (signature === this.#fetchedFor && Date.now() - this.#fetchedAt < maxAge)) return;

    this.#isFetching = true;
    try {
      this.#report = await get(`${envPath(this.#env)}/objects`);
      this.#failure = "";
    } catch (error) {
      // An old list would show pods as they no longer are.
      this.#report = null;
      this.#failure = messageOf(error);
    }
    this.#isFetching = false;
    this.#fetchedFor = signature;
    this.#fetchedAt = Date.now();
    // This draws the list, and catches up with any change that came during the fetch.
    screen.refresh();
  }

  /**
   * Gives each unhealthy resource the pods' reason, which only the list of objects has.
   * @param {Environment} env
   */
  addReasons(env) {
    for (const { name, healthMessage: explained } of this.#report?.environments[0]?.resources ?? []) {
      const resource = env.resources.find((candidate) => candidate.name === name);
      if (resource?.healthMessage && explained?.startsWith(resource.healthMessage)) resource.healthMessage = explained;
    }
  }

  /**
   * Shows why objects are missing from the list.
   * @returns {Child}
   */
  problems() {
    const messages = this.#failure ? [this.#failure] : (this.#report?.diagnostics ?? []).map(({ message }) => message);
    return messages.map((message) =>
      callout("warn", "question", ["Not all objects can be listed. ", messageText(toSentence(message))]),
    );
  }

  /**
   * Shows a resource's objects, those in trouble first. The list starts open if any object is in trouble.
   * @param {string} resourceName
   * @returns {Child}
   */
  draw(resourceName) {
    const resource = this.#report?.environments[0]?.resources.find(({ name }) => name === resourceName);
    const objects = [...(resource?.objects ?? [])].sort((a, b) => rank(a) - rank(b));
    if (objects.length === 0) return null;

    const hasTrouble = objects.some(isInTrouble);
    const key = `objects ${resourceName} ${hasTrouble}`;
    const body = () => paginated(key, objects, PAGE_SIZE, (shown) => objectTree(this.#env, shown));
    return collapsible(key, listSummary(objects), body, hasTrouble);
  }
}

/**
 * The health of a module's or a stack's resource is unknown as a rule, which is no trouble.
 * @param {LiveObject} object
 */
function isInTrouble({ health, readable }) {
  return health === "unknown" ? readable : health !== "healthy";
}

/** @param {LiveObject} object */
function rank(object) {
  if (isInTrouble(object)) return WORST_FIRST.indexOf(object.health);
  return object.drifted ? WORST_FIRST.length : WORST_FIRST.length + 1;
}

/** @param {LiveObject[]} objects */
function listSummary(objects) {
  const totals = WORST_FIRST.map((health) => {
    const total = objects.filter((object) => object.health === health && isInTrouble(object)).length;
    return total > 0 && `${formatNumber(total)} ${health}`;
  });
  return [pluralize(objects.length, "object"), ...totals].filter(Boolean).join(", ");
}

/**
 * @param {EnvId} env
 * @param {LiveObject[]} objects
 * @returns {Child}
 */
function objectTree(env, objects) {
  const items = objects.map((object) =>
    h("li", { key: object.id }, objectRow(env, object), object.children && objectTree(env, object.children)),
  );
  return h("ul.objects", {}, items);
}

/**
 * @param {EnvId} env
 * @param {LiveObject} object
 */
function objectRow(env, { id, health, message, drifted, readable, images = [] }) {
  return h(
    "div.object",
    {},
    statusIcon(HEALTH[health]),
    h(
      "div",
      {},
      h(
        "p.line",
        {},
        readable ? h("a.id", { href: objectHref(env, id), "data-row": true }, id) : h("span.id", {}, id),
        drifted && badge(CONDITIONS.drifted),
      ),
      message && h("p", {}, messageText(message)),
      images.length > 0 && h("p.details", {}, images.join(", ")),
    ),
  );
}
