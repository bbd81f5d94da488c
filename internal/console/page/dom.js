// Elements are built from nodes and text, never from markup, so a name stays text.

export const byId = (id) => document.getElementById(id);

export function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  for (const [key, value] of Object.entries(attributes)) {
    made.setAttribute(key, value);
  }
  made.append(...children);
  return made;
}

// visible escapes the characters that would hide or reorder the text around them.
export const visible = (text) => text.replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);

export const name = (text) => element("bdi", {}, visible(text));
export const prose = (text) => element("bdi", { class: "prose" }, text.trimEnd().replace(/\r?\n/g, "\n").replace(/[^\n\t]+/g, visible));
export const because = (reason) => (reason ? [": ", name(reason)] : []);
export const line = (...children) => element("div", {}, ...children);
export const tinted = (tone, ...children) => element("span", { class: tone }, ...children);
export const note = (...children) => element("p", { class: "quiet" }, ...children);
export const number = (value) => Number(value).toLocaleString("en");
export const count = (value, noun) => `${number(value)} ${noun}${Number(value) === 1 ? "" : "s"}`;

// byName puts 2 before 10.
export const byName = new Intl.Collator("en", { numeric: true }).compare;

// word turns STAGE_STATE_OPEN into "open".
export const word = (value) => value.slice(value.lastIndexOf("_") + 1).toLowerCase();

// table takes rows of { key, cells }. A narrow screen has no room for columns, so each cell carries its heading too.
export function table(headings, rows) {
  const cell = (content, i) => element("td", { "data-heading": headings[i] }, ...[content].flat().filter((part) => part !== ""));
  return element("table", {},
    element("thead", {}, element("tr", {}, ...headings.map((heading) => element("th", {}, heading)))),
    element("tbody", {}, ...rows.map(({ key, cells }) => element("tr", { "data-key": key }, ...cells.map(cell)))));
}

// facts lists each label with its content, unless it has none.
export function facts(contents) {
  const present = Object.entries(contents).filter(([, content]) => content && content.length !== 0);
  return element("dl", {}, ...present.flatMap(([label, content]) => [
    element("dt", { "data-key": label }, label), element("dd", { "data-key": label }, ...[content].flat()),
  ]));
}

export const progress = (done, all) =>
  element("span", { class: "whole" }, element("progress", { value: done, max: Math.max(1, all) }), `${number(done)} of ${number(all)}`);

// show changes only the nodes that differ, so that a selection or the focus survives a refresh.
export function show(id, ...children) {
  const focused = document.activeElement;
  updateChildren(byId(id), line(...children));
  if (focused !== document.activeElement) { // Moving a row makes it lose the focus.
    focused.focus({ preventScroll: true });
  }
}

// An element with a data-key stays the same element wherever it moves among its siblings.
const identity = (node) => `${node.nodeName} ${node.dataset?.key}`;

function updateChildren(old, next) {
  const spare = Map.groupBy(old.childNodes, identity);
  const wanted = [...next.childNodes].map((child) => {
    const present = spare.get(identity(child))?.shift();
    return present ? update(present, child) : child;
  });
  [...spare.values()].flat().forEach((extra) => extra.remove());
  wanted.forEach((child, i) => {
    if (old.childNodes[i] !== child) {
      old.insertBefore(child, old.childNodes[i] ?? null);
    }
  });
}

function update(old, next) {
  if (old.isEqualNode(next)) {
    return old;
  } else if (old instanceof Text) {
    old.data = next.data;
    return old;
  }
  // Keep the "open" attribute, so that a <details> that the reader has opened stays open.
  old.getAttributeNames().filter((key) => key !== "open" && !next.hasAttribute(key)).forEach((key) => old.removeAttribute(key));
  next.getAttributeNames().forEach((key) => old.setAttribute(key, next.getAttribute(key)));
  updateChildren(old, next);
  return old;
}
