// This module fetches a run's log incrementally and shows it. The log scrolls with new lines only while the user is at
// its end.

/** @import {Child} from "./dom.js" */
/** @import {EnvId} from "./types.js" */
import { envPath, get, nullIfNotFound } from "./api.js";
import { h } from "./dom.js";
import { pluralize } from "./format.js";
import { emptyState, panel } from "./parts.js";
import { screen } from "./screen.js";

const CHUNK_LINES = 500;
/** About this many of the last lines are shown, and "Show earlier" adds as many again. */
const WINDOW_LINES = 5_000;
const COLOUR_CODES = /\x1b\[[0-9;]*[A-Za-z]/g;

/**
 * Removes a terminal's colour codes.
 * @param {string} text
 * @returns {string}
 */
export function withoutColours(text) {
  return text.replace(COLOUR_CODES, "");
}

/** This class keeps the lines of one run's log that have been fetched so far. */
export class RunLog {
  /**
   * A chunk never changes once it is drawn, so text that the user has selected stays selected.
   * @type {{start: number, text: string}[]}
   */
  #chunks = [];
  #lineCount = 0;
  #nextOffset = 0;
  #firstShownLine = 0;
  #isAtEnd = true;
  #env;
  hasBegun = false;
  hasEnded = false;
  isMissing = false;

  /**
   * @param {EnvId} env
   * @param {string | null} run Null stands for the run in progress, or else the last run.
   */
  constructor(env, run) {
    this.#env = env;
    this.run = run;
  }

  /** Fetches the lines that were logged since the last call. */
  async fetch() {
    if (this.hasEnded) return;
    /** @type {Record<string, string | number>} */
    const query = { from: this.#nextOffset };
    if (this.run) {
      query.run = this.run;
    } else {
      query.await = "true";
    }
    const report = await get(`${envPath(this.#env)}/log`, query).catch(nullIfNotFound);
    const log = report?.log;
    this.isMissing = !log;
    if (!log) return;

    this.#append(log.lines);
    this.run = log.run ?? this.run;
    this.hasBegun = Boolean(log.run);
    this.#nextOffset = log.next;
    this.hasEnded = log.ended;
  }

  /** @param {string[]} lines */
  #append(lines) {
    for (let index = 0; index < lines.length; index += CHUNK_LINES) {
      const text = lines.slice(index, index + CHUNK_LINES).join("\n");
      this.#chunks.push({ start: this.#lineCount + index, text: `${withoutColours(text)}\n` });
    }
    this.#lineCount += lines.length;
    // Old lines are only hidden while the user is at the end, so that they do not vanish while being read.
    if (this.#isAtEnd && lines.length > 0) {
      this.#firstShownLine = Math.max(this.#firstShownLine, this.#lineCount - WINDOW_LINES);
    }
  }

  /**
   * Builds the log's panel.
   * @returns {Child}
   */
  draw() {
    // The microtask runs after the document has been patched.
    if (this.#isAtEnd) queueMicrotask(scrollToEnd);

    const shown = this.#chunks.filter(({ start }) => start >= this.#firstShownLine);
    const hiddenLines = shown[0]?.start ?? 0;
    const earlierLabel = `Show earlier (${pluralize(hiddenLines, "line")})`;
    const tools = [
      hiddenLines > 0 && h("button.small", { type: "button", onclick: () => this.#showEarlier() }, earlierLabel),
      this.#lineCount > 0 && h("button.small", { type: "button", onclick: () => this.#download() }, "Download"),
    ];
    if (this.#lineCount === 0) return panel({ title: "Log", tools }, emptyState(this.#emptyMessage()));

    /** @param {{target: HTMLElement}} event */
    const onscroll = ({ target }) => {
      this.#isAtEnd = target.scrollHeight - target.scrollTop - target.clientHeight < 8;
    };
    const props = { id: "log", tabindex: 0, role: "group", "aria-label": "Log", onscroll };
    const spans = shown.map(({ start, text }) => h("span", { key: start }, text));
    return panel({ title: "Log", tools }, h("pre.block.log", props, spans));
  }

  #emptyMessage() {
    if (this.isMissing) return "Its log is no longer kept.";
    if (this.hasEnded) return "It logged nothing.";
    return "Nothing is logged yet.";
  }

  #showEarlier() {
    this.#firstShownLine -= WINDOW_LINES;
    this.#isAtEnd = false;
    screen.redraw();
    document.getElementById("log")?.scrollTo({ top: 0 });
  }

  #download() {
    const texts = this.#chunks.map(({ text }) => text);
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob(texts, { type: "text/plain" }));
    link.download = `${this.#env.name}-${this.run}.log`;
    link.click();
    URL.revokeObjectURL(link.href);
  }
}

function scrollToEnd() {
  const element = document.getElementById("log");
  element?.scrollTo({ top: element.scrollHeight });
}
