// The answer to "can this service call that one?". It follows the mesh.

/** @import {Child} from "./dom.js" */
/** @import {Explanation} from "./types.js" */
/** @import {Tone} from "./widgets.js" */
import { el } from "./dom.js";
import { findService } from "./graph.js";
import { watch } from "./live.js";
import { stepList } from "./steps.js";
import { lines } from "./text.js";
import { loaded, name } from "./widgets.js";

/** @typedef {Record<"source" | "destination" | "method" | "path" | "headers", string>} Question */

/** @type {(question: Question, actions?: Child) => Child} */
export function explanation(question, actions) {
  const { headers, ...call } = question;
  const answer = watch("explain", [...Object.entries(call), ...lines(headers).map((line) => ["header", line])]);
  const request = `${call.method} ${call.path}`.trim();
  return el("section.card", { id: "explanation", key: "explanation", tabindex: -1 },
    el("div.list-head",
      el("h2", name(call.source), " → ", name(call.destination), request && el("span.plain-text", ` ${request}`)),
      el("div.actions", actions)),
    el("div", { "aria-live": "polite" }, loaded(answer, "the explanation", (body) => [
      verdict(body, question),
      stepList(body.steps),
    ])));
}

/** @type {(answer: Explanation, question: Question) => Child} */
function verdict(answer, question) {
  const [tone, text] = judge(answer, question);
  const where = answer.peer && [" The destination is in the peer ", name(answer.peer), "."];
  return el(`p.verdict.signed.${tone}`, text, where);
}

/** @type {(answer: Explanation, question: Question) => [Tone, string]} */
function judge({ result, source, destination }, { method, path, headers }) {
  // An explanation follows one request, which does not stand for a call whose requests fare differently.
  const call = findService(source)?.outgoing.find((other) => other.destination === destination);
  const isMixed = call?.state === "allowed" && call.conditional;
  if (result === "broken") return ["bad", isMixed ? "This request fails. Others may pass." : "This call fails."];
  if (result !== "ok") return ["unknown", "This server cannot tell."];
  if (!isMixed) return ["good", "Nothing in the mesh stands in the way."];
  if (method || path || headers) return ["good", "Nothing in the mesh stands in the way of this request."];
  return ["warning", "Only some requests pass. The one that is followed here does."];
}
