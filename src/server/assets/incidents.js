// The questions before suspending, resuming and rolling back.

/** @import {Latest} from "./approvals.js" */
/** @import {Checkpoint, Environment} from "./types.js" */
import { post } from "./api.js";
import { order, reasonIn } from "./approvals.js";
import { ask } from "./dialog.js";
import { h } from "./dom.js";
import { exactTime, shortName } from "./format.js";
import { ago, callout, commit, credit } from "./parts.js";
import { session } from "./session.js";

/** @param {Environment} env */
export function askToSuspend(env) {
  ask(() => ({
    title: `Suspend ${shortName(env)}?`,
    body: h(
      "p",
      {},
      "Nothing more is applied or repaired here until it is resumed, also after a restart. What is deployed keeps running.",
    ),
    confirm: "Suspend",
    isSafeWhenStale: true,
    send: (form) => order(env, "suspend", form),
    done: `Suspended ${shortName(env)}.`,
  }));
}

/** @param {Environment} env @param {Latest} latest */
export function askToResume(env, latest) {
  const holds = (/** @type {Environment | null} */ one) => `${one?.suspension?.at} ${one?.rollback?.at}`;
  ask(() => ({
    title: `Resume ${shortName(env)}?`,
    body: [
      env.suspension && callout("warn", "pause", ["Suspended ", credit(env.suspension)]),
      env.rollback && callout("warn", "undo", ["Rolled back ", credit(env.rollback)]),
      h(
        "p",
        {},
        env.rollback && h("b", {}, "This ends the rollback. "),
        "What Git declares now is applied, and drift is repaired again.",
      ),
      session.suspension && h("p.muted", {}, "The other environments stay suspended."),
    ],
    confirm: "Resume",
    hasChanged: holds(latest()) !== holds(env),
    send: (form) => order(env, "resume", form),
    done: `Resumed ${shortName(env)}.`,
  }));
}

export function askToSuspendAll() {
  ask(() => ({
    title: "Suspend every environment?",
    body: h(
      "p",
      {},
      "Nothing more is applied or repaired in any project until an admin resumes, also after a restart. What is deployed keeps running.",
    ),
    confirm: "Suspend all",
    isDangerous: true,
    isSafeWhenStale: true,
    send: (form) => post("api/v1/suspend", { reason: reasonIn(form) }),
    done: "Suspended every environment.",
  }));
}

export function askToResumeAll() {
  const shown = session.suspension;
  ask(() => ({
    title: "Resume every environment?",
    body: [
      shown && callout("warn", "pause", ["Suspended ", credit(shown)]),
      h(
        "p",
        {},
        "What Git declares now is applied. An environment that was suspended or rolled back by itself stays so.",
      ),
    ],
    confirm: "Resume all",
    hasChanged: session.suspension?.at !== shown?.at,
    send: (form) => post("api/v1/resume", { reason: reasonIn(form) }),
    done: "Resumed.",
  }));
}

/** @param {Checkpoint} checkpoint */
function checkpointChoice({ run, version, commit: id, at, isDefault }) {
  return h(
    "label.choice",
    { title: exactTime(at) },
    h("input", { type: "radio", name: "to", value: run, checked: isDefault, required: true }),
    version && h("b", {}, version),
    commit(id),
    h("span.muted", {}, ago(at)),
    isDefault && h("span.tag", {}, "last healthy before this"),
  );
}

/** @param {Environment} env @param {Latest} latest */
export function askToRollBack(env, latest) {
  const checkpoints = env.checkpoints ?? [];
  const stateful = env.resources.filter((resource) => resource.stateful);
  const others = env.resources.filter((resource) => resource.provider && !resource.stateful).map(({ name }) => name);
  const choices = stateful.map(({ name, provider }) =>
    h(
      "label.choice",
      {},
      h("input", { type: "checkbox", name: "resources", value: name }),
      h("b", {}, name),
      h("span.muted", {}, provider),
    ),
  );
  const body = [
    h("fieldset", {}, h("legend", {}, "Go back to"), h("div.choices", {}, checkpoints.map(checkpointChoice))),
    others.length > 0 &&
      h(
        "p",
        {},
        "This applies the inputs of that run to ",
        h("b", {}, others.join(", ")),
        ", and prunes what has been added to them since.",
      ),
    stateful.length > 0 &&
      h(
        "fieldset",
        {},
        h("legend", {}, "Stateful resources stay as they are, unless you include them"),
        h("div.choices", {}, choices),
      ),
    h(
      "p.muted",
      {},
      "Soak and windows are skipped; a plan that needs approval still waits. The rollback holds until you resume, or a commit changes this environment.",
    ),
  ];
  ask(() => ({
    title: `Roll back ${shortName(env)}?`,
    body,
    confirm: "Roll back",
    isDangerous: true,
    hasChanged: latest()?.checkpoints?.[0]?.run !== checkpoints[0]?.run,
    send: (form) => order(env, "rollback", form, { to: form.get("to"), resources: form.getAll("resources") }),
    done: `Ordered a rollback of ${shortName(env)}.`,
  }));
}
