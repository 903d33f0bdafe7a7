// This module rewords the daemon's advice for the page. The daemon names commands and flags, which are of no use to
// someone who has a button for the same thing. Advice for which the page has no button stays as it is.

/** @type {[RegExp, string][]} */
const REWORDINGS = [
  [/`trueup logs` (shows|has)/, "the run's log $1"],
  [/`trueup (?:status|objects \S+)` (says|shows|lists)/, "its page $1"],
  [/look at `trueup status` again/, "look at it again"],
  [/`trueup runs` lists/, "its history lists"],
  [/`trueup resume`/, "resume"],
  [/`trueup suspend` stops/, "suspending stops"],
  [/`trueup run \S+ (\S+)` asks again/, "running the action `$1` asks again"],
  [/the next `trueup sync` or `serve` carries on/, "the next run carries on"],
  [/add `--set ([^=`]+)=VALUE`/, "fill in `$1`"],
  [/give each with `--set NAME=VALUE`.*/, "fill in each of them"],
  [/`trueup versions` lists/, "the Versions view lists"],
  [/add `--resource` with one of/, "choose one of"],
  [/take both back with `--resource ([^`]+)`/, "include `$1` too"],
  [/only by name, as with `--resource ([^`]+)`/, "only if you include it, as you can `$1`"],
  [/; `--now` passes a promotion gate|; a plan is approved without `--now`/, ""],
];

/**
 * Returns a message with the page's own words in place of commands and flags.
 * @param {string} message
 * @returns {string}
 */
export function reworded(message) {
  let text = message;
  for (const [pattern, replacement] of REWORDINGS) {
    text = text.replace(pattern, replacement);
  }
  return text;
}
