// One search through every list.

/** @import {View} from "./widgets.js" */
import { gatewayList, peeringList } from "./border.js";
import { callList } from "./calls.js";
import { watchMap, watchStatus } from "./live.js";
import { problemList } from "./problems.js";
import { proxyList } from "./proxies.js";
import { replicaList } from "./replicas.js";
import { parameter } from "./route.js";
import { serviceList } from "./services.js";
import { loaded } from "./widgets.js";

/** @type {() => View} */
export function searchView() {
  const options = { search: parameter("q") };
  return {
    title: "Search",
    body: [
      loaded(watchMap(), "the services", (map) => [
        serviceList(map, options),
        callList(map.calls, options),
      ]),
      loaded(watchStatus(), "the proxies", (status) => [
        proxyList(status.proxies, options),
        problemList(status.problems, options),
        status.replicas && replicaList(status.replicas, options),
        status.peerings && peeringList(status.peerings, options),
        status.gateways && gatewayList(status.gateways, options),
      ]),
    ],
  };
}
