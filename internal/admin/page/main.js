/** @import {CallMap, Status} from "./api.js" */
import { ask, Forbidden, messageOf } from "./api.js";
import { drawBorder } from "./border.js";
import { byID, field } from "./dom.js";
import { explainCall, explainForm, refreshExplanation } from "./explain.js";
import { drawProblems, drawProxies } from "./lists.js";
import { drawMap } from "./map.js";

const pollEvery = 2000;
/** @type {Status} */
let status = { proxies: [], problems: [] };
/** @type {CallMap} */
let map = { services: [], calls: [] };
let page = 0;

/** @returns {void} */
function drawStatus() {
  const counts = [...Map.groupBy(status.proxies, (p) => p.state)].map(([state, list]) => `${list.length} ${state}`);
  byID("summary").textContent = `Proxies: ${counts.join(", ") || "none"}. Problems: ${status.problems.length}.`;
  page = drawProxies(status.proxies, page);
  drawProblems(status.problems);
  drawBorder(status);
}

/** @returns {Promise<void>} */
async function refresh() {
  let notice;
  try {
    const newStatus = await ask("v1/status", true);
    if (newStatus) {
      status = newStatus;
      drawStatus();
    }
    const newMap = await ask("v1/map", true);
    if (newMap) {
      map = newMap;
      drawMap(map, explainCall);
      byID("names").replaceChildren(...map.services.map((s) => new Option(s.name)));
    }
    await refreshExplanation();
    notice = [status.unready && `The server is not ready: ${status.unready}.`, status.consul && `The server is on its last known state: ${status.consul}`]
      .filter(Boolean).join(" ");
    byID("login").hidden = true;
  } catch (error) {
    notice = error instanceof Forbidden ? messageOf(error) : `What you see may be out of date: ${messageOf(error)}`;
    byID("login").hidden = !(error instanceof Forbidden);
  }
  if (byID("notice").textContent !== notice) byID("notice").textContent = notice;
  byID("notice").hidden = !notice;
}

/** @type {(id: string, type: string, action: () => void) => void} */
const on = (id, type, action) => byID(id).addEventListener(type, (event) => {
  event.preventDefault();
  action();
});

/** @type {(to: number) => void} */
const turn = (to) => { page = drawProxies(status.proxies, to); };

on("previous", "click", () => turn(page - 1));
on("next", "click", () => turn(page + 1));
on("explain", "submit", explainForm);
on("search", "input", () => {
  page = 0;
  drawStatus();
  drawMap(map, explainCall);
});
on("login", "submit", () => {
  // A header cannot hold other characters, and no token has them.
  sessionStorage.setItem("token", field("token").value.trim().replace(/[^!-~]/g, "?"));
  void refresh();
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target instanceof HTMLInputElement || event.target instanceof HTMLTextAreaElement) return;
  event.preventDefault();
  field("search").focus();
});

for (;;) {
  if (!document.hidden) await refresh();
  await new Promise((resolve) => setTimeout(resolve, pollEvery));
}
