// The files that the user is editing. They outlast other pages and a reload, but not the tab, and
// they never pass to the next person who signs in.

import { get, post } from "../api.js";
import { decode, read, write } from "../parts/folder.js";

const STORED = "stockade-draft";

export class Draft {
  /** By name: its `bytes` as it came, and once it has been opened, the editor's `state` for it. */
  files = new Map();
  /** Counts every change, so that an answer about an earlier state can be recognised. */
  version = 0;
  #pushedVersion = 0;
  message = "";
  isPushing = false;

  /** `base` is the revision that it began as. With a `team`, it has only that team's files. */
  constructor({ owner, team, base, folder }) {
    Object.assign(this, { owner, team });
    this.standOn(base, folder);
  }

  get hasEdits() {
    return this.version !== this.#pushedVersion;
  }

  /** The API's path for something that it does with drafts. */
  route(action) {
    if (this.team) return `teams/${this.team}/${action}`;
    return action === "revisions" ? action : `drafts/${action}`;
  }

  /** The files as the API takes them. Each stays in its own encoding. */
  get folder() {
    const bytesOf = ({ bytes, state }) => {
      if (!state) return bytes;
      const [{ text, form }, now] = [read(bytes), state.doc.toString()];
      return now === text ? bytes : write(now, form);
    };
    return Object.fromEntries(Array.from(this.files, ([name, file]) => [name, bytesOf(file)]));
  }

  /** Takes a merged folder. A file that it changes loses its history, or Undo would undo the merge. */
  standOn(base, folder) {
    const [before, files] = [this.folder, this.files];
    const entries = Object.entries(folder);
    if (entries.length === 0) entries.push([`${this.prefix}tasks.toml`, ""]);
    this.base = base;
    this.files = new Map(
      entries.map(([name, bytes]) => [name, before[name] === bytes ? files.get(name) : { bytes }]),
    );
  }

  get prefix() {
    return this.team ? `teams/${this.team}/` : "";
  }

  /** What it was at `version` has become a revision. Later edits stay, on top of that. */
  pushed(version, message, revision) {
    this.base = revision;
    if (this.message === message) this.message = "";
    this.#pushedVersion = version;
  }
}

let current = restore();

/** The draft with edits that are not pushed, if there is one. */
export const unfinished = () => (current?.hasEdits ? current : null);

export const keep = (draft) => (current = draft);

/** Drops the draft, unless its user would rather keep it. */
export function discard(question) {
  if (unfinished() && !confirm(question)) return false;
  current = null;
  return true;
}

/** The newest revision's files, even while it is on its canaries: they are what a push replaces. */
export async function newDraft(owner, team) {
  const [{ revision }] = await get("revisions", { limit: 1 });
  return new Draft({ owner, team, base: revision, folder: await filesOf(revision, team) });
}

/** The changes of a revision that was stopped at its canaries, on top of the newest one. */
export async function reopened(owner, number) {
  const { revision, team, message } = (await get(`revisions/${number}`)).revision;
  const draft = new Draft({ owner, team, base: revision, folder: await filesOf(revision, team) });
  const asked = { folder: draft.folder, base: revision, keep_failed: true };
  const { base, folder } = await post(draft.route("merge"), asked);
  draft.standOn(base, folder);
  return Object.assign(draft, { message, version: 1 });
}

async function filesOf(revision, team) {
  // Each push writes the images' digests anew, so an edit of them would be lost.
  const isPins = (name, bytes) =>
    name === "pushed-images.toml" &&
    decode(bytes).startsWith("# Written by `stockade policy push`");
  const isOwn = ([name, bytes]) =>
    team ? name.startsWith(`teams/${team}/`) : !isPins(name, bytes);
  const folder = await get(`revisions/${revision}/folder`);
  return Object.fromEntries(Object.entries(folder).filter(isOwn));
}

function restore() {
  const stored = JSON.parse(sessionStorage.getItem(STORED));
  sessionStorage.removeItem(STORED);
  return stored && Object.assign(new Draft(stored), { message: stored.message, version: 1 });
}

addEventListener("pagehide", () => {
  sessionStorage.removeItem(STORED);
  if (!unfinished()) return;
  const { owner, team, base, folder, message } = current;
  sessionStorage.setItem(STORED, JSON.stringify({ owner, team, base, folder, message }));
});
// The page is back from the browser's cache, with the draft still in its memory.
addEventListener("pageshow", () => sessionStorage.removeItem(STORED));
addEventListener("beforeunload", (event) => unfinished() && event.preventDefault());
addEventListener("signout", (event) => {
  if (!discard("Sign out, and discard your draft?")) event.preventDefault();
});
addEventListener("signin", ({ detail: caller }) => {
  if (current?.owner !== caller.name) current = null;
});
