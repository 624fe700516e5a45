// Offers the server's identity providers, and asks for a token.

import { beginSignIn, finishSignIn, isReturning, keepToken, providers } from "../credentials.js";
import { fill, h } from "../dom.js";
import { field, problem } from "../parts/layout.js";

export default async function signIn(root, { error, done }) {
  if (isReturning()) {
    fill(root, h("p.nothing", "Signing in…"));
    return finishSignIn().then(done, (error) => signIn(root, { error, done }));
  }
  const outcome = h("div", { hidden: !error }, error && problem(error));
  const report = (error) => (fill(outcome, problem(error)).hidden = false);
  const token = h("input", {
    name: "token",
    type: "password",
    autocomplete: "off",
    required: true,
    pattern: "\\s*[!-~]+\\s*",
  });
  const onsubmit = (event) => {
    event.preventDefault();
    keepToken(token.value.trim());
    done();
  };
  const submit = h("button.primary", "Sign in");
  fill(
    root,
    h(
      "form.card.sign-in",
      { onsubmit },
      h("h1", "Sign in"),
      outcome,
      field("API token or JWT", token),
      submit,
      h(
        "p.muted",
        [
          "An administrator's token is in the file ",
          h("code", "env"),
          " of the server's data folder. ",
        ],
        [h("code", "stockade token create"), " makes others."],
      ),
    ),
  );
  token.focus();

  const names = (await providers().catch(() => null)) ?? [];
  if (names.length === 0) return;
  // Someone whose account has no role must be able to choose another.
  const afresh = error?.status === 403;
  const buttons = names.map((name) =>
    h(
      "button.primary",
      { type: "button", onclick: () => beginSignIn(name, afresh).catch(report) },
      `Sign in with ${name}`,
    ),
  );
  outcome.after(...buttons, h("p.muted", "Or use a token:"));
  submit.classList.remove("primary");
}
