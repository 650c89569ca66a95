// Keeps one page's data fresh, with one round of requests under way at a time.

import { ApiError, client } from "./api.js";
import { redraw } from "./dom.js";

const INTERVAL_MS = 2000;
const LONGEST_INTERVAL_MS = 10_000;
// A slow scheduler is asked less often, so that open tabs take little of its time.
const REST_PER_WORK = 8;

/**
 * `data` and `cluster` are the last that arrived, and stay through an `error`. `asOf` is their
 * time, and `fitsPlace` says whether they answer the URL's present parameters.
 */
export const feed = {
  data: null,
  cluster: null,
  error: null,
  asOf: null,
  fitsPlace: false,
  paused: false,
};

let page, round, timer;

/** Follow a page. With `keep`, the old data shows until the new arrives. */
export function follow(next, { keep }) {
  page = next;
  feed.fitsPlace = false;
  if (!keep) feed.data = null;
  if (feed.error?.isRefusal) feed.error = null;
  refresh();
}

export function togglePause() {
  feed.paused = !feed.paused;
  if (!feed.paused) refresh();
  else if (feed.fitsPlace) stop();
  redraw();
}

/** Drop all that was read with a token that is no longer in use. */
export function forget() {
  Object.assign(feed, { data: null, cluster: null, asOf: null, fitsPlace: false });
}

function stop() {
  clearTimeout(timer);
  round?.abort();
}

export async function refresh() {
  stop();
  const { signal } = (round = new AbortController());
  const get = client(signal);
  const began = performance.now();
  const [cluster, data] = await Promise.allSettled([
    get(["overview"], { seconds: page.historySeconds?.() ?? 1 }),
    page.load(get, feed.fitsPlace ? feed.data : null),
  ]);
  if (signal.aborted) return;
  const starting = cluster.value?.notices.find(({ kind }) => kind === "starting");
  const error =
    cluster.reason ?? (starting ? new ApiError(503, starting.text, true) : (data.reason ?? null));
  if (error && !(error instanceof ApiError)) reportError(error);
  feed.error = error;
  if (!error) {
    const { asOf } = cluster.value;
    Object.assign(feed, { data: data.value, cluster: cluster.value, asOf, fitsPlace: true });
  } else if (error.needsSignIn) {
    forget();
  } else if (error.isRefusal) {
    feed.cluster = cluster.value ?? feed.cluster;
    if (!feed.fitsPlace) feed.data = null;
  }
  const rest = Math.max(INTERVAL_MS, REST_PER_WORK * (performance.now() - began));
  timer = setTimeout(resume, Math.min(rest, LONGEST_INTERVAL_MS));
  redraw();
}

function resume() {
  if (!feed.paused && !document.hidden && !feed.error?.needsSignIn) refresh();
}

document.addEventListener("visibilitychange", resume);
