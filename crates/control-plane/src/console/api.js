// Calls the API.

import { currentToken } from "./credentials.js";

export { forgetToken, hasToken, signOut } from "./credentials.js";

/** An answer of the API that is not a success. */
export class Refusal extends Error {
  constructor(status, { message, hint }) {
    super(message);
    Object.assign(this, { status, hint });
  }
}

/** It gives up after `ms`, so that requests to a hung server do not use up the browser's connections. */
export const get = (path, query = {}, ms = 30_000) =>
  call(`${path}?${parameters(query)}`, { signal: AbortSignal.timeout(ms) });

export const post = (path, body) =>
  call(path, {
    method: "POST",
    body: JSON.stringify(body),
    headers: { "Content-Type": "application/json" },
  });

export const remove = (path) => call(path, { method: "DELETE" });

/** Saves an answer as a file. Its type is one that no browser shows as a page. */
export async function download(path, query, name) {
  const content = await (await send(`${path}?${parameters(query)}`, {})).blob();
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** A query string of the entries that have a value. */
export const parameters = (query) =>
  new URLSearchParams(Object.entries(query).filter(([, value]) => value));

async function call(path, request) {
  const response = await send(path, request);
  return response.status === 204 ? null : response.json();
}

async function send(path, request) {
  const headers = new Headers(request.headers);
  const token = await currentToken();
  if (token) headers.set("Authorization", `Bearer ${token}`);
  const response = await fetch(`/v1/${path}`, { ...request, headers }).catch(() => {
    const isLate = request.signal?.aborted;
    throw new Error(isLate ? "the server is not answering" : "the server cannot be reached");
  });
  if (response.ok) return response;
  const unreadable = { message: `the server answered with status ${response.status}` };
  const refusal = new Refusal(response.status, await response.json().catch(() => unreadable));
  if (refusal.status === 401) dispatchEvent(new CustomEvent("unauthorized", { detail: refusal }));
  throw refusal;
}
