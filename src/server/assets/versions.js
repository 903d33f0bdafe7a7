// The templates' versions, and who runs each.

/** @import {Look} from "./conditions.js" */
/** @import {Version, View} from "./types.js" */
import { searched } from "./address.js";
import { get } from "./api.js";
import { badge } from "./conditions.js";
import { h } from "./dom.js";
import { compareNames, count, fullName, parseName } from "./format.js";
import { empty, envLink, envName, fold, heading, joined, paged, prose, searchBox, table } from "./parts.js";

/** @type {Record<Version["state"], Look>} */
const STANDINGS = {
  draft: { label: "Draft", icon: "pencil", tone: "busy" },
  active: { label: "Active", icon: "check", tone: "good" },
  disabled: { label: "Disabled", icon: "pause", tone: "warn" },
  deleted: { label: "Deleted", icon: "slash", tone: "quiet" },
};
const NAMED_USERS = 5;

/** @returns {View} */
export function versionsView() {
  return {
    title: "Versions",
    async load() {
      const { versions } = await get("versions");
      versions.sort((a, b) => compareNames(templateOf(a), templateOf(b)) || compareNames(b.version, a.version));
      return () => [
        heading("Versions", versions.length > 0 && searchBox("Template, state or environment")),
        h("section.panel.versions", {}, list(versions)),
      ];
    },
  };
}

/** @param {Version} version */
function templateOf(version) {
  return `${fullName(version)} ${version.kind}`;
}

/** @param {Version[]} versions */
function list(versions) {
  if (versions.length === 0) {
    return empty(
      "No template has a version.",
      prose("One with a `version` freezes when it reaches the trunk. One without follows its branch."),
    );
  }
  const matches = searched();
  const found = versions.filter((one) => matches(templateOf(one), one.version, one.state, one.environments.join(" ")));
  const rows = (/** @type {Version[]} */ shown) => shown.map((one, index) => row(one, shown[index - 1]));
  if (found.length === 0) return empty("No version matches.");
  return paged("versions", found, 50, (shown) => table(["Template", "Version", "State", "Run by"], rows(shown)));
}

/** @param {Version} version @param {Version | undefined} previous */
function row(version, previous) {
  const key = `${templateOf(version)} ${version.version}`;
  const repeats = previous && templateOf(previous) === templateOf(version);
  const links = (/** @type {string[]} */ names) =>
    joined(names.map((name) => envLink(parseName(name), { "data-row": true })));
  const users = version.environments;
  const cells = [
    h("span.line", { class: repeats && "repeated" }, envName(version), h("span.muted", {}, version.kind)),
    h("span.tag", {}, version.version),
    badge(STANDINGS[version.state]),
    users.length > NAMED_USERS
      ? fold(key, count(users.length, "environment"), () => paged(key, users, 50, links))
      : users.length > 0
        ? links(users)
        : h("span.muted", {}, "No environment"),
  ];
  return { key, cells };
}
