// This module is the catalog view, which lists the templates that a project may launch.

/** @import {Child} from "./dom.js" */
/** @import {Catalog, Template, View} from "./types.js" */
import { getFilter, searchMatcher } from "./address.js";
import { get, hasStatus } from "./api.js";
import { h } from "./dom.js";
import { pluralize } from "./format.js";
import { emptyState, heading, messageText, paginated, searchBox } from "./parts.js";

/**
 * Creates the catalog view. The `project` filter chooses the project.
 * @returns {View}
 */
export function catalogView() {
  const project = getFilter("project");
  return {
    title: "Catalog",
    async load() {
      const catalog = await fetchCatalog(project);
      if (!catalog) return ownersOnly;
      return () => [
        heading("Catalog", projectChooser(catalog), catalog.templates.length > 0 && searchBox("Template")),
        templateList(catalog),
      ];
    },
  };
}

/**
 * Fetches a project's catalog, or returns null if the user does not own the project.
 * @param {string} project With an empty name, the daemon picks a project.
 * @returns {Promise<Catalog | null>}
 */
export async function fetchCatalog(project) {
  try {
    const { catalog } = await get("catalog", project ? { project } : {});
    return catalog ?? null;
  } catch (error) {
    if (hasStatus(error, 403)) return null;
    throw error;
  }
}

/**
 * Tells a user who does not own the project why there is nothing to see.
 * @returns {Child}
 */
export function ownersOnly() {
  const advice = "An owner can give you that role in the `members` of its Project in Git.";
  return [heading("Catalog"), emptyState("Only a project's owners can launch its templates.", messageText(advice))];
}

/**
 * Returns the link to a project's catalog.
 * @param {string} project
 * @returns {string}
 */
export function catalogHref(project) {
  return `#/catalog?${new URLSearchParams({ project })}`;
}

/** @param {Catalog} catalog */
function projectChooser({ project, projects }) {
  if (projects.length < 2) return h("span.chooser", {}, h("span.muted", {}, "Project"), project);
  const onchange = (/** @type {{target: HTMLSelectElement}} */ { target }) => {
    location.hash = catalogHref(target.value);
  };
  const options = projects.map((name) => h("option", { key: name, value: name }, name));
  const select = h("select", { name: "project", value: project, onchange }, options);
  return h("label.chooser", {}, h("span.muted", {}, "Project"), select);
}

/** @param {Catalog} catalog */
function templateList({ project, templates }) {
  if (templates.length === 0) {
    return emptyState(
      `The project \`${project}\` has no template to launch.`,
      messageText("Each `EnvironmentTemplate` that it declares, or that another project shares with it, appears here."),
    );
  }
  const matches = searchMatcher();
  const found = templates.filter(({ name, displayName, description }) => matches(name, displayName, description));
  if (found.length === 0) return emptyState("No template matches.");
  const card = (/** @type {Template} */ template) => templateCard(project, template);
  return paginated("templates", found, 24, (shown) => h("div.templates", {}, shown.map(card)));
}

/**
 * @param {string} project
 * @param {Template} template
 */
function templateCard(project, { name, displayName, description, forms: [newest] }) {
  const href = `#/catalog/${encodeURIComponent(project)}/${encodeURIComponent(name)}`;
  const inputCount = newest.inputs.filter(({ fixed }) => !fixed).length;
  return h(
    "a.panel.template",
    { key: name, href, "data-row": true },
    h("h2", {}, displayName ?? name, newest.version && h("span.tag", {}, newest.version)),
    h("p.why", {}, description),
    h("p.line.muted", {}, displayName && h("code", {}, name), pluralize(inputCount, "input")),
  );
}
