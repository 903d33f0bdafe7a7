// This module signs the user in, with a token, a link or OIDC, and signs the user out.

/** @import {Child} from "./dom.js" */
import { hasStatus, messageOf, post, signInMethods } from "./api.js";
import { textField, toast } from "./dialog.js";
import { h } from "./dom.js";
import { toSentence } from "./format.js";
import { callout, messageText } from "./parts.js";
import { screen } from "./screen.js";

const RETURN_KEY = "trueup-return";

let hasOidc = false;
let errorMessage = "";

/**
 * Finds out whether the form should offer single sign-on.
 * @returns {Promise<void>}
 */
export async function loadSignInMethods() {
  try {
    const methods = await signInMethods();
    hasOidc = methods.oidc;
  } catch {
    // The form keeps the methods that it last knew, and always offers the token field.
  }
}

/** @param {string} token */
async function signIn(token) {
  try {
    await post("auth/token", { token });
    errorMessage = "";
  } catch (error) {
    errorMessage = hasStatus(error, 401) ? "That token is not valid." : toSentence(messageOf(error));
  }
}

/**
 * Signs in with the token from a link. The token is first removed from the address bar and the history entry.
 * @param {string | undefined} token
 * @returns {Promise<void>}
 */
export async function signInWithLink(token) {
  history.replaceState(null, "", "#/");
  if (token) await signIn(token);
}

/**
 * Restores the view that was open before single sign-on. The identity provider sends the browser back without the
 * URL's fragment.
 * @returns {void}
 */
export function returnFromSignIn() {
  try {
    const fragment = sessionStorage.getItem(RETURN_KEY);
    sessionStorage.removeItem(RETURN_KEY);
    if (fragment?.startsWith("#/") && !location.hash) history.replaceState(null, "", fragment);
  } catch {
    // The browser blocks storage, so the overview opens.
  }
}

/**
 * Ends the session and reloads the page.
 * @returns {Promise<void>}
 */
export async function signOut() {
  try {
    await post("auth/logout", {});
  } catch (error) {
    if (!hasStatus(error, 401)) return toast("bad", `You are still signed in: ${messageOf(error)}.`);
  }
  // Reloading clears the fetched data from memory, so that the next person cannot see it.
  location.reload();
}

/**
 * Shows the sign-in page.
 * @returns {Child}
 */
export function signInForm() {
  /** @param {SubmitEvent & {target: HTMLFormElement}} event */
  const onsubmit = async (event) => {
    event.preventDefault();
    await signIn(String(new FormData(event.target).get("token")).trim());
    if (errorMessage) screen.redraw();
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
      textField("Token", {
        id: "token",
        name: "token",
        type: "password",
        required: true,
        autocomplete: "current-password",
      }),
      h("div.problems", { role: "alert" }, errorMessage && callout("bad", "cross", errorMessage)),
      h("button", { type: "submit", class: !hasOidc && "primary" }, "Sign in"),
      h("p.muted", {}, messageText("Tokens are named under `access.tokens` in the config file.")),
    ),
  );
}
