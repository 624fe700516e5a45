// Keeps the page's account of the draft current, as the draft and the fleet's policy change.

import { get, post } from "../api.js";
import { fill, h, link } from "../dom.js";
import { problem } from "../parts/layout.js";
import { textChanges } from "../parts/text-changes.js";
import { merge, warning } from "./merge.js";
import { report } from "./report.js";

const PAUSE_MS = 500;
const WATCH_MS = 2000;

export class Reviews {
  #timer;
  /** Counts the questions to the server, so that only the last one's answer is shown. */
  #asked = 0;
  #newest;
  #seen;
  #warnedOf = "";

  constructor(page) {
    this.page = page;
  }

  /** Reviews the draft now, and again whenever the newest revision or its stage changes. */
  async watch() {
    if (this.page.signal.aborted) return;
    // A review says so if the server cannot be reached.
    const [newest] = await get("revisions", { limit: 1 }).catch(() => [null]);
    // A push from an earlier visit to the page may end during this one.
    const seen = JSON.stringify([newest, this.page.draft.isPushing, this.page.draft.base]);
    if (seen !== this.#seen) {
      [this.#newest, this.#seen] = [newest, seen];
      this.now();
    }
    this.page.push.update({ newest });
    setTimeout(() => this.watch(), WATCH_MS);
  }

  later() {
    const { push, explain, findings } = this.page;
    this.#asked += 1;
    push.update({ review: null });
    explain.forget();
    findings.classList.add("stale");
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.now(), PAUSE_MS);
  }

  async now() {
    const { draft, signal, push, findings } = this.page;
    if (signal.aborted) return;
    clearTimeout(this.#timer);
    push.update({ review: null });
    this.#sayOrigin();
    const asked = (this.#asked += 1);
    const isCurrent = () => asked === this.#asked && !signal.aborted;
    try {
      const review = await post(draft.route("review"), { folder: draft.folder, base: draft.base });
      if (isCurrent()) await this.#warn(review.behind);
      if (isCurrent()) this.#show(review);
    } catch (error) {
      const again = h("button", { onclick: () => this.now() }, "Try again");
      if (isCurrent()) fill(findings, problem(error), h("div", again)).classList.remove("stale");
    }
  }

  #sayOrigin() {
    const { draft, origin } = this.page;
    const { revision, stage, author } = this.#newest ?? {};
    const isOnTrial = revision === draft.base && stage === "canary";
    const base = link(`policies/${draft.base}`, `revision ${draft.base}`);
    fill(origin, "from ", base, isOnTrial && `, which ${author} has on its canaries`);
  }

  #show(review) {
    const { files, explain, push, findings, changes } = this.page;
    fill(findings, report(review, files.goTo)).classList.remove("stale");
    fill(changes, textChanges(review.text));
    files.mark(review.mistakes);
    if (review.tasks.length > 0) explain.offer(review.tasks);
    push.update({ review });
  }

  async #warn(behind) {
    const { draft, notices } = this.page;
    // The revision that came first may be the draft's own, whose answer is still on its way.
    if (draft.isPushing) return;
    if (behind && !draft.hasEdits) return this.#merged(await merge(this.page, false));
    const subject = behind ? `${draft.base} ${behind}` : "";
    if (subject === this.#warnedOf) return;
    const shown =
      behind && (await warning(this.page, behind, (conflicts) => this.#merged(conflicts)));
    this.#warnedOf = subject;
    fill(notices, shown);
  }

  #merged(conflicts) {
    const { files, explain, push, notices, signal } = this.page;
    if (signal.aborted) return;
    this.#warnedOf = "";
    fill(notices);
    files.reload();
    explain.forget();
    push.forget();
    if (conflicts.length > 0) files.goTo(conflicts[0]);
    this.now();
  }
}
