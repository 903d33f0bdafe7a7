// This module sends requests to the daemon. Every URL is relative, so that the page also works below a path prefix.

/** @import {Diagnostic, EnvId, Report} from "./types.js" */
import { session } from "./session.js";

const READ_TIMEOUT_MS = 20_000;
const WRITE_TIMEOUT_MS = 60_000;

/** A request throws this error when the daemon refuses it or gives no usable answer. */
export class ApiError extends Error {
  /**
   * @param {number} status The status is the HTTP status, or 0 if there was no usable answer.
   * @param {Diagnostic[]} diagnostics
   */
  constructor(status, diagnostics = []) {
    const fallback = status === 0 ? "trueup does not answer" : `the answer had the status ${status}`;
    super(diagnostics[0]?.message ?? fallback);
    this.status = status;
    this.diagnostics = diagnostics;
  }
}

/**
 * Tests whether an error is an `ApiError` with one of the given statuses.
 * @param {unknown} error
 * @param {...number} statuses
 * @returns {boolean}
 */
export function hasStatus(error, ...statuses) {
  return error instanceof ApiError && statuses.includes(error.status);
}

/**
 * Returns the message of any thrown value.
 * @param {unknown} error
 * @returns {string}
 */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}

/**
 * Sends a request and returns its JSON body, or null if the answer has the status 204.
 * @param {string} url
 * @param {RequestInit} options
 * @param {number} timeout
 * @returns {Promise<any>}
 */
async function request(url, options, timeout) {
  const signal = AbortSignal.timeout(timeout);
  let response;
  try {
    response = await fetch(url, { ...options, cache: "no-store", signal });
  } catch {
    throw new ApiError(0);
  }
  if (response.status === 204) return null;

  const body = await response.json().catch(() => null);
  if (!response.ok) throw new ApiError(response.status, body?.diagnostics);
  // A successful answer that is not JSON was cut short, or is something else, such as a proxy's sign-in page.
  if (body === null) throw new ApiError(0);
  return body;
}

/**
 * Fetches a report from the API.
 * @param {string} path The path is relative to `api/v1`.
 * @param {Record<string, string | number>} [query]
 * @returns {Promise<Report>}
 */
export function get(path, query = {}) {
  const parameters = Object.entries(query).map(([name, value]) => [name, String(value)]);
  const search = new URLSearchParams(parameters).toString();
  const url = search ? `api/v1/${path}?${search}` : `api/v1/${path}`;
  return request(url, {}, READ_TIMEOUT_MS);
}

/**
 * Turns a 404 into null and throws any other error again. Pass this function to a promise's `catch`.
 * @param {unknown} error
 * @returns {null}
 */
export function nullIfNotFound(error) {
  if (hasStatus(error, 404)) return null;
  throw error;
}

/**
 * Posts a JSON body, with the session's CSRF token if the user is signed in.
 * @param {string} url
 * @param {object} body
 * @returns {Promise<Report | null>}
 */
export function post(url, body) {
  /** @type {Record<string, string>} */
  const headers = { "Content-Type": "application/json" };
  if (session.me) headers["X-Trueup-CSRF"] = session.me.csrf;
  return request(url, { method: "POST", headers, body: JSON.stringify(body) }, WRITE_TIMEOUT_MS);
}

/**
 * Asks the daemon whether it offers single sign-on.
 * @returns {Promise<{oidc: boolean}>}
 */
export function signInMethods() {
  return request("auth/methods", {}, READ_TIMEOUT_MS);
}

/**
 * Returns an environment's path, which is the same in the API and in the page's own links.
 * @param {EnvId} env
 * @returns {string}
 */
export function envPath({ project, name }) {
  return `environments/${encodeURIComponent(project)}/${encodeURIComponent(name)}`;
}
