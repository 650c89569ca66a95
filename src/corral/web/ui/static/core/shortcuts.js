// Keys that work on every page.

import { route, typeInto } from "./route.js";

const CHORD_MS = 1500;

/** `bindings` maps "/" or "g q" to what it does. */
export function listenForKeys(bindings) {
  let leader = -Infinity;
  addEventListener("keydown", (event) => {
    const typing = event.target.closest?.("input, select, textarea");
    if (event.key === "Escape") return escape(typing);
    if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
    const keys = event.timeStamp - leader < CHORD_MS ? `g ${event.key}` : event.key;
    leader = keys === "g" ? event.timeStamp : -Infinity;
    if (bindings.has(keys)) {
      event.preventDefault();
      bindings.get(keys)();
    }
  });
}

function escape(field) {
  if (document.querySelector("dialog[open]")) return;
  if (route.query.search && (!field || field.type === "search")) typeInto("search", "");
  field?.blur();
}
