// The bar above every view.

/** @import {Child} from "./dom.js" */
import { el } from "./dom.js";
import { watchMap, watchStatus } from "./live.js";
import { focusHeading } from "./place.js";
import { go, href, parameter, viewName } from "./route.js";
import { number } from "./text.js";

addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof HTMLInputElement || event.target instanceof HTMLTextAreaElement;
  if (event.key !== "/" || isTyping || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  /** @type {HTMLInputElement} */ (document.getElementById("search")).select();
  document.getElementById("search")?.focus();
});

/** @type {() => Child} */
export function header() {
  const status = watchStatus().body;
  const map = watchMap().body;
  return el("header",
    el("button.skip", { onclick: focusHeading }, "Skip to the content"),
    el("a.brand", { href: "#/" }, "xds"),
    el("nav", { "aria-label": "Views" },
      tab("", "Overview"),
      tab("services", "Services", map?.services.length),
      tab("calls", "Calls", map?.calls.length),
      tab("proxies", "Proxies", status?.proxies.length),
      tab("problems", "Problems", status?.problems.length),
      status?.replicas && tab("replicas", "Replicas", status.replicas.length),
      tab("peers", "Peers"),
      tab("explain", "Explain"),
      tab("plan", "Plan")),
    el("input", {
      id: "search",
      type: "search",
      placeholder: "Search (press /)",
      "aria-label": "Search everything",
      autocomplete: "off",
      value: viewName() === "search" ? parameter("q") : "",
      oninput: (event) => go(href("search", { q: event.target.value }), "search"),
    }));
}

/** @type {(view: string, label: string, count?: number) => Child} */
const tab = (view, label, count) => el("a", { href: href(view), "aria-current": view === viewName() && "page" },
  label,
  count !== undefined && [" ", el("span.count", number(count))]);
