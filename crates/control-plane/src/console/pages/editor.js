// Edits the policy folder. The server reviews the draft at each pause, and it can then be pushed.

import { get, post } from "../api.js";
import { fill, h, link } from "../dom.js";
import { plural } from "../format.js";
import { changes } from "../parts/changes.js";
import { codeEditor } from "../parts/code.js";
import { explainer } from "../parts/explain.js";
import { decode, encode, fileTabs } from "../parts/folder.js";
import { attempt, badge, card, field, heading, problem } from "../parts/layout.js";

const PAUSE_MS = 500;

/** It outlasts a visit to another page, but not the tab. */
let draft = null;
addEventListener("beforeunload", (event) => draft?.edits && event.preventDefault());

export default async function editor(root, page) {
  // Without the role `author`, the draft is one team's files.
  const teams = page.may("author") ? [] : page.caller.author_of;
  const team = teams.find((each) => each === page.query.team) ?? teams[0];
  if (!draft?.edits) draft = await newDraft(team);
  const routes = draft.team ? `teams/${draft.team}` : "drafts";
  const discard = () => {
    if (draft.edits > 0 && !confirm("Discard your changes?")) return;
    draft = null;
    dispatchEvent(new Event("hashchange"));
  };
  const [findings, explain, push] = [
    h("div.stack.review"),
    explainer(`${routes}/explain`, draft.folder, page.caller),
    pushForm(draft),
  ];
  const files = filePane(draft, edited);
  let timer;

  function edited() {
    draft.edits += 1;
    push.allow(false);
    explain.forget();
    findings.classList.add("stale");
    clearTimeout(timer);
    timer = setTimeout(check, PAUSE_MS);
  }
  async function check() {
    if (page.signal.aborted) return;
    const { folder, base, edits } = draft;
    const review = await post(`${routes}/review`, { folder, base }).catch((error) => ({ error }));
    if (page.signal.aborted || edits !== draft.edits) return;
    findings.classList.remove("stale");
    if (review.error)
      return fill(findings, problem(review.error), h("button", { onclick: check }, "Try again"));
    fill(findings, report(review, files.goTo));
    files.mark(review.mistakes);
    if (review.tasks.length > 0) explain.offer(review.tasks);
    push.allow(edits > 0 && !review.mistakes.some(isError));
  }

  fill(
    root,
    heading(
      "Editor",
      h("span.muted", `from revision ${draft.base}`, draft.remark),
      teams.length > 1 && !draft.edits && teams.map((each) => link(`editor?team=${each}`, each)),
      h("button", { onclick: discard }, "Start again"),
    ),
    h(
      "div.split",
      files.element,
      h(
        "div.stack",
        card("Review", findings),
        card("Explain", explain.element),
        card("Push", push.element),
      ),
    ),
  );
  await check();
}

/**
 * The newest revision's files, even while it is on its canaries: they are what a push replaces.
 * `base` makes the push fail if another revision comes first, as one does when a canary fails.
 */
async function newDraft(team) {
  const [{ revision, stage, author }] = await get("revisions", { limit: 1 });
  const folder = await get(`revisions/${revision}/folder`);
  return {
    team,
    base: revision,
    remark: stage === "canary" && `, which ${author} had on its canaries when this draft began`,
    folder: team ? filesOf(team, folder) : folder,
    edits: 0,
  };
}

/** A team's files, or an empty one to begin with. */
function filesOf(team, folder) {
  const own = Object.entries(folder).filter(([name]) => name.startsWith(`teams/${team}/`));
  return Object.fromEntries(own.length > 0 ? own : [[`teams/${team}/tasks.toml`, ""]]);
}

const isError = (mistake) => mistake.severity === "error";

function report({ mistakes, tests_passed: passed, difference }, goTo) {
  const errors = mistakes.filter(isError).length;
  const entry = (mistake) =>
    h(
      `button.notice.${isError(mistake) ? "bad" : "warn"}`,
      { onclick: () => goTo(mistake) },
      h("code", `${mistake.file}:${mistake.line}:${mistake.column}`),
      h("div", mistake.message),
      mistake.hint && h("div.muted", mistake.hint),
    );
  return [
    h(
      "div.words",
      errors > 0 ? badge("bad", plural(errors, "error")) : badge("good", "valid"),
      passed > 0 && badge("good", `${plural(passed, "test")} passed`),
    ),
    mistakes.map(entry),
    difference && changes(difference),
  ];
}

function filePane({ folder }, edited) {
  let current;
  let mistakes = [];
  const tabs = h("div.tabs");
  const code = codeEditor((text) => {
    folder[current] = encode(text);
    mistakes = [];
    edited();
  });
  const mark = () =>
    code.mark(mistakes.filter(({ file }) => file === current).map(({ line }) => line));
  function open(name) {
    current = name;
    const removable = Object.keys(folder).length > 1;
    const actions = [
      h("button", { onclick: add }, "New file"),
      removable && h("button", { onclick: remove }, "Remove"),
    ];
    fill(tabs, fileTabs(folder, name, open), h("div.actions", actions));
    code.open(decode(folder[name]));
    mark();
  }
  function add() {
    const name = prompt("The file's path, ending in .cedar or .toml")?.trim();
    if (!name) return;
    if (!/\.(cedar|toml)$/.test(name))
      return alert("A policy folder holds only .cedar and .toml files.");
    folder[name] ??= "";
    open(name);
    edited();
  }
  function remove() {
    if (!confirm(`Remove ${current} from the draft?`)) return;
    delete folder[current];
    open(Object.keys(folder)[0]);
    edited();
  }
  open(Object.keys(folder)[0]);
  return {
    element: h("section.card.files", tabs, code.element),
    mark(found) {
      mistakes = found;
      mark();
    },
    goTo({ file, line, column }) {
      if (!Object.hasOwn(folder, file)) return;
      if (file !== current) open(file);
      code.goTo(line, column);
    },
  };
}

function pushForm({ folder, base, team }) {
  const message = h("input", {
    name: "message",
    required: true,
    maxlength: 1000,
    placeholder: "Why",
  });
  const shares = (team ? [10, 25] : [10, 25, 50]).map((percent) =>
    h("option", { value: percent }, `${percent}% of nodes`),
  );
  const canary = h("select", { name: "canary" }, shares, h("option", { value: "" }, "None"));
  const [button, outcome] = [h("button.primary", { disabled: true }, "Push"), h("div")];
  const onsubmit = attempt(outcome, async () => {
    const pushed = await post(team ? `teams/${team}/revisions` : "revisions", {
      folder,
      base,
      message: message.value,
      canary: Number(canary.value) || null,
    });
    draft = null;
    location.hash = `#/policies/${pushed.revision}`;
  });
  return {
    element: h(
      "form.stack.push",
      { onsubmit },
      h("div.row", field("Message", message), field("Canary", canary), button),
      outcome,
    ),
    allow: (allowed) => (button.disabled = !allowed),
  };
}
