// The small parts that views share.

/** @import {Child} from "./dom.js" */
/** @import {Group} from "./list.js" */
/** @import {Answer} from "./live.js" */
import { el } from "./dom.js";
import { number } from "./text.js";

/** @typedef {{title: string, kind?: string, aside?: Child, body: Child}} View */
/** @typedef {"good" | "bad" | "warning" | "unknown" | "plain"} Tone Each has a sign as well as a colour. */

/** @type {(tone: Tone, text: string) => Child} */
export const badge = (tone, text) => el(`span.badge.${tone}`, text);

/** @type {(group: Group) => Child} */
export const groupBadge = ({ tone, label }) => badge(tone, label);

/** @type {(healthy: number, total: number) => Child} */
export function healthCount(healthy, total) {
  const text = `${number(healthy)} of ${number(total)} healthy`;
  if (healthy === 0) return badge("bad", text);
  return badge(healthy < total ? "warning" : "good", text);
}

/** @type {(text: string | undefined) => Child} */
export const name = (text) => el("bdi.name", text);

/** @type {(href: string, text: string) => Child} */
export const link = (href, text) => el("a", { href }, name(text));

/** @type {(...children: Child[]) => Child} */
export const remark = (...children) => el("p.remark", ...children);

/** @type {(text: string | undefined) => Child} */
export const fix = (text) => text && el("p.fix", el("span", "Fix"), el("code", text));

/**
 * Lists the first few names, and counts the rest.
 * @type {(names: string[], total?: number) => Child}
 */
export function someOf(names, total = names.length) {
  const shown = names.slice(0, 5);
  return [
    shown.map((text, index) => [index > 0 && ", ", name(text)]),
    total > shown.length && ` and ${number(total - shown.length)} more`,
  ];
}

/**
 * Leaves out the facts that have no value.
 * @type {(pairs: [string, Child][]) => Child}
 */
export const facts = (pairs) => el("dl.facts",
  pairs.map(([label, value]) => value && el("div", el("dt", label), el("dd", value))));

/** @type {(id: string, title: Child, ...children: Child[]) => Child} */
export const card = (id, title, ...children) => el("section.card", { id, key: id, tabindex: -1 },
  el("h2", title),
  ...children);

/**
 * Shows an answer, or why there is none.
 * @template T
 * @param {Answer<T>} answer
 * @param {string} what
 * @param {(body: T) => Child} show
 * @returns {Child}
 */
export function loaded({ body, failure }, what, show) {
  if (body) return show(body);
  if (!failure) return el("p.loading", { role: "status" }, `Loading ${what}…`);
  return el("p.error", { role: "alert" }, el("strong", `Cannot show ${what}: `), failure.message);
}
