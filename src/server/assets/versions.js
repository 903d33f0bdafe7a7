// This module is the view that lists the templates' versions and the environments that run each one.

/** @import {Appearance} from "./conditions.js" */
/** @import {Version, View} from "./types.js" */
import { searchMatcher } from "./address.js";
import { get, post } from "./api.js";
import { readReason } from "./approvals.js";
import { badge } from "./conditions.js";
import { actionButton, openConfirmation } from "./dialog.js";
import { h } from "./dom.js";
import { compareNames, exactTime, pluralize, fullName, parseName, relativeTime, shortName } from "./format.js";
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
import { proposalOutcome, showProposal } from "./proposal.js";
import { mayAct } from "./session.js";

/** @type {Record<Version["state"], Appearance>} */
const VERSION_STATES = {
  draft: { label: "Draft", icon: "pencil", tone: "busy" },
  active: { label: "Active", icon: "check", tone: "good" },
  disabled: { label: "Disabled", icon: "pause", tone: "warn" },
  deleted: { label: "Deleted", icon: "slash", tone: "quiet" },
};
const MAX_LISTED_ENVIRONMENTS = 5;

/** @type {Appearance} */
const BEHIND = { label: "Behind", icon: "clock", tone: "warn" };

/** @typedef {{action: string, label: string, effect: string}} StateChange */

/**
 * An owner can ask for this change to a version in each state.
 * @type {Partial<Record<Version["state"], StateChange>>}
 */
const STATE_CHANGES = {
  draft: { action: "activate", label: "Activate", effect: "It is then frozen, and never becomes a draft again." },
  active: {
    action: "disable",
    label: "Disable",
    effect: "Environments that use it continue. No others can start to use it.",
  },
  disabled: { action: "enable", label: "Enable", effect: "Environments can then start to use it again." },
};

/**
 * Creates the list of versions. They are sorted by template, with the most recently activated version first.
 * @returns {View}
 */
export function versionsView() {
  return {
    title: "Versions",
    async load() {
      const { versions } = await get("versions");
      // The API lists the oldest version first, and the sort keeps the order within a template.
      versions.reverse().sort((a, b) => compareNames(templateOf(a), templateOf(b)));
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
    matches(
      templateOf(item),
      item.version,
      item.state,
      item.latest ? "latest" : "",
      item.behind ? "behind" : "",
      ...item.environments,
    ),
  );
  const rows = (/** @type {Version[]} */ shown) => shown.map((item, index) => versionRow(item, shown[index - 1]));
  if (found.length === 0) return emptyState("No version matches.");
  const columns = ["Template", "Version", "State", "Activated", "Run by", ""];
  return paginated("versions", found, 50, (shown) => table(columns, rows(shown)));
}

/**
 * Builds a table row. A template's name is marked as repeated if the previous row has the same template.
 * @param {Version} version
 * @param {Version | undefined} previous
 */
function versionRow(version, previous) {
  const key = `${templateOf(version)} ${version.version}`;
  const isRepeated = previous && templateOf(previous) === templateOf(version);
  const { activated, latest, behind, environments, usedByOtherProjects } = version;
  const change = mayAct(version.project) && STATE_CHANGES[version.state];
  const others = environments.length > 0 ? "Other projects use it too" : "Other projects use it";
  const cells = [
    h("span.line", { class: isRepeated && "repeated" }, envName(version), h("span.muted", {}, version.kind)),
    h("span.line", {}, h("span.tag", {}, version.version), latest && h("b.latest", {}, "latest")),
    badge(VERSION_STATES[version.state]),
    activated && h("time", { datetime: activated, title: relativeTime(activated) }, exactTime(activated)),
    h(
      "div.line",
      {},
      behind && badge(BEHIND),
      environments.length > 0 && environmentsCell(key, environments),
      usedByOtherProjects && h("span.muted", {}, others),
      environments.length === 0 && !usedByOtherProjects && h("span.muted", {}, "No environment"),
    ),
    change && actionButton(`${change.label}…`, () => askToChangeState(version, change), { class: "small" }),
  ];
  return { key, cells };
}

/**
 * @param {Version} version
 * @param {StateChange} change
 */
function askToChangeState({ project, kind, name, version }, { action, label, effect }) {
  openConfirmation(() => ({
    title: `${label} ${version} of ${shortName({ project, name })}`,
    body: [h("p", {}, effect), h("p.muted", {}, "This proposes the change to Git. It takes effect when it is merged.")],
    confirmLabel: label,
    send: (form) => post("api/v1/version-state", { project, kind, name, version, action, reason: readReason(form) }),
    outcome: proposalOutcome,
    next: showProposal,
  }));
}

/**
 * @param {string} key
 * @param {string[]} names
 */
function environmentsCell(key, names) {
  if (names.length <= MAX_LISTED_ENVIRONMENTS) return h("span", {}, environmentLinks(names));
  return collapsible(key, pluralize(names.length, "environment"), () => paginated(key, names, 50, environmentLinks));
}

/** @param {string[]} names */
function environmentLinks(names) {
  return joined(names.map((name) => envLink(parseName(name), { "data-row": true })));
}
