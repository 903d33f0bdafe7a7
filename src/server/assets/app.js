// Starts the page, and keeps the present view fetched and drawn.

/** @import {Child} from "./dom.js" */
import { segments } from "./address.js";
import { get, hasStatus, messageOf } from "./api.js";
import { closeDialog, drawDialog } from "./dialog.js";
import { byId, patch } from "./dom.js";
import { sentence } from "./format.js";
import { listenForKeys } from "./keys.js";
import { Stream } from "./live.js";
import { notFound, viewOf } from "./routes.js";
import { screen, visit } from "./screen.js";
import { session } from "./session.js";
import { shell } from "./shell.js";
import { offerSignIn, returnFromSignIn, signInForm, signInWithLink } from "./sign-in.js";
import { applyTheme, onSystemTheme } from "./theme.js";

const LEAST_PAUSE_MS = 250;
const FOLLOW_MS = 1_000;
const POLL_MS = 5_000;
const CLOCK_MS = 10_000;

/** A view, with the state of its fetching. */
function open() {
  return {
    view: viewOf(segments()),
    /** @type {(() => Child) | null} */
    content: null,
    isFetching: false,
    isDue: false,
    timer: 0,
  };
}

let present = open();
let isSignedOut = false;

const stream = new Stream({ onChange: refresh, onSilence: () => doubt("trueup has gone silent") });

function draw() {
  const focused = document.activeElement;
  document.title = `${isSignedOut ? "Sign in" : present.view.title} · trueup`;
  patch(byId("app"), [isSignedOut && signInForm(), !isSignedOut && shell(present.content?.(), stream.isOpen)]);
  drawDialog();
  if (focused && !focused.isConnected) focusMain();
}

function focusMain() {
  const target = document.querySelector("#token") ?? document.querySelector("main");
  if (target instanceof HTMLElement) target.focus({ preventScroll: true });
}

/** @param {string} why */
function doubt(why) {
  session.staleness = why;
  draw();
  refresh();
}

/** One fetch at a time. However many changes come meanwhile, one more follows. */
async function refresh() {
  const own = present;
  own.isDue = own.isFetching;
  if (own.isFetching) return;
  own.isFetching = true;
  clearTimeout(own.timer);
  const [began, isFirst] = [performance.now(), !own.content];
  await fetchInto(own);
  if (own !== present) return;
  try {
    draw();
  } catch (error) {
    reportError(error);
    own.content = null;
    session.staleness = `this page cannot show the answer: ${messageOf(error)}`;
    draw();
  }
  if (isFirst && own.content) scrollTo(0, visit().scroll);

  // A slow daemon or browser gets at least as long to rest as it worked.
  const pause = Math.min(Math.max(LEAST_PAUSE_MS, performance.now() - began), POLL_MS);
  await new Promise((resolve) => setTimeout(resolve, pause));
  own.isFetching = false;
  if (own !== present) return;
  if (own.isDue) refresh();
  else if (isSignedOut || document.hidden) return;
  else if (session.staleness || !stream.isOpen) own.timer = setTimeout(refresh, POLL_MS);
  else if (own.view.isFollowing?.()) own.timer = setTimeout(refresh, FOLLOW_MS);
}

/** @param {ReturnType<typeof open>} own */
async function fetchInto(own) {
  /** @param {unknown} error */
  const unlessHidden = (error) => {
    if (hasStatus(error, 403, 404)) return () => notFound(sentence(messageOf(error)));
    throw error;
  };
  try {
    // Roles can change while the page is open, so it asks each time.
    const [daemon, content] = await Promise.all([get("me"), own.view.load().catch(unlessHidden)]);
    if (own !== present) return;
    [own.content, isSignedOut] = [content, false];
    session.me = daemon.me ?? null;
    session.suspension = daemon.suspension ?? null;
    session.isObserving = daemon.observing ?? false;
    session.fetchedAt = Date.now();
    session.staleness = null;
    if (!document.hidden) stream.start();
  } catch (error) {
    if (own !== present) return;
    if (hasStatus(error, 401)) await signedOut();
    else session.staleness = messageOf(error);
  }
}

async function signedOut() {
  stream.stop();
  closeDialog();
  const wasSignedOut = isSignedOut;
  [present.content, session.me, session.fetchedAt, session.staleness] = [null, null, 0, null];
  await offerSignIn();
  isSignedOut = true;
  draw();
  if (!wasSignedOut) focusMain();
}

async function navigate() {
  const [first, token] = segments();
  if (first === "sign-in") await signInWithLink(token);
  clearTimeout(present.timer);
  closeDialog();
  present = open();
  session.fetchedAt = 0;
  draw();
  refresh();
}

// Browsers allow six connections to a host, so a hidden tab gives its stream up.
function followVisibility() {
  if (document.hidden) stream.stop();
  else if (isSignedOut || Date.now() - session.fetchedAt < POLL_MS) refresh();
  else doubt("it was paused while this tab was hidden");
}

screen.redraw = draw;
screen.refresh = refresh;
history.scrollRestoration = "manual";
applyTheme();
onSystemTheme(draw);
listenForKeys();
returnFromSignIn();
addEventListener("hashchange", () => navigate().then(focusMain));
addEventListener("scroll", () => present.content && (visit().scroll = scrollY), { passive: true });
addEventListener("offline", refresh);
addEventListener("online", refresh);
document.addEventListener("visibilitychange", followVisibility);
// "3 min ago" has to age.
setInterval(() => document.hidden || draw(), CLOCK_MS);
navigate();
