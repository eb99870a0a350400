// Building elements. Strings only ever become text nodes and attribute values, never markup.

/** `h("a.button", { href, onclick }, ...children)`. Absent attributes and children are skipped. */
export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else setAttribute(element, name, value);
  }
  element.append(...present(children));
  return element;
}

export function setAttribute(element, name, value) {
  if (value === false || value == null) element.removeAttribute(name);
  else element.setAttribute(name, value === true ? "" : value);
}

// These would let a text show its digits in another order than they have.
const DIRECTION_MARKS = /[\u202a-\u202e\u2066-\u2069]/g;

const spelledOut = (mark) => `\\u${mark.charCodeAt(0).toString(16)}`;

function present(children) {
  return children
    .flat(Infinity)
    .filter((child) => child != null && child !== false && child !== "")
    .map((child) =>
      typeof child === "string" ? child.replace(DIRECTION_MARKS, spelledOut) : child,
    );
}

/** Tell its form of a change that was not typed, so that the draft has it too. */
export function noteInput(element) {
  element.dispatchEvent(new Event("input", { bubbles: true }));
}

export const isTouchScreen = () => matchMedia("(pointer: coarse)").matches;

export function isInSight(element) {
  const { top, bottom, height } = element.getBoundingClientRect();
  const view = (element.closest("dialog, main") ?? document.body).getBoundingClientRect();
  return height > 0 && bottom > view.top && top < view.bottom;
}

/** Scroll it into sight. The document gets a `jump` event if that has moved anything. */
export function reveal(element) {
  const before = element.getBoundingClientRect().top;
  element.scrollIntoView({ block: "nearest" });
  if (element.getBoundingClientRect().top !== before) document.dispatchEvent(new Event("jump"));
}

export function moveFocusTo(element) {
  element?.focus({ preventScroll: true });
  if (element) reveal(element);
}

const shown = new WeakMap();

/** Fill `element` from `render`, unless it shows `state` already: focus and selection survive. */
export function update(element, state, render = () => state) {
  const signature = JSON.stringify([state]);
  if (shown.get(element) === signature) return;
  shown.set(element, signature);
  element.replaceChildren(...present([render()]));
}

/** Give `parent` one child for each key, in order, reusing those that it has. Returns them. */
export function reconcile(parent, keys, create) {
  const known = new Map(Array.from(parent.children, (child) => [child.dataset.key, child]));
  const children = keys.map((key) => {
    const child = known.get(String(key)) ?? create(key);
    child.dataset.key = key;
    known.delete(String(key));
    return child;
  });
  for (const child of known.values()) child.remove();
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
  return children;
}

/** Give `parent` these elements. Equal ones that it has stay, and so does a selection. */
export function patch(parent, ...elements) {
  const wanted = present(elements);
  wanted.forEach((element, index) => {
    const old = parent.children[index];
    if (!old) parent.append(element);
    else if (!old.isEqualNode(element)) old.replaceWith(element);
  });
  while (parent.children.length > wanted.length) parent.lastElementChild.remove();
}
