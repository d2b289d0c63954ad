// How services fare, and the list of them.

/** @import {Child} from "./dom.js" */
/** @import {Vertex} from "./graph.js" */
/** @import {Group, Grouping, Options} from "./list.js" */
/** @import {Call, CallMap, Service} from "./types.js" */
/** @import {View} from "./widgets.js" */
import { el } from "./dom.js";
import { graphOf, serviceLink } from "./graph.js";
import { list } from "./list.js";
import { watchMap } from "./live.js";
import { table } from "./table.js";
import { counted, number } from "./text.js";
import { badge, healthCount, loaded } from "./widgets.js";

/** @type {Record<"trouble" | "partly" | "healthy" | "other", Group>} */
const groups = {
  trouble: { id: "trouble", label: "in trouble", tone: "bad" },
  partly: { id: "partly", label: "partly healthy", tone: "warning" },
  healthy: { id: "healthy", label: "healthy", tone: "good" },
  other: { id: "other", label: "that take no mesh calls", tone: "plain" },
};

/** @type {Grouping<Vertex>} */
export const serviceGrouping = {
  all: Object.values(groups),
  of(service) {
    if (troubles(service).length > 0 || (service.total > 0 && service.healthy === 0)) return groups.trouble;
    if (service.healthy < service.total) return groups.partly;
    return service.total > 0 ? groups.healthy : groups.other;
  },
};

/**
 * A denied call is not among them, since that may be what the operator wants.
 * @type {(service: Vertex) => string[]}
 */
function troubles({ wrong = 0, problems = 0, incoming, outgoing }) {
  const failing = new Set([...incoming, ...outgoing].filter((call) => call.state === "unhealthy")).size;
  return [
    failing > 0 && counted(failing, "failing call"),
    wrong > 0 && counted(wrong, "wrong proxy", "wrong proxies"),
    problems > 0 && counted(problems, "Problem"),
  ].filter((text) => text !== false);
}

/** @type {(service: Vertex) => Child} */
export const troubleBadges = (service) => troubles(service).map((text) => badge("bad", text));

/** @type {(service: Pick<Service, "peer" | "datacenter">) => string | undefined} */
export const siteOf = ({ peer, datacenter }) => (peer ? `peer ${peer}` : datacenter && `datacenter ${datacenter}`);

/** @type {(service: Service) => Child} */
export function healthBadge(service) {
  if (service.total > 0) return healthCount(service.healthy, service.total);
  return badge("plain", siteOf(service) ?? service.kind ?? "no mesh instances");
}

/** @type {(calls: Call[]) => Child} */
function callCount(calls) {
  const denied = calls.filter((call) => call.state === "denied").length;
  return [number(calls.length), denied > 0 && el("span.faint", ` (${number(denied)} denied)`)];
}

/** @type {(map: CallMap, options: Options) => Child} */
export const serviceList = (map, options) => list({
  id: "services",
  title: "Services",
  empty: "No service is in the mesh.",
  items: [...graphOf(map).values()],
  grouping: serviceGrouping,
  words: (service) => [service.name, service.kind, siteOf(service)],
  show: (shown) => table(shown, (service) => service.name, [
    { title: "Service", cell: (service) => serviceLink(service.name) },
    { title: "Instances", width: "ample", cell: healthBadge },
    { title: "Callers", width: "medium", cell: (service) => callCount(service.incoming) },
    { title: "Calls", width: "medium", cell: (service) => callCount(service.outgoing) },
    { title: "Proxies", width: "small", cell: (service) => number(service.proxies ?? 0) },
    { title: "Trouble", cell: troubleBadges },
  ]),
  ...options,
});

/** @type {() => View} */
export const servicesView = () => ({
  title: "Services",
  body: loaded(watchMap(), "the services", (map) => serviceList(map, { size: 50 })),
});
