// Pods as a table, as a short list of reasons, and along a time axis.

import { h } from "../core/dom.js";
import { amounts, count, duration, number } from "../core/format.js";
import { empty, pill, since, table, twoLines, verdict } from "./layout.js";
import { appLink, nodeLink, podHref, podLink, queueLink } from "./links.js";
import { share } from "./meters.js";
import { timeAxis } from "./usage-chart.js";

const isWaiting = (pod) => !["Bound", "Dismissed", "Gone"].includes(pod.state);

export const podState = (pod) => verdict(pod.cause === "gated" ? { state: "Gated" } : pod);

function why(pod) {
  const label = `Why is ${pod.name} waiting?`;
  return isWaiting(pod) && h("a.button.why", { href: podHref(pod), "aria-label": label }, "Why?");
}

export function podTable({ items, time }) {
  const owner = (pod) => [
    pod.namespace,
    pod.run && [" · ", appLink(pod.namespace, pod.application, pod.run)],
  ];
  const where = ({ state, node, nodeDown, summary }) =>
    state === "Bound" ? ["On ", nodeLink(node), nodeDown && [" ", pill("down")]] : summary;
  const age = ({ created, started, ended }) =>
    twoLines(
      since(created, time, ""),
      started !== null && `${ended ? "ran" : "running"} ${duration((ended ?? time) - started)}`,
    );
  const columns = [
    ["Pod", (pod) => twoLines(podLink(pod), owner(pod)), "names"],
    ["State", (pod) => [podState(pod), pod.placeholder && h("div.minor", "placeholder")]],
    ["Where and why", where, "prose"],
    [
      "Queue and request",
      (pod) => twoLines(queueLink(pod.queue) ?? "–", amounts(pod.request)),
      "text",
    ],
    ["Age", age, "figure"],
    [h("span.unseen", "Explanation"), why, "figure"],
  ];
  return table(columns, items, (pod) => pod.uid);
}

/** The oldest pod stands for those of its application that wait for the same kind of reason. */
export function waitingList({ items, time, next }, most) {
  if (!items.length) return empty("No pod is waiting", "Every pod has a node.");
  const alike = Map.groupBy(items, (pod) => `${pod.namespace}/${pod.run}/${pod.cause}`);
  const row = ([pod, ...others]) =>
    h(
      "li",
      { key: pod.uid },
      h(
        "div",
        h(
          "div",
          podLink(pod),
          h(
            "span.minor",
            others.length > 0 && ` and ${number(others.length)}${next ? "+" : ""} more`,
            " · ",
            since(pod.created, time, ""),
          ),
        ),
        h("div.reason", { title: pod.summary }, pod.summary),
      ),
      why(pod),
    );
  return h("ul.waiting", [...alike.values()].slice(0, most).map(row));
}

/** Waiting, running from `ran` if ever, and waiting again from `ranUntil`, within a period. */
export function lifeline(start, end, { born, ran, ranUntil, ended, holds }) {
  const whole = end - start;
  const stretch = (kind, from, to) =>
    h("i", {
      class: kind,
      title: `${{ pending: "Waited", held: "Held room" }[kind] ?? "Ran"} for ${duration(to - from)}`,
      style: {
        left: share(Math.max(0, from - start), whole),
        width: share(to - Math.max(from, start), whole),
      },
    });
  const last = ended ?? end;
  const stopped = ranUntil ?? ended;
  return h(
    "div.lifeline",
    (ran ?? last) > born && stretch("pending", born, ran ?? last),
    ran != null && stretch(holds ? "held" : stopped == null ? "used" : "other", ran, stopped ?? end),
    stopped != null && stopped < last && stretch("pending", stopped, last),
  );
}

export const LIFELINE_LEGEND = [
  ["pending", "Waiting"],
  ["held", "Holding room"],
  ["used", "Running"],
  ["other", "Ended"],
];

export function podTimeline({ items }, end) {
  const start = Math.min(end - 1, ...items.map((pod) => pod.created));
  const row = (pod) =>
    h(
      "li",
      { key: pod.uid },
      podLink(pod),
      lifeline(start, end, {
        born: pod.created,
        ran: pod.started,
        ended: pod.ended,
        holds: pod.placeholder,
      }),
    );
  return h(
    "div.timeline",
    h("ul", { "aria-label": count(items.length, "pod") }, items.map(row)),
    timeAxis(start, end - start),
  );
}
