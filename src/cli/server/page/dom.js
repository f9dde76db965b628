// DOM helpers. Every string becomes a text node or an attribute's value, never markup.

const SVG_TAGS = new Set(["svg", "path", "polyline", "circle", "text"]);

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

export function h(tag, attributes, ...children) {
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  for (const child of present(children)) element.append(child);
  return element;
}

// Updates only the nodes that differ, so that focus, typed text and a click in progress survive a redraw.
export function patch(parent, ...children) {
  const wanted = present(children);
  const nameOf = (node) => `${node.nodeName} ${node.dataset?.key}`;
  wanted.forEach((node, at) => {
    let old = parent.childNodes[at];
    while (old && nameOf(old) !== nameOf(node)) old = old.nextSibling;
    if (!old) return parent.insertBefore(node, parent.childNodes[at] ?? null);
    while (parent.childNodes[at] !== old) parent.childNodes[at].remove();
    if (old.isEqualNode(node)) return;
    if (old.nodeType === Node.TEXT_NODE) return old.replaceWith(node);
    for (const name of old.getAttributeNames()) {
      if (name !== "open" && !node.hasAttribute(name)) old.removeAttribute(name);
    }
    for (const { name, value } of node.attributes) old.setAttribute(name, value);
    patch(old, [...node.childNodes]);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

// Events are delegated: since nodes get patched, they name an action and have no listeners of their own.
export function onAction(parent, actions, signal) {
  const act = (event) => {
    const element = event.target.closest(event.type === "submit" ? "form" : "button[data-action]");
    const action = actions[element?.dataset.action];
    if (!action) return;
    event.preventDefault();
    action(element);
  };
  for (const type of ["click", "submit"]) parent.addEventListener(type, act, { signal });
}

export const button = (action, attributes, ...children) =>
  h("button", { type: "button", "data-action": action, ...attributes }, children);

export const problem = (message) => message && h("p", { class: "problem", role: "alert", dir: "auto" }, message);

export const pluralize = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
