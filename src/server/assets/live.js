// The stream of events that says when to fetch again.

/** Two pings and a little more. */
const SILENCE_MS = 35_000;
const RETRY_MS = 3_000;

export class Stream {
  /** @type {EventSource | null} */
  #source = null;
  #isWanted = false;
  #heardAt = 0;
  #triedAt = 0;
  #handlers;

  /** @param {{onChange: () => void, onSilence: () => void}} handlers */
  constructor(handlers) {
    this.#handlers = handlers;
    // This goes by the clock and not by a timeout, which stands still while a laptop sleeps.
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
    const source = (this.#source = new EventSource("api/v1/events"));
    const heard = () => (this.#heardAt = Date.now());
    this.#triedAt = heard();
    source.addEventListener("ping", heard);
    // Whatever changed before it opened was not announced.
    for (const event of ["open", "change"]) {
      source.addEventListener(event, () => {
        heard();
        this.#handlers.onChange();
      });
    }
    // A fetch tells why it ended: the daemon has gone, or the sign-in has.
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
