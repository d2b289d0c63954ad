// What puts every view in doubt.

/** @import {Child} from "./dom.js" */
/** @import {Replica} from "./types.js" */
import { el } from "./dom.js";
import { findStale, watchStatus } from "./live.js";
import { href } from "./route.js";
import { counted, moment } from "./text.js";
import { someOf } from "./widgets.js";

/** Nothing is green while this holds. */
export function isInDoubt() {
  const status = watchStatus().body;
  return Boolean(findStale() || status?.unready || status?.consul);
}

/** @type {() => Child} */
export function notices() {
  const stale = findStale();
  const { unready, consul, replicas = [] } = watchStatus().body ?? {};
  const silent = replicas.filter((replica) => replica.error);
  const behind = replicas.filter((replica) => !replica.self && (replica.unready || replica.consul));
  return el("div", { id: "notices", role: "alert" },
    stale && el("p.notice.stale",
      el("strong", "What you see may be out of date: "),
      stale.failure?.message ?? "the next answer has not come",
      `. It is from ${moment(stale.answeredAt)}.`),
    unready && el("p.notice", el("strong", "The server is not ready: "), unready),
    consul && el("p.notice", el("strong", "The server is on its last known state: "), consul),
    replicaNotice(silent, "did not answer", "Proxies that are connected there show as absent."),
    replicaNotice(behind, "may be behind Consul", "Proxies that are connected there may have an old configuration."));
}

/** @type {(replicas: Replica[], trouble: string, consequence: string) => Child} */
const replicaNotice = (replicas, trouble, consequence) => replicas.length > 0 && el("p.notice",
  el("strong", el("a", { href: href("replicas") }, counted(replicas.length, "replica")), ` ${trouble}: `),
  someOf(replicas.map((replica) => replica.name)),
  `. ${consequence}`);
