// This module draws an environment's resources as an SVG graph, in which each resource is to the right of its
// dependencies.

/** @import {Child} from "./dom.js" */
/** @import {Resource} from "./types.js" */
import { CONDITIONS, resourceConditions } from "./conditions.js";
import { h } from "./dom.js";
import { truncate, truncateMiddle } from "./format.js";
import { ICONS } from "./icons.js";

const MIN_WIDTH = 184;
/** A box grows with its name, up to this many characters. */
const MAX_NAME_LENGTH = 48;
const CHARACTER_WIDTH = 8.4;
const NAME_PADDING = 47;
const HEIGHT = 52;
const LANE = 4;
const GAP_X = 40;
const GAP_Y = 14;
const MARGIN = 4;
const UNPLACED = { x: 0, y: 0, width: 0 };

/**
 * A slot is a place in a column. It contains a resource, or else it is a lane, which carries an edge through the
 * column so that the edge crosses no box. `from` lists the slots whose edges lead into this one.
 * @typedef {{resource?: Resource, column: number, from: Slot[], x: number, y: number, width: number}} Slot
 */

/**
 * Puts each resource in the column after its last dependency, and adds lanes for the edges that span columns.
 * @param {Resource[]} resources
 * @returns {Slot[][]}
 */
function columnsOf(resources) {
  const byName = new Map(resources.map((resource) => [resource.name, resource]));
  /** @type {Slot[][]} */
  const columns = [];
  /**
   * A resource's track is its own slot, followed by its lane in each later column.
   * @type {Map<string, Slot[]>}
   */
  const tracks = new Map();

  /** @param {Slot} slot */
  function addSlot(slot) {
    columns[slot.column] ??= [];
    columns[slot.column].push(slot);
    return slot;
  }

  /**
   * Returns the track's slot in a column, after adding any lanes that the track needs to reach it.
   * @param {Slot[]} track
   * @param {number} column
   */
  function extendTrack(track, column) {
    const firstColumn = track[0].column;
    while (firstColumn + track.length <= column) {
      track.push(addSlot({ column: firstColumn + track.length, from: track.slice(-1), ...UNPLACED }));
    }
    return track[column - firstColumn];
  }

  /**
   * Places a resource after its dependencies, and returns its track. The track is empty if the name is unknown.
   * @param {string} name
   * @returns {Slot[]}
   */
  function place(name) {
    const existing = tracks.get(name);
    if (existing) return existing;
    const resource = byName.get(name);
    if (!resource) return [];

    // The track is registered while it is still empty, so that a dependency cycle ends the recursion.
    /** @type {Slot[]} */
    const track = [];
    tracks.set(name, track);
    const dependencies = (resource.needs ?? []).map(place).filter((other) => other.length > 0);
    const column = Math.max(0, ...dependencies.map(([slot]) => slot.column + 1));
    const from = dependencies.map((other) => extendTrack(other, column - 1));
    track.push(addSlot({ resource, column, from, ...UNPLACED }));
    return track;
  }

  for (const { name } of resources) place(name);
  return columns;
}

/**
 * Sets each slot's `y` as close to its ideal as the other slots allow, and returns the height of the graph.
 * @param {Slot[][]} columns
 */
function arrange(columns) {
  const bottoms = [];
  for (const slots of columns) {
    // If a resource and a lane want the same place, the resource comes first.
    slots.sort((a, b) => idealY(a) - idealY(b) || Number(!a.resource) - Number(!b.resource));
    let top = MARGIN;
    for (const slot of slots) {
      const halfHeight = (slot.resource ? HEIGHT : LANE) / 2;
      slot.y = Math.max(top + halfHeight, idealY(slot));
      top = slot.y + halfHeight + GAP_Y;
    }
    bottoms.push(top - GAP_Y);
  }
  return Math.max(...bottoms) + MARGIN;
}

/** Returns the average `y` of the slots that lead into a slot. @param {Slot} slot */
function idealY({ from }) {
  if (from.length === 0) return 0;
  return from.reduce((sum, { y }) => sum + y, 0) / from.length;
}

/**
 * Makes each column as wide as its longest name needs, and returns the width of the graph.
 * @param {Slot[][]} columns
 */
function spread(columns) {
  let x = MARGIN;
  for (const slots of columns) {
    const longest = Math.max(...slots.map(({ resource }) => resource?.name.length ?? 0));
    const width = Math.max(MIN_WIDTH, Math.min(longest, MAX_NAME_LENGTH) * CHARACTER_WIDTH + NAME_PADDING);
    for (const slot of slots) Object.assign(slot, { x, width });
    x += width + GAP_X;
  }
  return x - GAP_X + MARGIN;
}

/** @param {Slot} slot */
function edgesInto(slot) {
  const { x, width } = slot;
  const middle = x - GAP_X / 2;
  // An edge ends in an arrowhead at a resource, and continues straight through a lane.
  const end = slot.resource ? "h4m-4-4 4 4-4 4" : `h${width + 6}`;
  return slot.from.map(({ y }) =>
    h("path.edge", { d: `M${x - GAP_X} ${y}C${middle} ${y} ${middle} ${slot.y} ${x - 6} ${slot.y}${end}` }),
  );
}

/**
 * @param {Slot} slot
 * @param {Resource} resource
 * @param {(name: string) => void} choose
 */
function resourceBox(slot, resource, choose) {
  const { name, provider, needs = [] } = resource;
  const appearance = CONDITIONS[resourceConditions(resource)[0]];
  const label = `${name}: ${appearance.label}${needs.length > 0 ? `; needs ${needs.join(", ")}` : ""}`;
  const onclick = () => choose(name);
  const onkeydown = (/** @type {KeyboardEvent} */ event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    choose(name);
  };
  const transform = `translate(${slot.x} ${slot.y - HEIGHT / 2})`;
  return h(
    "g.node",
    { key: name, class: appearance.tone, transform, role: "button", tabindex: 0, onclick, onkeydown },
    h("title", {}, label),
    h("rect", { width: slot.width, height: HEIGHT, rx: 8 }),
    h("path.icon", { d: ICONS[appearance.icon], transform: "translate(12 10)" }),
    h("text.title", { x: 35, y: 23 }, truncateMiddle(name, MAX_NAME_LENGTH)),
    h("text.about", { x: 12, y: 41 }, truncate([appearance.label, provider].filter(Boolean).join(" · "), 28)),
  );
}

/**
 * Draws the graph. `choose` is called with a resource's name when the user activates its box.
 * @param {Resource[]} resources The list must not be empty.
 * @param {(name: string) => void} choose
 * @returns {Child}
 */
export function graph(resources, choose) {
  const columns = columnsOf(resources);
  const height = arrange(columns);
  const width = spread(columns);
  const slots = columns.flat();
  const boxes = slots.map((slot) => slot.resource && resourceBox(slot, slot.resource, choose));
  return h(
    "div.graph",
    {},
    h("svg", { width, height, role: "group", "aria-label": "Resource graph" }, slots.map(edgesInto), boxes),
  );
}
