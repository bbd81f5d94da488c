// Times are shown in the browser's time zone, and durations are measured by the browser's clock.

import { element } from "./dom.js";

function span(millis) {
  const seconds = Math.max(0, Math.round(millis / 1000));
  const [days, hours, minutes] = [seconds / 86400, (seconds / 3600) % 24, (seconds / 60) % 60].map(Math.floor);
  if (days > 0) {
    return `${days} d ${hours} h`;
  } else if (hours > 0) {
    return `${hours} h ${minutes} min`;
  }
  return minutes > 0 ? `${minutes} min ${seconds % 60} s` : `${seconds} s`;
}

export const timeLeft = (deadline) => span(Date.parse(deadline) - Date.now());

// elapsed runs to now if there is no end.
export const elapsed = (start, end) => span((end ? Date.parse(end) : Date.now()) - Date.parse(start));

// clock is empty for a time that was not recorded. It uses the Swedish locale, which writes a time as ISO 8601 does.
export const clock = (time) => (time ? element("time", { datetime: time, title: time }, new Date(time).toLocaleString("sv")) : "");

export const moment = (time) => (time ? [clock(time), ` (${elapsed(time)} ago)`] : []);

export const zone = () => Intl.DateTimeFormat().resolvedOptions().timeZone;
