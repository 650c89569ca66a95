import { h } from "../core/dom.js";
import { capitalised } from "../core/format.js";
import { route } from "../core/route.js";
import { chips, choice, chosen, pager, passed, search } from "../parts/controls.js";
import { empty, heading } from "../parts/layout.js";
import { podTable } from "../parts/pod-lists.js";

const STATES = ["waiting", "gated", "bound", "live", "ended", "failed", "preempted", "all"];
const FILTERS = ["queue", "namespace", "application", "node", "placeholders"];

export const pods = {
  title: () => "Pods",
  load(get) {
    const state = chosen("state", STATES);
    const query = { ...passed("search", "cursor", "run", ...FILTERS), state };
    // An ID means nothing without its namespace.
    return get(["pods"], query.namespace ? query : { ...query, application: "" });
  },
  view(page) {
    const filters = FILTERS.filter((name) => name !== "application" || route.query.namespace);
    const states = STATES.map((each) => [each, capitalised(each)]);
    return [
      heading("Pods", {
        below: "The oldest first.",
        controls: search("Search by name, owner or user"),
      }),
      h("div.controls", choice("State", "state", states), chips(...filters)),
      h("section.card", page.total ? [podTable(page), pager(page, "pod")] : nothing()),
    ];
  },
};

function nothing() {
  if (["search", ...FILTERS].some((name) => route.query[name])) {
    return empty("No pod matches", "Try another search or state, or remove a filter.");
  }
  const waiting = chosen("state", STATES) === "waiting";
  if (waiting) return empty("No pod is waiting", "Every pod has a node.");
  return empty("No pods", "Of those that have ended, the scheduler remembers the last 5,000.");
}
