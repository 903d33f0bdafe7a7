// This module picks the light or the dark theme. The page follows the system's theme until the user chooses the other
// one.

const KEY = "trueup-theme";
const system = matchMedia("(prefers-color-scheme: dark)");

/** @type {string | null} */
let chosen = null;
try {
  chosen = localStorage.getItem(KEY);
} catch {
  // The browser blocks storage, so a choice lasts until the page is closed.
}

function systemTheme() {
  return system.matches ? "dark" : "light";
}

/**
 * Returns the theme that is not in use.
 * @returns {"light" | "dark"}
 */
export function otherTheme() {
  return (chosen ?? systemTheme()) === "dark" ? "light" : "dark";
}

/**
 * Calls the listener whenever the system's theme changes.
 * @param {() => void} listener
 * @returns {void}
 */
export function onSystemTheme(listener) {
  system.addEventListener("change", listener);
}

/**
 * Tells the style sheet which theme to use.
 * @returns {void}
 */
export function applyTheme() {
  document.documentElement.dataset.theme = chosen ?? "system";
}

/**
 * Switches to the other theme. Switching to the system's theme clears the choice, so the page follows the system
 * again.
 * @returns {void}
 */
export function switchTheme() {
  chosen = otherTheme() === systemTheme() ? null : otherTheme();
  applyTheme();
  try {
    if (chosen) localStorage.setItem(KEY, chosen);
    else localStorage.removeItem(KEY);
  } catch {
    // The browser blocks storage, so the choice lasts until the page is closed.
  }
}
