// DOM helpers. Content is added as text nodes, never parsed as HTML, which prevents injection.

export const getById = (id) => document.getElementById(id);

export function createElement(tag, { style = {}, ...properties }, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const [name, value] of Object.entries(style)) node.style.setProperty(name, value);
  node.append(...children);
  return node;
}

/** Hides the element if `text` is empty. */
export function setText(id, text) {
  Object.assign(getById(id), { hidden: !text, textContent: text });
}

export function formatTime(time_s) {
  const tenths = Math.round(10 * time_s);
  return `${Math.floor(tenths / 600)}:${((tenths % 600) / 10).toFixed(1).padStart(4, "0")}`;
}

export const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;

export const formatCount = (count, noun) =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
