// Mesh gateways and peers.

/** @import {Child} from "./dom.js" */
/** @import {Options} from "./list.js" */
/** @import {Gateway, Peering} from "./types.js" */
/** @import {View} from "./widgets.js" */
import { list } from "./list.js";
import { watchStatus } from "./live.js";
import { notes } from "./steps.js";
import { table } from "./table.js";
import { badge, loaded } from "./widgets.js";

/** @type {(gateways: Gateway[], options: Options) => Child} */
export const gatewayList = (gateways, options) => list({
  id: "gateways",
  title: "Mesh gateways",
  empty: "No mesh gateway is known.",
  items: gateways,
  words: (gateway) => [gateway.id, gateway.node, gateway.datacenter, gateway.reason],
  show: (shown) => table(shown, (gateway) => [gateway.datacenter, gateway.node, gateway.id], [
    { title: "Health", width: "medium", cell: gatewayBadge },
    { title: "Gateway", cell: (gateway) => gateway.id },
    { title: "Node", cell: (gateway) => gateway.node },
    { title: "Datacenter", cell: (gateway) => gateway.datacenter },
    { title: "Details", width: "large", cell: (gateway) => gateway.reason },
  ]),
  ...options,
});

/** @type {(gateway: Gateway) => Child} */
const gatewayBadge = ({ healthy }) => (healthy ? badge("good", "healthy") : badge("bad", "unhealthy"));

/** @type {(peerings: Peering[], options: Options) => Child} */
export const peeringList = (peerings, options) => list({
  id: "peers",
  title: "Peers",
  empty: "No peer is known.",
  items: peerings,
  words: (peering) => [peering.name, peering.state, peering.reason],
  show: (shown) => table(shown, (peering) => peering.name, [
    { title: "State", width: "ample", cell: peeringBadge },
    { title: "Peer", cell: (peering) => peering.name },
    { title: "Imports", width: "small", cell: (peering) => peering.imports },
    { title: "Exports", width: "small", cell: (peering) => peering.exports ?? "hidden" },
    { title: "Details", cell: (peering) => peering.reason },
  ]),
  ...options,
});

/** @type {(peering: Peering) => Child} */
function peeringBadge({ trusted, reason, state }) {
  if (!trusted) return badge("bad", state);
  return badge(reason ? "warning" : "good", state);
}

/** @type {() => View} */
export const borderView = () => ({
  title: "Peers and mesh gateways",
  body: loaded(watchStatus(), "the peers and mesh gateways", (status) => [
    notes(status.notes),
    peeringList(status.peerings ?? [], { size: 25 }),
    gatewayList(status.gateways ?? [], { size: 25 }),
  ]),
});
