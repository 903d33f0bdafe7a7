// Light or dark: the system's, until the reader chooses the other.

const KEY = "trueup-theme";
const system = matchMedia("(prefers-color-scheme: dark)");

/** @type {string | null} */
let chosen = null;
try {
  chosen = localStorage.getItem(KEY);
} catch {
  // Storage is forbidden, so a choice lasts until the page is closed.
}

function systemTheme() {
  return system.matches ? "dark" : "light";
}

export function otherTheme() {
  return (chosen ?? systemTheme()) === "dark" ? "light" : "dark";
}

/** @param {() => void} listener */
export function onSystemTheme(listener) {
  system.addEventListener("change", listener);
}

export function applyTheme() {
  document.documentElement.dataset.theme = chosen ?? "system";
}

export function switchTheme() {
  chosen = otherTheme() === systemTheme() ? null : otherTheme();
  applyTheme();
  try {
    if (chosen) localStorage.setItem(KEY, chosen);
    else localStorage.removeItem(KEY);
  } catch {
    // As above.
  }
}
