// Signs the user in, and shows the page that the address names.

import { forgetToken, get, hasToken, signOut } from "./api.js";
import { fill, h } from "./dom.js";
import approvals, { approval } from "./pages/approvals.js";
import audit from "./pages/audit.js";
import blocks from "./pages/blocks.js";
import editor from "./pages/editor.js";
import evidence, { keptRun } from "./pages/evidence.js";
import fleet from "./pages/fleet.js";
import images from "./pages/images.js";
import node from "./pages/node.js";
import policies from "./pages/policies.js";
import revision from "./pages/revision.js";
import run from "./pages/run.js";
import runs from "./pages/runs.js";
import shadows from "./pages/shadows.js";
import signIn from "./pages/sign-in.js";
import snapshots from "./pages/snapshots.js";
import teams from "./pages/teams.js";
import { problem } from "./parts/layout.js";

// A team's members are offered its pages as if by the roles `team-view` and `team-author`.
// The roles only choose the tabs to offer. The API decides what a page gets.
const SECTIONS = [
  { name: "fleet", title: "Fleet", page: fleet, item: node, roles: ["view", "admin"] },
  {
    name: "runs",
    title: "Runs",
    page: runs,
    item: run,
    roles: ["view", "admin", "run", "delegate", "team-view"],
  },
  {
    name: "audit",
    title: "Audit log",
    page: audit,
    item: shadows,
    roles: ["view", "admin", "team-view"],
  },
  {
    name: "policies",
    title: "Policies",
    page: policies,
    item: revision,
    roles: ["view", "author", "team-view", "team-author"],
  },
  { name: "editor", title: "Editor", page: editor, roles: ["author", "team-author"] },
  {
    name: "approvals",
    title: "Approvals",
    page: approvals,
    item: approval,
    roles: ["view", "admin", "run", "delegate", "author", "team-view", "team-author"],
  },
  { name: "blocks", title: "Blocks", page: blocks, roles: ["view", "admin"] },
  { name: "evidence", title: "Evidence", page: evidence, item: keptRun, roles: ["view", "admin"] },
  {
    name: "teams",
    title: "Teams",
    page: teams,
    roles: ["view", "admin", "author", "team-view", "team-author"],
  },
  { name: "images", title: "Images", page: images, roles: ["view", "admin"] },
  {
    name: "snapshots",
    title: "Snapshots",
    page: snapshots,
    roles: ["view", "admin", "run", "delegate", "team-view"],
  },
];

const [nav, corner, main] = ["nav", "#caller", "main"].map((selector) =>
  document.querySelector(selector),
);
let caller = null;
let visit = new AbortController();

const may = (...roles) =>
  roles.some((role) => caller.roles.includes(role)) ||
  (roles.includes("team-view") && Boolean(caller.viewer_of)) ||
  (roles.includes("team-author") && Boolean(caller.author_of));

async function show() {
  if (!caller) return;
  const [, name, id, search] = location.hash.match(/^#\/([a-z]+)(?:\/([\w-]+))?(?:\?(.*))?$/) ?? [];
  const offered = SECTIONS.filter((section) => may(...section.roles));
  if (offered.length === 0)
    return fill(enter(), problem({ message: "no page is open to your roles" }));
  const section = offered.find((section) => section.name === name) ?? offered[0];
  const tab = (each) =>
    h("a", { href: `#/${each.name}`, "aria-current": each === section && "page" }, each.title);
  fill(nav, offered.map(tab));
  document.title = `${section.title} · Stockade`;

  const root = enter();
  const query = Object.fromEntries(new URLSearchParams(search));
  const page = (id && section.name === name && section.item) || section.page;
  try {
    await page(root, { id, query, caller, may, signal: visit.signal });
  } catch (error) {
    root.append(problem(error));
  }
}

/** Stops the page that is shown, and returns the next one's element. */
function enter() {
  visit.abort();
  visit = new AbortController();
  scrollTo(0, 0);
  return fill(main, h("div.page")).firstChild;
}

async function start() {
  try {
    const hasCredentials = hasToken() || (await (await fetch("proxied")).json());
    if (!hasCredentials) return askForToken();
    caller = await get("caller");
  } catch (error) {
    return askForToken(error);
  }
  dispatchEvent(new CustomEvent("signin", { detail: caller }));
  const leave = () => {
    // The editor cancels this if its user would rather keep a draft.
    if (!dispatchEvent(new Event("signout", { cancelable: true }))) return;
    signOut();
    // A reload also drops whatever the pages still hold.
    location.reload();
  };
  fill(
    corner,
    h("span", { title: `Roles: ${caller.roles.join(", ")}` }, caller.name),
    hasToken() && h("button", { onclick: leave }, "Sign out"),
  );
  show();
}

function askForToken(error) {
  caller = null;
  fill(nav);
  fill(corner);
  signIn(enter(), { error, done: start });
}

addEventListener("unauthorized", ({ detail }) => {
  forgetToken();
  if (caller) askForToken(detail);
});
addEventListener("hashchange", show);
start();
