// The form that asks what a change would do. Its answer goes as soon as the form is edited.

/** @import {Attributes, Child} from "./dom.js" */
/** @import {Answer} from "./live.js" */
/** @import {Plan} from "./types.js" */
/** @import {View} from "./widgets.js" */
import { post } from "./api.js";
import { el, redraw } from "./dom.js";
import { draft, readFiles, saveDraft } from "./plan-draft.js";
import { planResult } from "./plan-result.js";
import { go, href } from "./route.js";
import { lines } from "./text.js";
import { name } from "./widgets.js";

/** @typedef {Answer<Plan> & {madeAt: number, dropped: AbortController}} Attempt */

/**
 * The plan of the form as it stands.
 * @type {Attempt | undefined}
 */
let attempt;
let wasEdited = false;

const example = `Kind     = "service-defaults"
Name     = "api"
Protocol = "http"`;

/** @type {() => View} */
export const planView = () => ({
  title: "Plan a change",
  aside: el("p", "Shows what config entries and registrations would do to the mesh. Nothing is written."),
  body: [form(), el("div.stack", { id: "plan" }, outcome())],
});

/** @type {() => Child} */
const form = () => el("form.card.fields", { onsubmit: submit },
  el("label.full", "A config entry or a registration, in HCL or JSON",
    field("textarea.code", "text", { rows: 9, placeholder: example })),
  el("div.full.files", fileChooser(), draft.files.map(chosenFile)),
  el("label", "Delete, one a line", field("textarea.code", "deletions", { rows: 2, placeholder: "KIND/NAME" })),
  el("label", "The node of the registrations", field("input", "node", {})),
  el("div.full.actions",
    el("button.primary", { id: "make-plan" }, "Plan"),
    el("label.check",
      el("input", {
        id: "diff",
        type: "checkbox",
        checked: draft.diff,
        onchange: (event) => edit({ diff: event.target.checked }),
      }),
      "Show how Envoy's configuration would change")));

/** @type {(tag: string, id: "text" | "deletions" | "node", attributes: Attributes) => Child} */
const field = (tag, id, attributes) => el(tag, {
  ...attributes,
  id,
  autocapitalize: "off",
  spellcheck: "false",
  value: draft[id],
  oninput: (event) => edit({ [id]: event.target.value }),
});

/**
 * The browser's own field is hidden, since it would forget the earlier files at each choice.
 * @type {() => Child}
 */
const fileChooser = () => [
  el("input", { id: "files", type: "file", multiple: true, hidden: true, onchange: (event) => addFiles(event.target) }),
  el("button", { type: "button", onclick: () => document.getElementById("files")?.click() }, "Add files…"),
];

/** @type {(input: HTMLInputElement) => void} */
function addFiles(input) {
  const added = [...input.files ?? []];
  input.value = "";
  const kept = draft.files.filter((file) => !added.some((other) => isSame(file, other)));
  edit({ files: [...kept, ...added] });
}

/**
 * The name is not enough, since two folders may each have a file of that name.
 * @type {(a: File, b: File) => boolean}
 */
const isSame = (a, b) => a.name === b.name && a.size === b.size && a.lastModified === b.lastModified;

/** @type {(file: File) => Child} */
const chosenFile = (file) => el("span.file", { key: file.name },
  name(file.name),
  el("button", {
    type: "button",
    "aria-label": `Remove ${file.name}`,
    onclick: () => edit({ files: draft.files.filter((other) => other !== file) }),
  }, "×"));

/** @type {(changes: Partial<typeof draft>) => void} */
function edit(changes) {
  saveDraft(changes);
  wasEdited ||= attempt !== undefined;
  attempt?.dropped.abort();
  attempt = undefined;
  redraw();
}

/** @type {(event: Event) => Promise<void>} */
async function submit(event) {
  event.preventDefault();
  attempt?.dropped.abort();
  /** @type {Attempt} */
  const mine = { madeAt: Date.now(), dropped: new AbortController() };
  attempt = mine;
  // The filters and pages of the last plan's lists would hide part of this one.
  go(href("plan"));
  Object.assign(mine, await ask(mine.dropped.signal));
  redraw();
}

/** @type {(signal: AbortSignal) => Promise<Answer<Plan>>} */
async function ask(signal) {
  const request = { delete: lines(draft.deletions), node: draft.node.trim(), diff: draft.diff };
  try {
    const files = await readFiles();
    if (files.length + request.delete.length === 0) throw new Error("paste an entry, add a file or name a deletion");
    return await post("plan", { ...request, files }, signal);
  } catch (error) {
    return { failure: { status: 0, message: /** @type {Error} */ (error).message } };
  }
}

/** @type {() => Child} */
function outcome() {
  if (!attempt) return wasEdited && el("p.card.empty", "The form has changed. Choose Plan to see what it would do.");
  if (attempt.body) return planResult(attempt.body, attempt.madeAt);
  if (!attempt.failure) return el("p.loading", { role: "status" }, "Planning…");
  return el("div.error", { role: "alert" }, el("strong", "No plan was made."), el("pre", attempt.failure.message));
}
