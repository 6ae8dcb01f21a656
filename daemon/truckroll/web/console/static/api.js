// Talks to the daemon.

const PATIENCE_MS = 8000;
const ACTION_PATIENCE_MS = 30000;
// Relative, so that a proxy may add a prefix; and without any password in the address, which fetch refuses.
export const BASE = location.origin + location.pathname.replace(/[^/]*$/, "");

/** `status` is 0 if no answer came. */
export class Refusal extends Error {
  constructor(status, cause) {
    super(cause);
    this.status = status;
  }
}

export function queryString(values) {
  const given = Object.entries(values).filter(([, value]) => value !== undefined && value !== null && value !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

async function request(path, query, options, patience) {
  let response, body;
  try {
    response = await fetch(`${BASE}api/${path}${queryString(query)}`, {
      ...options,
      signal: AbortSignal.timeout(patience),
    });
    body = await response.json();
  } catch {
    throw new Refusal(response?.ok ? 0 : (response?.status ?? 0), "the daemon does not answer");
  }
  const wantsSignIn = response.headers.get("WWW-Authenticate")?.startsWith("Bearer");
  if (!response.ok) throw Object.assign(new Refusal(response.status, body.error), { wantsSignIn });
  return body;
}

/** An answer that was made for another console, up to `seconds` ago, will do. */
export function get(path, query = {}, seconds = 0) {
  const headers = seconds ? { "Cache-Control": `max-age=${seconds}` } : {};
  return request(path, query, { headers }, path === "report" ? ACTION_PATIENCE_MS * 4 : PATIENCE_MS);
}

export function post(path, body = {}) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  return request(path, {}, options, ACTION_PATIENCE_MS);
}

export function remove(path, query) {
  return request(path, query, { method: "DELETE" }, ACTION_PATIENCE_MS);
}
