import { h } from "../core/dom.js";
import { capitalised } from "../core/format.js";
import { hrefWith, route } from "../core/route.js";
import { applicationTable } from "../parts/application-table.js";
import { chips, choice, chosen, pager, passed, search } from "../parts/controls.js";
import { empty, heading } from "../parts/layout.js";
import { link } from "../parts/links.js";

const STATES = [
  ...["active", "running", "waiting", "finished"],
  ...["succeeded", "failed", "stopped", "rejected", "all"],
];
const FILTERS = ["queue", "namespace", "user"];

export const applications = {
  title: () => "Applications",
  load: (get) =>
    get(["applications"], {
      ...passed("search", "cursor", ...FILTERS),
      state: chosen("state", STATES),
      limit: 50,
    }),
  view: (page) => [
    heading("Applications", {
      below: "The newest first.",
      controls: search("Search by ID, owner or user"),
    }),
    h(
      "div.controls",
      choice(
        "State",
        "state",
        STATES.map((each) => [each, capitalised(each)]),
      ),
      chips(...FILTERS),
    ),
    h(
      "section.card",
      page.total ? [applicationTable(page), pager(page, "application")] : nothing(),
    ),
  ],
};

function nothing() {
  if (["search", ...FILTERS].some((name) => route.query[name])) {
    const wider = h("a", { href: hrefWith({ state: "all" }) }, "Look in every state");
    // A job whose pods are all gated is no application yet.
    const { search: text, namespace } = route.query;
    const pods = link("Look among the pods", ["pods"], { search: text, namespace, state: "all" });
    const widest = text ? pods : "Remove a filter.";
    return empty("No application matches", route.query.state === "all" ? widest : wider);
  }
  const state = chosen("state", STATES);
  return empty(state === "all" ? "No applications" : `No ${state} applications`, [
    "An application appears with its first pod that has ",
    h("code", "schedulerName: corral"),
    ".",
  ]);
}
