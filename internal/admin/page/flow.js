// A service between its callers and what it calls. Calls only ever run from left to right, or downwards if narrow.

/** @import {Child} from "./dom.js" */
/** @import {Vertex} from "./graph.js" */
/** @import {Call} from "./types.js" */
import { callGrouping, callLink } from "./calls.js";
import { el } from "./dom.js";
import { findService, serviceLink } from "./graph.js";
import { list } from "./list.js";
import { hrefWith, parameter } from "./route.js";
import { healthBadge, siteOf, troubleBadges } from "./services.js";
import { name, remark } from "./widgets.js";

/** @type {(service: Vertex) => Child} */
export const flow = (service) => el("div.card.flow", { id: "flow" },
  side("callers", "Callers", "No caller is named.", service.incoming, (call) => call.source),
  el("div.centre", el("div.box", el("strong", name(service.name)), healthBadge(service), troubleBadges(service))),
  side("callees", "It calls", "No call is named.", service.outgoing, (call) => call.destination));

/** @type {(id: string, title: string, empty: string, calls: Call[], otherEnd: (call: Call) => string) => Child} */
const side = (id, title, empty, calls, otherEnd) => list({
  id,
  title,
  empty,
  size: 8,
  items: calls,
  grouping: callGrouping,
  words: (call) => [otherEnd(call), call.reason],
  show: (shown) => el("ul", shown.map((call) => branch(call, otherEnd(call)))),
});

/** @type {(call: Call, otherName: string) => Child} */
function branch(call, otherName) {
  const other = findService(otherName);
  const { source, destination } = call;
  const isChosen = parameter("source") === source && parameter("destination") === destination;
  return el("li", { key: otherName },
    el(other && siteOf(other) ? "div.box.remote" : "div.box",
      serviceLink(otherName),
      " ",
      other && healthBadge(other),
      call.reason && remark(call.reason)),
    el(`div.wire.${callGrouping.of(call).tone}`, callLink(call, {
      href: hrefWith({ source, destination }),
      "aria-current": isChosen && "true",
      onclick: revealExplanation,
    })));
}

function revealExplanation() {
  // By then the link has been followed, and the explanation has its place.
  const reveal = () => document.getElementById("explanation")?.scrollIntoView({ block: "nearest" });
  requestAnimationFrame(reveal);
}
