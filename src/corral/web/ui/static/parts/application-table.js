import { h } from "../core/dom.js";
import { amounts, count, duration, number, sentence, words } from "../core/format.js";
import { expectedStart } from "./forecast.js";
import { since, table, twoLines, verdict } from "./layout.js";
import { appLink, link, queueLink, userLink } from "./links.js";
import { gangMeter, gangRoom, meter } from "./meters.js";
import { lifeline } from "./pod-lists.js";

export function applicationTable({ items, time }) {
  const name = (app) => h("span.name", appLink(app.namespace, app.id, app.run));
  const owner = ({ owners }) =>
    owners.length > 0 && h("div", owners.at(-1), owners.length > 1 && " and others");
  const columns = [
    [
      "Application",
      (app) => twoLines(name(app), [app.namespace, " · ", userLink(app.user), owner(app)]),
      "names",
    ],
    ["State", verdict],
    ["Queue and usage", (app) => twoLines(queueLink(app.queue) ?? "–", usage(app)), "text usage"],
    ["Progress", progress, "bar"],
    ["Timeline", (app) => life(app, time), "bar"],
    ["Submitted", (app) => since(app.submitted, time), "figure"],
  ];
  return table(columns, items, (app) => app.key);
}

function usage({ used, held }) {
  return [
    (used.pods || !held.pods) && h("div", amounts(used)),
    held.pods > 0 && h("div", `held: ${amounts(held)}`),
  ];
}

/** As in "2 succeeded, 1 failed". */
export const endings = ({ outcomes }) =>
  Object.entries(outcomes)
    .map(([outcome, pods]) => `${number(pods)} ${words(outcome).toLowerCase()}`)
    .join(", ");

export const podsOf = (app) => ({ namespace: app.namespace, application: app.id, run: app.run });

export const waitingLink = (app) =>
  app.waitingPods > 0 &&
  link(`${number(app.waitingPods)} waiting`, ["pods"], { ...podsOf(app), placeholders: "hidden" });

function life({ submitted, started, ranUntil, ended, forecast }, now) {
  const end = ended ?? now;
  const waited = (started ?? end) - submitted;
  const ran = (ranUntil ?? end) - started;
  return h(
    "div.gauge",
    h(
      "div.spread.minor",
      h("span", waited >= 1 && `${(started ?? ended) ? "waited" : "waiting"} ${duration(waited)}`),
      h("span", started !== null && `${ranUntil ? "ran" : "running"} ${duration(ran)}`),
    ),
    lifeline(submitted, end, { born: submitted, ran: started, ranUntil, ended }),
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
  const waiting = waitingLink(app);
  if (app.ended !== null || !(app.pods || app.gang)) {
    const said = [endings(app) || "No pods left", waiting && [", ", waiting]];
    return twoLines(said, sentence(app.message));
  }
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
          ["held", app.heldPods],
          ["pending", app.waitingPods - app.heldPods],
        ]),
  );
}
