// How calls fare, and the list of them.

/** @import {Attributes, Child} from "./dom.js" */
/** @import {Group, Grouping, Options} from "./list.js" */
/** @import {Call} from "./types.js" */
/** @import {View} from "./widgets.js" */
import { el } from "./dom.js";
import { serviceLink } from "./graph.js";
import { list } from "./list.js";
import { watchMap } from "./live.js";
import { href } from "./route.js";
import { table } from "./table.js";
import { badge, loaded } from "./widgets.js";

/** @type {Record<"fails" | "denied" | "conditional" | "unseen" | "works", Group>} */
const groups = {
  fails: { id: "fails", label: "failing", tone: "bad" },
  denied: { id: "denied", label: "denied", tone: "bad" },
  conditional: { id: "conditional", label: "partly allowed", tone: "warning" },
  unseen: { id: "unseen", label: "uncertain", tone: "unknown" },
  works: { id: "works", label: "working", tone: "good" },
};

/** @type {Grouping<Call>} */
export const callGrouping = {
  all: Object.values(groups),
  of(call) {
    if (call.state === "denied") return groups.denied;
    if (call.state !== "allowed") return groups.fails;
    if (call.conditional) return groups.conditional;
    return call.unseen ? groups.unseen : groups.works;
  },
};

const verbs = new Map([
  [groups.fails, "fails"],
  [groups.denied, "denied"],
  [groups.conditional, "some pass"],
  [groups.unseen, "uncertain"],
  [groups.works, "works"],
]);

/**
 * Shows how a call fares, as a link to its explanation.
 * @type {(call: Call, attributes: Attributes) => Child}
 */
export function callLink(call, attributes) {
  const group = callGrouping.of(call);
  const verb = verbs.get(group) ?? "";
  return el("a.call", { ...attributes, "aria-label": `${call.source} to ${call.destination}: ${verb}` },
    badge(group.tone, verb));
}

/** @type {(calls: Call[], options: Options) => Child} */
export const callList = (calls, options) => list({
  id: "calls",
  title: "Calls",
  empty: "No upstream, route or intention names a call.",
  items: calls,
  grouping: callGrouping,
  words: (call) => [call.source, call.destination, call.reason, verbs.get(callGrouping.of(call))],
  show: (shown) => table(shown, (call) => [call.source, call.destination], [
    { title: "State", width: "medium", cell: (call) => callLink(call, { href: explainHref(call) }) },
    { title: "From", cell: (call) => serviceLink(call.source) },
    { title: "To", cell: (call) => serviceLink(call.destination) },
    { title: "Why", width: "huge", cell: (call) => call.reason },
  ]),
  ...options,
});

/** @type {(call: Call) => string} */
const explainHref = ({ source, destination }) => href("explain", { source, destination });

/** @type {() => View} */
export const callsView = () => ({
  title: "Calls",
  aside: el("p", "Those that upstreams, routes and intentions name. Choose a call's state to explain it."),
  body: loaded(watchMap(), "the calls", (map) => callList(map.calls, { size: 50 })),
});
