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

// visible spells out what would hide or reorder the text around it.
export const visible = (text) => text.replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);

export const name = (text) => element("bdi", {}, visible(text));
export const tinted = (tone, ...children) => element("span", { class: tone }, ...children);
export const note = (...children) => element("p", { class: "quiet" }, ...children);
export const number = (value) => Number(value).toLocaleString("en");

// word turns STAGE_STATE_OPEN into "open".
export const word = (value) => value.slice(value.lastIndexOf("_") + 1).toLowerCase();

export function table(headings, rows) {
  const row = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, ...[cell].flat())));
  return element("table", {}, element("thead", {}, row("th", headings)), element("tbody", {}, ...rows.map((cells) => row("td", cells))));
}

export const progress = (done, all) => [element("progress", { value: done, max: Math.max(1, all) }), `${number(done)} of ${number(all)}`];

// show changes only what differs, so that a selection or the focus outlasts a refresh.
export function show(id, ...children) {
  update(byId(id), element("div", {}, ...children));
}

function update(old, next) {
  const wanted = [...next.childNodes];
  wanted.forEach((child, i) => {
    const present = old.childNodes[i];
    if (!present) {
      old.append(child);
    } else if (present.cloneNode().isEqualNode(child.cloneNode())) {
      update(present, child);
    } else {
      present.replaceWith(child);
    }
  });
  [...old.childNodes].slice(wanted.length).forEach((extra) => extra.remove());
}
