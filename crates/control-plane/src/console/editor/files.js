// The draft's files: choosing, adding, renaming and removing one, and editing its text.

import { post } from "../api.js";
import { fill, h } from "../dom.js";
import { languageOf } from "../parts/code.js";
import { decode, fileTabs, read } from "../parts/folder.js";
import { attempt, field } from "../parts/layout.js";
import { stateOf, textEditor } from "./text.js";

const MOST_NAME_BYTES = 255;

/** `edited` is called after each change that the user makes. */
export function filePane(draft, signal, edited) {
  let mistakes = [];
  const [tabs, naming, status] = [h("div.tabs"), h("div"), h("div.muted.form")];
  const text = textEditor(signal, (state, isEdit) => {
    draft.files.get(draft.open).state = state;
    if (isEdit) changed();
  });

  function changed() {
    mistakes = [];
    edited();
  }
  function open(name) {
    draft.open = draft.files.has(name) ? name : Array.from(draft.files.keys()).sort()[0];
    const file = draft.files.get(draft.open);
    text.open((file.state ??= stateOf(draft.open, decode(file.bytes))));
    text.mark(mistakes.filter(({ file }) => file === draft.open));
    const actions = h(
      "div.actions",
      h("button", { onclick: () => askForName("Add", draft.prefix, add) }, "New file"),
      h("button", { onclick: () => askForName("Apply", draft.open, rename, draft.open) }, "Rename"),
      draft.files.size > 1 && h("button", { onclick: remove }, "Remove"),
    );
    fill(tabs, fileTabs(Array.from(draft.files.keys()), draft.open, open), actions);
    fill(status, described(read(file.bytes).form));
  }
  function askForName(verb, suggestion, act, old) {
    const done = (name) => {
      act(name, old);
      fill(naming);
      changed();
      open(name);
    };
    fill(naming, nameForm({ draft, verb, suggestion, old, done, cancel: () => fill(naming) }));
    naming.querySelector("input").focus();
  }
  const add = (name) => draft.files.set(name, { bytes: "" });
  function rename(name, old) {
    const file = draft.files.get(old);
    if (!file) throw new Error(`${old} is no longer in the draft`);
    const keepsColours = languageOf(name) === languageOf(old);
    const renamed = keepsColours ? file : { bytes: draft.folder[old] };
    draft.files.delete(old);
    draft.files.set(name, renamed);
  }
  function remove() {
    if (!confirm(`Remove ${draft.open} from the draft?`)) return;
    draft.files.delete(draft.open);
    changed();
    open();
  }

  open(draft.open);
  return {
    element: h("section.card.files", tabs, naming, text.element, status),
    /** Shows the draft again, after a merge. */
    reload() {
      mistakes = [];
      open(draft.open);
    },
    mark(found) {
      mistakes = found;
      text.mark(mistakes.filter(({ file }) => file === draft.open));
    },
    goTo(mistake) {
      if (!draft.files.has(mistake.file)) return;
      open(mistake.file);
      text.goTo(mistake);
    },
  };
}

/** How a file is saved, unless that is the usual way. */
function described({ encoding, hasMark, lineEnd }) {
  const traits = [
    encoding !== "utf-8" && encoding.toUpperCase(),
    hasMark && "a byte-order mark",
    { "\r\n": "CRLF line ends", "\r": "CR line ends" }[lineEnd],
  ].filter(Boolean);
  return traits.length > 0 && `This file keeps ${new Intl.ListFormat("en").format(traits)}.`;
}

function nameForm({ draft, verb, suggestion, old, done, cancel }) {
  const input = h("input", {
    name: "path",
    value: suggestion,
    required: true,
    spellcheck: "false",
  });
  input.setSelectionRange(suggestion.length, suggestion.length);
  const outcome = h("div");
  const onsubmit = attempt(outcome, async () => {
    const typed = input.value.trim();
    const name = typed.startsWith("teams/") ? typed : draft.prefix + typed;
    if (name === old) return void cancel();
    const others = Array.from(draft.files.keys()).filter((other) => other !== old);
    checkPortable(name, others);
    await checkAccepted(draft, name, old);
    if (input.isConnected) done(name);
  });
  return h(
    "form.stack",
    { onsubmit, onkeydown: ({ key }) => key === "Escape" && cancel() },
    h(
      "div.row",
      field(old ? `New path of ${old}` : "Path of the new .cedar or .toml file", input),
      h("button.primary", verb),
      h("button", { type: "button", onclick: cancel }, "Cancel"),
    ),
    outcome,
  );
}

/** Refuses a name under which `stockade policy pull` could not write the file, or nothing would read it back. */
function checkPortable(name, others) {
  const refuse = (message, hint) => {
    throw Object.assign(new Error(message), { hint });
  };
  const parts = name.split("/");
  const lower = `${name.toLowerCase()}/`;
  const clash = others.find((other) => {
    const theirs = `${other.toLowerCase()}/`;
    return lower.startsWith(theirs) || theirs.startsWith(lower);
  });
  if (clash) refuse(`the draft already has ${clash}`, "choose another name");
  if (name.includes("\\")) refuse("the path has a backslash", "put / between its parts");
  if (parts.some((part) => part.startsWith(".") || part !== part.trim()))
    refuse("a part of the path begins with a dot, or has a space at one end", "leave that out");
  if (parts.some((part) => new Blob([part]).size > MOST_NAME_BYTES))
    refuse(`a part of the path has more than ${MOST_NAME_BYTES} bytes`, "shorten it");
}

/** Asks the server whether the folder may have such a file. It needs only the top's settings for that. */
async function checkAccepted(draft, name, old) {
  const { folder } = draft;
  const isSettings = ([other]) => other !== old && /^[^/]+\.toml$/i.test(other);
  const probe = Object.fromEntries(Object.entries(folder).filter(isSettings));
  await post(draft.route("review"), { folder: { ...probe, [name]: folder[old] ?? "" } });
}
