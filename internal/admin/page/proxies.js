// How proxies fare, and the list of them.

/** @import {Child} from "./dom.js" */
/** @import {Group, Grouping, Options} from "./list.js" */
/** @import {Proxy} from "./types.js" */
/** @import {View} from "./widgets.js" */
import { serviceLink } from "./graph.js";
import { list } from "./list.js";
import { watchStatus } from "./live.js";
import { href, parameter } from "./route.js";
import { table } from "./table.js";
import { badge, link, loaded, name, remark } from "./widgets.js";

/** @type {Record<"wrong" | "serving" | "relayed" | "absent", Group>} */
const groups = {
  wrong: { id: "wrong", label: "wrong", tone: "bad" },
  serving: { id: "serving", label: "serving", tone: "good" },
  relayed: { id: "relayed", label: "relayed", tone: "unknown" },
  absent: { id: "absent", label: "absent", tone: "plain" },
};

/** @type {Grouping<Proxy>} */
export const proxyGrouping = {
  all: Object.values(groups),
  of: (proxy) => (!proxy.wrong && proxyGrouping.all.find((group) => group.id === proxy.state)) || groups.wrong,
};

/** @type {(proxy: Proxy) => boolean} */
export const isConfigured = ({ state }) => state === "serving" || state === "relayed";

/** @type {(proxy: Proxy) => Child} */
export function proxyBadge(proxy) {
  if (proxy.wrong && proxy.state === "serving") {
    const isRejecting = Object.values(proxy.types ?? {}).some((sync) => sync.state === "rejected");
    return badge("bad", isRejecting ? "rejecting" : "behind");
  }
  // A reason says that it is served only in part.
  if (proxy.reason && proxy.state === "serving") return badge("warning", proxy.state);
  return badge(proxyGrouping.of(proxy).tone, proxy.state);
}

/** @type {(proxy: Proxy) => string} */
export function proxyDetails(proxy) {
  if (proxy.state === "absent" && !proxy.reason) {
    return watchStatus().body?.replicas ? "not connected to a replica that answered" : "not connected to this server";
  }
  const types = Object.entries(proxy.types ?? {});
  const behind = types
    .filter(([, sync]) => sync.state !== "in_sync")
    .map(([type, sync]) => [`${type}s ${sync.state}`, sync.message].filter(Boolean).join(": "));
  return [proxy.reason, ...behind].filter(Boolean).join("; ") || (types.length > 0 ? "in sync" : "");
}

/**
 * A client that sent no ID is known only by its address.
 * @type {(proxy: Proxy) => Child}
 */
export const proxyLink = ({ id, node, peer, name: shortName }) =>
  (id ? link(href("proxy", { id, node }), shortName || id) : name(peer));

/** @type {(proxy: Proxy) => (string | undefined)[]} */
export const proxyWords = (proxy) => [
  proxy.id,
  proxy.name,
  proxy.kind,
  proxy.service,
  proxy.node,
  proxy.replica,
  proxy.envoy,
  proxy.peer,
  proxy.state,
];

/** @type {(proxies: Proxy[], options: Options) => Child} */
export const proxyList = (proxies, options) => list({
  id: "proxies",
  title: "Proxies",
  empty: "No proxy is registered or connected.",
  items: proxies,
  grouping: proxyGrouping,
  words: (proxy) => [...proxyWords(proxy), proxy.state === "absent" ? "" : proxyDetails(proxy)],
  show: (shown) => table(shown, (proxy) => [proxy.id, proxy.node], [
    { title: "State", width: "medium", cell: proxyBadge },
    { title: "Proxy", width: "large", cell: (proxy) => [proxyLink(proxy), kindRemark(proxy)] },
    { title: "Service", cell: (proxy) => serviceLink(proxy.service) },
    { title: "Node", cell: (proxy) => proxy.node },
    Boolean(watchStatus().body?.replicas) && { title: "Replica", cell: (proxy) => proxy.replica },
    { title: "Envoy", width: "small", cell: (proxy) => proxy.envoy },
    { title: "Details", width: "large", cell: proxyDetails },
  ]),
  ...options,
});

/**
 * Most proxies are sidecars, so only the other kinds are named.
 * @type {(proxy: Proxy) => Child}
 */
const kindRemark = ({ kind }) => kind && kind !== "connect-proxy" && remark(kind);

/** @type {() => View} */
export function proxiesView() {
  const replica = parameter("replica");
  return {
    title: replica ? `Proxies connected to ${replica}` : "Proxies",
    body: loaded(watchStatus(), "the proxies", ({ proxies }) => (replica
      ? proxyList(proxies.filter((proxy) => proxy.replica === replica), { size: 50, empty: "None is known there." })
      : proxyList(proxies, { size: 50 }))),
  };
}
