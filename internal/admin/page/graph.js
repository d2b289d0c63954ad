// The map of calls, looked up by service.

/** @import {Child} from "./dom.js" */
/** @import {Call, CallMap, Service} from "./types.js" */
import { watchMap } from "./live.js";
import { href } from "./route.js";
import { link, name } from "./widgets.js";

/** @typedef {Service & {incoming: Call[], outgoing: Call[]}} Vertex */

/** @type {WeakMap<CallMap, Map<string, Vertex>>} */
const graphs = new WeakMap();

/** @type {(map: CallMap) => Map<string, Vertex>} */
export function graphOf(map) {
  const graph = graphs.get(map) ?? build(map);
  graphs.set(map, graph);
  return graph;
}

/** @type {(map: CallMap) => Map<string, Vertex>} */
function build({ services, calls }) {
  const incoming = Map.groupBy(calls, (call) => call.destination);
  const outgoing = Map.groupBy(calls, (call) => call.source);
  return new Map(services.map((service) => [service.name, {
    ...service,
    incoming: incoming.get(service.name) ?? [],
    outgoing: outgoing.get(service.name) ?? [],
  }]));
}

/** @type {(serviceName: string) => Vertex | undefined} */
export function findService(serviceName) {
  const map = watchMap().body;
  return map && graphOf(map).get(serviceName);
}

/**
 * A name that the map lacks, such as a wildcard or a mesh gateway, has no view to link to.
 * @type {(serviceName: string | undefined) => Child}
 */
export function serviceLink(serviceName) {
  if (!serviceName) return undefined;
  return findService(serviceName) ? link(href("service", { name: serviceName }), serviceName) : name(serviceName);
}
