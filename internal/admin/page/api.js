/** @typedef {{state: string, message?: string}} Sync */
/**
 * @typedef {{id: string, kind?: string, service?: string, node?: string, envoy?: string, peer?: string, state: string,
 *   reason?: string, types?: Record<string, Sync>, wrong: boolean}} Proxy
 */
/** @typedef {{code: string, subject: string, cause: string, fix: string, for: string[], count: number}} Problem */
/** @typedef {{id: string, node: string, datacenter: string, healthy: boolean, reason?: string}} Gateway */
/** @typedef {{name: string, state: string, trusted: boolean, reason?: string, imports: number, exports?: number}} Peering */
/** @typedef {{name: string, result: string, text: string, fix?: string}} Step */
/**
 * @typedef {{unready?: string, consul?: string, proxies: Proxy[], problems: Problem[], gateways?: Gateway[],
 *   peerings?: Peering[], notes?: Step[]}} Status
 */
/** @typedef {{name: string, peer?: string, datacenter?: string, healthy: number, total: number}} Service */
/** @typedef {{source: string, destination: string, state: string, conditional?: boolean, unseen?: boolean}} Call */
/** @typedef {{services: Service[], calls: Call[]}} CallMap */
/** @typedef {{result: string, steps: Step[]}} Explanation */

export class Forbidden extends Error {}

/** @type {Map<string, string>} */
const tags = new Map();

/**
 * With onlyNew, it returns undefined if the answer is the same as last time.
 * @param {string} path
 * @param {boolean} onlyNew
 * @returns {Promise<any>}
 */
export async function ask(path, onlyNew) {
  const response = await fetch(path, {
    headers: { "X-Consul-Token": sessionStorage.getItem("token") ?? "", "If-None-Match": tags.get(path) ?? "" },
    signal: AbortSignal.timeout(30_000),
  });
  if (response.status === 304) return undefined;
  const body = await response.json();
  if (!response.ok) throw new (response.status === 403 ? Forbidden : Error)(body.error);
  if (onlyNew) tags.set(path, response.headers.get("ETag") ?? "");
  return body;
}

/** @type {(error: unknown) => string} */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));
