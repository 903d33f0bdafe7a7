// The pull requests that trueup has looked at.

/** @import {Look} from "./conditions.js" */
/** @import {Pull, PullStatus, View} from "./types.js" */
import { searched } from "./address.js";
import { get } from "./api.js";
import { mark } from "./conditions.js";
import { h } from "./dom.js";
import { empty, heading, paged, prose, searchBox, table } from "./parts.js";

/** @type {Record<PullStatus["verdict"], Look>} */
const VERDICTS = {
  pending: { label: "Pending", icon: "clock", tone: "busy" },
  success: { label: "Passed", icon: "check", tone: "good" },
  failure: { label: "Failed", icon: "cross", tone: "bad" },
  error: { label: "Error", icon: "alert", tone: "bad" },
};

/** @returns {View} */
export function pullsView() {
  return {
    title: "Pull requests",
    async load() {
      const { pulls = [] } = await get("pulls");
      pulls.sort((a, b) => Number(a.merged ?? false) - Number(b.merged ?? false) || b.number - a.number);
      return () => [
        heading("Pull requests", pulls.length > 0 && searchBox("Number, title or branch")),
        h("section.panel", {}, list(pulls)),
      ];
    },
  };
}

/** @param {Pull} pull */
export function checks({ statuses = [] }) {
  const items = statuses.map(({ context, verdict, description }) =>
    h(
      "li",
      { key: context },
      mark(VERDICTS[verdict]),
      h("b", {}, context.replace(/^trueup\//, "")),
      h("span", {}, prose(description)),
    ),
  );
  return items.length > 0 ? h("ul.checks", {}, items) : h("span.muted", {}, "Not checked yet");
}

/** @param {Pull[]} pulls */
function list(pulls) {
  if (pulls.length === 0) {
    return empty(
      "There is no pull request to show.",
      prose("With a `forge` in the operator's file, each open one gets a preview here."),
    );
  }
  const matches = searched();
  const found = pulls.filter(({ number, title, base }) => matches(`#${number}`, title, base));
  if (found.length === 0) return empty("No pull request matches.");
  return paged("pulls", found, 30, (shown) => table(["Pull request", "Into", "Checks"], shown.map(row)));
}

/** @param {Pull} pull */
function row(pull) {
  const link = h(
    "a",
    { href: `#/pulls/${pull.number}`, "data-row": true },
    h("span.muted", {}, `#${pull.number} `),
    h("b", {}, pull.title),
  );
  const cells = [
    h("span.line", {}, link, pull.merged && h("span.tag", {}, "merged")),
    h("code", {}, pull.base),
    checks(pull),
  ];
  return { key: String(pull.number), cells };
}
