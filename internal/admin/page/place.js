// Where the window is scrolled and what has the focus, when the user goes somewhere and when the page changes.

import { subject } from "./route.js";

let shown = subject();
/**
 * Where the user left this history entry. The view may have to load before it is long enough.
 * @type {number | undefined}
 */
let returnTo = history.state?.scroll;

history.scrollRestoration = "manual";
addEventListener("arrive", () => {
  returnTo = history.state?.scroll;
});
for (const type of ["scrollend", "click"]) {
  addEventListener(type, () => {
    if (returnTo === undefined) history.replaceState({ ...history.state, scroll: scrollY }, "");
  });
}
for (const type of ["wheel", "touchmove", "keydown"]) {
  addEventListener(type, () => {
    returnTo = undefined;
  });
}

/**
 * Runs a change of the document, and then puts the user where they expect to be.
 * @type {(change: () => void) => void}
 */
export function keepingPlace(change) {
  const focused = document.activeElement;
  const section = focused?.closest("section");
  change();
  if (shown !== subject()) {
    shown = subject();
    scrollTo(0, 0);
    if (document.activeElement?.id !== "search") focusHeading();
  } else if (focused && !focused.isConnected) {
    // Otherwise the Tab key would start again from the top.
    (section?.isConnected ? section : document.querySelector("main"))?.focus({ preventScroll: true });
  }
  if (returnTo !== undefined && !document.querySelector(".loading")) {
    scrollTo(0, returnTo);
    returnTo = undefined;
  }
}

export function focusHeading() {
  document.querySelector("h1")?.focus({ preventScroll: true });
}
