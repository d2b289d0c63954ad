// Changes only what differs, so that an update leaves focus, selection, scrolling and typed text alone.

/** @import {Attributes, Child} from "./dom.js" */
import { Tag } from "./dom.js";
import { visible } from "./text.js";

/** @type {WeakMap<Node, Map<string, ChildNode>>} */
const childrenOf = new WeakMap();
/** @type {WeakMap<Node, Attributes>} */
const attributesOf = new WeakMap();

/**
 * Makes an element's children match their description.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function patch(parent, children) {
  const before = childrenOf.get(parent) ?? new Map();
  /** @type {Map<string, ChildNode>} */
  const after = new Map();
  for (const [key, child] of byKey(children)) {
    after.set(key, child instanceof Tag ? patchElement(before.get(key), child) : patchText(before.get(key), child));
  }
  for (const [key, node] of before) {
    if (!after.has(key)) node.remove();
  }
  arrange(parent, after.values());
  childrenOf.set(parent, after);
}

/**
 * A child with no key goes by its place. What is left out keeps its place too, so that it shifts no other.
 * @param {Child[]} children
 * @param {string} place
 * @param {Map<string, Tag | string>} found
 */
function byKey(children, place = "", found = new Map()) {
  children.forEach((child, index) => {
    const here = `${place}/${index}`;
    if (Array.isArray(child)) {
      byKey(child, here, found);
    } else if (child instanceof Tag) {
      const key = `${child.name} ${child.attributes.key ?? here}`;
      found.set(found.has(key) ? key + here : key, child);
    } else if (child || child === 0) {
      found.set(here, String(child));
    }
  });
  return found;
}

/** @type {(old: Text | undefined, text: string) => Text} */
function patchText(old, text) {
  const node = old ?? new Text();
  const shown = visible(text);
  if (node.data !== shown) node.data = shown;
  return node;
}

/** @type {(old: Element | undefined, tag: Tag) => Element} */
function patchElement(old, tag) {
  const element = old ?? document.createElement(tag.name);
  const before = attributesOf.get(element) ?? {};
  for (const name of Object.keys({ ...before, ...tag.attributes })) {
    if (name !== "key" && before[name] !== tag.attributes[name]) setAttribute(element, name, tag.attributes[name]);
  }
  attributesOf.set(element, tag.attributes);
  patch(element, tag.children);
  return element;
}

/** @type {(element: any, name: string, value: Attributes[string]) => void} */
function setAttribute(element, name, value) {
  if (name === "grow") {
    // The content security policy forbids a style attribute, but not this.
    element.style.flexGrow = value;
  } else if (name === "value" || name === "checked" || name.startsWith("on")) {
    if (element[name] !== value) element[name] = value;
  } else if (value === undefined || value === false) {
    element.removeAttribute(name);
  } else {
    element.setAttribute(name, value === true ? "" : visible(String(value)));
  }
}

/**
 * A node that is moved loses focus and selection, so the others move around such a one.
 * @type {(parent: Element, nodes: Iterable<ChildNode>) => void}
 */
function arrange(parent, nodes) {
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next || (next && isInUse(node) && follows(node, next))) {
      next = node.nextSibling;
    } else {
      parent.insertBefore(node, next);
    }
  }
}

/** @type {(node: Node) => boolean} */
const isInUse = (node) => node.contains(document.activeElement) || node.contains(getSelection()?.anchorNode ?? null);

/** @type {(node: Node, other: Node) => boolean} */
const follows = (node, other) => (other.compareDocumentPosition(node) & Node.DOCUMENT_POSITION_FOLLOWING) !== 0;
