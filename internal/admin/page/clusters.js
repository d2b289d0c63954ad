// The clusters that a proxy has been sent, with their endpoints.

/** @import {Child} from "./dom.js" */
/** @import {Cluster, Proxy} from "./types.js" */
import { disclosure } from "./disclosure.js";
import { el } from "./dom.js";
import { list } from "./list.js";
import { isConfigured } from "./proxies.js";
import { table } from "./table.js";
import { counted } from "./text.js";
import { badge, card, healthCount } from "./widgets.js";

// More endpoints than this are folded away.
const fewEndpoints = 4;

/** @type {(clusters: Cluster[] | undefined, proxy: Proxy) => Child} */
export function clusterList(clusters, proxy) {
  if (!clusters && !isConfigured(proxy)) {
    return card("clusters", "Clusters", el("p.empty", `They are not known here, since this proxy is ${proxy.state}.`));
  }
  return list({
    id: "clusters",
    title: "Clusters",
    empty: "It has accepted no cluster.",
    size: 20,
    items: clusters ?? [],
    words: (cluster) => [cluster.name, ...cluster.endpoints.map((endpoint) => endpoint.address)],
    show: (shown) => table(shown, (cluster) => cluster.name, [
      { title: "Cluster", cell: (cluster) => cluster.name },
      { title: "Health", width: "ample", cell: health },
      { title: "Endpoints", width: "huge", cell: endpoints },
    ]),
  });
}

/** @type {(cluster: Cluster) => Child} */
function health(cluster) {
  const total = cluster.endpoints.length;
  // Some clusters need none, such as an aggregate of others.
  if (total === 0) return badge("plain", "no endpoints");
  return healthCount(cluster.endpoints.filter((endpoint) => endpoint.healthy).length, total);
}

/** @type {(cluster: Cluster) => Child} */
function endpoints(cluster) {
  const worstFirst = cluster.endpoints.toSorted((a, b) => Number(a.healthy) - Number(b.healthy));
  const all = () => el("ul.endpoints", worstFirst.map(({ address, healthy }) => el("li", { key: address },
    address,
    !healthy && [" ", badge("bad", "unhealthy")])));
  const total = cluster.endpoints.length;
  if (total === 0) return undefined;
  return total > fewEndpoints ? disclosure(`cluster ${cluster.name}`, counted(total, "endpoint"), all) : all();
}
