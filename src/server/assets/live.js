// This module listens to the daemon's server-sent events, which tell the page when to fetch again.

/** The stream counts as dead after this long with no event, which is a little more than two pings. */
const SILENCE_MS = 35_000;
const RETRY_MS = 3_000;

/** Between `start` and `stop`, this class keeps a connection open, and reconnects when it fails or goes silent. */
export class EventStream {
  /** @type {EventSource | null} */
  #source = null;
  #isWanted = false;
  #heardAt = 0;
  #triedAt = 0;
  #handlers;

  /** @param {{onChange: () => void, onSilence: () => void}} handlers */
  constructor(handlers) {
    this.#handlers = handlers;
    // The check compares clock times, because a timeout does not advance while a laptop sleeps.
    setInterval(() => this.#check(), 1000);
  }

  get isOpen() {
    return this.#source?.readyState === EventSource.OPEN;
  }

  start() {
    if (this.#isWanted) return;
    this.#isWanted = true;
    this.#connect();
  }

  stop() {
    this.#isWanted = false;
    this.#close();
  }

  #connect() {
    const source = new EventSource("api/v1/events");
    this.#source = source;
    this.#triedAt = Date.now();
    this.#heardAt = this.#triedAt;
    const heard = () => {
      this.#heardAt = Date.now();
    };
    source.addEventListener("ping", heard);
    // Opening counts as a change, because no event announced what changed before the stream opened.
    for (const event of ["open", "change"]) {
      source.addEventListener(event, () => {
        heard();
        this.#handlers.onChange();
      });
    }
    // The error has no details, so a fetch finds out whether the daemon is down or the session has expired.
    source.addEventListener("error", () => {
      this.#close();
      this.#handlers.onChange();
    });
  }

  #close() {
    this.#source?.close();
    this.#source = null;
  }

  #check() {
    if (this.#source && Date.now() - this.#heardAt > SILENCE_MS) {
      this.#close();
      this.#handlers.onSilence();
    }
    if (this.#isWanted && !this.#source && Date.now() - this.#triedAt >= RETRY_MS) this.#connect();
  }
}
