// The form that asks about a call. The question that was asked is in the URL.

/** @import {Attributes, Child} from "./dom.js" */
/** @import {Question} from "./explanation.js" */
/** @import {View} from "./widgets.js" */
import { el, redraw } from "./dom.js";
import { explanation } from "./explanation.js";
import { matching } from "./list.js";
import { watchMap } from "./live.js";
import { go, href, parameter } from "./route.js";

/**
 * What has been typed since the last question.
 * @type {Partial<Question>}
 */
let edits = {};

addEventListener("arrive", () => {
  edits = {};
});

/** @type {() => Question} */
const asked = () => ({
  source: parameter("source"),
  destination: parameter("destination"),
  method: parameter("method"),
  path: parameter("path"),
  headers: parameter("headers"),
});

/** @type {() => Question} */
const typed = () => ({ ...asked(), ...edits });

/** @type {() => View} */
export const explainView = () => ({
  title: "Explain a call",
  aside: el("p", "Follows a call from the caller's proxy to the app that it calls. No traffic is sent."),
  body: [form(), answer()],
});

/** @type {() => Child} */
const form = () => el("form.card.fields", { onsubmit: submit },
  el("label", "Source", field("input", "source", { list: "source-names", required: true })),
  el("label", "Destination", field("input", "destination", {
    list: "destination-names",
    placeholder: "api or api.virtual.PEER.consul",
    required: true,
  })),
  el("label.short", "Method", field("input", "method", { placeholder: "GET" })),
  el("label", "Path", field("input", "path", { placeholder: "/" })),
  el("label.full", "Headers, one a line", field("textarea", "headers", { rows: 2, placeholder: "Name: value" })),
  el("button.primary", "Explain"),
  suggestions("source"),
  suggestions("destination"));

/** @type {(tag: string, id: keyof Question, attributes: Attributes) => Child} */
const field = (tag, id, attributes) => el(tag, {
  ...attributes,
  id,
  autocomplete: "off",
  autocapitalize: "off",
  spellcheck: "false",
  value: typed()[id],
  oninput(event) {
    edits[id] = event.target.value;
    redraw();
  },
});

/** @type {(id: keyof Question) => Child} */
function suggestions(id) {
  const services = matching(watchMap().body?.services ?? [], typed()[id], (service) => [service.name]);
  return el("datalist", { id: `${id}-names` }, services.slice(0, 20).map(({ name }) => el("option", { value: name })));
}

/** @type {(event: Event) => void} */
function submit(event) {
  event.preventDefault();
  go(href("explain", typed()));
}

/** @type {() => Child} */
function answer() {
  const question = asked();
  if (!question.source || !question.destination) return undefined;
  if (href("explain", question) === href("explain", typed())) return explanation(question);
  return el("p.card.empty", { id: "edited" }, "The question has changed. Choose Explain to ask it.");
}
