// Details that are in the document only while they are open, since they can be long.

/** @import {Child} from "./dom.js" */
import { el, redraw } from "./dom.js";

/** @type {Set<string>} */
const opened = new Set();

/** @type {(key: string, summary: Child, contents: () => Child) => Child} */
export function disclosure(key, summary, contents) {
  const open = opened.has(key);
  /** @type {(event: ToggleEvent) => void} */
  const ontoggle = (event) => {
    if (event.newState === "open") {
      opened.add(key);
    } else {
      opened.delete(key);
    }
    redraw();
  };
  return el("details", { key, open, ontoggle }, el("summary", summary), open && contents());
}
