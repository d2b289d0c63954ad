/**
 * Children become text nodes, never markup, so a name from Consul or Envoy stays text.
 * @template {Element} E
 * @param {E} made
 * @param {Record<string, string | number>} attributes
 * @param {(Node | string)[]} children
 * @returns {E}
 */
function fill(made, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, String(value));
  made.append(...children);
  return made;
}

/** @type {(tag: string, className: string, ...children: (Node | string)[]) => HTMLElement} */
export const html = (tag, className, ...children) => fill(document.createElement(tag), { class: className }, children);

/** @type {(tag: string, attributes: Record<string, string | number>, ...children: (Node | string)[]) => SVGElement} */
export const svg = (tag, attributes, ...children) => fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @type {(id: string) => HTMLElement} */
export const byID = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {(id: string) => HTMLInputElement} */
export const field = (id) => /** @type {HTMLInputElement} */ (byID(id));

/**
 * Reports whether each word of the search is in one of the texts.
 * @type {(...texts: (string | undefined)[]) => boolean}
 */
export const searched = (...texts) => {
  const all = texts.join(" ").toLowerCase();
  return field("search").value.toLowerCase().split(/\s+/).every((word) => all.includes(word));
};
