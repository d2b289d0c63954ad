// What a change would do.

/** @import {Child} from "./dom.js" */
/** @import {Group, Grouping} from "./list.js" */
/** @import {CallChange, Edit, Plan, Share, Shift} from "./types.js" */
import { el } from "./dom.js";
import { serviceLink } from "./graph.js";
import { list } from "./list.js";
import { changedProxyList } from "./plan-proxies.js";
import { problemList } from "./problems.js";
import { notes, toneOf } from "./steps.js";
import { table } from "./table.js";
import { fromNow, moment, number } from "./text.js";
import { groupBadge, name, remark, someOf } from "./widgets.js";

/** @type {(plan: Plan, madeAt: number) => Child} */
export const planResult = (plan, madeAt) => [
  el("div.card",
    el(`p.verdict.signed.${toneOf(plan.result)}`, { role: "status" }, plan.summary),
    remark(`Made on ${moment(madeAt)}, `, fromNow(madeAt), ". It does not follow the mesh: plan again to renew it.")),
  notes(plan.notes),
  editList(plan.edits),
  plan.calls.length > 0 && callChangeList(plan.calls),
  plan.new_problems.length > 0 && problemList(plan.new_problems, { id: "new", title: "Problems that would appear" }),
  plan.shifts.length > 0 && shiftList(plan.shifts),
  plan.solved_problems.length > 0 &&
    problemList(plan.solved_problems, { id: "solved", title: "Problems that would go" }, "plain"),
  plan.proxies.length > 0 && changedProxyList(plan, madeAt),
];

/**
 * Groups by a field that holds a group's ID. The last group takes the rest.
 * @template T
 * @param {(item: T) => string} idOf
 * @param {Group[]} all
 * @returns {Grouping<T>}
 */
const groupingBy = (idOf, all) => ({
  all,
  of: (item) => all.find((group) => group.id === idOf(item)) ?? all[all.length - 1],
});

const editGrouping = groupingBy((/** @type {Edit} */ edit) => edit.effect, [
  { id: "refused", label: "refused", tone: "bad" },
  { id: "delete", label: "deleted", tone: "plain" },
  { id: "create", label: "created", tone: "plain" },
  { id: "update", label: "updated", tone: "plain" },
  { id: "unchanged", label: "unchanged", tone: "plain" },
]);

/** @type {(edits: Edit[]) => Child} */
const editList = (edits) => list({
  id: "edits",
  title: "Edits",
  empty: "The files hold no entry or registration.",
  items: edits,
  grouping: editGrouping,
  words: (edit) => [edit.kind, edit.name, edit.file, edit.refusal],
  show: (shown) => table(shown, (edit) => [edit.kind, edit.name], [
    { title: "Would be", width: "medium", cell: (edit) => groupBadge(editGrouping.of(edit)) },
    { title: "What", cell: (edit) => [`${edit.kind}/`, name(edit.name)] },
    { title: "From", cell: (edit) => [edit.file, edit.line].filter(Boolean).join(":") },
    { title: "Details", width: "huge", cell: (edit) => [edit.refusal, edit.notes?.map((note) => remark(note))] },
  ]),
});

const changeGrouping = groupingBy((/** @type {CallChange} */ call) => call.change, [
  { id: "stops", label: "would stop", tone: "bad" },
  { id: "still_fails", label: "would still fail", tone: "warning" },
  { id: "starts", label: "would start", tone: "good" },
  { id: "changes", label: "would change", tone: "unknown" },
]);

/** @type {(calls: CallChange[]) => Child} */
const callChangeList = (calls) => list({
  id: "calls",
  title: "Calls",
  empty: "No call would change.",
  items: calls,
  grouping: changeGrouping,
  words: (call) => [call.source, call.destination, call.request, call.reason],
  show: (shown) => table(shown, (call) => [call.source, call.destination, call.request], [
    { title: "Change", width: "ample", cell: changeCell },
    { title: "From", cell: (call) => serviceLink(call.source) },
    { title: "To", cell: (call) => serviceLink(call.destination) },
    { title: "Why", width: "huge", cell: (call) => [call.reason, !call.mapped && remark("It is not on the map.")] },
  ]),
});

/** @type {(call: CallChange) => Child} */
const changeCell = (call) => [groupBadge(changeGrouping.of(call)), call.request && remark("for ", call.request)];

/** @type {(shifts: Shift[]) => Child} */
const shiftList = (shifts) => list({
  id: "shifts",
  title: "Traffic that would shift",
  empty: "No traffic would shift.",
  items: shifts,
  words: (shift) => [shift.service, shift.request, ...shift.callers],
  show: (shown) => table(shown, (shift) => [shift.service, shift.request], [
    { title: "To", cell: (shift) => [serviceLink(shift.service), shift.request && remark("for ", shift.request)] },
    { title: "From", cell: (shift) => someOf(shift.callers) },
    { title: "Before", cell: (shift) => shares(shift.before) },
    { title: "After", cell: (shift) => shares(shift.after) },
  ]),
});

/** @type {(all: Share[]) => Child} */
const shares = (all) => all.map(({ percent, target }) => el("p", el("strong", `${number(percent)}% `), name(target)));
