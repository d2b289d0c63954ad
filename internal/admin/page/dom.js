// A view describes what it shows as a tree of Tags. patch.js makes the document match.

/** @typedef {Tag | string | number | false | undefined | Children} Child False and undefined show nothing. */
/** @typedef {{[index: number]: Child, length: number}} Children An array, as JSDoc lets a type refer to itself. */

/**
 * "key" tells an element from its siblings across updates, "on…" is a listener, and the rest are HTML's attributes.
 * @typedef {Record<string, string | number | boolean | undefined | ((event: any) => void)>} Attributes
 */

export class Tag {
  /**
   * @param {string} name
   * @param {Attributes} attributes
   * @param {Child[]} children
   */
  constructor(name, attributes, children) {
    this.name = name;
    this.attributes = attributes;
    this.children = children;
  }
}

/**
 * Describes an element, as in el("a.button", { href }, "Next"). Strings become text, never markup.
 * @param {string} selector A tag's name, and its classes after dots.
 * @param {Attributes | Child} [first]
 * @param {Child[]} rest
 * @returns {Tag}
 */
export function el(selector, first, ...rest) {
  const [name, ...classes] = selector.split(".");
  const own = { class: classes.join(" ") || undefined };
  if (typeof first !== "object" || first instanceof Tag || Array.isArray(first)) {
    return new Tag(name, own, [first, ...rest]);
  }
  return new Tag(name, { ...own, .../** @type {Attributes} */ (first) }, rest);
}

/** Has the page drawn again, at once. Whoever changes what a view reads calls it. */
export function redraw() {
  dispatchEvent(new Event("redraw"));
}
