// Building elements. A string is only ever added as text.

export const byId = (id) => document.getElementById(id);
export const editorBox = document.querySelector("#editor textarea");

const SVG = ["svg", "path", "rect"];
// Control codes, and the marks that reorder the rest of a line.
const UNSHOWABLE = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
const escaped = (mark) => `\\u${mark.charCodeAt(0).toString(16).padStart(4, "0")}`;

/** Replaces an element's children. Lists are flattened, and what is null or false is left out. */
export function fill(element, ...children) {
  const given = children.flat(Infinity).filter((child) => child != null && child !== false);
  element.replaceChildren(...given.map((child) => (child instanceof Node ? child : `${child}`.replace(UNSHOWABLE, escaped))));
  return element;
}

/** `name` may end in classes, as in `span.pill.error`. An attribute is a listener if it is a function. */
export function tag(name, attributes = {}, ...children) {
  const [kind, ...classes] = name.split(".");
  const element = SVG.includes(kind) ? document.createElementNS("http://www.w3.org/2000/svg", kind) : document.createElement(kind);
  element.classList.add(...classes.filter(Boolean));
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(key, value);
    else if (key.startsWith("--")) element.style.setProperty(key, value);
    else if (value != null) element.setAttribute(key, value);
  }
  return fill(element, children);
}

export const option = (value, words) => tag("option", { value }, words);
