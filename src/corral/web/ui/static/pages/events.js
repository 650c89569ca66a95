import { h } from "../core/dom.js";
import { dateAndTime, number, timeOfDay } from "../core/format.js";
import { route } from "../core/route.js";
import { choice, chosen, search } from "../parts/controls.js";
import { empty, heading, notice, table } from "../parts/layout.js";
import { link } from "../parts/links.js";

const KEPT = 1000;
const ROWS = 200;
const TONES = {
  "pod bound": "good",
  "application running": "good",
  "pod note": "warn",
  "node reserved": "info",
};
const SUBJECTS = [
  ["all", "Everything"],
  ["pod", "Pods"],
  ["application", "Applications"],
  ["node", "Nodes"],
  ["queue", "Queues"],
  ["member", "Users and groups"],
];

export const events = {
  title: () => "Events",
  local: ["search", "show"],
  async load(get, previous) {
    const query = {
      subject: chosen(
        "subject",
        SUBJECTS.map(([each]) => each),
      ),
      limit: KEPT,
    };
    const fresh = await get(["events"], { ...query, cursor: previous?.next });
    // When more happened than a page keeps, go to the present and do not trail behind it.
    const skipped = Boolean(previous) && (fresh.more || fresh.gap);
    const page = skipped ? await get(["events"], query) : fresh;
    const older = skipped ? [] : (previous?.items ?? []);
    return { next: page.next, skipped, items: [...page.items.reverse(), ...older].slice(0, KEPT) };
  },
  view({ items, skipped }) {
    const text = route.query.search?.trim().toLowerCase() ?? "";
    const onlyWarnings = route.query.show === "warnings";
    const shown = items.filter(
      (each) => (each.warning || !onlyWarnings) && each.text.toLowerCase().includes(text),
    );
    const columns = [
      ["Time", ({ time }) => h("time.muted", { title: dateAndTime(time) }, timeOfDay(time))],
      [
        "Kind",
        ({ kind, warning }) => h("span.pill", { class: warning ? "bad" : TONES[kind] }, kind),
      ],
      ["What happened", (event) => event.text, "prose wide"],
      [h("span.unseen", "Link"), target, "figure"],
    ];
    return [
      heading("Events", {
        below: `The newest first. Search looks through the last ${number(KEPT)}.`,
        controls: search("Search events"),
      }),
      h(
        "div.controls",
        choice("Subject", "subject", SUBJECTS),
        choice("Severity", "show", [
          ["", "All"],
          ["warnings", "Warnings"],
        ]),
      ),
      skipped &&
        notice(
          "warn",
          "Some events were skipped.",
          "They came faster than this page reads them, or the scheduler restarted.",
        ),
      h(
        "section.card.log",
        shown.length
          ? table(columns, shown.slice(0, ROWS), (event) => event.id)
          : empty(
              items.length ? "No recent event matches" : "No events yet",
              "New ones appear here as they happen.",
            ),
      ),
    ];
  },
};

function target({ subject, pod, uid, application, node, queue }) {
  if (pod) return link("Pod", ["pods", ...pod.split("/")], { uid });
  if (application)
    return link("Application", ["applications"], { search: application, state: "all" });
  if (subject === "node") return link("Node", ["nodes", node]);
  return queue && link("Queue", ["queues", queue]);
}
