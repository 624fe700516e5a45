// Calls the API. The token is kept for this tab and this origin only: a cookie would also be sent
// to every other port of the host.

const TOKEN = "stockade-token";

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;
export const keepToken = (token) => sessionStorage.setItem(TOKEN, token);
export const forgetToken = () => sessionStorage.removeItem(TOKEN);

/** An answer of the API that is not a success. */
export class Refusal extends Error {
  constructor(status, { message, hint }) {
    super(message);
    Object.assign(this, { status, hint });
  }
}

export const get = (path, query = {}) => call(`${path}?${parameters(query)}`, {});

export const post = (path, body) =>
  call(path, {
    method: "POST",
    body: JSON.stringify(body),
    headers: { "Content-Type": "application/json" },
  });

/** A query string of the entries that have a value. */
export const parameters = (query) =>
  new URLSearchParams(Object.entries(query).filter(([, value]) => value));

async function call(path, request) {
  const headers = new Headers(request.headers);
  if (hasToken()) headers.set("Authorization", `Bearer ${sessionStorage.getItem(TOKEN)}`);
  const response = await fetch(`/v1/${path}`, { ...request, headers }).catch(() => {
    throw new Error("the server cannot be reached");
  });
  if (response.ok) return response.status === 204 ? null : response.json();
  const unreadable = { message: `the server answered with status ${response.status}` };
  const refusal = new Refusal(response.status, await response.json().catch(() => unreadable));
  if (refusal.status === 401) dispatchEvent(new CustomEvent("unauthorized", { detail: refusal }));
  throw refusal;
}
