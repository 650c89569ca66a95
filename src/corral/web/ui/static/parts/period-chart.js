// A usage report over time: a column for each step, stacked by the report's first rows.

import { h, redraw } from "../core/dom.js";
import { amount, dateAndTime, resourceTitle } from "../core/format.js";
import { share } from "./meters.js";
import { timeAxis } from "./usage-chart.js";

// The column under the pointer or the arrow keys, or null for the whole period.
let pointed = null;

function point(next) {
  pointed = next;
  redraw();
}

/** Heights are mean amounts in use, so a step that is cut short does not look idle. */
export function periodChart(report, resource, nameOf, hoursOf) {
  const { since, until, seriesStart, seriesStep, total } = report;
  const edges = [...total.series.keys(), total.series.length].map((step) =>
    Math.min(Math.max(seriesStart + step * seriesStep, since), until),
  );
  const mean = (seconds, step) => seconds / (edges[step + 1] - edges[step] || 1);
  const most = roundedUp(resource, Math.max(...total.series.map(mean)));
  const layers = layersOf(report, nameOf);
  const at = pointed !== null && pointed < total.series.length ? pointed : null;
  const column = (_, step) =>
    h(
      "div",
      {
        class: step === at && "pointed",
        style: { width: share(edges[step + 1] - edges[step], until - since) },
        onpointerenter: () => point(step),
      },
      layers.map(({ kind, series }) =>
        h("i", { class: kind, style: { height: share(mean(series[step], step), most) } }),
      ),
    );
  const entry = ({ kind, name, series }) =>
    h(
      "li",
      h("i.swatch", { class: kind }),
      name,
      h("strong", hoursOf(at === null ? series.reduce((a, b) => a + b, 0) : series[at])),
    );
  return h(
    "div.chart",
    h(
      "ul.legend",
      layers.map(entry),
      h("li.when", at === null ? "the whole period" : `from ${dateAndTime(edges[at])}`),
    ),
    h(
      "div.plots",
      {
        ...pointing(total.series.length),
        "aria-label": `Mean ${resourceTitle(resource)} in use over the period`,
      },
      h(
        "div.plot",
        h(
          "div.rules",
          [1, 0.5, 0].map((part) => h("div", h("span", amount(resource, most * part)))),
        ),
        h("div.period-columns", total.series.map(column)),
      ),
    ),
    timeAxis(since, until - since),
  );
}

/** To an even number with two significant digits, so that its half is round too. */
function roundedUp(resource, value) {
  const unit = resource === "memory" ? 2 ** 30 : resource === "cpu" ? 1000 : 1;
  const step = 2 * 10 ** Math.max(0, Math.floor(Math.log10(value / unit || 1)) - 1);
  return Math.max(1, Math.ceil(value / unit / step - 1e-6)) * step * unit;
}

function layersOf({ rows, total }, nameOf) {
  const layers = rows
    .map((row, index) => ({ name: nameOf(row), kind: `series-${index}`, series: row.series }))
    .filter(({ series }) => series.some(Boolean));
  const rest = total.series.map((whole, step) => {
    const left = layers.reduce((each, { series }) => each - series[step], whole);
    return left > whole / 1e4 ? left : 0; // Less than that is only rounding.
  });
  return rest.some(Boolean) ? [...layers, { name: "Others", kind: "other", series: rest }] : layers;
}

function pointing(steps) {
  const moves = { ArrowLeft: -1, ArrowRight: 1, Home: -steps, End: steps };
  return {
    tabindex: 0,
    role: "img",
    onpointerleave: () => point(null),
    onblur: () => queueMicrotask(() => point(null)),
    onkeydown(event) {
      if (!moves[event.key]) return;
      event.preventDefault();
      point(Math.max(0, Math.min(steps - 1, (pointed ?? steps) + moves[event.key])));
    },
  };
}
