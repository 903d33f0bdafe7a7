// Small pieces that the views share.

/** @import {Tone} from "./conditions.js" */
/** @import {Child, Props} from "./dom.js" */
/** @import {IconName} from "./icons.js" */
/** @import {EnvId, Suspension} from "./types.js" */
import { envHref, filter, setFilter } from "./address.js";
import { h } from "./dom.js";
import { digits, exactTime, relativeTime, shortCommit } from "./format.js";
import { icon } from "./icons.js";
import { screen, visit } from "./screen.js";

/** A message of the daemon's, which puts names in backticks. @param {string} text @returns {Child} */
export function prose(text) {
  return text.split(/`([^`\n]+)`/).map((part, index) => (index % 2 ? h("code", {}, part) : part));
}

/** @param {string | number} time */
export function ago(time) {
  return h("time", { datetime: new Date(time).toISOString(), title: exactTime(time) }, relativeTime(time));
}

/** @param {string | undefined} id */
export function commit(id) {
  return id && h("span.commit", { title: id }, shortCommit(id));
}

/** @param {EnvId} env */
export function envName({ project, name }) {
  return h("span.name", {}, project !== "default" && h("span.project", {}, `${project}/`), name);
}

/** @param {EnvId} env @param {Props} [props] */
export function envLink(env, props = {}) {
  return h("a", { href: envHref(env), ...props }, envName(env));
}

/** Only a web address becomes a link. @param {string | undefined} url @param {Child} label */
export function outsideLink(url, label) {
  if (!url || !/^https?:\/\/\S+$/i.test(url)) return null;
  return h("a.outside", { href: url, target: "_blank", rel: "noopener noreferrer" }, label, icon("outside"));
}

/** Who did it, when and why. @param {Suspension} act */
export function credit({ by, at, reason }) {
  return ["by ", h("b", {}, by), " ", ago(at), reason ? [": ", h("q", {}, reason)] : "."];
}

/** @param {Child[]} items @param {string} [separator] */
export function joined(items, separator = ", ") {
  return items.map((item, index) => [index > 0 && separator, item]);
}

/** @param {Child} title @param {...Child} tools */
export function heading(title, ...tools) {
  return h("div.heading", {}, h("h1", {}, title), h("div.tools", {}, tools));
}

/** The way back up. @param {...[string, string]} links Each a label and an address. */
export function trail(...links) {
  const steps = links.map(([label, href]) => [h("a", { href }, label), icon("chevron")]);
  return h("nav.trail", { "aria-label": "Breadcrumb" }, steps);
}

/** Those with no value are left out. @param {Record<string, Child>} all */
export function facts(all) {
  const known = Object.entries(all).filter(([, value]) => value);
  return h(
    "dl.facts",
    {},
    known.map(([key, value]) => h("div", { key }, h("dt", {}, key), h("dd", {}, value))),
  );
}

/** @param {{title: Child, tools?: Child, class?: string, key?: string}} head @param {...Child} body */
export function panel({ title, tools, ...props }, ...body) {
  return h("section.panel", props, h("header", {}, h("h2", {}, title), h("div.tools", {}, tools)), body);
}

/** @param {Tone} tone @param {IconName} name @param {Child} text @param {Child} [tools] */
export function callout(tone, name, text, tools) {
  return h("div.callout", { class: tone }, icon(name), h("div.text", {}, text), tools && h("div.tools", {}, tools));
}

/** @param {string} what @param {Child} [next] What would fill it. */
export function empty(what, next) {
  return h("div.empty", {}, h("p", {}, prose(what)), next && h("p.muted", {}, next));
}

/** @param {string} label */
export function searchBox(label) {
  const oninput = (/** @type {{target: HTMLInputElement}} */ { target }) => setFilter("q", target.value);
  const props = { id: "search", type: "search", placeholder: label, "aria-label": label, spellcheck: "false" };
  return h(
    "div.search",
    {},
    icon("search"),
    h("input", { ...props, autocomplete: "off", value: filter("q"), oninput }),
  );
}

/**
 * Its body is drawn only while it is open.
 * @param {string} key @param {Child} summary @param {() => Child} body @param {boolean} [startsOpen]
 */
export function fold(key, summary, body, startsOpen = false) {
  const { folds } = visit();
  const open = folds.get(key) ?? startsOpen;
  folds.set(key, open);
  const ontoggle = (/** @type {{target: HTMLDetailsElement}} */ { target }) => {
    if (target.open === folds.get(key)) return;
    folds.set(key, target.open);
    screen.redraw();
  };
  const head = h("summary", { "data-row": true }, icon("chevron"), summary);
  return h("details.fold", { key, open, ontoggle }, head, open && body());
}

/**
 * One page of a list, and the buttons to the others, so that no list grows with the repository.
 * @template T @param {string} key @param {T[]} items @param {number} size @param {(shown: T[]) => Child} draw
 * @returns {Child}
 */
export function paged(key, items, size, draw) {
  const { pages } = visit();
  const last = Math.max(0, Math.ceil(items.length / size) - 1);
  const page = Math.min(pages.get(key) ?? 0, last);
  const shown = items.slice(page * size, (page + 1) * size);
  /** @param {string} label @param {number} to */
  const turn = (label, to) => {
    const isOff = to < 0 || to > last;
    const onclick = () => {
      if (isOff) return;
      pages.set(key, to);
      screen.redraw();
    };
    return h("button.small", { type: "button", "aria-disabled": isOff, onclick }, label);
  };
  const range = `${digits(page * size + 1)}–${digits(page * size + shown.length)} of ${digits(items.length)}`;
  const pager = h("div.pager", {}, h("span", {}, range), turn("Previous", page - 1), turn("Next", page + 1));
  return [draw(shown), last > 0 && pager];
}

/** On a phone each row becomes a card. @param {string[]} columns @param {{key: string, cells: Child[]}[]} rows */
export function table(columns, rows) {
  return h(
    "table.list",
    {},
    h(
      "thead",
      {},
      h(
        "tr",
        {},
        columns.map((name) => h("th", { scope: "col" }, name)),
      ),
    ),
    h(
      "tbody",
      {},
      rows.map(({ key, cells }) =>
        h(
          "tr",
          { key },
          cells.map((cell, index) => h("td", { "data-column": columns[index] }, cell)),
        ),
      ),
    ),
  );
}

/** Text that keeps its layout, and that a keyboard can scroll. @param {string} label @param {...Child} content */
export function block(label, ...content) {
  return h("pre.block", { tabindex: 0, role: "group", "aria-label": label }, content);
}
