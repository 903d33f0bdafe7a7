// Requests to the daemon. Every address is relative, so the page works below a path prefix.

/** @import {Diagnostic, EnvId, Report} from "./types.js" */
import { session } from "./session.js";

const READ_TIMEOUT_MS = 20_000;
const WRITE_TIMEOUT_MS = 60_000;

export class ApiError extends Error {
  /** @param {number} status 0 if there was no answer. @param {Diagnostic[]} diagnostics */
  constructor(status, diagnostics = []) {
    const fallback = status === 0 ? "trueup does not answer" : `the answer had the status ${status}`;
    super(diagnostics[0]?.message ?? fallback);
    this.status = status;
    this.diagnostics = diagnostics;
  }
}

/** @param {unknown} error @param {...number} statuses */
export function hasStatus(error, ...statuses) {
  return error instanceof ApiError && statuses.includes(error.status);
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}

/** @param {string} url @param {RequestInit} options @param {number} timeout @returns {Promise<any>} */
async function request(url, options, timeout) {
  const response = await fetch(url, { ...options, cache: "no-store", signal: AbortSignal.timeout(timeout) }).catch(
    () => {
      throw new ApiError(0);
    },
  );
  if (response.status === 204) return null;
  const body = await response.json().catch(() => null);
  if (!response.ok) throw new ApiError(response.status, body?.diagnostics);
  // Such as the sign-in page of a proxy, or an answer that was cut short.
  if (body === null) throw new ApiError(0);
  return body;
}

/** @param {string} path Below `api/v1`. @param {Record<string, string | number>} [query] @returns {Promise<Report>} */
export function get(path, query = {}) {
  const search = new URLSearchParams(Object.entries(query).map(([name, value]) => [name, String(value)])).toString();
  return request(`api/v1/${path}${search && "?"}${search}`, {}, READ_TIMEOUT_MS);
}

/** Turns a 404 into null, for `catch`. @param {unknown} error */
export function unlessMissing(error) {
  if (hasStatus(error, 404)) return null;
  throw error;
}

/** @param {string} url @param {object} body @returns {Promise<Report | null>} */
export function post(url, body) {
  const headers = { "Content-Type": "application/json", ...(session.me && { "X-Trueup-CSRF": session.me.csrf }) };
  return request(url, { method: "POST", headers, body: JSON.stringify(body) }, WRITE_TIMEOUT_MS);
}

/** @returns {Promise<{oidc: boolean}>} */
export function signInMethods() {
  return request("auth/methods", {}, READ_TIMEOUT_MS);
}

/** The API and the page's own addresses both name an environment so. @param {EnvId} env */
export function envPath({ project, name }) {
  return `environments/${encodeURIComponent(project)}/${encodeURIComponent(name)}`;
}
