// Asks for a token.

import { keepToken } from "../api.js";
import { fill, h } from "../dom.js";
import { field, problem } from "../parts/layout.js";

export default function signIn(root, { error, done }) {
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
  fill(
    root,
    h(
      "form.card.sign-in",
      { onsubmit },
      h("h1", "Sign in"),
      error && problem(error),
      field("API token or JWT", token),
      h("button.primary", "Sign in"),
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
}
