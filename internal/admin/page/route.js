// Where the user is, as in #/service?name=web. It is all after the #, so the page also works under a path prefix.

import { redraw } from "./dom.js";

/** @typedef {Record<string, string | undefined>} Parameters An empty one is left out. */

let current = parse(location.hash);

addEventListener("popstate", () => {
  current = parse(location.hash);
  arrive();
});

/** @type {(hash: string) => {view: string, query: URLSearchParams}} */
function parse(hash) {
  const [view, ...query] = hash.replace(/^#\/?/, "").split("?");
  return { view, query: new URLSearchParams(query.join("?")) };
}

function arrive() {
  dispatchEvent(new Event("arrive"));
  redraw();
}

export const viewName = () => current.view;

/** @type {(name: string) => string} */
export const parameter = (name) => current.query.get(name) ?? "";

/** Tells apart the views, and the services or proxies that one view can show. */
export const subject = () => href(current.view, {
  name: parameter("name"),
  id: parameter("id"),
  node: parameter("node"),
});

/** @type {(view: string, parameters?: Parameters) => string} */
export function href(view, parameters = {}) {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(parameters)) {
    if (value) query.set(name, value);
  }
  return query.size > 0 ? `#/${view}?${query}` : `#/${view}`;
}

/**
 * Returns this view's URL with some parameters changed.
 * @type {(changes: Parameters) => string}
 */
export const hrefWith = (changes) => href(current.view, { ...Object.fromEntries(current.query), ...changes });

/**
 * Goes to a URL. Steps in a row with the same cause, such as the keys typed in one field, share a history entry.
 * @type {(to: string, cause?: string) => void}
 */
export function go(to, cause) {
  if (to === location.hash || (cause && history.state?.cause === cause)) {
    history.replaceState({ cause }, "", to);
  } else {
    history.pushState({ cause }, "", to);
  }
  current = parse(to);
  arrive();
}
