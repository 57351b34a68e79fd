// Making elements. Text is only ever set as text.

export function html(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export function svg(tag, attributes = {}) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

/** Show a message in an element, or hide the element if there is none. */
export function say(element, message = "") {
  if (element.textContent !== message) element.textContent = message;
  element.hidden = !message;
}

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

export const pause = (milliseconds) => new Promise((done) => setTimeout(done, milliseconds));
