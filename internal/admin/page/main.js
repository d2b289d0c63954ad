// Draws the view that the URL names, whenever anything has changed.

/** @import {View} from "./widgets.js" */
import { borderView } from "./border.js";
import { callsView } from "./calls.js";
import { el } from "./dom.js";
import { explainView } from "./explain.js";
import { header } from "./header.js";
import { dropUnwatched, watchStatus } from "./live.js";
import { loginView } from "./login.js";
import { isInDoubt, notices } from "./notices.js";
import { overviewView } from "./overview.js";
import { patch } from "./patch.js";
import { keepingPlace } from "./place.js";
import { planView } from "./plan.js";
import { problemsView } from "./problems.js";
import { proxiesView } from "./proxies.js";
import { proxyView } from "./proxy.js";
import { replicasView } from "./replicas.js";
import { subject, viewName } from "./route.js";
import { searchView } from "./search.js";
import { serviceView } from "./service.js";
import { servicesView } from "./services.js";
import { visible } from "./text.js";

/** @type {Map<string, () => View>} */
const views = new Map([
  ["", overviewView],
  ["search", searchView],
  ["services", servicesView],
  ["service", serviceView],
  ["calls", callsView],
  ["proxies", proxiesView],
  ["proxy", proxyView],
  ["problems", problemsView],
  ["replicas", replicasView],
  ["peers", borderView],
  ["explain", explainView],
  ["plan", planView],
]);

/** @type {() => View} */
function chooseView() {
  const { failure } = watchStatus();
  if (failure?.status === 403) return loginView(failure.message);
  return views.get(viewName())?.() ?? { title: "No such view", body: el("a", { href: "#/" }, "Go to the overview") };
}

function draw() {
  const view = chooseView();
  document.title = visible(`${view.title} · xds`);
  const page = [
    header(),
    notices(),
    el(isInDoubt() ? "main.in-doubt" : "main", { key: subject(), tabindex: -1 },
      el("div.heading",
        view.kind && el("p.kind", view.kind),
        el("h1", { tabindex: -1 }, el("bdi", view.title)),
        view.aside),
      view.body),
  ];
  dropUnwatched();
  keepingPlace(() => patch(/** @type {Element} */ (document.getElementById("page")), page));
}

addEventListener("redraw", draw);
draw();
