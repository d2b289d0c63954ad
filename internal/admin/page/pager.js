// The pages of a list.

/** @import {Child} from "./dom.js" */
import { el } from "./dom.js";
import { hrefWith, parameter } from "./route.js";
import { number } from "./text.js";

/**
 * @template T
 * @typedef {{id: string, items: T[], skipped: number, total: number, at: number, last: number}} Page
 */

/**
 * Returns the page that the URL names, or the nearest one that exists.
 * @template T
 * @param {string} id
 * @param {T[]} items
 * @param {number} size
 * @returns {Page<T>}
 */
export function pageOf(id, items, size) {
  const last = Math.ceil(items.length / size);
  const asked = Number.parseInt(parameter(`${id}.page`), 10) || 1;
  const at = Math.max(1, Math.min(asked, last));
  const skipped = (at - 1) * size;
  return { id, items: items.slice(skipped, skipped + size), skipped, total: items.length, at, last };
}

/** @type {(page: Page<unknown>) => Child} */
export function pager({ id, items, skipped, total, at, last }) {
  /** @type {(to: number, label: string, sign: string) => Child} */
  const turn = (to, label, sign) => el("a", {
    href: hrefWith({ [`${id}.page`]: to > 1 ? String(to) : "" }),
    "aria-label": label,
    "aria-disabled": to === at && "true",
    onclick: () => showTop(id),
  }, sign);
  return last > 1 && el("div.pager",
    el("span.range", `${number(skipped + 1)} to ${number(skipped + items.length)} of ${number(total)}`),
    last > 3 && turn(1, "First page", "«"),
    turn(Math.max(at - 1, 1), "Previous page", "‹"),
    turn(Math.min(at + 1, last), "Next page", "›"),
    last > 3 && turn(last, "Last page", "»"));
}

/** @type {(id: string) => void} */
function showTop(id) {
  const section = document.getElementById(id);
  if (section && section.getBoundingClientRect().top < 0) section.scrollIntoView();
}
