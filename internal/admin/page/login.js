// Stands in for every view until the server accepts a token.

/** @import {View} from "./widgets.js" */
import { useToken } from "./api.js";
import { el, redraw } from "./dom.js";
import { forgetAnswers } from "./live.js";

/** @type {(refusal: string) => View} */
export const loginView = (refusal) => ({
  title: "This server needs a token",
  body: el("form.card.fields", { id: "login", onsubmit: submit },
    el("p.error.full", { role: "alert" }, refusal),
    el("label", "ACL token with operator:read",
      el("input", { id: "token", type: "password", autocomplete: "off", required: true })),
    el("button.primary", "Use it in this tab")),
});

/** @type {(event: Event) => void} */
function submit(event) {
  event.preventDefault();
  useToken(/** @type {HTMLInputElement} */ (document.getElementById("token")).value);
  forgetAnswers();
  redraw();
}
