import { h } from "../core/dom.js";
import { amounts, count, number } from "../core/format.js";
import { pill, since, table, twoLines } from "./layout.js";
import { appLink, link, queueLink, userLink } from "./links.js";
import { gangMeter, gangRoom, meter } from "./meters.js";
import { lifeline } from "./pod-lists.js";

export function applicationTable({ items, time }) {
  const start = Math.min(...items.map((app) => app.submitted));
  const name = (app) => h("span.name", appLink(app.namespace, app.id, app.key));
  const life = (app) =>
    lifeline(start, time, { born: app.submitted, ran: app.started, ended: app.ended });
  const columns = [
    [
      "Application",
      (app) => twoLines(name(app), [app.namespace, " · ", userLink(app.user)]),
      "names",
    ],
    ["State", (app) => pill(app.state)],
    ["Queue and usage", (app) => twoLines(queueLink(app.queue) ?? "–", amounts(app.used))],
    ["Progress", progress, "bar"],
    ["Timeline", life, "bar"],
    ["Submitted", (app) => since(app.submitted, time), "figure"],
  ];
  return table(columns, items, (app) => app.key);
}

function progress(app) {
  if (app.ended !== null || !(app.pods || app.gang)) return h("span.minor", app.message);
  const filter = { namespace: app.namespace, application: app.id };
  const waiting =
    app.waitingPods > 0 && link(`${number(app.waitingPods)} waiting`, ["pods"], filter);
  const forming = app.gang && (app.gang.lacking > 0 || app.placedPods < app.gang.minimum);
  const text = forming
    ? `Gang: room for ${gangRoom(app.gang)}`
    : `${app.gang ? "Gang: " : ""}${number(app.placedPods)} of ${count(app.pods, "pod")}`;
  return h(
    "div.gauge",
    h("div.spread", h("span", text), h("span.minor", waiting)),
    forming
      ? gangMeter(app.gang)
      : meter(app.pods, [
          ["used", app.placedPods],
          ["pending", app.waitingPods],
        ]),
  );
}
