// All that a page shows is named by the URL's fragment: #/applications?state=waiting.

const TYPING_MS = 150;

/** The present place. `path` has the decoded segments, and `query` has no empty values. */
export const route = { path: [], query: {} };

export function encodePath(segments) {
  return segments.map((each) => encodeURIComponent(each.toWellFormed())).join("/");
}

export function encodeQuery(query) {
  const text = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  return text && `?${text}`;
}

export function href(segments, query = {}) {
  return `#/${encodePath(segments)}${encodeQuery(query)}`;
}

/** This page with other parameters. A cursor belongs to the old ones, so it goes. */
export function hrefWith(changes) {
  return href(route.path, { ...route.query, cursor: "", ...changes });
}

let typing;

/** Change a parameter as the user types, with no entry in the history for each letter. */
export function typeInto(name, value) {
  route.query = { ...route.query, cursor: "", [name]: value };
  dispatchEvent(new Event("redraw"));
  clearTimeout(typing);
  typing = setTimeout(() => {
    history.replaceState(history.state, "", href(route.path, route.query));
    dispatchEvent(new Event("retyped"));
  }, TYPING_MS);
}

/** Change parameters that only the view reads, with no entry in the history. */
export function amend(changes) {
  route.query = { ...route.query, ...changes };
  history.replaceState(history.state, "", href(route.path, route.query));
  dispatchEvent(new Event("redraw"));
}

export function readRoute() {
  clearTimeout(typing);
  const [path, ...query] = location.hash.slice(1).split("?");
  route.path = path.split("/").filter(Boolean).map(decode);
  route.query = Object.fromEntries(new URLSearchParams(query.join("?")));
}

function decode(segment) {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment;
  }
}
