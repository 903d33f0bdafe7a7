// This module has the small components that the views share, such as panels, tables and pagination.

/** @import {Tone} from "./conditions.js" */
/** @import {Child, Props} from "./dom.js" */
/** @import {IconName} from "./icons.js" */
/** @import {EnvId, Suspension} from "./types.js" */
import { envHref, getFilter, setFilter } from "./address.js";
import { reworded } from "./advice.js";
import { h } from "./dom.js";
import { formatNumber, exactTime, relativeTime, shortCommit } from "./format.js";
import { icon } from "./icons.js";
import { screen, currentVisit } from "./screen.js";

/**
 * Shows a message from the daemon, and formats the names that it puts in backticks as code.
 * @param {string} text
 * @returns {Child}
 */
export function messageText(text) {
  // Splitting on a capture group puts the captured names at the odd indexes.
  const parts = reworded(text).split(/`([^`\n]+)`/);
  return parts.map((part, index) => (index % 2 === 1 ? h("code", {}, part) : part));
}

/**
 * Shows a relative time, with the exact time as its tooltip.
 * @param {string | number} time
 * @returns {Child}
 */
export function timeAgo(time) {
  return h("time", { datetime: new Date(time).toISOString(), title: exactTime(time) }, relativeTime(time));
}

/**
 * Shows an abbreviated commit id, or nothing if there is no commit.
 * @param {string | undefined} id
 * @returns {Child}
 */
export function commitLabel(id) {
  return id && h("span.commit", { title: id }, shortCommit(id));
}

/**
 * Shows a name, with its project unless that is the default project.
 * @param {EnvId} env
 * @returns {Child}
 */
export function envName({ project, name }) {
  return h("span.name", {}, project !== "default" && h("span.project", {}, `${project}/`), name);
}

/**
 * Links to an environment's page.
 * @param {EnvId} env
 * @param {Props} [props]
 * @returns {Child}
 */
export function envLink(env, props = {}) {
  return h("a", { href: envHref(env), ...props }, envName(env));
}

/**
 * Links to another site. It returns null unless the URL is HTTP or HTTPS, so a `javascript:` URL never becomes a link.
 * @param {string | undefined} url
 * @param {Child} label
 * @returns {Child}
 */
export function externalLink(url, label) {
  if (!url || !/^https?:\/\/\S+$/i.test(url)) return null;
  return h("a.outside", { href: url, target: "_blank", rel: "noopener noreferrer" }, label, icon("outside"));
}

/**
 * Shows who suspended or rolled back an environment, when, and why.
 * @param {Suspension} event
 * @returns {Child}
 */
export function attribution({ by, at, reason }) {
  return ["by ", h("b", {}, by), " ", timeAgo(at), reason ? [": ", h("q", {}, reason)] : "."];
}

/**
 * Puts a separator between items.
 * @param {Child[]} items
 * @param {string} [separator]
 * @returns {Child}
 */
export function joined(items, separator = ", ") {
  return items.map((item, index) => [index > 0 && separator, item]);
}

/**
 * Shows a view's title, with its buttons or search box beside it.
 * @param {Child} title
 * @param {...Child} tools
 * @returns {Child}
 */
export function heading(title, ...tools) {
  return h("div.heading", {}, h("h1", {}, title), h("div.tools", {}, tools));
}

/**
 * Links to the views above the current one.
 * @param {...{label: string, href: string}} links
 * @returns {Child}
 */
export function breadcrumbs(...links) {
  const steps = links.map(({ label, href }) => [h("a", { href }, label), icon("chevron")]);
  return h("nav.trail", { "aria-label": "Breadcrumb" }, steps);
}

/**
 * Shows labelled values, and leaves out the labels that have no value.
 * @param {Record<string, Child>} facts
 * @returns {Child}
 */
export function factList(facts) {
  const items = Object.entries(facts)
    .filter(([, value]) => value)
    .map(([label, value]) => h("div", { key: label }, h("dt", {}, label), h("dd", {}, value)));
  return h("dl.facts", {}, items);
}

/**
 * Shows a box with a header.
 * @param {{title: Child, tools?: Child, class?: string, key?: string}} head
 * @param {...Child} body
 * @returns {Child}
 */
export function panel({ title, tools, ...props }, ...body) {
  return h("section.panel", props, h("header", {}, h("h2", {}, title), h("div.tools", {}, tools)), body);
}

/**
 * Shows a highlighted notice with an icon and optional buttons.
 * @param {Tone} tone
 * @param {IconName} name
 * @param {Child} text
 * @param {Child} [tools]
 * @returns {Child}
 */
export function callout(tone, name, text, tools) {
  return h("div.callout", { class: tone }, icon(name), h("div.text", {}, text), tools && h("div.tools", {}, tools));
}

/**
 * Says that there is nothing to show. `next` tells the user what would make something appear.
 * @param {string} what
 * @param {Child} [next]
 * @returns {Child}
 */
export function emptyState(what, next) {
  return h("div.empty", {}, h("p", {}, messageText(what)), next && h("p.muted", {}, next));
}

/**
 * Shows the search box, whose text is kept in the `q` filter.
 * @param {string} label
 * @param {{isOnServer?: boolean}} [options] A search on the server fetches the view again as the text changes.
 * @returns {Child}
 */
export function searchBox(label, { isOnServer } = {}) {
  const oninput = (/** @type {{target: HTMLInputElement}} */ { target }) => {
    setFilter("q", target.value);
    if (isOnServer) screen.refresh();
  };
  const props = { id: "search", type: "search", placeholder: label, "aria-label": label, spellcheck: "false" };
  return h(
    "div.search",
    {},
    icon("search"),
    h("input", { ...props, autocomplete: "off", value: getFilter("q"), oninput }),
  );
}

/**
 * Shows a section that the user can expand. Its body is only built while it is open, and the key remembers whether it
 * is.
 * @param {string} key
 * @param {Child} summary
 * @param {() => Child} body
 * @param {boolean} [startsOpen]
 * @returns {Child}
 */
export function collapsible(key, summary, body, startsOpen = false) {
  const { folds } = currentVisit();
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
 * Shows one page of a list, with buttons to the other pages, so that the document does not grow with the repository.
 * The key remembers the page.
 * @template T
 * @param {string} key
 * @param {T[]} items
 * @param {number} size
 * @param {(shown: T[]) => Child} draw
 * @returns {Child}
 */
export function paginated(key, items, size, draw) {
  const { pages } = currentVisit();
  const lastPage = Math.max(0, Math.ceil(items.length / size) - 1);
  const page = Math.min(pages.get(key) ?? 0, lastPage);
  const start = page * size;
  const shown = items.slice(start, start + size);

  /** @param {string} label @param {number} target */
  const pageButton = (label, target) => {
    const isDisabled = target < 0 || target > lastPage;
    const onclick = () => {
      if (isDisabled) return;
      pages.set(key, target);
      screen.redraw();
    };
    return h("button.small", { type: "button", "aria-disabled": isDisabled, onclick }, label);
  };
  const range = `${formatNumber(start + 1)}–${formatNumber(start + shown.length)} of ${formatNumber(items.length)}`;
  const pager = h(
    "div.pager",
    {},
    h("span", {}, range),
    pageButton("Previous", page - 1),
    pageButton("Next", page + 1),
  );
  return [draw(shown), lastPage > 0 && pager];
}

/**
 * Shows a table. On a phone, the style sheet turns each row into a card.
 * @param {string[]} columns
 * @param {{key: string, cells: Child[]}[]} rows
 * @returns {Child}
 */
export function table(columns, rows) {
  const headers = columns.map((name) => h("th", { scope: "col" }, name));
  const bodyRows = rows.map(({ key, cells }) => {
    const cellElements = cells.map((cell, index) => h("td", { "data-column": columns[index] }, cell));
    return h("tr", { key }, cellElements);
  });
  return h("table.list", {}, h("thead", {}, h("tr", {}, headers)), h("tbody", {}, bodyRows));
}

/**
 * Shows preformatted text. The block can take the focus, so that it can be scrolled with the keyboard.
 * @param {string} label
 * @param {...Child} content
 * @returns {Child}
 */
export function codeBlock(label, ...content) {
  return h("pre.block", { tabindex: 0, role: "group", "aria-label": label }, content);
}
