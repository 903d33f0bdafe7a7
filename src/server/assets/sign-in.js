// Signing in, by token, link or OIDC, and out.

import { hasStatus, messageOf, post, signInMethods } from "./api.js";
import { field, toast } from "./dialog.js";
import { h } from "./dom.js";
import { sentence } from "./format.js";
import { callout, prose } from "./parts.js";
import { screen } from "./screen.js";

const RETURN_KEY = "trueup-return";

let hasOidc = false;
let problem = "";

export async function offerSignIn() {
  hasOidc = await signInMethods().then(
    ({ oidc }) => oidc,
    () => hasOidc,
  );
}

/** @param {string} token */
async function signIn(token) {
  try {
    await post("auth/token", { token });
    problem = "";
  } catch (error) {
    problem = hasStatus(error, 401) ? "That token is not valid." : sentence(messageOf(error));
  }
}

/** @param {string | undefined} token */
export async function signInWithLink(token) {
  history.replaceState(null, "", "#/");
  if (token) await signIn(token);
}

/** The identity provider sends the browser back without the fragment. */
export function returnFromSignIn() {
  try {
    const fragment = sessionStorage.getItem(RETURN_KEY);
    sessionStorage.removeItem(RETURN_KEY);
    if (fragment?.startsWith("#/") && !location.hash) history.replaceState(null, "", fragment);
  } catch {
    // Storage is forbidden, so the overview opens.
  }
}

export async function signOut() {
  try {
    await post("auth/logout", {});
  } catch (error) {
    if (!hasStatus(error, 401)) return toast("bad", `You are still signed in: ${messageOf(error)}.`);
  }
  // Nothing that was fetched stays in memory for the next person.
  location.reload();
}

export function signInForm() {
  /** @param {SubmitEvent & {target: HTMLFormElement}} event */
  const onsubmit = async (event) => {
    event.preventDefault();
    await signIn(String(new FormData(event.target).get("token")).trim());
    if (problem) screen.redraw();
    else screen.refresh();
  };
  const onclick = () => sessionStorage.setItem(RETURN_KEY, location.hash);
  return h(
    "main.sign-in",
    { tabindex: -1 },
    h(
      "form.panel",
      { onsubmit, method: "post" },
      h("h1", {}, h("img", { src: "assets/logo.svg", alt: "", width: 28, height: 28 }), "Sign in to trueup"),
      hasOidc && [
        h("a.button.primary", { href: "auth/login", onclick }, "Continue with single sign-on"),
        h("p.or", {}, "or"),
      ],
      field("Token", {
        id: "token",
        name: "token",
        type: "password",
        required: true,
        autocomplete: "current-password",
      }),
      h("div.problems", { role: "alert" }, problem && callout("bad", "cross", problem)),
      h("button", { type: "submit", class: !hasOidc && "primary" }, "Sign in"),
      h("p.muted", {}, prose("Tokens are named under `access.tokens` in the operator's file.")),
    ),
  );
}
