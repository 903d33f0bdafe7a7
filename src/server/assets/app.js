// This module is the page's entry point. It opens the view that the URL names, fetches the view's data whenever the
// daemon announces a change, and draws the result.

/** @import {Child} from "./dom.js" */
import { pathSegments } from "./address.js";
import { get, hasStatus, messageOf } from "./api.js";
import { closeDialog, drawDialog } from "./dialog.js";
import { byId, patch } from "./dom.js";
import { toSentence } from "./format.js";
import { listenForKeys } from "./keys.js";
import { EventStream } from "./live.js";
import { noProject, notFound, viewOf } from "./routes.js";
import { screen, currentVisit } from "./screen.js";
import { session } from "./session.js";
import { shell } from "./shell.js";
import { loadSignInMethods, returnFromSignIn, signInForm, signInWithLink } from "./sign-in.js";
import { applyTheme, onSystemTheme } from "./theme.js";

const MIN_PAUSE_MS = 250;
/** A view that no event covers, such as a growing log, is fetched this often. */
const FAST_POLL_MS = 1_000;
/** Any view is fetched this often while the event stream is down or the data is stale. */
const POLL_MS = 5_000;
/** A longer timeout than this could overflow. */
const MAX_WAIT_MS = 3_600_000;
const CLOCK_MS = 10_000;

/**
 * A page is an open view, together with the state of its fetching.
 * @typedef {object} Page
 * @property {import("./types.js").View} view
 * @property {(() => Child) | null} content This function draws the last answer. It is null until there is one.
 * @property {boolean} isFetching
 * @property {boolean} needsRefetch A refresh was requested during the current fetch.
 * @property {number} timer This timer starts the next poll.
 */

/** @returns {Page} */
function openPage() {
  return { view: viewOf(pathSegments()), content: null, isFetching: false, needsRefetch: false, timer: 0 };
}

let currentPage = openPage();
let isSignedOut = false;

const stream = new EventStream({ onChange: refresh, onSilence: () => markStale("trueup has gone silent") });

/** Draws the whole document from the data that has already been fetched. */
function draw() {
  const focused = document.activeElement;
  document.title = `${isSignedOut ? "Sign in" : currentPage.view.title} · trueup`;
  patch(byId("app"), [isSignedOut && signInForm(), !isSignedOut && shell(currentPage.content?.(), stream.isOpen)]);
  drawDialog();
  if (focused && !focused.isConnected) focusMain();
}

/** Moves the focus to the token field of the sign-in form, or else to the main content. */
function focusMain() {
  const target = document.querySelector("#token") ?? document.querySelector("main");
  if (target instanceof HTMLElement) target.focus({ preventScroll: true });
}

/**
 * Shows that the data may be out of date, and fetches it again.
 * @param {string} reason
 */
function markStale(reason) {
  session.staleReason = reason;
  draw();
  refresh();
}

/**
 * Fetches and draws the current page. Only one fetch runs at a time, and any number of calls during that fetch cause
 * exactly one more.
 */
async function refresh() {
  // The user can navigate during any `await`, so each step checks that this page is still the current one.
  const page = currentPage;
  if (page.isFetching) {
    page.needsRefetch = true;
    return;
  }
  page.needsRefetch = false;
  page.isFetching = true;
  clearTimeout(page.timer);

  const startedAt = performance.now();
  const isFirstLoad = !page.content;
  await fetchPage(page);
  if (page !== currentPage) return;
  drawOrReportError(page);
  if (isFirstLoad && page.content) scrollTo(0, currentVisit().scroll);

  // The pause is as long as the work took, within limits, so that a slow daemon or browser is not kept busy.
  const elapsed = performance.now() - startedAt;
  const pause = Math.min(Math.max(MIN_PAUSE_MS, elapsed), POLL_MS);
  await new Promise((resolve) => setTimeout(resolve, pause));
  page.isFetching = false;
  if (page === currentPage) scheduleNextRefresh(page);
}

/** @param {Page} page */
function drawOrReportError(page) {
  try {
    draw();
  } catch (error) {
    reportError(error);
    page.content = null;
    session.staleReason = `this page cannot show the answer: ${messageOf(error)}`;
    draw();
  }
}

/** @param {Page} page */
function scheduleNextRefresh(page) {
  if (page.needsRefetch) {
    refresh();
    return;
  }
  if (isSignedOut || document.hidden) return;

  const pollsFrom = page.view.pollsFrom?.() ?? Infinity;
  if (session.staleReason || !stream.isOpen) {
    page.timer = setTimeout(refresh, POLL_MS);
  } else if (page.view.needsPolling?.()) {
    page.timer = setTimeout(refresh, FAST_POLL_MS);
  } else if (pollsFrom < Infinity) {
    page.timer = setTimeout(refresh, Math.min(Math.max(FAST_POLL_MS, pollsFrom - Date.now()), MAX_WAIT_MS));
  }
}

/**
 * Fetches the page's data and updates the session. A failure marks the data as stale, or opens the sign-in form.
 * @param {Page} page
 */
async function fetchPage(page) {
  try {
    // The user's roles can change while the page is open, so they are fetched every time.
    const [daemon, content] = await Promise.all([get("me"), page.view.load().catch(notFoundContent)]);
    if (page !== currentPage) return;
    page.content = content;
    isSignedOut = false;
    session.me = daemon.me ?? null;
    session.suspension = daemon.suspension ?? null;
    session.isObserving = daemon.observing ?? false;
    session.problems = daemon.diagnostics;
    session.fetchedAt = Date.now();
    session.staleReason = null;
    if (!document.hidden) stream.start();
  } catch (error) {
    if (page !== currentPage) return;
    if (hasStatus(error, 401)) {
      await showSignIn();
    } else {
      session.staleReason = messageOf(error);
    }
  }
}

/**
 * Turns a 403 or a 404 into the content of a "Not found" page, and throws any other error again.
 * @param {unknown} error
 */
function notFoundContent(error) {
  const hasNoProject = () => !session.me?.admin && Object.keys(session.me?.projects ?? {}).length === 0;
  if (hasStatus(error, 403, 404)) return () => (hasNoProject() ? noProject() : notFound(toSentence(messageOf(error))));
  throw error;
}

/** Drops the page's content and the user, and shows the sign-in form. */
async function showSignIn() {
  stream.stop();
  closeDialog();
  const wasSignedOut = isSignedOut;
  currentPage.content = null;
  session.me = null;
  session.fetchedAt = 0;
  session.staleReason = null;
  await loadSignInMethods();
  isSignedOut = true;
  draw();
  if (!wasSignedOut) focusMain();
}

/** Opens the view that the URL names. A link of the form `#/sign-in/TOKEN` signs the user in first. */
async function navigate() {
  const [first, token] = pathSegments();
  if (first === "sign-in") await signInWithLink(token);
  clearTimeout(currentPage.timer);
  closeDialog();
  currentPage = openPage();
  session.fetchedAt = 0;
  draw();
  refresh();
}

function onVisibilityChange() {
  if (document.hidden) {
    // Browsers allow only six connections to a host, so a hidden tab closes its event stream.
    stream.stop();
  } else if (isSignedOut || Date.now() - session.fetchedAt < POLL_MS) {
    refresh();
  } else {
    markStale("it was paused while this tab was hidden");
  }
}

function rememberScroll() {
  if (currentPage.content) currentVisit().scroll = scrollY;
}

screen.redraw = draw;
screen.refresh = refresh;
history.scrollRestoration = "manual";
applyTheme();
onSystemTheme(draw);
listenForKeys();
returnFromSignIn();
addEventListener("hashchange", () => navigate().then(focusMain));
addEventListener("scroll", rememberScroll, { passive: true });
addEventListener("offline", refresh);
addEventListener("online", refresh);
document.addEventListener("visibilitychange", onVisibilityChange);
// Relative times such as "3 min ago" change even when the data does not.
setInterval(() => {
  if (!document.hidden) draw();
}, CLOCK_MS);
navigate();
