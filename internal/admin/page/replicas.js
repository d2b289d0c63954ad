// The servers of the fleet.

/** @import {Child} from "./dom.js" */
/** @import {Group, Grouping, Options} from "./list.js" */
/** @import {Replica} from "./types.js" */
/** @import {View} from "./widgets.js" */
import { list } from "./list.js";
import { watchStatus } from "./live.js";
import { href } from "./route.js";
import { table } from "./table.js";
import { number } from "./text.js";
import { groupBadge, link, loaded, name, remark } from "./widgets.js";

/** @type {Record<"silent" | "behind" | "ready", Group>} */
const groups = {
  silent: { id: "silent", label: "not answering", tone: "bad" },
  behind: { id: "behind", label: "behind", tone: "warning" },
  ready: { id: "ready", label: "ready", tone: "good" },
};

/** @type {Grouping<Replica>} */
export const replicaGrouping = {
  all: Object.values(groups),
  of(replica) {
    if (replica.error) return groups.silent;
    return replica.unready || replica.consul ? groups.behind : groups.ready;
  },
};

/** @type {(replicas: Replica[], options: Options) => Child} */
export const replicaList = (replicas, options) => list({
  id: "replicas",
  title: "Replicas",
  empty: "This server knows of no other. With --replicas, this page covers their proxies too.",
  items: replicas,
  grouping: replicaGrouping,
  words: (replica) => [replica.name, replica.address, details(replica)],
  show: (shown) => table(shown, (replica) => [replica.name, replica.address], [
    { title: "State", width: "ample", cell: (replica) => groupBadge(replicaGrouping.of(replica)) },
    { title: "Replica", cell: (replica) => [name(replica.name), replica.self && remark("this server")] },
    { title: "Address", cell: (replica) => replica.address },
    { title: "Proxies", width: "small", cell: proxyCount },
    { title: "Details", width: "large", cell: details },
  ]),
  ...options,
});

/** @type {(replica: Replica) => string} */
const details = ({ error, unready, consul }) => [error, unready, consul].filter(Boolean).join("; ");

/** @type {(replica: Replica) => Child} */
const proxyCount = (replica) =>
  (replica.error ? "unknown" : link(href("proxies", { replica: replica.name }), number(replica.proxies)));

/** @type {() => View} */
export const replicasView = () => ({
  title: "Replicas",
  body: loaded(watchStatus(), "the replicas", (status) => replicaList(status.replicas ?? [], { size: 50 })),
});
