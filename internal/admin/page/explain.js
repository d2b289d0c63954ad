/** @import {Call, Explanation} from "./api.js" */
import { ask, messageOf } from "./api.js";
import { byID, field, html } from "./dom.js";

/** @type {Record<string, string>} */
const verdicts = { ok: "Nothing in the mesh stands in the way.", broken: "This call fails.", unknown: "This server cannot tell." };
let question = "";
let shown = "";

/**
 * Asks the last question again, so that its answer follows the mesh.
 * @returns {Promise<void>}
 */
export async function refreshExplanation() {
  const asked = question;
  if (!asked) return;
  /** @type {Explanation | string} */
  const answer = await ask(asked, false).catch(messageOf);
  if (asked !== question || JSON.stringify(answer) === shown) return;
  shown = JSON.stringify(answer);
  if (typeof answer === "string") return byID("explanation").replaceChildren(html("p", "unknown", answer));
  const rows = answer.steps.map((step) => html("tr", "",
    html("td", step.result, step.result), html("td", "faint", step.name), html("td", "", step.text, step.fix ? html("code", "", step.fix) : "")));
  byID("explanation").replaceChildren(html("table", "", ...rows), html("p", answer.result, verdicts[answer.result]));
}

/** @returns {void} */
export function explainForm() {
  const query = new URLSearchParams(["source", "destination", "method", "path"].map((name) => [name, field(name).value]));
  for (const line of field("headers").value.split("\n")) query.append("header", line);
  question = "v1/explain?" + query;
  void refreshExplanation();
}

/** @type {(call: Call) => void} */
export function explainCall(call) {
  field("source").value = call.source;
  field("destination").value = call.destination;
  explainForm();
}
