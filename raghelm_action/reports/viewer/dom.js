// Element construction. Text only ever becomes a text node, so a model's output is never parsed as HTML.

const getElement = (id) => document.getElementById(id);
const formatNumber = (number) => number.toLocaleString("en");
const capitalize = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const flattenChildren = (children) => children.flat(Infinity).filter(Boolean);

/** `selector` is a tag name with optional classes. An attribute whose value is a function is a listener. */
function createElement(selector, attributes = {}, ...children) {
  const [tagName, ...classNames] = selector.split(".");
  const element = document.createElement(tagName);
  element.classList.add(...classNames.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value != null) element.setAttribute(name, value);
  }
  for (const child of flattenChildren(children)) element.append(child);
  return element;
}

/** A block of user text, which may be in a right-to-left script. */
const createText = (selector, ...children) => createElement(`${selector}.text`, { dir: "auto" }, children);

/** `name` identifies the button across renders. `isPressed` is omitted for a button that is not a toggle. */
function createButton(name, label, onClick, { isPressed, shortcut, className = "" } = {}) {
  return createElement(
    `button.${className}`,
    { "data-name": name, "aria-pressed": isPressed, "aria-keyshortcuts": shortcut, click: onClick },
    label,
    shortcut && createElement("kbd", { "aria-hidden": true }, shortcut),
  );
}

/** Replace the children of `parent`. If one had the focus, its replacement gets it. */
function renderChildren(parent, ...children) {
  const focusedName = parent.contains(document.activeElement) && document.activeElement.dataset.name;
  parent.replaceChildren(...flattenChildren(children));
  if (focusedName) parent.querySelector(`[data-name="${focusedName}"]`)?.focus({ preventScroll: true });
}
