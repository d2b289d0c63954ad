// Keeps fresh the answers that the page shows. Each belongs to its question, so it cannot appear under another.

/** @import {Failure} from "./api.js" */
/** @import {CallMap, Status} from "./types.js" */
import { get } from "./api.js";
import { redraw } from "./dom.js";

const askEvery = 2000;
const staleAfter = 10_000;

/**
 * With neither a body nor a failure it is loading, and with both it is stale.
 * @template T
 * @typedef {{body?: T, failure?: Failure}} Answer
 */

class Question {
  /** @type {any} */
  body;
  /** @type {Failure | undefined} */
  failure;
  tag = "";
  answeredAt = 0;
  isPending = false;
  isWatched = true;
  dropped = new AbortController();

  /** @param {string} path */
  constructor(path) {
    this.path = path;
    void this.ask();
  }

  async ask() {
    this.isPending = true;
    const reply = await get(this.path, this.tag, this.dropped.signal);
    if (this.dropped.signal.aborted) return;
    this.isPending = false;
    this.failure = reply.failure;
    if (!reply.failure) this.answeredAt = Date.now();
    // These two say that the last answer holds no longer: its subject has gone, or the right to see it.
    if (reply.body || reply.failure?.status === 400 || reply.failure?.status === 403) {
      this.body = reply.body;
      this.tag = reply.tag ?? "";
    }
    redraw();
  }

  isStale() {
    return this.body !== undefined && (this.failure !== undefined || Date.now() - this.answeredAt > staleAfter);
  }
}

/** @type {Map<string, Question>} */
const questions = new Map();

/**
 * Returns the latest answer to a question. It is asked again for as long as each drawing calls this.
 * @type {(route: string, query: Record<string, string> | string[][]) => Answer<any>}
 */
export function watch(route, query) {
  const path = `${route}?${new URLSearchParams(query)}`;
  const question = questions.get(path) ?? new Question(path);
  questions.set(path, question);
  question.isWatched = true;
  return question;
}

/** @type {() => Answer<Status>} */
export const watchStatus = () => watch("status", { details: "true" });

/** @type {() => Answer<CallMap>} */
export const watchMap = () => watch("map", { details: "true" });

/** Ends a drawing. */
export function dropUnwatched() {
  for (const [path, question] of questions) {
    if (!question.isWatched) {
      question.dropped.abort();
      questions.delete(path);
    }
    question.isWatched = false;
  }
}

export function forgetAnswers() {
  for (const question of questions.values()) question.dropped.abort();
  questions.clear();
}

/** Returns a question of this drawing whose answer may be out of date. */
export const findStale = () => [...questions.values()].find((question) => question.isWatched && question.isStale());

function tick() {
  if (document.hidden) return;
  for (const question of questions.values()) {
    if (!question.isPending) void question.ask();
  }
  // Answers age even while none comes.
  redraw();
}

setInterval(tick, askEvery);
document.addEventListener("visibilitychange", tick);
