// Usage over time: stacked by queue under the capacity, with what is pending in a strip below.
// The drawing stretches to its box, and the labels are HTML, so nothing needs measuring.

import { h, redraw } from "../core/dom.js";
import {
  amount,
  duration,
  isDevice,
  isModel,
  percent,
  resourceTime,
  resourceTitle,
  sum,
  timeOfDay,
} from "../core/format.js";
import { choice, chosen } from "./controls.js";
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

const RANGES = new Map(Object.entries({ "10m": 600, "1h": 3600, "6h": 21_600, "24h": 86_400 }));

export const rangeSeconds = () => RANGES.get(chosen("range", [...RANGES.keys()]));
export const rangeChoice = () =>
  choice(
    "Time range",
    "range",
    [...RANGES.keys()].map((each) => [each, each]),
  );

/** Those that were used or wanted at some time, whether or not any node has them now. */
export function resourcesInUse({ used, pending }) {
  const names = Object.keys(used).filter(
    (it) => used[it].some(Boolean) || pending[it].some(Boolean),
  );
  // A lone model would only repeat the GPUs' figures.
  return names.filter(isModel).length > 1 ? names : names.filter((name) => !isModel(name));
}

/** Without a `queue`, it is the cluster's. */
export function usageChart(usage, resource, queue) {
  const { times } = usage;
  if (times.length < 2 || !usage.used[resource]) {
    return empty("No usage yet", "The chart fills in as the scheduler runs.");
  }
  const [start, span] = [times[0], times.at(-1) - times[0]];
  const xs = times.map((time) => Math.round((SIZE * (time - start)) / span));
  const at = position === null ? xs.length - 1 : xs.findLastIndex((x) => x <= position * SIZE);
  const [used, held, pending] = [usage.used, usage.held, usage.pending].map((it) => it[resource]);
  const [layers, lines] = [layersOf(usage, resource), linesOf(usage, resource, queue)];
  const most = Math.max(...used, ...lines.flatMap(({ values }) => values), 1);
  const mostPending = Math.max(...pending, ...held);
  const entry = ({ kind, name, values }) =>
    h(
      "li",
      { key: `${kind} ${name}` },
      h("i.swatch", { class: kind }),
      name,
      h("strong", amount(resource, values[at])),
    );
  const line = ({ kind, values }) =>
    h("path.capacity", { class: kind, d: `M${points(xs, values, most).join("L")}` });
  const strip = [
    { kind: "pending", name: "Pending", values: pending },
    held.some(Boolean) && { kind: "held", name: "Held", values: held },
  ].filter(Boolean);
  const floor = xs.map(() => 0);
  const cursor = position !== null && h("b.cursor", { style: { left: share(xs[at], SIZE) } });
  return h(
    "div.chart",
    h("ul.legend", [...layers, ...lines, ...strip].map(entry), h("li.when", timeOfDay(times[at]))),
    h(
      "div.plots",
      { ...pointing(), "aria-label": `${resourceTitle(resource)} in use over time` },
      plot("main", scale(resource, most), [stacked(xs, layers, most), lines.map(line)]),
      plot(
        "strip",
        [mostPending > 0 && amount(resource, mostPending), "pending"],
        strip.map(({ kind, values }) => area(kind, xs, values, floor, mostPending || 1)),
      ),
      cursor,
    ),
    timeAxis(start, span),
    totals(usage, resource, layers, span),
  );
}

/** A queue's limits are drawn as they are now. */
function linesOf({ times, capacity }, resource, queue) {
  const level = (kind, name, value) =>
    value !== undefined && { kind, name, values: times.map(() => value) };
  const lines = queue?.parent
    ? [
        level("dashed", "Maximum", queue.effectiveMaximum[resource]),
        level("dotted", "Guaranteed", queue.guaranteed[resource]),
      ]
    : [!isModel(resource) && { kind: "dashed", name: "Capacity", values: capacity[resource] }];
  return lines.filter(Boolean);
}

function totals({ totals: all, complete }, resource, layers, span) {
  const [capacity, used, held, pending] = [all.capacity, all.used, all.held, all.pending].map(
    (each) => each[resource] ?? 0,
  );
  const say = (total) => resourceTime(resource, total, span >= 1800);
  const part = ({ name, total }) => `${name} ${say(total)}`;
  const ofCapacity = capacity > 0 ? `, ${percent(used, capacity)} of the cluster's` : "";
  return h(
    "div.totals",
    h(
      "p",
      `In these ${duration(span)}: `,
      h("strong", say(used)),
      ` used${ofCapacity}`,
      held > 0 && ` · ${say(held)} held`,
      ` · ${say(pending)} pending`,
    ),
    layers.length > 1 && h("p.minor", layers.map(part).join(" · ")),
    !complete && h("p.minor", "It counts only the times at which it was among the busiest queues."),
  );
}

/** From the top down, in steps that divide it, so that no label says half a GPU. */
function scale(resource, most) {
  const unit = isDevice(resource) ? 1000 : 1;
  const steps = [4, 3, 2].find((each) => most % (each * unit) === 0) ?? 1;
  return Array.from({ length: steps + 1 }, (_, n) => amount(resource, most - (n * most) / steps));
}

/** The queues with the largest part of the use, now or over the period, and then the rest. */
function layersOf(usage, resource) {
  const [used, whole] = [usage.used[resource], usage.totals.used[resource] ?? 0];
  const all = Object.entries(usage.queues).map(([path, series]) => ({
    name: path.split(".").at(-1),
    values: series[resource],
    total: usage.totals.queues[path][resource] ?? 0,
  }));
  const part = ({ values, total }) =>
    Math.max(values.at(-1) / (used.at(-1) || 1), total / (whole || 1));
  const largest = all.toSorted((a, b) => part(b) - part(a)).slice(0, COLOURS);
  const layers = all
    .filter((each) => largest.includes(each))
    .map((each, index) => ({ ...each, kind: `series-${index}` }))
    .filter((each) => part(each) > 0);
  const rest = {
    ...(all.length ? { name: "Other queues", kind: "other" } : { name: "Used", kind: "used" }),
    values: used.map((each, at) => Math.max(0, each - sum(layers.map(({ values }) => values[at])))),
    total: Math.max(0, whole - sum(layers.map(({ total }) => total))),
  };
  // Means are rounded, so a rest shows only if some queue is left out.
  const isLeftOut = all.some((each) => !largest.includes(each) && part(each) > 0);
  return isLeftOut || rest.values.some((each) => each > all.length) ? [...layers, rest] : layers;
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

function stacked(xs, layers, most) {
  let level = xs.map(() => 0);
  const areas = layers.map(({ kind, values }) => {
    const bottom = level;
    level = bottom.map((each, index) => Math.min(each + values[index], most));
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
