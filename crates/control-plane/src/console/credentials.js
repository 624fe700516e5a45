// The user's credentials: a pasted token, or a session from an identity provider (the code flow with
// PKCE). They are kept for this tab and this origin only: a cookie would also be sent to every other
// port of the host.

const TOKEN = "stockade-token";
const SESSION = "stockade-session";
const PENDING = "stockade-sign-in";
// Outlives the tab, so that the next person is not let in by the provider's own session.
const SIGNED_OUT = "stockade-signed-out";
const RENEW_AHEAD_MS = 60_000;
const PATIENCE_MS = 35_000;

const read = (key) => JSON.parse(sessionStorage.getItem(key));
const write = (key, value) => sessionStorage.setItem(key, JSON.stringify(value));

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

export function keepToken(token) {
  forgetToken();
  sessionStorage.setItem(TOKEN, token);
}

export function forgetToken() {
  sessionStorage.removeItem(TOKEN);
  sessionStorage.removeItem(SESSION);
}

let renewal = null;

/** The token for the next request, or null. A session's is renewed shortly before it expires. */
export async function currentToken() {
  const session = read(SESSION);
  if (session?.refreshToken && session.renewAt <= Date.now()) {
    // A provider may take a refresh token that is used twice for stolen.
    renewal ??= renew(session).finally(() => (renewal = null));
    await renewal;
  }
  return sessionStorage.getItem(TOKEN);
}

/** Forgets the credentials, and ends their session at the provider if it can. */
export function signOut() {
  const session = read(SESSION);
  forgetToken();
  if (!session) return;
  localStorage.setItem(SIGNED_OUT, "true");
  if (!session.refreshToken) return;
  // It goes on after the page has gone, and its failure leaves nothing here that could be used.
  ask(`/${session.provider}/revoke`, { refresh_token: session.refreshToken }).catch(() => {});
}

/** The names of the providers that people can sign in with. */
export const providers = () => ask("");

/** Leaves for a provider's page. With `afresh`, that asks who the user is even if it knows. */
export async function beginSignIn(provider, afresh) {
  if (!crypto.subtle) throw new Error("signing in needs an https:// address");
  const url = new URL((await ask(`/${provider}`)).url);
  const [state, nonce, verifier] = [0, 0, 0].map(() =>
    encode(crypto.getRandomValues(new Uint8Array(32))),
  );
  const digest = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(verifier));
  const challenge = encode(new Uint8Array(digest));
  const query = { redirect_uri: redirectUri(), state, nonce, code_challenge: challenge };
  if (afresh || localStorage.getItem(SIGNED_OUT)) query.max_age = "0";
  for (const [name, value] of Object.entries(query)) url.searchParams.set(name, value);
  forgetToken();
  write(PENDING, { provider, state, nonce, verifier, page: location.hash });
  location.assign(url);
}

/** Whether a provider has just sent the browser back. */
export const isReturning = () => new URLSearchParams(location.search).has("state");

/** Exchanges the code in the page's address for a session, and goes back to the page of before. */
export async function finishSignIn() {
  const [answer, pending] = [new URLSearchParams(location.search), read(PENDING)];
  const isOurs = pending?.state === answer.get("state");
  history.replaceState(null, "", redirectUri() + (isOurs ? pending.page : ""));
  // Otherwise another site could sign the user in as someone else, or put its words on the page.
  if (!isOurs) throw new Error("this sign-in was not started in this tab");
  sessionStorage.removeItem(PENDING);
  if (!answer.has("code"))
    throw new Error(
      `the provider refused: ${answer.get("error_description") ?? answer.get("error")}`,
    );
  const { provider, nonce, verifier } = pending;
  const code = { code: answer.get("code"), verifier, nonce, issuer: answer.get("iss") };
  const proof = { code: { ...code, redirect_uri: redirectUri() } };
  keepSession({ provider }, await ask(`/${provider}/token`, proof));
  localStorage.removeItem(SIGNED_OUT);
}

async function renew(session) {
  const isCurrent = () => read(SESSION)?.refreshToken === session.refreshToken;
  try {
    const next = await ask(`/${session.provider}/token`, { refresh_token: session.refreshToken });
    // The user may have signed out meanwhile.
    if (isCurrent()) keepSession(session, next);
  } catch (error) {
    // The token serves until it expires. Then the API's refusal leads to the sign-in page.
    if (error.status === 401 && isCurrent()) write(SESSION, { ...session, refreshToken: null });
    else if (session.expires <= Date.now()) throw error;
  }
}

function keepSession(earlier, { token, expires_in, refresh_token }) {
  const expires = Date.now() + expires_in * 1000;
  sessionStorage.setItem(TOKEN, token);
  write(SESSION, {
    provider: earlier.provider,
    refreshToken: refresh_token ?? earlier.refreshToken,
    renewAt: expires - Math.min(RENEW_AHEAD_MS, expires_in * 500),
    expires,
  });
}

/** Calls a route that needs no credentials. With a body it posts. */
async function ask(path, body) {
  const posted = body && {
    method: "POST",
    body: JSON.stringify(body),
    headers: { "Content-Type": "application/json" },
    keepalive: true,
  };
  const request = { ...posted, signal: AbortSignal.timeout(PATIENCE_MS) };
  const response = await fetch(`/sign-in${path}`, request).catch(() => {
    throw new Error("the server cannot be reached");
  });
  const { ok, status } = response;
  const answer = await response.json().catch(() => null);
  if (ok) return answer;
  const message = answer?.message ?? `the server answered with status ${status}`;
  throw Object.assign(new Error(message), { status, hint: answer?.hint });
}

const redirectUri = () => `${location.origin}/console/`;

const encode = (bytes) =>
  btoa(String.fromCharCode(...bytes))
    .replaceAll("+", "-")
    .replaceAll("/", "_")
    .replaceAll("=", "");
