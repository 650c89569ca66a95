// Each hold on a timeline: the pods that it waits for, those that borrow its room, and its start.

import { h } from "../core/dom.js";
import { amounts, count, dateAndTime, duration, number, sentence } from "../core/format.js";
import { pager, passed } from "../parts/controls.js";
import { expectedStart } from "../parts/forecast.js";
import { card, empty, heading, pairs, pill } from "../parts/layout.js";
import { appLink, joined, link, nodeLink, queueLink } from "../parts/links.js";
import { legend, share } from "../parts/meters.js";
import { timeAxis } from "../parts/usage-chart.js";

const LEGEND = [
  ["held", "Holding room"],
  ["other", "Awaited"],
  ["used", "Borrowing"],
];
const NODES_SHOWN = 6;

export const holds = {
  title: () => "Holds",
  load: (get) => get(["holds"], passed("cursor")),
  view: (page) => [
    heading("Holds", {
      below: "Room that is set aside for large jobs, and lent meanwhile to work that ends in time.",
      controls: legend(LEGEND),
    }),
    page.items.length
      ? [page.items.map((hold) => holdCard(hold, page.time)), pager(page, "hold")]
      : h("section.card", empty("No room is held", "No gang or large pod is waiting for nodes.")),
  ],
};

function holdCard(hold, now) {
  const { forecast, nodes, nodeCount } = hold;
  const unnamed = nodeCount - Math.min(nodes.length, NODES_SHOWN);
  return card(
    `${hold.namespace}/${hold.application}`,
    pill(hold.preempting ? "preempting" : (forecast?.certainty ?? "unknown")),
    pairs(
      [
        [
          "Starts",
          forecast && [
            expectedStart(forecast, now),
            h("div.minor", sentence(forecast.unknownBecause)),
          ],
        ],
        ["Application", appLink(hold.namespace, hold.application, hold.run)],
        ["Queue", queueLink(hold.queue)],
        ["Held", [amounts(hold.held), h("div.minor", `for ${count(hold.pods, "pod")}`)]],
        ["Idle", amounts(hold.idle)],
        ["Lent", amounts(hold.lent)],
        [
          "Nodes",
          [
            joined(nodes.slice(0, NODES_SHOWN).map(nodeLink)),
            unnamed > 0 && ` and ${number(unnamed)} more`,
          ],
        ],
      ],
      "facts",
    ),
    timeline(hold, now),
  );
}

function timeline(hold, now) {
  const start = hold.forecast?.start ?? null;
  const ends = [...hold.awaited, ...hold.borrowers].map((each) => each.expectedEnd ?? now);
  const last = Math.max(now + 10, start ?? now, ...ends);
  // The past gets at most half the axis, since an awaited pod may have run for weeks.
  const from = Math.max(Math.min(hold.since, now - (last - now) / 10), 2 * now - last);
  const span = 1.08 * (last - from);
  const at = (time) => share(Math.max(0, time - from), span);

  const row = (kind, { namespace, application, pod, uid, pods }, began, end, title) =>
    h(
      "li",
      { key: `${kind} ${namespace}/${application}/${application ? "" : pod}` },
      link(pods > 1 ? `${application} (${number(pods)})` : pod, ["pods", namespace, pod], { uid }),
      h(
        "div.lifeline",
        { role: "img", "aria-label": title, title },
        h("i", {
          class: kind,
          style: { left: at(began), right: end === null ? "0" : `calc(100% - ${at(end)})` },
        }),
        h("b", { style: { left: at(now) } }),
      ),
    );
  const occupant = (kind, verb) => (each) => {
    const { started, expectedEnd: end, source } = each;
    const until = end === null ? "with no expected end" : `for ${duration(end - now)} more`;
    return row(kind, each, started ?? now, end, `${verb} ${until} (${source})`);
  };
  const holding = start === null ? "Holds room" : `Holds room until ${dateAndTime(start)}`;
  return h(
    "div.timeline.ahead",
    h("div.axis", { "aria-hidden": true }, h("span", { style: { left: at(now) } }, "now")),
    h(
      "ul",
      row("held", hold, hold.since, start, holding),
      hold.awaited.map(occupant("other", "Runs")),
      hold.borrowers.map(occupant("used", "Borrows")),
    ),
    timeAxis(from, span),
  );
}
