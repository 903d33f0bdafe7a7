// An environment's resources as a picture: each stands to the right of what it needs.

/** @import {Resource} from "./types.js" */
import { CONDITIONS, resourceConditions } from "./conditions.js";
import { h } from "./dom.js";
import { clip } from "./format.js";
import { ICONS } from "./icons.js";

const WIDTH = 184;
const HEIGHT = 52;
const LANE = 4;
const GAP_X = 40;
const GAP_Y = 14;
const MARGIN = 4;

/**
 * A resource, or a lane that carries an edge past a column so that it crosses no box.
 * @typedef {{resource?: Resource, column: number, from: Slot[], y: number}} Slot
 */

/** @param {Resource[]} resources @returns {Slot[][]} */
function columnsOf(resources) {
  const byName = new Map(resources.map((resource) => [resource.name, resource]));
  /** @type {Slot[][]} */
  const columns = [];
  /** For each resource its own slot, and then its lanes. @type {Map<string, Slot[]>} */
  const tracks = new Map();
  /** @param {Slot} slot */
  const add = (slot) => {
    (columns[slot.column] ??= []).push(slot);
    return slot;
  };
  /** @param {string} name @returns {Slot[]} */
  const place = (name) => {
    const [known, resource] = [tracks.get(name), byName.get(name)];
    if (known || !resource) return known ?? [];
    /** @type {Slot[]} */
    const own = [];
    tracks.set(name, own);
    const needed = (resource.needs ?? []).map(place).filter((track) => track.length > 0);
    const column = Math.max(0, ...needed.map(([slot]) => slot.column + 1));
    const from = needed.map((track) => {
      const first = track[0].column;
      while (first + track.length < column)
        track.push(add({ column: first + track.length, from: track.slice(-1), y: 0 }));
      return track[column - 1 - first];
    });
    own.push(add({ resource, column, from, y: 0 }));
    return own;
  };
  resources.forEach(({ name }) => place(name));
  return columns;
}

/** Puts each slot as near as it can be to the middle of those before it. Returns the height. @param {Slot[][]} columns */
function arrange(columns) {
  const wish = (/** @type {Slot} */ { from }) => from.reduce((sum, { y }) => sum + y, 0) / (from.length || 1);
  const bottoms = columns.map((slots) => {
    let top = MARGIN;
    for (const slot of slots.sort((a, b) => wish(a) - wish(b) || Number(!a.resource) - Number(!b.resource))) {
      const half = (slot.resource ? HEIGHT : LANE) / 2;
      slot.y = Math.max(top + half, wish(slot));
      top = slot.y + half + GAP_Y;
    }
    return top - GAP_Y;
  });
  return Math.max(...bottoms) + MARGIN;
}

/** @param {Slot} slot */
function left({ column }) {
  return MARGIN + column * (WIDTH + GAP_X);
}

/** @param {Slot} slot */
function edgesInto(slot) {
  const [x, middle] = [left(slot), left(slot) - GAP_X / 2];
  const end = slot.resource ? "h4m-4-4 4 4-4 4" : `h${WIDTH + 6}`;
  return slot.from.map(({ y }) =>
    h("path.edge", { d: `M${x - GAP_X} ${y}C${middle} ${y} ${middle} ${slot.y} ${x - 6} ${slot.y}${end}` }),
  );
}

/** @param {Slot} slot @param {Resource} resource @param {(name: string) => void} choose */
function box(slot, resource, choose) {
  const { name, provider, needs = [] } = resource;
  const look = CONDITIONS[resourceConditions(resource)[0]];
  const label = `${name}: ${look.label}${needs.length > 0 ? `; needs ${needs.join(", ")}` : ""}`;
  const onclick = () => choose(name);
  const onkeydown = (/** @type {KeyboardEvent} */ event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    choose(name);
  };
  const transform = `translate(${left(slot)} ${slot.y - HEIGHT / 2})`;
  return h(
    "g.node",
    { key: name, class: look.tone, transform, role: "button", tabindex: 0, onclick, onkeydown },
    h("title", {}, label),
    h("rect", { width: WIDTH, height: HEIGHT, rx: 8 }),
    h("path.icon", { d: ICONS[look.icon], transform: "translate(12 10)" }),
    h("text.title", { x: 35, y: 23 }, clip(name, 18)),
    h("text.about", { x: 12, y: 41 }, clip([look.label, provider].filter(Boolean).join(" · "), 28)),
  );
}

/** @param {Resource[]} resources At least one. @param {(name: string) => void} choose */
export function graph(resources, choose) {
  const columns = columnsOf(resources);
  const [height, width] = [arrange(columns), columns.length * (WIDTH + GAP_X) - GAP_X + 2 * MARGIN];
  const slots = columns.flat();
  const boxes = slots.map((slot) => slot.resource && box(slot, slot.resource, choose));
  return h(
    "div.graph",
    {},
    h("svg", { width, height, role: "group", "aria-label": "Resource graph" }, slots.map(edgesInto), boxes),
  );
}
