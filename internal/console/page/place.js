// The URL's fragment says what is shown, so a view can be linked to, and Back works.

import { byId, element, name } from "./dom.js";

// FILTERS has the id of each filter's input, by its key in the fragment.
const FILTERS = { jobs: "job-filter", hosts: "host-filter" };

export const place = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export const filterOf = (list) => (place()[list] ?? "").trim();

// linkTo keeps the filters.
export function linkTo(fields) {
  const { jobs, hosts } = place();
  return `#${new URLSearchParams(Object.entries({ jobs, hosts, ...fields }).filter(([, value]) => value !== undefined && value !== ""))}`;
}

export const link = (text, fields, attributes) => element("a", { href: linkTo(fields), "data-key": text, ...attributes }, name(text));
export const jobLink = (job) => link(job, { job }, { class: "opens-card", "aria-current": job === place().job });
export const hostLink = (host, text = host) => link(text, { host }, { class: "opens-card", "aria-current": host === place().host });

// watchPlace keeps the filters' inputs and the URL in step.
export function watchPlace(changed) {
  addEventListener("hashchange", changed);
  for (const [key, id] of Object.entries(FILTERS)) {
    const fill = () => (byId(id).value = place()[key] ?? "");
    fill();
    addEventListener("hashchange", fill);
    byId(id).addEventListener("input", () => {
      history.replaceState(null, "", linkTo({ ...place(), [key]: byId(id).value }));
      changed();
    });
  }
}
