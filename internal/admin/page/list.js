// A list that is filtered and shown a page at a time, so that the document stays small.
// Its state is in the URL, in the parameters ID.q, ID.only and ID.page.

/** @import {Child} from "./dom.js" */
/** @import {Tone} from "./widgets.js" */
import { el } from "./dom.js";
import { pageOf, pager } from "./pager.js";
import { go, hrefWith, parameter } from "./route.js";
import { number, visible } from "./text.js";

// A shorter list needs no filter.
const filterFrom = 6;

/** @typedef {{id: string, label: string, tone: Tone}} Group */

/**
 * Sorts items into groups. Lists and the overview's counts share it, so they agree.
 * @template T
 * @typedef {{all: Group[], of: (item: T) => Group}} Grouping The worst group comes first.
 */

/**
 * @typedef {object} Options What a view may say of a list that it shows.
 * @property {string} [id]
 * @property {string} [title]
 * @property {string} [empty] What to say if there are no items at all.
 * @property {number} [size] The items on a page.
 * @property {string} [search] Takes the place of the list's own filter.
 * @property {Child} [footer]
 */

/**
 * @template T
 * @typedef {object} Contents
 * @property {string} id
 * @property {string} title
 * @property {string} empty
 * @property {T[]} items
 * @property {(item: T) => (string | undefined)[]} words What a filter looks at.
 * @property {(items: T[]) => Child} show
 * @property {Grouping<T>} [grouping]
 */

/**
 * @template T
 * @param {Options & Contents<T>} spec
 * @returns {Child}
 */
export function list(spec) {
  const { id, items, grouping } = spec;
  const query = spec.search ?? parameter(`${id}.q`);
  const only = parameter(`${id}.only`);
  const groups = grouping ? grouped(items, grouping) : [];
  const candidates = grouping
    ? groups.filter(({ group }) => !only || group.id === only).flatMap(({ members }) => members)
    : items;
  const found = matching(candidates, query, (item) => [...spec.words(item), grouping?.of(item).label]);
  const page = pageOf(id, found, spec.size ?? 10);
  const isFiltered = Boolean(query.trim() || only);
  const hasFilter = spec.search === undefined && (items.length >= filterFrom || Boolean(query || only));
  const tally = isFiltered ? `${number(found.length)} of ${number(items.length)} match` : number(items.length);

  return el("section.card.list", { id, key: id, tabindex: -1 },
    el("div.list-head",
      el("h2", spec.title, " ", el("span.count", { role: "status" }, tally)),
      hasFilter && el("div.filter", filterField(id, spec.title, query), chips(id, groups, only)),
      pager(page)),
    el("div.list-body",
      found.length > 0 && spec.show(page.items),
      items.length === 0 && el("p.empty", spec.empty),
      items.length > 0 && found.length === 0 && el("p.unmatched", `${tally}.`)),
    el("div.list-foot", spec.footer, page.items.length > 15 && pager(page)));
}

/**
 * @template T
 * @param {T[]} items
 * @param {Grouping<T>} grouping
 * @returns {{group: Group, members: T[]}[]}
 */
export function grouped(items, grouping) {
  const byGroup = Map.groupBy(items, grouping.of);
  return grouping.all.map((group) => ({ group, members: byGroup.get(group) ?? [] }));
}

/**
 * Returns the items that have each word of the query.
 * @template T
 * @param {T[]} items
 * @param {string} query
 * @param {(item: T) => (string | undefined)[]} wordsOf
 * @returns {T[]}
 */
export function matching(items, query, wordsOf) {
  const wanted = visible(query).toLowerCase().split(/\s+/).filter(Boolean);
  if (wanted.length === 0) return items;
  return items.filter((item) => {
    const text = visible(wordsOf(item).join(" ")).toLowerCase();
    return wanted.every((word) => text.includes(word));
  });
}

/** @type {(id: string, title: string, query: string) => Child} */
const filterField = (id, title, query) => el("input", {
  type: "search",
  placeholder: "Filter",
  "aria-label": `Filter: ${title}`,
  autocomplete: "off",
  value: query,
  oninput: (event) => go(hrefWith({ [`${id}.q`]: event.target.value, [`${id}.page`]: "" }), id),
});

/** @type {(id: string, groups: {group: Group, members: unknown[]}[], only: string) => Child} */
function chips(id, groups, only) {
  const offered = groups.filter(({ group, members }) => members.length > 0 || group.id === only);
  /** @type {(group: Group | undefined, label: string) => Child} */
  const chip = (group, label) => el(group ? `a.chip.signed.${group.tone}` : "a.chip", {
    key: group?.id,
    href: hrefWith({ [`${id}.only`]: group?.id, [`${id}.page`]: "" }),
    "aria-current": (group?.id ?? "") === only && "true",
  }, label);
  return (offered.length > 1 || only) && [
    chip(undefined, "all"),
    offered.map(({ group, members }) => chip(group, `${number(members.length)} ${group.label}`)),
  ];
}
