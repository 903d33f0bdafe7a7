// This module draws the icons. Each state has its own shape, so that nobody has to tell states apart by colour alone.

/** @import {Child} from "./dom.js" */
import { h } from "./dom.js";

const CIRCLE = "M8 1.75a6.25 6.25 0 1 0 0 12.5 6.25 6.25 0 0 0 0-12.5Z";

/** Each icon is an SVG path that is stroked on a 16 by 16 grid. */
export const ICONS = {
  check: `${CIRCLE}M5.25 8.25l2 2 3.5-4`,
  tick: "M3.5 8.5l3 3 6-7",
  cross: "M5.4 1.75h5.2l3.65 3.65v5.2l-3.65 3.65H5.4L1.75 10.6V5.4ZM5.9 5.9l4.2 4.2m0-4.2-4.2 4.2",
  lock: "M3.25 7.25h9.5v6.5h-9.5ZM5.25 7.25V5a2.75 2.75 0 0 1 5.5 0v2.25",
  person: "M6.5 2a2.6 2.6 0 1 0 0 5.2A2.6 2.6 0 0 0 6.5 2ZM1.75 13.75c0-2.6 2-4.1 4.75-4.1M9.5 11.9l1.75 1.85 3.25-4",
  drift: "M2.5 5.75h11M2.5 10.25h11M10.75 2.25l-5.5 11.5",
  pause: "M4 2.75h2.25v10.5H4ZM9.75 2.75H12v10.5H9.75Z",
  undo: "M5.5 2.5l-3 3 3 3M2.75 5.5H9.5a4 4 0 0 1 0 8H6",
  clock: `${CIRCLE}M8 4.75V8l2.25 1.5`,
  spin: "M14.25 8A6.25 6.25 0 1 1 8 1.75",
  half: `${CIRCLE}M8 1.75v12.5M8 5h5.25M8 8h6.25M8 11h5.25`,
  dots: "M3 7.5v1M8 7.5v1M13 7.5v1",
  question: `${CIRCLE}M6.25 6.4C6.4 4.2 9.75 4.3 9.75 6.4 9.75 7.7 8 7.7 8 9M8 11.25v.1`,
  alert: "M8 2l6.5 11.5h-13ZM8 6.5v3M8 11.5v.1",
  info: `${CIRCLE}M8 7.5V11M8 5v.1`,
  slash: `${CIRCLE}M3.75 12.25l8.5-8.5`,
  pencil: "M2.5 13.5l.75-3.25L11 2.5 13.5 5l-7.75 7.75Z",
  play: "M4.5 2.75v10.5L13 8Z",
  download: "M8 2v8M4.75 7 8 10.25 11.25 7M2.75 13.5h10.5",
  forward: "M2.5 8h11M9.5 4l4 4-4 4",
  chevron: "M6 3.5 10.5 8 6 12.5",
  search: "M7 2.25a4.75 4.75 0 1 0 0 9.5 4.75 4.75 0 0 0 0-9.5ZM10.5 10.5l3.25 3.25",
  outside: "M6.5 3H3v10h10V9.5M9.5 2.5h4v4M13.25 2.75 7.5 8.5",
  dark: "M13.5 9.75A6 6 0 0 1 6.25 2.5a6 6 0 1 0 7.25 7.25Z",
  light:
    "M8 5.25a2.75 2.75 0 1 0 0 5.5 2.75 2.75 0 0 0 0-5.5ZM8 1.25v1M8 13.75v1M1.25 8h1M13.75 8h1M3.25 3.25l.7.7M12.05 12.05l.7.7M3.25 12.75l.7-.7M12.05 3.95l.7-.7",
  keyboard: "M1.5 4h13v8h-13ZM4.25 6.5h.1M6.75 6.5h.1M9.25 6.5h.1M11.75 6.5h.1M5 9.5h6",
  exit: "M6.5 2.5h-4v11h4M10.5 5l3 3-3 3M13.25 8H6",
};

/** @typedef {keyof typeof ICONS} IconName */

/**
 * Draws an icon. Screen readers skip it, so the caller provides a label.
 * @param {IconName} name
 * @returns {Child}
 */
export function icon(name) {
  return h(`svg.icon.icon-${name}`, { viewBox: "0 0 16 16", "aria-hidden": true }, h("path", { d: ICONS[name] }));
}
