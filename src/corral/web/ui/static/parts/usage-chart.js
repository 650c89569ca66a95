// Usage over time: stacked by queue under the capacity, with what is pending in a strip below.
// The drawing stretches to its box, and the labels are HTML, so nothing needs measuring.

import { h, redraw } from "../core/dom.js";
import { amount, resourceTitle, sum, timeOfDay } from "../core/format.js";
import { empty } from "./layout.js";
import { share } from "./meters.js";

const SIZE = 1000;
const COLOURS = 7;
const TICK_STEPS = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 14400];
const MOST_TICKS = 6;

// Where the pointer or the arrow keys are, from 0 to 1, or null for the present.
let position = null;

function point(next) {
  position = next === null ? null : Math.max(0, Math.min(1, next));
  redraw();
}

export function usageChart(usage, resource) {
  const { times } = usage;
  if (times.length < 2 || !usage.capacity[resource]) {
    return empty("No usage yet", "The chart fills in as the scheduler runs.");
  }
  const [start, span] = [times[0], times.at(-1) - times[0]];
  const xs = times.map((time) => Math.round((SIZE * (time - start)) / span));
  const at = position === null ? xs.length - 1 : xs.findLastIndex((x) => x <= position * SIZE);
  const [capacity, pending] = [usage.capacity[resource], usage.pending[resource]];
  const layers = layersOf(usage, resource);
  const most = Math.max(...capacity, 1);
  const mostPending = Math.max(...pending);
  const figure = (values) => h("strong", amount(resource, values[at]));
  const entry = (kind, name, values) =>
    h("li", { key: name }, h("i.swatch", { class: kind }), name, figure(values));
  const cursor = position !== null && h("b.cursor", { style: { left: share(xs[at], SIZE) } });
  return h(
    "div.chart",
    h(
      "ul.legend",
      layers.map(({ kind, name, values }) => entry(kind, name, values)),
      entry("dashed", "Capacity", capacity),
      entry("pending", "Pending", pending),
      h("li.when", position === null ? "now" : timeOfDay(times[at])),
    ),
    h(
      "div.plots",
      { ...pointing(), "aria-label": `${resourceTitle(resource)} in use over time` },
      plot("main", scale(resource, most), [
        stacked(xs, layers, capacity, most),
        h("path.capacity", { d: `M${points(xs, capacity, most).join("L")}` }),
      ]),
      plot(
        "strip",
        [mostPending > 0 && amount(resource, mostPending), "pending"],
        [
          area(
            "pending",
            xs,
            pending,
            xs.map(() => 0),
            mostPending || 1,
          ),
        ],
      ),
      cursor,
    ),
    timeAxis(start, span),
  );
}

/** From the top down, in steps that divide it, so that no label says half a GPU. */
function scale(resource, most) {
  const steps = [4, 3, 2].find((each) => most % each === 0) ?? 1;
  return Array.from({ length: steps + 1 }, (_, n) => amount(resource, most - (n * most) / steps));
}

function layersOf(usage, resource) {
  const all = Object.entries(usage.queues);
  const total = ([, series]) => sum(series[resource]);
  const largest = all.toSorted((a, b) => total(b) - total(a)).slice(0, COLOURS);
  const layers = all
    .filter((each) => largest.includes(each))
    .map(([path, series], index) => ({
      name: path.replace(/^root\./, ""),
      kind: `series-${index}`,
      values: series[resource],
    }))
    .filter(({ values }) => values.some(Boolean));
  const rest = usage.used[resource].map((used, index) =>
    layers.reduce((left, { values }) => left - values[index], used),
  );
  const other = { name: "Other queues", kind: "other", values: rest };
  return rest.some((each) => each > 0) ? [...layers, other] : layers;
}

function pointing() {
  const steps = { ArrowLeft: -0.02, ArrowRight: 0.02, Home: -1, End: 1 };
  return {
    tabindex: 0,
    role: "img",
    onpointermove({ currentTarget, clientX }) {
      const box = currentTarget.getBoundingClientRect();
      point((clientX - box.left) / box.width);
    },
    onpointerleave: () => point(null),
    // Leaving the page blurs it in the middle of a drawing.
    onblur: () => queueMicrotask(() => point(null)),
    onkeydown(event) {
      if (!steps[event.key]) return;
      event.preventDefault();
      point((position ?? 1) + steps[event.key]);
    },
  };
}

function plot(kind, labels, shapes) {
  return h(
    "div.plot",
    { class: kind },
    h(
      "div.rules",
      labels.map((label) => h("div", h("span", label))),
    ),
    h("svg", { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none" }, shapes),
  );
}

function points(xs, values, most) {
  return xs.map((x, index) => `${x} ${Math.round(SIZE * (1 - values[index] / most))}`);
}

function area(kind, xs, top, bottom, most) {
  const edge = `M${points(xs, top, most).join("L")}`;
  const d = `${edge}L${points(xs, bottom, most).reverse().join("L")}z`;
  return h("g", { class: kind }, h("path.area", { d }), h("path.edge", { d: edge }));
}

/** Room that is promised while its holder leaves counts twice, so the stack stops at capacity. */
function stacked(xs, layers, capacity, most) {
  let level = xs.map(() => 0);
  const areas = layers.map(({ kind, values }) => {
    const bottom = level;
    level = bottom.map((each, index) => Math.min(each + values[index], capacity[index]));
    return area(kind, xs, level, bottom, most);
  });
  // Where a layer is empty, the edge that shows must be that of the one below it.
  return areas.reverse();
}

/** Labels at round times of the local day. */
export function timeAxis(start, span) {
  const step = TICK_STEPS.find((each) => span / each <= MOST_TICKS) ?? span / MOST_TICKS;
  const offset = new Date(start * 1000).getTimezoneOffset() * 60;
  const ticks = [];
  for (
    let time = Math.ceil((start - offset) / step) * step + offset;
    time <= start + span;
    time += step
  ) {
    const day =
      step > TICK_STEPS.at(-1) ? `${new Date(time * 1000).toDateString().slice(4, 10)} ` : "";
    const text = day + timeOfDay(time).slice(0, step < 60 ? 8 : 5);
    ticks.push(h("span", { style: { left: share(time - start, span) } }, text));
  }
  return h("div.axis", { "aria-hidden": true }, ticks);
}
