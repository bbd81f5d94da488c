// A job's or a host's events, newest first.

import { coordinator, paced, refusalOf } from "./api.js";
import { count, element, name, note, prose, table, tinted } from "./dom.js";
import { clock } from "./time.js";

const HEADLINE_CHARACTERS = 200;
const TONES = [
  ["bad", /_(FAILED|ABORTED|LOST|DEAD|SILENT)$/],
  ["warn", /_(TAKEN_OVER|LAPSED|RESTORED|RESET|DISCARDED|NOTICE_GIVEN|TIMED_OUT|REBOOTED|BAR_ADDED)$/],
];

// historyOf takes { job } or { host }.
export const historyOf = paced((subject) => coordinator("GetHistory", subject).catch((error) => ({ events: [], refusal: refusalOf(error) })));

// headline is the start of a text's first line.
export function headline(text) {
  const start = [...text.split(/\r?\n/)[0]].slice(0, HEADLINE_CHARACTERS).join("");
  return start.length < text.trimEnd().length ? `${start} …` : text.trimEnd();
}

// A long message is folded, or a few stack traces would bury every other event.
function describe({ kind, message }) {
  const tone = TONES.find(([, kinds]) => kinds.test(kind))?.[0] ?? "";
  const start = headline(message);
  const shown = tinted(tone, name(start));
  return start === message.trimEnd() ? shown : element("details", {}, element("summary", {}, shown), prose(message));
}

export function describeHistory({ events, dropped, refusal }) {
  const rows = events.toReversed().map((event) => ({ key: `${event.sequence} ${event.at}`, cells: [clock(event.at), describe(event)] }));
  return [
    element("h3", { "data-key": "history" }, "History"),
    rows.length
      ? element("div", { class: "scrolls history", "data-key": "history" }, table(["Time", "Event"], rows))
      : note(name(refusal ?? "Nothing is recorded.")),
    ...(dropped > 0 ? [note(`No longer kept: ${count(dropped, "older event")}.`)] : []),
  ];
}
