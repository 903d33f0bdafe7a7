// A run's log, fetched piece by piece. It keeps to the end only while the reader is there.

/** @import {EnvId} from "./types.js" */
import { envPath, get, unlessMissing } from "./api.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { empty, panel } from "./parts.js";
import { screen } from "./screen.js";

const PIECE_LINES = 500;
const WINDOW_LINES = 5_000;
const COLOUR_CODES = /\x1b\[[0-9;]*[A-Za-z]/g;

export class RunLog {
  /** Once drawn, a piece never changes, so selected text stays selected. @type {{start: number, text: string}[]} */
  #pieces = [];
  #length = 0;
  #next = 0;
  #firstShown = 0;
  #isAtEnd = true;
  #env;
  hasEnded = false;
  isMissing = false;

  /** @param {EnvId} env @param {string | null} run With none, the one under way or else the last. */
  constructor(env, run) {
    this.#env = env;
    this.run = run;
  }

  async fetch() {
    if (this.hasEnded) return;
    const query = { from: this.#next, ...(this.run ? { run: this.run } : { await: "true" }) };
    const log = (await get(`${envPath(this.#env)}/log`, query).catch(unlessMissing))?.log;
    this.isMissing = !log;
    if (!log) return;
    for (let at = 0; at < log.lines.length; at += PIECE_LINES) {
      const text = log.lines
        .slice(at, at + PIECE_LINES)
        .join("\n")
        .replace(COLOUR_CODES, "");
      this.#pieces.push({ start: this.#length + at, text: `${text}\n` });
    }
    this.#length += log.lines.length;
    [this.run, this.#next, this.hasEnded] = [log.run ?? this.run, log.next, log.ended];
    if (this.#isAtEnd && log.lines.length > 0)
      this.#firstShown = Math.max(this.#firstShown, this.#length - WINDOW_LINES);
  }

  draw() {
    const shown = this.#pieces.filter(({ start }) => start >= this.#firstShown);
    const hidden = shown[0]?.start ?? 0;
    const onscroll = (/** @type {{target: HTMLElement}} */ { target }) => {
      this.#isAtEnd = target.scrollHeight - target.scrollTop - target.clientHeight < 8;
    };
    if (this.#isAtEnd) queueMicrotask(scrollToEnd);
    const tools = [
      hidden > 0 &&
        h(
          "button.small",
          { type: "button", onclick: () => this.#showEarlier() },
          `Show earlier (${count(hidden, "line")})`,
        ),
      this.#length > 0 && h("button.small", { type: "button", onclick: () => this.#download() }, "Download"),
    ];
    const props = { id: "log", tabindex: 0, role: "group", "aria-label": "Log", onscroll };
    const nothing = this.isMissing
      ? "Its log is no longer kept."
      : this.hasEnded
        ? "It logged nothing."
        : "Nothing is logged yet.";
    return panel(
      { title: "Log", tools },
      this.#length === 0
        ? empty(nothing)
        : h(
            "pre.block.log",
            props,
            shown.map(({ start, text }) => h("span", { key: start }, text)),
          ),
    );
  }

  #showEarlier() {
    this.#firstShown -= WINDOW_LINES;
    this.#isAtEnd = false;
    screen.redraw();
    document.getElementById("log")?.scrollTo({ top: 0 });
  }

  #download() {
    const link = document.createElement("a");
    link.href = URL.createObjectURL(
      new Blob(
        this.#pieces.map(({ text }) => text),
        { type: "text/plain" },
      ),
    );
    link.download = `${this.#env.name}-${this.run}.log`;
    link.click();
    URL.revokeObjectURL(link.href);
  }
}

function scrollToEnd() {
  const element = document.getElementById("log");
  element?.scrollTo({ top: element.scrollHeight });
}
