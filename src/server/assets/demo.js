// This module shows the story of `trueup demo` on the home view. No other daemon has a story.

/** @import {Child} from "./dom.js" */
import { h } from "./dom.js";
import { icon } from "./icons.js";
import { messageText, panel } from "./parts.js";
import { session } from "./session.js";

/**
 * @typedef {{text: string, href: string}} Happening
 * @typedef {{title: string, text: string, href: string, done: boolean}} Task
 * @typedef {{about: string, happened: Happening[], toTry: Task[]}} Story
 */

/**
 * Says what has happened in the demo, and what to try next.
 * @returns {Child}
 */
export function demoPanel() {
  const story = /** @type {{demo?: Story} | null} */ (session.me)?.demo;
  if (!story) return null;
  const done = story.toTry.filter((task) => task.done).length;
  const tools = h("span.muted", {}, `${done} of ${story.toTry.length} tried`);
  return panel(
    { key: "demo", class: "demo", title: "This is a demo", tools },
    h(
      "div.halves",
      {},
      h("div", {}, h("h3", {}, "Try next"), h("ul", {}, story.toTry.map(taskRow))),
      h("div", {}, h("h3", {}, "What has happened"), h("ol", {}, story.happened.map(happeningRow))),
    ),
    h("p.footnote", {}, story.about),
  );
}

/** @param {Task} task */
function taskRow({ title, text, href, done }) {
  return h(
    "li.task",
    { key: href, class: done ? "good" : "quiet" },
    icon(done ? "check" : "chevron"),
    h("div", {}, h("a", { href }, title), done && h("span.unseen", {}, " (done)"), h("p.muted", {}, messageText(text))),
  );
}

/** @param {Happening} happening */
function happeningRow({ text, href }) {
  return h("li", { key: href }, h("a", { href }, messageText(text)));
}
