// The proxies whose configuration a change would alter.

/** @import {Child} from "./dom.js" */
/** @import {Grouping} from "./list.js" */
/** @import {Plan, ProxyChange, ResourceChange} from "./types.js" */
import { disclosure } from "./disclosure.js";
import { el } from "./dom.js";
import { list } from "./list.js";
import { pageOf, pager } from "./pager.js";
import { proxyLink, proxyWords } from "./proxies.js";
import { counted } from "./text.js";
import { badge, name, remark } from "./widgets.js";

/** @type {Grouping<ProxyChange>} */
const grouping = {
  all: [
    { id: "drains", label: "with a drain", tone: "warning" },
    { id: "keeps", label: "with no drain", tone: "plain" },
  ],
  of: (proxy) => grouping.all[proxy.drains?.length ? 0 : 1],
};

/** @type {(plan: Plan, madeAt: number) => Child} */
export const changedProxyList = (plan, madeAt) => list({
  id: "proxies",
  title: "Proxies that would change",
  empty: "No proxy would change.",
  items: plan.proxies,
  grouping,
  words: proxyWords,
  show: (shown) => el("ul.rows", shown.map((proxy) => proxyRow(proxy, plan, madeAt))),
});

/** @type {(proxy: ProxyChange, plan: Plan, madeAt: number) => Child} */
function proxyRow(proxy, plan, madeAt) {
  const id = `changes-${plan.proxies.indexOf(proxy)}`;
  const page = pageOf(id, proxy.changes, 10);
  return el("li", { id, key: id },
    el("p", proxyLink(proxy), el("span.faint", proxy.node && [" on ", name(proxy.node)], `, ${proxy.state}`)),
    proxy.drains?.map((drain) => remark(badge("warning", "drain"), " ", drain)),
    disclosure(`${id} of ${madeAt}`, counted(proxy.changes.length, "change"), () => [
      pager(page),
      page.items.map((change) => resourceChange(change, plan.diffs ?? [])),
    ]));
}

/** @type {(change: ResourceChange, diffs: string[]) => Child} */
const resourceChange = ({ change, type, name: resource, diff }, diffs) => el("div.change", { key: type + resource },
  el("p", badge("plain", change), ` ${type} `, name(resource)),
  diff !== undefined && el("pre.diff", { tabindex: 0 }, diffs[diff].split("\n").map(diffLine)));

const lineTags = new Map([
  ["+", "ins"],
  ["-", "del"],
  ["@", "span.faint"],
]);

/** @type {(line: string) => Child} */
const diffLine = (line) => el(lineTags.get(line[0]) ?? "span", line + "\n");
