/** @import {Status} from "./api.js" */
import { byID, html, searched } from "./dom.js";

/** @typedef {{style: string, cells: string[]}} Row */

/**
 * Returns no table if the search leaves no row.
 * @type {(headings: string[], rows: Row[]) => HTMLElement[]}
 */
function table(headings, rows) {
  const found = rows.filter((row) => searched(...row.cells));
  if (found.length === 0) return [];
  return [html("table", "",
    html("tr", "", ...headings.map((heading) => html("th", "", heading))),
    ...found.map((row) => html("tr", row.style, ...row.cells.map((cell) => html("td", "", cell)))))];
}

/** @type {(status: Status) => void} */
export function drawBorder({ gateways = [], peerings = [], notes = [] }) {
  byID("border-section").hidden = gateways.length + peerings.length + notes.length === 0;
  byID("border").replaceChildren(
    ...table(["Mesh gateway", "Node", "Datacenter", "Health"], gateways.map((g) => ({
      style: g.healthy ? "" : "warning",
      cells: [g.id, g.node, g.datacenter, g.healthy ? "healthy" : `unhealthy: ${g.reason}`],
    }))),
    ...table(["Peer", "State", "Imports", "Exports", "Details"], peerings.map((p) => ({
      style: p.reason ? "warning" : "",
      cells: [p.name, p.state, String(p.imports), String(p.exports ?? "hidden"), p.reason ?? ""],
    }))),
    ...notes.map((note) => html("p", "faint", note.text, html("code", "", note.fix ?? ""))));
}
