// Calls to the server that served this page.

const PATIENCE_MILLIS = 8000;

export class ApiError extends Error {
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
  const response = await fetch(`gavel.v1.${method}`, options).catch(() => {
    throw new ApiError("unavailable", "This server does not answer.");
  });
  const reply = await response.json();
  if (!response.ok) {
    throw new ApiError(reply.code, reply.message);
  }
  return reply;
}

export const cluster = (method, request = {}) => post(`ClusterService/${method}`, request);
export const coordinator = (method, request = {}) => post(`CoordinatorService/${method}`, request);
