// What surrounds every view: navigation, the state of the connection, and what holds for the whole daemon.

/** @import {Child} from "./dom.js" */
/** @import {IconName} from "./icons.js" */
import { segments } from "./address.js";
import { actButton } from "./dialog.js";
import { h } from "./dom.js";
import { exactTime, sentence } from "./format.js";
import { icon } from "./icons.js";
import { askToResumeAll } from "./incidents.js";
import { showKeys } from "./keys.js";
import { ago, callout, credit, prose } from "./parts.js";
import { SECTIONS, sectionOf } from "./routes.js";
import { screen } from "./screen.js";
import { session } from "./session.js";
import { signOut } from "./sign-in.js";
import { otherTheme, switchTheme } from "./theme.js";

/** @param {Child} content Nothing until it has been fetched. @param {boolean} isStreaming */
export function shell(content, isStreaming) {
  const { staleness } = session;
  const skip = () => document.querySelector("main")?.focus();
  const isLoading = !content && !staleness;
  return [
    h("button.skip", { type: "button", onclick: skip }, "Skip to the content"),
    h("header.top", {}, brand(), navigation(), h("div.tools", {}, connection(isStreaming), tools())),
    h("div.alarm", { role: "alert" }, staleness && staleNotice(staleness)),
    h(
      "main",
      { tabindex: -1, class: staleness && "stale", "aria-busy": isLoading },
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
  const current = sectionOf(segments());
  const links = SECTIONS.map((section) =>
    h("a", { href: `#/${section.path}`, "aria-current": section === current ? "page" : null }, section.name),
  );
  return h("nav", { "aria-label": "Views" }, links);
}

/** @param {boolean} isStreaming */
function connection(isStreaming) {
  const [tone, label, title] = session.staleness
    ? ["bad", "Not live", session.staleness]
    : isStreaming
      ? ["good", "Live", "Changes appear as they happen"]
      : ["quiet", session.me ? "Polling" : "Connecting", "There is no stream of events, so the page asks every 5 s"];
  return h("span.connection", { class: tone, title }, label);
}

/** @param {IconName} name @param {string} label @param {() => void} onclick */
function iconButton(name, label, onclick) {
  return h(`button.plain.tool-${name}`, { type: "button", "aria-label": label, title: label, onclick }, icon(name));
}

function tools() {
  const { me } = session;
  const role = me?.admin ? "admin" : Object.values(me?.projects ?? {}).includes("owner") ? "owner" : "read-only";
  const flip = () => {
    switchTheme();
    screen.redraw();
  };
  return [
    me && h("span.me", { title: `${me.name}, ${role}` }, h("span.who", {}, me.name), h("span.tag", {}, role)),
    iconButton("keyboard", "Keyboard shortcuts", showKeys),
    iconButton(otherTheme(), `Use the ${otherTheme()} theme`, flip),
    me && iconButton("exit", "Sign out", signOut),
  ];
}

/** @param {string} why */
function staleNotice(why) {
  const { fetchedAt } = session;
  const text = [
    h("b", {}, fetchedAt ? "Not live. " : "Cannot load this view. "),
    prose(sentence(why)),
    // A screen reader would read the alert again each time that the age changes.
    fetchedAt > 0 && [
      ` What you see is from ${exactTime(fetchedAt)}`,
      h("span", { "aria-hidden": true }, ", ", ago(fetchedAt)),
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
  const { suspension, isObserving, me } = session;
  const resume = me?.admin && actButton("Resume all…", askToResumeAll, { class: "small" });
  return [
    suspension && callout("warn", "pause", [h("b", {}, "Everything is suspended"), " ", credit(suspension)], resume),
    isObserving &&
      callout("busy", "info", [
        h("b", {}, "This daemon only observes."),
        " It shows what it would change, and applies nothing.",
      ]),
  ];
}
