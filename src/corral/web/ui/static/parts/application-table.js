import { h } from "../core/dom.js";
import { amounts, count, duration, number } from "../core/format.js";
import { expectedStart } from "./forecast.js";
import { pill, since, table, twoLines } from "./layout.js";
import { appLink, link, queueLink, userLink } from "./links.js";
import { gangMeter, gangRoom, meter } from "./meters.js";
import { lifeline } from "./pod-lists.js";

export function applicationTable({ items, time }) {
  const name = (app) => h("span.name", appLink(app.namespace, app.id, app.key));

  const columns = [
    [
      "Application",
      (app) => twoLines(name(app), [app.namespace, " · ", userLink(app.user)]),
      "names",
    ],
    ["State", (app) => pill(app.state)],
    ["Queue and usage", (app) => twoLines(queueLink(app.queue) ?? "–", amounts(app.used))],
    ["Progress", progress, "bar"],
    ["Timeline", (app) => life(app, time), "bar"],
    ["Submitted", (app) => since(app.submitted, time), "figure"],
  ];
  return table(columns, items, (app) => app.key);
}

function life({ submitted, started, ended, forecast }, now) {
  const end = ended ?? now;
  const waited = (started ?? end) - submitted;
  return h(
    "div.gauge",
    h(
      "div.spread.minor",
      h("span", waited >= 1 && `${(started ?? ended) ? "waited" : "waiting"} ${duration(waited)}`),
      h("span", started !== null && `${ended ? "ran" : "running"} ${duration(end - started)}`),
    ),
    lifeline(submitted, end, { born: submitted, ran: started, ended }),
    forecast &&
      h(
        "div.minor",
        { title: forecast.unknownBecause || null },
        started === null ? "starts " : "next pod starts ",
        expectedStart(forecast, now),
      ),
  );
}

function progress(app) {
  if (app.ended !== null || !(app.pods || app.gang))
    return h("span.minor", app.message || "No pods left");
  const filter = { namespace: app.namespace, application: app.id };
  const waiting =
    app.waitingPods > 0 && link(`${number(app.waitingPods)} waiting`, ["pods"], filter);
  const forming = ["Gathering", "Waiting", "Starting"].includes(app.gang?.phase);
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
