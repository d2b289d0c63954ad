/** @import {Call, CallMap, Service} from "./api.js" */
import { byID, searched, svg } from "./dom.js";

// More calls than this cannot be told apart. The search narrows them.
const mostCalls = 60;
const box = { width: 132, height: 40, across: 204, down: 54 };

/** @typedef {{x: number, y: number}} Point */

/**
 * Puts each service one column to the right of its furthest caller. A call that closes a loop does not count.
 * @param {string[]} names
 * @param {Call[]} calls
 * @returns {Map<string, Point>}
 */
function place(names, calls) {
  /** @type {Map<string, number>} */
  const columns = new Map();
  /** @type {(name: string) => number} */
  const columnOf = (name) => {
    if (!columns.has(name)) {
      columns.set(name, -1);
      columns.set(name, Math.max(0, ...calls.filter((c) => c.destination === name).map((c) => columnOf(c.source) + 1)));
    }
    return columns.get(name) ?? 0;
  };
  /** @type {number[]} */
  const filled = [];
  return new Map(names.map((name) => {
    const column = columnOf(name);
    filled[column] = (filled[column] ?? -1) + 1;
    return [name, { x: 2 + column * box.across, y: 2 + filled[column] * box.down }];
  }));
}

/** @type {(text: string, most: number) => string} */
const shorten = (text, most) => ([...text].length > most ? [...text].slice(0, most - 1).join("") + "…" : text);

/** @type {(service: Service, at: Point) => SVGElement} */
function drawService(service, { x, y }) {
  const site = service.peer ? `peer ${service.peer}` : service.datacenter && `datacenter ${service.datacenter}`;
  const health = service.total ? `${service.healthy} of ${service.total} healthy` : "takes no calls";
  return svg("g", { class: site ? "remote" : "" },
    svg("title", {}, service.name),
    svg("rect", { x, y, width: box.width, height: box.height, rx: 6 }),
    // The rest of a DNS name is in the second line.
    svg("text", { x: x + 8, y: y + 17 }, shorten(site ? service.name.split(".")[0] : service.name, 15)),
    svg("text", { x: x + 8, y: y + 32, class: "faint" }, site ? shorten(site, 19) : health));
}

/** @type {(call: Call, from: Point, to: Point, explain: (call: Call) => void) => SVGElement} */
function drawCall(call, from, to, explain) {
  const [x1, y1, x2, y2] = [from.x + box.width, from.y + box.height / 2, to.x, to.y + box.height / 2];
  // A call that passes a column dips under the boxes in its way.
  const dip = x2 - x1 > box.across || x2 < x1 ? box.height : 0;
  const d = `M${x1} ${y1}C${x1 + 40} ${y1 + dip} ${x2 - 40} ${y2 + dip} ${x2} ${y2}`;
  const state = call.unseen ? "cannot be seen from here" : call.state;
  const label = `${call.source} to ${call.destination}: ${state}${call.conditional ? ", by HTTP permissions" : ""}`;
  const drawn = svg("g", { class: call.unseen ? "unseen" : call.state, role: "button", tabindex: 0, "aria-label": label, "data-call": JSON.stringify([call.source, call.destination]) },
    svg("title", {}, label), svg("path", { d, class: "target" }), svg("path", { d, class: "line" }), svg("path", { d: `M${x2 - 7} ${y2 - 4}l7 4l-7 4` }));
  drawn.addEventListener("click", () => explain(call));
  drawn.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    explain(call);
  });
  return drawn;
}

/** @type {(map: CallMap, explain: (call: Call) => void) => void} */
export function drawMap(map, explain) {
  const found = map.calls.filter((c) => searched(c.source, c.destination, c.state));
  const calls = found.toSorted((a, b) => Number(a.state === "allowed") - Number(b.state === "allowed")).slice(0, mostCalls);
  const called = new Set(calls.flatMap((c) => [c.source, c.destination]));
  const alone = map.services.filter((s) => !called.has(s.name) && searched(s.name)).slice(0, mostCalls - calls.length);
  const services = [...map.services.filter((s) => called.has(s.name)), ...alone];
  const places = place(services.map((s) => s.name), calls);
  /** @type {(name: string) => Point} */
  const at = (name) => places.get(name) ?? { x: 0, y: 0 };

  const picture = byID("map");
  const focused = document.activeElement?.getAttribute("data-call");
  const drawn = calls.map((c) => drawCall(c, at(c.source), at(c.destination), explain));
  picture.replaceChildren(...drawn, ...services.map((s) => drawService(s, at(s.name))));
  picture.setAttribute("width", String(Math.max(0, ...[...places.values()].map((p) => p.x + box.width + 16))));
  picture.setAttribute("height", String(Math.max(0, ...[...places.values()].map((p) => p.y + box.down))));
  drawn.find((call) => call.getAttribute("data-call") === focused)?.focus();
  byID("map-note").textContent = found.length > calls.length
    ? `Showing ${calls.length} of ${found.length} calls, the failing ones first. Search to narrow them.`
    : found.length > 0 ? "Choose a call to explain it." : "No call to show.";
}
