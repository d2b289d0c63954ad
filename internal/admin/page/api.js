/** @typedef {{state: string, message?: string}} Sync */
/**
 * @typedef {{id: string, kind?: string, service?: string, node?: string, envoy?: string, peer?: string, state: string,
 *   reason?: string, types?: Record<string, Sync>, wrong: boolean}} Proxy
 */
/** @typedef {{code: string, subject: string, cause: string, fix: string, for: string[], count: number}} Problem */
/** @typedef {{unready?: string, consul?: string, proxies: Proxy[], problems: Problem[]}} Status */
/** @typedef {{name: string, healthy: number, total: number}} Service */
/** @typedef {{source: string, destination: string, state: string, conditional?: boolean}} Call */
/** @typedef {{services: Service[], calls: Call[]}} CallMap */
/** @typedef {{result: string, steps: {name: string, result: string, text: string, fix?: string}[]}} Explanation */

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
