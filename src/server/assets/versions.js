// This module is the view that lists the templates' versions and the environments that run each one.

/** @import {Appearance} from "./conditions.js" */
/** @import {Version, View} from "./types.js" */
import { searchMatcher } from "./address.js";
import { get } from "./api.js";
import { badge } from "./conditions.js";
import { h } from "./dom.js";
import { compareNames, pluralize, fullName, parseName } from "./format.js";
import {
  emptyState,
  envLink,
  envName,
  collapsible,
  heading,
  joined,
  paginated,
  messageText,
  searchBox,
  table,
} from "./parts.js";

/** @type {Record<Version["state"], Appearance>} */
const VERSION_STATES = {
  draft: { label: "Draft", icon: "pencil", tone: "busy" },
  active: { label: "Active", icon: "check", tone: "good" },
  disabled: { label: "Disabled", icon: "pause", tone: "warn" },
  deleted: { label: "Deleted", icon: "slash", tone: "quiet" },
};
const MAX_LISTED_ENVIRONMENTS = 5;

/**
 * Creates the list of versions. They are sorted by template, with the newest version first.
 * @returns {View}
 */
export function versionsView() {
  return {
    title: "Versions",
    async load() {
      const { versions } = await get("versions");
      versions.sort((a, b) => compareNames(templateOf(a), templateOf(b)) || compareNames(b.version, a.version));
      return () => [
        heading("Versions", versions.length > 0 && searchBox("Template, state or environment")),
        h("section.panel.versions", {}, versionTable(versions)),
      ];
    },
  };
}

/** @param {Version} version */
function templateOf(version) {
  return `${fullName(version)} ${version.kind}`;
}

/** @param {Version[]} versions */
function versionTable(versions) {
  if (versions.length === 0) {
    return emptyState(
      "No template has a version.",
      messageText("One with a `version` freezes when it reaches the trunk. One without follows its branch."),
    );
  }
  const matches = searchMatcher();
  const found = versions.filter((item) =>
    matches(templateOf(item), item.version, item.state, item.environments.join(" ")),
  );
  const rows = (/** @type {Version[]} */ shown) => shown.map((item, index) => versionRow(item, shown[index - 1]));
  if (found.length === 0) return emptyState("No version matches.");
  return paginated("versions", found, 50, (shown) => table(["Template", "Version", "State", "Run by"], rows(shown)));
}

/**
 * Builds a table row. A template's name is marked as repeated if the previous row has the same template.
 * @param {Version} version
 * @param {Version | undefined} previous
 */
function versionRow(version, previous) {
  const key = `${templateOf(version)} ${version.version}`;
  const isRepeated = previous && templateOf(previous) === templateOf(version);
  const cells = [
    h("span.line", { class: isRepeated && "repeated" }, envName(version), h("span.muted", {}, version.kind)),
    h("span.tag", {}, version.version),
    badge(VERSION_STATES[version.state]),
    environmentsCell(key, version.environments),
  ];
  return { key, cells };
}

/**
 * @param {string} key
 * @param {string[]} names
 */
function environmentsCell(key, names) {
  if (names.length === 0) return h("span.muted", {}, "No environment");
  if (names.length <= MAX_LISTED_ENVIRONMENTS) return environmentLinks(names);
  return collapsible(key, pluralize(names.length, "environment"), () => paginated(key, names, 50, environmentLinks));
}

/** @param {string[]} names */
function environmentLinks(names) {
  return joined(names.map((name) => envLink(parseName(name), { "data-row": true })));
}
