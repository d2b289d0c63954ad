// The steps of an explanation, and notes, which have the same form.

/** @import {Child} from "./dom.js" */
/** @import {Step} from "./types.js" */
/** @import {Tone} from "./widgets.js" */
import { el } from "./dom.js";
import { badge, card, fix } from "./widgets.js";

/** @type {Map<string, Tone>} */
const tones = new Map([
  ["ok", "good"],
  ["warning", "warning"],
  ["broken", "bad"],
]);

/** @type {(result: string) => Tone} */
export const toneOf = (result) => tones.get(result) ?? "unknown";

/** @type {(steps: Step[]) => Child} */
export const stepList = (steps) => el("ol.rows.steps", steps.map((step) => el("li", { key: step.name },
  el("span", badge(toneOf(step.result), step.result)),
  el("span.faint", step.name),
  el("div", el("p", step.text), fix(step.fix)))));

/** @type {(steps: Step[] | undefined) => Child} */
export const notes = (steps = []) => steps.length > 0 && card("notes", "Notes", stepList(steps));
