// Requests to /api/v1. URLs are relative, so that the UI works below a path prefix.

import { number } from "./format.js";
import { encodePath, encodeQuery } from "./route.js";
import { stored } from "./storage.js";

const TIMEOUT_MS = 15_000;
// The scheduler reads header lines of up to 8,190 bytes.
const MAX_TOKEN = 8000;

// Two schedulers below two prefixes of one host must not be sent each other's token.
export const token = stored("sessionStorage", `corral.token:${location.pathname}`);

/** `status` is 0 if no reply came. */
export class ApiError extends Error {
  constructor(status, message, isStarting = false) {
    super(message);
    this.status = status;
    this.isStarting = isStarting;
  }

  get needsSignIn() {
    return this.status === 401 || this.status === 403;
  }

  /** The scheduler answered, and has no such thing to show. */
  get isRefusal() {
    return this.status === 400 || this.status === 404;
  }
}

/** Return `get(segments, query)`, whose requests end when `signal` does. */
export function client(signal) {
  return async (segments, query = {}) => {
    if (segments.some((each) => each === "." || each === "..")) {
      throw new ApiError(400, "a browser cannot ask for a name that is only dots");
    }
    if (token.get()?.length > MAX_TOKEN) {
      throw new ApiError(401, `It is longer than ${number(MAX_TOKEN)} characters.`);
    }
    const headers = { Accept: "application/json" };
    if (token.get()) headers.Authorization = `Bearer ${token.get()}`;
    let reply, text;
    try {
      reply = await fetch(`api/v1/${encodePath(segments)}${encodeQuery(query)}`, {
        headers,
        cache: "no-store",
        signal: AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)]),
      });
      text = await reply.text();
    } catch (error) {
      const late = error.name === "TimeoutError";
      throw new ApiError(0, late ? `no reply came within ${TIMEOUT_MS / 1000} seconds` : "");
    }
    const body = parse(text);
    if (reply.ok && body) return body;
    // What is not the scheduler's own JSON comes from a proxy on the way.
    if (token.get() && reply.status === 431) {
      throw new ApiError(401, "It is too long for a proxy on the way.");
    }
    const isStarting = reply.headers.get("Corral-Notices") === "starting";
    const fault = new ApiError(reply.status, body?.message ?? "", isStarting);
    if (body?.message || fault.needsSignIn) throw fault;
    throw new ApiError(0, `something else answered in its place, with HTTP ${reply.status}`);
  };
}

function parse(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}

/** Return every page of a list. */
export async function allPages(get, segments, query) {
  const pages = [await get(segments, query)];
  while (pages.at(-1).next)
    pages.push(await get(segments, { ...query, cursor: pages.at(-1).next }));
  return pages;
}
