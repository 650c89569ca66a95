// Bars that show a part of a whole.

import { h } from "../core/dom.js";
import { amounts, number, outOf, percent, resourceTitle, sum } from "../core/format.js";
import { pill } from "./layout.js";

export const share = (part, whole) => `${whole > 0 ? Math.min(100, (100 * part) / whole) : 0}%`;

/** A segment is `[kind, size]`. What exceeds the whole is cut off. `mark` draws a tick. */
export function meter(whole, segments, mark) {
  const segment = ([kind, size]) =>
    size > 0 && h("i", { class: kind, style: { width: share(size, whole) } });
  return h(
    "div.meter",
    { "aria-hidden": true },
    h("div", segments.map(segment)),
    mark > 0 && h("b", { style: { left: share(mark, whole) } }),
  );
}

/** An entry is `[kind, text]`. */
export function legend(entries) {
  const entry = ([kind, ...text]) => h("li", h("i.swatch", { class: kind }), text);
  return h("ul.legend", entries.map(entry));
}

/** "CPU    12 of 16", over a bar. With `limit`, being full is a warning. */
export function gauge(resource, used, whole, { limit = false, title, text } = {}) {
  const figures = text ?? outOf(resource, used, whole);
  return h(
    "div.gauge",
    { key: resource, title: percent(used, whole) },
    h("div.spread", h("span.muted", title ?? resourceTitle(resource)), h("span", figures)),
    meter(whole, [[limit && used >= whole ? "full" : "used", used]]),
  );
}

export const QUEUE_LEGEND = [
  ["used", "Used"],
  ["borrowed", "Used beyond the guarantee"],
  ["held", "Held"],
  ["pending", "Pending"],
  ["tick", "Guaranteed"],
];

/** `whole` is the most that the queue can have. */
export function queueMeter(queue, resource, whole) {
  const [used, held, pending] = [queue.inUse, queue.held, queue.pending].map(
    (figures) => figures[resource] ?? 0,
  );
  const guaranteed = queue.guaranteed[resource];
  const within = Math.min(used, guaranteed ?? used);
  // What is held without being charged yet is also pending, and must not be drawn twice.
  const rest = pending - (used + held - (queue.used[resource] ?? 0));
  const segments = Object.entries({ used: within, borrowed: used - within, held, pending: rest });
  return meter(Math.max(whole, used) || pending, segments, guaranteed);
}

/** Members of the minimum, by what they have. Takes a task group, or all of a gang's. */
function members(...groups) {
  const running = (each) => Math.min(each.minimum, each.placed + each.finished);
  const held = (each) => Math.max(0, each.minimum - each.lacking - running(each));
  return [
    ["used", sum(groups.map(running))],
    ["held", sum(groups.map(held))],
    ["pending", sum(groups.map((each) => each.lacking))],
  ];
}

export const gangMeter = (gang) => meter(gang.minimum, members(...gang.groups));
export const gangRoom = ({ minimum, lacking }) =>
  `${number(minimum - lacking)} of ${number(minimum)}`;

export function gangProgress(gang) {
  const group = (each) => {
    const counts = [
      [each.placed, "placed"],
      [each.held, "held"],
      [each.placeholders, "held by placeholders"],
      [each.finished, "finished"],
      [each.lacking, each.held ? "whose room is not free yet" : "without room"],
      [each.missing, "not created yet"],
    ];
    const states = counts.filter(([n]) => n).map(([n, state]) => `${number(n)} ${state}`);
    return h(
      "div.gauge",
      { key: each.name },
      h("div.spread", h("strong", each.name), h("span", gangRoom(each))),
      meter(each.minimum, members(each)),
      h(
        "div.spread.minor",
        h("span", states.join(", ")),
        h("span", `${amounts(each.request)} each`),
      ),
    );
  };
  return h(
    "div.stack",
    h("p", pill(gang.phase), ` Room for ${gangRoom(gang)} members`),
    gang.groups.map(group),
  );
}
