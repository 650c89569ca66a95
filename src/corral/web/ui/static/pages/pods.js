import { h } from "../core/dom.js";
import { capitalised } from "../core/format.js";
import { route } from "../core/route.js";
import { chips, choice, chosen, pager, passed, search } from "../parts/controls.js";
import { empty, heading } from "../parts/layout.js";
import { podTable } from "../parts/pod-lists.js";

const STATES = ["waiting", "bound", "ended", "all"];
const FILTERS = ["queue", "namespace", "application", "node"];

export const pods = {
  title: () => "Pods",
  load(get) {
    const query = { ...passed("search", "cursor", ...FILTERS), state: chosen("state", STATES) };
    // An ID means nothing without its namespace.
    return get(["pods"], query.namespace ? query : { ...query, application: "" });
  },
  view(page) {
    const filters = FILTERS.filter((name) => name !== "application" || route.query.namespace);
    const states = STATES.map((each) => [each, capitalised(each)]);
    return [
      heading("Pods", {
        below: "The oldest first.",
        controls: search("Search by name or namespace"),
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
  return waiting ? empty("No pod is waiting", "Every pod has a node.") : empty("No pods");
}
