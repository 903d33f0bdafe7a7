// This module is the view that lists the pull requests that trueup has checked.

/** @import {Child} from "./dom.js" */
/** @import {Appearance} from "./conditions.js" */
/** @import {Pull, PullStatus, View} from "./types.js" */
import { searchMatcher } from "./address.js";
import { get } from "./api.js";
import { statusIcon } from "./conditions.js";
import { h } from "./dom.js";
import { emptyState, heading, paginated, messageText, searchBox, table } from "./parts.js";

/** @type {Record<PullStatus["verdict"], Appearance>} */
const VERDICTS = {
  pending: { label: "Pending", icon: "clock", tone: "busy" },
  success: { label: "Passed", icon: "check", tone: "good" },
  failure: { label: "Failed", icon: "cross", tone: "bad" },
  error: { label: "Error", icon: "alert", tone: "bad" },
};

/**
 * Creates the list of pull requests. Open ones come before merged ones, and newer ones before older ones.
 * @returns {View}
 */
export function pullsView() {
  return {
    title: "Pull requests",
    async load() {
      const { pulls = [] } = await get("pulls");
      pulls.sort((a, b) => Number(a.merged ?? false) - Number(b.merged ?? false) || b.number - a.number);
      return () => [
        heading("Pull requests", pulls.length > 0 && searchBox("Number, title or branch")),
        h("section.panel", {}, pullTable(pulls)),
      ];
    },
  };
}

/**
 * Shows the statuses that trueup has posted on a pull request.
 * @param {Pull} pull
 * @returns {Child}
 */
export function checkList({ statuses = [], merged }) {
  const items = statuses.map(({ context, verdict, description }) =>
    h(
      "li",
      { key: context },
      statusIcon(VERDICTS[verdict]),
      h("b", {}, context.replace(/^trueup\//, "")),
      h("span", {}, messageText(description)),
    ),
  );
  return items.length > 0
    ? h("ul.checks", {}, items)
    : h("span.muted", {}, merged ? "Merged before it was checked" : "Not checked yet");
}

/** @param {Pull[]} pulls */
function pullTable(pulls) {
  if (pulls.length === 0) {
    return emptyState(
      "There is no pull request to show.",
      messageText("With a `forge` in the config file, each open one gets a preview here."),
    );
  }
  const matches = searchMatcher();
  const found = pulls.filter(({ number, title, base }) => matches(`#${number}`, title, base));
  if (found.length === 0) return emptyState("No pull request matches.");
  return paginated("pulls", found, 30, (shown) => table(["Pull request", "Into", "Checks"], shown.map(pullRow)));
}

/** @param {Pull} pull */
function pullRow(pull) {
  const link = h(
    "a",
    { href: `#/pulls/${pull.number}`, "data-row": true },
    h("span.muted", {}, `#${pull.number} `),
    h("b", {}, pull.title),
  );
  const cells = [
    h("span.line", {}, link, pull.merged && h("span.tag", {}, "merged")),
    h("code", {}, pull.base),
    checkList(pull),
  ];
  return { key: String(pull.number), cells };
}
