// Calls to the server that served this page.

const PATIENCE_MILLIS = 8000;
const PACED_CHARACTERS_PER_MILLI = 100;
const OLD_LEADER = "The leader is of an earlier release, and cannot answer this request. Until it is upgraded, use the console at the leader's address.";

class ApiError extends Error {
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

export const token = {
  get: () => sessionStorage.getItem("token") ?? "",
  set: (value) => sessionStorage.setItem("token", value),
};

async function post(method, request) {
  const headers = { "Content-Type": "application/json" };
  if (token.get()) {
    headers.Authorization = `Bearer ${token.get()}`;
  }
  const options = { method: "POST", headers, body: JSON.stringify(request), signal: AbortSignal.timeout(PATIENCE_MILLIS) };
  const noAnswer = () => Promise.reject(new ApiError("unavailable", "This server does not answer."));
  const response = await fetch(`gavel.v1.${method}`, options).catch(noAnswer);
  const reply = await response.json().catch(noAnswer);
  if (!response.ok) {
    throw new ApiError(reply.code, reply.message?.includes("newer than this version of Gavel") ? OLD_LEADER : reply.message);
  }
  return reply;
}

export const cluster = (method, request = {}) => post(`ClusterService/${method}`, request);
export const coordinator = (method, request = {}) => post(`CoordinatorService/${method}`, request);

export async function allPages(method, request) {
  const pages = [];
  do {
    pages.push(await coordinator(method, { ...request, pageSize: 2000, pageToken: pages.at(-1)?.nextPageToken }));
  } while (pages.at(-1).nextPageToken);
  return pages;
}

// paced wraps load in a cache of its last reply. The larger the reply, the longer it is reused, so that a large one is not
// fetched every second.
export function paced(load) {
  let last = {};
  return async (...given) => {
    const key = JSON.stringify(given);
    if (key !== last.key || performance.now() > last.until) {
      const reply = await load(...given);
      last = { key, reply, until: performance.now() + JSON.stringify(reply).length / PACED_CHARACTERS_PER_MILLI };
    }
    return last.reply;
  };
}

// refusalOf gives the text of an error that concerns only its own call. It throws any other, which concerns the whole page.
export function refusalOf(error) {
  if (!["not_found", "invalid_argument"].includes(error.code)) {
    throw error;
  }
  return error.message;
}

// together is Promise.all, except that no call is still running when it fails.
export async function together(...calls) {
  await Promise.allSettled(calls);
  return Promise.all(calls);
}
