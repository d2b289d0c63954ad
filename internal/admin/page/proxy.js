// One proxy.

/** @import {Child} from "./dom.js" */
/** @import {Proxy, ProxyDetail, Upstream} from "./types.js" */
/** @import {View} from "./widgets.js" */
import { clusterList } from "./clusters.js";
import { el } from "./dom.js";
import { serviceLink } from "./graph.js";
import { list } from "./list.js";
import { watch } from "./live.js";
import { problemList } from "./problems.js";
import { isConfigured, proxyBadge, proxyDetails, proxyList } from "./proxies.js";
import { href, parameter } from "./route.js";
import { siteOf } from "./services.js";
import { notes } from "./steps.js";
import { table } from "./table.js";
import { fromNow, moment } from "./text.js";
import { badge, card, facts, link, loaded, name, remark } from "./widgets.js";

/** @type {() => View} */
export function proxyView() {
  const answer = watch("proxy", { id: parameter("id"), node: parameter("node"), details: "true" });
  return {
    kind: "Proxy",
    title: answer.body?.proxies[0].name || parameter("id"),
    body: loaded(answer, "this proxy", sections),
  };
}

/** @type {(detail: ProxyDetail) => Child} */
function sections(detail) {
  const [proxy] = detail.proxies;
  return [
    card("state", [proxyBadge(proxy), " ", el("span.plain-text", summary(proxy))], proxyFacts(proxy, detail)),
    rejections(proxy),
    notes(detail.notes),
    detail.problems.length > 0 && problemList(detail.problems, {}),
    detail.proxies.length > 1 && proxyList(detail.proxies, {
      title: "Clients with this ID",
      footer: remark("The rest of this view describes the first."),
    }),
    el("div.pair", listenerList(detail), upstreamList(detail)),
    clusterList(detail.clusters, proxy),
    detail.problems.length === 0 && problemList([], {}),
  ];
}

/** @type {(proxy: Proxy) => [string, {message?: string}][]} */
const rejected = (proxy) => Object.entries(proxy.types ?? {}).filter(([, sync]) => sync.state === "rejected");

/**
 * A rejection's message is long, and has a card of its own.
 * @type {(proxy: Proxy) => string | undefined}
 */
const summary = (proxy) => (rejected(proxy).length > 0 ? proxy.reason : proxyDetails(proxy));

/** @type {(proxy: Proxy, detail: ProxyDetail) => Child} */
const proxyFacts = (proxy, detail) => facts([
  ["Service", serviceLink(proxy.service)],
  ["Kind", proxy.kind],
  ["Node", proxy.node],
  ["Replica", proxy.replica && link(href("replicas", { "replicas.q": proxy.replica }), proxy.replica)],
  ["Envoy", proxy.envoy],
  ["Connects from", proxy.peer],
  ["Certificate", expiry(detail.certificate_expires)],
  ["Nomad namespace", proxy.nomad?.namespace],
  ["Job", proxy.nomad?.job],
  ["Group", proxy.nomad?.group],
  ["Allocation", proxy.nomad?.allocation],
  ["ID", proxy.id],
]);

/** @type {(expires: string | undefined) => Child} */
function expiry(expires) {
  if (!expires) return "none is known";
  const time = Date.parse(expires);
  if (time < Date.now()) return [badge("bad", `expired ${fromNow(time)}`), remark(moment(time))];
  return [`expires ${fromNow(time)}`, remark(moment(time))];
}

/** @type {(proxy: Proxy) => Child} */
const rejections = (proxy) => rejected(proxy).length > 0 && card("rejections", "Rejections",
  el("ul.rows", rejected(proxy).map(([type, sync]) => el("li", { key: type },
    badge("bad", `${type}s rejected`),
    el("pre", { tabindex: 0 }, sync.message)))));

/** @type {(detail: ProxyDetail) => Child} */
const listenerList = (detail) => list({
  id: "listeners",
  title: isConfigured(detail.proxies[0]) ? "Listeners" : "Listeners that it would get",
  empty: "No listener is known.",
  items: detail.listeners,
  words: (listener) => [listener.name, listener.address, listener.protocol],
  show: (shown) => table(shown, (listener) => listener.name, [
    { title: "Listener", cell: (listener) => listener.name },
    { title: "Address", cell: (listener) => listener.address },
    { title: "Protocol", width: "small", cell: (listener) => listener.protocol },
  ]),
});

/** @type {(detail: ProxyDetail) => Child} */
const upstreamList = (detail) => list({
  id: "upstreams",
  title: "Upstreams",
  empty: "No upstream is known.",
  items: detail.upstreams,
  words: (upstream) => [upstream.service, siteOf(upstream), upstream.dial, upstream.host, upstream.protocol],
  show: (shown) => table(shown, (upstream) => [upstream.service, siteOf(upstream), upstream.dial], [
    { title: "Service", cell: upstreamName },
    { title: "Dial", cell: dial },
    { title: "Protocol", width: "small", cell: (upstream) => upstream.protocol },
  ]),
});

/**
 * A link by the plain name of another cluster's service would lead to the local one.
 * @type {(upstream: Upstream) => Child}
 */
const upstreamName = (upstream) =>
  (siteOf(upstream) ? [name(upstream.service), remark(siteOf(upstream))] : serviceLink(upstream.service));

/** @type {(upstream: Upstream) => Child} */
const dial = ({ dial: address, host = "", path = "" }) => [address || "no virtual IP", remark(host + path)];
