// The list of Problems.

/** @import {Child} from "./dom.js" */
/** @import {Group, Grouping, Options} from "./list.js" */
/** @import {Problem} from "./types.js" */
/** @import {Tone, View} from "./widgets.js" */
import { el } from "./dom.js";
import { list } from "./list.js";
import { watchStatus } from "./live.js";
import { badge, fix, loaded, remark, someOf } from "./widgets.js";

/** @type {(problems: Problem[], tone?: Tone) => Grouping<Problem>} */
export function groupingByCode(problems, tone = "bad") {
  const groups = new Map(problems.map(({ code }) => [code, { id: code, label: code, tone }]));
  return { all: [...groups.values()], of: (problem) => /** @type {Group} */ (groups.get(problem.code)) };
}

/** @type {(problems: Problem[], options: Options, tone?: Tone) => Child} */
export const problemList = (problems, options, tone = "bad") => list({
  id: "problems",
  title: "Problems",
  empty: "No Problem is known.",
  items: problems,
  grouping: groupingByCode(problems, tone),
  words: (problem) => [problem.code, problem.subject, problem.cause, problem.fix, ...problem.for ?? []],
  show: (shown) => el("ul.rows", shown.map((problem) => problemRow(problem, tone))),
  ...options,
});

/** @type {(problem: Problem, tone: Tone) => Child} */
const problemRow = (problem, tone) => el("li", { key: JSON.stringify([problem.code, problem.subject, problem.cause]) },
  el("p", badge(tone, problem.code), " ", el("strong", problem.subject), ": ", problem.cause),
  problem.for && remark("For ", someOf(problem.for, problem.count)),
  tone === "bad" && fix(problem.fix));

/** @type {() => View} */
export const problemsView = () => ({
  title: "Problems",
  aside: el("p", "What cannot be honoured in the configuration of the proxies that are connected."),
  body: loaded(watchStatus(), "the Problems", (status) => problemList(status.problems, { size: 25 })),
});
