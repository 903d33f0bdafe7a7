// This module handles the answer to a request for a change to Git. That is a pull request to follow or, if there is no
// forge, the files to commit.

/** @import {Outcome} from "./dialog.js" */
/** @import {Proposal, ProposedFile, Report} from "./types.js" */
import { openMessage } from "./dialog.js";
import { h } from "./dom.js";
import { parseName, toSentence } from "./format.js";
import { icon } from "./icons.js";
import { callout, codeBlock, envName } from "./parts.js";
import { progressHref, rememberOpened } from "./progress.js";

const DOWNLOAD_LIFETIME_MS = 60_000;

/**
 * Says in one sentence what a request has led to.
 * @param {Report | null} answer
 * @returns {Outcome}
 */
export function proposalOutcome(answer) {
  const proposal = answer?.proposal;
  if (proposal?.pull) return { tone: "good", text: `Pull request #${proposal.pull.number} is open.` };
  if (proposal) return { tone: "good", text: "The change is ready for you to commit." };
  return { tone: "good", text: toSentence(answer?.diagnostics[0]?.message ?? "there is nothing to do") };
}

/**
 * Goes to the progress of the pull request, or shows the files to commit. If nothing was proposed, it does nothing.
 * @param {Report | null} answer
 * @param {{isRemoval?: boolean}} [options]
 * @returns {void}
 */
export function showProposal(answer, { isRemoval = false } = {}) {
  const proposal = answer?.proposal;
  if (proposal?.pull) {
    rememberOpened(proposal.pull);
    location.hash = progressHref(proposal.pull.number, proposal.environment, isRemoval);
  } else if (proposal) {
    showFiles(proposal);
  }
}

/** @param {Proposal} proposal */
function showFiles({ base, environment, files }) {
  const subject = environment ? envName(parseName(environment)) : "the template";
  openMessage("Commit this change", [
    h(
      "p",
      {},
      "There is no forge to open a pull request on. Nothing happens to ",
      subject,
      " until you commit this to ",
      h("code", {}, base),
      ".",
    ),
    files.map(fileToCommit),
  ]);
}

/** @param {ProposedFile} file */
function fileToCommit({ path, content, replaces }) {
  const name = h("code", {}, path);
  if (typeof content !== "string") return callout("warn", "slash", ["Delete the file ", name, "."]);
  const onclick = () => download(path.split("/").at(-1) ?? path, content);
  return h(
    "div.file",
    { key: path },
    h(
      "div.line",
      {},
      h("span", {}, replaces ? "Replace " : "Add ", name),
      h("div.tools", {}, h("button.small", { type: "button", onclick }, icon("download"), "Download")),
    ),
    codeBlock(path, content),
  );
}

/**
 * @param {string} name
 * @param {string} content
 */
function download(name, content) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([content], { type: "application/yaml" }));
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), DOWNLOAD_LIFETIME_MS);
}
