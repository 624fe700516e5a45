// Parts of a page that keep themselves current, and say so when they cannot.

import { fill, h, update } from "../dom.js";
import { dateAndTime } from "../format.js";

/** A part whose answer takes longer than this is shown as stale. */
const PATIENCE = 5000;

/** Why each stale part is so. One banner speaks for all of them. */
const doubts = new Map();
const banner = h("div.banner");
document.body.append(banner);

export const problem = ({ message, hint }) =>
  h("div.problem", { role: "alert" }, h("strong", message), hint && h("p", hint));

/** Has every live part ask again at once. */
export const refresh = () => dispatchEvent(new Event("refresh"));
document.addEventListener("visibilitychange", refresh);

/**
 * An element that shows `render` of what `load` gives, and asks again until `signal` fires or
 * `isFinal` holds. `every` is the pause, or a function that makes it of the last answer.
 * While no answer comes, the last one stays, dimmed together with the elements in `alongside`.
 */
export function live({ signal, load, render, every = 2000, isFinal = () => false, ...options }) {
  const { patience = PATIENCE, alongside = [] } = options;
  const [refusal, content] = [h("div"), h("div.stack", h("p.nothing", "Loading…"))];
  let shown, answered, timer, isAsking, isWanted;

  function doubt(message) {
    if (message && !signal.aborted) doubts.set(content, { message, answered });
    else doubts.delete(content);
    for (const element of [content, ...alongside])
      element.classList.toggle("stale", Boolean(message));
    showBanner();
  }

  /** Gives the pause before the next time, if there is to be one. */
  async function ask() {
    const late = setTimeout(doubt, patience, "the server is not answering");
    try {
      const answer = await load();
      const text = JSON.stringify(answer);
      if (text !== shown) update(content, render(answer));
      [shown, answered] = [text, Date.now()];
      fill(refusal);
      doubt(null);
      return !isFinal(answer) && (every instanceof Function ? every(answer) : every);
    } catch (error) {
      if (!answered) fill(content);
      if (!(error.status < 429)) return (doubt(error.message), 2000);
      doubt(null);
      content.classList.add("stale");
      fill(refusal, problem(error));
    } finally {
      clearTimeout(late);
    }
  }

  async function poll() {
    clearTimeout(timer);
    if (signal.aborted || (document.hidden && answered)) return;
    if (isAsking) return void (isWanted = true);
    [isAsking, isWanted] = [true, false];
    const pause = await ask();
    isAsking = false;
    if (isWanted || pause) timer = setTimeout(poll, isWanted ? 0 : pause);
  }

  addEventListener("refresh", poll, { signal });
  signal.addEventListener("abort", () => doubt(null));
  poll();
  return h("div.stack", refusal, content);
}

function showBanner() {
  const [first] = doubts.values();
  const times = Array.from(doubts.values(), ({ answered }) => answered).filter(Boolean);
  const age = times.length > 0 && `What is dimmed is from ${dateAndTime(Math.min(...times))} UTC.`;
  update(banner, first && problem({ message: first.message, hint: age || "Still trying." }));
}
