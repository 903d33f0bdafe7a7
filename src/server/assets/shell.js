// This module draws the frame around every view: the navigation, the connection status, and the notices that apply to
// the whole daemon.

/** @import {Child} from "./dom.js" */
/** @import {IconName} from "./icons.js" */
/** @import {Diagnostic} from "./types.js" */
import { pathSegments } from "./address.js";
import { actionButton } from "./dialog.js";
import { h } from "./dom.js";
import { exactTime, toSentence } from "./format.js";
import { icon } from "./icons.js";
import { askToResumeAll } from "./incidents.js";
import { showKeys } from "./keys.js";
import { timeAgo, callout, attribution, messageText } from "./parts.js";
import { SECTIONS, sectionOf } from "./routes.js";
import { screen } from "./screen.js";
import { session } from "./session.js";
import { signOut } from "./sign-in.js";
import { otherTheme, switchTheme } from "./theme.js";

/**
 * Wraps a view's content in the frame.
 * @param {Child} content The content is empty until the view's data has been fetched.
 * @param {boolean} isStreaming
 * @returns {Child}
 */
export function shell(content, isStreaming) {
  const { staleReason } = session;
  const skip = () => document.querySelector("main")?.focus();
  const isLoading = !content && !staleReason;
  return [
    h("button.skip", { type: "button", onclick: skip }, "Skip to the content"),
    h("header.top", {}, brand(), navigation(), h("div.tools", {}, connectionStatus(isStreaming), headerTools())),
    h("div.alarm", { role: "alert" }, staleReason && staleNotice(staleReason)),
    h(
      "main",
      { tabindex: -1, class: staleReason && "stale", "aria-busy": isLoading },
      content && daemonNotices(),
      content,
      isLoading && h("p.empty.loading", {}, "Loading…"),
    ),
  ];
}

function brand() {
  return h("a.brand", { href: "#/" }, h("img", { src: "assets/logo.svg", alt: "", width: 22, height: 22 }), "trueup");
}

function navigation() {
  const current = sectionOf(pathSegments());
  const shown = SECTIONS.filter(({ isForOwners }) => !isForOwners || highestRole() !== "read-only");
  const links = shown.map((section) =>
    h(
      "a",
      { key: section.path, href: `#/${section.path}`, "aria-current": section === current ? "page" : null },
      section.name,
    ),
  );
  return h("nav", { "aria-label": "Views" }, links);
}

/**
 * Shows whether the page is receiving updates.
 * @param {boolean} isStreaming
 */
function connectionStatus(isStreaming) {
  if (session.staleReason) return h("span.connection", { class: "bad", title: session.staleReason }, "Not live");
  if (isStreaming) return h("span.connection", { class: "good", title: "Changes appear as they happen" }, "Live");
  const title = "There is no stream of events, so the page asks every 5 s";
  return h("span.connection", { class: "quiet", title }, session.me ? "Polling" : "Connecting");
}

/**
 * @param {IconName} name
 * @param {string} label
 * @param {() => void} onclick
 */
function iconButton(name, label, onclick) {
  return h(`button.plain.tool-${name}`, { type: "button", "aria-label": label, title: label, onclick }, icon(name));
}

/** Returns the highest role that the user has in any project. */
function highestRole() {
  if (session.me?.admin) return "admin";
  const roles = Object.values(session.me?.projects ?? {});
  return roles.includes("owner") ? "owner" : "read-only";
}

function headerTools() {
  const { me } = session;
  const role = highestRole();
  const onSwitchTheme = () => {
    switchTheme();
    screen.redraw();
  };
  return [
    me && h("span.me", { title: `${me.name}, ${role}` }, h("span.who", {}, me.name), h("span.tag", {}, role)),
    iconButton("keyboard", "Keyboard shortcuts", showKeys),
    iconButton(otherTheme(), `Use the ${otherTheme()} theme`, onSwitchTheme),
    me && iconButton("exit", "Sign out", signOut),
  ];
}

/** @param {string} why */
function staleNotice(why) {
  const { fetchedAt } = session;
  const text = [
    h("b", {}, fetchedAt ? "Not live. " : "Cannot load this view. "),
    messageText(toSentence(why)),
    // The age is hidden from screen readers, which would otherwise read the alert again each time it changes.
    fetchedAt > 0 && [
      ` What you see is from ${exactTime(fetchedAt)}`,
      h("span", { "aria-hidden": true }, ", ", timeAgo(fetchedAt)),
      ".",
    ],
    " Trying again.",
  ];
  return callout(
    "bad",
    "alert",
    text,
    h("button.small", { type: "button", onclick: () => screen.refresh() }, "Try now"),
  );
}

function daemonNotices() {
  const { suspension, isObserving, me, problems } = session;
  const resume = me?.admin && actionButton("Resume all…", askToResumeAll, { class: "small" });
  return [
    problems.map(problemNotice),
    suspension &&
      callout("warn", "pause", [h("b", {}, "Everything is suspended"), " ", attribution(suspension)], resume),
    isObserving &&
      callout("busy", "info", [
        h("b", {}, "This daemon only observes."),
        " It shows what it would change, and applies nothing.",
      ]),
  ];
}

/** @param {Diagnostic} problem */
function problemNotice({ message, help }) {
  return callout("bad", "alert", [
    h("p.message.problem", {}, messageText(toSentence(message))),
    help && h("p.muted", {}, messageText(toSentence(help))),
  ]);
}
