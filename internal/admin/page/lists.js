/** @import {Problem, Proxy} from "./api.js" */
import { byID, field, html, searched } from "./dom.js";

// Only this many rows are ever in the document, however many proxies there are.
const pageSize = 50;

/** @type {(proxy: Proxy) => string} */
function details(proxy) {
  const types = Object.entries(proxy.types ?? {});
  const behind = types.filter(([, sync]) => sync.state !== "in_sync").map(([type, sync]) => `${type}s ${sync.state}${sync.message ? ": " + sync.message : ""}`);
  if (proxy.state === "absent") return "not connected to this server";
  return [proxy.reason, ...behind].filter(Boolean).join("; ") || (types.length > 0 ? "in sync" : "");
}

/** @type {(proxy: Proxy) => string[]} */
const cells = (p) => [p.id || (p.peer ?? ""), p.kind ?? "", p.service ?? "", p.node ?? "", p.envoy ?? "", p.state, details(p)];

/**
 * Returns the page that it showed, which is the nearest one that exists.
 * @type {(proxies: Proxy[], page: number) => number}
 */
export function drawProxies(proxies, page) {
  const found = proxies.filter((p) => searched(...cells(p)));
  page = Math.max(0, Math.min(page, Math.ceil(found.length / pageSize) - 1));
  const shown = found.slice(page * pageSize, (page + 1) * pageSize);
  byID("proxies").replaceChildren(...shown.map((p) =>
    html("tr", p.wrong ? "broken" : p.state === "absent" ? "faint" : "", ...cells(p).map((cell) => html("td", "", cell)))));
  byID("range").textContent = shown.length > 0 ? `${page * pageSize + 1} to ${page * pageSize + shown.length} of ${found.length}` : "None";
  field("previous").disabled = page === 0;
  field("next").disabled = (page + 1) * pageSize >= found.length;
  return page;
}

/** @type {(problems: Problem[]) => void} */
export function drawProblems(problems) {
  const found = problems.filter((p) => searched(p.code, p.subject, p.cause, ...p.for));
  const rows = found.slice(0, pageSize).map((p) => html("tr", "",
    html("td", "broken", p.code),
    html("td", "faint", p.for.join(", ") + (p.count > p.for.length ? ` and ${p.count - p.for.length} more` : "")),
    html("td", "", `${p.subject}: ${p.cause}`, html("code", "", p.fix))));
  const note = found.length > pageSize ? `Showing ${pageSize} of ${found.length}. Search to narrow them.` : found.length === 0 ? "None" : "";
  byID("problems").replaceChildren(html("table", "", ...rows), html("span", "faint", note));
}
