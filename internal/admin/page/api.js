// Requests to the admin API, with the operator's token.

const patience = 30_000;

/** @typedef {{status: number, message: string}} Failure Its status is 0 if no answer came. */
/** @typedef {{body?: any, tag?: string, failure?: Failure}} Reply It is empty if nothing has changed. */

/** @type {(token: string) => void} */
export function useToken(token) {
  // A header cannot hold other characters, and no token has them.
  sessionStorage.setItem("token", token.trim().replace(/[^!-~]/g, "?"));
}

/** @type {(path: string, tag: string, signal: AbortSignal) => Promise<Reply>} */
export const get = (path, tag, signal) => send(path, signal, { headers: { "If-None-Match": tag } });

/** @type {(path: string, body: object, signal: AbortSignal) => Promise<Reply>} */
export const post = (path, body, signal) => send(path, signal, {
  method: "POST",
  headers: { "Content-Type": "application/json" },
  body: JSON.stringify(body),
});

/** @type {(path: string, signal: AbortSignal, request: RequestInit) => Promise<Reply>} */
async function send(path, signal, request) {
  const timeout = AbortSignal.timeout(patience);
  try {
    return await read(await fetch("v1/" + path, {
      ...request,
      headers: { ...request.headers, "X-Consul-Token": sessionStorage.getItem("token") ?? "" },
      signal: AbortSignal.any([signal, timeout]),
    }));
  } catch {
    const message = timeout.aborted ? "the server did not answer in time" : "the server cannot be reached";
    return { failure: { status: 0, message } };
  }
}

/** @type {(response: Response) => Promise<Reply>} */
async function read(response) {
  const { status } = response;
  if (status === 304) return {};
  // A proxy in between may answer with a page of its own.
  const isJSON = response.headers.get("Content-Type")?.startsWith("application/json");
  const body = isJSON ? await response.json() : undefined;
  if (response.ok && body) return { body, tag: response.headers.get("ETag") ?? "" };
  return { failure: { status, message: body?.error ?? `an unexpected answer, with the HTTP status ${status}` } };
}
