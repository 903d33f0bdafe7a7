// This module is the view of one template, with its readme and the form that launches an environment from it.

/** @import {Child, Props} from "./dom.js" */
/** @import {Catalog, Form, Template, View} from "./types.js" */
import { Answers } from "./answers.js";
import { messageOf, post } from "./api.js";
import { catalogHref, fetchCatalog, ownersOnly } from "./catalog.js";
import { failureText, selectField, textField, toast } from "./dialog.js";
import { h } from "./dom.js";
import { toSentence } from "./format.js";
import { inputFields } from "./inputs.js";
import { breadcrumbs, emptyState, factList, heading, panel } from "./parts.js";
import { proposalOutcome, showProposal } from "./proposal.js";
import { readme } from "./readme.js";
import { screen } from "./screen.js";
import { mayAct, session } from "./session.js";

/**
 * Creates the view of a template.
 * @param {string} project
 * @param {string} name
 * @returns {View}
 */
export function launchView(project, name) {
  const form = new LaunchForm();
  return {
    title: `Launch ${name}`,
    async load() {
      const catalog = await fetchCatalog(project);
      if (!catalog) return ownersOnly;
      const template = catalog.templates.find((candidate) => candidate.name === name);
      return () => [
        breadcrumbs({ label: "Catalog", href: catalogHref(project) }),
        heading(template?.displayName ?? name),
        template
          ? templatePage(catalog, template, form)
          : emptyState(`The project \`${project}\` cannot launch this template.`, "It is gone, or it has errors."),
      ];
    },
  };
}

/**
 * @param {Catalog} catalog
 * @param {Template} template
 * @param {LaunchForm} form
 */
function templatePage(catalog, template, form) {
  return [
    factList({ Template: h("code", {}, template.name), Project: catalog.project }),
    template.description && h("p", {}, template.description),
    h(
      "div.launch",
      {},
      mayAct(catalog.project) && panel({ title: "New environment" }, form.draw(catalog, template)),
      template.readme && panel({ title: "Readme" }, readme(template.readme)),
    ),
  ];
}

/** The form keeps its own state, so nothing typed is lost if the template changes, or is broken for a moment. */
class LaunchForm {
  #settings = { name: "", version: "", stage: "", target: "", reason: "" };
  #answers = new Answers();
  #isSending = false;
  /** @type {unknown} */
  #failure = null;

  /**
   * @param {Catalog} catalog
   * @param {Template} template
   * @returns {Child}
   */
  draw(catalog, template) {
    const form = template.forms.find(({ version }) => version === this.#settings.version) ?? template.forms[0];
    /** @param {SubmitEvent & {target: HTMLFormElement}} event */
    const onsubmit = (event) => {
      event.preventDefault();
      if (!this.#isSending && !session.staleReason) this.#send(catalog, template, form, event.target);
    };
    const reasonLabel = ["Reason ", h("span.muted", {}, "for the audit log, optional")];
    return h(
      "form",
      { onsubmit },
      this.#settingFields(catalog, template, form),
      inputFields(form, this.#answers, catalog.secrets, screen.redraw),
      h("div.inputs", {}, textField(reasonLabel, this.#bind("reason"))),
      h("div.problems", { role: "alert" }, failureText(this.#failure)),
      this.#footer(catalog),
    );
  }

  /**
   * Returns the props that tie a control to one of the settings.
   * @param {"name" | "version" | "stage" | "target" | "reason"} name
   * @returns {Props}
   */
  #bind(name) {
    const remember = (/** @type {{target: HTMLInputElement}} */ { target }) => {
      this.#settings[name] = target.value;
      screen.redraw();
    };
    return { name, value: this.#settings[name], oninput: remember, onchange: remember };
  }

  /**
   * @param {Catalog} catalog
   * @param {Template} template
   * @param {Form} form
   */
  #settingFields({ stages, targets }, { forms }, form) {
    const required = h("span.muted", {}, " required");
    const nameProps = { ...this.#bind("name"), required: true, autocapitalize: "off", spellcheck: "false" };
    const versions = forms.map(({ version }, index) => ({
      value: version ?? "",
      text: version && index === 0 ? `${version} (latest)` : (version ?? "Latest"),
    }));
    /** @param {string} ifEmpty @param {string[]} names */
    const optionsOf = (ifEmpty, names) => ["", ...names].map((value) => ({ value, text: value || ifEmpty }));
    return h(
      "div.inputs.settings",
      {},
      textField(["Name", required], nameProps),
      forms.some(({ version }) => version) &&
        selectField("Version", { ...this.#bind("version"), value: form.version ?? "" }, versions),
      stages.length > 0 &&
        selectField(["Stage", required], { ...this.#bind("stage"), required: true }, optionsOf("Choose…", stages)),
      targets.length > 0 && selectField("Target", this.#bind("target"), optionsOf("The default", targets)),
    );
  }

  /** @param {Catalog} catalog */
  #footer({ opensPullRequests }) {
    const label = opensPullRequests ? "Open a pull request" : "Write the file";
    const note = opensPullRequests
      ? "Nothing is deployed until the pull request is merged."
      : "There is no forge, so you get a file to commit.";
    const props = { type: "submit", "aria-disabled": this.#isSending || Boolean(session.staleReason) };
    return h("footer", {}, h("p.muted", {}, note), h("button.primary", props, this.#isSending ? "Sending…" : label));
  }

  /**
   * @param {Catalog} catalog
   * @param {Template} template
   * @param {Form} form
   * @param {HTMLFormElement} element
   */
  async #send({ project }, template, form, element) {
    const { name, stage, target, reason } = this.#settings;
    const { values, secrets } = this.#answers.changes(form);
    const launch = {
      project,
      template: template.name,
      name: name.trim(),
      version: form.version,
      stage: stage || undefined,
      target: target || undefined,
      values,
      secrets,
      reason: reason.trim() || undefined,
    };
    this.#isSending = true;
    this.#failure = null;
    screen.redraw();
    // The user can leave the view while the request is in flight, which takes the form out of the document.
    try {
      const answer = await post("api/v1/launch", launch);
      const { tone, text } = proposalOutcome(answer);
      toast(tone, text);
      if (element.isConnected) showProposal(answer);
    } catch (error) {
      this.#failure = error;
      if (!element.isConnected) toast("bad", toSentence(messageOf(error)));
    }
    this.#isSending = false;
    screen.redraw();
    if (this.#failure) element.querySelector(".problems")?.scrollIntoView({ block: "nearest" });
  }
}
