// The whole mesh: counts, then what is wrong, then the services.

/** @import {Child} from "./dom.js" */
/** @import {Grouping} from "./list.js" */
/** @import {CallMap, Status} from "./types.js" */
/** @import {View} from "./widgets.js" */
import { gatewayList, peeringList } from "./border.js";
import { callGrouping, callList } from "./calls.js";
import { el } from "./dom.js";
import { graphOf } from "./graph.js";
import { grouped } from "./list.js";
import { watchMap, watchStatus } from "./live.js";
import { groupingByCode, problemList } from "./problems.js";
import { proxyGrouping, proxyList } from "./proxies.js";
import { replicaGrouping } from "./replicas.js";
import { href } from "./route.js";
import { serviceGrouping, serviceList } from "./services.js";
import { notes } from "./steps.js";
import { number } from "./text.js";
import { loaded } from "./widgets.js";

/** @type {() => View} */
export const overviewView = () => ({
  title: "Overview",
  body: loaded(watchStatus(), "the proxies", (status) => loaded(watchMap(), "the services", (map) => [
    tiles(status, map),
    whatIsWrong(status, map),
    serviceList(map, { size: 15 }),
    notes(status.notes),
  ])),
});

/** @type {(status: Status, map: CallMap) => Child} */
const tiles = (status, map) => el("div.tiles",
  tile("services", "Services", [...graphOf(map).values()], serviceGrouping),
  tile("calls", "Calls", map.calls, callGrouping),
  tile("proxies", "Proxies", status.proxies, proxyGrouping),
  tile("problems", "Problems", status.problems, groupingByCode(status.problems)),
  status.replicas && tile("replicas", "Replicas", status.replicas, replicaGrouping));

/**
 * Each count links to the list of what it counts.
 * @template T
 * @param {string} view Also the ID of that view's list.
 * @param {string} title
 * @param {T[]} items
 * @param {Grouping<T>} grouping
 * @returns {Child}
 */
function tile(view, title, items, grouping) {
  const groups = grouped(items, grouping).filter(({ members }) => members.length > 0);
  return el("section.card.tile", { id: `${view}-tile`, tabindex: -1 },
    el("h2", el("a", { href: href(view) }, title, " ", el("span.total", number(items.length)))),
    el("div.bar", groups.map(({ group, members }) => el(`span.${group.tone}`, { grow: members.length }))),
    el("ul", groups.map(({ group, members }) => el("li", { key: group.id },
      el(`a.signed.${group.tone}`, { href: href(view, { [`${view}.only`]: group.id }) },
        `${number(members.length)} ${group.label}`)))));
}

/** @type {(status: Status, map: CallMap) => Child} */
function whatIsWrong({ proxies, problems, gateways = [], peerings = [] }, map) {
  const size = 5;
  const badCalls = map.calls.filter((call) => callGrouping.of(call).tone === "bad");
  const badProxies = proxies.filter((proxy) => proxyGrouping.of(proxy).tone === "bad");
  const badGateways = gateways.filter((gateway) => !gateway.healthy);
  const badPeerings = peerings.filter((peering) => !peering.trusted || peering.reason);
  const lists = [
    badCalls.length > 0 && callList(badCalls, { size, title: "Calls that fail or are denied" }),
    badProxies.length > 0 && proxyList(badProxies, { size, title: "Proxies that are wrong" }),
    problems.length > 0 && problemList(problems, { size }),
    badGateways.length > 0 && gatewayList(badGateways, { size, title: "Unhealthy mesh gateways" }),
    badPeerings.length > 0 && peeringList(badPeerings, { size, title: "Peers in trouble" }),
  ];
  if (lists.some(Boolean)) return lists;
  return el("p.card.empty", "No failing call, wrong proxy or Problem is known.");
}
