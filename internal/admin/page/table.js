// A table. Where it is narrow, list.css stacks each row's cells, with their titles.

/** @import {Child} from "./dom.js" */
import { el } from "./dom.js";

/**
 * Widths are fixed, so that an update moves no column.
 * @template T
 * @typedef {{title: string, width?: "small" | "medium" | "ample" | "large" | "huge", cell: (item: T) => Child}} Column
 */

/**
 * @template T
 * @param {T[]} items
 * @param {(item: T) => unknown} keyOf What tells a row from the others, whatever its state.
 * @param {(Column<T> | false)[]} columns
 * @returns {Child}
 */
export function table(items, keyOf, columns) {
  const shown = columns.filter((column) => column !== false);
  return el("table",
    el("thead", el("tr", shown.map(({ title, width }) => el("th", { key: title, class: width }, title)))),
    el("tbody", items.map((item) => el("tr", { key: JSON.stringify(keyOf(item)) },
      shown.map(({ title, cell }) => el("td", { key: title, "data-title": title }, cell(item)))))));
}
