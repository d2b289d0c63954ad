// One service.

/** @import {Child} from "./dom.js" */
/** @import {Grouping} from "./list.js" */
/** @import {Instance, Intention, ServiceDetail} from "./types.js" */
/** @import {View} from "./widgets.js" */
import { el } from "./dom.js";
import { explanation } from "./explanation.js";
import { flow } from "./flow.js";
import { findService, serviceLink } from "./graph.js";
import { list } from "./list.js";
import { watch, watchMap } from "./live.js";
import { problemList } from "./problems.js";
import { proxyList } from "./proxies.js";
import { href, hrefWith, parameter } from "./route.js";
import { siteOf } from "./services.js";
import { table } from "./table.js";
import { badge, facts, groupBadge, loaded, name, remark } from "./widgets.js";

/** @type {() => View} */
export function serviceView() {
  const answer = watch("service", { name: parameter("name") });
  /** @type {ServiceDetail | undefined} */
  const detail = answer.body;
  // The server takes a name in any letter case, and answers with the map's.
  const serviceName = detail?.name ?? parameter("name");
  return {
    kind: "Service",
    title: serviceName,
    aside: detail && serviceFacts(detail),
    body: loaded(answer, "this service", (service) => [
      loaded(watchMap(), "its calls", () => calls(serviceName)),
      chosenCall(),
      service.problems.length > 0 && problemList(service.problems, {}),
      el("div.pair", instanceList(service), intentionList(service)),
      proxyList(service.proxies, { empty: "No proxy of this service is registered or connected here." }),
      service.problems.length === 0 && problemList([], {}),
    ]),
  };
}

/** @type {(service: ServiceDetail) => Child} */
const serviceFacts = (service) => facts([
  ["Kind", service.kind],
  ["In", siteOf(service)],
  ["Protocol", service.protocol],
  ["Virtual IP", service.virtual_ip],
  ["Config entries", service.entries.join(", ")],
]);

/** @type {(serviceName: string) => Child} */
function calls(serviceName) {
  const service = findService(serviceName);
  return service ? flow(service) : el("p.card.empty", "The map of calls does not have this service.");
}

/** @type {() => Child} */
function chosenCall() {
  const source = parameter("source");
  const destination = parameter("destination");
  if (!source || !destination) return undefined;
  return explanation({ source, destination, method: "", path: "", headers: "" }, [
    el("a", { href: href("explain", { source, destination }) }, "Change the request"),
    el("a", { href: hrefWith({ source: "", destination: "" }) }, "Close"),
  ]);
}

/** @type {Grouping<Instance>} */
const instanceGrouping = {
  all: [
    { id: "unhealthy", label: "unhealthy", tone: "bad" },
    { id: "healthy", label: "healthy", tone: "good" },
  ],
  of: (instance) => instanceGrouping.all[instance.healthy ? 1 : 0],
};

/** @type {(service: ServiceDetail) => Child} */
const instanceList = (service) => list({
  id: "instances",
  title: "Instances",
  empty: siteOf(service) ? `Its instances are in the ${siteOf(service)}.` : "No instance is registered.",
  items: service.instances,
  grouping: instanceGrouping,
  words: (instance) => [instance.id, instance.name, instance.node, instance.address, instance.reason],
  show: (shown) => table(shown, (instance) => [instance.node, instance.id], [
    { title: "Health", width: "medium", cell: (instance) => groupBadge(instanceGrouping.of(instance)) },
    { title: "Instance", cell: instanceName },
    { title: "Address", cell: (instance) => [instance.address, remark("on ", name(instance.node))] },
  ]),
});

/** @type {(instance: Instance) => Child} */
const instanceName = (instance) => [
  name(instance.name || instance.id),
  instance.kind && instance.kind !== "connect-proxy" && remark(instance.kind),
  instance.reason && remark(instance.reason),
];

/** @type {(service: ServiceDetail) => Child} */
const intentionList = (service) => list({
  id: "intentions",
  title: "Intentions",
  empty: "No intention concerns this service.",
  items: service.intentions,
  words: (intention) => [intention.source, intention.destination, intention.action, ...intention.permissions ?? []],
  show: (shown) => table(shown, (intention) => [intention.source, intention.destination], [
    { title: "From", cell: (intention) => serviceLink(intention.source) },
    { title: "To", cell: (intention) => serviceLink(intention.destination) },
    { title: "Action", cell: action },
  ]),
  footer: remark(`The first match decides. Other calls are ${service.default_allow ? "allowed" : "denied"}.`),
});

/**
 * An allow is not green, since it does not show that the call works.
 * @type {(intention: Intention) => Child}
 */
const action = (intention) => [
  badge(intention.action === "deny" ? "bad" : "plain", intention.action),
  intention.permissions?.map((permission) => remark(permission)),
];
